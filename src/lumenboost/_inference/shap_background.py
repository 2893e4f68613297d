"""What interventional SHAP needs of a background: at each leaf, the weight of each pattern.

The background is read a run of rows at a time, and the leaves are *tallied* a batch at a time, so
that memory is bounded for any table and any forest. Weights are added in the order of the rows.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.features import Features
from lumenboost._inference.leaf_patterns import (
    Paths,
    Words,
    count_words,
    find_patterns,
    number_patterns,
    rows_that_fit,
)
from lumenboost._inference.row_sets import BLOCK_ROWS, SetIndex, fill_sets
from lumenboost._inference.rows import RowLoop, Rows, read_rows, task_rows
from lumenboost._runtime import Struct, get_team, parallel
from lumenboost._runtime.arrays import aligned_zeros, per_thread
from lumenboost._runtime.vectors import WORDS
from lumenboost._types import Doubles, Ints, Longs, Records

_BATCH_BYTES, _KEPT_BYTES = 1 << 25, 1 << 28
_LEAST_LEAF_BYTES = 1 << 10  # so that a batch has few enough leaves for Ctrl-C to be seen
_LEAVES_PER_TASK = 32

# Where a leaf's patterns lie in the arrays of a `Tally`.
_LIST = np.dtype(
    [
        (name, np.int64)
        for name in ("n_patterns", "first_word", "first_weight", "first_bucket", "n_buckets")
    ]
)


class Tally(Struct):
    """The background's patterns at a batch of consecutive leaves."""

    leaves: Records
    lists: Records  # _LIST for each leaf
    patterns: Words
    weights: Doubles  # for each pattern, its share of the background


class _Scratch(NamedTuple):
    """Each array has a row for every thread."""

    failing: Longs
    patterns: Ints
    numbers: Ints


class Tallies:
    """Yields each batch in turn. If all fit in memory together, they are made only once."""

    def __init__(
        self, paths: Paths, index: SetIndex, features: Features, weights: Doubles, n_threads: int
    ) -> None:
        self.paths, self.index = paths, index
        self._features, self._weights, self._n_threads = features, weights, n_threads
        n_patterns, n_words, n_buckets = _capacities(paths.leaves["n_lanes"], features.n_rows)
        sizes = 8 * n_patterns + 2 * n_words
        self._batches = split_by_cost((sizes + 4 * n_buckets).clip(_LEAST_LEAF_BYTES), _BATCH_BYTES)
        self._kept = list(map(self._tally, self._batches)) if sizes.sum() <= _KEPT_BYTES else None

    def __iter__(self) -> Iterator[Tally]:
        return map(self._tally, self._batches) if self._kept is None else iter(self._kept)

    def _tally(self, batch: slice) -> Tally:
        leaves, features, n_threads = self.paths.leaves[batch], self._features, self._n_threads
        capacities = n_patterns, n_words, n_buckets = _capacities(
            leaves["n_lanes"], features.n_rows
        )
        lists = np.zeros(len(leaves), _LIST)
        lists["n_buckets"] = n_buckets
        for name, sizes in zip(("weight", "word", "bucket"), capacities, strict=True):
            lists[f"first_{name}"] = np.cumsum(sizes) - sizes
        patterns, weights = np.empty(n_words.sum(), np.uint16), np.zeros(n_patterns.sum())
        tally = Tally(leaves=leaves, lists=lists, patterns=patterns, weights=weights)
        buckets = np.zeros(n_buckets.sum(), np.int32)

        step, n_lanes = rows_that_fit(self.index, 0), int(leaves["n_lanes"].max())
        n_blocks = step // BLOCK_ROWS
        sets = aligned_zeros((n_blocks, self.index.n_sets * WORDS), np.int64)
        space = _Scratch(
            aligned_zeros((n_threads, n_blocks, n_lanes * WORDS), np.int64),
            aligned_zeros((n_threads, count_words(n_lanes), step), np.int32),
            per_thread(n_threads, step, np.int32),
        )
        team, n_tasks = get_team(n_threads), -(-len(leaves) // _LEAVES_PER_TASK)
        for start in range(0, features.n_rows, step):
            shares = self._weights[start : start + step]
            rows = read_rows(features, start, start + len(shares))
            _mark_block(team, -(-len(shares) // BLOCK_ROWS), rows, shares, self.index, sets)
            _tally_leaves(team, n_tasks, self.paths, sets, shares, space, buckets, tally)
        return tally


def split_by_cost(costs: np.ndarray, limit: float) -> list[slice]:
    """Cut items into consecutive runs, which pass the limit by at most their last item."""
    starts = np.flatnonzero(np.diff((np.cumsum(costs) - costs) // limit, prepend=-1))
    return [slice(*ends) for ends in pairwise([*starts.tolist(), len(costs)])]


def _capacities(n_lanes: Longs, n_rows: int) -> tuple[Longs, Longs, Longs]:
    """Return the most patterns, words and buckets that each leaf can need."""
    n_patterns = np.minimum(1 << n_lanes.clip(max=62), n_rows)
    n_buckets = 2 << np.frexp(n_patterns - 1)[1].astype(np.int64)
    return n_patterns, n_patterns * count_words(n_lanes), n_buckets


@RowLoop
def _mark_block(
    task: int, thread: int, rows: Rows, weights: Doubles, index: SetIndex, sets_out: Longs
) -> None:
    fill_sets(index, rows, task_rows(task, BLOCK_ROWS, len(weights)), sets_out[task])


@parallel
def _tally_leaves(
    task: int,
    thread: int,
    paths: Paths,
    sets: Longs,
    weights: Doubles,
    space: _Scratch,
    buckets_out: Ints,
    tally_out: Tally,
) -> None:
    patterns, numbers = space.patterns[thread], space.numbers[thread][: len(weights)]
    for index in task_rows(task, _LEAVES_PER_TASK, len(tally_out.leaves)):
        leaf, own = tally_out.leaves[index], tally_out.lists[index]
        find_patterns(paths.steps, leaf, sets, len(weights), space.failing[thread], patterns)
        known, totals = tally_out.patterns[own.first_word :], tally_out.weights[own.first_weight :]
        buckets = buckets_out[own.first_bucket : own.first_bucket + own.n_buckets]
        own.n_patterns = number_patterns(
            patterns, leaf.n_lanes, own.n_patterns, known, buckets, numbers
        )
        for row in range(len(weights)):
            totals[numbers[row]] += weights[row]
