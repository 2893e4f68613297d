"""Derived columns as JSON: an operation's name and fields, with arrays as little-endian Base64."""

import base64
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lumenboost._model import operations
from lumenboost._model.derived import DerivedColumn

_FLOATS = np.dtype("<f4")
# Each operation's name in a file, and its fields' types.
_LAYOUTS: dict[str, tuple[type, dict[str, Any]]] = {
    "encoding": (operations.Encoding, {"values": _FLOATS}),
    "cross": (operations.Cross, {"keys": np.dtype("<i8"), "values": _FLOATS}),
    "arithmetic": (operations.Arithmetic, {"operator": str, "factor": float}),
    "calendar": (operations.Calendar, {"part": str, "zone": str, "offset": operator.index}),
    "elapsed": (operations.Elapsed, {}),
    "text length": (operations.TextLength, {}),
    "text score": (
        operations.TextScore,
        {"unit": str, "keys": np.dtype("<u4"), "weights": _FLOATS},
    ),
}
_NAMES = {kind: name for name, (kind, _) in _LAYOUTS.items()}


def write_derived(column: DerivedColumn) -> dict[str, Any]:
    name = _NAMES[type(column.operation)]
    stored = {
        "name": column.name,
        "inputs": column.inputs,
        "operation": name,
        "shares": column.shares,
    }
    for field, kind in _LAYOUTS[name][1].items():
        stored[field] = value = getattr(column.operation, field)
        if isinstance(kind, np.dtype):
            stored[field] = base64.b64encode(value.astype(kind).tobytes()).decode()
    return stored


def read_derived(stored: dict[str, Any]) -> DerivedColumn:
    operation, layout = _LAYOUTS[stored["operation"]]
    fields = {field: _read_field(stored[field], kind) for field, kind in layout.items()}
    inputs = tuple(map(operator.index, stored["inputs"]))
    return DerivedColumn(
        str(stored["name"]), inputs, operation(**fields), tuple(map(float, stored["shares"]))
    )


def _read_field(value: Any, kind: Any) -> Any:
    if isinstance(kind, np.dtype):
        return np.frombuffer(base64.b64decode(value, validate=True), kind)
    return kind(value)


def read_encodings(stored: Sequence[dict[str, Any]]) -> tuple[DerivedColumn, ...]:
    """Read the only derived columns of versions 1 and 2, which have no names of their own."""
    return tuple(
        DerivedColumn(
            f"statistic {number}",
            (operator.index(each["column"]),),
            operations.Encoding(np.fromiter(each["values"], np.float32)),
        )
        for number, each in enumerate(stored, 1)
    )
