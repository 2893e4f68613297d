"""Losses that estimate a mean: squared error, and those for counts and amounts."""

import math

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._objectives.elementary import EPSILON, ONE, TWO, Single, at_least, exp, log, log1p
from lumenboost._objectives.links import LOG
from lumenboost._objectives.pointwise import Derivatives, PointwiseObjective
from lumenboost._objectives.targets import (
    ABOVE_MINUS_ONE,
    NOT_NEGATIVE,
    POSITIVE,
    counted,
    labels_of,
    largest,
    once_per_targets,
    weighted_mean,
    weights_or_ones,
)
from lumenboost._params import Params
from lumenboost._runtime import inline_kernel
from lumenboost._types import Floats

# The hessian of squared log error is 1/(1 + label)². From about this label on, it is too small
# beside min_child_weight and lambda for trees to grow: XGBoost's R² on 400 rows falls below 0.3.
_LARGE_LABEL = 20.0
_LEAST_RATIO = 2.0**-12  # to the typical label; a lower prediction's hessian would swamp its leaf
_LOWEST_MARGIN = EPSILON - ONE


@inline_kernel
def squared_error(margin: Single, label: Single) -> tuple[Single, Single]:
    """Derivatives of ½(m − y)²."""
    return margin - label, ONE


class SquaredError(PointwiseObjective):
    default_metric = "rmse"
    parameter_names = ("scale_pos_weight",)
    has_constant_hessian = True

    def derivatives(self, *_: object) -> Derivatives:
        return squared_error, ()


@inline_kernel
def _squared_log_error(margin: Single, label: Single) -> tuple[float, float]:
    """Derivatives of ½(ln(1 + m) − ln(1 + y))², with the hessian kept positive."""
    margin = at_least(margin, _LOWEST_MARGIN)
    error = log1p(margin) - log1p(label)
    slope = 1.0 / (1.0 + margin)
    return error * slope, at_least((1.0 - error) * slope * slope, 1e-6)


@inline_kernel
def _large_squared_log_error(margin: Single, label: Single, typical: float) -> tuple[float, float]:
    """The same loss times typical², so that hessians are near 1; never below Gauss-Newton's."""
    predicted = at_least(1.0 + margin, typical * _LEAST_RATIO)
    error = log(predicted / at_least(1.0 + label, typical * _LEAST_RATIO))
    slope = typical / predicted
    return error * slope * typical, at_least(1.0 - error, 1.0) * slope * slope


class SquaredLogError(PointwiseObjective):
    default_metric = "rmsle"
    domain = ABOVE_MINUS_ONE

    def derivatives(self, targets: Targets, output: int, *_: object) -> Derivatives:
        best = _best_constants(targets, self.name)[output]
        if best > _LARGE_LABEL:
            return _large_squared_log_error, (1.0 + float(best),)
        return _squared_log_error, ()

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        best = _best_constants(targets, self.name)
        return np.where(best > _LARGE_LABEL, best, self.step_from_zero(targets, n_threads))


@once_per_targets
def _best_constants(targets: Targets, user: str) -> Floats:
    logs = np.log1p(labels_of(targets, user), dtype=np.float64)
    return np.expm1([weighted_mean(column, targets) for column in logs]).astype(np.float32)


# ---- Losses for counts and amounts. Each predicts the mean eᵐ ------------------------------------


# A Poisson hessian is the expected count. Where no row reaches this much, a leaf needs hundreds of
# rows to pass min_child_weight and outweigh lambda, merely because of the labels' unit.
_SMALL_LABEL = 0.01


@once_per_targets
def label_unit(targets: Targets, output: int) -> float:
    """Return the mean label if all are small, weights included; and 1 for ordinary labels."""
    labels = labels_of(targets, "The loss")[output]
    exposed = labels * np.maximum(weights_or_ones(targets), 1, dtype=np.float64)
    if not 0 < largest(counted(exposed, targets)) < _SMALL_LABEL:
        return 1.0
    return weighted_mean(np.abs(labels), targets)


@inline_kernel
def _poisson(margin: Single, label: Single, damping: float, scale: float) -> tuple[Single, Single]:
    """Derivatives of eᵐ − y·m. The hessian is raised by e^max_delta_step, to shorten steps."""
    mean = exp(margin)
    return (mean - label) * np.float32(scale), mean * np.float32(damping * scale)


class Poisson(PointwiseObjective):
    default_metric = "poisson-nloglik"
    link_function, margin_name = LOG, "log of the prediction"
    domain = NOT_NEGATIVE
    parameter_names = ("max_delta_step",)
    file_section = "poisson_regression_param"

    def derivatives(self, targets: Targets, output: int, *_: object) -> Derivatives:
        damping = math.exp(min(self.params.max_delta_step, 700))
        return _poisson, (damping, 1 / label_unit(targets, output))


@inline_kernel
def _gamma(margin: Single, label: Single) -> tuple[Single, Single]:
    """Derivatives of y·e⁻ᵐ + m."""
    ratio = label / exp(margin)
    return ONE - ratio, ratio


class Gamma(PointwiseObjective):
    default_metric = "gamma-deviance"
    link_function, margin_name = LOG, "log of the prediction"
    domain = POSITIVE
    parameter_names = ("scale_pos_weight",)
    sees_label_ratios = True

    def derivatives(self, *_: object) -> Derivatives:
        return _gamma, ()


@inline_kernel
def _tweedie(margin: Single, label: Single, power: float, scale: float) -> tuple[Single, Single]:
    """Derivatives of e^((2−ρ)m)/(2 − ρ) − y·e^((1−ρ)m)/(1 − ρ)."""
    low, high = ONE - np.float32(power), TWO - np.float32(power)
    observed = label * exp(low * margin) * np.float32(scale)
    expected = exp(high * margin) * np.float32(scale)
    return expected - observed, high * expected - low * observed


class Tweedie(PointwiseObjective):
    link_function, margin_name = LOG, "log of the prediction"
    domain = NOT_NEGATIVE
    parameter_names = ("tweedie_variance_power",)
    file_section = "tweedie_regression_param"
    sees_label_ratios = True

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.power = params.tweedie_variance_power
        self.default_metric = f"tweedie-nloglik@{self.power:g}"

    def derivatives(self, targets: Targets, output: int, *_: object) -> Derivatives:
        return _tweedie, (self.power, label_unit(targets, output) ** (self.power - 2))
