"""Linear leaves: the slopes of a grown tree. docs/derivation.md derives them.

1. List each node's *regressors*: the numerical features on its path, in order of first use. So a
   parent's come first among its children's.
2. Add up each leaf's *moments* over its rows, a missing value standing at the leaf's mean.
3. Centre the moments, and merge them upwards into those of every split.
4. Solve each node's ridge regression, downwards: the parent's slopes are the child's prior.
5. Add the finished leaves to the margins.

Regressors z are scaled so that the training values span [−1, 1]. A node's moments are a table:

            1       z₁       z₂
    1     Σ h
    z₁    Σ h·z₁  Σ h·z₁²
    z₂    Σ h·z₂  Σ h·z₂z₁  Σ h·z₂²
    g     Σ g     Σ g·z₁    Σ g·z₂      and last, the number of rows

Each product is rounded to a whole number of units, and all of them together stay below 2⁵¹. So
float64 adds them exactly, and no order of rows, threads, pages or workers changes a slope.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.features import DenseFeatures, Features, SparseFeatures
from lumenboost._inference.linear_leaves import term_value
from lumenboost._inference.rows import RowLoop, Rows, row_runs
from lumenboost._inference.walk import value_at
from lumenboost._model.tree import NO_CHILD, TERM, Tree
from lumenboost._params import Params
from lumenboost._runtime import (
    brief_kernel,
    brief_parallel,
    get_team,
    inline_kernel,
    kernel,
    loop_kernel,
    resolve_threads,
)
from lumenboost._runtime.arrays import aligned_zeros
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import LANES, WORDS, broadcast, load, stack_array, store
from lumenboost._trees.exact.splitting import weighed_rows
from lumenboost._trees.fixed_point import Quantizer
from lumenboost._trees.grower import TreeKey
from lumenboost._trees.rules import Rules, make_rules
from lumenboost._trees.sampling import RowSampler
from lumenboost._types import Doubles, Flags, Floats, Ints, Longs, Records

_SUM_BITS = 51
_ROUNDER = 1.5 * 2.0**52  # adding it and taking it away again leaves a whole number
_NOISE = 64  # a pivot below so many units a row and regressor is only rounding error
_SPREAD = 0.5  # reg_lambda measures a slope over a quarter of the range: about one deviation

# None of these changes a result.
_BLOCK_ROWS = 1 << 13  # grouped by leaf together; their values stay in the second-level cache
_BLOCK_ROWS_PER_NODE = 16
_BATCH = 256  # rows of one leaf, whose regressors stay in the first-level cache
_CYCLES_PER_ROW = 100
_SURVEYED_CELLS = 1 << 18

_FEATURE = np.dtype(
    [
        ("middle", np.float64),  # z = (x − middle) · scale
        ("scale", np.float64),  # 0 if the feature has only one value
        ("has_gaps", np.bool_),
    ],
    align=True,
)
_REGRESSOR = np.dtype(
    [
        ("feature", np.int64),
        ("mean", np.float64),  # of z in the node; NaN if it has no value there
        ("slope", np.float64),
    ]
)


class Groups(NamedTuple):
    """Each block's rows by leaf: first those that the tree learned from, and then the others."""

    rows: Ints
    starts: Ints  # [n_blocks, 2·n_nodes + 2], in `rows`; the last is scratch
    block_rows: int


class Regression(NamedTuple):
    """Of one output of one tree."""

    nodes: Records
    features: Records  # _FEATURE
    starts: Longs  # [n_nodes + 1, 2]: of each node's regressors, and of its moments
    regressors: Records  # _REGRESSOR
    moments: Doubles  # for each thread
    units: tuple[float, float]  # of g and of h


class LeafFitter:
    """Gives slopes to the leaves of one tree after another, all grown on one data set."""

    def __init__(self, dataset: Dataset, params: Params) -> None:
        self._table, self._n_threads = dataset.features, resolve_threads(params.nthread)
        self._features = _survey(dataset.features, weighed_rows(dataset.targets))
        self._sampler = RowSampler(dataset.targets, self._n_threads)
        self._quantizer = Quantizer(dataset.n_rows, 1, self._n_threads)
        self._grouped_rows = np.empty(dataset.n_rows, np.int32)
        self._batches = np.empty((self._n_threads, 0, _BATCH))

    def fit(
        self,
        tree: Tree,
        leaves: Ints,
        derivatives: tuple[Floats, Floats],
        margins_out: Floats,
        key: TreeKey,
        params: Params,
    ) -> Tree:
        """Return the tree with its terms, and add it to the margins. `leaves` has each row's."""
        sample, rules = self._sampler.sample(*derivatives, params, key), make_rules(params)
        groups, parts = self._group(leaves, sample.kept, len(tree.nodes)), []
        for output, margins in enumerate(margins_out):
            units = self._quantizer.units_for(sample, output, _SUM_BITS)
            pair = sample.gradients[output], sample.hessians[output]
            regression = self._measure(tree.nodes, groups, pair, units)
            terms = np.empty(len(regression.regressors), TERM)
            starts = np.zeros(len(tree.nodes) + 1, np.int64)
            factors = np.empty((self._batches.shape[1],) * 2)
            _solve(regression, rules, params.linear_lambda, factors, output, terms, starts)
            parts.append(terms[: starts[-1]].copy())
            self._sweep(_add_leaves, groups, tree.values[:, output].copy(), terms, starts, margins)
        if len(parts) == 1:
            return tree._replace(terms=parts[0])
        terms = np.concatenate(parts, dtype=TERM)
        return tree._replace(terms=terms[np.argsort(terms["leaf"], kind="stable")])

    def _group(self, leaves: Ints, kept: Flags, n_nodes: int) -> Groups:
        block_rows = max(_BLOCK_ROWS, _BLOCK_ROWS_PER_NODE * n_nodes)
        starts = np.empty((-(-len(leaves) // block_rows), 2 * n_nodes + 2), np.int32)
        groups = Groups(self._grouped_rows, starts, block_rows)
        _group_block(get_team(self._n_threads), len(starts), leaves, kept, groups)
        return groups

    def _measure(
        self,
        nodes: Records,
        groups: Groups,
        pair: tuple[Floats, Floats],
        units: tuple[float, float],
    ) -> Regression:
        """Return the regression, with the moments of all rows in the first thread's place."""
        starts = np.zeros((len(nodes) + 1, 2), np.int64)
        most = _lay_out(nodes, self._features, np.zeros((len(nodes), 2), np.int64), starts)
        n_regressors, n_moments = starts[-1].tolist()
        if most + 4 > self._batches.shape[1]:
            self._batches = aligned_zeros((self._n_threads, most + 4, _BATCH), np.float64)
        regressors = np.zeros(n_regressors, _REGRESSOR)
        moments = np.zeros((self._threads_for(groups), n_moments))
        regression = Regression(nodes, self._features, starts, regressors, moments, units)
        for only_means in (True, False) if _list_regressors(regression) else (False,):
            self._sweep(_add_sums, groups, regression, pair, only_means, self._batches)
            for part in moments[1:]:
                moments[0] += part
            current_communicator().allreduce(moments[0], "sum")
            if only_means:
                _take_means(regression)
        return regression

    def _threads_for(self, groups: Groups) -> int:
        """Each keeps a copy of the moments, so there are no more of them than blocks."""
        return max(min(self._n_threads, len(groups.starts)), 1)

    def _sweep(self, loop: RowLoop, groups: Groups, *arguments: Any) -> None:
        runs = row_runs(self._table, groups.block_rows, _CYCLES_PER_ROW, self._threads_for(groups))
        for team, n_blocks, rows, span in runs:
            loop(team, n_blocks, rows, span.start, groups, *arguments)


def _survey(table: Features, counted: Flags) -> Records:
    """Describe each feature, from all workers' rows that have weight."""
    # The greatest −x, the greatest x, and whether x is ever missing.
    found = np.full((3, table.n_columns), -np.inf, np.float32)
    step = _SURVEYED_CELLS // (table.n_columns if isinstance(table, DenseFeatures) else 16) + 1
    for start in range(0, table.n_rows, step):
        stop = min(start + step, table.n_rows)
        if isinstance(table, DenseFeatures):
            _survey_rows(table.rows(start, stop), counted[start:stop], found)
        elif isinstance(table, SparseFeatures):
            row_starts, columns, values = table.rows(start, stop)
            wanted = counted[start:stop].repeat(np.diff(row_starts))
            np.maximum.at(found[0], columns[wanted], -values[wanted])
            np.maximum.at(found[1], columns[wanted], values[wanted])
            found[2] = 1
    current_communicator().allreduce(found, "max")
    least, greatest = np.where(np.isfinite(found[:2]), found[:2], 0).astype(float) * [[-1], [1]]
    features = np.zeros(table.n_columns, _FEATURE)
    features["middle"], features["has_gaps"] = (least + greatest) / 2, found[2] > 0
    np.divide(2, greatest - least, out=features["scale"], where=greatest > least)
    return features


@kernel
def _survey_rows(values: Floats, counted: Flags, found_out: Floats) -> None:
    below, above, gaps = found_out[0], found_out[1], found_out[2]
    for row in range(len(values)):
        for i in range(values.shape[1] * counted[row]):
            value = values[row, i]
            below[i] = -value if -value > below[i] else below[i]
            above[i] = value if value > above[i] else above[i]
            gaps[i] = gaps[i] if value == value else np.float32(1)


# ---- Regressors ----------------------------------------------------------------------------------


@brief_kernel
def _lay_out(nodes: Records, features: Records, links_out: Longs, starts_out: Longs) -> int:
    """Return the most regressors that a node has. `links_out` gets each one's parent and count."""
    most = 0
    for index in range(len(nodes)):
        node, size = nodes[index], links_out[index, 1]
        starts_out[index + 1, 0] = starts_out[index, 0] + size
        starts_out[index + 1, 1] = starts_out[index, 1] + (size + 2) * (size + 1) + 1
        most = max(most, size)
        if node.left != NO_CHILD:
            is_new, ancestor = node.category_count == 0 and features[node.feature].scale > 0, index
            while ancestor:
                ancestor = links_out[ancestor, 0]
                is_new &= nodes[ancestor].feature != node.feature
            links_out[node.left, 0] = links_out[node.right, 0] = index
            links_out[node.left, 1] = links_out[node.right, 1] = size + is_new
    return most


@inline_kernel
def _regressors_of(regression: Regression, node: int) -> Records:
    return regression.regressors[regression.starts[node, 0] : regression.starts[node + 1, 0]]


@brief_kernel
def _list_regressors(regression_out: Regression) -> bool:
    """Return whether any of them has missing values."""
    has_gaps = False
    for index in range(len(regression_out.nodes)):
        node, inherited = regression_out.nodes[index], _regressors_of(regression_out, index)
        for side in range(2 * (node.left != NO_CHILD)):
            own = _regressors_of(regression_out, node.right if side else node.left)
            for i in range(len(own)):
                own[i].feature = inherited[i].feature if i < len(inherited) else node.feature
                has_gaps |= regression_out.features[own[i].feature].has_gaps
    return has_gaps


# ---- Passes over the rows, a block at a time and within it a leaf at a time ----------------------


@brief_parallel
def _group_block(block: int, _: int, leaves: Ints, kept: Flags, groups_out: Groups) -> None:
    """A counting sort. Each group's start moves up to the next one's as its rows are written."""
    first, starts = block * groups_out.block_rows, groups_out.starts[block]
    span = range(first, min(first + groups_out.block_rows, len(leaves)))
    fill_zero(starts)
    for row in span:
        starts[2 * leaves[row] + (len(kept) > 0 and not kept[row]) + 2] += 1
    starts[0] = starts[1] = first
    for group in range(2, len(starts)):
        starts[group] += starts[group - 1]
    for row in span:
        group = 2 * leaves[row] + (len(kept) > 0 and not kept[row]) + 1
        groups_out.rows[starts[group]] = row
        starts[group] += 1


class _Table(NamedTuple):
    """One node's moments."""

    with_h: Doubles  # the rows for 1 and for each regressor, end to end
    with_g: Doubles  # followed by the number of rows
    width: int


@inline_kernel
def _table_of(regression: Regression, thread: int, node: int) -> _Table:
    width = len(_regressors_of(regression, node)) + 1
    moments = regression.moments[thread, regression.starts[node, 1] :]
    return _Table(moments, moments[width * width :], width)


@RowLoop
def _add_sums(
    task: int,
    thread: int,
    values: Rows,
    first_row: int,
    groups: Groups,
    regression: Regression,
    derivatives: tuple[Floats, Floats],
    only_means: bool,
    batches: Doubles,
) -> None:
    starts, scratch = groups.starts[first_row // groups.block_rows + task], batches[thread]
    g, h, z = scratch[0], scratch[1], scratch[3:]
    for leaf in range(len(regression.nodes)):
        own, table = _regressors_of(regression, leaf), _table_of(regression, thread, leaf)
        for first in range(starts[2 * leaf], starts[2 * leaf + 1], _BATCH):
            rows = groups.rows[first : min(first + _BATCH, starts[2 * leaf + 1])]
            size = _gather_derivatives(derivatives, regression.units, rows, g, h, z[0])
            batch = _Batch(first_row, rows, size, g, h, scratch[2], z)
            if only_means:
                _add_present(values, batch, regression.features, own, table)
            else:
                _add_moments(values, batch, regression.features, own, table)


class _Batch(NamedTuple):
    """Some rows of one leaf, and their columns of numbers, which are padded to `size`."""

    first_row: int  # the one that the values begin with
    rows: Ints
    size: int
    g: Doubles
    h: Doubles
    weighted: Doubles  # scratch
    z: Doubles  # the column of 1, and one for each regressor


@inline_kernel
def _add_present(
    values: Rows, batch: _Batch, features: Records, regressors: Records, table_out: _Table
) -> None:
    """For each regressor with gaps, sum h and h·z over the rows that have it."""
    _, _, size, _, h, weighted, z = batch
    for i in range(len(regressors)):
        if features[regressors[i].feature].has_gaps:
            _read_regressor(values, batch, features, regressors[i].feature, math.nan, z[1])
            _drop_missing(h[:size], z[1], weighted)
            table_out.with_h[i] += _dot(weighted, z[0], size)
            table_out.with_g[i] += _dot(weighted, z[1], size)


@inline_kernel
def _add_moments(
    values: Rows, batch: _Batch, features: Records, regressors: Records, table_out: _Table
) -> None:
    (_, rows, size, g, h, weighted, z), (with_h, with_g, width) = batch, table_out
    for i in range(len(regressors)):
        own = regressors[i]
        _read_regressor(values, batch, features, own.feature, _or_zero(own.mean), z[i + 1])
    for i in range(width):
        for place in range(0, size, WORDS):
            store(weighted, place, load(h, place) * load(z[i], place))
        for j in range(i + 1):
            with_h[i * width + j] += _dot(weighted, z[j], size)
        with_g[i] += _dot(g, z[i], size)
    with_g[width] += len(rows)


@loop_kernel
def _gather_derivatives(
    derivatives: tuple[Floats, Floats],
    units: tuple[float, float],
    rows: Ints,
    g_out: Doubles,
    h_out: Doubles,
    ones_out: Doubles,
) -> int:
    """Return the number of rows, made up to whole vectors with rows of no weight."""
    size, g_scale, h_scale = (len(rows) + WORDS - 1) & -WORDS, 1 / units[0], 1 / units[1]
    store(g_out, size - WORDS, 0.0)
    store(h_out, size - WORDS, 0.0)
    for place in range(0, size, WORDS):
        store(ones_out, place, 1.0)
    for i in range(len(rows)):
        hessian = derivatives[1][rows[i]] * h_scale
        g_out[i], h_out[i] = derivatives[0][rows[i]] * g_scale, hessian if hessian > 0 else 0.0
    return size


@loop_kernel
def _gather(values: Rows, first_row: int, rows: Ints, feature: int, x_out: Floats) -> None:
    for i in range(len(rows)):
        x_out[i] = value_at(values, rows[i] - first_row, feature)


@loop_kernel
def _read_regressor(
    values: Rows, batch: _Batch, features: Records, feature: int, fill: float, z_out: Doubles
) -> None:
    middle, scale = features[feature].middle, features[feature].scale
    x = stack_array(_BATCH, np.float32)
    _gather(values, batch.first_row, batch.rows, feature, x)
    for i in range(len(batch.rows)):
        z_out[i] = (x[i] - middle) * scale if x[i] == x[i] else fill


@loop_kernel
def _drop_missing(hessians: Doubles, z_out: Doubles, hessians_out: Doubles) -> None:
    for i in range(len(hessians)):
        hessians_out[i], z_out[i] = hessians[i] if z_out[i] == z_out[i] else 0.0, _or_zero(z_out[i])


@inline_kernel
def _or_zero(value: float) -> float:
    return value if value == value else 0.0


@inline_kernel
def _dot(first: Doubles, second: Doubles, size: int) -> float:
    """Add up the products, each rounded to a whole number."""
    sums, lanes = broadcast(0.0), stack_array(WORDS, np.float64)
    for place in range(0, size, WORDS):
        sums += load(first, place) * load(second, place) + _ROUNDER + -_ROUNDER
    store(lanes, 0, sums)
    halves = lanes[0] + lanes[4], lanes[1] + lanes[5], lanes[2] + lanes[6], lanes[3] + lanes[7]
    return (halves[0] + halves[2]) + (halves[1] + halves[3])


@brief_kernel
def _take_means(regression_out: Regression) -> None:
    """Keep what `_add_present` found, and clear the moments."""
    for node in range(len(regression_out.nodes)):
        own = _regressors_of(regression_out, node)
        weights, sums, _ = _table_of(regression_out, 0, node)
        for i in range(len(own)):
            if regression_out.features[own[i].feature].has_gaps:
                own[i].mean = sums[i] / weights[i] if weights[i] else math.nan
    fill_zero(regression_out.moments)


@RowLoop
def _add_leaves(
    task: int,
    _: int,
    values: Rows,
    first_row: int,
    groups: Groups,
    weights: Floats,
    terms: Records,
    term_starts: Longs,
    margins_out: Floats,
) -> None:
    starts = groups.starts[first_row // groups.block_rows + task]
    x, sums = stack_array(_BATCH, np.float32), stack_array(_BATCH, np.float32)
    for leaf in range(len(weights)):
        for first in range(starts[2 * leaf], starts[2 * leaf + 2], _BATCH):
            rows = groups.rows[first : min(first + _BATCH, starts[2 * leaf + 2])]
            for place in range(0, len(rows), LANES):
                store(sums, place, weights[leaf])
            for index in range(term_starts[leaf], term_starts[leaf + 1]):
                slope, centre = terms[index].slope, terms[index].centre
                _gather(values, first_row, rows, terms[index].feature, x)
                for i in range(len(rows)):
                    sums[i] += term_value(slope, centre, x[i])
            for i in range(len(rows)):
                margins_out[rows[i]] += sums[i]


# ---- From moments to slopes ----------------------------------------------------------------------


@kernel
def _solve(
    regression: Regression,
    rules: Rules,
    linear_lambda: float,
    factors: Doubles,
    output: int,
    terms_out: Records,
    starts_out: Longs,
) -> None:
    """Write the leaves' terms, and where each node's start. Children follow their parents."""
    nodes = regression.nodes
    for index in range(len(nodes) - 1, -1, -1):
        if nodes[index].left == NO_CHILD:
            _centre(regression, index)
        else:
            _merge(regression, index)
    for index in range(len(nodes)):
        node, own, count = nodes[index], _regressors_of(regression, index), starts_out[index]
        ridge_slopes(regression, index, rules.reg_lambda, linear_lambda, factors)
        _limit_step(_table_of(regression, 0, index), rules.max_delta_step, own)
        for i in range(len(own)):
            if node.left != NO_CHILD:
                _regressors_of(regression, node.left)[i].slope = own[i].slope
                _regressors_of(regression, node.right)[i].slope = own[i].slope
                continue
            feature, term = regression.features[own[i].feature], terms_out[count]
            term.leaf, term.output, term.feature = index, output, own[i].feature
            term.centre = feature.middle + own[i].mean / feature.scale
            term.slope = rules.learning_rate * own[i].slope * feature.scale
            count += term.slope != 0
        starts_out[index + 1] = count


@kernel
def _centre(regression: Regression, leaf: int) -> None:
    """Take the moments about the means. H and G stay as they are."""
    (with_h, with_g, width), own = _table_of(regression, 0, leaf), _regressors_of(regression, leaf)
    for i in range(1, width):
        mean = with_h[i * width] / with_h[0] if with_h[0] > 0 else 0.0
        with_g[i] -= with_g[0] * mean
        for j in range(1, i + 1):
            with_h[i * width + j] -= with_h[j * width] * mean
        has_values = with_h[0] > 0 and own[i - 1].mean == own[i - 1].mean
        own[i - 1].mean = mean if has_values else math.nan


@kernel
def _merge(regression: Regression, parent: int) -> None:
    """Add the children's moments and those between their means (Chan, Golub and LeVeque, 1979)."""
    node, (with_h, with_g, width) = regression.nodes[parent], _table_of(regression, 0, parent)
    left, right = _table_of(regression, 0, node.left), _table_of(regression, 0, node.right)
    with_h[0], with_g[0] = left.with_h[0] + right.with_h[0], left.with_g[0] + right.with_g[0]
    with_g[width] = left.with_g[left.width] + right.with_g[right.width]
    share = right.with_h[0] / with_h[0] if with_h[0] > 0 else 0.0
    imbalance = left.with_g[0] * share - right.with_g[0] * (1 - share)
    for i in range(1, width):
        first = _regressors_of(regression, node.left)[i - 1].mean
        second = _regressors_of(regression, node.right)[i - 1].mean
        gap = with_h[i * width] = _or_zero(first - second)  # kept for the rows below
        mean = first - share * gap if first == first else second
        _regressors_of(regression, parent)[i - 1].mean = mean
        with_g[i] = left.with_g[i] + right.with_g[i] + gap * imbalance
        for j in range(1, i + 1):
            within = left.with_h[i * left.width + j] + right.with_h[i * right.width + j]
            with_h[i * width + j] = within + left.with_h[0] * share * gap * with_h[j * width]


@kernel
def ridge_slopes(
    regression: Regression, node: int, reg_lambda: float, linear_lambda: float, factors: Doubles
) -> None:
    """Replace the parent's slopes β₀ by the β that solve (A + P + Λ)·β = P·β₀ − b, through L·D·Lᵀ.

    A regressor that has no value, or that nothing tells apart from those before it, gets none.
    """
    (with_h, with_g, width), own = _table_of(regression, 0, node), _regressors_of(regression, node)
    (g_unit, h_unit), pull = regression.units, reg_lambda * _SPREAD * _SPREAD
    noise = _NOISE * len(own) * with_g[width] * h_unit
    for i in range(len(own)):
        scale, moments = regression.features[own[i].feature].scale, with_h[(i + 1) * width + 1 :]
        pivot = moments[i] * h_unit + pull + linear_lambda * scale * scale
        target = pull * own[i].slope - with_g[i + 1] * g_unit
        for j in range(i):
            entry = moments[j] * h_unit
            for k in range(j):
                entry -= factors[i, k] * factors[j, k] * factors[k, k]
            factors[i, j] = entry / factors[j, j] if factors[j, j] else 0.0
            pivot -= factors[i, j] * entry
            target -= factors[i, j] * own[j].slope
        is_known = pivot > noise and own[i].mean == own[i].mean
        factors[i, i], own[i].slope = pivot if is_known else 0.0, target
    for i in range(len(own) - 1, -1, -1):
        own[i].slope = own[i].slope / factors[i, i] if factors[i, i] else 0.0
        for j in range(i + 1, len(own)):
            own[i].slope -= factors[j, i] * own[j].slope


@kernel
def _limit_step(table: _Table, limit: float, regressors_out: Records) -> None:
    """Hold the root mean square of what the slopes add within `max_delta_step`."""
    squares = 0.0
    for i in range(len(regressors_out)):
        moments = table.with_h[(i + 1) * table.width + 1 :]
        for j in range(i + 1):
            product = regressors_out[i].slope * regressors_out[j].slope * moments[j]
            squares += product if i == j else 2 * product
    if squares > limit * limit * table.with_h[0]:
        for i in range(len(regressors_out)):
            regressors_out[i].slope *= limit * math.sqrt(table.with_h[0] / squares)
