"""Metrics for numeric labels."""

import math

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._metrics.base import Metric
from lumenboost._metrics.pointwise import PointwiseMetric, Term, mean_term
from lumenboost._model.layout import list_text
from lumenboost._objectives import Objective
from lumenboost._objectives.elementary import (
    EPSILON,
    ONE,
    SMALLEST,
    at_least,
    at_most,
    exp,
    exp_double,
    log,
    log1p,
    log_gamma,
)
from lumenboost._objectives.regression import label_unit
from lumenboost._objectives.targets import (
    ABOVE_MINUS_ONE,
    NOT_NEGATIVE,
    labels_of,
    once_per_targets,
    single_label,
)
from lumenboost._params import Params
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._types import Floats

_LOWEST_PREDICTION = float(EPSILON - ONE)  # where squared log error holds its margins
_LN_2PI = 1.8378770664093453


@inline_kernel
def _squared_error(prediction: float, label: float) -> float:
    return (prediction - label) * (prediction - label)


class RootMeanSquaredError(PointwiseMetric):
    sees_only_residuals = True

    def term(self, *_: object) -> Term:
        return _squared_error, ()

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        return math.sqrt(super().measure(scores, targets, n_threads))


@inline_kernel
def _squared_log_error(prediction: float, label: float) -> float:
    return _squared_error(log1p(at_least(prediction, _LOWEST_PREDICTION)), log1p(label))


class RootMeanSquaredLogError(RootMeanSquaredError):
    domain, sees_only_residuals = ABOVE_MINUS_ONE, False

    def term(self, *_: object) -> Term:
        return _squared_log_error, ()


@inline_kernel
def _absolute_error(prediction: float, label: float) -> float:
    return abs(prediction - label)


class MeanAbsoluteError(PointwiseMetric):
    sees_only_residuals = True

    def term(self, *_: object) -> Term:
        return _absolute_error, ()


@inline_kernel
def _relative_error(prediction: float, label: float) -> float:
    return abs((prediction - label) / label)


class MeanRelativeError(PointwiseMetric):
    def term(self, *_: object) -> Term:
        return _relative_error, ()


@inline_kernel
def _pseudo_huber(prediction: float, label: float, slope: float) -> float:
    """δ²(√(1 + z²/δ²) − 1), rearranged so that a small z does not cancel."""
    square = _squared_error(prediction, label)
    return square / (math.sqrt(1.0 + square / (slope * slope)) + 1.0)


class MeanPseudoHuberError(PointwiseMetric):
    sees_only_residuals = True
    parameter_names, file_section = ("huber_slope",), "pseudo_huber_param"

    def term(self, *_: object) -> Term:
        return _pseudo_huber, (self.params.huber_slope,)


class _LevelsMetric(PointwiseMetric):
    """A mean over outputs, each of which aims at one level α of the same labels."""

    sees_only_residuals = True

    def __init__(self, family: str, argument: str, params: Params) -> None:
        super().__init__(family, argument, params)
        self.levels = np.array(getattr(params, f"{family}_alpha"), np.float32).tolist()
        if not self.levels:
            raise XGBoostError(f"The metric {family} needs the parameter {family}_alpha.")

    def saved_params(self) -> dict[str, str]:
        return dict.fromkeys(self.parameter_names, list_text(self.levels))

    def n_outputs(self, labels: Floats) -> int:
        if len(labels) > 1 and len(self.levels) > 1:
            raise XGBoostError(f"{self.name} takes several levels or several labels, not both.")
        return len(labels) * len(self.levels)

    def level(self, output: int) -> float:
        return self.levels[output % len(self.levels)]


@inline_kernel
def _pinball(prediction: float, label: float, level: float) -> float:
    return abs(prediction - label) * (1.0 - level if prediction >= label else level)


class PinballLoss(_LevelsMetric):
    parameter_names, file_section = ("quantile_alpha",), "quantile_loss_param"

    def term(self, targets: Targets, output: int) -> Term:
        return _pinball, (self.level(output),)


@inline_kernel
def _asymmetric_square(prediction: float, label: float, level: float) -> float:
    return abs(prediction - label) * _pinball(prediction, label, level)


class ExpectileLoss(_LevelsMetric):
    parameter_names, file_section = ("expectile_alpha",), "expectile_loss_param"

    def term(self, targets: Targets, output: int) -> Term:
        return _asymmetric_square, (self.level(output),)


@inline_kernel
def _normal(log_variance: float, residual: float) -> float:
    z = residual * exp_double(at_most(-0.5 * log_variance, 700.0))
    return 0.5 * (_LN_2PI + log_variance + z * z)


class NormalLoss(Metric):
    """The negative log likelihood of a mean and a log variance for each row."""

    best_is_zero = False

    def scores(self, margins: Floats, objective: Objective, n_threads: int) -> Floats:
        # Two bare margins may also be a custom objective's, which goes by the default name.
        is_bare = objective.has_constant_hessian and len(margins) == 2
        if not (objective.predicts_distribution or is_bare):
            raise XGBoostError(
                f"The metric {self.name} needs a mean and a log variance for each row, which "
                f"{objective.name} does not give. Use objective='reg:normal'."
            )
        return margins

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        if len(scores) != 2:
            raise XGBoostError(
                f"The metric {self.name} needs a mean and a log variance for each row, "
                f"but the model gives {len(scores)} prediction(s)."
            )
        with np.errstate(over="ignore"):  # the loss is then infinite, unless the row has no weight
            residuals = scores[0] - single_label(targets, self.name)
        return mean_term((_normal, ()), scores[1], residuals, targets, n_threads)


# ---- Likelihoods and deviances of counts and amounts ---------------------------------------------


class _PositiveMetric(PointwiseMetric):
    """Guards against 0 are in the labels' unit, so that they never swamp small labels."""

    domain, best_is_zero = NOT_NEGATIVE, False


@inline_kernel
def _poisson(mean: float, label: float, floor: float) -> float:
    mean = at_least(mean, floor)
    return mean - label * log(mean)


@kernel
def _log_factorial(_: float, label: float) -> float:
    return log_gamma(label + 1.0)


@once_per_targets
def _mean_log_factorial(targets: Targets) -> float:
    columns = labels_of(targets, "poisson-nloglik")
    return sum(mean_term((_log_factorial, ()), y, y, targets, 1) for y in columns) / len(columns)


class PoissonLoss(_PositiveMetric):
    def term(self, targets: Targets, output: int) -> Term:
        return _poisson, (1e-16 * label_unit(targets, output),)

    def measure(self, scores: Floats, targets: Targets, n_threads: int) -> float:
        return super().measure(scores, targets, n_threads) + _mean_log_factorial(targets)


@inline_kernel
def _gamma(mean: float, label: float, floor: float) -> float:
    mean = at_least(mean, floor)
    return label / mean + log(mean)


class GammaLoss(_PositiveMetric):
    def term(self, targets: Targets, output: int) -> Term:
        return _gamma, (1e-6 * label_unit(targets, output),)


@inline_kernel
def _gamma_deviance(mean: float, label: float, guard: float) -> float:
    ratio = (label + guard) / (mean + guard)
    return 2.0 * ((ratio - 1.0) - log(ratio))


class GammaDeviance(_PositiveMetric):
    best_is_zero = True

    def term(self, targets: Targets, output: int) -> Term:
        return _gamma_deviance, (1e-6 * label_unit(targets, output),)


@inline_kernel
def _tweedie(mean: float, label: float, power: float) -> float:
    mean = at_least(mean, np.float64(SMALLEST)) if mean >= 0 else np.nan
    factor = exp(np.float32((1.0 - power) * log(mean)))
    return factor * (mean / (2.0 - power) - label / (1.0 - power))


class TweedieLoss(_PositiveMetric):
    takes_argument = True

    def read_argument(self, argument: str) -> None:
        self.power = float(np.float32(self.number_in(argument, 1, 2)))

    def term(self, targets: Targets, output: int) -> Term:
        """At either end the formula divides by 0, but its limit differs only by a constant."""
        if self.power in (1, 2):
            return _poisson if self.power == 1 else _gamma, (float(SMALLEST),)
        return _tweedie, (self.power,)
