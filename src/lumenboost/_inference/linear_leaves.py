"""Margins of trees with linear leaves.

A leaf gives its value plus slope · (x − centre) for each of its terms, in order and in float32. A
value that is missing or infinite stands at the centre, and adds nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.features import Features
from lumenboost._inference.packing import CategorySets, PackedTrees, join, pack_trees
from lumenboost._inference.rows import RowLoop, Rows, check_shapes
from lumenboost._inference.walk import LANES, find_leaves, value_at, walking_cycles
from lumenboost._model.tree import Tree
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.vectors import stack_array
from lumenboost._types import Floats, Ints, Longs, Records

_TERM = np.dtype([("feature", np.uint32), ("centre", np.float32), ("slope", np.float32)])
_CYCLES_PER_TERM = 3


class PackedTerms(NamedTuple):
    """All values of one tree have equally many terms, so that no branch depends on a row."""

    terms: Records  # _TERM[n_nodes, leaf_size, width] for each tree, padded with slopes of 0
    starts: Longs  # of each tree
    widths: Longs
    weights: Floats  # DART's, which scale a whole leaf once it is summed


class LinearTrees:
    """Some trees, of which any may have linear leaves."""

    def __init__(
        self, trees: Sequence[Tree], outputs: Sequence[int], weights: Sequence[float] | None
    ) -> None:
        self.packed = pack_trees(trees, outputs, None)
        self.terms = pack_terms(trees, self.packed, weights)
        self._n_features = max(self.packed.n_features, int(self.terms.terms["feature"].max()) + 1)

    def add(self, features: Features, margins: Floats, n_threads: int) -> None:
        """Add the trees to margins of shape [n_rows, n_outputs] and any strides."""
        check_shapes(features, self._n_features, margins, self.packed.n_outputs)
        n_terms = int(self.terms.widths.sum())
        cycles = walking_cycles(self.packed, features) + _CYCLES_PER_TERM * n_terms
        _add_leaves.run(features, margins, (*self.packed[:4], self.terms), LANES, cycles, n_threads)


def pack_terms(
    trees: Sequence[Tree], packed: PackedTrees, weights: Sequence[float] | None
) -> PackedTerms:
    widths = np.array([_most_terms(tree) for tree in trees], np.int64)
    sizes = widths * np.array([tree.values.size for tree in trees], np.int64)
    scales = np.ones(len(trees), np.float32) if weights is None else np.array(weights, np.float32)
    out = PackedTerms(np.zeros(sizes.sum(), _TERM), sizes.cumsum() - sizes, widths, scales)
    counts = np.array([len(tree.terms) for tree in trees], np.int64)
    positions = np.empty_like(packed.node_ids)
    _pack(
        join([tree.terms for tree in trees]), counts, packed.trees, packed.node_ids, positions, out
    )
    return out


def _most_terms(tree: Tree) -> int:
    owners = tree.terms["leaf"] * tree.values.shape[1] + tree.terms["output"]
    return int(np.bincount(owners).max(initial=0))


@kernel
def _pack(
    sources: Records,
    counts: Longs,
    trees: Records,
    node_ids: Ints,
    positions_out: Ints,
    out: PackedTerms,
) -> None:
    for index in range(len(trees)):
        tree, own, sources = trees[index], sources[: counts[index]], sources[counts[index] :]
        for position in range(tree.stop - tree.root):
            positions_out[node_ids[tree.root + position]] = position
        previous, place = -1, 0
        for i in range(len(own)):
            owner = positions_out[own[i].leaf] * tree.leaf_size + own[i].output
            previous, place = owner, place + 1 if owner == previous else 0
            term = out.terms[out.starts[index] + owner * out.widths[index] + place]
            term.feature, term.centre, term.slope = own[i].feature, own[i].centre, own[i].slope


@inline_kernel
def term_value(slope: np.float32, centre: np.float32, x: np.float32) -> np.float32:
    offset = x - centre
    return slope * (offset if abs(offset) < np.float32(np.inf) else np.float32(0))


@RowLoop
def _add_leaves(
    task: int,
    thread: int,
    rows: Rows,
    margins: Floats,
    trees: Records,
    nodes: Records,
    values: Floats,
    categories: CategorySets | None,
    linear: PackedTerms,
) -> None:
    first_row = task * LANES
    leaves = stack_array(LANES, np.uint32)[: len(margins) - first_row]
    for index in range(len(trees)):
        tree, width, weight = trees[index], linear.widths[index], linear.weights[index]
        own_values, own_terms = values[tree.value_start :], linear.terms[linear.starts[index] :]
        find_leaves(tree, nodes, categories, rows, first_row, leaves)
        for column in range(tree.leaf_size):
            for lane in range(len(leaves)):
                owner, row = (leaves[lane] - tree.root) * tree.leaf_size + column, first_row + lane
                value = own_values[owner]
                for place in range(owner * width, (owner + 1) * width):
                    term = own_terms[place]
                    value += term_value(term.slope, term.centre, value_at(rows, row, term.feature))
                margins[row, tree.output + column] += weight * value
