"""Losses for counts and amounts. Each predicts the mean eᵐ."""

import math

import numpy as np

from lumenboost._data.targets import Targets
from lumenboost._objectives.elementary import ONE, TWO, Single, exp
from lumenboost._objectives.labels import (
    NOT_NEGATIVE,
    POSITIVE,
    labels_of,
    once_per_targets,
    weights_or_ones,
)
from lumenboost._objectives.links import LOG
from lumenboost._objectives.pointwise import Derivatives, PointwiseObjective
from lumenboost._objectives.statistics import counted, largest, weighted_mean
from lumenboost._params import Params
from lumenboost._runtime import inline_kernel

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
    link_function = LOG
    domain = NOT_NEGATIVE
    saved_names = ("max_delta_step",)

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
    link_function = LOG
    domain = POSITIVE
    saved_names = ("scale_pos_weight",)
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
    link_function = LOG
    domain = NOT_NEGATIVE
    saved_names = ("tweedie_variance_power",)
    sees_label_ratios = True

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.power = params.tweedie_variance_power
        self.default_metric = f"tweedie-nloglik@{self.power:g}"

    def derivatives(self, targets: Targets, output: int, *_: object) -> Derivatives:
        return _tweedie, (self.power, label_unit(targets, output) ** (self.power - 2))
