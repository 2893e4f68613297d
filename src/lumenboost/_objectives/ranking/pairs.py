"""LambdaMART's gradients within one query group (Burges, 2010).

Two rows of different labels form a pair, with logistic loss on their difference in score. It counts
for Δ, the change in the metric if they swapped ranks. Every metric's Δ has one form,

    Δ = |gain(upper) − gain(lower)| · |upper.discount_above − lower.discount_below|

where `upper` is the row with the better rank. A group's rows are copied out by rank, then paired.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._objectives.elementary import (
    LEAST_HESSIAN,
    ONE,
    TWO,
    ZERO,
    Single,
    at_least,
    at_most,
    exp_in_range,
    log,
)
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.intrinsics import atomic_load
from lumenboost._runtime.random import uniform
from lumenboost._runtime.vectors import sum_by_halves
from lumenboost._types import Floats, Ints, Longs, Record, Records

_SHARED_FIELDS = ("score", "gain", "discount_above", "gradient", "hessian", "pull")
RANKED_ROW = np.dtype(
    [(name, "f4") for name in (*_SHARED_FIELDS, "discount_below")] + [("position", "i4")]
)

# The top ranks, field by field, so that vector instructions pair them all with one lower row.
_LANES = 32
TOP_ROWS = np.dtype(
    [(name, "f4", _LANES) for name in (*_SHARED_FIELDS, "pair_gradient", "pair_hessian")]
    + [("position", "i4", _LANES)]
)

# For drawing partners. `by_label` lists a group's positions by ascending label, and a row's peers
# are the run of that list which shares its label.
PEERS = np.dtype([("by_label", "i4"), ("first", "i4"), ("count", "i4")])

_WIDEST_GAP = np.float32(60)  # e⁻⁶⁰ is as good as 0, and products with it are not yet subnormal
_LEAST_BIAS = np.float32(1e-16)


class PairRule(NamedTuple):
    """Δ is divided by slope·|difference in score| + offset, and gains differ by at most `cap`."""

    slope: Single
    offset: Single
    cap: Single


class Pairing(NamedTuple):
    """One group, and all that any way of choosing its pairs needs."""

    ranked: Records  # RANKED_ROW; pairs add to their gradient, hessian and pull (Σ|gradient|)
    k: int
    rule: PairRule
    bias: Floats  # [2, tracked positions]: t⁺, for the row with the better label, and t⁻
    costs: Floats  # likewise; the next bias is estimated from them
    peers: Records
    random_key: int
    top: Record  # scratch
    ranks: Ints  # scratch
    stop: Longs


@inline_kernel
def _is_stopped(group: Pairing) -> bool:
    return atomic_load(group.stop, 0) != 0


@inline_kernel
def _pair(
    score_gap: Single, gain_gap: Single, discount_gap: Single, rule: PairRule
) -> tuple[Single, Single, Single, Single]:
    """Return the upper row's gradient, both rows' hessian, Δ, and the chance of the wrong order."""
    distance = abs(score_gap)
    odds = exp_in_range(-at_most(distance, _WIDEST_GAP))
    upper_wins = ONE / (ONE + odds)
    lower_wins = odds * upper_wins
    wrong = lower_wins if gain_gap > ZERO else upper_wins
    delta = at_most(abs(gain_gap), rule.cap) * abs(discount_gap)
    delta /= rule.slope * distance + rule.offset
    hessian = TWO * delta * at_least(upper_wins * lower_wins, LEAST_HESSIAN)
    return (-delta if gain_gap > ZERO else delta) * wrong, hessian, delta, wrong


@kernel
def pair_top_ranks(group: Pairing) -> None:
    """Pair each of the first k ranks with every rank below it, unless both rows are tracked."""
    ranked, top, k = group.ranked, group.top, min(group.k, len(group.ranked))
    for first in range(0, k, _LANES):
        if _is_stopped(group):
            return
        n_lanes = min(_LANES, k - first)
        for lane in range(_LANES):
            row = ranked[first + min(lane, n_lanes - 1)]
            top.score[lane], top.gain[lane] = row.score, row.gain
            top.discount_above[lane], top.position[lane] = row.discount_above, row.position
            top.gradient[lane] = top.hessian[lane] = top.pull[lane] = ZERO
        for rank in range(first + 1, len(ranked)):
            _pair_lanes(top, np.int32(min(n_lanes, rank - first)), ranked[rank], group)
        for lane in range(n_lanes):
            row = ranked[first + lane]
            row.gradient += top.gradient[lane]
            row.hessian += top.hessian[lane]
            row.pull += top.pull[lane]


@inline_kernel
def _pair_lanes(top: Record, n_above: np.int32, lower: Record, group: Pairing) -> None:
    """Every lane is computed, since a loop of fixed length has no scalar tail."""
    score, gain, discount = lower.score, lower.gain, lower.discount_below
    rule, n_tracked = group.rule, group.costs.shape[1]
    first_untracked = np.int32(n_tracked if lower.position < n_tracked else 0)
    for lane in range(_LANES):
        gain_gap = top.gain[lane] - gain
        is_paired = (np.int32(lane) < n_above) & (top.position[lane] >= first_untracked)
        gain_gap = gain_gap if is_paired else ZERO
        gradient, hessian, _, _ = _pair(
            top.score[lane] - score, gain_gap, top.discount_above[lane] - discount, rule
        )
        top.gradient[lane] += gradient
        top.hessian[lane] += hessian
        top.pull[lane] += abs(gradient)
        top.pair_gradient[lane], top.pair_hessian[lane] = gradient, hessian
    lower.gradient -= sum_by_halves(top.pair_gradient, _LANES)
    lower.hessian += sum_by_halves(top.pair_hessian, _LANES)


@inline_kernel
def _add_pair(upper: Record, lower: Record, group: Pairing) -> None:
    """Add one pair, correcting for position bias (Hu et al., 2019, equations 30 and 31)."""
    rule, bias, costs = group.rule, group.bias, group.costs
    gain_gap = upper.gain - lower.gain
    gradient, hessian, delta, wrong = _pair(
        upper.score - lower.score, gain_gap, upper.discount_above - lower.discount_below, rule
    )
    if max(upper.position, lower.position) < costs.shape[1]:
        better = upper.position if gain_gap > ZERO else lower.position
        worse = upper.position + lower.position - better
        better_bias, worse_bias = bias[0, better], bias[1, worse]
        cost = np.float32(-log(wrong)) * delta
        costs[0, better] += cost / worse_bias if worse_bias >= _LEAST_BIAS else ZERO
        costs[1, worse] += cost / better_bias if better_bias >= _LEAST_BIAS else ZERO
        if min(better_bias, worse_bias) >= _LEAST_BIAS:
            gradient /= better_bias * worse_bias
            hessian /= better_bias * worse_bias
    upper.gradient += gradient
    lower.gradient -= gradient
    upper.hessian += hessian
    lower.hessian += hessian
    upper.pull += abs(gradient)


@kernel
def pair_top_ranks_debiased(group: Pairing) -> None:
    """Pairs of tracked positions are added one by one, and the rest in lanes."""
    ranked, tracked_ranks, n_tracked = group.ranked, group.ranks, 0
    for rank in range(len(ranked)):
        tracked_ranks[n_tracked] = rank
        n_tracked += ranked[rank].position < group.costs.shape[1]
    if n_tracked < len(ranked):
        pair_top_ranks(group)
    for i in range(n_tracked):
        if _is_stopped(group):
            return
        upper = ranked[tracked_ranks[i]]
        for j in range(i + 1, n_tracked if tracked_ranks[i] < group.k else 0):
            if upper.gain != ranked[tracked_ranks[j]].gain:
                _add_pair(upper, ranked[tracked_ranks[j]], group)


@kernel
def pair_at_random(group: Pairing) -> None:
    """Give each row k partners, drawn evenly from the rows with other labels."""
    ranked, k, peers, ranks = group.ranked, group.k, group.peers, group.ranks
    for rank in range(len(ranked)):
        ranks[ranked[rank].position] = rank
    for position in range(len(ranked)):
        own = peers[position]
        n_others = len(ranked) - own.count
        for draw in range(k if n_others else 0):
            if _is_stopped(group):
                return
            index = int(uniform(group.random_key, position * k + draw) * n_others)
            partner = peers[index + own.count * (index >= own.first)].by_label
            one, other = ranks[position], ranks[partner]
            _add_pair(ranked[min(one, other)], ranked[max(one, other)], group)
