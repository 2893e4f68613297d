"""Read any table that exports an Arrow stream: through PyArrow, or through Polars without it."""

import ctypes
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from lumenboost._data.columns import Frame
from lumenboost._errors import XGBoostError, warn


def read_frame(data: Any) -> Frame:
    if find_spec("pyarrow") is None:
        return _read_by_polars(data)
    from lumenboost._data.from_arrow import read_stream

    return read_stream(data)


def _read_by_polars(data: Any) -> Frame:
    import polars as pl

    from lumenboost._data import from_polars

    capsule = data.__arrow_c_stream__()  # only once, as a stream may not start again
    dictionaries = _dictionary_columns(capsule)
    try:
        frame = pl.DataFrame(SimpleNamespace(__arrow_c_stream__=lambda *_, **__: capsule))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise XGBoostError(
            f"Install pyarrow to read this {type(data).__name__}. Without it an Arrow stream goes "
            f"through Polars, which says: {error}"
        ) from None
    if lost := [name for name in dictionaries if frame.schema.get(name) != pl.Enum]:
        warn(
            f"Install pyarrow to read these dictionary columns as their declared categories: "
            f"{', '.join(map(repr, lost))}. Without it they count as plain text or numbers."
        )
    return from_polars.read_frame(frame)


class _Schema(ctypes.Structure):
    """`ArrowSchema` of Arrow's C data interface."""


_Schema._fields_ = (
    *((name, ctypes.c_char_p) for name in ("format", "name", "metadata")),
    *((name, ctypes.c_int64) for name in ("flags", "n_children")),
    ("children", ctypes.POINTER(ctypes.POINTER(_Schema))),
    ("dictionary", ctypes.c_void_p),
    ("release", ctypes.CFUNCTYPE(None, ctypes.POINTER(_Schema))),
    ("private_data", ctypes.c_void_p),
)
_GET_SCHEMA = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(_Schema))
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _dictionary_columns(capsule: Any) -> list[str]:
    """Ask the stream itself, since Polars decodes a dictionary of numbers and leaves no trace."""
    stream, schema = _open_capsule(capsule, b"arrow_array_stream"), _Schema()
    get_schema = _GET_SCHEMA.from_address(stream)  # the first field of `ArrowArrayStream`
    if get_schema(stream, schema) != 0:
        return []  # Polars will meet the same fault, and report it
    try:
        fields = (schema.children[index].contents for index in range(schema.n_children))
        return [(field.name or b"").decode() for field in fields if field.dictionary]
    finally:
        schema.release(schema)
