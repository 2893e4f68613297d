"""Everything that the steps read and write while a tree grows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.pages import Coding
from lumenboost._runtime import Struct, inline_kernel
from lumenboost._trees.column_sampling import FeatureChoice
from lumenboost._trees.rules import Rules
from lumenboost._types import Bytes, Doubles, Flags, Floats, Ints, Longs, Records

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
    + [("progress", np.int64, (3,))]  # changed atomically; see `tasks`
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
    tile_states: Longs  # [n_jobs, n_outputs, n_tiles]: see `draining.claim_tile`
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
    # For each thread:
    paths: Ints
    samples: Longs  # [n_threads, 2, n_features]
    rankings: Longs
    running_sums: Longs  # [n_threads, 2, n_outputs, 2]: those of the left side, and the missing


class Screen(NamedTuple):
    """The rules in the coarse units in which `numerical.py` bounds scores."""

    gradient_shift: int  # a right shift that brings any G within an int32
    hessian_shift: int
    gradient_slack: float  # what to add to |G|: its rounding error, less α
    penalty: float  # λ
    least_hessian: float  # min_child_weight, less the rounding error
    score_unit: float


class Growth(Struct):
    coding: Coding
    rules: Rules
    directions: Ints  # of monotone constraints
    max_depth: int
    max_leaves: int
    order: int
    batch_limit: int

    features: Longs  # those that this tree may use, ascending
    is_narrow: bool  # which of these two views of the rows' cells holds; see `fixed_point`
    narrow_cells: Longs  # [n_rows]
    wide_cells: Longs  # [n_outputs, n_rows, 2]
    ready_root: Longs  # the root's histogram if it is built already, or empty; see `quartets`
    units: Doubles
    screen: Screen

    nodes: Nodes
    histograms: Histograms
    candidates: Splits  # the best from each task of a search
    batch: Longs  # the nodes just expanded whose rows must be partitioned
    batch_size: int

    # For each thread:
    coarse_sums: Ints  # [n_threads, 2, most bins]: G and H in the screen's units
    score_bounds: Floats
    bundle_bounds: Floats  # [n_threads, 2, BUNDLE_CELLS]; see `bundles`
    code_goes_right: Bytes
    row_goes_right: Bytes
    leaf_values: Floats
    block_rows: NDArray[np.uint32]  # [n_threads, 2, BLOCK]: the block in hand, and the next


class PageRows(Struct):
    """A page's rows, grouped by node.

    Each shard has two segments, for the rows sampled and those left out. Both are partitioned, so
    that every margin can be updated, but only the first is added to histograms.

        rows    | shard 0: sampled     | left out | shard 1: sampled | ...
                | node 3 | node 4 | 2  | 3 | 4 |2 | 3    | 4   | 2   | ...
    """

    first_row: int  # of the page, among this worker's rows
    rows: NDArray[np.uint32]  # ascending within a node's range
    ranges: Ints  # [2·n_shards, n_nodes, 2]: start and stop in `rows`
    spare_rows: NDArray[np.uint32]  # [n_threads, rows in a shard]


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


def new_splits(count: int, n_outputs: int, n_listed: int) -> Splits:
    return Splits(
        records=np.zeros(count, SPLIT),
        left_sums=np.zeros((count, n_outputs, 2), np.int64),
        listed=np.zeros((count, n_listed), np.int32),
    )


def new_nodes(room: int, n_outputs: int, n_listed: int) -> Nodes:
    return Nodes(
        count=0,
        records=np.zeros(room, NODE),
        sums=np.zeros((room, n_outputs, 2), np.int64),
        weights=np.zeros((room, n_outputs)),
        bounds=np.zeros((room, n_outputs, 2)),
        splits=new_splits(room, n_outputs, n_listed),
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
