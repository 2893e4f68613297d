"""Linear leaves: the slopes of a grown tree. docs/derivation.md derives them.

1. List each node's *regressors*: the numerical features on its path, in order of first use. So a
   parent's come first among its children's.
2. Add up each leaf's *moments* over its rows, a missing value standing at the leaf's mean.
3. Centre the moments, and merge them upwards into those of every split.
4. Solve each node's ridge regression, downwards: the parent's slopes are the child's prior.

Regressors z are scaled so that the training values span [−1, 1]. A node's moments are a block:

            1       z₁       z₂
    1     Σ h                          Rows are padded to whole vectors,
    z₁    Σ h·z₁  Σ h·z₁²              and nothing above the diagonal is read.
    z₂    Σ h·z₂  Σ h·z₂z₁  Σ h·z₂²
    g     Σ g     Σ g·z₁    Σ g·z₂

Each product is rounded to a whole number of units, and all of them together stay below 2⁵¹. So
float64 adds them exactly, and no order of rows, threads, pages or workers changes a slope.
"""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.features import DenseFeatures, Features, SparseFeatures
from lumenboost._inference.packing import CategorySets, PackedTrees, pack_trees
from lumenboost._inference.rows import RowLoop, Rows, row_runs
from lumenboost._inference.walk import LANES, find_leaves, value_at, walking_cycles
from lumenboost._model.tree import TERM, Tree
from lumenboost._params import Params
from lumenboost._runtime import Struct, inline_kernel, kernel, loop_kernel, resolve_threads
from lumenboost._runtime.arrays import aligned_zeros
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.vectors import WORDS, load, stack_array, store
from lumenboost._trees.exact.splitting import weighed_rows
from lumenboost._trees.fixed_point import Quantizer
from lumenboost._trees.grower import TreeKey
from lumenboost._trees.rules import Rules, make_rules
from lumenboost._trees.sampling import RowSample, RowSampler
from lumenboost._types import Doubles, Flags, Floats, Ints, Longs, Records

_SUM_BITS = 51
_ROUNDER = 1.5 * 2.0**52  # adding it and taking it away again leaves a whole number
_NOISE = 64  # a pivot below so many units a row and regressor is only rounding error
_SPREAD = 0.5  # reg_lambda measures a slope over a quarter of the range: about one deviation

# Neither changes a result.
_SURVEYED_CELLS = 1 << 18
_MOMENT_BYTES = 256 << 20  # beyond which fewer threads keep a copy each

_REGRESSOR = np.dtype(
    [
        ("feature", np.int64),
        ("middle", np.float64),  # z = (x − middle) · scale
        ("scale", np.float64),  # 0 in a place that only pads
        ("mean", np.float64),  # of z in the node; NaN if it has no value there
    ]
)


class Ranges(NamedTuple):
    """Of each feature, over all workers' rows that have weight."""

    middles: Doubles
    scales: Doubles
    has_gaps: Flags


class Regression(Struct):
    """One output of one tree. Nodes are numbered as they are packed."""

    regressors: Records  # _REGRESSOR[n_nodes, the most that any node has]
    sizes: Longs  # each node's number of regressors
    starts: Longs  # of each node's block
    gradients: Floats
    hessians: Floats
    kept: Flags
    units: tuple[float, float]
    # For each thread:
    moments: Doubles
    counts: Longs  # of each node's rows
    present: Doubles  # [n_threads, n_nodes, regressors, 2]: Σ h and Σ h·z where z has a value
    block_rows: Doubles  # [n_threads, LANES · width]: 1 and z, for the rows in hand


class LeafFitter:
    """Gives slopes to the leaves of one tree after another, all grown on one data set."""

    def __init__(self, dataset: Dataset, params: Params) -> None:
        self._features, self._n_threads = dataset.features, resolve_threads(params.nthread)
        self._ranges = survey(dataset.features, weighed_rows(dataset.targets))
        self._sampler = RowSampler(dataset.targets, self._n_threads)
        self._quantizer = Quantizer(dataset.n_rows, 1, self._n_threads)

    def fit(
        self, tree: Tree, gradients: Floats, hessians: Floats, key: TreeKey, params: Params
    ) -> Tree:
        """Return the tree with terms, fitted to the rows that it was grown on."""
        packed, rules = pack_trees([tree], [0], None), make_rules(params)
        sample, parts = self._sampler.sample(gradients, hessians, params, key), []
        for output in range(len(gradients)):
            regression = self._measure(packed, sample, output)
            n_nodes, most = regression.regressors.shape
            slopes, factors = np.zeros((n_nodes, most)), np.empty((most, most))
            _merge_upwards(packed.nodes, regression)
            _solve_downwards(packed.nodes, regression, rules, params.linear_lambda, factors, slopes)
            terms = np.empty(slopes.size, TERM)
            count = _write_terms(packed.nodes, packed.node_ids, regression, rules, slopes, terms)
            terms["output"] = output
            parts.append(terms[:count])
        terms = np.concatenate(parts, dtype=TERM)
        return tree._replace(terms=terms[np.argsort(terms["leaf"], kind="stable")])

    def _measure(self, packed: PackedTrees, sample: RowSample, output: int) -> Regression:
        """Return the regression with all workers' sums in the first thread's place."""
        n_nodes = int(packed.trees["stop"][0])
        regressors = np.zeros((n_nodes, min(packed.total_depth, packed.n_features)), _REGRESSOR)
        sizes, starts = np.zeros(n_nodes, np.int64), np.zeros(n_nodes + 1, np.int64)
        has_gaps = _list_regressors(packed.nodes, self._ranges, regressors, sizes, starts)
        most = int(sizes.max())
        n_threads = max(min(self._n_threads, _MOMENT_BYTES // (8 * int(starts[-1]))), 1)
        regression = Regression(
            regressors=regressors[:, :most].copy(),
            sizes=sizes,
            starts=starts,
            gradients=sample.gradients[output],
            hessians=sample.hessians[output],
            kept=sample.kept,
            units=self._quantizer.units_for(sample, output, _SUM_BITS),
            moments=aligned_zeros((n_threads, int(starts[-1])), np.float64),
            counts=np.zeros((n_threads, n_nodes + WORDS), np.int64),
            present=np.zeros((n_threads, n_nodes * has_gaps, most, 2)),
            block_rows=aligned_zeros((n_threads, LANES * (most + WORDS)), np.float64),
        )
        if has_gaps:
            self._sweep(packed, regression, True)
            weights, sums = _add_up(regression.present).transpose(2, 0, 1)
            means = np.divide(sums, weights, out=np.full_like(sums, np.nan), where=weights > 0)
            regression.regressors["mean"] = means
        self._sweep(packed, regression, False)
        _add_up(regression.moments)
        _add_up(regression.counts)
        return regression

    def _sweep(self, packed: PackedTrees, regression: Regression, only_means: bool) -> None:
        features, n_threads = self._features, len(regression.counts)
        cycles = walking_cycles(packed, features) + 10 * regression.regressors.shape[1]
        tree = packed.trees, packed.nodes, packed.categories
        for team, n_tasks, rows, span in row_runs(features, LANES, cycles, n_threads):
            _add_rows(team, n_tasks, rows, span.start, span.stop, *tree, regression, only_means)


def _add_up(by_thread: np.ndarray) -> np.ndarray:
    total: np.ndarray = by_thread[0]
    for part in by_thread[1:]:
        total += part
    current_communicator().allreduce(total, "sum")
    return total


def survey(features: Features, counted: Flags) -> Ranges:
    n_columns = features.n_columns
    extremes = np.full((2, n_columns), -np.inf, np.float32)  # the greatest −x, and x
    n_absent = np.zeros(n_columns, np.int64)
    step = max(_SURVEYED_CELLS // n_columns, 1 if isinstance(features, DenseFeatures) else 1 << 14)
    for start in range(0, features.n_rows, step):
        stop = min(start + step, features.n_rows)
        if isinstance(features, DenseFeatures):
            block = features.strided_rows(start, stop)[counted[start:stop]]
            least = np.fmin.reduce(block, initial=np.inf)
            np.fmax(extremes, [-least, np.fmax.reduce(block, initial=-np.inf)], out=extremes)
            n_absent += np.isnan(block).any(axis=0)
        elif isinstance(features, SparseFeatures):
            starts, columns, values = features.rows(start, stop)
            wanted = counted[start:stop].repeat(np.diff(starts))
            np.maximum.at(extremes[0], columns[wanted], -values[wanted])
            np.maximum.at(extremes[1], columns[wanted], values[wanted])
            n_absent += 1
    current_communicator().allreduce(extremes, "max")
    current_communicator().allreduce(n_absent, "max")
    least, greatest = np.where(np.isfinite(extremes), extremes, 0).astype(np.float64) * [[-1], [1]]
    scales = np.divide(2, greatest - least, out=np.zeros(n_columns), where=greatest > least)
    return Ranges((least + greatest) / 2, scales, n_absent > 0)


@inline_kernel
def _width(n_regressors: int) -> int:
    return (n_regressors + WORDS) & -WORDS


@kernel
def _list_regressors(
    nodes: Records, ranges: Ranges, regressors_out: Records, sizes_out: Longs, starts_out: Longs
) -> bool:
    """Also lay out the blocks. Return whether any regressor has missing values."""
    has_gaps = False
    for parent in range(len(sizes_out)):
        node, size = nodes[parent], sizes_out[parent]
        starts_out[parent + 1] = starts_out[parent] + (_width(size) + 1) * _width(size)
        if node.left < parent:
            continue
        is_new = node.threshold == node.threshold and ranges.scales[node.feature] > 0
        for i in range(size):
            is_new &= regressors_out[parent, i].feature != node.feature
        has_gaps |= is_new and ranges.has_gaps[node.feature]
        for child in range(node.left, node.left + 2):
            sizes_out[child] = size + is_new
            for i in range(size + is_new):
                own = regressors_out[child, i]
                own.feature = regressors_out[parent, i].feature if i < size else node.feature
                own.middle, own.scale = ranges.middles[own.feature], ranges.scales[own.feature]
    return has_gaps


# ---- Sums over the rows --------------------------------------------------------------------------


@RowLoop
def _add_rows(
    task: int,
    thread: int,
    rows: Rows,
    start: int,
    stop: int,
    trees: Records,
    nodes: Records,
    categories: CategorySets | None,
    regression: Regression,
    only_means: bool,
) -> None:
    """`rows` are those from `start` to `stop` among this worker's."""
    first_row = task * LANES
    leaves = stack_array(LANES, np.uint32)[: stop - start - first_row]
    find_leaves(trees[0], nodes, categories, rows, first_row, leaves)
    if only_means:
        _add_present(regression, thread, leaves, rows, first_row, start)
    else:
        _gather(regression, leaves, rows, first_row, regression.block_rows[thread])
        _add_products(regression, thread, leaves, start + first_row)


@inline_kernel
def _in_units(regression: Regression, row: int) -> tuple[float, float]:
    """A row's g and h. One that is left out has neither, and a concave loss has no curvature."""
    is_kept = regression.kept[row] if len(regression.kept) else True
    gradient, hessian = regression.gradients[row], regression.hessians[row]
    hessian = hessian if hessian > 0 else np.float32(0)
    return gradient * (is_kept / regression.units[0]), hessian * (is_kept / regression.units[1])


@loop_kernel
def _add_present(
    regression: Regression, thread: int, leaves: Ints, rows: Rows, first_row: int, start: int
) -> None:
    for lane in range(len(leaves)):
        own, sums = regression.regressors[leaves[lane]], regression.present[thread, leaves[lane]]
        hessian = _in_units(regression, start + first_row + lane)[1]
        for i in range(len(own)):
            z = (value_at(rows, first_row + lane, own[i].feature) - own[i].middle) * own[i].scale
            sums[i, 0] += (hessian if z == z else 0.0) + _ROUNDER - _ROUNDER
            sums[i, 1] += (hessian * z if z == z else 0.0) + _ROUNDER - _ROUNDER


@loop_kernel
def _gather(
    regression: Regression, leaves: Ints, rows: Rows, first_row: int, block_out: Doubles
) -> None:
    """Write all rows' regressors before any are read, since a vector waits for its scalars."""
    step = _width(regression.regressors.shape[1])
    for lane in range(len(leaves)):
        own = regression.regressors[leaves[lane]]
        block_out[lane * step] = 1
        for i in range(len(own)):
            z = (value_at(rows, first_row + lane, own[i].feature) - own[i].middle) * own[i].scale
            mean = own[i].mean if own[i].mean == own[i].mean else 0.0
            block_out[lane * step + 1 + i] = z if z == z else mean


@loop_kernel
def _add_products(regression: Regression, thread: int, leaves: Ints, first_row: int) -> None:
    most, block = regression.regressors.shape[1], regression.block_rows[thread]
    moments, counts, step = regression.moments[thread], regression.counts[thread], _width(most)
    for lane in range(len(leaves)):
        leaf = leaves[lane]
        gradient, hessian = _in_units(regression, first_row + lane)
        start, width = regression.starts[leaf], _width(regression.sizes[leaf])
        counts[leaf] += hessian > 0
        for first in range(0, width, WORDS):
            z = load(block, lane * step + first)
            for i in range(first, min(width, most + 1)):
                _add_rounded(
                    moments, start + i * width + first, z * (hessian * block[lane * step + i])
                )
            _add_rounded(moments, start + width * width + first, z * gradient)


@inline_kernel
def _add_rounded(sums_out: Doubles, first: int, products: Doubles) -> None:
    store(sums_out, first, load(sums_out, first) + (products + _ROUNDER + -_ROUNDER))


# ---- From sums to slopes -------------------------------------------------------------------------


@inline_kernel
def _block_of(regression: Regression, node: int) -> tuple[Doubles, Doubles, int]:
    """Return a node's moments with h, those with g, and the length of a row of them."""
    block, width = regression.moments[0, regression.starts[node] :], _width(regression.sizes[node])
    return block, block[width * width :], width


@kernel
def _merge_upwards(nodes: Records, regression_out: Regression) -> None:
    """Leave in each block H and G, and the other moments taken about the node's means."""
    for node in range(len(regression_out.sizes) - 1, -1, -1):
        if nodes[node].left < node:
            _centre(regression_out, node)
        else:
            _merge(regression_out, node, nodes[node].left)


@kernel
def _centre(regression: Regression, leaf: int) -> None:
    (with_h, with_g, width), own = _block_of(regression, leaf), regression.regressors[leaf]
    for i in range(1, regression.sizes[leaf] + 1):
        mean = with_h[i * width] / with_h[0] if with_h[0] > 0 else 0.0
        with_g[i] -= with_g[0] * mean
        for j in range(1, i + 1):
            with_h[i * width + j] -= with_h[j * width] * mean
        has_values = with_h[0] > 0 and own[i - 1].mean == own[i - 1].mean
        own[i - 1].mean = mean if has_values else math.nan


@kernel
def _merge(regression: Regression, parent: int, left: int) -> None:
    """Add the children's moments and those between their means (Chan, Golub and LeVeque, 1979)."""
    with_h, with_g, width = _block_of(regression, parent)
    left_h, left_g, child_width = _block_of(regression, left)
    right_h, right_g, _ = _block_of(regression, left + 1)
    with_h[0], with_g[0] = left_h[0] + right_h[0], left_g[0] + right_g[0]
    regression.counts[0, parent] = regression.counts[0, left] + regression.counts[0, left + 1]
    share = right_h[0] / with_h[0] if with_h[0] > 0 else 0.0
    for i in range(1, regression.sizes[parent] + 1):
        first, second = regression.regressors[left, i - 1], regression.regressors[left + 1, i - 1]
        gap = with_h[i * width] = first.mean - second.mean if first.mean + second.mean > -4 else 0.0
        mean = first.mean - share * gap if first.mean == first.mean else second.mean
        regression.regressors[parent, i - 1].mean = mean
        with_g[i] = left_g[i] + right_g[i] + gap * (left_g[0] * share - right_g[0] * (1 - share))
        for j in range(1, i + 1):
            within = left_h[i * child_width + j] + right_h[i * child_width + j]
            with_h[i * width + j] = within + left_h[0] * share * gap * with_h[j * width]


@kernel
def _solve_downwards(
    nodes: Records,
    regression: Regression,
    rules: Rules,
    linear_lambda: float,
    factors: Doubles,
    slopes_out: Doubles,
) -> None:
    for node in range(len(slopes_out)):
        slopes = slopes_out[node, : regression.sizes[node]]
        ridge_slopes(regression, node, rules.reg_lambda, linear_lambda, factors, slopes)
        _limit_step(regression, node, rules.max_delta_step, slopes)
        for child in range(nodes[node].left, nodes[node].left + 2 * (nodes[node].left > node)):
            for i in range(len(slopes)):
                slopes_out[child, i] = slopes[i]


@kernel
def ridge_slopes(
    regression: Regression,
    node: int,
    reg_lambda: float,
    linear_lambda: float,
    factors: Doubles,
    slopes_out: Doubles,
) -> None:
    """Replace the parent's slopes β₀ by the β that solve (A + P + Λ)·β = P·β₀ − b, through L·D·Lᵀ.

    A regressor that has no value, or that nothing tells apart from those before it, gets none.
    """
    (with_h, with_g, width), own = _block_of(regression, node), regression.regressors[node]
    (g_unit, h_unit), size, pull = regression.units, len(slopes_out), reg_lambda * _SPREAD * _SPREAD
    noise = _NOISE * size * regression.counts[0, node] * h_unit
    for i in range(size):
        pivot = (
            with_h[(i + 1) * (width + 1)] * h_unit
            + pull
            + linear_lambda * own[i].scale * own[i].scale
        )
        target = pull * slopes_out[i] - with_g[i + 1] * g_unit
        for j in range(i):
            entry = with_h[(i + 1) * width + j + 1] * h_unit
            for k in range(j):
                entry -= factors[i, k] * factors[j, k] * factors[k, k]
            factors[i, j] = entry / factors[j, j] if factors[j, j] else 0.0
            pivot -= factors[i, j] * entry
            target -= factors[i, j] * slopes_out[j]
        is_known = pivot > noise and own[i].mean == own[i].mean
        factors[i, i], slopes_out[i] = pivot * is_known, target
    for i in range(size - 1, -1, -1):
        slope = slopes_out[i] / factors[i, i] if factors[i, i] else 0.0
        for j in range(i + 1, size):
            slope -= factors[j, i] * slopes_out[j]
        slopes_out[i] = slope


@kernel
def _limit_step(regression: Regression, node: int, limit: float, slopes_out: Doubles) -> None:
    """Hold the root mean square of what the slopes add within `max_delta_step`."""
    (with_h, _, width), squares = _block_of(regression, node), 0.0
    for i in range(len(slopes_out)):
        for j in range(i + 1):
            product = slopes_out[i] * slopes_out[j] * with_h[(i + 1) * width + j + 1]
            squares += product if i == j else 2 * product
    if squares > limit * limit * with_h[0]:
        for i in range(len(slopes_out)):
            slopes_out[i] *= limit * math.sqrt(with_h[0] / squares)


@kernel
def _write_terms(
    nodes: Records,
    node_ids: Ints,
    regression: Regression,
    rules: Rules,
    slopes: Doubles,
    terms_out: Records,
) -> int:
    """Write the leaves' slopes in the features' own units, times η. Return how many are not 0."""
    count = 0
    for node in range(len(slopes)):
        for i in range(regression.sizes[node] if nodes[node].left < node else 0):
            own, term = regression.regressors[node, i], terms_out[count]
            term.leaf, term.feature = node_ids[node], own.feature
            term.centre = own.middle + own.mean / own.scale
            term.slope = rules.learning_rate * slopes[node, i] * own.scale
            count += term.slope != 0
    return count
