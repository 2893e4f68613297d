"""Every split of a forest, answered for a block of 512 rows at once: one bit a row.

A *set* is one vector of such bits. A feature's *edges* are the distinct thresholds that splits
compare it with, and it owns one set more than it has edges:

    edges                0.5        1.5        4.0
    sets    missing    x ≥ 0.5    x ≥ 1.5    x ≥ 4.0

Each value is ranked among the edges once and sets one bit; a running OR from the right then fills
every set. So the cost follows the values present and the distinct thresholds, not the splits.

Category code c is the interval [c, c + 1), which takes two edges. A categorical split is then the
XOR of the sets at which its runs of codes begin and end: a *union*. Unions follow the features'
sets, and set 0 is empty.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.features import DenseFeatures, Features, SparseRows
from lumenboost._inference.packing import SET_SHIFT, PackedTrees
from lumenboost._inference.rows import Rows, by_layout
from lumenboost._runtime import inline_kernel, kernel, loop_kernel
from lumenboost._runtime.arrays import aligned_zeros
from lumenboost._runtime.intrinsics import fill_zero, prefetch_far, sortable
from lumenboost._runtime.vectors import (
    LANES,
    WORDS,
    bits_at_least,
    broadcast,
    count_at_most,
    count_if_at_least,
    load,
    stack_array,
    store,
    transpose_eight,
    view_as,
)
from lumenboost._types import Floats, Ints, Longs, Record, Records

BLOCK_ROWS = 64 * WORDS
GROUPS = BLOCK_ROWS // LANES  # of rows, each one vector of floats or 16 bits of a set

# Up to here, comparing all rows with each edge is quicker than ranking. No result depends on it.
_FEW_EDGES = 24
# Dense columns are copied out a few at a time, so that a wide row is fetched less often.
_TILE_FEATURES, _FEWEST_IN_RUN = 8, 3
_TILE_STRIDE = BLOCK_ROWS + LANES  # not a power of two, or the columns would share cache sets
_TILE_SIZE = _TILE_FEATURES * _TILE_STRIDE
_LEVEL_BITS = 4  # edges are searched as a tree with a vector of 16 at each node

_FEATURE = np.dtype(
    [(name, np.int64) for name in ("column", "first_set", "n_edges", "search_start", "top_shift")]
)


class SetIndex(NamedTuple):
    features: Records  # _FEATURE for each column that is split on, ascending
    slots: Ints  # for each column, 1 + its place in `features`; 0 if it is not there
    search: Floats  # each feature's search tree, level by level, padded with NaN
    union_starts: Longs  # [n_unions + 1], into `union_terms`
    union_terms: Ints
    first_union: int

    @property
    def n_sets(self) -> int:
        return self.first_union + len(self.union_starts) - 1


class SplitSets(NamedTuple):
    """For each split, in packed order, the two sets whose rows go right."""

    present: Longs
    missing: Longs


def index_splits(packed: PackedTrees) -> tuple[SetIndex, SplitSets]:
    """Find each feature's edges, number the sets, and say which of them each split reads."""
    splits = packed.nodes[packed.split_positions]
    columns = splits["feature"].astype(np.int64)
    is_numerical = splits["flags"] < 2
    thresholds = _edge_keys(columns[is_numerical], splits["threshold"][is_numerical])
    unions, codes = np.divmod(packed.run_ends - (1 << SET_SHIFT), 1 << SET_SHIFT)
    run_ends = _edge_keys(columns[~is_numerical][unions], codes.astype(np.float32))
    keys, edge_ids = np.unique(np.concatenate([thresholds, run_ends]), return_inverse=True)
    used, first_edges, owners = np.unique(keys >> 32, return_index=True, return_inverse=True)

    features = np.zeros(len(used), _FEATURE)
    features["column"] = used
    features["n_edges"] = np.diff(first_edges, append=len(keys))
    features["first_set"] = 1 + first_edges + np.arange(len(used))
    ranks = 1 + np.arange(len(keys)) - first_edges[owners]
    edge_sets = (features["first_set"][owners] + ranks)[edge_ids]
    slots = np.zeros(used.max(initial=0) + 1, np.int32)
    slots[used] = 1 + np.arange(len(used))
    search = _build_search_trees(features, owners, ranks, _edge_values(keys))

    n_unions, first_union = np.count_nonzero(~is_numerical), 1 + len(keys) + len(used)
    union_starts = np.searchsorted(unions, np.arange(n_unions + 1))
    present = np.empty(len(splits), np.int64)
    present[is_numerical] = edge_sets[: len(thresholds)]
    present[~is_numerical] = first_union + np.arange(n_unions)
    missing = features["first_set"][slots[columns] - 1] * (splits["flags"] & 1)
    union_terms = edge_sets[len(thresholds) :].astype(np.int32)
    index = SetIndex(features, slots, search, union_starts, union_terms, first_union)
    return index, SplitSets(present, missing)


def _edge_keys(columns: Longs, values: Floats) -> Longs:
    """Return integers that sort by column and then by value. Both zeros get the same one."""
    return (columns << 32) + (1 << 31) + sortable((values + np.float32(0)).view(np.int32))


def _edge_values(keys: Longs) -> Floats:
    return sortable(((keys & 0xFFFF_FFFF) - (1 << 31)).astype(np.int32)).view(np.float32)


def _build_search_trees(features: Records, owners: Longs, ranks: Longs, edges: Floats) -> Floats:
    """The level with a given shift holds the edges whose rank, from 1, is a multiple of 2^shift."""
    shifts = np.arange(28, -1, -_LEVEL_BITS)
    n_kept = features["n_edges"][:, None] >> shifts  # [feature, level]
    sizes = np.where(n_kept > 0, (n_kept // LANES + 1) * LANES, 0)
    starts = np.cumsum(sizes).reshape(sizes.shape) - sizes
    features["search_start"] = starts[:, 0]
    features["top_shift"] = shifts[np.argmax(n_kept > 0, axis=1)]
    search = aligned_zeros((sizes.sum(),), np.float32)
    search.fill(np.nan)
    for level in np.flatnonzero(sizes.any(axis=0)):
        kept = ranks % (1 << shifts[level]) == 0
        search[starts[owners[kept], level] + (ranks[kept] >> shifts[level]) - 1] = edges[kept]
    return search


def marking_cycles(index: SetIndex, features: Features) -> float:
    """Estimate the cost of one row. Sparse values are left out: they cost less than any walk."""
    cycles = (8 * index.n_sets + 2 * len(index.union_terms)) / BLOCK_ROWS
    if isinstance(features, DenseFeatures):
        cycles += np.minimum(2.5 + index.features["n_edges"] / 4, 10).sum()
    return cycles


@inline_kernel
def _refine(search: Floats, level_start: int, rank: int, value: float) -> int:
    """Turn a count of the edges at most `value` on one level into that on the next."""
    return rank * LANES + count_at_most(load(search, level_start + rank * LANES), value)


@inline_kernel
def _level_size(n_edges: int, shift: int) -> int:
    return ((n_edges >> (shift + _LEVEL_BITS)) + 1) * LANES


@kernel
def _mark_dense(rows: Floats, block: range, index: SetIndex, sets: Longs) -> None:
    tile, columns = stack_array(_TILE_SIZE, np.float32), stack_array(_TILE_FEATURES, np.int64)
    fill_zero(tile)
    n_rows, search, done = block.stop - block.start, index.search, 0
    while done < len(index.features):
        features = index.features[done : done + _TILE_FEATURES]
        # The processor does not foresee reads that are a whole row apart.
        later = index.features[min(done + 3 * _TILE_FEATURES, len(index.features) - 1)].column
        first, n_near = min(features[0].column, rows.shape[1] - _TILE_FEATURES), 0
        for place in range(len(features)):
            n_near += features[place].column < first + _TILE_FEATURES
        is_run = n_near >= _FEWEST_IN_RUN and first >= 0 and rows.strides[1] == rows.itemsize
        features = features[: n_near if is_run else _TILE_FEATURES]
        for place in range(_TILE_FEATURES):
            last = min(place, len(features) - 1)
            columns[place] = first + place if is_run else features[last].column
        _copy_columns(rows, block, columns, is_run, later, tile)
        for place in range(len(features)):
            feature = features[place]
            values = tile[(feature.column - first if is_run else place) * _TILE_STRIDE :]
            if feature.n_edges <= _FEW_EDGES:
                _mark_by_comparing(feature, search, values, sets)
            else:
                _mark_by_ranking(feature, search, values, n_rows, sets)
        done += len(features)


@loop_kernel
def _copy_columns(
    rows: Floats, block: range, columns: Longs, is_run: bool, later: int, tile_out: Floats
) -> None:
    """A run of neighbouring columns is copied eight rows at a time."""
    n_rows, ahead = block.stop - block.start, later * rows.strides[1]
    n_transposed = n_rows & -8 if is_run else 0
    for bit in range(0, n_transposed, 8):
        for row in range(block.start + bit, block.start + bit + 8):
            prefetch_far(rows, (row * rows.strides[0] + ahead) >> 2)
        transpose_eight(rows, block.start + bit, columns[0], tile_out[bit:], _TILE_STRIDE)
    for bit in range(n_transposed, n_rows):
        prefetch_far(rows, ((block.start + bit) * rows.strides[0] + ahead) >> 2)
        for place in range(_TILE_FEATURES):
            tile_out[place * _TILE_STRIDE + bit] = rows[block.start + bit, columns[place]]


@kernel
def _mark_by_comparing(feature: Record, search: Floats, values: Floats, sets: Longs) -> None:
    first_edge = feature.search_start + (LANES if feature.top_shift else 0)  # the lowest level
    parts = view_as(sets[feature.first_set * WORDS :], np.uint16)
    for rank in range(feature.n_edges + 1):
        edge = search[first_edge + rank - 1] if rank else np.float32(-np.inf)
        for group in range(GROUPS):
            parts[rank * GROUPS + group] = bits_at_least(load(values, group * LANES), edge)
    store(sets, feature.first_set * WORDS, load(sets, feature.first_set * WORDS) ^ -1)


@kernel
def _mark_by_ranking(
    feature: Record, search: Floats, values: Floats, n_rows: int, sets: Longs
) -> None:
    """Take all the values through each stage together, so that none waits for another."""
    ranks = stack_array(BLOCK_ROWS, np.int32)
    level_start, shift = feature.search_start, feature.top_shift
    top_level = search[level_start : level_start + (feature.n_edges >> shift)]
    _rank_by_comparing(top_level, values, n_rows, ranks)
    while shift:
        level_start += _level_size(feature.n_edges, shift)
        shift -= _LEVEL_BITS
        for bit in range(n_rows):
            ranks[bit] = _refine(search, level_start, ranks[bit], values[bit])
    own = sets[feature.first_set * WORDS : (feature.first_set + feature.n_edges + 1) * WORDS]
    fill_zero(own)
    for bit in range(n_rows):
        own[ranks[bit] * WORDS + (bit >> 6)] |= (values[bit] == values[bit]) << (bit & 63)
    _accumulate(feature, sets)


@inline_kernel
def _rank_by_comparing(edges: Floats, values: Floats, n_rows: int, ranks_out: Ints) -> None:
    for first in range(0, n_rows, LANES):
        group, counts = load(values, first), broadcast(np.int32(0))
        for edge in range(len(edges)):
            counts = count_if_at_least(counts, group, edges[edge])
        store(ranks_out, first, counts)


@inline_kernel
def _accumulate(feature: Record, sets: Longs) -> None:
    """Turn the rows of each rank into the rows of that rank or above."""
    first, at_least = feature.first_set, broadcast(0)
    for rank in range(feature.n_edges, -1, -1):
        at_least |= load(sets, (first + rank) * WORDS)
        store(sets, (first + rank) * WORDS, at_least)
    store(sets, first * WORDS, at_least ^ -1)


@kernel
def _mark_sparse(rows: SparseRows, block: range, index: SetIndex, sets: Longs) -> None:
    fill_zero(sets[: index.first_union * WORDS])
    for bit in range(block.stop - block.start):
        row = block.start + bit
        for entry in range(rows.row_starts[row], rows.row_starts[row + 1]):
            column = rows.columns[entry]
            if column < len(index.slots) and index.slots[column]:
                feature = index.features[index.slots[column] - 1]
                rank, level_start = 0, feature.search_start
                for shift in range(feature.top_shift, -1, -_LEVEL_BITS):
                    rank = _refine(index.search, level_start, rank, rows.values[entry])
                    level_start += _level_size(feature.n_edges, shift)
                sets[(feature.first_set + rank) * WORDS + (bit >> 6)] |= 1 << (bit & 63)
    for slot in range(len(index.features)):
        _accumulate(index.features[slot], sets)


_mark = by_layout(_mark_dense, _mark_sparse)


@kernel
def fill_sets(index: SetIndex, rows: Rows, block: range, sets_out: Longs) -> None:
    """Fill [n_sets × WORDS] words. Bits past the end of a short block mean nothing."""
    store(sets_out, 0, 0)
    _mark(rows, block, index, sets_out)
    for union in range(len(index.union_starts) - 1):
        members = broadcast(0)
        for term in range(index.union_starts[union], index.union_starts[union + 1]):
            members ^= load(sets_out, index.union_terms[term] * WORDS)
        store(sets_out, (index.first_union + union) * WORDS, members)
