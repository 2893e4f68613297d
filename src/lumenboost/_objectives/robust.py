"""Losses that grow linearly with the residual r = m − y: absolute, pseudo-Huber and quantile.

Their own hessians vanish, so each round minimises a smooth stand-in instead. It is as wide as that
round's typical residual, s = (weighted mean of √|r|)², which makes the fit free of units.
"""

import math

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._model.layout import list_text
from lumenboost._model.model import Model
from lumenboost._objectives.blocks import BLOCK, count_blocks, mean_over_rows
from lumenboost._objectives.elementary import (
    HALF,
    ONE,
    ZERO,
    Single,
    at_least,
    at_most,
    tanh,
)
from lumenboost._objectives.pointwise import Derivatives, PointwiseObjective
from lumenboost._objectives.targets import (
    labels_of,
    once_per_targets,
    quantiles,
    single_label,
    weight_sum,
    weighted_mean,
    weighted_means,
)
from lumenboost._params import Params
from lumenboost._runtime import get_team, inline_kernel, parallel
from lumenboost._types import Doubles, Floats

# Labels this many times the 5%–95% range beyond that range would set s and the mean on their own.
_OUTLIER_DISTANCE = 1000.0
# With a typical residual of this many slopes, too few rows have a pseudo-Huber hessian to speak of.
_WIDE_LABELS = 16.0
# An intercept whose mean loss exceeds the centre's by this many δ² sends Newton's method astray.
_TOLERATED_EXCESS = 0.5

_QUANTILE_WIDTH = np.float32(0.04)  # as a share of s
_LEAST_CURVATURE = np.float32(3e-4)


@once_per_targets
def _tamed_labels(targets: Targets) -> Floats:
    """Return the labels with wild outliers pulled in. Only intercepts and s read these."""
    labels = labels_of(targets, "The loss")
    if weight_sum(targets) == 0:
        return labels
    low, high = np.array([quantiles(column, (0.05, 0.95), targets) for column in labels]).T
    reach = np.where(high > low, _OUTLIER_DISTANCE * (high - low), np.inf)
    return np.clip(labels, (low - reach)[:, None], (high + reach)[:, None]).astype(np.float32)


@inline_kernel
def _root_of_residual(margin: Single, label: Single) -> Single:
    return np.sqrt(abs(margin - label))


def _typical_residual(margins: Floats, targets: Targets, column: int, n_threads: int) -> float:
    """Return s."""
    labels = _tamed_labels(targets)[column]
    return mean_over_rows(_root_of_residual, margins, labels, targets, n_threads) ** 2


@inline_kernel
def _reweighted_square(margin: Single, label: Single, width: float) -> tuple[float, float]:
    """The slope of a pseudo-Huber loss of this width, and the curvature of a parabola above it."""
    residual = np.float64(margin) - label
    length = math.sqrt(width * width + residual * residual)
    curvature = 1.0 if length == 0.0 else width / length
    return residual * curvature, curvature


class AbsoluteError(PointwiseObjective):
    default_metric = "mae"

    def derivatives(
        self, targets: Targets, output: int, margins: Floats, n_threads: int
    ) -> Derivatives:
        return _reweighted_square, (_typical_residual(margins, targets, output, n_threads),)

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        return self.newton_step(weighted_means(_tamed_labels(targets), targets), targets, n_threads)


@inline_kernel
def _pseudo_huber(margin: Single, label: Single, slope: float) -> tuple[float, float]:
    """Derivatives of δ²(√(1 + r²/δ²) − 1)."""
    gradient, curvature = _reweighted_square(margin, label, slope)
    return gradient, curvature * curvature * curvature


class PseudoHuber(PointwiseObjective):
    """Takes Newton steps where they converge, and the steps of `AbsoluteError` where not."""

    default_metric = "mphe"
    parameter_names = ("huber_slope",)
    file_section = "pseudo_huber_param"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.slope = abs(float(np.float32(params.huber_slope)))

    def derivatives(
        self, targets: Targets, output: int, margins: Floats, n_threads: int
    ) -> Derivatives:
        if _label_spread(targets, output) <= _WIDE_LABELS * self.slope:
            return _pseudo_huber, (self.slope,)
        typical = _typical_residual(margins, targets, output, n_threads)
        return _reweighted_square, (max(typical, self.slope),)

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        """Take XGBoost's step from 0, unless it overshoots the labels."""
        scores = self.step_from_zero(targets, n_threads)
        for output, labels in enumerate(labels_of(targets, self.name)):
            median = _label_median(targets, output)
            excess = self._loss(scores[output], labels) - self._loss(median, labels)
            if weighted_mean(excess, targets) > _TOLERATED_EXCESS:
                scores[output] = median
        return scores

    def _loss(self, margin: float, labels: Floats) -> Doubles:
        """Return each row's loss in units of δ², plus 1."""
        return np.sqrt(1 + np.square((labels.astype(np.float64) - margin) / self.slope))


@once_per_targets
def _label_median(targets: Targets, column: int) -> float:
    return float(quantiles(labels_of(targets, "The loss")[column], (0.5,), targets)[0])


@once_per_targets
def _label_spread(targets: Targets, column: int) -> float:
    if weight_sum(targets) == 0:
        return 0.0
    medians = np.full(targets.n_rows, _label_median(targets, column), np.float32)
    return _typical_residual(medians, targets, column, 1)


class LevelsObjective(PointwiseObjective):
    """One output for each level α of a single column of labels."""

    usual_metrics = ()

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        (parameter,) = self.parameter_names
        self.levels = np.array(getattr(params, parameter), np.float32).tolist()
        if not self.levels:
            raise XGBoostError(f"objective={self.name!r} needs {parameter}: one level or several.")
        if len(self.levels) > 1:  # outputs are put in order after the trees
            self.margin_name = "margin"

    def n_outputs(self, targets: Targets) -> int:
        return len(self.levels)

    def check_labels(self, targets: Targets) -> None:
        single_label(targets, self.name)

    def _saved_text(self, name: str) -> str:
        return list_text(self.levels)


@inline_kernel
def _smooth_pinball(
    margin: Single, label: Single, level: float, typical: float
) -> tuple[Single, Single]:
    """s times the pinball loss's slope, with tanh for its step; and a parabola's curvature."""
    s = np.float32(typical)
    x = (margin - label) / (_QUANTILE_WIDTH * s)
    step = tanh(x)
    curvature = at_least(step / x if x != ZERO else ONE, _LEAST_CURVATURE)
    gradient = HALF * s * (step + np.float32(1.0 - 2.0 * level))
    return (ZERO, ZERO) if s == ZERO else (gradient, HALF / _QUANTILE_WIDTH * curvature)


class Quantile(LevelsObjective):
    default_metric = "quantile"
    parameter_names = ("quantile_alpha",)
    file_section = "quantile_loss_param"

    def for_model(self, model: Model) -> "Quantile":
        levels = model.unsorted_quantiles
        return UnsortedQuantile(self.params, levels) if levels else self

    def derivatives(
        self, targets: Targets, output: int, margins: Floats, n_threads: int
    ) -> Derivatives:
        return _smooth_pinball, (
            self.levels[output],
            _typical_residual(margins, targets, 0, n_threads),
        )

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        return quantiles(single_label(targets, self.name), self.levels, targets).astype(np.float32)

    def transform(self, margins: Floats, n_threads: int) -> Floats:
        """Sort each row's quantiles, so that they never cross."""
        if margins.shape[1] > 1:
            margins.sort(axis=1)
        return margins

    def scores(self, margins: Floats, n_threads: int) -> Floats:
        if len(margins) == 1:
            return margins
        ordered = margins.copy()
        _sort_columns(get_team(n_threads), count_blocks(margins.shape[1]), ordered)
        return ordered


class UnsortedQuantile(Quantile):
    """The loss of a model from XGBoost 3.3 or earlier: each output keeps its level, in any row."""

    def __init__(self, params: Params, levels: tuple[float, ...]) -> None:
        super().__init__(params)
        if sorted(levels) == self.levels:  # otherwise the user has asked for other levels
            self.levels = list(levels)

    def transform(self, margins: Floats, n_threads: int) -> Floats:
        return margins

    def scores(self, margins: Floats, n_threads: int) -> Floats:
        """Metrics take the levels from the parameters, where they ascend."""
        is_whole = len(margins) == len(self.levels)  # if not, the metric says so
        return margins[np.argsort(self.levels, kind="stable")] if is_whole else margins


@parallel
def _sort_columns(block: int, thread: int, values: Floats) -> None:
    """Insertion sort with no early exit, so that it runs on many columns at once."""
    for last in range(1, len(values)):
        for k in range(last, 0, -1):
            for i in range(block * BLOCK, min((block + 1) * BLOCK, values.shape[1])):
                first, second = values[k - 1, i], values[k, i]
                values[k - 1, i], values[k, i] = at_most(first, second), at_least(second, first)
