"""Accelerated failure time: ln(time) = m + σ·noise, where a time is known only within bounds."""

import math
from collections.abc import Callable
from math import inf
from typing import NamedTuple, TypeAlias

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError, warn
from lumenboost._objectives.base import Objective
from lumenboost._objectives.elementary import at_least, at_most, erf, exp_double, is_finite
from lumenboost._objectives.links import LOG
from lumenboost._objectives.targets import (
    once_per_targets,
    row_weights,
    total,
    total_weight,
    weights_or_ones,
)
from lumenboost._params import Params
from lumenboost._runtime import get_team, inline_kernel, kernel_factory, parallel
from lumenboost._types import Doubles, Floats

ROWS_PER_TASK = 512

_DEFAULT_MARGIN = math.log(0.5)
# How far the mean log time may lie from the default's: a factor of 160,000, which covers days and
# minutes. Further out, every likelihood underflows and the first rounds learn nothing.
_ORDINARY_DISTANCE = 12.0
_LIMIT = 15.0  # on gradients and hessians
_LEAST_HESSIAN = 1e-16


# Each density returns f(z), f′(z)/f(z) and f″(z)/f(z).
@inline_kernel
def _normal_density(z: float) -> tuple[float, float, float]:
    return exp_double(-0.5 * z * z) / math.sqrt(2.0 * math.pi), -z, z * z - 1.0


@inline_kernel
def _normal_cdf(z: float) -> float:
    return 0.5 * (1.0 + erf(z / math.sqrt(2.0)))


@inline_kernel
def _logistic_density(z: float) -> tuple[float, float, float]:
    odds = exp_double(-abs(z))
    density = odds / ((1.0 + odds) * (1.0 + odds))
    return density, math.copysign((1.0 - odds) / (1.0 + odds), -z), 1.0 - 6.0 * density


@inline_kernel
def _logistic_cdf(z: float) -> float:
    odds = exp_double(at_most(z, 100.0))
    return odds / (1.0 + odds)


@inline_kernel
def _extreme_density(z: float) -> tuple[float, float, float]:
    hazard = exp_double(at_most(z, 100.0))
    return hazard * exp_double(-hazard), 1.0 - hazard, hazard * (hazard - 3.0) + 1.0


@inline_kernel
def _extreme_cdf(z: float) -> float:
    return 1.0 - exp_double(-exp_double(at_most(z, 100.0)))


Tail: TypeAlias = tuple[float, float]  # the limits of σ·g and σ²·h


class Noise(NamedTuple):
    density: Callable[[float], tuple[float, float, float]]
    cdf: Callable[[float], float]
    far_too_early: Tail  # as the predicted time falls ever further below the bounds
    far_too_late: Tail
    basin: tuple[float, float]  # the range of z from which Newton's method converges, at η = 0.3


_NOISES = {
    "normal": Noise(_normal_density, _normal_cdf, (-inf, 1.0), (inf, 1.0), (-inf, inf)),
    "logistic": Noise(_logistic_density, _logistic_cdf, (-1.0, 0.0), (1.0, 0.0), (-4, 4)),
    "extreme": Noise(_extreme_density, _extreme_cdf, (-inf, inf), (1.0, 0.0), (-4, inf)),
}


def noise_of(params: Params) -> tuple[Noise, float]:
    """Return the distribution and its scale σ."""
    scale = float(np.float32(params.aft_loss_distribution_scale))
    return _NOISES[params.aft_loss_distribution], scale


@once_per_targets
def log_bounds(targets: Targets, user: str) -> Doubles:
    """Return [2, n_rows]: the logarithms of the bounds, infinite where one is open."""
    lower, upper = targets.lower_bounds, targets.upper_bounds
    if lower is None or upper is None:
        raise XGBoostError(f"{user} needs both label_lower_bound and label_upper_bound.")
    is_valid = (lower <= upper) & (upper >= 0) & (lower < np.inf)
    if not is_valid.all():
        row = np.argmin(is_valid)
        raise XGBoostError(
            f"For {user}, label_upper_bound may not be negative or below label_lower_bound, nor "
            f"may both be inf; but row {row} has the bounds [{lower[row]:g}, {upper[row]:g}]."
        )
    if not upper.all():
        warn(
            f"Row {np.argmin(upper)} has a time of 0, which {user} can never predict: it pulls its "
            "leaves down in every round. Drop such rows, or give them a small label_upper_bound."
        )
    with np.errstate(divide="ignore"):
        return np.log([np.maximum(lower, 0), upper], dtype=np.float64)


@once_per_targets
def _mean_log_time(targets: Targets, user: str) -> float:
    """Return the weighted mean over the bounds that are not open."""
    logs = log_bounds(targets, user)
    masses = np.isfinite(logs) * weights_or_ones(targets)
    mass = total(masses)
    return total(np.where(masses > 0, logs, 0) * masses) / mass if mass else _DEFAULT_MARGIN


def time_unit(targets: Targets, user: str) -> float:
    """Return the typical time if it is extreme; and 1 for ordinary times."""
    mean = _mean_log_time(targets, user)
    return math.exp(mean) if abs(mean - _DEFAULT_MARGIN) > _ORDINARY_DISTANCE else 1.0


class AcceleratedFailureTime(Objective):
    default_metric, usual_metrics = "aft-nloglik", ()
    needs_bounds = True
    link_function, margin_name = LOG, "log of the prediction"
    parameter_names = ("aft_loss_distribution", "aft_loss_distribution_scale")
    file_section = "aft_loss_param"
    sees_label_ratios = True

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.noise, self.scale = noise_of(params)

    def check_labels(self, targets: Targets) -> None:
        log_bounds(targets, self.name)

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        """Start at XGBoost's 0.5 if the fit can get from there to the data; else at the data."""
        total_weight(targets)
        mean = _mean_log_time(targets, self.name)
        low, high = self.noise.basin
        is_reachable = low <= (mean - _DEFAULT_MARGIN) / self.scale <= high
        is_ordinary = is_reachable and time_unit(targets, self.name) == 1
        return np.array([math.exp(_DEFAULT_MARGIN if is_ordinary else mean)], np.float32)

    def scores(self, margins: Floats, n_threads: int) -> Floats:
        """Metrics judge the log time."""
        return margins

    def gradients(
        self,
        margins: Floats,
        targets: Targets,
        round: int,
        gradients_out: Floats,
        hessians_out: Floats,
        n_threads: int,
    ) -> None:
        bounds = log_bounds(targets, self.name)
        self.check_shapes(targets, margins, gradients_out, hessians_out)
        _gradient_loop(self.noise.density, self.noise.cdf)(
            get_team(n_threads),
            -(-targets.n_rows // ROWS_PER_TASK),
            margins[0],
            bounds,
            row_weights(targets),
            self.scale,
            self.noise.far_too_early,
            self.noise.far_too_late,
            gradients_out[0],
            hessians_out[0],
        )
        self.require_finite(margins, gradients_out, hessians_out)


@kernel_factory
def likelihood_for(density: Callable, cdf: Callable) -> Callable:
    @inline_kernel
    def at_bound(z: float) -> tuple[float, float, float]:
        if math.isinf(z):
            return (1.0 if z > 0 else 0.0), 0.0, 0.0
        value, slope, _ = density(z)
        return cdf(z), value, value * slope

    @inline_kernel
    def likelihood(lower: float, upper: float) -> tuple[float, float, float]:
        """Return L and its first two derivatives in z, for bounds on the noise."""
        if lower == upper:
            value, slope, bend = density(lower)
            return value, value * slope, value * bend
        low, high = at_bound(lower), at_bound(upper)
        return high[0] - low[0], high[1] - low[1], high[2] - low[2]

    return likelihood


@kernel_factory
def _gradient_loop(density: Callable, cdf: Callable) -> Callable[..., None]:
    likelihood = likelihood_for(density, cdf)

    @parallel
    def write_gradients(
        task: int,
        thread: int,
        margins: Floats,
        bounds: Doubles,
        weights: Floats,
        scale: float,
        far_too_early: Tail,
        far_too_late: Tail,
        gradients_out: Floats,
        hessians_out: Floats,
    ) -> None:
        """Derivatives of −ln L, clipped; their limits where L underflows."""
        for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(margins))):
            lower = (bounds[0, row] - margins[row]) / scale
            upper = (bounds[1, row] - margins[row]) / scale
            value, first, second = likelihood(lower, upper)
            gradient = first / value
            hessian = (first * first - value * second) / (value * value)
            tail = far_too_early if lower > 0 else far_too_late
            gradient = (gradient if is_finite(gradient) else tail[0]) / scale
            hessian = (hessian if is_finite(hessian) else tail[1]) / (scale * scale)
            weight = weights[row] if len(weights) else 1.0
            gradients_out[row] = at_most(at_least(gradient, -_LIMIT), _LIMIT) * weight
            hessians_out[row] = at_most(at_least(hessian, _LEAST_HESSIAN), _LIMIT) * weight

    return write_gradients
