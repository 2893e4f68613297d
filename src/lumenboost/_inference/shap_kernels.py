"""Exact TreeSHAP values and interactions, as integrals, for 16 rows at a time.

Take a leaf of value v. For each feature j on its path, let z be the product of the cover fractions
of j's splits, and o be 1 if the row follows all of them, else 0. If every feature is known with
probability t, the leaf adds

    G(t) = v · Π f_j(t),    f_j(t) = o·t + z·(1 − t)

to the expected margin. Shapley values are the integrals of its slopes over [0, 1]:

    φ_i = ∫ G·a_i dt,    φ_ij = ½ ∫ G·a_i·a_j dt,    a_j = (o − z) / f_j

The integrands are polynomials, so Gauss-Legendre quadrature is exact with half as many points as a
path has features. For each point, a pass down the tree builds the products, the *flow*. A pass back
up sums the leaves below each node, and credits that sum, times the change in a, to the feature that
led there. Where a feature recurs, f and a are updated from their earlier values. The cost is
nodes × points, and since no point lies at 0 or 1, a zero cover divides nothing by zero.

A row is *live* at a split if it followed the earlier splits on the same feature, and *agrees* with
the child that it then moves to.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.tables.features import Features
from lumenboost._inference.row_sets import BLOCK_ROWS, GROUPS, SetIndex, fill_sets
from lumenboost._inference.rows import CYCLES_PER_CALL, RowLoop, Rows, task_rows
from lumenboost._inference.shap_plan import Pairs, ShapPlan, parent_split
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.arrays import per_thread
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import (
    LANES,
    WORDS,
    accumulate,
    broadcast,
    load,
    select,
    store,
    view_as,
)
from lumenboost._types import Doubles, Floats, Longs, Record, Records

_POINTS_PER_PASS = 4  # so that memory follows the nodes, however deep they go
_SLOT_BYTES_PER_TASK = 1 << 21  # changes no result

# For one split and one point. A factor multiplies the flow; at a leaf it includes the value.
_FACTORS = np.dtype(
    [
        (name, np.float32)
        for name in (
            *("left_agreed", "left_refused", "left_dead"),
            *("right_agreed", "right_refused", "right_dead"),
            *("left_gain", "right_gain", "loss"),  # changes in a, for live rows
            *("left_slope", "right_slope", "refused_slope"),  # a itself
        )
    ]
)


class _Scratch(NamedTuple):
    """Each array has a row for every thread."""

    sets: Longs
    agree: Longs  # a set for each node
    factors: Records  # _FACTORS[n_splits × n_points]
    flow: Floats  # [n_nodes, n_points, LANES]
    credits: Doubles  # [n_groups, n_slots, LANES]


def write_shap(
    index: SetIndex,
    plan: ShapPlan,
    pairs: Pairs | None,
    features: Features,
    out: Floats,
    n_threads: int,
) -> None:
    """Fill [n_rows, n_outputs, 1, F + 1] or, given pairs, [..., F + 1, F + 1], bias apart."""
    trees = plan.trees
    work = np.dot(trees["n_splits"] * trees["n_points"], trees["leaf_size"])
    cycles = float(work) * (1 if pairs is None else 1 + len(pairs.entries) / (len(plan.splits) + 1))
    n_slots = len(plan.slot_features)
    n_rows = _rows_per_task(features.n_rows / n_threads, n_slots, cycles)
    n_splits = int(trees["n_splits"].max())
    space = _Scratch(
        per_thread(n_threads, index.n_sets * WORDS, np.int64),
        per_thread(n_threads, (2 * n_splits + 1) * WORDS, np.int64),
        np.empty((n_threads, n_splits * _POINTS_PER_PASS), _FACTORS),
        per_thread(n_threads, (2 * n_splits + 1) * _POINTS_PER_PASS * LANES, np.float32),
        per_thread(n_threads, n_slots * n_rows, np.float64),
    )
    _explain_block.run(
        features, out, (index, plan, n_rows, space, pairs), n_rows, cycles, n_threads
    )


def _rows_per_task(rows_per_thread: float, n_slots: int, cycles: float) -> int:
    """Up to a block, but fewer to occupy every thread, to stay in cache, or to return in time."""
    limits = (_SLOT_BYTES_PER_TASK / (8 * n_slots + 1), CYCLES_PER_CALL / (cycles + 1))
    return LANES * max(1, int(np.ceil(min(BLOCK_ROWS, rows_per_thread, *limits) / LANES)))


@RowLoop
def _explain_block(
    task: int,
    thread: int,
    rows: Rows,
    out: Floats,
    index: SetIndex,
    plan: ShapPlan,
    rows_per_task: int,
    space: _Scratch,
    pairs: Pairs | None,
) -> None:
    block = task_rows(task, rows_per_task, len(out))
    fill_sets(index, rows, block, space.sets[thread])
    n_groups = (block.stop - block.start + LANES - 1) // LANES
    for output in range(out.shape[1]):
        fill_zero(space.credits[thread])
        for tree_id in range(len(plan.trees)):
            tree = plan.trees[tree_id]
            if 0 <= output - tree.output < tree.leaf_size:
                _explain_tree(plan, pairs, tree, output - tree.output, n_groups, space, thread)
        _write_credits(space.credits[thread], plan.slot_features, block, output, out)


@kernel
def _explain_tree(
    plan: ShapPlan,
    pairs: Pairs | None,
    tree: Record,
    column: int,
    n_groups: int,
    space: _Scratch,
    thread: int,
) -> None:
    splits = plan.splits[tree.first_split : tree.first_split + tree.n_splits]
    factors, flow, credits = space.factors[thread], space.flow[thread], space.credits[thread]
    _find_agreement(splits, space.sets[thread], space.agree[thread])
    agree = view_as(space.agree[thread], np.uint16)
    values = plan.values[tree.value_start + column :]
    last_point = tree.first_point + tree.n_points
    for first_point in range(tree.first_point, last_point, _POINTS_PER_PASS):
        points = plan.points[first_point : min(first_point + _POINTS_PER_PASS, last_point)]
        _find_factors(splits, values, tree.leaf_size, points, factors)
        for group in range(n_groups):
            own_agree = agree[group:]
            own_credits = credits[group * len(plan.slot_features) * LANES :]
            _pass_down_and_up(splits, factors, own_agree, points, flow, own_credits)
            if pairs is not None:
                own_pairs = Pairs(pairs.starts[tree.first_split :], pairs.entries)
                _credit_pairs(splits, own_pairs, factors, own_agree, len(points), flow, own_credits)


@kernel
def _find_agreement(splits: Records, sets: Longs, agree_out: Longs) -> None:
    store(agree_out, 0, -1)
    for index in range(len(splits)):
        split = splits[index]
        live = load(agree_out, split.earlier * WORDS)
        right = live & (load(sets, split.present * WORDS) | load(sets, split.missing * WORDS))
        store(agree_out, (2 * index + 1) * WORDS, live ^ right)
        store(agree_out, (2 * index + 2) * WORDS, right)


@kernel
def _find_factors(
    splits: Records, values: Floats, leaf_size: int, points: Doubles, factors_out: Records
) -> None:
    for index in range(len(splits)):
        share, left = splits[index].share, splits[index].left_fraction
        right = 1 - left
        left_value = values[(2 * index + 1) * leaf_size]
        right_value = values[(2 * index + 2) * leaf_size]
        for point in range(len(points)):
            t, factors = points[point, 0], factors_out[index * len(points) + point]
            unknown = share * (1 - t)
            scale = 1 / (t + unknown)
            factors.left_agreed = left_value * scale * (t + unknown * left)
            factors.left_refused = left_value * scale * unknown * left
            factors.left_dead = left_value * left
            factors.right_agreed = right_value * scale * (t + unknown * right)
            factors.right_refused = right_value * scale * unknown * right
            factors.right_dead = right_value * right
            # a(z·fraction) − a(z) and a(refused) − a(z), simplified so that nothing cancels.
            factors.left_gain = scale * share * right / (t + unknown * left)
            factors.right_gain = scale * share * left / (t + unknown * right)
            factors.loss = -scale / (1 - t)
            factors.left_slope = (1 - share * left) / (t + unknown * left)
            factors.right_slope = (1 - share * right) / (t + unknown * right)
            factors.refused_slope = -1 / (1 - t)


@kernel
def _pass_down_and_up(
    splits: Records,
    factors: Records,
    agree: NDArray[np.uint16],
    points: Doubles,
    flow: Floats,
    credits: Doubles,
) -> None:
    for point in range(len(points)):  # the root's flow is each point's weight
        store(flow, point * LANES, points[point, 1])
    # With a constant count, the loops over points unroll.
    if len(points) == 4:
        _pass_down(splits, factors, agree, 4, flow)
        _pass_up(splits, factors, agree, 4, flow, credits)
    elif len(points) == 3:
        _pass_down(splits, factors, agree, 3, flow)
        _pass_up(splits, factors, agree, 3, flow, credits)
    elif len(points) == 2:
        _pass_down(splits, factors, agree, 2, flow)
        _pass_up(splits, factors, agree, 2, flow, credits)
    else:
        _pass_down(splits, factors, agree, 1, flow)
        _pass_up(splits, factors, agree, 1, flow, credits)


@inline_kernel
def _pass_down(
    splits: Records, all_factors: Records, agree: NDArray[np.uint16], n_points: int, flow: Floats
) -> None:
    stride = n_points * LANES
    for index in range(len(splits)):
        live, left = agree[splits[index].earlier * GROUPS], agree[(2 * index + 1) * GROUPS]
        parent, child = splits[index].node * stride, (2 * index + 1) * stride
        for point in range(n_points):
            factors = all_factors[index * n_points + point]
            arriving = load(flow, parent + point * LANES)
            to_left = select(left, factors.left_agreed, factors.left_refused)
            to_right = select(left, factors.right_refused, factors.right_agreed)
            cell = child + point * LANES
            store(flow, cell, arriving * select(live, to_left, factors.left_dead))
            store(flow, cell + stride, arriving * select(live, to_right, factors.right_dead))


@inline_kernel
def _pass_up(
    splits: Records,
    all_factors: Records,
    agree: NDArray[np.uint16],
    n_points: int,
    flow: Floats,
    credits: Doubles,
) -> None:
    """Leave each split's flow as the sum of the leaves below it."""
    stride = n_points * LANES
    for index in range(len(splits) - 1, -1, -1):
        split = splits[index]
        live, left = agree[split.earlier * GROUPS], agree[(2 * index + 1) * GROUPS]
        parent, child = split.node * stride, (2 * index + 1) * stride
        credit = broadcast(np.float32(0))
        for point in range(n_points):
            cell = child + point * LANES
            below_left, below_right = load(flow, cell), load(flow, cell + stride)
            credit += _credit(all_factors[index * n_points + point], left, below_left, below_right)
            store(flow, parent + point * LANES, below_left + below_right)
        accumulate(credits, split.slot * LANES, select(live, credit, 0))


@inline_kernel
def _credit(factors: Record, left: int, below_left: Floats, below_right: Floats) -> Floats:
    for_left = below_left * select(left, factors.left_gain, factors.loss)
    return for_left + below_right * select(left, factors.loss, factors.right_gain)


@kernel
def _credit_pairs(
    splits: Records,
    pairs: Pairs,
    all_factors: Records,
    agree: NDArray[np.uint16],
    n_points: int,
    flow: Floats,
    credits: Doubles,
) -> None:
    """Multiply each split's credit by the a of each other feature on its path."""
    stride = n_points * LANES
    for index in range(len(splits)):
        live, left = agree[splits[index].earlier * GROUPS], agree[(2 * index + 1) * GROUPS]
        for point in range(n_points):  # the root's flow is no longer needed, so it holds these
            cell = (2 * index + 1) * stride + point * LANES
            factors = all_factors[index * n_points + point]
            credit = _credit(factors, left, load(flow, cell), load(flow, cell + stride))
            store(flow, point * LANES, select(live, credit, 0) * 0.5)
        for entry in range(pairs.starts[index], pairs.starts[index + 1]):
            node = pairs.entries[entry].node
            credit = broadcast(np.float32(0))
            for point in range(n_points):
                factors = all_factors[parent_split(node) * n_points + point]
                agreed_slope = factors.left_slope if node & 1 else factors.right_slope
                slope = select(agree[node * GROUPS], agreed_slope, factors.refused_slope)
                credit += load(flow, point * LANES) * slope
            accumulate(credits, pairs.entries[entry].slot * LANES, credit)


@kernel
def _write_credits(
    credits: Doubles, slot_features: Longs, block: range, output: int, out: Floats
) -> None:
    """A pair's credit comes out of the diagonal, so that each row still sums to its SHAP value."""
    for place in range(block.stop - block.start):
        table = out[block.start + place, output]
        first = place // LANES * len(slot_features) * LANES + place % LANES
        for slot in range(len(slot_features)):
            i, j = slot_features[slot, 0], slot_features[slot, 1]
            credit = credits[first + slot * LANES]
            if i == j:  # without interactions, the table has a single row
                table[min(i, len(table) - 1), i] = credit
            else:
                table[i, j] = table[j, i] = credit
                table[i, i] -= credit
                table[j, j] -= credit
