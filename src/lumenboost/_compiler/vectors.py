"""The bodies of vector operations. A few use a processor's own instructions, where it can."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from lumenboost._compiler.intrinsics import Intrinsics, Operand, Value, returns
from lumenboost._compiler.pipeline import DATA, INT32, INT64
from lumenboost._runtime.vectors import LANES, TILE_BYTES, VECTOR_BYTES, WINDOW_BYTES, WORDS

_BYTE = ir.IntType(8)
_TILE_ROW = ir.VectorType(_BYTE, TILE_BYTES)
_FLAGS_TO_BITS = 0x0102040810204080  # moves the low bit of each byte into the top byte


class _Vector(types.Type):
    def __init__(self, item: Any, count: int) -> None:
        self.item, self.count = item, count
        super().__init__(f"vector({item}, {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        item = manager.lookup(vector.item).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.count))


_FLOATS, _WORDS = _Vector(types.float32, LANES), _Vector(types.int64, WORDS)


def _vector_of(item: Any) -> _Vector:
    return _Vector(item, 8 * VECTOR_BYTES // item.bitwidth)


def _constants(item: Any, values: Sequence[int]) -> Value:
    return ir.Constant(ir.VectorType(item, len(values)), list(values))


def _flat_type(_: Any, item: Any) -> Any:
    return types.Array(item.instance_type, 1, "C")


def _cell_type(cells: Any, _: Any = None) -> Any:
    return types.int64 if cells.ndim == 1 else _Vector(types.int64, 2 ** (cells.ndim - 1))


class Vectors(Intrinsics):
    def _as_vector(self, operand: Operand, vector: _Vector) -> Value:
        if isinstance(operand.type, _Vector):
            return operand.value
        item = self.context.cast(self.builder, operand.value, operand.type, vector.item)
        return self._spread(item, vector.count)

    def _spread(self, item: Value, count: int) -> Value:
        blank = ir.Constant(ir.VectorType(item.type, count), None)
        return self._lanes(self.builder.insert_element(blank, item, INT32(0)), [0] * count)

    def _lanes(self, vector: Value, chosen: Sequence[int]) -> Value:
        return self.builder.shuffle_vector(vector, vector, _constants(INT32, chosen))

    @returns(lambda array, _: _vector_of(array.dtype))
    def load(self, array: Operand, index: Value) -> Value:
        return self.read(array, index, self.context.get_value_type(self.result_type))

    def store(self, array: Operand, index: Value, value: Operand) -> None:
        self.write(array, index, self._as_vector(value, _vector_of(array.type.dtype)))

    @returns(_vector_of)
    def broadcast(self, value: Operand) -> Value:
        return self._as_vector(value, self.result_type)

    @returns(lambda *_: _FLOATS)
    def select(self, bits: Value, *choices: Operand) -> Value:
        # Spelt out, since a cast from bits to lanes is slow on processors without mask registers.
        builder, lane_bits = self.builder, _constants(INT32, [1 << lane for lane in range(LANES)])
        spread = self._spread(builder.zext(bits, INT32), LANES)
        mask = builder.icmp_unsigned("==", builder.and_(spread, lane_bits), lane_bits)
        return builder.select(mask, *(self._as_vector(choice, _FLOATS) for choice in choices))

    def accumulate(self, totals: Operand, index: Value, floats: Operand) -> None:
        doubles = ir.VectorType(ir.DoubleType(), LANES)
        widened = self.builder.fpext(floats.value, doubles)
        self.write(totals, index, self.builder.fadd(self.read(totals, index, doubles), widened))

    @returns(lambda *_: _FLOATS)
    def look_up(self, table: Operand, indices: Operand, first: Value) -> Value:
        """Scalar loads beat AVX2's gather."""
        builder, found = self.builder, ir.Constant(self.context.get_value_type(_FLOATS), None)
        index_type = self.context.get_value_type(indices.type.dtype)
        for lane in range(LANES):
            index = self.read(indices, builder.add(first, INT64(lane)), index_type)
            item = self.read(table, builder.zext(index, INT64), ir.FloatType())
            found = builder.insert_element(found, item, INT32(lane))
        return found

    @returns(lambda *_: _FLOATS)
    def look_up_among(
        self, count: Operand, table: Operand, indices: Operand, first: Value
    ) -> Value:
        builder, floats = self.builder, self.context.get_value_type(_FLOATS)
        result = cgutils.alloca_once(builder, floats)
        with builder.if_else(self.has_feature("avx512")) as (by_permuting, by_loading):
            with by_permuting:
                narrow = ir.VectorType(self.context.get_value_type(indices.type.dtype), LANES)
                lanes = builder.zext(self.read(indices, first, narrow), ir.VectorType(INT32, LANES))
                builder.store(self._permute(table, 0, count.type.literal_value, lanes), result)
            with by_loading:
                builder.store(self.look_up(table, indices, first), result)
        return builder.load(result)

    def _permute(self, table: Operand, start: int, count: int, lanes: Value) -> Value:
        """One instruction chooses among 32 floats, and each higher bit between two such choices."""
        builder, floats, half = self.builder, self.context.get_value_type(_FLOATS), count // 2
        if half == LANES:
            low, high = (self.read(table, INT64(start + i), floats) for i in (0, half))
            return self.call("llvm.x86.avx512.vpermi2var.ps.512", floats, low, lanes, high)
        low, high = (self._permute(table, start + i, half, lanes) for i in (0, half))
        bit = _constants(INT32, [half] * LANES)
        return builder.select(builder.icmp_signed("==", builder.and_(lanes, bit), bit), high, low)

    def _compare(self, floats: Operand, relation: str, limit: Value) -> Value:
        return self.builder.fcmp_ordered(relation, floats.value, self._spread(limit, LANES))

    def count_at_most(self, floats: Operand, limit: Value) -> Value:
        bits = self.builder.bitcast(self._compare(floats, "<=", limit), ir.IntType(LANES))
        return self.builder.ctpop(self.builder.zext(bits, INT64))

    @returns(lambda counts, *_: counts)
    def count_if_at_least(self, counts: Operand, floats: Operand, limit: Value) -> Value:
        ones = self.builder.zext(self._compare(floats, ">=", limit), counts.value.type)
        return self.builder.add(counts.value, ones)

    def bits_at_least(self, floats: Operand, limit: Value) -> Value:
        return self.builder.bitcast(self._compare(floats, ">=", limit), ir.IntType(LANES))

    def sum_by_halves(self, floats: Operand, count: Operand) -> Value:
        kind = ir.VectorType(ir.FloatType(), count.type.literal_value)
        vector = self.read(floats, INT64(0), kind)
        while half := vector.type.count // 2:
            halves = [self._lanes(vector, range(i, i + half)) for i in (0, half)]
            vector = self.builder.fadd(*halves)
        return self.builder.extract_element(vector, INT32(0))

    def transpose_eight(
        self, table: Operand, row: Value, column: Value, out: Operand, step: Value
    ) -> None:
        builder, eight = self.builder, ir.VectorType(ir.FloatType(), 8)
        fields, lines = self.context.make_array(table.type)(self.context, builder, table.value), []
        for i in range(8):
            place = [builder.add(row, INT64(i)), column]
            first = cgutils.get_item_pointer(self.context, builder, table.type, fields, place)
            lines.append(builder.load(builder.bitcast(first, eight.as_pointer()), align=1))
        for bit in 4, 2, 1:  # exchange this bit of the row's number with that of the column's
            low = [lane + (8 - bit) * bool(lane & bit) for lane in range(8)]
            masks = [_constants(INT32, [lane + more for lane in low]) for more in (0, bit)]
            lines = [
                builder.shuffle_vector(lines[i & ~bit], lines[i | bit], masks[bool(i & bit)])
                for i in range(8)
            ]
        for j, line in enumerate(lines):
            self.write(out, builder.mul(step, INT64(j)), line)

    def choose(self, *values: Value) -> Value:
        return self.mark(self.builder.select(*values), "unpredictable")

    @returns(_flat_type)
    def stack_array(self, length: Operand, _: Operand) -> Value:
        item_type = self.context.get_data_type(self.result_type.dtype)
        data = cgutils.alloca_once(self.builder, item_type, length.type.literal_value)
        data.align = VECTOR_BYTES
        return self._flat_array(data, INT64(length.type.literal_value))

    @returns(_flat_type)
    def view_as(self, array: Operand, _: Operand) -> Value:
        length = self.builder.udiv(self.size(array), INT64(self.result_type.dtype.bitwidth // 8))
        return self._flat_array(self.field(array, DATA), length)

    def _flat_array(self, data: Value, length: Value) -> Value:
        context, builder, array_type = self.context, self.builder, self.result_type
        item_type = context.get_data_type(array_type.dtype)
        size = INT64(context.get_abi_sizeof(item_type))
        array = context.make_array(array_type)(context, builder)
        items = builder.bitcast(data, item_type.as_pointer())
        populate_array(array, items, [length], [size], size, None)
        return array._getvalue()

    # For histograms and partitions.

    def _first_word(self, cells: Operand, index: Value) -> Value:
        return self.builder.mul(index, INT64(2 ** (cells.type.ndim - 1)))

    @returns(_cell_type)
    def load_cell(self, cells: Operand, index: Value) -> Value:
        kind = self.context.get_value_type(_cell_type(cells.type))
        return self.read(cells, self._first_word(cells, index), kind)

    def store_cell(self, cells: Operand, index: Value, cell: Operand) -> None:
        value = self.context.cast(self.builder, cell.value, cell.type, _cell_type(cells.type))
        self.write(cells, self._first_word(cells, index), value)

    def add_to_cell(self, cells: Operand, index: Value, cell: Operand) -> None:
        total = self.builder.add(self.load_cell(cells, index), cell.value)
        self.write(cells, self._first_word(cells, index), total)

    def shorten_eight(self, cells: Operand, first: Value, shifts: Operand, *outs: Operand) -> None:
        builder, pair = self.builder, _constants(INT64, [0, 0])
        held = self.read(cells, self._first_word(cells, first), ir.VectorType(INT64, 16))
        for part, shift in enumerate(cgutils.unpack_tuple(builder, shifts.value)):
            pair = builder.insert_element(pair, shift, INT32(part))
        shifted = builder.lshr(held, self._lanes(pair, [0, 1] * 8))
        for part, out in enumerate(outs):
            halves = self._lanes(shifted, range(part, 16, 2))
            self.write(out, first, builder.trunc(halves, ir.VectorType(INT32, 8)))

    @returns(lambda *_: _WORDS)
    def widen_four(self, narrow: Operand, first: Value) -> Value:
        builder = self.builder
        cells = self.read(narrow, first, ir.VectorType(INT64, 4))
        self.write(narrow, first, _constants(INT64, [0] * 4))
        signs = builder.and_(cells, _constants(INT64, [2**31] * 4))
        borrowed = builder.shl(signs, _constants(INT64, [1] * 4))
        halves = builder.bitcast(builder.add(cells, borrowed), ir.VectorType(INT32, 8))
        return builder.sext(self._lanes(halves, [1, 0, 3, 2, 5, 4, 7, 6]), ir.VectorType(INT64, 8))

    @returns(lambda *_: _WORDS)
    def cumulate_four(self, cells: Operand, earlier: Operand) -> Value:
        builder, sums, zeros = self.builder, cells.value, _constants(INT64, [0] * 8)
        for sources in [8, 9, 0, 1, 12, 13, 4, 5], [8, 9, 10, 11, 2, 3, 2, 3]:
            sums = builder.add(
                sums, builder.shuffle_vector(sums, zeros, _constants(INT32, sources))
            )
        return builder.add(sums, self._lanes(earlier.value, [6, 7] * 4))

    def copy_codes(self, source: Operand, first: Value, codes: Operand, row: Value) -> None:
        held = self.read(source, first, _TILE_ROW)
        self.write(codes, self.builder.mul(row, INT64(TILE_BYTES)), held)

    def pick_codes(
        self, source: Operand, first: Value, picks: Operand, codes: Operand, row: Value
    ) -> None:
        window = self.read(source, first, ir.VectorType(_BYTE, WINDOW_BYTES))
        chosen = self.mark(self.read(picks, INT64(0), _TILE_ROW), "invariant.load")
        builder, first = self.builder, self.builder.mul(row, INT64(TILE_BYTES))
        with builder.if_else(self.has_feature("ssse3")) as (on_x86, elsewhere):
            with on_x86:
                self.write(codes, first, self._shuffle_x86(window, chosen))
            with elsewhere, builder.if_else(self.has_feature("neon")) as (on_arm, portably):
                with on_arm:
                    self.write(codes, first, self._shuffle_arm(window, chosen))
                with portably:
                    self.write(codes, first, self._shuffle_portably(window, chosen))

    def _shuffle_arm(self, window: Value, picks: Value) -> Value:
        halves = (self._lanes(window, range(i, i + TILE_BYTES)) for i in (0, TILE_BYTES))
        return self.call("llvm.aarch64.neon.tbl2.v16i8", _TILE_ROW, *halves, picks)

    def _shuffle_portably(self, window: Value, picks: Value) -> Value:
        builder, result = self.builder, ir.Constant(_TILE_ROW, None)
        for lane in map(INT32, range(TILE_BYTES)):
            byte = builder.extract_element(window, builder.extract_element(picks, lane))
            result = builder.insert_element(result, byte, lane)
        return result

    def _shuffle_x86(self, window: Value, picks: Value) -> Value:
        """pshufb looks up 16 bytes, and gives zero where an index has its top bit set."""
        results = []
        for first, bias in ((0, 128 - TILE_BYTES), (TILE_BYTES, -TILE_BYTES)):
            half = self._lanes(window, range(first, first + TILE_BYTES))
            indices = self.builder.add(picks, _constants(_BYTE, [bias] * TILE_BYTES))
            results.append(self.call("llvm.x86.ssse3.pshuf.b.128", _TILE_ROW, half, indices))
        return self.builder.or_(*results)

    def can_partition_eight(self) -> Value:
        return self.has_feature("avx2")

    def partition_eight(
        self, rows: Operand, flags: Operand, first: Value, left: Operand, right: Operand, n: Value
    ) -> Value:
        builder, eight_rows = self.builder, ir.VectorType(INT32, 8)
        held, eight_flags = self.read(rows, first, eight_rows), self.read(flags, first, INT64)
        right_bits = builder.lshr(builder.mul(eight_flags, INT64(_FLAGS_TO_BITS)), INT64(56))
        left_bits = builder.xor(right_bits, INT64(255))
        # For each set of eight flags, the order of lanes that puts the clear ones first.
        lanes = np.argsort(np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable")
        table = self.context.insert_const_bytes(builder.module, bytes(lanes.flat), "clear_first")
        orders = builder.bitcast(table, ir.VectorType(_BYTE, 8).as_pointer())
        for bits, side, end in ((right_bits, left, n), (left_bits, right, builder.sub(first, n))):
            order = builder.zext(builder.load(builder.gep(orders, [bits]), align=1), eight_rows)
            with builder.if_then(self.has_feature("avx2")):
                self.write(side, end, self.call("llvm.x86.avx2.permd", eight_rows, held, order))
        return builder.ctpop(left_bits)


def _define_operator(instruction: str, *functions: Any) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return left if isinstance(left, _Vector) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Value:
        left, right = map(Operand, signature.args, values)
        spread = Vectors(context, builder, left.type)._as_vector(right, left.type)
        is_float = isinstance(left.type.item, types.Float)
        return getattr(builder, "f" * is_float + instruction)(left.value, spread)

    for function in functions:
        type_callable(function)(lambda _: result_type)
        lower_builtin(function, _Vector, types.Any)(emit)


_define_operator("and_", operator.and_)
_define_operator("or_", operator.or_, operator.ior)
_define_operator("xor", operator.xor, operator.ixor)
_define_operator("shl", operator.lshift)
_define_operator("lshr", operator.rshift)
_define_operator("add", operator.add, operator.iadd)
_define_operator("mul", operator.mul)
