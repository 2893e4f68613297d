"""The formulas of a tree, each stated once. docs/derivation.md derives them.

G and H are a node's sums of gradients and hessians. Weights, scores and gains are rounded to
float32's 24 bits at the points where XGBoost rounds them, so that near-ties fall the same way.
They keep float64's range, so that no unit of the labels can make them overflow.
"""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._objectives import make_objective
from lumenboost._params import Params
from lumenboost._runtime import kernel
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.intrinsics import bits_double, double_bits

NO_GAIN = -math.inf
LARGEST_FLOAT = float(np.finfo(np.float32).max)
_ORDINARY_GAIN_FLOOR = float(np.float32(1e-6))


class Rules(NamedTuple):
    reg_lambda: float
    reg_alpha: float
    max_delta_step: float  # infinite when there is no limit
    min_child_weight: float
    min_child_samples: int
    min_split_loss: float
    gain_floor: float
    learning_rate: float  # of one tree


def make_rules(params: Params, floor: float = _ORDINARY_GAIN_FLOOR) -> Rules:
    return Rules(
        params.reg_lambda,
        params.reg_alpha,
        params.max_delta_step or math.inf,
        params.min_child_weight,
        params.min_child_samples,
        params.min_split_loss,
        floor,
        float(np.float32(params.learning_rate / params.num_parallel_tree)),
    )


def gain_floor(targets: Targets, params: Params) -> float:
    """Return the gain up to which a split counts as rounding noise.

    It is XGBoost's 1e-6, unless the labels span less than 0.1, no weight reaches 0.1, or a leaf may
    weigh less than 0.001. Gains shrink with the labels' unit squared and with the weights' unit,
    and then so does the floor.
    """
    labels = targets.lower_bounds if targets.labels is None else targets.labels
    weights, extremes = targets.row_weights(), np.full(4, -math.inf)
    if weights is not None:
        extremes[2:] = weights.max(initial=0), -weights.min(initial=math.inf, where=weights > 0)
    if labels is not None:
        counted = labels if weights is None else labels[..., weights > 0]
        extremes[:2] = counted.max(initial=-math.inf), -counted.min(initial=math.inf)
    current_communicator().allreduce(extremes, "max")
    span, heaviest = extremes[0] + extremes[1], extremes[2]
    if make_objective(params).sees_label_ratios and span > 0:
        span = min(span, span / extremes[0])
    label_unit, weight_unit = (min(1.0, 10 * x) if x > 0 else 1.0 for x in (span, heaviest))
    lightest_leaf = max(-extremes[3], params.min_child_weight)
    weight_unit = min(weight_unit, 1e3 * lightest_leaf)
    return float(_ORDINARY_GAIN_FLOOR * label_unit**2 * weight_unit)


@kernel
def to_single(value: float) -> float:
    """Round to 24 significant bits, ties to even."""
    bits = double_bits(value)
    return bits_double((bits + (2**28 - 1) + ((bits >> 29) & 1)) & -(2**29))


@kernel
def leaf_weight(rules: Rules, sum_gradients: float, sum_hessians: float) -> float:
    """w* = −G / (H + λ), with G shrunk towards zero by α, and w* held within max_delta_step."""
    shrunk = sum_gradients - clip(sum_gradients, -rules.reg_alpha, rules.reg_alpha)
    weight = (0.0 - shrunk) / (sum_hessians + rules.reg_lambda)
    weight = to_single(clip(weight, -rules.max_delta_step, rules.max_delta_step))
    return weight if sum_hessians > 0 else 0.0


@kernel
def structure_score(
    rules: Rules, sum_gradients: float, sum_hessians: float, weight: float
) -> float:
    """S = −2·(G·w + ½(H + λ)·w² + α·|w|), which no weight can raise above G² / (H + λ)."""
    if sum_hessians <= 0:
        return 0.0
    curvature = (sum_hessians + rules.reg_lambda) * to_single(weight * weight)
    return to_single(-(2 * sum_gradients * weight + curvature + 2 * rules.reg_alpha * abs(weight)))


@kernel
def is_heavy_enough(rules: Rules, sum_hessians: float) -> bool:
    return sum_hessians > 0 and sum_hessians >= rules.min_child_weight


@kernel
def has_enough_rows(rules: Rules, n_left: int, n_right: int) -> bool:
    return min(n_left, n_right) >= rules.min_child_samples


@kernel
def smoothed(
    sums: tuple[float, float], average_row: tuple[float, float], cat_smooth: float
) -> tuple[float, float]:
    """A category's (G, H), had it `cat_smooth` more rows like the average of its node."""
    return sums[0] + cat_smooth * average_row[0], sums[1] + cat_smooth * average_row[1]


def fewest_category_rows(params: Params) -> int:
    """Return how many of a node's rows a category needs, for a split to name it."""
    return max(params.min_data_per_group, math.ceil(params.cat_smooth), int(params.extra_trees))


@kernel
def split_gain(
    rules: Rules,
    left: tuple[float, float],
    right: tuple[float, float],
    parent_score: float,
    bounds: tuple[float, float],
    direction: int,
) -> float:
    """Gain = S(left) + S(right) − S(parent), or NO_GAIN if the split is not allowed.

    `left` and `right` are (G, H). Under monotone constraints, `bounds` holds the children's
    weights, and `direction` is the sign that right − left must have; else they are ±inf and 0.
    """
    if not (is_heavy_enough(rules, left[1]) and is_heavy_enough(rules, right[1])):
        return NO_GAIN
    left_weight = clip(leaf_weight(rules, left[0], left[1]), bounds[0], bounds[1])
    right_weight = clip(leaf_weight(rules, right[0], right[1]), bounds[0], bounds[1])
    if direction * (right_weight - left_weight) < 0:
        return NO_GAIN
    left_score = structure_score(rules, left[0], left[1], left_weight)
    right_score = structure_score(rules, right[0], right[1], right_weight)
    return to_single(to_single(left_score + right_score) - parent_score)


@kernel
def is_worthwhile(rules: Rules, gain: float) -> bool:
    """Whether a split pays for its extra leaf: gain ≥ γ."""
    return gain > rules.gain_floor and gain >= rules.min_split_loss


@kernel
def leaf_value(rules: Rules, weight: float) -> float:
    """What a leaf adds to the margin: η·w."""
    return to_single(weight * rules.learning_rate)


@kernel
def clip(value: float, lower: float, upper: float) -> float:
    value = lower if value < lower else value
    return upper if value > upper else value
