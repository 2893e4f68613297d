"""Margins of one row, as a service asks for them: in microseconds, with nothing to convert.

Shallow trees on numbers are laid out as heaps of one depth, so that a step is one comparison:

    node i has children 2i and 2i + 1          1
                                             2   3
    a leaf above the lowest level           4 5 6 7     is copied into all the places below it

The row's values are first written out twice: as they are, and with +inf for missing. A split that
sends missing values right reads the second. Other forests are walked as any few rows are.
"""

from typing import Any

import numpy as np

from lumenboost._inference.packing import PackedTrees
from lumenboost._inference.walk import add_across_trees
from lumenboost._runtime import Struct, brief_kernel, get_team, inline_kernel, kernel, loop_kernel
from lumenboost._runtime.arrays import aligned_zeros
from lumenboost._runtime.vectors import stack_array
from lumenboost._types import Floats, Ints, Records

_NODE = np.dtype([("value", np.uint32), ("threshold", np.float32)])
_VALUE_DTYPES = frozenset(map(np.dtype, (np.float32, np.float64)))
_INDEX_DTYPE = np.dtype(np.int32)

# None of these changes a result.
_MOST_VALUES = 8192  # two for each column in use, on the stack
_MOST_PADDING = 4  # leaves in the heaps, for each node in the trees
_GROUP = 8  # trees that step down together, and hide each other's latency


class Heaps(Struct):
    n_trees: int
    depth: int
    nodes: Records  # _NODE[n_groups, 2^depth × _GROUP]: each place of a group's trees in turn
    leaves: Floats  # likewise
    outputs: Ints
    columns: Ints  # those that are split on, ascending
    slots: Ints  # for each column up to the last of those, its place among them or −1


class SingleRows:
    """Adds some trees to [1, n_outputs] margins. Each method returns whether it could.

    The caller sees to it that the row and the margins are wide enough.
    """

    def __init__(self, packed: PackedTrees) -> None:
        self._heaps, self._walked = _lay_out(packed), packed[:4]

    def add_dense(self, row: np.ndarray, margins: Floats) -> bool:
        """`row` is [1, n_columns], with NaN for missing."""
        if row.dtype not in _VALUE_DTYPES:
            return False
        if self._heaps is None:
            add_across_trees(get_team(1), 1, row, margins, *self._walked)
        else:
            _add_dense(self._heaps, row, margins)
        return True

    def add_sparse(self, row: Any, margins: Floats) -> bool:
        """`row` is one of SciPy's CSR matrices. Any doubt is left to the general path."""
        starts, columns, values = row.indptr, row.indices, row.data
        return (
            self._heaps is not None
            and starts.dtype == columns.dtype == _INDEX_DTYPE
            and values.dtype in _VALUE_DTYPES
            and starts.ndim == columns.ndim == values.ndim == 1
            and _add_sparse(self._heaps, starts, columns, values, row.shape[1], margins)
        )


def _lay_out(packed: PackedTrees) -> Heaps | None:
    trees, depth = packed.trees, int(packed.trees["depth"].max())
    is_lopsided = len(trees) << depth > _MOST_PADDING * len(packed.nodes)
    if is_lopsided or packed.categories is not None or trees["leaf_size"].max() > 1:
        return None
    is_used = np.zeros(max(packed.n_features, 1), np.bool_)
    is_used[packed.nodes["feature"]] = True
    if 2 * len(columns := np.flatnonzero(is_used)) > _MOST_VALUES:
        return None
    shape = -(-len(trees) // _GROUP), _GROUP << depth
    heaps = Heaps(
        n_trees=len(trees),
        depth=depth,
        nodes=aligned_zeros(shape, _NODE),
        leaves=aligned_zeros(shape, np.float32),
        outputs=trees["output"].copy(),
        columns=columns[: packed.n_features].astype(np.int32),
        slots=(np.cumsum(is_used) * is_used - 1).astype(np.int32),
    )
    _fill(trees, packed.nodes, packed.values, np.empty(2 << depth, np.int32), heaps)
    return heaps


@kernel
def _fill(trees: Records, nodes: Records, values: Floats, sources: Ints, heaps_out: Heaps) -> None:
    width = 1 << heaps_out.depth
    for tree in range(len(trees)):
        group, member, sources[1] = tree // _GROUP, tree % _GROUP, trees[tree].root
        for place in range(1, width):
            source, node = nodes[sources[place]], heaps_out.nodes[group, place * _GROUP + member]
            node.value = 2 * heaps_out.slots[source.feature] + (source.flags & 1)
            node.threshold = source.threshold
            is_leaf = source.left < sources[place]
            sources[2 * place], sources[2 * place + 1] = source.left + is_leaf, source.left + 1
        for leaf in range(width):
            heaps_out.leaves[group, leaf * _GROUP + member] = values[sources[width + leaf]]


@inline_kernel
def _set(values_out: Floats, slot: int, value: np.float32) -> None:
    values_out[2 * slot] = value
    values_out[2 * slot + 1] = value if value == value else np.float32(np.inf)


@brief_kernel
def _add_dense(heaps: Heaps, row: np.ndarray, margins: Floats) -> None:
    values, columns = stack_array(_MOST_VALUES, np.float32), heaps.columns
    for slot in range(len(columns)):
        _set(values, slot, np.float32(row[0, columns[slot]]))
    _add_leaves(heaps, values, margins)


@brief_kernel
def _add_sparse(
    heaps: Heaps, starts: Ints, columns: Ints, entries: np.ndarray, n_columns: int, margins: Floats
) -> bool:
    if len(starts) != 2 or starts[0] != 0 or not 0 <= starts[1] <= min(len(columns), len(entries)):
        return False
    values, previous = stack_array(_MOST_VALUES, np.float32), -1
    for slot in range(len(heaps.columns)):
        _set(values, slot, np.float32(np.nan))
    for entry in range(starts[1]):
        column = columns[entry]
        if not previous < column < n_columns:
            return False
        if column < len(heaps.slots) and heaps.slots[column] >= 0:
            _set(values, heaps.slots[column], np.float32(entries[entry]))
        previous = column
    _add_leaves(heaps, values, margins)
    return True


@loop_kernel
def _add_leaves(heaps: Heaps, values: Floats, margins: Floats) -> None:
    places, first_leaf = stack_array(_GROUP, np.int64), _GROUP << heaps.depth
    depth, n_trees, all_nodes = heaps.depth, heaps.n_trees, heaps.nodes
    total = margins[0, 0]
    for group in range(len(all_nodes)):
        nodes, leaves = all_nodes[group], heaps.leaves[group]
        for member in range(_GROUP):
            places[member] = 1
        for _ in range(depth):
            for member in range(_GROUP):
                node = nodes[places[member] * _GROUP + member]
                places[member] += places[member] + (values[node.value] >= node.threshold)
        for member in range(_GROUP):
            tree = group * _GROUP + member
            if tree < n_trees:
                leaf = leaves[places[member] * _GROUP + member - first_leaf]
                if margins.shape[1] == 1:  # the sum can stay in a register
                    margins[0, 0] = total = total + leaf
                else:
                    margins[0, heaps.outputs[tree]] += leaf
