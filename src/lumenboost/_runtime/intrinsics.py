"""Machine operations that Numba does not expose. They can be called only from kernels."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

PORTABLE = os.environ.get("LUMENBOOST_PORTABLE") == "1"

BYTE_POINTER = ir.IntType(8).as_pointer()
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


def has_feature(name: str) -> bool:
    """Whether kernels may use an instruction set, as LLVM names it ("avx2")."""
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    return not PORTABLE and f"+{name}" in features.split(",")


def call_function(builder: Any, name: str, result_type: Any, arguments: Sequence[Any]) -> Any:
    """Emit a call to an LLVM intrinsic or a C function."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), arguments
    )


def item_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, count: int = 1
) -> Any:
    """Emit the address of `count` items at a flat index of a contiguous array."""
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck and count:
        for position in (index, builder.add(index, INT64(count - 1))):
            cgutils.do_boundscheck(context, builder, position, fields.nitems)
    return builder.gep(fields.data, [index], inbounds=bool(count))


def _is_contiguous(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C"


def _prefetcher(locality: int) -> Any:
    @intrinsic
    def fetch(_: Any, array: Any, flat_index: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            pointer = item_pointer(context, builder, array, values[0], values[1], count=0)
            read, data = INT32(0), INT32(1)
            hints = [builder.bitcast(pointer, BYTE_POINTER), read, INT32(locality), data]
            call_function(builder, "llvm.prefetch.p0", ir.VoidType(), hints)

        return types.void(array, types.int64), emit

    return fetch


# Start loading an item into the first-level cache, or the second. Any index is harmless.
prefetch = _prefetcher(locality=3)
prefetch_far = _prefetcher(locality=2)


@intrinsic
def fill_zero(_: Any, array: Any) -> Any:
    """Set a contiguous array to zero."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        fields = context.make_array(array)(context, builder, arguments[0])
        cgutils.memset(builder, fields.data, builder.mul(fields.nitems, fields.itemsize), 0)

    return (types.void(array), emit) if _is_contiguous(array) else None


@intrinsic
def copy_into(_: Any, destination: Any, source: Any) -> Any:
    """Copy all of `source` to the start of `destination`. Both are contiguous; they may overlap."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        to = context.make_array(destination)(context, builder, arguments[0])
        origin = context.make_array(source)(context, builder, arguments[1])
        if context.enable_boundscheck:
            cgutils.do_boundscheck(
                context, builder, origin.nitems, builder.add(to.nitems, INT64(1))
            )
        cgutils.raw_memmove(builder, to.data, origin.data, origin.nitems, origin.itemsize)

    if _is_contiguous(destination) and _is_contiguous(source) and destination.dtype == source.dtype:
        return types.void(destination, source), emit
    return None


def _reinterpretation(source: Any, result: Any) -> Any:
    @intrinsic
    def reinterpret(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(result))

        return result(source), emit

    return reinterpret


float_bits = _reinterpretation(types.float32, types.int32)
bits_float = _reinterpretation(types.int32, types.float32)
double_bits = _reinterpretation(types.float64, types.int64)
bits_double = _reinterpretation(types.int64, types.float64)


@intrinsic
def popcount(_: Any, value: Any) -> Any:
    return value(value), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic
def trailing_zeros(_: Any, value: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return value(value), emit


@intrinsic
def fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c, rounded once, in the type of `a`."""
    return a(a, a, a), lambda _, builder, __, arguments: builder.fma(*arguments)


@intrinsic
def load_word(_: Any, array: Any, byte_index: Any) -> Any:
    """Read four bytes, at any alignment, as a little-endian unsigned number."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = item_pointer(context, builder, array, arguments[0], arguments[1], count=4)
        word = builder.load(builder.bitcast(pointer, INT32.as_pointer()), align=1)
        return builder.zext(builder.bswap(word) if sys.byteorder == "big" else word, INT64)

    return types.int64(array, types.int64), emit
