"""The terms of a linear model, in forms that a tree can hold exactly."""

from typing import Protocol

import numpy as np

from lumenboost._model.tree import NO_CHILD, NODE, Tree
from lumenboost._types import Doubles, Floats

_STEPS = 64
_TAIL = 0.005  # the share of rows at each end that share the outermost step


class Term(Protocol):
    column: int

    def heights(self, values: Floats) -> Doubles:
        """Return the term for each of its column's values. The mean is 0."""
        ...

    def as_tree(self, slope: float, offset: float, row_hessian: float) -> Tree:
        """Return the tree that adds `offset + slope * height`."""
        ...


class Staircase:
    """A numeric column, standardised and rounded to equal steps. Missing stands at the mean."""

    def __init__(self, column: int, values: Floats) -> None:
        self.column = column
        present = np.sort(values[~np.isnan(values)])
        tail = int(_TAIL * len(present))
        present = present.clip(present[tail], present[-1 - tail]).astype(np.float64)
        grid = np.linspace(present[0], present[-1], _STEPS, endpoint=False)
        starts = np.unique(np.searchsorted(present, grid))
        self._counts = np.diff(starts, append=len(present))
        self._thresholds = present[starts[1:]].astype(np.float32)
        means = np.add.reduceat(present, starts) / self._counts
        self._heights = (means - present.mean()) / (present.std() or 1)
        self._missing = int(np.abs(self._heights).argmin())

    def heights(self, values: Floats) -> Doubles:
        steps = np.searchsorted(self._thresholds, values, side="right")
        return self._heights[np.where(np.isnan(values), self._missing, steps)]

    def as_tree(self, slope: float, offset: float, row_hessian: float) -> Tree:
        values, covers = offset + slope * self._heights, row_hessian * self._counts
        tree, boundaries = _balanced_tree(self.column, values, covers)
        is_split = tree.nodes["left"] != NO_CHILD
        tree.nodes["threshold"][is_split] = self._thresholds[boundaries - 1]
        tree.nodes["default_left"][is_split] = self._missing < boundaries
        return tree


class Indicator:
    """Whether a categorical column has one of its values."""

    def __init__(self, column: int, values: Floats, code: int) -> None:
        self.column, self._code = column, code
        self._counts = np.bincount(values == code, minlength=2)
        self._share = self._counts[1] / len(values)

    def heights(self, values: Floats) -> Doubles:
        return (values == self._code) - self._share

    def as_tree(self, slope: float, offset: float, row_hessian: float) -> Tree:
        values = offset + slope * (np.arange(2) - self._share)
        tree, _ = _balanced_tree(self.column, values, row_hessian * self._counts)
        tree.nodes["category_count"][0] = tree.nodes["default_left"][0] = 1
        return tree._replace(categories=np.array([self._code], np.int32))


def terms_of(column: int, values: Floats, is_categorical: bool) -> list[Term]:
    present = values[~np.isnan(values)]
    if not len(present) or present.min() == present.max():
        return []
    if is_categorical:
        return [Indicator(column, values, int(code)) for code in np.unique(present)]
    return [Staircase(column, values)]


def _balanced_tree(column: int, values: Doubles, covers: np.ndarray) -> tuple[Tree, np.ndarray]:
    """Return a tree with these leaves in order, and for each split its first leaf on the right.

    The caller fills in the splits' conditions.
    """
    spans = [(0, len(values))]
    for first, end in spans:  # breadth first: the list grows as it is read
        if end - first > 1:
            spans += (first, (first + end) // 2), ((first + end) // 2, end)
    low, high = np.array(spans).T
    weight_before, sum_before = (np.append(0, each).cumsum() for each in (covers, covers * values))
    node_covers = weight_before[high] - weight_before[low]
    means = (sum_before[high] - sum_before[low]) / node_covers
    is_split, left, nodes = high - low > 1, np.arange(1, len(spans), 2), np.zeros(len(spans), NODE)
    nodes["left"] = nodes["right"] = NO_CHILD
    nodes["left"][is_split], nodes["right"][is_split] = left, left + 1
    nodes["feature"][is_split], nodes["cover"] = column, node_covers
    pull = node_covers[left] * node_covers[left + 1] / node_covers[is_split]
    nodes["gain"][is_split] = pull * (means[left] - means[left + 1]) ** 2
    weights = means.astype(np.float32)[:, None]
    leaves = np.where(is_split[:, None], np.float32(0), weights)
    return Tree(nodes, leaves, weights, np.empty(0, np.int32)), high[left]
