"""A table that does not fit in memory. It is kept on disk, and looked at a column at a time.

Every column is still seen whole, so its kind, units and categories are those of a small table.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, overload

import numpy as np
import polars as pl

from lumenboost._data.disk.external_memory import CacheFile, CacheFolder
from lumenboost._types import Longs
from lumenboost.cli._console import note
from lumenboost.cli._failures import DataError, UsageError
from lumenboost.cli._tables.table import Batch, Table, concatenate
from lumenboost.core import DataIter

# Estimates of peak memory, on the high side: the program itself; a table in memory, for each byte
# of its cells; and a table on disk, for each row.
_PROGRAM_BYTES = 500 << 20
_COPIES_IN_MEMORY = 5
_BYTES_PER_ROW = 200
_CHUNK_CELLS = 1 << 21


class _StoredColumn:
    """Arrow's format, in pieces, which can be read one by one."""

    def __init__(self) -> None:
        self.pieces: list[tuple[CacheFile, str]] = []

    def read(self, index: int) -> pl.Series:
        file, key = self.pieces[index]
        return pl.read_ipc(file.read()[key].tobytes()).to_series()

    def whole(self) -> pl.Series:
        pieces = [self.read(index).to_frame() for index in range(len(self.pieces))]
        return pl.concat(pieces, how="vertical_relaxed", rechunk=True).to_series()


def _store(folder: CacheFolder, pieces: Sequence[pl.Series]) -> list[tuple[CacheFile, str]]:
    """Write some series to one file, and return where each is."""
    arrays = {}
    for index, piece in enumerate(pieces):
        piece.to_frame().write_ipc(buffer := io.BytesIO())
        arrays[str(index)] = np.frombuffer(buffer.getbuffer(), np.uint8)
    file = CacheFile(folder, "cells", arrays)
    return [(file, key) for key in arrays]


class PagedFrame(DataIter):
    """The little of a Polars frame that training needs. A `DMatrix` reads it as batches."""

    def __init__(
        self,
        folder: CacheFolder,
        columns: dict[str, _StoredColumn],
        starts: Sequence[int],
        rows: Longs | None = None,
    ) -> None:
        super().__init__(folder.path, min_cache_page_bytes=32 << 20)
        self._folder, self._columns, self._starts = folder, columns, starts
        self._rows = rows  # ascending; None for all
        self._position = 0

    @property
    def columns(self) -> list[str]:
        return list(self._columns)

    @property
    def shape(self) -> tuple[int, int]:
        return self._starts[-1] if self._rows is None else len(self._rows), len(self._columns)

    @overload
    def __getitem__(self, key: str) -> pl.Series: ...
    @overload
    def __getitem__(self, key: Longs) -> "PagedFrame": ...
    def __getitem__(self, key: str | Longs) -> Any:
        if isinstance(key, str):
            column = self._columns[key].whole()
            return column if self._rows is None else column[self._rows]
        if (np.diff(key) <= 0).any():
            return self.rebuilt((self[name][key] for name in self._columns), len(key))
        rows = key if self._rows is None else self._rows[key]
        return PagedFrame(self._folder, self._columns, self._starts, rows)

    def to_series(self, index: int) -> pl.Series:
        return self[self.columns[index]]

    def select(self, names: Iterable[str]) -> "PagedFrame":
        columns = {name: self._columns[name] for name in names}
        return PagedFrame(self._folder, columns, self._starts, self._rows)

    def rebuilt(self, columns: Iterable[pl.Series], n_rows: int) -> "PagedFrame":
        """Return a frame of new columns, holding one of them in memory at a time."""
        starts = [*range(0, n_rows, max(_CHUNK_CELLS // len(self._columns), 1)), n_rows]
        stored = {}
        for column in columns:
            stored[column.name] = _StoredColumn()
            pieces = [column[start:stop] for start, stop in pairwise(starts)]
            stored[column.name].pieces = _store(self._folder, pieces)
        return PagedFrame(self._folder, stored, starts)

    def chunks(self) -> Iterator[pl.DataFrame]:
        return map(self._chunk, range(len(self._starts) - 1))

    def _chunk(self, index: int) -> pl.DataFrame:
        chunk = pl.DataFrame([column.read(index) for column in self._columns.values()])
        if self._rows is None:
            return chunk
        first, last = np.searchsorted(self._rows, self._starts[index : index + 2])
        return chunk[self._rows[first:last] - self._starts[index]]

    def reset(self) -> None:
        self._position = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._position == len(self._starts) - 1:
            return False
        input_data(data=self._chunk(self._position))
        self._position += 1
        return True


def read_within(table: Table, memory_limit: int) -> Batch:
    """Read all of a table. If it is too large for the limit, its cells are a `PagedFrame`."""
    if table.is_sparse or table.is_workbook:
        raise UsageError(f"--memory-limit works with Parquet, CSV and TSV, not with {table.name}.")
    held, n_bytes = [], _PROGRAM_BYTES
    for batch in table.batches:
        held.append(batch)
        n_bytes += _COPIES_IN_MEMORY * _size_of(batch.cells) + _BYTES_PER_ROW * len(batch)
        if n_bytes > memory_limit:
            note(f"{table.name} does not fit within --memory-limit, so it is kept on disk.")
            return _spill(table, chain(_drained(held), table.batches), memory_limit)
    return concatenate(held)


def _size_of(cells: pl.DataFrame) -> int:
    """Polars counts the letters of text, and not the 16 bytes that point to them."""
    n_texts = sum(dtype == pl.String for dtype in cells.dtypes)
    return int(cells.estimated_size()) + 16 * n_texts * cells.height


def _drained(batches: list[Batch]) -> Iterator[Batch]:
    while batches:
        yield batches.pop(0)


def _spill(table: Table, batches: Iterator[Batch], memory_limit: int) -> Batch:
    folder, starts, lines = CacheFolder(None), [0], []
    columns = {name: _StoredColumn() for name in table.columns}
    for batch in batches:
        places = _store(folder, [batch.cells[name] for name in columns])
        for column, place in zip(columns.values(), places, strict=True):
            column.pieces.append(place)
        starts.append(starts[-1] + len(batch))
        lines.append(batch.lines)
        if _PROGRAM_BYTES + _BYTES_PER_ROW * starts[-1] > memory_limit:
            raise DataError(
                f"--memory-limit is too low for {table.name}. Even on disk, a table needs "
                f"{_PROGRAM_BYTES >> 20} MiB, and {_BYTES_PER_ROW} bytes for each of its rows, of "
                f"which there are at least {starts[-1]:,}."
            )
    cells: Any = PagedFrame(folder, columns, starts)
    return Batch(cells, pl.concat(lines), is_last=True)
