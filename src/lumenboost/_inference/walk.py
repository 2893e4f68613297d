"""Finding leaves by walking down from the root.

One walk is a chain of dependent loads, so many walks, the *lanes*, step down together and hide each
other's latency: many rows in one tree or, when rows are few, many trees for one row.
"""

from typing import Any

import numpy as np

from lumenboost._data.tables.features import Features, SparseFeatures, SparseRows
from lumenboost._inference.packing import (
    BITMAP_CODES,
    CODE_BITS,
    SET_SHIFT,
    CategorySets,
    PackedTrees,
    value_index,
)
from lumenboost._inference.rows import RowLoop, Rows, by_layout, task_rows
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.vectors import choose, stack_array
from lumenboost._types import Doubles, Floats, Ints, Longs, Record, Records

LANES = 128
_FEW_ROWS = 16
_WIDE_TABLE = 128  # from so many columns, the lanes' rows no longer fit in the nearest cache


def add_walked(packed: PackedTrees, features: Features, margins: Floats, n_threads: int) -> None:
    """Add the trees to margins of shape [n_rows, n_outputs] and any strides."""
    if features.n_rows < _FEW_ROWS:
        add_across_trees.run(features, margins, packed[:4], _FEW_ROWS, 0, 1)
    else:
        _run(_add_across_rows, packed, packed.values, features, margins, n_threads)


def write_leaf_ids(packed: PackedTrees, features: Features, ids_out: Ints, n_threads: int) -> None:
    _run(_write_leaf_ids, packed, packed.node_ids, features, ids_out, n_threads)


def credit_paths(
    packed: PackedTrees, means: Doubles, features: Features, credits: Floats, n_threads: int
) -> None:
    """Add each step's change in `means` to [n_rows, n_outputs, n_features], under its feature."""
    _run(_credit_paths, packed, means, features, credits, n_threads)


def walking_cycles(packed: PackedTrees, features: Features) -> int:
    """Estimate the cost of one row. The figures were measured on a Zen 3, and change no result."""
    if isinstance(features, SparseFeatures):
        step = 30
    else:
        step = 4 if features.n_columns < _WIDE_TABLE else 8
    if packed.categories is not None:
        step += 8
    return step * packed.total_depth + 3 * len(packed.trees)


def _run(
    loop: RowLoop, packed: PackedTrees, per_node: Any, features: Features, out: Any, n_threads: int
) -> None:
    arguments = packed.trees, packed.nodes, per_node, packed.categories
    loop.run(features, out, arguments, LANES, walking_cycles(packed, features), n_threads)


@inline_kernel
def _last_at_most(items: Ints | Longs, start: int, stop: int, wanted: int) -> int:
    """Return the last position of an ascending run that holds at most `wanted`, or else `start`."""
    count = stop - start
    while count > 1:
        half = count >> 1
        start = choose(items[start + half] <= wanted, start + half, start)
        count -= half
    return start


@inline_kernel
def _bisect(items: Ints, start: int, stop: int, wanted: int) -> int:
    """Return the position of `wanted` in an ascending run, or -1."""
    found = _last_at_most(items, start, stop, wanted)
    return found if stop > start and items[found] == wanted else -1


@inline_kernel
def _dense_value(rows: Floats, row: int, feature: int) -> np.float32:
    return np.float32(rows[row, feature])


@inline_kernel
def _sparse_value(rows: SparseRows, row: int, feature: int) -> np.float32:
    entry = _bisect(rows.columns, rows.row_starts[row], rows.row_starts[row + 1], feature)
    return rows.values[entry] if entry >= 0 else np.float32(np.nan)


value_at = by_layout(_dense_value, _sparse_value)


@inline_kernel
def _is_member(categories: CategorySets, category_set: int, value: np.float32) -> bool:
    """Whether a value, rounded down, is one of a set's codes."""
    # Numerical splits come here too, with the empty set: a branch would often be mispredicted.
    code = int(min(max(value, np.float32(-1)), np.float32(1 << CODE_BITS)))
    wanted = code * (category_set > 0)
    if wanted >= BITMAP_CODES:
        key, ends = category_set << SET_SHIFT | wanted, categories.run_ends
        end = _last_at_most(ends, 0, len(ends), key)
        return end & 1 == 0 and ends[end] <= key  # runs begin at even positions
    word = categories.bitmaps[category_set, (code & (BITMAP_CODES - 1)) >> 5]
    return ((word >> (code & 31)) & 1 == 1) & (value >= 0)


@inline_kernel
def _step(node: Record, categories: CategorySets | None, rows: Rows, row: int) -> int:
    """Return the node that a row moves on to."""
    value = value_at(rows, row, node.feature)
    goes_right = (value >= node.threshold) | ((value != value) & (node.flags & 1 == 1))
    if categories is not None:
        goes_right |= _is_member(categories, node.flags >> 1, value)
    return node.left + goes_right


@inline_kernel
def _descend(
    nodes: Records,
    categories: CategorySets | None,
    rows: Rows,
    first_row: int,
    row_step: int,
    depth: int,
    positions: Ints,
) -> None:
    """Move each lane down to its leaf."""
    for level in range(depth):
        for lane in range(len(positions)):
            row = first_row + lane * row_step
            positions[lane] = _step(nodes[positions[lane]], categories, rows, row)
        if level & 7 == 7:  # in a lopsided tree, the lanes may all have arrived
            last = len(positions) - 1
            while last >= 0 and nodes[positions[last]].left < positions[last]:
                last -= 1
            if last < 0:
                return


@kernel
def find_leaves(
    tree: Record, nodes: Records, categories: CategorySets | None, rows: Rows, row: int, out: Ints
) -> None:
    """Write the leaves of as many rows as `out` has room for."""
    for lane in range(len(out)):
        out[lane] = tree.root
    _descend(nodes, categories, rows, row, 1, tree.depth, out)


@RowLoop
def _add_across_rows(
    task: int,
    thread: int,
    rows: Rows,
    margins: Floats,
    trees: Records,
    nodes: Records,
    values: Floats,
    categories: CategorySets | None,
) -> None:
    first_row = task * LANES
    leaves = stack_array(LANES, np.uint32)[: len(margins) - first_row]
    for index in range(len(trees)):
        tree = trees[index]
        find_leaves(tree, nodes, categories, rows, first_row, leaves)
        leaf_size, origin = tree.leaf_size, value_index(tree, 0)
        for column in range(leaf_size):
            output = tree.output + column
            for lane in range(len(leaves)):
                value = values[origin + leaves[lane] * leaf_size + column]
                margins[first_row + lane, output] += value


@RowLoop
def add_across_trees(
    task: int,
    thread: int,
    rows: Rows,
    margins: Floats,
    all_trees: Records,
    nodes: Records,
    values: Floats,
    categories: CategorySets | None,
) -> None:
    room = stack_array(LANES, np.uint32)
    for first_tree in range(0, len(all_trees), LANES):
        trees = all_trees[first_tree : first_tree + LANES]
        leaves = room[: len(trees)]
        for row in range(len(margins)):
            depth = 0
            for lane in range(len(trees)):
                leaves[lane], depth = trees[lane].root, max(depth, trees[lane].depth)
            _descend(nodes, categories, rows, row, 0, depth, leaves)
            if margins.shape[1] == 1:  # the sum can stay in a register
                margin = margins[row, 0]
                for lane in range(len(trees)):
                    margin += values[leaves[lane]]
                margins[row, 0] = margin
                continue
            for lane in range(len(trees)):
                first, output = value_index(trees[lane], leaves[lane]), trees[lane].output
                margins[row, output] += values[first]
                for column in range(1, trees[lane].leaf_size):
                    margins[row, output + column] += values[first + column]


@RowLoop
def _write_leaf_ids(
    task: int,
    thread: int,
    rows: Rows,
    ids_out: Ints,
    trees: Records,
    nodes: Records,
    node_ids: Ints,
    categories: CategorySets | None,
) -> None:
    first_row = task * LANES
    leaves = stack_array(LANES, np.uint32)[: len(ids_out) - first_row]
    for index in range(len(trees)):
        find_leaves(trees[index], nodes, categories, rows, first_row, leaves)
        for lane in range(len(leaves)):
            ids_out[first_row + lane, index] = node_ids[leaves[lane]]


@RowLoop
def _credit_paths(
    task: int,
    thread: int,
    rows: Rows,
    credits: Floats,
    trees: Records,
    nodes: Records,
    means: Doubles,
    categories: CategorySets | None,
) -> None:
    positions = stack_array(LANES, np.uint32)
    block = task_rows(task, LANES, len(credits))
    for index in range(len(trees)):
        tree = trees[index]
        for level in range(tree.depth):
            for row in block:
                parent = positions[row - block.start] if level else tree.root
                child = positions[row - block.start] = _step(nodes[parent], categories, rows, row)
                before, after = value_index(tree, parent), value_index(tree, child)
                for column in range(tree.leaf_size):
                    change = means[after + column] - means[before + column]
                    credits[row, tree.output + column, nodes[parent].feature] += change
