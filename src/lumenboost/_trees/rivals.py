"""Every split that one feature offers one node, listed plainly. Growers search; this enumerates.

A *tally* sums some rows: [n_outputs, 3] holds G, H and the number of rows.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lumenboost._params import Params
from lumenboost._trees.exact.directions import MISSING_LEFT, MISSING_RIGHT
from lumenboost._trees.exact.scan import threshold_between
from lumenboost._trees.rules import Rules, leaf_weight
from lumenboost._types import Doubles, Floats, Ints, Longs

Question = float | Ints | Longs  # a threshold, or the category codes that go right


class Offers(NamedTuple):
    """Splits in the order that they are tried, all with the same direction for missing values."""

    present_left: Doubles  # a tally for each split
    default_left: bool
    question: Callable[[int], Question]  # of the split with this index


def numerical_offers(
    values: Floats, tallies: Doubles, edges: Floats | None, scans: int
) -> Iterator[Offers]:
    """Take the present values and their rows' tallies, and the bins' edges unless `exact`."""
    if edges is not None:
        values = edges[np.maximum(np.searchsorted(edges, values, side="right") - 1, 0)]
    distinct, groups = np.unique(values, return_inverse=True)
    running = _running_sums(_sum_by(groups, len(distinct), tallies))
    fences = [-math.inf, *distinct.tolist(), math.inf]

    def threshold(cut: int) -> float:
        below, above = fences[cut : cut + 2]
        if edges is None or cut in (0, len(distinct)):
            return threshold_between(below, above)
        return float(edges[np.searchsorted(edges, below, side="right")])

    if scans & MISSING_RIGHT:
        yield Offers(running, False, threshold)
    if scans & MISSING_LEFT:
        yield Offers(running[::-1], True, lambda turn: threshold(len(distinct) - turn))


def categorical_offers(
    codes: Floats, tallies: Doubles, n_categories: int, node: Doubles, rules: Rules, params: Params
) -> Iterator[Offers]:
    """Offer each category alone if there are few, else the runs at either end of their order."""
    sums = _sum_by(codes.astype(np.int64), n_categories, tallies)
    present = sums.sum(axis=0)
    if n_categories < params.max_cat_to_onehot:
        for default_left in (True, False):
            yield Offers(present - sums, default_left, lambda code: np.array([code]))
        return
    weights = np.array([_weights(rules, tally) for tally in sums])
    ranks = weights @ _weights(rules, node) if len(node) > 1 else weights[:, 0]
    order = np.argsort(ranks, kind="stable")
    n_offers = min(params.max_cat_threshold, n_categories)
    first, last = (_running_sums(sums[ends])[1:n_offers] for ends in (order, order[::-1]))
    yield Offers(present - first, True, lambda turn: np.sort(order[: turn + 1]))
    yield Offers(last, False, lambda turn: np.sort(order[: -turn - 1]))


def _weights(rules: Rules, tally: Doubles) -> list[float]:
    return [leaf_weight(rules, g, h) for g, h, _ in tally.tolist()]


def _sum_by(groups: Longs, n_groups: int, tallies: Doubles) -> Doubles:
    sums = np.zeros((n_groups, *tallies.shape[1:]))
    np.add.at(sums, groups, tallies)
    return sums


def _running_sums(tallies: Doubles) -> Doubles:
    """Return the sums of the first 0, 1, ... n tallies."""
    return np.concatenate([np.zeros((1, *tallies.shape[1:])), tallies.cumsum(axis=0)])
