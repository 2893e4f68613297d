"""Runs of trees laid end to end, so that one NumPy call serves many small trees."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lumenboost._errors import XGBoostError
from lumenboost._model.tree import NO_CHILD, NODE, Tree
from lumenboost._types import Flags, Ints, Records

# Large enough to hide the cost of a call, and small enough that the temporaries stay in cache.
_NODES_PER_BATCH = 2**14


def batch_ranges(shapes: Sequence[tuple[int, ...]]) -> Iterator[range]:
    """Given each tree's (nodes, leaf size), yield runs of tree ids that share a leaf size."""
    start = n_nodes = 0
    for index, (size, leaf_size) in enumerate(shapes):
        if n_nodes >= _NODES_PER_BATCH or leaf_size != shapes[start][1]:
            yield range(start, index)
            start, n_nodes = index, 0
        n_nodes += size
    if shapes:
        yield range(start, len(shapes))


def join_nodes(trees: Sequence[Tree]) -> Records:
    # Joined as bytes: NumPy would compare the dtypes, then copy field by field.
    return np.frombuffer(b"".join([tree.nodes.data for tree in trees]), NODE)


class Batch:
    """Where each node of a run of trees lies in the arrays that hold them all."""

    def __init__(self, first_id: int, sizes: Sequence[int]) -> None:
        self.first_id = first_id
        self.starts = np.concatenate([[0], np.cumsum(sizes)])
        # For each node: its tree's first position, its tree's size, and its id within that tree.
        self.offsets = np.repeat(self.starts[:-1], sizes)
        self.sizes = np.repeat(sizes, sizes)
        self.ids = np.arange(len(self.offsets)) - self.offsets

    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.starts.tolist())]

    def parents(self, left: NDArray[Any], right: NDArray[Any]) -> Ints:
        """Return each node's parent within its tree, or -1. The children must be in range."""
        parents = np.full(len(left), -1, np.int32)
        splits = np.flatnonzero(left != NO_CHILD)
        for children in left, right:
            parents[self.offsets[splits] + children[splits]] = self.ids[splits]
        return parents

    def refuse(self, is_bad: Flags, problem: str, shown: NDArray[Any] | None = None) -> None:
        """Raise for the first bad node, if any. Its entry in `shown` fills in `problem`."""
        if is_bad.any():
            position = int(is_bad.argmax())
            tree = self.first_id + int(np.searchsorted(self.starts, position, "right")) - 1
            detail = problem if shown is None else problem.format(shown[position])
            raise XGBoostError(f"node {self.ids[position]} of tree {tree} {detail}")
