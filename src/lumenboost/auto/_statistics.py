"""Numbers for categories: how far their labels lie from the mean, and how common they are."""

from typing import NamedTuple

import numpy as np

from lumenboost._types import Doubles, Flags, Floats, Longs
from lumenboost.auto._folds import Blocks

SMOOTHING = 5.0  # imaginary rows at the mean, which each category starts with
_STANDARD_ERRORS = 2.5


class Encoding(NamedTuple):
    """A derived column: a number for each category of an original one, and last for missing."""

    column: int
    values: Floats


def slots_of(codes: Floats, n_categories: int) -> Longs:
    """Return each row's category. Anything else is missing, which comes after them."""
    return np.where((codes >= 0) & (codes < n_categories), codes, n_categories).astype(np.int64)


class Census:
    """How common each category is. It knows no labels, so every block and fold gets the same.

    That also lets trees pick out a category, whose target statistic varies from block to block.
    """

    def __init__(self, slots: Longs, n_slots: int, weights: Floats) -> None:
        self._slots = slots
        self._sizes = np.log1p(np.bincount(slots, weights, n_slots)).astype(np.float32)

    def table(self, known: Flags) -> Floats:
        return self._sizes

    def column(self, teachers: Flags) -> Floats:
        return self._sizes[self._slots]


class Tally:
    """The weights and the weighted labels of one column's categories, summed in each block."""

    def __init__(
        self, slots: Longs, n_slots: int, labels: Doubles, weights: Floats, blocks: Blocks
    ) -> None:
        self._slots, self._block_of_row = slots, blocks.of_row
        cells, shape = blocks.of_row * n_slots + slots, (blocks.count, n_slots)
        self._weights, self._sums = (
            np.bincount(cells, amounts, blocks.count * n_slots).reshape(shape)
            for amounts in (weights, weights * labels)
        )

    def table(self, known: Flags) -> Floats:
        """Return each category's statistic, from the labels of the `known` blocks alone."""
        weights, sums = self._weights[known].sum(axis=0), self._sums[known].sum(axis=0)
        mean = sums.sum() / (weights.sum() or 1)
        return ((sums - mean * weights) / (weights + SMOOTHING)).astype(np.float32)

    def column(self, teachers: Flags) -> Floats:
        """Return each row's statistic, from the blocks that `teachers` gives for its own."""
        tables = np.stack([self.table(known) for known in teachers])
        return tables[self._block_of_row, self._slots]

    def is_informative(self) -> bool:
        """Tell whether different blocks agree about the categories by more than chance."""
        mean = self._sums.sum() / self._weights.sum()
        excess = self._sums - mean * self._weights
        squares = excess**2
        # For each category, the sum over pairs of blocks of their product, and its variance.
        agreement = excess.sum(axis=0) ** 2 - squares.sum(axis=0)
        variance = 2 * (squares.sum(axis=0) ** 2 - (squares**2).sum(axis=0)).clip(0)
        trust = 1 / (self._weights.sum(axis=0) + SMOOTHING)
        noise = np.sqrt((trust**2 * variance).sum())
        return bool((trust * agreement).sum() > _STANDARD_ERRORS * noise > 0)
