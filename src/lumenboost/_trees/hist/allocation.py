"""The memory that growing needs, sized once for a table and a set of parameters."""

import numpy as np

from lumenboost._data.pages import Coding
from lumenboost._params import Params
from lumenboost._runtime.arrays import CACHE_LINE, aligned_zeros, per_thread
from lumenboost._trees.column_sampling import FeatureChoice, varies_by_node
from lumenboost._trees.constraints import monotone_directions
from lumenboost._trees.hist.bundles import BUNDLE_CELLS
from lumenboost._trees.hist.node_rows import BLOCK
from lumenboost._trees.hist.search import most_candidates
from lumenboost._trees.hist.state import (
    BEST_FIRST,
    DEPTH_FIRST,
    JOB,
    LEVEL_BY_LEVEL,
    NOT_READY,
    TASK,
    Extras,
    Growth,
    Histograms,
    Screen,
    new_nodes,
    new_splits,
)
from lumenboost._trees.rules import make_rules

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
        varies_by_node(params),
    )


def new_growth(
    coding: Coding, params: Params, n_outputs: int, n_threads: int, batch_limit: int | None = None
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
    most_tiles, n_slabs = n_features + n_threads, coding.row_bytes // CACHE_LINE + 1
    most_codes = max(int(coding.features["missing_code"].max()) + 1, BUNDLE_CELLS)
    return Growth(
        coding=coding,
        rules=make_rules(params),
        directions=monotone_directions(params, n_features),
        max_depth=max_depth,
        max_leaves=max_leaves,
        order=order,
        batch_limit=batch_limit,
        features=np.arange(n_features, dtype=np.int64),
        is_narrow=False,
        narrow_cells=np.empty(0, np.int64),
        wide_cells=np.empty((n_outputs, 0, 2), np.int64),
        ready_root=NOT_READY,
        units=np.ones((n_outputs, 2)),
        screen=Screen(0, 0, 0.0, 0.0, 0.0, 0.0),
        nodes=new_nodes(_FIRST_NODE_ROOM, n_outputs, n_listed),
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
        candidates=new_splits(most_candidates(n_jobs, n_threads), n_outputs, n_listed),
        batch=np.empty(batch_limit, np.int64),
        batch_size=0,
        coarse_sums=per_thread(2 * n_threads, most_codes, np.int32).reshape(n_threads, 2, -1),
        score_bounds=per_thread(n_threads, most_codes, np.float32),
        bundle_bounds=aligned_zeros((n_threads, 2, BUNDLE_CELLS), np.float32),
        code_goes_right=per_thread(n_threads, most_codes, np.uint8),
        row_goes_right=per_thread(n_threads, BLOCK, np.uint8),
        leaf_values=per_thread(n_threads, 2, np.float32),
        block_rows=aligned_zeros((n_threads, 2, BLOCK), np.uint32),
    )


def new_extras(
    growth: Growth, params: Params, choice: FeatureChoice, n_threads: int
) -> Extras | None:
    n_outputs, n_features = len(growth.units), len(growth.coding.features)
    n_listed = growth.candidates.listed.shape[1]
    if n_outputs == 1 and n_listed == 0 and not varies_by_node(params):
        return None
    n_members = 2 * len(growth.histograms.jobs)
    return Extras(
        choice=choice,
        stream=0,
        varies_by_node=varies_by_node(params),
        is_open=np.zeros((n_members, n_features), np.bool_),
        max_cat_to_onehot=params.max_cat_to_onehot,
        max_cat_threshold=params.max_cat_threshold,
        paths=np.zeros((n_threads, len(growth.nodes.records)), np.int32),
        samples=np.zeros((n_threads, 2, n_features), np.int64),
        rankings=np.zeros((n_threads, 2, growth.score_bounds.shape[1]), np.int64),
        running_sums=np.zeros((n_threads, 2 + _SPARE_OUTPUTS, n_outputs, 2), np.int64),
    )


def _most_listed(coding: Coding, params: Params) -> int:
    n_categories = coding.features["n_bins"][coding.features["is_categorical"]]
    return min(params.max_cat_threshold, int(n_categories.max(initial=0)))
