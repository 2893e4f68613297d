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
SET_SHIFT = 32
_ENDS_EXPECTED = 130  # for a split, at the default max_cat_threshold; no result depends on it

# A leaf sends every row to its "right child", which is itself, so a walk can overshoot harmlessly.
_NODE = np.dtype(
    [
        ("feature", np.uint32),
        ("threshold", np.float32),  # values from this up go right; NaN at a categorical split
        ("left", np.int32),
        ("flags", np.int32),  # 2 × the category set (0 for none) + whether missing goes right
    ],
    align=True,
)

_TREE = np.dtype(
    [
        ("root", np.int32),
        ("stop", np.int32),  # one past its last node
        ("value_start", np.int64),
        ("output", np.int32),  # the first that it adds to
        ("leaf_size", np.int32),
        ("depth", np.int32),
        ("weight", np.float32),
    ],
    align=True,
)


class CategorySets(NamedTuple):
    """The codes that go right at each categorical split. Set 0 is empty.

    A split may list nearly all of a column's codes, but leaves out few, so they form few runs.
    """

    bitmaps: NDArray[np.uint32]  # [n_sets, BITMAP_CODES / 32]
    run_ends: Longs  # set << SET_SHIFT | code, ascending: each run's first, and one past its last


class PackedTrees(NamedTuple):
    trees: Records  # _TREE[n_trees]
    nodes: Records  # _NODE[n_nodes]
    values: Floats  # [n_nodes, leaf_size] for each tree, times its weight
    categories: CategorySets | None  # with None, kernels are compiled without that part
    node_ids: Ints  # each node's id in the tree that it came from
    n_features: int  # one more than the highest that is split on
    n_outputs: int
    total_depth: int

    @property
    def splits_per_tree(self) -> Longs:
        return (self.trees["stop"] - self.trees["root"]).astype(np.int64) // 2

    @property
    def run_ends(self) -> Longs:
        return np.empty(0, np.int64) if self.categories is None else self.categories.run_ends

    @property
    def split_positions(self) -> Longs:
        return np.flatnonzero(self.nodes["left"] > np.arange(len(self.nodes)))


def pack_trees(
    trees: Sequence[Tree], outputs: Sequence[int], weights: Sequence[float] | None
) -> PackedTrees:
    """Pack one or more trees."""
    records = np.empty(len(trees), _TREE)
    n_nodes = n_values = n_codes = n_outputs = 0
    for index, tree in enumerate(trees):
        size, leaf_size = tree.values.shape
        weight = 1.0 if weights is None else weights[index]
        records[index] = (n_nodes, 0, n_values, outputs[index], leaf_size, 0, weight)
        n_nodes += size
        n_values += size * leaf_size
        n_codes += len(tree.categories)
        n_outputs = max(n_outputs, outputs[index] + leaf_size)
    sources = join([tree.nodes for tree in trees])
    nodes, node_ids = np.zeros(n_nodes, _NODE), np.zeros(n_nodes, np.int32)
    values = np.zeros(n_values, np.float32)
    n_features, depth = _pack(
        sources, join([tree.values for tree in trees]), records, nodes, values, node_ids
    )
    categories = _pack_categories(trees, sources, records, nodes, node_ids) if n_codes else None
    return PackedTrees(records, nodes, values, categories, node_ids, n_features, n_outputs, depth)


def join(arrays: Sequence[Any]) -> Any:
    """Return contiguous arrays as one, flat and read-only. `np.concatenate` is slow on records."""
    return np.frombuffer(b"".join(arrays), arrays[0].dtype)


@kernel
def _pack(
    sources: Records,
    values: Floats,
    trees: Records,
    nodes_out: Records,
    values_out: Floats,
    node_ids_out: Ints,
) -> tuple[int, int]:
    """Copy each tree breadth first, with `node_ids_out` as the queue."""
    n_features = total_depth = 0
    for index in range(len(trees)):
        tree = trees[index]
        position = tree.root
        stop = level_stop = position + 1
        while position < stop:
            if position == level_stop:
                level_stop = stop
                tree.depth += 1
            original = tree.root + node_ids_out[position]
            source, node = sources[original], nodes_out[position]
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
            position += 1
        tree.stop = stop
        total_depth += tree.depth
    return n_features, total_depth


def _pack_categories(
    trees: Sequence[Tree], sources: Records, records: Records, nodes: Records, node_ids: Ints
) -> CategorySets:
    n_sets = int(np.count_nonzero(sources["category_count"])) + 1
    bitmaps = np.zeros((n_sets, BITMAP_CODES // 32), np.uint32)
    codes = join([tree.categories for tree in trees])
    n_codes = np.array([len(tree.categories) for tree in trees], np.int64)
    arguments = sources, codes, n_codes, records, node_ids, nodes, bitmaps
    run_ends = np.empty(min(2 * len(codes), _ENDS_EXPECTED * n_sets), np.int64)
    if (n_ends := _fill_categories(*arguments, run_ends)) > len(run_ends):
        run_ends = np.empty(n_ends, np.int64)
        _fill_categories(*arguments, run_ends)
    return CategorySets(bitmaps, run_ends[:n_ends])


@kernel
def _fill_categories(
    sources: Records,
    codes: Ints,
    n_codes: Longs,
    trees: Records,
    node_ids: Ints,
    nodes_out: Records,
    bitmaps_out: NDArray[np.uint32],
    run_ends_out: Longs,
) -> int:
    """Return the number of run ends, and write as many of them as there is room for."""
    n_sets = n_ends = first_code = 0
    for index in range(len(trees)):
        tree = trees[index]
        for position in range(tree.root, tree.stop):
            source = sources[tree.root + node_ids[position]]
            if source.left == NO_CHILD or source.category_count == 0:
                continue
            n_sets += 1
            nodes_out[position].threshold = np.nan
            nodes_out[position].flags = 2 * n_sets + (not source.default_left)
            start = first_code + source.category_start
            own = codes[start : start + source.category_count]
            for code in own[:BITMAP_CODES]:
                if code < BITMAP_CODES:
                    bitmaps_out[n_sets, code >> 5] |= 1 << (code & 31)
            first = 0
            while first < len(own):
                stop = _run_stop(own, first)
                if n_ends + 2 <= len(run_ends_out):
                    run_ends_out[n_ends] = n_sets << SET_SHIFT | own[first]
                    run_ends_out[n_ends + 1] = n_sets << SET_SHIFT | own[stop - 1] + 1
                n_ends, first = n_ends + 2, stop
        first_code += n_codes[index]
    return n_ends


@inline_kernel
def _run_stop(codes: Ints, first: int) -> int:
    """Return the position after the run of consecutive codes that starts at `first`."""
    stop = first + 1
    while stop < len(codes) and codes[stop] - codes[stop - 1] <= 1:
        stop += 1
    return stop


@inline_kernel
def value_index(tree: Record, position: int) -> int:
    """Return where a node's values start in `PackedTrees.values`."""
    return tree.value_start + (position - tree.root) * tree.leaf_size
