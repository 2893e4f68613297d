"""Dense features: one array, separate columns, or batches of rows."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from lumenboost._data.blocks import copy_block, read_only, to_float32
from lumenboost._data.features import DenseFeatures
from lumenboost._types import Flags, Floats

_ALL = slice(None)
_FLOAT32 = np.dtype(np.float32)


class ArrayFeatures(DenseFeatures):
    """A two-dimensional array of any numeric dtype and layout, which is not copied."""

    __slots__ = ("absent", "array", "missing", "n_columns", "n_rows", "n_threads")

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
        return self._run_of(self.array, self.absent, start, stop)

    def columns(self, start: int, stop: int) -> Floats:
        return self._run_of(
            self.array.T, None if self.absent is None else self.absent.T, start, stop
        )

    def _run_of(self, array: np.ndarray, absent: Flags | None, start: int, stop: int) -> Floats:
        run = array[start:stop]
        if absent is not None:
            run = to_float32(run, self.missing, absent[start:stop])
        elif not (
            run.dtype == _FLOAT32
            and self.missing != self.missing
            and (flags := run.flags).c_contiguous
            and flags.aligned
        ):
            run = copy_block(array, slice(start, stop), _ALL, self.missing, self.n_threads)
        run.setflags(write=False)
        return run


class ColumnFeatures(DenseFeatures):
    """One array for each column, of any numeric dtype, with NaN for missing."""

    def __init__(self, arrays: Sequence[np.ndarray], n_rows: int, n_threads: int = 1) -> None:
        self.n_rows, self.n_columns = n_rows, len(arrays)
        self.arrays = arrays
        self.n_threads = n_threads

    def rows(self, start: int, stop: int) -> Floats:
        stop = min(stop, self.n_rows)
        whole = stop - start == self.n_rows
        pieces = self.arrays if whole else [array[start:stop] for array in self.arrays]
        return ArrayFeatures(_stack(pieces, stop - start), n_threads=self.n_threads).columns(
            0, stop - start
        )

    def columns(self, start: int, stop: int) -> Floats:
        return read_only(_stack(self.arrays[start:stop], self.n_rows))


class StackedFeatures(DenseFeatures):
    """Batches of rows, one below the other."""

    def __init__(self, batches: Sequence[DenseFeatures]) -> None:
        self.batches = batches
        self.starts = [0, *accumulate(batch.n_rows for batch in batches)]
        self.n_rows, self.n_columns = self.starts[-1], batches[0].n_columns

    def rows(self, start: int, stop: int) -> Floats:
        pieces = [
            batch.rows(max(start, first) - first, min(stop, last) - first)
            for batch, (first, last) in zip(self.batches, pairwise(self.starts), strict=True)
            if first < stop and start < last
        ] or [self.batches[0].rows(0, 0)]
        return pieces[0] if len(pieces) == 1 else read_only(np.concatenate(pieces))

    def columns(self, start: int, stop: int) -> Floats:
        out = np.empty((min(stop, self.n_columns) - start, self.n_rows), dtype=np.float32)
        for batch, (first, last) in zip(self.batches, pairwise(self.starts), strict=True):
            out[:, first:last] = batch.columns(start, stop)
        return read_only(out)


def snapshot(features: DenseFeatures, n_threads: int) -> ArrayFeatures:
    """Return a float32 copy that shares nothing with its source, keeping its layout."""
    if not isinstance(features, ArrayFeatures):
        return ArrayFeatures(features.columns(0, features.n_columns).T, n_threads=n_threads)
    array, missing = features.array, features.missing
    if features.absent is not None:
        copy = to_float32(array, missing, features.absent)
    elif abs(array.strides[0]) < abs(array.strides[1]):
        copy = copy_block(array.T, _ALL, _ALL, missing, n_threads).T
    else:
        copy = copy_block(array, _ALL, _ALL, missing, n_threads)
    return ArrayFeatures(copy, n_threads=n_threads)


def _stack(arrays: Sequence[np.ndarray], length: int) -> Floats:
    out = np.empty((len(arrays), length), dtype=np.float32)
    if arrays:
        with np.errstate(over="ignore"):
            np.concatenate(arrays, out=out.reshape(-1), casting="unsafe")
    return out
