"""Objects that Python and kernels share by pointer.

    class Counter(Struct):
        values: Longs
        size: int

Kernels read every field and may assign to numbers; Python may assign to any, keeping its type. A
field holds a number, a C-contiguous array, None, another Struct, or a tuple of numbers and
arrays. However many there are, a call passes one word; a named tuple is copied out array by array.
In memory the fields follow one word, which tells the struct's kind.
"""

import struct
from typing import Any, dataclass_transform

import numpy as np

from lumenboost._runtime.signatures import StructKind, kind_of

_CODES = {int: "q", np.int64: "q", float: "d", np.float64: "d", bool: "?7x"}  # a word each
_KINDS: dict[StructKind, StructKind] = {}  # one object for each, whose address stands for it


@dataclass_transform(kw_only_default=True)
class Struct:
    def __init__(self, **values: Any) -> None:
        if values.keys() != type(self).__annotations__.keys():
            raise TypeError(f"{type(self).__name__} was not given exactly its fields.")
        names = type(self).__annotations__
        kind = StructKind(type(self), tuple((k, kind_of(values[k])) for k in names))
        kind = _KINDS.setdefault(kind, kind)
        offsets, packers, packed = {}, {}, bytearray(struct.pack("Q", id(kind)))
        for name in names:
            value = values[name]
            offsets[name] = len(packed)
            if codes := _number_codes(value):
                packers[name] = len(packed), struct.Struct(codes)
            packed += _pack(value)
        vars(self).update(
            {name: value for name, value in values.items() if type(value) not in _CODES},
            _offsets=offsets,
            _packers=packers,
            _last_packed={},
            _memory=memoryview(packed),
            _address=np.frombuffer(packed, np.uint8).ctypes.data,
            _kind=kind,
        )

    def __getattr__(self, name: str) -> Any:
        """Read a number. Kernels may have changed it, so it lives in the shared memory alone."""
        if name not in type(self).__annotations__:
            raise AttributeError(name)
        offset, packer = self._packers[name]
        return packer.unpack_from(self._memory, offset)[0]

    def __setattr__(self, name: str, value: Any) -> None:
        held = vars(self)
        if name in self._packers:
            offset, packer = self._packers[name]
            packer.pack_into(self._memory, offset, *(value if name in held else [value]))
        elif self._last_packed.get(name, self) is value:
            return
        elif _shape_of(value) == _shape_of(held[name]):
            self._last_packed.pop(name, None)  # in case of Ctrl-C halfway
            offset, packed = self._offsets[name], _pack(value)
            self._memory[offset : offset + len(packed)] = packed
            held[name] = self._last_packed[name] = value
        else:
            raise TypeError(f"{type(self).__name__}.{name} cannot change its type.")
        if name in held:
            held[name] = value


def _number_codes(value: Any) -> str:
    """Return how `struct` packs a number or a tuple of numbers, and "" for anything else."""
    codes = [_CODES.get(type(item)) for item in (value if isinstance(value, tuple) else [value])]
    return "" if None in codes else "".join(map(str, codes))


def _shape_of(value: Any) -> Any:
    """As much of a value's kind as decides how it is packed."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    if isinstance(value, tuple):
        return [_shape_of(item) for item in value]
    return getattr(value, "_kind", None) or _CODES.get(type(value))


def _pack(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise TypeError("A Struct holds only C-contiguous arrays.")
        # As kernels lay out an array: two unused owners, then what NumPy knows of it.
        words = 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
        return struct.pack(f"{len(words)}q", *words)
    if isinstance(value, tuple):
        return b"".join(map(_pack, value))
    if value is None or isinstance(value, Struct):
        return struct.pack("q", getattr(value, "_address", 0))
    return struct.pack(_CODES[type(value)], value)
