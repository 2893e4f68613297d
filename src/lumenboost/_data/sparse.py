"""Sparse features, from any SciPy format. An absent entry is missing; a stored zero is a value."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lumenboost._data.blocks import to_float32
from lumenboost._data.features import DenseFeatures, Features, SparseFeatures, SparseRows
from lumenboost._data.limits import MAX_COLUMNS as MAX_COLUMNS
from lumenboost._data.limits import check_size
from lumenboost._errors import XGBoostError
from lumenboost._runtime.arrays import read_only
from lumenboost._types import Flags, Longs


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
