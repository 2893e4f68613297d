"""The seam between the boosting loop and the ways of growing a tree."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from lumenboost._model.tree import Tree
from lumenboost._params import Params
from lumenboost._runtime import brief_kernel
from lumenboost._runtime.random import derive
from lumenboost._types import Floats, Ints


class TreeKey(NamedTuple):
    """Where a tree stands in the model. With the seed, it decides all of the tree's sampling."""

    round: int
    place: int  # among the trees of its round

    def stream(self, seed: int, purpose: int) -> int:
        """Return the random key of one kind of draw for this tree."""
        return _stream(seed, purpose, self.round, self.place)


@brief_kernel
def _stream(seed: int, purpose: int, round_: int, place: int) -> int:
    return derive(derive(derive(seed, purpose), round_), place)


class Grower(Protocol):
    """Grows trees on the one data set it was made for."""

    def grow(
        self, gradients: Floats, hessians: Floats, margins: Floats, key: TreeKey, params: Params
    ) -> Tree:
        """Fit one tree, and add its leaf values to the margins of all rows, sampled or not.

        The three arrays are [leaf_size, n_rows] and C-contiguous; only `margins` is written.
        Leaves are scaled by learning_rate / num_parallel_tree. `params` may differ between calls.
        """
        ...

    def grow_with_leaves(
        self, gradients: Floats, hessians: Floats, key: TreeKey, params: Params
    ) -> tuple[Tree, Ints]:
        """Fit the tree that `grow` would, and return it with each row's leaf. No margin changes."""
        ...

    def grow_each(
        self,
        gradients: Floats,
        hessians: Floats,
        margins: Floats,
        keys: Sequence[TreeKey],
        params: Params,
    ) -> list[Tree]:
        """Fit a scalar tree to each output, as `grow` would. They may share some of the work."""
        return [
            self.grow(gradients[i : i + 1], hessians[i : i + 1], margins[i : i + 1], key, params)
            for i, key in enumerate(keys)
        ]
