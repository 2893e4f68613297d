"""Everything that the steps read and write while a tree grows, and its allocation."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.bins.pages import Coding
from lumenboost._params import Params
from lumenboost._runtime import Struct, inline_kernel, kernel
from lumenboost._runtime.arrays import CACHE_LINE, aligned_zeros, per_thread
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._trees.constraints import monotone_directions
from lumenboost._trees.fixed_point import NARROW_RUN, rows_in
from lumenboost._trees.rules import Rules, fewest_category_rows, make_rules
from lumenboost._trees.sampling import FeatureChoice, varies_by_node
from lumenboost._types import Bytes, Doubles, Flags, Floats, Ints, Longs, Records

Rows = NDArray[np.uint32]

BLOCK = NARROW_RUN // 4  # rows handled at a time
CHUNK_CELLS = 256  # the most that are screened together; see `splitting`
CANDIDATE_SPACING = 8  # left unused between runs, so that threads write to different lines

NONE = -1
NOT_READY = np.empty((0, 2), np.int64)

# The order in which the frontier is expanded. Without max_leaves every order grows the same tree,
# and depth first holds the fewest histograms.
DEPTH_FIRST, LEVEL_BY_LEVEL, BEST_FIRST = range(3)

NODE = np.dtype(
    [
        ("parent", np.int32),
        ("left", np.int32),  # the right child follows it
        ("depth", np.int32),
        ("slot", np.int32),
        ("key", np.int64),  # for sampling features
        ("score", np.float64),
        ("may_split", np.bool_),
        ("is_partitioned", np.bool_),  # its rows have been handed to its children
    ],
    align=True,
)

SPLIT = np.dtype(
    [
        ("gain", np.float64),
        ("feature", np.int32),
        ("first_right", np.int32),  # the lowest bin that goes right, if numerical
        ("n_listed", np.int32),  # categories in Splits.listed
        ("listed_go_left", np.bool_),  # and the other categories right, or the reverse
        ("default_left", np.bool_),
    ],
    align=True,
)

JOB = np.dtype([("node", np.int32), ("sibling", np.int32)])

# Part of a job: some tiles of one output, over a stretch of the node's rows. It fills a cache line.
TASK = np.dtype(
    [(name, np.int64) for name in ("job", "output", "first_tile", "stop_tile", "stop_row")]
    + [("progress", np.int64, (3,))]  # changed atomically; see `tiles`
)


class Splits(Struct):
    records: Records  # SPLIT
    left_sums: Longs  # [n, n_outputs, 2]
    listed: Ints  # [n, most categories on the listed side]


class Nodes(Struct):
    """The tree so far. Every array has a row for each node there is room for."""

    count: int
    records: Records  # NODE
    sums: Longs  # [n, n_outputs, 2]: G and H
    weights: Doubles  # [n, n_outputs]
    bounds: Doubles  # [n, n_outputs, 2]: on the weights of its children
    splits: Splits  # each node's best
    frontier: Longs  # a heap
    frontier_size: int


class Histograms(Struct):
    pool: Longs  # [n_slots, n_outputs, n_cells, 2]
    free_slots: Longs  # a stack, so that the slot last used, still in cache, is used next
    n_free: int
    jobs: Records  # JOB
    n_jobs: int
    tile_states: Longs  # [n_jobs, n_outputs, n_tiles]: see `tiles.claim_tile`
    tasks: Records  # TASK[n_threads, n]: those dealt to each thread
    task_counts: Longs


class Extras(Struct):
    """What only some fits need. Without it, the code for them is not compiled."""

    choice: FeatureChoice
    stream: int
    varies_by_node: bool
    is_open: Flags  # [2·n_jobs, n_features]: the features open to each job's node and sibling
    max_cat_to_onehot: int
    max_cat_threshold: int
    fewest_category_rows: int
    cat_smooth: float
    extra_trees: bool
    # For each thread:
    paths: Ints
    samples: Longs  # [n_threads, 2, n_features]
    rankings: Longs
    running_sums: Longs  # [n_threads, 2, n_outputs, 2]: those of the left side, and the missing


class Screen(NamedTuple):
    """The rules in the coarse units in which `splitting` bounds scores."""

    gradient_shift: int  # a right shift that brings any G within an int32
    hessian_shift: int
    gradient_slack: float  # what to add to |G|: its rounding error, less α
    penalty: float  # λ
    least_hessian: float  # of a child, less the rounding error
    score_unit: float


class Growth(Struct):
    coding: Coding
    rules: Rules
    directions: Ints  # of monotone constraints
    max_depth: int
    max_leaves: int
    order: int
    batch_limit: int
    is_dense: bool  # then histograms are built as running sums; else the search makes them so

    features: Longs  # those that this tree may use, ascending
    is_narrow: bool  # which of these two views of the rows' cells holds; see `fixed_point`
    narrow_cells: Longs  # [n_rows]
    wide_cells: Longs  # [n_outputs, n_rows, 2]
    ready_root: Longs  # the root's histogram if it is built already, or empty; see `SharedRoots`
    units: Doubles
    rows_per_hessian: float
    screen: Screen

    nodes: Nodes
    histograms: Histograms
    candidates: Splits  # the best from each task of a search
    batch: Longs  # the nodes just expanded whose rows must be partitioned
    batch_size: int

    # For each thread:
    coarse_sums: Ints  # [n_threads, 2, most bins]: G and H in the screen's units
    score_bounds: Floats
    chunk_bounds: Floats  # [n_threads, 2, CHUNK_CELLS]; see `splitting`
    code_goes_right: Bytes
    row_goes_right: Bytes
    leaf_values: Floats
    block_rows: Rows  # [n_threads, 2, BLOCK]: the block in hand, and the next


class PageRows(Struct):
    """A page's rows, grouped by node.

    Each shard has two segments, for the rows sampled and those left out. Both are partitioned, so
    that every margin can be updated, but only the first is added to histograms.

        rows    | shard 0: sampled     | left out | shard 1: sampled | ...
                | node 3 | node 4 | 2  | 3 | 4 |2 | 3    | 4   | 2   | ...
    """

    first_row: int  # of the page, among this worker's rows
    rows: Rows  # ascending within a node's range
    ranges: Ints  # [2·n_shards, n_nodes, 2]: start and stop in `rows`
    spare_rows: Rows  # [n_threads, rows in a shard]


class Search(NamedTuple):
    """One feature of one node, and where in `Growth.candidates` its best split so far is."""

    node: int
    feature: int
    candidate: int
    thread: int


@inline_kernel
def cells_of(growth: Growth, node: int, index: int, output: int) -> Longs:
    """Return [n_bins, 2]: one feature's part of a node's histogram, without its missing values.

    Once the search has reached a numerical feature, its cells hold running sums.
    """
    feature = growth.coding.features[index]
    histogram = growth.histograms.pool[growth.nodes.records[node].slot, output]
    return histogram[feature.first_cell : feature.first_cell + feature.n_bins]


@inline_kernel
def to_real(growth: Growth, output: int, gradients: int, hessians: int) -> tuple[float, float]:
    """Turn fixed-point sums into (G, H)."""
    return gradients * growth.units[output, 0], hessians * growth.units[output, 1]


@inline_kernel
def rows_of_node(growth: Growth, node: int) -> int:
    """Count a node's sampled rows on all pages and workers, in a fit whose cells tell."""
    sums = growth.nodes.sums
    return rows_in(sums[node, 0, 0], sums[node, 0, 1], growth.rows_per_hessian)


@kernel
def count_rows(page_rows: PageRows, node: int) -> int:
    """Count a node's sampled rows on a page, which lie scattered over the shards."""
    count = 0
    for segment in range(0, len(page_rows.ranges), 2):
        count += page_rows.ranges[segment, node, 1] - page_rows.ranges[segment, node, 0]
    return count


@kernel
def collect_rows(page_rows: PageRows, node: int, first: int, rows_out: Rows) -> None:
    """Fill `rows_out` with the node's rows, from its `first` on."""
    filled = 0
    for segment in range(0, len(page_rows.ranges), 2):
        start, stop = page_rows.ranges[segment, node, 0], page_rows.ranges[segment, node, 1]
        taken = min(stop - start - first, len(rows_out) - filled)
        if taken > 0:
            copy_into(rows_out[filled:], page_rows.rows[start + first : start + first + taken])
            filled += taken
        first = max(first - (stop - start), 0)


# ---- Allocation: once for a table and a set of parameters ----------------------------------------

# None of these changes a tree.
_BATCH_BYTES = 384 << 10  # of histograms that a thread builds before it searches them, in cache
_LARGEST_BATCH = 64
_POOL_BYTES = 256 << 20
_FEWEST_SLOTS, _MOST_SLOTS = 8, 1 << 14
_FIRST_NODE_ROOM = 256

_NO_LIMIT = 2**31 - 1
_CELL_BYTES = 16
_SPARE_OUTPUTS = 4  # keep each thread's running sums off its neighbour's cache line


def shape_of(params: Params) -> tuple[object, ...]:
    """Return the parameters that the allocations depend on."""
    return (
        params.max_depth,
        params.max_leaves,
        params.grow_policy,
        params.monotone_constraints,
        params.interaction_constraints,
        params.max_cat_to_onehot,
        params.max_cat_threshold,
        params.min_data_per_group,
        params.cat_smooth,
        params.extra_trees,
        varies_by_node(params),
    )


def new_growth(
    coding: Coding,
    is_dense: bool,
    params: Params,
    n_outputs: int,
    n_threads: int,
    batch_limit: int | None = None,
) -> Growth:
    """By default, a batch is as large as the cache favours."""
    n_features = len(coding.features)
    slot_bytes = _CELL_BYTES * n_outputs * coding.n_cells
    max_depth, max_leaves = params.max_depth or _NO_LIMIT, params.max_leaves or _NO_LIMIT
    if params.grow_policy == "lossguide":
        order, batch_limit = BEST_FIRST, 1
    else:
        order = LEVEL_BY_LEVEL if params.max_leaves else DEPTH_FIRST
        n_cached = n_threads * _BATCH_BYTES // slot_bytes
        batch_limit = batch_limit or min(max(n_cached, 1), _LARGEST_BATCH)
    most_slots = min(2 ** min(max_depth - 1, 30), max_leaves, _MOST_SLOTS) + 2
    n_slots = min(most_slots, max(_POOL_BYTES // slot_bytes, _FEWEST_SLOTS))
    n_jobs, n_listed = 2 * batch_limit, _most_listed(coding, params)
    n_candidates = 2 * n_threads * (2 * n_jobs + CANDIDATE_SPACING)
    most_tiles, n_slabs = n_features + n_threads, coding.row_bytes // CACHE_LINE + 1
    most_codes = max(int(coding.features["missing_code"].max()) + 1, CHUNK_CELLS)
    return Growth(
        coding=coding,
        rules=make_rules(params),
        directions=monotone_directions(params, n_features),
        max_depth=max_depth,
        max_leaves=max_leaves,
        order=order,
        batch_limit=batch_limit,
        is_dense=is_dense,
        features=np.arange(n_features, dtype=np.int64),
        is_narrow=False,
        narrow_cells=np.empty(0, np.int64),
        wide_cells=np.empty((n_outputs, 0, 2), np.int64),
        ready_root=NOT_READY,
        units=np.ones((n_outputs, 2)),
        rows_per_hessian=0.0,
        screen=Screen(0, 0, 0.0, 0.0, 0.0, 0.0),
        nodes=_new_nodes(_FIRST_NODE_ROOM, n_outputs, n_listed),
        histograms=Histograms(
            pool=aligned_zeros((n_slots, n_outputs, coding.n_cells, 2), np.int64),
            free_slots=np.empty(n_slots, np.int64),
            n_free=0,
            jobs=np.zeros(n_jobs, JOB),
            n_jobs=0,
            tile_states=np.zeros((n_jobs, n_outputs, most_tiles), np.int64),
            tasks=aligned_zeros((n_threads, n_jobs * n_slabs * n_outputs), TASK),
            task_counts=np.zeros(n_threads, np.int64),
        ),
        candidates=_new_splits(n_candidates, n_outputs, n_listed),
        batch=np.empty(batch_limit, np.int64),
        batch_size=0,
        coarse_sums=per_thread(2 * n_threads, most_codes, np.int32).reshape(n_threads, 2, -1),
        score_bounds=per_thread(n_threads, most_codes, np.float32),
        chunk_bounds=aligned_zeros((n_threads, 2, CHUNK_CELLS), np.float32),
        code_goes_right=per_thread(n_threads, most_codes, np.uint8),
        row_goes_right=per_thread(n_threads, BLOCK, np.uint8),
        leaf_values=per_thread(n_threads, 2, np.float32),
        block_rows=aligned_zeros((n_threads, 2, BLOCK), np.uint32),
    )


def new_extras(growth: Growth, params: Params, groups: Flags, n_threads: int) -> Extras | None:
    n_outputs, n_features = len(growth.units), len(growth.coding.features)
    n_listed = growth.candidates.listed.shape[1]
    if n_outputs == 1 and n_listed == 0 and not (varies_by_node(params) or params.extra_trees):
        return None
    n_members = 2 * len(growth.histograms.jobs)
    return Extras(
        choice=FeatureChoice(
            growth.features, n_features, n_features, np.empty(0, np.float32), groups
        ),
        stream=0,
        varies_by_node=varies_by_node(params),
        is_open=np.zeros((n_members, n_features), np.bool_),
        max_cat_to_onehot=params.max_cat_to_onehot,
        max_cat_threshold=params.max_cat_threshold,
        fewest_category_rows=fewest_category_rows(params),
        cat_smooth=params.cat_smooth,
        extra_trees=params.extra_trees,
        paths=np.zeros((n_threads, len(growth.nodes.records)), np.int32),
        samples=np.zeros((n_threads, 2, n_features), np.int64),
        rankings=np.zeros((n_threads, 2, growth.score_bounds.shape[1]), np.int64),
        running_sums=np.zeros((n_threads, 2 + _SPARE_OUTPUTS, n_outputs, 2), np.int64),
    )


def _most_listed(coding: Coding, params: Params) -> int:
    n_categories = coding.features["n_bins"][coding.features["is_categorical"]]
    return min(params.max_cat_threshold, int(n_categories.max(initial=0)))


def _new_splits(count: int, n_outputs: int, n_listed: int) -> Splits:
    return Splits(
        records=np.zeros(count, SPLIT),
        left_sums=np.zeros((count, n_outputs, 2), np.int64),
        listed=np.zeros((count, n_listed), np.int32),
    )


def _new_nodes(room: int, n_outputs: int, n_listed: int) -> Nodes:
    return Nodes(
        count=0,
        records=np.zeros(room, NODE),
        sums=np.zeros((room, n_outputs, 2), np.int64),
        weights=np.zeros((room, n_outputs)),
        bounds=np.zeros((room, n_outputs, 2)),
        splits=_new_splits(room, n_outputs, n_listed),
        frontier=np.zeros(room, np.int64),
        frontier_size=0,
    )


def double_room(growth: Growth, extras: Extras | None, pages: list[PageRows]) -> None:
    """Make room for twice as many nodes, in the middle of a tree."""
    for table in (growth.nodes, growth.nodes.splits):
        for name in type(table).__annotations__:
            if isinstance(array := getattr(table, name), np.ndarray):
                setattr(table, name, _doubled(array, axis=0))
    if extras is not None:
        extras.paths = _doubled(extras.paths, axis=1)
    for page in pages:
        page.ranges = _doubled(page.ranges, axis=1)


def _doubled(array: NDArray[Any], axis: int) -> NDArray[Any]:
    return np.concatenate([array, array], axis=axis, dtype=array.dtype)
