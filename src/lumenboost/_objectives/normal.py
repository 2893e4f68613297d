"""A normal distribution for each row: its mean μ, and the log s of its variance σ².

    loss = ½·(ln 2π + s + z²)        z = (μ − y)/σ

Trees fit μ in units of the round's mean σ, and weights are relative. So whatever the units of the
labels and the weights, a row's hessians are near 1, and a gain is a χ² statistic. The default gamma
counts on that: by refusing splits that noise could explain, it keeps the training residuals, from
which σ is learned, as large as those of new rows.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError, warn
from lumenboost._objectives.base import Objective
from lumenboost._objectives.blocks import BLOCK, block_weights, count_blocks, mean_over_rows
from lumenboost._objectives.elementary import HALF, ONE, TWO, ZERO, Single, exp, is_finite
from lumenboost._objectives.targets import (
    count,
    count_rows,
    once_per_targets,
    quantiles,
    row_weights,
    single_label,
    total,
    total_weight,
    weighted_mean,
)
from lumenboost._runtime import brief_parallel, get_team, inline_kernel
from lumenboost._types import Doubles, Flags, Floats

_THIRD = np.float32(1 / 3)
_FLOAT32_PRECISION = 2.0**-24
_FINEST_RESOLUTION = 1e-37  # for labels that are all 0; float32 holds its inverse too
_PERCENTILES = tuple(percent / 100 for percent in range(101))  # a label at two of them is common
_SHARE_OF_DISTANCE = 0.05  # from a common label to the others: a miss then costs about 200 nats


class Normal(Objective):
    default_metric = "normal-nloglik"
    output_names = ("mean", "log_variance")
    margin_name = "output"
    predicts_distribution = True

    def n_outputs(self, targets: Targets) -> int:
        return 2

    def check(self, targets: Targets) -> None:
        params = self.params
        if params.booster == "gblinear":
            raise XGBoostError(
                f"booster='gblinear' cannot be used with objective={self.name!r}: "
                "a linear model's outputs share one base_score."
            )
        directions = params.given.get("monotone_constraints", ())  # signs, or (feature, sign) pairs
        if any(each[1] if isinstance(each, tuple) else each for each in directions):
            raise XGBoostError(
                f"monotone_constraints cannot be used with objective={self.name!r}: "
                "they would bind the variance along with the mean."
            )
        if len(params.base_score or ()) == 1:
            raise XGBoostError(
                f"For {self.name}, base_score needs two values: the mean and the log variance."
            )
        super().check(targets)

    def check_weights(self, targets: Targets) -> None:
        worth = total_weight(targets) * _weight_scale(targets)
        if worth < min(2 * self.params.min_child_weight, count_rows(targets) / 2):
            warn(
                f"The weights are so uneven that the rows count as only {worth:.3g} for "
                f"{self.name}, which may prevent every split. Cap the largest weights."
            )

    def estimate_base_score(self, targets: Targets, n_threads: int) -> Floats:
        mean, deviation = _moments(targets)
        if deviation == 0 and self.params.verbosity:
            warn(
                f"All labels are {mean:g}, so {self.name} starts from next to no variance, which "
                "later rounds widen only slowly. Begin with labels that vary, or set base_score."
            )
        return np.array(
            [mean, 2 * math.log(math.hypot(deviation, _resolution(targets)))], np.float32
        )

    def gradients(
        self,
        margins: Floats,
        targets: Targets,
        round: int,
        gradients_out: Floats,
        hessians_out: Floats,
        n_threads: int,
    ) -> Floats:
        labels = single_label(targets, self.name)
        self.check_shapes(targets, margins, gradients_out, hessians_out)
        unit = mean_over_rows(_deviation, margins[1], labels, targets, n_threads)
        overflowed = np.zeros(1, np.bool_)
        _write_gradients(
            get_team(n_threads),
            count_blocks(targets.n_rows),
            margins,
            labels,
            _least_deviations(targets),
            *block_weights(targets),
            _weight_scale(targets),
            unit,
            gradients_out,
            hessians_out,
            overflowed,
        )
        if overflowed[0]:
            self.require_finite(margins, gradients_out, hessians_out)
        return np.array([unit, 1], np.float32)

    def scores(self, margins: Floats, n_threads: int) -> Floats:
        """A metric of single predictions, such as rmse, judges the mean."""
        return margins[:1]

    def quantiles(self, predictions: Floats, levels: Sequence[float]) -> Doubles:
        mean, log_variance = np.hsplit(predictions.astype(np.float64), 2)
        return mean + np.exp(log_variance / 2) * [NormalDist().inv_cdf(level) for level in levels]


@once_per_targets
def _moments(targets: Targets) -> tuple[float, float]:
    """Return the labels' mean and standard deviation."""
    labels = single_label(targets, "The loss").astype(np.float64)
    mean = weighted_mean(labels, targets)
    return mean, math.sqrt(weighted_mean(np.square(labels - mean), targets))


def _resolution(targets: Targets) -> float:
    """Return how finely float32 holds these labels."""
    return max(_FLOAT32_PRECISION * math.hypot(*_moments(targets)), _FINEST_RESOLUTION)


@once_per_targets
def _least_deviations(targets: Targets) -> Floats:
    """Return the σ below which each row gains nothing.

    Among rows that share one label, as zero counts do, the likelihood grows without end as σ
    shrinks, and the first new row to differ is then all but impossible.
    """
    labels, resolution = single_label(targets, "The loss"), _resolution(targets)
    least = np.full(len(labels), resolution, np.float32)
    values, repeats = np.unique(quantiles(labels, _PERCENTILES, targets), return_counts=True)
    common = values[repeats > 1] if len(values) > 1 else values[:0]
    for label in common:
        distance = np.median(np.abs(values[values != label] - label))
        # The floor stays within the labels' spread, and the error of rounding to their grid.
        grid = np.abs(common[common != label] - label).min(initial=math.inf)
        floor = min(_SHARE_OF_DISTANCE * distance, _moments(targets)[1] / 2, grid / math.sqrt(12))
        least[labels == label] = max(floor, resolution)
    return least


@once_per_targets
def _weight_scale(targets: Targets) -> float:
    """Return Σw/Σw², by which the weights add up to Kish's effective number of rows."""
    weights = row_weights(targets).astype(np.float64)
    squares = total(np.square(weights)) + count(targets.n_rows - len(weights))
    return total_weight(targets) / squares


@inline_kernel
def _deviation(log_variance: Single, label: Single) -> Single:
    return exp(HALF * log_variance)


@inline_kernel
def _derivatives(
    mean: Single, log_variance: Single, label: Single, floor: Single, unit: Single
) -> tuple[Single, Single, Single, Single]:
    """Return g and h in μ/unit, then in s.

    The true h in s is z²/2, which vanishes with the residual and lets steps run away. XGBoost's
    (1 + 2z²)/6 bounds them. Twice that averages 1, as the mean's does, and lets σ trail the mean.
    """
    inverse = exp(-HALF * log_variance)
    z, relative, least = (mean - label) * inverse, unit * inverse, floor * inverse
    square = z * z + least * least
    return z * relative, relative * relative, HALF * (ONE - square), _THIRD * (ONE + TWO * square)


@brief_parallel
def _write_gradients(
    block: int,
    thread: int,
    margins: Floats,
    labels: Floats,
    floors: Floats,
    weights: Floats,
    is_weighted: bool,
    weight_scale: float,
    unit: float,
    gradients_out: Floats,
    hessians_out: Floats,
    overflowed_out: Flags,
) -> None:
    start = block * BLOCK
    first_weight = start if is_weighted else 0
    all_finite = True
    for i in range(min(BLOCK, len(labels) - start)):
        row, weight = start + i, np.float32(weights[first_weight + i] * weight_scale)
        g0, h0, g1, h1 = _derivatives(
            margins[0, row], margins[1, row], labels[row], floors[row], np.float32(unit)
        )
        g0, h0 = _weighted(g0, weight), _weighted(h0, weight)
        g1, h1 = _weighted(g1, weight), _weighted(h1, weight)
        all_finite &= is_finite(g0) & is_finite(h0) & is_finite(g1) & is_finite(h1)
        gradients_out[0, row], hessians_out[0, row] = g0, h0
        gradients_out[1, row], hessians_out[1, row] = g1, h1
    if not all_finite:
        overflowed_out[0] = True


@inline_kernel
def _weighted(value: Single, weight: Single) -> Single:
    return value * weight if weight > ZERO else ZERO
