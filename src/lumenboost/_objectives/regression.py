"""Squared error, of labels and of their logarithms."""

import numpy as np

from lumenboost._data.targets import Targets
from lumenboost._objectives.elementary import EPSILON, ONE, Single, at_least, log, log1p
from lumenboost._objectives.labels import ABOVE_MINUS_ONE, labels_of, once_per_targets
from lumenboost._objectives.pointwise import Derivatives, PointwiseObjective
from lumenboost._objectives.statistics import weighted_mean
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
    saved_names = ("scale_pos_weight",)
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
