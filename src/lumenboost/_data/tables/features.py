"""The feature table as the engine reads it: float32 blocks, converted only when asked for.

    DenseFeatures    NaN is missing          ArrayFeatures, ColumnFeatures
    SparseFeatures   an absent entry is      CsrFeatures, from any SciPy format; zero is a value

Either may also be `chunked`: in runs of rows, each fetched when it is read, so that none need stay
in memory. Large arrays are copied and scanned by threads, in tiles. Small ones are left to NumPy,
so that a small job compiles nothing, and so are the dtypes that kernels cannot read.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from lumenboost._data.tables.schema import check_size
from lumenboost._errors import XGBoostError
from lumenboost._runtime import get_team, inline_kernel, parallel
from lumenboost._runtime.arrays import read_only
from lumenboost._types import Flags, Floats, Ints, Longs

_SMALL_TABLE = 1 << 22  # cells


_FLOAT32 = np.dtype(np.float32)


# NumPy handles fewer cells than this in about a millisecond. No constant here changes results.
KERNEL_CELLS = 1 << 18
_TILE_CELLS = 1 << 14
# A transposed tile reads one cache line for each of its columns, and they must stay in L1.
_TRANSPOSED_WIDTH = 256
_KERNEL_DTYPES = frozenset(map(np.dtype, "bBhHiIlLqQfd"))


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


class ArrayFeatures(DenseFeatures):
    """A two-dimensional array of any numeric dtype and layout, which is not copied."""

    def __init__(
        self,
        array: np.ndarray,
        missing: float = math.nan,
        n_threads: int = 1,
        absent: Flags | None = None,
    ) -> None:
        self.n_rows, self.n_columns = array.shape
        self.array = array
        self.missing = missing
        self.n_threads = n_threads
        self.absent = absent

    def rows(self, start: int, stop: int) -> Floats:
        absent = None if self.absent is None else self.absent[start:stop]
        return self._convert(self.array[start:stop], absent)

    def columns(self, start: int, stop: int) -> Floats:
        absent = None if self.absent is None else self.absent.T[start:stop]
        return self._convert(self.array.T[start:stop], absent)

    def strided_rows(self, start: int, stop: int) -> Floats:
        view, missing = self.array[start:stop], self.missing
        absent = None if self.absent is None else self.absent[start:stop]
        if absent is None and view.dtype == _FLOAT32 and missing != missing and view.flags.aligned:
            return view
        return _copy_in_layout(view, missing, absent, self.n_threads)

    def _convert(self, view: np.ndarray, absent: Flags | None) -> Floats:
        missing = self.missing
        if absent is not None:
            view = to_float32(view, missing, absent)
        elif not (
            view.dtype == _FLOAT32
            and missing != missing
            and (flags := view.flags).c_contiguous
            and flags.aligned
        ):
            view = copy_block(view, missing, self.n_threads)
        view.setflags(write=False)
        return view


class ColumnFeatures(DenseFeatures):
    """One array for each column, of any numeric dtype, with NaN for missing."""

    def __init__(self, arrays: Sequence[np.ndarray], n_rows: int, n_threads: int = 1) -> None:
        self.n_rows, self.n_columns = n_rows, len(arrays)
        self.arrays = arrays
        self.n_threads = n_threads

    def rows(self, start: int, stop: int) -> Floats:
        block = self.strided_rows(start, stop)
        if not block.flags.c_contiguous:
            block = copy_block(block, math.nan, self.n_threads)
        return read_only(block)

    def strided_rows(self, start: int, stop: int) -> Floats:
        count = min(stop, self.n_rows) - start
        pieces = self.arrays if count == self.n_rows else [a[start:stop] for a in self.arrays]
        return _stack(pieces, count).T

    def columns(self, start: int, stop: int) -> Floats:
        return read_only(_stack(self.arrays[start:stop], self.n_rows))


def snapshot(features: Features, n_threads: int) -> Features:
    """Return a float32 copy of dense features, in their layout. Sparse ones are ours already."""
    if isinstance(features, ArrayFeatures):
        copy = _copy_in_layout(features.array, features.missing, features.absent, n_threads)
    elif isinstance(features, DenseFeatures):
        copy = features.columns(0, features.n_columns).T
    else:
        return features
    return ArrayFeatures(copy, n_threads=n_threads)


def _copy_in_layout(
    array: np.ndarray, missing: float, absent: Flags | None, n_threads: int
) -> Floats:
    if absent is not None:
        return to_float32(array, missing, absent)
    if _is_column_major(array):
        return copy_block(array.T, missing, n_threads).T
    return copy_block(array, missing, n_threads)


@np.errstate(over="ignore")
def _stack(arrays: Sequence[np.ndarray], length: int) -> Floats:
    out = np.empty((len(arrays), length), dtype=np.float32)
    if arrays:
        np.concatenate(arrays, out=out.reshape(-1), casting="unsafe")
    return out


class CsrFeatures(SparseFeatures):
    """Compressed rows that already keep the promises of `SparseRows`."""

    def __init__(self, table: SparseRows, n_columns: int) -> None:
        self.table = SparseRows(
            read_only(table.row_starts), read_only(table.columns), read_only(table.values)
        )
        self.n_rows, self.n_columns = len(table.row_starts) - 1, n_columns

    def rows(self, start: int, stop: int) -> SparseRows:
        if start == 0 and stop >= self.n_rows:
            return self.table
        starts = self.table.row_starts[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        return SparseRows(
            read_only(starts - starts[0]), self.table.columns[entries], self.table.values[entries]
        )


def from_scipy(matrix: Any, missing: float, copy: bool) -> CsrFeatures:
    """Read a SciPy matrix without changing it. Duplicate entries add up, as they do in SciPy."""
    if matrix.ndim != 2:
        raise XGBoostError(f"data must be a 2-dimensional matrix, but has shape {matrix.shape}.")
    if matrix.dtype.kind not in "fiub":
        raise XGBoostError(f"data holds values of type {matrix.dtype}, which cannot be features.")
    check_size(*matrix.shape)
    # SciPy's conversions trust the indices, and would write out of bounds.
    _check_structure(matrix)
    csr = matrix.tocsr()
    if matrix.format in ("lil", "dok"):
        _check_structure(csr)
    if not _columns_ascend(csr.indptr, csr.indices[: csr.indptr[-1]]):
        csr = csr.copy()  # which also forgets what SciPy had noted about the order
        csr.sum_duplicates()
    count = csr.indptr[-1]
    table = SparseRows(
        csr.indptr.astype(np.int64),
        csr.indices[:count].astype(np.int32, order="C", copy=copy and csr is matrix),
        to_float32(csr.data[:count], missing),
    )
    return CsrFeatures(_keep(table, ~np.isnan(table.values)), matrix.shape[1])


def to_scipy(features: Features) -> Any:
    """Return a new `csr_matrix` of the values that are present."""
    from scipy.sparse import csr_matrix

    starts, columns, values = compress(features)
    shape = (features.n_rows, features.n_columns)
    return csr_matrix((values, columns, starts), shape=shape, copy=True)


def compress(features: Features) -> SparseRows:
    if isinstance(features, SparseFeatures):
        return features.rows(0, features.n_rows)
    assert isinstance(features, DenseFeatures)
    cells = features.rows(0, features.n_rows)
    present = ~np.isnan(cells)
    columns = np.broadcast_to(np.arange(features.n_columns, dtype=np.int32), cells.shape)
    return SparseRows(starts_from_counts(present.sum(axis=1)), columns[present], cells[present])


def stack_sparse(batches: Sequence[Features]) -> CsrFeatures:
    starts, columns, values = zip(*map(compress, batches), strict=True)
    counts = np.concatenate([np.diff(batch_starts) for batch_starts in starts])
    table = SparseRows(starts_from_counts(counts), np.concatenate(columns), np.concatenate(values))
    return CsrFeatures(table, batches[0].n_columns)


def select_rows(features: SparseFeatures, rows: Longs) -> CsrFeatures:
    old_starts, columns, values = compress(features)
    counts = np.diff(old_starts)[rows]
    starts = starts_from_counts(counts)
    entries = np.repeat(old_starts[rows] - starts[:-1], counts) + np.arange(starts[-1])
    return CsrFeatures(SparseRows(starts, columns[entries], values[entries]), features.n_columns)


def select_columns(features: SparseFeatures, positions: Sequence[int]) -> CsrFeatures:
    return from_scipy(to_scipy(features)[:, positions], math.nan, copy=False)


def dense_rows(features: Features) -> Floats:
    """Return [n_rows, n_columns] values in any layout, with NaN for an absent entry."""
    if isinstance(features, DenseFeatures):
        return features.strided_rows(0, features.n_rows)
    starts, columns, values = compress(features)
    rows = np.full((features.n_rows, features.n_columns), np.nan, np.float32)
    rows[np.repeat(np.arange(features.n_rows), np.diff(starts)), columns] = values
    return rows


def with_last_column(features: Features, column: Floats) -> Features:
    """Return a table with one more column, in which nothing is missing."""
    if isinstance(features, DenseFeatures):
        return ArrayFeatures(np.column_stack([dense_rows(features), column]))
    (starts, columns, values), width = compress(features), features.n_columns
    entries = np.insert(columns, starts[1:], width), np.insert(values, starts[1:], column)
    return CsrFeatures(SparseRows(starts + np.arange(len(starts)), *entries), width + 1)


def starts_from_counts(counts: np.ndarray) -> Longs:
    starts = np.zeros(len(counts) + 1, dtype=np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def row_of_entry(starts: np.ndarray, entry: int) -> int:
    return int(np.searchsorted(starts, entry, side="right")) - 1


def _keep(table: SparseRows, kept: Flags) -> SparseRows:
    if kept.all():
        return table
    dropped_before = np.searchsorted(np.flatnonzero(~kept), table.row_starts)
    return SparseRows(table.row_starts - dropped_before, table.columns[kept], table.values[kept])


def _columns_ascend(starts: np.ndarray, columns: np.ndarray) -> bool:
    ascends = np.ones(len(columns) + 1, dtype=np.bool_)
    np.greater(columns[1:], columns[:-1], out=ascends[1:-1])
    ascends[starts] = True
    return bool(ascends.all())


def _check_structure(matrix: Any) -> None:
    n_rows, n_columns = matrix.shape
    if matrix.format == "csr":
        _check_compressed(matrix, n_rows, n_columns, "column")
    elif matrix.format == "csc":
        _check_compressed(matrix, n_columns, n_rows, "row")
    elif matrix.format == "bsr":
        height, width = matrix.blocksize
        _check_compressed(matrix, n_rows // height, n_columns // width, "block column")
    elif matrix.format == "coo":
        if not len(matrix.row) == len(matrix.col) == len(matrix.data):
            raise XGBoostError("The sparse matrix has unequal numbers of indices and values.")
        _check_indices(matrix.row, n_rows, "row")
        _check_indices(matrix.col, n_columns, "column")


def _check_compressed(matrix: Any, n_major: int, n_minor: int, minor: str) -> None:
    starts = matrix.indptr
    if (
        starts.shape != (n_major + 1,)
        or starts[0] != 0
        or starts[-1] > min(len(matrix.indices), len(matrix.data))
        or (starts[1:] < starts[:-1]).any()
    ):
        raise XGBoostError(
            f"The sparse matrix's indptr is out of range: it must hold {n_major + 1} offsets that "
            "start at 0, never fall, and end within its indices and data."
        )
    _check_indices(matrix.indices[: starts[-1]], n_minor, minor)


def _check_indices(indices: np.ndarray, size: int, axis: str) -> None:
    if len(indices) and (indices.min() < 0 or indices.max() >= size):
        entry = int(np.argmax((indices < 0) | (indices >= size)))
        raise XGBoostError(
            f"The sparse matrix has {axis} index {indices[entry]} (stored entry {entry}), which is "
            f"out of range for its {size} {axis}s."
        )


def chunked(
    starts: Sequence[int], n_columns: int, fetch: Callable[[int], Features], is_sparse: bool
) -> Features:
    """Return a table whose rows from starts[i] to starts[i + 1] are `fetch(i)`."""
    return (_SparseChunks if is_sparse else _DenseChunks)(starts, n_columns, fetch)


def stacked(parts: Sequence[Features], is_sparse: bool) -> Features:
    """Return tables one below the other, without reading them."""
    starts = [0, *accumulate(part.n_rows for part in parts)]
    return chunked(starts, parts[0].n_columns, parts.__getitem__, is_sparse)


def slice_rows(features: Features, start: int, stop: int) -> Features:
    """Return some rows as a table of their own."""
    if isinstance(features, SparseFeatures):
        return CsrFeatures(features.rows(start, stop), features.n_columns)
    return ArrayFeatures(cast(DenseFeatures, features).strided_rows(start, stop))


class _Chunks(Features):
    def __init__(
        self, starts: Sequence[int], n_columns: int, fetch: Callable[[int], Features]
    ) -> None:
        self.n_rows, self.n_columns = starts[-1], n_columns
        self._starts, self._fetch = starts, fetch

    def _overlaps(self, start: int, stop: int) -> Iterator[tuple[Any, int, int]]:
        """Yield each chunk that has some of the rows, and which of its own those are."""
        starts, n_chunks = self._starts, len(self._starts) - 1
        first = min(bisect_right(starts, start), n_chunks) - 1
        for index in range(first, max(min(bisect_left(starts, stop), n_chunks), first + 1)):
            low, high = starts[index], starts[index + 1]
            yield self._fetch(index), max(start, low) - low, min(stop, high) - low


class _DenseChunks(_Chunks, DenseFeatures):
    def rows(self, start: int, stop: int) -> Floats:
        return read_only(_joined([part.rows(*own) for part, *own in self._overlaps(start, stop)]))

    def strided_rows(self, start: int, stop: int) -> Floats:
        return _joined([part.strided_rows(*own) for part, *own in self._overlaps(start, stop)])

    def columns(self, start: int, stop: int) -> Floats:
        out = np.empty((min(stop, self.n_columns) - start, self.n_rows), dtype=np.float32)
        for index, (first, last) in enumerate(pairwise(self._starts)):
            out[:, first:last] = cast(DenseFeatures, self._fetch(index)).columns(start, stop)
        return read_only(out)


class _SparseChunks(_Chunks, SparseFeatures):
    def rows(self, start: int, stop: int) -> SparseRows:
        runs = [slice_rows(*overlap) for overlap in self._overlaps(start, stop)]
        return compress(stack_sparse(runs))


def _joined(blocks: list[Floats]) -> Floats:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


@np.errstate(over="ignore")
def to_float32(values: np.ndarray, missing: float, absent: Flags | None = None) -> Floats:
    """Return a C-ordered float32 copy, with NaN for the `missing` value and the `absent` cells."""
    out = values.astype(np.float32, order="C")
    if missing == missing:
        out[out == np.float32(missing)] = np.nan
    if absent is not None:
        out[absent] = np.nan
    return out


def copy_block(block: np.ndarray, missing: float, n_threads: int) -> Floats:
    """Return `to_float32(block, missing)` for a matrix in any layout."""
    if not _suits_kernels(block):
        return to_float32(block, missing)
    out = np.empty(block.shape, dtype=np.float32)
    source, target = (
        (block.reshape(1, -1), out.reshape(1, -1)) if block.flags.c_contiguous else (block, out)
    )
    width = min(source.shape[1], _TRANSPOSED_WIDTH if _is_column_major(source) else _TILE_CELLS)
    sentinel = to_float32(np.array([missing]), math.nan)[0]
    n_tiles = _count_tiles(source, width)
    _copy_tile(get_team(n_threads), n_tiles, read_only(source), width, sentinel, target)
    return out


def reaches(array: np.ndarray, limit: float, n_threads: int) -> bool:
    """Tell whether any magnitude is at least `limit`. NaN is ignored."""
    if array.size == 0:
        return False
    if array.dtype.kind != "f" or not _suits_kernels(array):
        low, high = np.fmin.reduce(array, axis=None), np.fmax.reduce(array, axis=None)
        return float(high) >= limit or float(low) <= -limit
    if array.ndim == 1 or array.flags.forc:
        array = array.reshape(1, -1, order="A")
    elif _is_column_major(array):
        array = array.T
    width = min(array.shape[1], _TILE_CELLS)
    found = np.zeros(_count_tiles(array, width), dtype=np.bool_)
    bound = array.dtype.type(limit)
    _scan_tile(get_team(n_threads), len(found), read_only(array), width, bound, found)
    return bool(found.any())


def _is_column_major(matrix: np.ndarray) -> bool:
    return len(matrix) > 1 and abs(matrix.strides[0]) < abs(matrix.strides[1])


def _suits_kernels(array: np.ndarray) -> bool:
    return array.size >= KERNEL_CELLS and array.dtype in _KERNEL_DTYPES and array.flags.aligned


def _count_tiles(matrix: np.ndarray, width: int) -> int:
    return math.ceil(len(matrix) / (_TILE_CELLS // width)) * math.ceil(matrix.shape[1] / width)


@inline_kernel
def _tile_bounds(tile: int, matrix: np.ndarray, width: int) -> tuple[int, int, int, int]:
    n_rows, n_columns = matrix.shape
    height, across = _TILE_CELLS // width, (n_columns + width - 1) // width
    top, left = tile // across * height, tile % across * width
    return top, min(top + height, n_rows), left, min(left + width, n_columns)


@parallel
def _copy_tile(
    tile: int, thread: int, source: np.ndarray, width: int, missing: np.float32, out: Floats
) -> None:
    top, bottom, left, right = _tile_bounds(tile, source, width)
    for i in range(top, bottom):
        for j in range(left, right):
            value = np.float32(source[i, j])
            out[i, j] = np.float32(np.nan) if value == missing else value


@parallel
def _scan_tile(
    tile: int, thread: int, source: np.ndarray, width: int, limit: float, found_out: Flags
) -> None:
    top, bottom, left, right = _tile_bounds(tile, source, width)
    found = False
    for i in range(top, bottom):
        for j in range(left, right):
            found |= abs(source[i, j]) >= limit
    found_out[tile] = found
