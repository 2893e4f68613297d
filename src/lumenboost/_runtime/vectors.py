"""Short vectors and stack arrays for kernels, in LLVM IR that names no instruction set.

A vector is 64 bytes: one AVX-512 register, two of AVX2, or four of NEON. Vectors take the usual
operators, and a scalar on the right-hand side stands for that value in every lane.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from lumenboost._runtime.intrinsics import INT32, INT64, call_function, item_pointer

WORDS = 8  # 64-bit words in a vector
LANES = 16  # floats in a vector
VECTOR_BYTES = 64


class _Vector(types.Type):
    def __init__(self, item: Any, count: int) -> None:
        self.item, self.count = item, count
        super().__init__(f"vector({item}, {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        item = manager.lookup(vector.item).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.count))


_FLOATS = _Vector(types.float32, LANES)


def _vector_of(item: Any) -> _Vector:
    return _Vector(item, 8 * VECTOR_BYTES // item.bitwidth)


def _as_vector(context: Any, builder: Any, value: Any, source: Any, vector: _Vector) -> Any:
    if isinstance(source, _Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), None)
    item = context.cast(builder, value, source, vector.item)
    first_lane = ir.Constant(ir.VectorType(INT32, vector.count), None)
    return builder.shuffle_vector(builder.insert_element(blank, item, INT32(0)), blank, first_lane)


def _pointer(context: Any, builder: Any, array: Any, values: Any, vector: _Vector) -> Any:
    pointer = item_pointer(context, builder, array, values[0], values[1], vector.count)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _flat_array(context: Any, builder: Any, array_type: Any, data: Any, length: Any) -> Any:
    from numba.np.arrayobj import populate_array  # slow to import, and needed only to compile

    item_type = context.get_data_type(array_type.dtype)
    size = INT64(context.get_abi_sizeof(item_type))
    array = context.make_array(array_type)(context, builder)
    items = builder.bitcast(data, item_type.as_pointer())
    populate_array(array, items, [length], [size], size, None)
    return array._getvalue()


def _define_operator(instruction: str, *functions: Any) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return left if isinstance(left, _Vector) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        right = _as_vector(context, builder, values[1], signature.args[1], signature.args[0])
        return getattr(builder, instruction)(values[0], right)

    for function in functions:
        type_callable(function)(lambda _: result_type)
        lower_builtin(function, _Vector, types.Any)(emit)


_define_operator("and_", operator.and_)
_define_operator("or_", operator.or_, operator.ior)
_define_operator("xor", operator.xor, operator.ixor)
_define_operator("shl", operator.lshift)
_define_operator("lshr", operator.rshift)
_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fmul", operator.mul)


@intrinsic
def load(_: Any, array: Any, flat_index: Any) -> Any:
    """Return the 64 bytes at an index of a contiguous array."""
    vector = _vector_of(array.dtype)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, values, vector), align=4)

    return vector(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, flat_index: Any, value: Any) -> Any:
    vector = _vector_of(array.dtype)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        stored = _as_vector(context, builder, values[2], value, vector)
        builder.store(stored, _pointer(context, builder, array, values, vector), align=4)

    return types.void(array, types.int64, value), emit


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    item = types.unliteral(value)
    vector = _vector_of(item)
    return vector(item), lambda context, builder, _, values: _as_vector(
        context, builder, values[0], item, vector
    )


@intrinsic
def select(_: Any, bits: Any, if_set: Any, if_clear: Any) -> Any:
    """Choose each float lane by the matching bit of a 16-bit integer."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        # Spelt out, since a cast from bits to lanes is slow on processors without mask registers.
        integers = _Vector(types.uint32, LANES)
        lane_type = context.get_value_type(integers)
        lane_bits = ir.Constant(lane_type, [1 << lane for lane in range(LANES)])
        spread = _as_vector(context, builder, values[0], types.uint16, integers)
        mask = builder.icmp_unsigned("==", builder.and_(spread, lane_bits), lane_bits)
        choices = zip(values[1:], (if_set, if_clear), strict=True)
        return builder.select(mask, *(_as_vector(context, builder, *c, _FLOATS) for c in choices))

    return _FLOATS(types.uint16, if_set, if_clear), emit


@intrinsic
def accumulate(_: Any, totals: Any, flat_index: Any, floats: Any) -> Any:
    """Add a vector of floats to as many doubles."""
    doubles = _Vector(types.float64, LANES)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = _pointer(context, builder, totals, values, doubles)
        widened = builder.fpext(values[2], context.get_value_type(doubles))
        builder.store(builder.fadd(builder.load(pointer, align=8), widened), pointer, align=8)

    return types.void(totals, types.int64, _FLOATS), emit


@intrinsic
def look_up(_: Any, table: Any, indices: Any, flat_index: Any) -> Any:
    """Return the floats of `table` at 16 consecutive `indices`. Scalar loads beat AVX2's gather."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        found = ir.Constant(context.get_value_type(_FLOATS), None)
        first = item_pointer(context, builder, indices, values[1], values[2], LANES)
        for lane in range(LANES):
            index = builder.zext(builder.load(builder.gep(first, [INT64(lane)])), INT64)
            item = builder.load(item_pointer(context, builder, table, values[0], index))
            found = builder.insert_element(found, item, INT32(lane))
        return found

    return _FLOATS(table, indices, types.int64), emit


@intrinsic
def count_at_most(_: Any, floats: Any, limit: Any) -> Any:
    """Count the lanes that are at most `limit`. NaN on either side does not count."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        limits = _as_vector(context, builder, values[1], types.float32, _FLOATS)
        bits = builder.bitcast(builder.fcmp_ordered("<=", values[0], limits), ir.IntType(LANES))
        return call_function(builder, "llvm.ctpop.i64", INT64, [builder.zext(bits, INT64)])

    return types.int64(_FLOATS, types.float32), emit


@intrinsic
def count_if_at_least(_: Any, counts: Any, floats: Any, limit: Any) -> Any:
    """Add 1 to the counts in the lanes where `floats` is at least `limit`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        limits = _as_vector(context, builder, values[2], types.float32, _FLOATS)
        reached = builder.fcmp_ordered(">=", values[1], limits)
        return builder.add(values[0], builder.zext(reached, values[0].type))

    return counts(counts, _FLOATS, types.float32), emit


@intrinsic
def bits_at_least(_: Any, floats: Any, limit: Any) -> Any:
    """Return a bit for each lane: whether it is at least `limit`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        limits = _as_vector(context, builder, values[1], types.float32, _FLOATS)
        return builder.bitcast(builder.fcmp_ordered(">=", values[0], limits), ir.IntType(LANES))

    return types.uint16(_FLOATS, types.float32), emit


@intrinsic
def choose(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between integers without a branch, which LLVM would otherwise put back."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


@intrinsic(prefer_literal=True)
def stack_array(_: Any, length: Any, item: Any) -> Any:
    """Return an uninitialised array of constant length, which lives until the kernel returns."""
    if not isinstance(length, types.IntegerLiteral):
        return None
    array_type = types.Array(item.instance_type, 1, "C")

    def emit(context: Any, builder: Any, _: Any, __: Any) -> Any:
        item_type = context.get_data_type(array_type.dtype)
        data = cgutils.alloca_once(builder, item_type, length.literal_value)
        data.align = VECTOR_BYTES
        return _flat_array(context, builder, array_type, data, INT64(length.literal_value))

    return array_type(length, item), emit


@intrinsic
def view_as(_: Any, array: Any, item: Any) -> Any:
    """Return the bytes of a contiguous array as a flat array of another type."""
    array_type = types.Array(item.instance_type, 1, "C")

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        n_bytes = builder.mul(source.nitems, source.itemsize)
        length = builder.udiv(n_bytes, INT64(array_type.dtype.bitwidth // 8))
        return _flat_array(context, builder, array_type, source.data, length)

    return array_type(array, item), emit
