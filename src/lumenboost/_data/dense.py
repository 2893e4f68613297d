"""Dense features: one array, or separate columns."""

import math
from collections.abc import Sequence

import numpy as np

from lumenboost._data.blocks import copy_block, is_column_major, to_float32
from lumenboost._data.features import DenseFeatures
from lumenboost._runtime.arrays import read_only
from lumenboost._types import Flags, Floats

_FLOAT32 = np.dtype(np.float32)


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
        if self.absent is not None:
            return to_float32(view, missing, self.absent[start:stop])
        if view.dtype == _FLOAT32 and missing != missing and view.flags.aligned:
            return view
        if is_column_major(view):
            return copy_block(view.T, missing, self.n_threads).T
        return copy_block(view, missing, self.n_threads)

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


def snapshot(features: DenseFeatures, n_threads: int) -> ArrayFeatures:
    """Return a float32 copy that shares nothing with its source, keeping its layout."""
    if not isinstance(features, ArrayFeatures):
        return ArrayFeatures(features.columns(0, features.n_columns).T, n_threads=n_threads)
    array, missing = features.array, features.missing
    if features.absent is not None:
        copy = to_float32(array, missing, features.absent)
    elif is_column_major(array):
        copy = copy_block(array.T, missing, n_threads).T
    else:
        copy = copy_block(array, missing, n_threads)
    return ArrayFeatures(copy, n_threads=n_threads)


@np.errstate(over="ignore")
def _stack(arrays: Sequence[np.ndarray], length: int) -> Floats:
    out = np.empty((len(arrays), length), dtype=np.float32)
    if arrays:
        np.concatenate(arrays, out=out.reshape(-1), casting="unsafe")
    return out
