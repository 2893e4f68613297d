"""Finding leaves by walking down from the root.

One walk is a chain of dependent loads, so many (tree, row) pairs, the *lanes*, step down together
and hide each other's latency: many trees for a single row, or many rows for a single tree.
"""

import numpy as np

from lumenboost._data.features import SparseRows
from lumenboost._inference.packing import BITMAP_CODES, CODE_BITS, PackedTrees, value_index
from lumenboost._inference.rows import Rows, by_layout, count_rows
from lumenboost._inference.vectors import stack_array
from lumenboost._runtime import inline_kernel, kernel, parallel
from lumenboost._types import Floats, Ints, Longs

ROWS_PER_TASK = 128
_MAX_LANES = 128


def walking_cycles(n_trees: int, total_depth: int) -> int:
    """Estimate the cost of one row."""
    return 3 * total_depth + 5 * n_trees


@inline_kernel
def _bisect(items: Ints | Longs, start: int, stop: int, wanted: int) -> int:
    """Return the position of `wanted` in an ascending run, or -1."""
    count = stop - start
    while count > 1:
        half = count >> 1
        start += half * (items[start + half] <= wanted)
        count -= half
    return start if count and items[start] == wanted else -1


@inline_kernel
def _dense_value(rows: Floats, row: int, feature: int) -> float:
    return rows[row, feature]


@inline_kernel
def _sparse_value(rows: SparseRows, row: int, feature: int) -> np.float32:
    entry = _bisect(rows.columns, rows.row_starts[row], rows.row_starts[row + 1], feature)
    return rows.values[entry] if entry >= 0 else np.float32(np.nan)


_value_at = by_layout(_dense_value, _sparse_value)


@inline_kernel
def step(packed: PackedTrees, rows: Rows, row: int, position: int) -> int:
    """Return the node that a row moves on to. At a leaf, that is the leaf."""
    node = packed.nodes[position]
    value = _value_at(rows, row, node.feature)
    if value != value:
        return node.left + (node.flags & 1)
    goes_right = value >= node.threshold
    if len(packed.members):
        goes_right |= _is_member(packed, node.flags >> 1, value)
    return node.left + goes_right


@inline_kernel
def _is_member(packed: PackedTrees, category_set: int, value: float) -> bool:
    """Whether a value, rounded down, is one of a set's codes. Numerical splits have set 0."""
    if (value >= BITMAP_CODES) & (value < 1 << CODE_BITS) & (category_set > 0):
        key = category_set << CODE_BITS | int(value)
        return _bisect(packed.members, 0, len(packed.members), key) >= 0
    code = int(min(max(value, np.float32(0)), np.float32(BITMAP_CODES - 1)))
    bit = packed.bitmaps[category_set, code >> 5] >> (code & 31) & 1
    return (bit > 0) & (value >= 0) & (value < BITMAP_CODES)


@kernel
def _find_leaves(
    packed: PackedTrees, rows: Rows, trees: range, row_range: range, leaves_out: Ints
) -> None:
    """Write the leaf of each row in the first tree, then in the second, and so on."""
    lane_rows = stack_array(_MAX_LANES, np.uint32)
    n_lanes = depth = 0
    for index in trees:
        depth = max(depth, packed.trees[index].depth)
        for row in row_range:
            leaves_out[n_lanes] = packed.trees[index].root
            lane_rows[n_lanes] = row
            n_lanes += 1
    for level in range(depth):
        for lane in range(n_lanes):
            leaves_out[lane] = step(packed, rows, lane_rows[lane], leaves_out[lane])
        if level & 7 == 7 and _all_are_leaves(packed, leaves_out, n_lanes):
            break


@inline_kernel
def _all_are_leaves(packed: PackedTrees, positions: Ints, n_lanes: int) -> bool:
    while n_lanes and packed.nodes[positions[n_lanes - 1]].left < positions[n_lanes - 1]:
        n_lanes -= 1
    return n_lanes == 0


@inline_kernel
def task_rows(task: int, rows: Rows) -> range:
    return range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, count_rows(rows)))


@parallel
def add_leaves(
    task: int,
    thread: int,
    packed: PackedTrees,
    rows: Rows,
    margins: Floats,
    first_row: int,
    row_stride: int,
    output_stride: int,
) -> None:
    """Add every tree to the margins, which are flat so that either layout will do."""
    leaves = stack_array(_MAX_LANES, np.uint32)
    row_range = task_rows(task, rows)
    trees_per_pass = _MAX_LANES // (row_range.stop - row_range.start)
    for first_tree in range(0, len(packed.trees), trees_per_pass):
        trees = range(first_tree, min(first_tree + trees_per_pass, len(packed.trees)))
        _find_leaves(packed, rows, trees, row_range, leaves)
        lane = 0
        for index in trees:
            tree = packed.trees[index]
            for row in row_range:
                cell = (first_row + row) * row_stride + tree.output * output_stride
                first = value_index(tree, leaves[lane])
                margins[cell] += packed.values[first]
                column = 1
                while column < tree.leaf_size:
                    margins[cell + column * output_stride] += packed.values[first + column]
                    column += 1
                lane += 1


@parallel
def write_leaf_ids(
    task: int, thread: int, packed: PackedTrees, node_ids: Ints, rows: Rows, ids_out: Ints
) -> None:
    leaves = stack_array(_MAX_LANES, np.uint32)
    row_range = task_rows(task, rows)
    for index in range(len(packed.trees)):
        _find_leaves(packed, rows, range(index, index + 1), row_range, leaves)
        for row in row_range:
            ids_out[row, index] = node_ids[leaves[row - row_range.start]]
