"""Trees laid end to end in a few flat arrays: the form that every kernel here starts from.

Within a tree, nodes stand breadth first. So a parent comes before its children, a right child
follows its left sibling, and pruned nodes are gone.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lumenboost._model.tree import NO_CHILD, Tree
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._types import Floats, Ints, Longs, Record, Records

CODE_BITS = 24  # category codes are the integers that float32 can count
BITMAP_CODES = 1024  # a split finds smaller codes in a bitmap, and larger ones by bisection

# A leaf sends every row to its "right child", which is itself, so a walk can overshoot harmlessly.
PACKED_NODE = np.dtype(
    [
        ("feature", np.uint32),
        ("threshold", np.float32),  # values from this up go right; NaN at a categorical split
        ("left", np.int32),
        ("flags", np.uint32),  # 2 × the category set (0 for none) + whether missing goes right
    ],
    align=True,
)

PACKED_TREE = np.dtype(
    [
        ("root", np.int64),
        ("stop", np.int64),  # one past its last node
        ("value_start", np.int64),
        ("category_start", np.int64),  # into the categories of all trees, as they came
        ("output", np.int64),  # the first that it adds to
        ("leaf_size", np.int64),
        ("depth", np.int64),
        ("weight", np.float32),
    ],
    align=True,
)


class PackedTrees(NamedTuple):
    trees: Records  # PACKED_TREE[n_trees]
    nodes: Records  # PACKED_NODE[n_nodes]
    values: Floats  # [n_nodes, leaf_size] for each tree, times its weight
    bitmaps: NDArray[np.uint32]  # [n_sets, BITMAP_CODES / 32]; set 0 is empty
    members: Longs  # set << CODE_BITS | code, ascending, for every code that goes right


class Packing(NamedTuple):
    """Packed trees, with what was learnt on the way."""

    packed: PackedTrees
    node_ids: Ints  # each packed node's id in its own tree
    n_features: int  # one more than the highest that is split on
    n_outputs: int
    total_depth: int


_NO_CATEGORIES = np.zeros((1, BITMAP_CODES // 32), np.uint32), np.empty(0, np.int64)


def pack_trees(
    trees: Sequence[Tree], outputs: Sequence[int], weights: Sequence[float] | None
) -> Packing:
    """Pack one or more trees."""
    records = []
    n_nodes = n_values = n_codes = n_outputs = 0
    for index, (tree, output) in enumerate(zip(trees, outputs, strict=True)):
        size, leaf_size = tree.values.shape
        weight = 1.0 if weights is None else weights[index]
        records.append((n_nodes, 0, n_values, n_codes, output, leaf_size, 0, weight))
        n_nodes += size
        n_values += size * leaf_size
        n_codes += len(tree.categories)
        n_outputs = max(n_outputs, output + leaf_size)
    nodes = join([tree.nodes for tree in trees])
    values = join([tree.values for tree in trees])
    categories = join([tree.categories for tree in trees])
    packed = PackedTrees(
        np.array(records, PACKED_TREE),
        np.zeros(n_nodes, PACKED_NODE),
        np.zeros(n_values, np.float32),
        *(_room_for_sets(nodes) if n_codes else _NO_CATEGORIES),
    )
    node_ids = np.zeros(n_nodes, np.int32)
    n_features, total_depth, n_members = _pack(nodes, values, categories, *packed, node_ids)
    if n_members < len(packed.members):
        packed = packed._replace(members=packed.members[:n_members])
    return Packing(packed, node_ids, n_features, n_outputs, total_depth)


def join(arrays: Sequence[Any]) -> Any:
    """Return contiguous arrays as one, flat and read-only. `np.concatenate` is slow on records."""
    return np.frombuffer(b"".join(arrays), arrays[0].dtype)


def _room_for_sets(nodes: Records) -> tuple[NDArray[np.uint32], Longs]:
    counts = nodes["category_count"]
    bitmaps = np.zeros((np.count_nonzero(counts) + 1, BITMAP_CODES // 32), np.uint32)
    return bitmaps, np.empty(counts.sum(dtype=np.int64), np.int64)


@kernel
def _pack(
    nodes: Records,
    values: Floats,
    categories: Ints,
    trees: Records,
    nodes_out: Records,
    values_out: Floats,
    bitmaps_out: NDArray[np.uint32],
    members_out: Longs,
    node_ids_out: Ints,
) -> tuple[int, int, int]:
    """Copy each tree breadth first, with `node_ids_out` as the queue."""
    n_features = total_depth = n_sets = n_members = 0
    for index in range(len(trees)):
        tree = trees[index]
        position = tree.root
        stop = level_stop = position + 1
        while position < stop:
            if position == level_stop:
                level_stop = stop
                tree.depth += 1
            original = tree.root + node_ids_out[position]
            source, node = nodes[original], nodes_out[position]
            if source.left == NO_CHILD:
                node.left, node.threshold, node.flags = position - 1, -np.inf, 1
                to, origin = value_index(tree, position), value_index(tree, original)
                for column in range(tree.leaf_size):
                    values_out[to + column] = tree.weight * values[origin + column]
            else:
                node.feature, node.left, node.flags = source.feature, stop, not source.default_left
                # No value is below NaN, and none is below minus infinity.
                node.threshold = source.threshold if source.threshold >= -np.inf else -np.inf
                node_ids_out[stop], node_ids_out[stop + 1] = source.left, source.right
                stop += 2
                n_features = max(n_features, source.feature + 1)
                if source.category_count:
                    n_sets += 1
                    node.threshold = np.nan
                    node.flags += 2 * n_sets
                for offset in range(source.category_count):
                    code = categories[tree.category_start + source.category_start + offset]
                    members_out[n_members] = n_sets << CODE_BITS | code
                    n_members += 1
                    if code < BITMAP_CODES:
                        bitmaps_out[n_sets, code >> 5] |= 1 << (code & 31)
            position += 1
        tree.stop = stop
        total_depth += tree.depth
    return n_features, total_depth, n_members


@inline_kernel
def value_index(tree: Record, position: int) -> int:
    """Return where a node's values start in `PackedTrees.values`."""
    return tree.value_start + (position - tree.root) * tree.leaf_size


def find_splits(nodes: Records) -> Longs:
    """Return the positions of the nodes that are not leaves."""
    return np.flatnonzero(nodes["left"] > np.arange(len(nodes)))
