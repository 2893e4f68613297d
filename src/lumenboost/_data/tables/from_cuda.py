"""Read a CuPy array, or any other that has `__cuda_array_interface__`, and leave it on its GPU."""

import math
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from lumenboost._data.tables.features import DenseFeatures, Features
from lumenboost._data.tables.schema import check_size
from lumenboost._errors import XGBoostError
from lumenboost._runtime.arrays import read_only
from lumenboost._types import Floats

_RUN_CELLS = 1 << 23  # what is converted at a time


def is_on_device(data: Any) -> bool:
    return hasattr(data, "__cuda_array_interface__")


def _cupy() -> Any:
    try:
        return import_module("cupy")
    except ImportError as error:
        raise ImportError(
            'An array on a GPU needs CuPy: pip install "lumenboost[cuda]".'
        ) from error


def to_host(data: Any) -> np.ndarray:
    return _cupy().asarray(data).get()


def to_device(array: np.ndarray) -> Any:
    return _cupy().asarray(array)


def open_array(data: Any, missing: float) -> "DeviceFeatures":
    array = data if isinstance(data, _cupy().ndarray) else _cupy().asarray(data)
    if array.ndim != 2:
        raise XGBoostError(f"data must be a 2-dimensional matrix, but has shape {array.shape}.")
    if array.dtype.kind not in "fiub":
        raise XGBoostError(f"Unsupported type: data has dtype {array.dtype}.")
    check_size(*array.shape)
    return DeviceFeatures(array, missing)


class DeviceFeatures(DenseFeatures):
    """A CuPy matrix of any numeric type and layout. Only the CPU's methods copy to the host."""

    def __init__(self, array: Any, missing: float = math.nan) -> None:
        self.n_rows, self.n_columns = array.shape
        self.array, self.missing = array, missing

    @staticmethod
    def runs_of(features: Features) -> Iterator[slice]:
        step = max(_RUN_CELLS // max(features.n_columns, 1), 1)
        return (
            slice(at, min(at + step, features.n_rows)) for at in range(0, features.n_rows, step)
        )

    @classmethod
    def joined(cls, parts: Sequence["DeviceFeatures"]) -> "DeviceFeatures":
        """Return a float32 copy of some tables, one below the other."""
        shape = sum(part.n_rows for part in parts), parts[0].n_columns
        with parts[0].array.device:
            table = rest = _cupy().empty(shape, np.float32)
            for part in parts:
                for rows in cls.runs_of(part):
                    rest[rows] = part.block(rows)
                rest = rest[part.n_rows :]
        return cls(table)

    def block(self, rows: slice, columns: slice = slice(None)) -> Any:
        """Return contiguous float32 values on the current device, with NaN for missing."""
        cupy = _cupy()
        values = cupy.asarray(self.array[rows, columns], np.float32, order="C")
        if self.missing != self.missing:
            return values
        with np.errstate(over="ignore"):
            return cupy.where(values == np.float32(self.missing), np.float32(np.nan), values)

    def columns_reaching(self, limit: float) -> list[int]:
        """Return those in which some magnitude is at least `limit`."""
        found = np.zeros(self.n_columns, np.bool_)
        for rows in self.runs_of(self):
            found |= (abs(self.block(rows)) >= np.float32(limit)).any(axis=0).get()
        return np.flatnonzero(found).tolist()

    def rows(self, start: int, stop: int) -> Floats:
        return read_only(self.block(slice(start, stop)).get())

    def columns(self, start: int, stop: int) -> Floats:
        return read_only(self.block(slice(None), slice(start, stop)).T.get(order="C"))
