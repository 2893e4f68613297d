"""Objects that Python and kernels share by pointer.

    class Counter(Struct):
        values: Longs
        size: int

Kernels read every field and may assign to numbers; Python may assign to any, keeping its type. A
field holds a number, a C-contiguous array, None, another Struct, or a tuple of numbers and
arrays. However many there are, a call passes one word; a named tuple is copied out array by array.
"""

import hashlib
import struct
from typing import Any, dataclass_transform

import numpy as np
from numba import typeof
from numba.core import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from lumenboost._runtime.intrinsics import INT64

_WORD = 8
_CODES = {int: "q", np.int64: "q", float: "d", np.float64: "d", bool: "?7x"}  # a word each
_NUMBERS = types.int64, types.float64, types.boolean
_ARRAY_TYPES: dict[tuple[Any, ...], Any] = {}


class StructType(types.Type):
    def __init__(self, instance_class: type, fields: dict[str, tuple[int, Any]]) -> None:
        self.instance_class = instance_class
        self.fields = fields  # name -> (offset in bytes, type)
        digest = hashlib.sha256(repr(fields).encode()).hexdigest()[:16]
        super().__init__(f"{instance_class.__name__}_{digest}")


@dataclass_transform(kw_only_default=True)
class Struct:
    def __init__(self, **values: Any) -> None:
        if values.keys() != type(self).__annotations__.keys():
            raise TypeError(f"{type(self).__name__} was not given exactly its fields.")
        fields, packers, packed = {}, {}, bytearray()
        for name in type(self).__annotations__:
            value = values[name]
            fields[name] = len(packed), _type_of(value)
            if codes := _number_codes(value):
                packers[name] = len(packed), struct.Struct(codes)
            packed += _pack(value)
        vars(self).update(
            {name: value for name, value in values.items() if type(value) not in _CODES},
            _packers=packers,
            _last_packed={},
            _memory=memoryview(packed),
            _address=np.frombuffer(packed, np.uint8).ctypes.data,
            _numba_type_=StructType(type(self), fields),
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
            offset, packed = self._numba_type_.fields[name][0], _pack(value)
            self._memory[offset : offset + len(packed)] = packed
            held[name] = self._last_packed[name] = value
        else:
            raise TypeError(f"{type(self).__name__}.{name} cannot change its type.")
        if name in held:
            held[name] = value


def _type_of(value: Any) -> Any:
    """Numba takes tens of microseconds to type an array, which a small fit would notice."""
    if not isinstance(value, np.ndarray):
        return typeof(value)
    kind = value.dtype, value.ndim, value.flags.c_contiguous, value.flags.writeable
    return _ARRAY_TYPES.get(kind) or _ARRAY_TYPES.setdefault(kind, typeof(value))


def _number_codes(value: Any) -> str:
    """Return how `struct` packs a number or a tuple of numbers, and "" for anything else."""
    codes = [_CODES.get(type(item)) for item in (value if isinstance(value, tuple) else [value])]
    return "" if None in codes else "".join(map(str, codes))


def _shape_of(value: Any) -> Any:
    """As much of a value's type as decides how it is packed; far cheaper than Numba's typeof."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    if isinstance(value, tuple):
        return [_shape_of(item) for item in value]
    return getattr(value, "_numba_type_", None) or _CODES.get(type(value))


def _pack(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise TypeError("A Struct holds only C-contiguous arrays.")
        # As Numba lays out an array: two unused owners, then what NumPy knows of it.
        words = 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
        return struct.pack(f"{len(words)}q", *words)
    if isinstance(value, tuple):
        return b"".join(map(_pack, value))
    if value is None or isinstance(value, Struct):
        return struct.pack("q", getattr(value, "_address", 0))
    return struct.pack(_CODES[type(value)], value)


register_model(StructType)(models.OpaqueModel)


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> Any:
        return owner.fields[name][1] if name in owner.fields else None


def _field(context: Any, builder: Any, owner: StructType, base: Any, name: str) -> tuple[Any, Any]:
    offset, kind = owner.fields[name]
    pointer = builder.gep(base, [INT64(offset)], inbounds=True)
    return builder.bitcast(pointer, context.get_data_type(kind).as_pointer()), kind


@lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, owner: StructType, base: Any, name: str) -> Any:
    pointer, kind = _field(context, builder, owner, base, name)
    if kind in _NUMBERS:
        return context.unpack_value(builder, kind, pointer, align=_WORD)
    # No kernel can change this field. Saying so lets LLVM lift the load out of loops.
    value = builder.load(builder.bitcast(pointer, context.get_value_type(kind).as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_setattr_generic(StructType)
def _write_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    pointer, kind = _field(context, builder, signature.args[0], values[0], name)
    if kind not in _NUMBERS:
        raise TypeError(f"A kernel cannot assign to {name}, which is not a number.")
    value = context.cast(builder, values[1], signature.args[1], kind)
    context.pack_value(builder, kind, value, pointer, align=_WORD)


@unbox(StructType)
def _unbox(owner: StructType, instance: Any, context: Any) -> NativeValue:
    number = context.pyapi.object_getattr_string(instance, "_address")
    address = context.pyapi.long_as_voidptr(number)
    context.pyapi.decref(number)
    return NativeValue(address)
