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
        labels = single_label(targets, self.name).astype(np.float64)
        mean = weighted_mean(labels, targets)
        variance = weighted_mean(np.square(labels - mean), targets) + _resolution(targets) ** 2
        return np.array([mean, math.log(variance)], np.float32)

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
            *block_weights(targets),
            (_weight_scale(targets), unit, _resolution(targets)),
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
def _resolution(targets: Targets) -> float:
    """Return how finely float32 holds these labels. No σ is fitted below it."""
    labels = single_label(targets, "The loss").astype(np.float64)
    size = math.sqrt(weighted_mean(np.square(labels), targets))
    return max(_FLOAT32_PRECISION * size, _FINEST_RESOLUTION)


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
    mean: Single, log_variance: Single, label: Single, unit: Single, resolution: Single
) -> tuple[Single, Single, Single, Single]:
    """Return g and h in μ/unit, then in s.

    The true h in s is z²/2, which vanishes with the residual and lets steps run away. XGBoost's
    (1 + 2z²)/6 bounds them. Twice that averages 1, as the mean's does, and lets σ trail the mean.
    """
    inverse = exp(-HALF * log_variance)
    z, relative, least = (mean - label) * inverse, unit * inverse, resolution * inverse
    square = z * z + least * least
    return z * relative, relative * relative, HALF * (ONE - square), _THIRD * (ONE + TWO * square)


@brief_parallel
def _write_gradients(
    block: int,
    thread: int,
    margins: Floats,
    labels: Floats,
    weights: Floats,
    is_weighted: bool,
    constants: tuple[float, float, float],
    gradients_out: Floats,
    hessians_out: Floats,
    overflowed_out: Flags,
) -> None:
    weight_scale, unit, resolution = constants
    start = block * BLOCK
    first_weight = start if is_weighted else 0
    all_finite = True
    for i in range(min(BLOCK, len(labels) - start)):
        row, weight = start + i, np.float32(weights[first_weight + i] * weight_scale)
        g0, h0, g1, h1 = _derivatives(
            margins[0, row], margins[1, row], labels[row], np.float32(unit), np.float32(resolution)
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
