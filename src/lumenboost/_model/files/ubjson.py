"""Universal Binary JSON (https://ubjson.org), with NumPy arrays as its typed arrays.

XGBoost reads only 64-bit lengths and counted arrays, which general encoders do not write.
"""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._model.files.section import MAX_NESTING, Table
from lumenboost._runtime import kernel
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._types import Bytes, Longs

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
_pack_length = struct.Struct(">q").pack
_FEWEST_TABLE_ROWS = 8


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
    """Decode one value. Typed arrays are big-endian views of `data`. A list may be a `Table`."""
    try:
        value, end = _Decoder(data).value(0, 0)
    except (IndexError, struct.error):
        raise XGBoostError(f"it is cut short after {len(data):,} bytes") from None
    if end != len(data):
        raise XGBoostError(f"other data follows the model at byte {end:,}")
    return value


class _Field(NamedTuple):
    path: tuple[str, ...]
    dtype: Any  # of an array's items; _TEXT for a string, and None for an integer
    item_size: int


class _Decoder:
    """Each method takes a position, and returns what it read there and the next position."""

    def __init__(self, data: bytes) -> None:
        self.data = data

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
        first = at
        while data[at] != _CLOSE_ARRAY if length is None else len(items) < length:
            item, at = self.value(at, depth)
            items.append(item)
            may_be_table = len(items) == 1 and (length or 0) >= _FEWEST_TABLE_ROWS
            if may_be_table and (table := _Table.find(self, item, first, length, depth)):
                return table, table.stop
        return items, at + (length is None)

    def members(self, at: int, depth: int) -> tuple[dict[str, Any], int]:
        length, at = self.count(at)
        fields, n_read = {}, 0
        while self.data[at] != _CLOSE_OBJECT if length is None else n_read < length:
            key, at = self.text(at)
            fields[key], at = self.value(at, depth)
            n_read += 1
        return fields, at + (length is None)


# ---- Lists of like objects, such as trees, which Python would decode slowly ----------------------
#
# The first object gives a pattern: the bytes that all must share, and between them their *fields*.
# A kernel matches it against each object. A list that strays from it is decoded as usual.

_INTEGER, _NO_FIELD = 0, -1  # in place of a field's item size
_INT8, _UINT8, _INT16, _INT32 = b"iUIl"
_TEXT = object()


class _Table(Table):
    def __init__(self, decoder: _Decoder, depth: int, fields: list[_Field], found: Longs) -> None:
        self._decoder, self._depth = decoder, depth
        self._starts, self.stop = found[:, 0, 0].tolist(), int(found[-1, -1, 0])
        self._fields: dict[tuple[str, ...], tuple[Any, Any]] = {
            field.path: (field.dtype, found[:, step]) for step, field in enumerate(fields, 1)
        }

    @classmethod
    def find(cls, decoder: _Decoder, first: Any, at: int, length: Any, depth: int) -> Self | None:
        if not isinstance(first, dict):
            return None
        fields, texts = [], [b""]
        for piece in _pattern(first, ()):
            if isinstance(piece, bytes):
                texts[-1] += piece
            else:
                fields.append(piece)
                texts.append(b"")
        shared = b"".join(texts)
        if not fields or length * len(shared) > len(decoder.data) - at:  # so `found` stays small
            return None
        sizes = [*(field.item_size for field in fields), _NO_FIELD]
        steps = np.array([*zip(map(len, texts), sizes, strict=True)], np.int64)
        found = np.empty((length, len(steps) + 1, 2), np.int64)
        data, pattern = (np.frombuffer(each, np.uint8) for each in (decoder.data, shared))
        return (
            cls(decoder, depth, fields, found) if _match(data, at, pattern, steps, found) else None
        )

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        return self._decoder.value(self._starts[index], self._depth)[0]

    def counts(self, *path: str) -> Longs | None:
        dtype, found = self._fields.get(path, (_TEXT, None))
        if found is None or dtype is not _TEXT:
            return found[:, 1] if dtype is None else None
        data = self._decoder.data
        texts = [data[at : at + length] for at, length in found.tolist()]
        are_counts = all(map(bytes.isdigit, texts)) and found[:, 1].max() < 10
        return np.array([*map(int, texts)], np.int64) if are_counts else None

    def lengths(self, key: str) -> Longs | None:
        dtype, found = self._fields.get((key,), (None, None))
        return None if dtype is None or dtype is _TEXT else found[:, 1]

    def joined(self, key: str, rows: range) -> np.ndarray:
        dtype, found = self._fields[key,]
        spans = found[rows.start : rows.stop] * (1, dtype.itemsize)
        joined = np.empty(spans[:, 1].sum(), np.uint8)
        _join(np.frombuffer(self._decoder.data, np.uint8), spans, joined)
        return joined.view(dtype)


@kernel
def _join(data: Bytes, spans: Longs, joined_out: Bytes) -> None:
    end = 0
    for row in range(len(spans)):
        start, size = spans[row, 0], spans[row, 1]
        copy_into(joined_out[end:], data[start : start + size])
        end += size


def _pattern(value: Any, path: tuple[str, ...]) -> Iterator[bytes | _Field]:
    """Yield the pieces of a value, as XGBoost and we write it. Any other counts as an integer."""
    if isinstance(value, dict):
        yield b"{"
        for key, member in value.items():
            yield _sized_key(key)
            yield from _pattern(member, (*path, key))
        yield b"}"
    elif isinstance(value, np.ndarray):
        yield b"[$%c#L" % next(tag for tag, dtype in _DTYPES.items() if dtype == value.dtype)
        yield _Field(path, value.dtype, value.itemsize)
    elif isinstance(value, str):
        yield from (b"SL", _Field(path, _TEXT, 1))
    else:
        yield _Field(path, None, _INTEGER)


@kernel
def _match(data: Bytes, at: int, pattern: Bytes, steps: Longs, found_out: Longs) -> bool:
    """For each object, note where it starts; each field's start, and length or value; and its end.

    A step is the number of shared bytes that come next, and the item size of the field after them.
    """
    for row in range(len(found_out)):
        found_out[row, 0, 0], matched = at, 0
        for step in range(len(steps)):
            n_shared, item_size = steps[step, 0], steps[step, 1]
            if at + n_shared + (item_size == _INTEGER) > len(data):
                return False
            for i in range(n_shared):
                if data[at + i] != pattern[matched + i]:
                    return False
            at, matched, width, number = at + n_shared, matched + n_shared, 8 * (item_size > 0), 0
            if item_size == _INTEGER:
                tag, at = data[at], at + 1
                width = 1 if tag in (_INT8, _UINT8) else 2 if tag == _INT16 else 4
                if width == 4 and tag != _INT32:
                    return False
            # A number with its top bit set is too large for a length, or may be negative.
            if at + width > len(data) or (width and data[at] >= 128 and data[at - 1] != _UINT8):
                return False
            for i in range(width):
                number = number << 8 | data[at + i]
            at += width
            found_out[row, step + 1, 0], found_out[row, step + 1, 1] = at, number
            if item_size > 0:
                if number > (len(data) - at) // item_size:
                    return False
                at += number * item_size
    return True
