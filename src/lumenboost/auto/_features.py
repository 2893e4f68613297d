"""The columns that trees may learn from: the user's own, and those derived from them.

One that is made from labels differs from fold to fold. It then knows no label of a row that the
fold does not train on, and none that the row's block may not know.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from lumenboost._data.tables.features import dense_rows
from lumenboost._model.derived import as_input
from lumenboost._model.operations import Cross, Encoding, Operation, cross_keys, slots_of
from lumenboost._types import Doubles, Flags, Floats
from lumenboost.auto._folds import Blocks
from lumenboost.auto._problem import Problem

_SMOOTHING = 5.0  # imaginary rows at the mean, which each category starts with
_STANDARD_ERRORS = 2.5


class Feature(ABC):
    name: str
    inputs: Sequence[Feature] = ()
    is_categorical = False  # to the trees

    @abstractmethod
    def values(self, training: Flags) -> Floats:
        """Return a value for every row, as a fold that trains on these rows sees it."""

    @property
    def term(self) -> str:
        """Its name, as a part of another's."""
        return f"({self.name})" if len(self.inputs) > 1 else self.name

    @cached_property
    def is_fixed(self) -> bool:
        """Whether every fold sees the same."""
        return all(each.is_fixed for each in self.inputs)

    @cached_property
    def origins(self) -> frozenset[int]:
        """The user's columns behind it."""
        return frozenset().union(*(each.origins for each in self.inputs))


class Original(Feature):
    def __init__(self, problem: Problem, index: int) -> None:
        self.index, self.name, self.origins = index, problem.name(index), frozenset([index])
        self.is_categorical = bool(problem.schema.is_categorical[index])
        listed = problem.schema.categories[index]
        self.n_categories = 0 if listed is None else len(listed)
        self.is_integer = listed is not None and listed.dtype != object
        self._problem = problem

    def values(self, training: Flags | None = None) -> Floats:
        return dense_rows(self._problem.features)[:, self.index]

    @cached_property
    def raw(self) -> Any:
        """Its `Times` or `Texts`."""
        return as_input(self._problem.raw[self.index], self._problem.schema, self.index)


class Derived(Feature):
    @abstractmethod
    def operation(self) -> Operation:
        """Return what derives it for new rows, from all of the labels."""


class Formula(Derived):
    """An operation that has nothing more to learn."""

    def __init__(self, name: str, operation: Operation, *inputs: Feature) -> None:
        self.name, self._operation, self.inputs = name, operation, inputs
        self._apply: Callable[..., Floats] = operation.apply

    def values(self, training: Flags) -> Floats:
        if self._operation.reads != "numbers":
            return self._from_raw
        return self._apply(*(each.values(training) for each in self.inputs))

    @cached_property
    def _from_raw(self) -> Floats:
        return self._apply(*(cast(Original, each).raw for each in self.inputs))

    def operation(self) -> Operation:
        return self._operation


class Grouping:
    """The rows by the categories or values of one or two fixed features."""

    def __init__(self, problem: Problem, *inputs: Feature) -> None:
        self.inputs, self.name = inputs, " and ".join(each.term for each in inputs)
        columns = [each.values(problem.all_rows) for each in inputs]
        if len(inputs) == 1 and isinstance(inputs[0], Original) and inputs[0].n_categories:
            self._keys, n_listed = None, inputs[0].n_categories
            self.slots = slots_of(columns[0], n_listed)
        else:
            self._keys, self.slots = np.unique(cross_keys(*columns), return_inverse=True)
            n_listed = len(self._keys)
        self.n_slots = n_listed + 1  # the last is for anything else

    def lookup(self, values: np.ndarray) -> Operation:
        """Return the operation that gives each slot's rows its value."""
        values = values.astype(np.float32)
        return Encoding(values) if self._keys is None else Cross(self._keys, values)

    def count(self, weights: Floats) -> Formula:
        """Return how common each row's group is.

        That also lets trees pick out a category, whose target statistic varies from block to block.
        """
        sizes = np.log1p(np.bincount(self.slots, weights, self.n_slots))
        return Formula(f"log count of {self.name}", self.lookup(sizes), *self.inputs)


class GroupMean(Derived):
    """How far a group's mean of some quantity lies from the overall mean, shrunk if it is small."""

    is_fixed = False

    def __init__(
        self, of: str, quantity: np.ndarray, grouping: Grouping, weights: Floats, blocks: Blocks
    ) -> None:
        self.name, self.inputs = f"{of} by {grouping.name}", grouping.inputs
        self._quantity, self._weights = quantity, weights
        self._grouping, self._blocks = grouping, blocks

    def values(self, training: Flags) -> Floats:
        weights, sums = map(self._blocks.visible, self._by_block(self._weights * training))
        return _shrunk(weights, sums).astype(np.float32).ravel()[self._cells()]

    def operation(self) -> Operation:
        totals = (each.sum(axis=0) for each in self._by_block(self._weights))
        return self._grouping.lookup(_shrunk(*totals))

    def is_informative(self) -> bool:
        """Tell whether different blocks agree about the groups by more than chance."""
        weights, sums = self._by_block(self._weights)
        excess = sums - sums.sum() / weights.sum() * weights
        squares = excess**2
        # For each group, the sum over pairs of blocks of their product, and its variance.
        agreement = excess.sum(axis=0) ** 2 - squares.sum(axis=0)
        variance = 2 * (squares.sum(axis=0) ** 2 - (squares**2).sum(axis=0)).clip(0)
        trust = 1 / (weights.sum(axis=0) + _SMOOTHING)
        noise = np.sqrt((trust**2 * variance).sum())
        return bool((trust * agreement).sum() > _STANDARD_ERRORS * noise > 0)

    def _cells(self) -> np.ndarray:
        return self._blocks.of_row * self._grouping.n_slots + self._grouping.slots

    def _by_block(self, weights: Floats) -> list[Doubles]:
        """Return the [blocks, slots] sums of the weights, and of the weighted quantity."""
        cells, shape = self._cells(), (self._blocks.count, self._grouping.n_slots)
        is_known = ~np.isnan(self._quantity)
        amounts = weights * is_known, weights * np.where(is_known, self._quantity, np.float64(0))
        return [np.bincount(cells, each, shape[0] * shape[1]).reshape(shape) for each in amounts]


def _shrunk(weights: Doubles, sums: Doubles) -> Doubles:
    total = weights.sum(axis=-1, keepdims=True)
    mean = sums.sum(axis=-1, keepdims=True) / np.where(total > 0, total, 1)
    return (sums - mean * weights) / (weights + _SMOOTHING)
