"""The feature table as the engine reads it: float32 blocks, converted only when asked for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from lumenboost._types import Floats, Ints, Longs

_SMALL_TABLE = 1 << 22  # cells


class SparseRows(NamedTuple):
    """Compressed rows. Columns ascend within a row, no value is NaN, and absent means missing."""

    row_starts: Longs  # [n_rows + 1], from 0
    columns: Ints
    values: Floats


class Features(ABC):
    """A table of numbers and category codes. Blocks are read-only and C-contiguous."""

    n_rows: int
    n_columns: int


class DenseFeatures(Features):
    """A table with a value in every cell, NaN standing for missing."""

    @abstractmethod
    def rows(self, start: int, stop: int) -> Floats:
        """Return [stop - start, n_columns] values, without a copy where the source allows."""

    @abstractmethod
    def columns(self, start: int, stop: int) -> Floats:
        """Return [stop - start, n_rows] values: a block of columns, transposed."""

    def strided_rows(self, start: int, stop: int) -> Floats:
        """Return the values of `rows` in whichever layout is cheapest. They may be writeable."""
        return self.rows(start, stop)

    def column_blocks(self, fewest: int = 1) -> Iterator[tuple[int, Floats]]:
        """Yield each block's first column, and its `columns`.

        A block is a quarter of a large table: less memory than the binned table will take.
        """
        step = max(fewest, self.n_columns // 4, _SMALL_TABLE // max(self.n_rows, 1))
        for start in range(0, self.n_columns, step):
            yield start, self.columns(start, min(start + step, self.n_columns))


class SparseFeatures(Features):
    """A table that stores only the values that are present."""

    @abstractmethod
    def rows(self, start: int, stop: int) -> SparseRows:
        """Return a run of rows."""
