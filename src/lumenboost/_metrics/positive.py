"""Likelihoods and deviances of counts and amounts."""

import math

import numpy as np

from lumenboost._data.targets import Targets
from lumenboost._metrics.pointwise import PointwiseMetric, Term, mean_term
from lumenboost._objectives.elementary import SMALLEST, at_least, exp, log
from lumenboost._objectives.labels import NOT_NEGATIVE, labels_of, once_per_targets
from lumenboost._objectives.positive import label_unit
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._types import Floats


class _PositiveMetric(PointwiseMetric):
    """Guards against 0 are in the labels' unit, so that they never swamp small labels."""

    domain = NOT_NEGATIVE


@inline_kernel
def _poisson(mean: float, label: float, floor: float) -> float:
    mean = at_least(mean, floor)
    return mean - label * log(mean)


@kernel
def _log_factorial(_: float, label: float) -> float:
    return math.lgamma(label + 1.0)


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
