"""Checked access to a decoded model file, in which anything may be absent or of the wrong kind."""

from __future__ import annotations

import reprlib
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lumenboost._errors import XGBoostError
from lumenboost._types import Floats, Longs

T = TypeVar("T")

# Each limit keeps a small file from claiming much memory or stack.
MAX_NESTING = 32  # XGBoost's own layouts go 9 deep
MAX_OUTPUTS = 2**20

_NOUNS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}
_INT32_MAX = 2**31 - 1


class Table(Sequence[Any]):
    """A list of objects with the same members, which can be read for all at once."""

    @abstractmethod
    def counts(self, *path: str) -> Longs | None:
        """Return a member of each, if in all it is a whole number or the text of one."""

    @abstractmethod
    def lengths(self, key: str) -> Longs | None:
        """Return the length of a member of each, if it is an array of numbers."""

    @abstractmethod
    def joined(self, key: str, rows: range) -> NDArray[Any]:
        """Return such arrays, end to end."""


class Sections(Sequence["Section"]):
    """The objects of a list, each looked at only when it is asked for."""

    def __init__(self, items: Sequence[Any], path: str) -> None:
        self.items, self._path = items, path

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return Section(self.items[index], f"{self._path}[{index}]")


class Section:
    """An object of the file, and its path there, which every error names."""

    __slots__ = ("fields", "path")

    def __init__(self, fields: Any, path: str = "") -> None:
        if not isinstance(fields, dict):
            raise XGBoostError(f"{path or 'the top level'} must be an object")
        self.fields: dict[str, Any] = fields
        self.path = path

    def __contains__(self, key: str) -> bool:
        return key in self.fields

    def fault(self, key: str, problem: str) -> XGBoostError:
        return XGBoostError(f"{self._path_of(key)} {problem}")

    def child(self, key: str, default: dict[str, Any] | None = None) -> Section:
        return Section(self._get(key, dict, default), self._path_of(key))

    def children(self, key: str, default: list[Any] | None = None) -> Sections:
        found = self.fields.get(key)
        items = found if isinstance(found, Table) else self._get(key, list, default)
        return Sections(items, self._path_of(key))

    def text(self, key: str, default: str | None = None) -> str:
        return self._get(key, str, default)

    def texts(self, key: str) -> list[str]:
        items = self._get(key, list, [])
        if not all(isinstance(item, str) for item in items):
            raise self.fault(key, "must be a list of strings")
        return items

    def text_fields(self) -> dict[str, str]:
        return {key: self.text(key) for key in self.fields}

    def count(self, key: str, default: int | None = None, most: int = _INT32_MAX) -> int:
        """Read a whole number, which XGBoost writes as text in some places."""
        value = self.fields.get(key, default)
        if value is None:
            raise self.fault(key, "is missing")
        if isinstance(value, str) and value.isdecimal() and len(value) < 20:
            value = int(value)
        if type(value) is not int or not 0 <= value <= most:
            shown = reprlib.repr(value)
            raise self.fault(key, f"must be a whole number from 0 to {most:,}, not {shown}")
        return value

    def integers(self, key: str, length: int | None = None) -> NDArray[Any]:
        """Read an array of whichever integer type and byte order the file has."""
        return self._array(key, length, "iub", "integers")

    def numbers(self, key: str, length: int | None = None) -> NDArray[Any]:
        return self._array(key, length, "fiu", "numbers")

    def finite_floats(self, key: str, length: int | None = None) -> Floats:
        values = to_float32([self.numbers(key, length)])
        if not np.isfinite(values).all():
            raise self.fault(key, "holds a value that is not a finite float32")
        return values

    def floats_in_text(self, key: str) -> Floats:
        """Read a string that holds one number, or a list of them in brackets."""
        entries = self.text(key).strip("[] ").split(",")
        try:
            values = to_float32([np.array([float(entry) for entry in entries])])
        except ValueError:
            raise self.fault(key, "must be a number or a list of numbers") from None
        if not np.isfinite(values).all():
            raise self.fault(key, "must be finite")
        return values

    def _array(self, key: str, length: int | None, kinds: str, noun: str) -> NDArray[Any]:
        values = self.fields.get(key)
        if values is None:
            raise self.fault(key, "is missing")
        if isinstance(values, list) and {*map(type, values)} <= {int, float, bool}:
            values = np.array(values, None if values else np.int64)
        if not isinstance(values, np.ndarray) or values.dtype.kind not in kinds:
            raise self.fault(key, f"must be a list of {noun}")
        if length is not None and len(values) != length:
            raise self.fault(key, f"has {len(values):,} entries, where {length:,} are expected")
        return values

    def _get(self, key: str, kind: type[T], default: T | None) -> T:
        value = self.fields.get(key, default)
        if not isinstance(value, kind):
            raise self.fault(key, f"must be {_NOUNS[kind]}" if key in self else "is missing")
        return value

    def _path_of(self, key: str) -> str:
        return f"{self.path}.{key:.80}" if self.path else key


def to_float32(arrays: list[NDArray[Any]]) -> Floats:
    """Join arrays into a new one. What float32 cannot hold becomes infinite, without a warning."""
    with np.errstate(all="ignore"):
        return np.concatenate(arrays, dtype=np.float32)
