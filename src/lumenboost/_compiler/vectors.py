"""The bodies of vector operations. Only the last two name an instruction set, if it is there."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from lumenboost._compiler.intrinsics import Code, Operand, Value, implements
from lumenboost._compiler.pipeline import DATA, INT32, INT64
from lumenboost._runtime import vectors as declared
from lumenboost._runtime.vectors import LANES, TILE_BYTES, VECTOR_BYTES, WINDOW_BYTES

_BYTE = ir.IntType(8)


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


def _as_vector(code: Code, operand: Operand, vector: _Vector) -> Value:
    if isinstance(operand.type, _Vector):
        return operand.value
    item = code.context.cast(code.builder, operand.value, operand.type, vector.item)
    return _spread(code, item, vector.count)


def _spread(code: Code, item: Value, count: int) -> Value:
    blank = ir.Constant(ir.VectorType(item.type, count), None)
    return _lanes(code, code.builder.insert_element(blank, item, INT32(0)), [0] * count)


def _lanes(code: Code, vector: Value, chosen: Sequence[int]) -> Value:
    return code.builder.shuffle_vector(vector, vector, _constants(INT32, chosen))


def _constants(item: Any, values: Sequence[int]) -> Value:
    return ir.Constant(ir.VectorType(item, len(values)), list(values))


def _define_operator(instruction: str, *functions: Any) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return left if isinstance(left, _Vector) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Value:
        left, right = map(Operand, signature.args, values)
        spread = _as_vector(Code(context, builder, left.type), right, left.type)
        return getattr(builder, instruction)(left.value, spread)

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


@implements(declared.load, lambda array, _: _vector_of(array.dtype))
def _load(code: Code, array: Operand, index: Value) -> Value:
    return code.load(array, index, code.context.get_value_type(code.result_type))


@implements(declared.store)
def _store(code: Code, array: Operand, index: Value, value: Operand) -> None:
    code.store(array, index, _as_vector(code, value, _vector_of(array.type.dtype)))


@implements(declared.broadcast, _vector_of)
def _broadcast(code: Code, value: Operand) -> Value:
    return _as_vector(code, value, code.result_type)


@implements(declared.select, lambda *_: _FLOATS)
def _select(code: Code, bits: Value, *choices: Operand) -> Value:
    # Spelt out, since a cast from bits to lanes is slow on processors without mask registers.
    builder, lane_bits = code.builder, _constants(INT32, [1 << lane for lane in range(LANES)])
    spread = _spread(code, builder.zext(bits, INT32), LANES)
    mask = builder.icmp_unsigned("==", builder.and_(spread, lane_bits), lane_bits)
    return builder.select(mask, *(_as_vector(code, choice, _FLOATS) for choice in choices))


@implements(declared.accumulate)
def _accumulate(code: Code, totals: Operand, index: Value, floats: Operand) -> None:
    doubles = ir.VectorType(ir.DoubleType(), LANES)
    widened = code.builder.fpext(floats.value, doubles)
    code.store(totals, index, code.builder.fadd(code.load(totals, index, doubles), widened))


@implements(declared.look_up, lambda *_: _FLOATS)
def _look_up(code: Code, table: Operand, indices: Operand, first: Value) -> Value:
    """Scalar loads beat AVX2's gather."""
    builder, found = code.builder, ir.Constant(code.context.get_value_type(_FLOATS), None)
    index_type = code.context.get_value_type(indices.type.dtype)
    for lane in range(LANES):
        index = code.load(indices, builder.add(first, INT64(lane)), index_type)
        item = code.load(table, builder.zext(index, INT64), ir.FloatType())
        found = builder.insert_element(found, item, INT32(lane))
    return found


def _compare(code: Code, floats: Operand, relation: str, limit: Value) -> Value:
    return code.builder.fcmp_ordered(relation, floats.value, _spread(code, limit, LANES))


@implements(declared.count_at_most)
def _count_at_most(code: Code, floats: Operand, limit: Value) -> Value:
    bits = code.builder.bitcast(_compare(code, floats, "<=", limit), ir.IntType(LANES))
    return code.builder.ctpop(code.builder.zext(bits, INT64))


@implements(declared.count_if_at_least, lambda counts, *_: counts)
def _count_if_at_least(code: Code, counts: Operand, floats: Operand, limit: Value) -> Value:
    ones = code.builder.zext(_compare(code, floats, ">=", limit), counts.value.type)
    return code.builder.add(counts.value, ones)


@implements(declared.bits_at_least)
def _bits_at_least(code: Code, floats: Operand, limit: Value) -> Value:
    return code.builder.bitcast(_compare(code, floats, ">=", limit), ir.IntType(LANES))


@implements(declared.sum_by_halves)
def _sum_by_halves(code: Code, floats: Operand, count: Operand) -> Value:
    vector = code.load(floats, INT64(0), ir.VectorType(ir.FloatType(), count.type.literal_value))
    while half := vector.type.count // 2:
        vector = code.builder.fadd(*(_lanes(code, vector, range(i, i + half)) for i in (0, half)))
    return code.builder.extract_element(vector, INT32(0))


@implements(declared.choose)
def _choose(code: Code, *values: Value) -> Value:
    return code.mark(code.builder.select(*values), "unpredictable")


def _flat_type(_: Any, item: Any) -> Any:
    return types.Array(item.instance_type, 1, "C")


@implements(declared.stack_array, _flat_type)
def _stack_array(code: Code, length: Operand, _: Operand) -> Value:
    item_type = code.context.get_data_type(code.result_type.dtype)
    data = cgutils.alloca_once(code.builder, item_type, length.type.literal_value)
    data.align = VECTOR_BYTES
    return _flat_array(code, data, INT64(length.type.literal_value))


@implements(declared.view_as, _flat_type)
def _view_as(code: Code, array: Operand, _: Operand) -> Value:
    length = code.builder.udiv(code.size(array), INT64(code.result_type.dtype.bitwidth // 8))
    return _flat_array(code, code.field(array, DATA), length)


def _flat_array(code: Code, data: Value, length: Value) -> Value:
    context, builder, array_type = code
    item_type = context.get_data_type(array_type.dtype)
    size = INT64(context.get_abi_sizeof(item_type))
    array = context.make_array(array_type)(context, builder)
    populate_array(
        array, builder.bitcast(data, item_type.as_pointer()), [length], [size], size, None
    )
    return array._getvalue()


# ---- For histograms and partitions ---------------------------------------------------------------

_TILE_ROW = ir.VectorType(_BYTE, TILE_BYTES)
_FLAGS_TO_BITS = 0x0102040810204080  # moves the low bit of each byte into the top byte


def _cell_type(cells: Any, _: Any = None) -> Any:
    return types.int64 if cells.ndim == 1 else _Vector(types.int64, 2 ** (cells.ndim - 1))


def _first_word(code: Code, cells: Operand, index: Value) -> Value:
    return code.builder.mul(index, INT64(2 ** (cells.type.ndim - 1)))


@implements(declared.load_cell, _cell_type)
def _load_cell(code: Code, cells: Operand, index: Value) -> Value:
    kind = code.context.get_value_type(_cell_type(cells.type))
    return code.load(cells, _first_word(code, cells, index), kind)


@implements(declared.store_cell)
def _store_cell(code: Code, cells: Operand, index: Value, cell: Operand) -> None:
    value = code.context.cast(code.builder, cell.value, cell.type, _cell_type(cells.type))
    code.store(cells, _first_word(code, cells, index), value)


@implements(declared.add_to_cell)
def _add_to_cell(code: Code, cells: Operand, index: Value, cell: Operand) -> None:
    total = code.builder.add(_load_cell(code, cells, index), cell.value)
    code.store(cells, _first_word(code, cells, index), total)


@implements(declared.cell_sum, lambda first, _: first)
def _cell_sum(code: Code, first: Operand, second: Operand) -> Value:
    return code.builder.add(first.value, second.value)


@implements(declared.shorten_eight)
def _shorten_eight(
    code: Code, cells: Operand, first: Value, shifts: Operand, *outs: Operand
) -> None:
    builder, pair = code.builder, _constants(INT64, [0, 0])
    held = code.load(cells, _first_word(code, cells, first), ir.VectorType(INT64, 16))
    for part, shift in enumerate(cgutils.unpack_tuple(builder, shifts.value)):
        pair = builder.insert_element(pair, shift, INT32(part))
    shifted = builder.lshr(held, _lanes(code, pair, [0, 1] * 8))
    for part, out in enumerate(outs):
        halves = _lanes(code, shifted, range(part, 16, 2))
        code.store(out, first, builder.trunc(halves, ir.VectorType(INT32, 8)))


@implements(declared.widen_four)
def _widen_four(
    code: Code, narrow: Operand, first: Value, wide: Operand, is_addition: Value
) -> None:
    builder, eight, target = code.builder, ir.VectorType(INT64, 8), _first_word(code, wide, first)
    cells = code.load(narrow, first, ir.VectorType(INT64, 4))
    code.store(narrow, first, _constants(INT64, [0] * 4))
    signs = builder.and_(cells, _constants(INT64, [2**31] * 4))
    borrowed = builder.shl(signs, _constants(INT64, [1] * 4))
    halves = builder.bitcast(builder.add(cells, borrowed), ir.VectorType(INT32, 8))
    sums = builder.sext(_lanes(code, halves, [1, 0, 3, 2, 5, 4, 7, 6]), eight)
    with builder.if_else(is_addition) as (adding, replacing):
        with adding:
            code.store(wide, target, builder.add(code.load(wide, target, eight), sums))
        with replacing:
            code.store(wide, target, sums)


@implements(declared.copy_codes)
def _copy_codes(code: Code, source: Operand, first: Value, codes: Operand, row: Value) -> None:
    code.store(codes, code.builder.mul(row, INT64(TILE_BYTES)), code.load(source, first, _TILE_ROW))


@implements(declared.pick_codes)
def _pick_codes(
    code: Code, source: Operand, first: Value, picks: Operand, codes: Operand, row: Value
) -> None:
    window = code.load(source, first, ir.VectorType(_BYTE, WINDOW_BYTES))
    chosen = code.mark(code.load(picks, INT64(0), _TILE_ROW), "invariant.load")
    shuffle = _shuffle_x86 if code.has_feature("ssse3") else _shuffle_portably
    code.store(codes, code.builder.mul(row, INT64(TILE_BYTES)), shuffle(code, window, chosen))


def _shuffle_portably(code: Code, window: Value, picks: Value) -> Value:
    builder, result = code.builder, ir.Constant(_TILE_ROW, None)
    for lane in map(INT32, range(TILE_BYTES)):
        byte = builder.extract_element(window, builder.extract_element(picks, lane))
        result = builder.insert_element(result, byte, lane)
    return result


def _shuffle_x86(code: Code, window: Value, picks: Value) -> Value:
    """pshufb looks up 16 bytes, and gives zero where an index has its top bit set."""
    results = []
    for first, bias in ((0, 128 - TILE_BYTES), (TILE_BYTES, -TILE_BYTES)):
        half = _lanes(code, window, range(first, first + TILE_BYTES))
        indices = code.builder.add(picks, _constants(_BYTE, [bias] * TILE_BYTES))
        results.append(code.call("llvm.x86.ssse3.pshuf.b.128", _TILE_ROW, half, indices))
    return code.builder.or_(*results)


@implements(declared.can_partition_eight)
def _can_partition_eight(code: Code) -> Value:
    return cgutils.bool_t(code.has_feature("avx2"))


@implements(declared.partition_eight)
def _partition_eight(
    code: Code, rows: Operand, flags: Operand, first: Value, left: Operand, right: Operand, n: Value
) -> Value:
    if not code.has_feature("avx2"):
        return INT64(0)  # never reached
    builder, eight_rows = code.builder, ir.VectorType(INT32, 8)
    held, eight_flags = code.load(rows, first, eight_rows), code.load(flags, first, INT64)
    right_bits = builder.lshr(builder.mul(eight_flags, INT64(_FLAGS_TO_BITS)), INT64(56))
    left_bits = builder.xor(right_bits, INT64(255))
    # For each set of eight flags, the order of lanes that puts the clear ones first.
    lanes = np.argsort(np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint8)
    table = code.context.insert_const_bytes(builder.module, lanes.tobytes(), "clear_first")
    orders = builder.bitcast(table, ir.VectorType(_BYTE, 8).as_pointer())
    for bits, side, end in ((right_bits, left, n), (left_bits, right, builder.sub(first, n))):
        order = builder.zext(builder.load(builder.gep(orders, [bits]), align=1), eight_rows)
        code.store(side, end, code.call("llvm.x86.avx2.permd", eight_rows, held, order))
    return builder.ctpop(left_bits)
