"""Batch prediction by bit slicing: 512 rows pass a split in three vector operations.

Number a tree's leaves from the left, and let `beyond[i]` be the set of rows whose leaf is i or
later. A split whose left subtree holds leaves start..middle-1, and its right middle..stop-1, has

    beyond[middle] = beyond[stop] | (beyond[start] & goes_right)

and both sets on the right come from its ancestors. Bit b of a row's leaf number flips at every
multiple of 2^b, so its *plane*, that bit for all rows, is the XOR of the sets at those multiples.
Transposing the planes gives ordinary integers, which look up the leaf values.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.tables.features import Features
from lumenboost._inference.packing import PackedTrees, value_index
from lumenboost._inference.row_sets import (
    BLOCK_ROWS,
    SetIndex,
    SplitSets,
    fill_sets,
    marking_cycles,
)
from lumenboost._inference.rows import RowLoop, Rows, task_rows
from lumenboost._runtime import inline_kernel, kernel, loop_kernel
from lumenboost._runtime.arrays import per_thread
from lumenboost._runtime.vectors import (
    LANES,
    WORDS,
    broadcast,
    load,
    look_up,
    look_up_among,
    stack_array,
    store,
    view_as,
)
from lumenboost._types import Floats, Ints, Longs, Records

_PLANES = 16
MAX_LEAVES = 1 << _PLANES
_PLANE_WORDS = _PLANES * WORDS
_NUMBERS_PER_VECTOR = BLOCK_ROWS // _PLANES
_FEW_LEAVES, _MORE_LEAVES = 64, 256

# Each field is the position of a set's first word.
_SPLIT = np.dtype([(name, np.uint32) for name in ("present", "missing", "start", "middle", "stop")])
_TREE = np.dtype(
    [(name, np.int64) for name in ("first_split", "n_leaves", "first_value", "output", "leaf_size")]
)


class SlicedTrees(NamedTuple):
    set_index: SetIndex
    trees: Records  # _TREE[n_trees]
    splits: Records  # _SPLIT[n_splits]
    values: Floats  # [leaf_size, n_leaves] for each tree
    max_leaves: int


def slice_trees(packed: PackedTrees, index: SetIndex, sets: SplitSets) -> SlicedTrees:
    n_leaves = packed.splits_per_tree + 1
    n_values = n_leaves * packed.trees["leaf_size"]
    trees = np.empty(len(n_leaves), _TREE)
    trees["n_leaves"] = n_leaves
    trees["first_split"] = np.cumsum(n_leaves - 1) - (n_leaves - 1)
    trees["first_value"] = np.cumsum(n_values) - n_values
    trees["output"], trees["leaf_size"] = packed.trees["output"], packed.trees["leaf_size"]
    splits = np.empty(len(sets.present), _SPLIT)
    splits["present"], splits["missing"] = sets.present * WORDS, sets.missing * WORDS
    values = np.zeros(n_values.sum() + _MORE_LEAVES, np.float32)  # which are read past a tree's end
    counts, firsts = np.zeros((2, len(packed.nodes)), np.int32)
    _number_leaves(packed.trees, packed.nodes, packed.values, trees, counts, firsts, splits, values)
    return SlicedTrees(index, trees, splits, values, int(n_leaves.max()))


@kernel
def _number_leaves(
    sources: Records,
    nodes: Records,
    values: Floats,
    trees: Records,
    leaf_counts: Ints,
    first_leaves: Ints,
    splits_out: Records,
    values_out: Floats,
) -> None:
    for index in range(len(trees)):
        source, tree = sources[index], trees[index]
        for position in range(source.stop - 1, source.root - 1, -1):
            left = nodes[position].left
            is_leaf = left < position
            leaf_counts[position] = 1 if is_leaf else leaf_counts[left] + leaf_counts[left + 1]
        n_splits = 0
        for position in range(source.root, source.stop):
            left, start = nodes[position].left, first_leaves[position]
            if left < position:
                for column in range(tree.leaf_size):
                    value = values[value_index(source, position) + column]
                    values_out[tree.first_value + column * tree.n_leaves + start] = value
                continue
            first_leaves[left], first_leaves[left + 1] = start, start + leaf_counts[left]
            split = splits_out[tree.first_split + n_splits]
            split.start, split.middle = start * WORDS, first_leaves[left + 1] * WORDS
            split.stop = (start + leaf_counts[position]) * WORDS
            n_splits += 1


def slicing_cycles(index: SetIndex, n_trees: int, n_splits: int, features: Features) -> float:
    """Estimate the cost of one row of a full block."""
    return marking_cycles(index, features) + 14 * n_splits / BLOCK_ROWS + 1.5 * n_trees


def add_sliced(
    sliced: SlicedTrees, features: Features, margins: Floats, cycles: float, n_threads: int
) -> None:
    """Add the trees to margins of shape [n_rows, n_outputs], at about `cycles` a row."""
    sets = per_thread(n_threads, sliced.set_index.n_sets * WORDS, np.int64)
    beyond = per_thread(n_threads, (sliced.max_leaves + 1) * WORDS, np.int64)
    sums = per_thread(n_threads, margins.shape[1] * BLOCK_ROWS, np.float32)
    _add_block.run(features, margins, (sliced, sets, beyond, sums), BLOCK_ROWS, cycles, n_threads)


@RowLoop
def _add_block(
    task: int,
    thread: int,
    rows: Rows,
    margins: Floats,
    sliced: SlicedTrees,
    all_sets: Longs,
    all_beyond: Longs,
    all_sums: Floats,
) -> None:
    sets, beyond, sums = all_sets[thread], all_beyond[thread], all_sums[thread]
    planes = stack_array(_PLANE_WORDS, np.int64)
    block = task_rows(task, BLOCK_ROWS, len(margins))
    fill_sets(sliced.set_index, rows, block, sets)
    for output in range(margins.shape[1]):
        for row in block:
            sums[output * BLOCK_ROWS + _place(row - block.start)] = margins[row, output]
    for index in range(len(sliced.trees)):
        tree = sliced.trees[index]
        _pass_splits(sliced.splits[tree.first_split :], tree.n_leaves, sets, beyond)
        _find_planes(beyond, tree.n_leaves, planes)
        _transpose(planes, tree.n_leaves)
        for column in range(tree.leaf_size):
            values = sliced.values[tree.first_value + column * tree.n_leaves :]
            own = sums[(tree.output + column) * BLOCK_ROWS :]
            _add_values(values, tree.n_leaves, view_as(planes, np.uint16), own)
    for output in range(margins.shape[1]):
        for row in block:
            margins[row, output] = sums[output * BLOCK_ROWS + _place(row - block.start)]


@inline_kernel
def _place(bit: int) -> int:
    """Return where the transposition leaves a row's leaf number."""
    return (bit & (_PLANES - 1)) * _NUMBERS_PER_VECTOR + bit // _PLANES


@inline_kernel
def _pass_splits(splits: Records, n_leaves: int, sets: Longs, beyond_out: Longs) -> None:
    store(beyond_out, 0, -1)
    store(beyond_out, n_leaves * WORDS, 0)
    for index in range(n_leaves - 1):
        split = splits[index]
        goes_right = load(sets, split.present) | load(sets, split.missing)
        arrived = load(beyond_out, split.start)
        store(beyond_out, split.middle, load(beyond_out, split.stop) | (arrived & goes_right))


@inline_kernel
def _find_planes(beyond: Longs, n_leaves: int, planes_out: Longs) -> None:
    plane = broadcast(0)
    for bit in range(_PLANES - 1, -1, -1):
        leaf = 1 << bit  # the odd multiples: the even ones are in `plane` already
        while leaf < n_leaves:
            plane ^= load(beyond, leaf * WORDS)
            leaf += 2 << bit
        store(planes_out, bit * WORDS, plane)


@inline_kernel
def _transpose(planes: Longs, n_leaves: int) -> None:
    """Transpose 32 squares of 16 × 16 bits side by side, by swapping ever larger quarters."""
    for first in range(0, 8 if n_leaves <= 256 else _PLANES, 8):
        for pair in range(4):
            _swap(planes, first + 2 * pair, 1, 0x5555_5555_5555_5555)
        for pair in range(4):
            _swap(planes, first + pair + (pair & 2), 2, 0x3333_3333_3333_3333)
        for pair in range(4):
            _swap(planes, first + pair, 4, 0x0F0F_0F0F_0F0F_0F0F)
    for pair in range(8):
        _swap(planes, pair, 8, 0x00FF_00FF_00FF_00FF)


@inline_kernel
def _swap(planes: Longs, plane: int, distance: int, low_bits: int) -> None:
    """Exchange the high bits of one plane with the low bits of a later one."""
    early, late = load(planes, plane * WORDS), load(planes, (plane + distance) * WORDS)
    difference = ((early >> distance) ^ late) & low_bits
    store(planes, plane * WORDS, early ^ (difference << distance))
    store(planes, (plane + distance) * WORDS, late ^ difference)


@loop_kernel
def _add_values(values: Floats, n_leaves: int, leaves: NDArray[np.uint16], sums: Floats) -> None:
    if n_leaves <= _FEW_LEAVES:
        for place in range(0, BLOCK_ROWS, LANES):
            found = look_up_among(_FEW_LEAVES, values, leaves, place)
            store(sums, place, load(sums, place) + found)
    elif n_leaves <= _MORE_LEAVES:
        for place in range(0, BLOCK_ROWS, LANES):
            found = look_up_among(_MORE_LEAVES, values, leaves, place)
            store(sums, place, load(sums, place) + found)
    else:
        for place in range(0, BLOCK_ROWS, LANES):
            store(sums, place, load(sums, place) + look_up(values, leaves, place))
