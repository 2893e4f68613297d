"""Numba's types for the kinds of argument, and the code that reaches into a `Struct`."""

import hashlib
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
from numba import extending, from_dtype
from numba.core import types
from numba.core.typing.templates import AttributeTemplate

from lumenboost._compiler.pipeline import INT64
from lumenboost._runtime.signatures import ArrayKind, Kind, StructKind, TupleKind

_WORD = 8
_NUMBERS = types.int64, types.float64, types.boolean


@cache
def type_for(kind: Kind) -> Any:
    match kind:
        case ArrayKind(dtype, ndim, is_contiguous):
            return types.Array(from_dtype(dtype), ndim, "C" if is_contiguous else "A")
        case TupleKind(instance_class, items):
            return types.BaseTuple.from_types(list(map(type_for, items)), instance_class)
        case StructKind(instance_class, fields):
            offsets = accumulate((_size_of(field) for _, field in fields), initial=_WORD)
            typed = {
                k: (at, type_for(field)) for (k, field), at in zip(fields, offsets, strict=False)
            }
            return StructType(instance_class, typed)
    return types.none if kind is type(None) else from_dtype(np.dtype(kind))


def _size_of(kind: Kind) -> int:
    """Return the bytes that a field takes in a `Struct`."""
    if isinstance(kind, TupleKind):
        return sum(map(_size_of, kind.items))
    return _WORD * (5 + 2 * kind.ndim if isinstance(kind, ArrayKind) else 1)


class StructType(types.Type):
    def __init__(self, instance_class: type, fields: dict[str, tuple[int, Any]]) -> None:
        self.instance_class = instance_class
        self.fields = fields  # name -> (offset in bytes, type)
        digest = hashlib.sha256(repr(fields).encode()).hexdigest()[:16]
        super().__init__(f"{instance_class.__name__}_{digest}")


extending.register_model(StructType)(extending.models.OpaqueModel)


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> Any:
        return owner.fields[name][1] if name in owner.fields else None


def _field(context: Any, builder: Any, owner: StructType, base: Any, name: str) -> tuple[Any, Any]:
    offset, kind = owner.fields[name]
    pointer = builder.gep(base, [INT64(offset)], inbounds=True)
    return builder.bitcast(pointer, context.get_data_type(kind).as_pointer()), kind


@extending.lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, owner: StructType, base: Any, name: str) -> Any:
    pointer, kind = _field(context, builder, owner, base, name)
    if kind in _NUMBERS:
        return context.unpack_value(builder, kind, pointer, align=_WORD)
    # No kernel can change this field. Saying so lets LLVM lift the load out of loops.
    value = builder.load(builder.bitcast(pointer, context.get_value_type(kind).as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@extending.lower_setattr_generic(StructType)
def _write_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    pointer, kind = _field(context, builder, signature.args[0], values[0], name)
    if kind not in _NUMBERS:
        raise TypeError(f"A kernel cannot assign to {name}, which is not a number.")
    value = context.cast(builder, values[1], signature.args[1], kind)
    context.pack_value(builder, kind, value, pointer, align=_WORD)
