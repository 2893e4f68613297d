"""Universal Binary JSON (https://ubjson.org), with NumPy arrays as its typed arrays.

XGBoost reads only 64-bit lengths and counted arrays, which general encoders do not write.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._model.limits import MAX_NESTING

_FORMAT_OF_TAG = dict(zip(b"iUIlLdD", "bBhiqfd", strict=True))
_SCALARS = {tag: struct.Struct(">" + code) for tag, code in _FORMAT_OF_TAG.items()}
_DTYPES = {tag: np.dtype(">" + code) for tag, code in _FORMAT_OF_TAG.items()}
_LENGTHS = {tag: _SCALARS[tag] for tag in b"iUIlL"}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY, _TYPE, _COUNT, _STRING, _CHAR = b"{}[]$#SC"

# The format's only unsigned type is the byte; wider ones travel as their signed twins' bits.
_TAG_OF_DTYPE = {
    np.dtype(name): ord(tag)
    for names, tag in [
        ("int8", "i"),
        ("uint8", "U"),
        ("int16 uint16", "I"),
        ("int32 uint32", "l"),
        ("int64 uint64", "L"),
        ("float32", "d"),
    ]
    for name in names.split()
}
_pack_length = struct.Struct(">q").pack


def encode(document: dict[str, Any]) -> bytes:
    """Encode dicts, lists, strings, integers, floats (as float32) and one-dimensional arrays."""
    parts: list[bytes] = []
    _write(document, parts.append)
    return b"".join(parts)


def _write(value: Any, emit: Callable[[bytes], None]) -> None:
    if isinstance(value, np.ndarray):
        tag = _TAG_OF_DTYPE[value.dtype]
        emit(b"[$%c#L%b" % (tag, _pack_length(len(value))))
        emit(value.astype(_DTYPES[tag]).tobytes())
    elif isinstance(value, str):
        emit(b"S" + _sized(value))
    elif isinstance(value, dict):
        emit(b"{")
        for key in sorted(value):
            emit(_sized_key(key))
            _write(value[key], emit)
        emit(b"}")
    elif isinstance(value, list):
        emit(b"[#L" + _pack_length(len(value)))
        for item in value:
            _write(item, emit)
    elif isinstance(value, float):
        emit(struct.pack(">cf", b"d", value))
    elif -128 <= value < 128:
        emit(struct.pack(">cb", b"i", value))
    else:
        emit(b"L" + _pack_length(value))


def _sized(text: str) -> bytes:
    encoded = text.encode(errors="surrogatepass")
    return b"L" + _pack_length(len(encoded)) + encoded


_sized_key = lru_cache(maxsize=128)(_sized)


def decode(data: bytes) -> Any:
    """Decode one value. Typed arrays come back as big-endian views of `data`."""
    try:
        value, end = _read(data, 1, data[0], 0)
    except (IndexError, struct.error):
        raise XGBoostError(f"it is cut short after {len(data):,} bytes") from None
    if end != len(data):
        raise XGBoostError(f"other data follows the model at byte {end:,}")
    return value


# Each reader takes the position after its opening tag, and returns its value and the next position.


def _read(data: bytes, at: int, tag: int, depth: int) -> tuple[Any, int]:
    if tag in (_OPEN_ARRAY, _OPEN_OBJECT):
        if depth == MAX_NESTING:
            raise XGBoostError(f"it is nested more than {MAX_NESTING} levels deep")
        read_container = _read_array if tag == _OPEN_ARRAY else _read_object
        return read_container(data, at, depth + 1)
    if tag == _STRING:
        return _read_text(data, at)
    if (scalar := _SCALARS.get(tag)) is not None:
        return scalar.unpack_from(data, at)[0], at + scalar.size
    if tag in _CONSTANTS:
        return _CONSTANTS[tag], at
    if tag == _CHAR:
        return chr(data[at]), at + 1
    raise XGBoostError(f"byte {at - 1:,} is not a UBJSON type")


def _read_length(data: bytes, at: int, item_size: int) -> tuple[int, int]:
    scalar = _LENGTHS.get(data[at])
    if scalar is None:
        raise XGBoostError(f"byte {at:,} does not start a UBJSON length")
    (length,) = scalar.unpack_from(data, at + 1)
    start = at + 1 + scalar.size
    if not 0 <= length * item_size <= len(data) - start:
        raise XGBoostError(
            f"it is cut short or damaged: byte {at:,} announces {length:,} items,"
            f" and {len(data) - start:,} bytes remain"
        )
    return length, start


def _read_text(data: bytes, at: int) -> tuple[str, int]:
    length, at = _read_length(data, at, 1)
    try:
        return data[at : at + length].decode("utf-8", "surrogatepass"), at + length
    except UnicodeDecodeError:
        raise XGBoostError(f"the text at byte {at:,} is not UTF-8") from None


def _read_array(data: bytes, at: int, depth: int) -> tuple[Any, int]:
    if data[at] == _TYPE:
        dtype = _DTYPES.get(data[at + 1])
        if dtype is None or data[at + 2] != _COUNT:
            raise XGBoostError(f"the typed array at byte {at:,} is not a counted run of numbers")
        length, at = _read_length(data, at + 3, dtype.itemsize)
        return np.frombuffer(data, dtype, length, at), at + length * dtype.itemsize
    length, at = _read_count(data, at)
    items: list[Any] = []
    while data[at] != _CLOSE_ARRAY if length is None else len(items) < length:
        item, at = _read(data, at + 1, data[at], depth)
        items.append(item)
    return items, at + (length is None)


def _read_object(data: bytes, at: int, depth: int) -> tuple[dict[str, Any], int]:
    length, at = _read_count(data, at)
    members, n_read = {}, 0
    while data[at] != _CLOSE_OBJECT if length is None else n_read < length:
        key, at = _read_text(data, at)
        members[key], at = _read(data, at + 1, data[at], depth)
        n_read += 1
    return members, at + (length is None)


def _read_count(data: bytes, at: int) -> tuple[int | None, int]:
    """A container either announces its length or ends with a bracket."""
    return _read_length(data, at + 1, 1) if data[at] == _COUNT else (None, at)
