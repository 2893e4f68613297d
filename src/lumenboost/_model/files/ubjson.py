"""Universal Binary JSON (https://ubjson.org), with NumPy arrays as its typed arrays.

XGBoost reads only 64-bit lengths and counted arrays, which general encoders do not write.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._model.files.section import MAX_NESTING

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
_TAG_BY_WHOLE_BYTES = b"iIllLLLL"  # the narrowest signed type that holds an integer
_pack_length, _unpack_length = struct.Struct(">q").pack, struct.Struct(">q").unpack_from
_LONGEST_HEAD, _LONGEST_FLAT_OBJECT = 40, 200


def encode(document: dict[str, Any]) -> bytes:
    """Encode dicts, lists, strings, integers, floats (as float32) and one-dimensional arrays."""
    parts: list[bytes] = []
    _write(document, parts.append)
    return b"".join(parts)


def _write(value: Any, emit: Callable[[bytes], None]) -> None:
    if isinstance(value, np.ndarray):
        tag = _TAG_OF_DTYPE[value.dtype]
        emit(b"[$%c#L%b" % (tag, _pack_length(len(value))))
        if len(value):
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
    else:
        tag = _TAG_BY_WHOLE_BYTES[int(max(value, ~value)).bit_length() // 8]
        emit(b"%c%b" % (tag, _SCALARS[tag].pack(value)))


def _sized(text: str) -> bytes:
    encoded = text.encode(errors="surrogatepass")
    return b"L" + _pack_length(len(encoded)) + encoded


_sized_key = lru_cache(maxsize=128)(_sized)


def decode(data: bytes) -> Any:
    """Decode one value. Typed arrays come back as big-endian views of `data`."""
    try:
        value, end = _Decoder(data).value(0, 0)
    except (IndexError, struct.error):
        raise XGBoostError(f"it is cut short after {len(data):,} bytes") from None
    if end != len(data):
        raise XGBoostError(f"other data follows the model at byte {end:,}")
    return value


class _Decoder:
    """Each method takes a position, and returns what it read there and the next position."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        # The bytes from a key up to a typed array's length, and what they were found to mean.
        self.heads: dict[bytes, tuple[str, np.dtype]] = {}
        # Short objects of strings, by their bytes: trees of one size have the same `tree_param`.
        self.flat_objects: dict[bytes, dict[str, Any]] = {}

    def value(self, at: int, depth: int) -> tuple[Any, int]:
        tag, at = self.data[at], at + 1
        if tag == _STRING:
            return self.text(at)
        if (scalar := _SCALARS.get(tag)) is not None:
            return scalar.unpack_from(self.data, at)[0], at + scalar.size
        if tag in (_OPEN_ARRAY, _OPEN_OBJECT):
            if depth == MAX_NESTING:
                raise XGBoostError(f"it is nested more than {MAX_NESTING} levels deep")
            return self.array(at, depth + 1) if tag == _OPEN_ARRAY else self.members(at, depth + 1)
        if tag in _CONSTANTS:
            return _CONSTANTS[tag], at
        if tag == _CHAR:
            return chr(self.data[at]), at + 1
        raise XGBoostError(f"byte {at - 1:,} is not a UBJSON type")

    def length(self, at: int, item_size: int) -> tuple[int, int]:
        data = self.data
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

    def count(self, at: int) -> tuple[int | None, int]:
        """A container either announces its length or ends with a bracket."""
        return self.length(at + 1, 1) if self.data[at] == _COUNT else (None, at)

    def text(self, at: int) -> tuple[str, int]:
        length, at = self.length(at, 1)
        try:
            return self.data[at : at + length].decode("utf-8", "surrogatepass"), at + length
        except UnicodeDecodeError:
            raise XGBoostError(f"the text at byte {at:,} is not UTF-8") from None

    def array(self, at: int, depth: int) -> tuple[Any, int]:
        data = self.data
        if data[at] == _TYPE:
            dtype = _DTYPES.get(data[at + 1])
            if dtype is None or data[at + 2] != _COUNT:
                raise XGBoostError(f"the typed array at byte {at:,} is not a run of numbers")
            n_numbers, at = self.length(at + 3, dtype.itemsize)
            return np.frombuffer(data, dtype, n_numbers, at), at + n_numbers * dtype.itemsize
        length, at = self.count(at)
        items: list[Any] = []
        while data[at] != _CLOSE_ARRAY if length is None else len(items) < length:
            item, at = self.value(at, depth)
            items.append(item)
        return items, at + (length is None)

    def members(self, at: int, depth: int) -> tuple[dict[str, Any], int]:
        data = self.data
        text = data[at : data.find(b"}", at, at + _LONGEST_FLAT_OBJECT) + 1]
        if same := self.flat_objects.get(text):
            return same.copy(), at + len(text)
        stop, (length, at) = at + len(text), self.count(at)
        fields, n_read = {}, 0
        while data[at] != _CLOSE_OBJECT if length is None else n_read < length:
            n_read += 1
            # Nearly every member of a model is one of a few keys and a typed array.
            end = data.find(b"#L", at, at + _LONGEST_HEAD) + 2
            if (known := self.heads.get(head := data[at:end])) and depth < MAX_NESTING:
                (key, dtype), (count,) = known, _unpack_length(data, end)
                if 0 <= (size := count * dtype.itemsize) <= len(data) - end - 8:
                    fields[key], at = np.frombuffer(data, dtype, count, end + 8), end + 8 + size
                    continue
            key, start = self.text(at)
            fields[key], at = self.value(start, depth)
            if end == start + len(b"[$d#L") and isinstance(fields[key], np.ndarray):
                self.heads[head] = key, fields[key].dtype
        at += length is None
        if at == stop and all(isinstance(value, str) for value in fields.values()):
            self.flat_objects[text] = fields
        return fields, at
