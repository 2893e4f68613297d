"""Intrinsics on cells and codes.

The shape of an array says what its cells are: [n] for an int64, which is a narrow cell; [n, 2] for
a vector of two, which is a wide one; and [n, 2, 2] for a vector of four narrow ones.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from lumenboost._runtime.intrinsics import INT32, INT64, call_function, has_feature, item_pointer

TILE_BYTES = 16
WINDOW_BYTES = 32

_PAIR = ir.VectorType(INT64, 2)
_TILE_ROW = ir.VectorType(ir.IntType(8), TILE_BYTES)
_WINDOW = ir.VectorType(ir.IntType(8), WINDOW_BYTES)


class _VectorCell(types.Type):
    def __init__(self, n_words: int) -> None:
        self.n_words = n_words
        super().__init__(f"cell_of_{n_words}")


@register_model(_VectorCell)
class _VectorCellModel(models.PrimitiveModel):
    def __init__(self, manager: Any, cell: _VectorCell) -> None:
        super().__init__(manager, cell, ir.VectorType(INT64, cell.n_words))


def _count_words(cells: Any) -> int:
    return int(2 ** (cells.ndim - 1))


def _cell_type(cells: Any) -> Any:
    return types.int64 if cells.ndim == 1 else _VectorCell(_count_words(cells))


def _cell_pointer(context: Any, builder: Any, cells: Any, array: Any, index: Any) -> Any:
    first = builder.mul(index, INT64(_count_words(cells)))
    pointer = item_pointer(context, builder, cells, array, first, count=_count_words(cells))
    return builder.bitcast(pointer, context.get_value_type(_cell_type(cells)).as_pointer())


def _emit_addition(builder: Any, pointer: Any, cell: Any) -> None:
    builder.store(builder.add(builder.load(pointer, align=8), cell), pointer, align=8)


@intrinsic
def load_cell(_: Any, cells: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_cell_pointer(context, builder, cells, *arguments), align=8)

    return _cell_type(cells)(cells, types.int64), emit


@intrinsic
def store_cell(_: Any, cells: Any, index: Any, cell: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer = _cell_pointer(context, builder, cells, *arguments[:2])
        builder.store(arguments[2], pointer, align=8)

    return types.void(cells, types.int64, _cell_type(cells)), emit


@intrinsic
def add_to_cell(_: Any, cells: Any, index: Any, cell: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer = _cell_pointer(context, builder, cells, *arguments[:2])
        _emit_addition(builder, pointer, arguments[2])

    return types.void(cells, types.int64, _cell_type(cells)), emit


@intrinsic
def cell_sum(_: Any, first: Any, second: Any) -> Any:
    return first(first, first), lambda _, builder, __, arguments: builder.add(*arguments)


@intrinsic
def shorten_eight(
    _: Any, cells: Any, first: Any, shifts: Any, gradients_out: Any, hessians_out: Any
) -> Any:
    """Shift the halves of eight wide cells right by at most 32 bits, and store them as int32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        words, shorts = ir.VectorType(INT64, 16), ir.VectorType(INT32, 8)
        start = item_pointer(
            context, builder, cells, values[0], builder.shl(values[1], INT64(1)), 16
        )
        held = builder.load(builder.bitcast(start, words.as_pointer()), align=8)
        pair = cgutils.get_null_value(_PAIR)
        for part, shift in enumerate(cgutils.unpack_tuple(builder, values[2])):
            pair = builder.insert_element(pair, shift, INT32(part))
        shifted = builder.lshr(held, _lanes(builder, pair, [0, 1] * 8))
        for part in range(2):
            target = item_pointer(context, builder, gradients_out, values[3 + part], values[1], 8)
            short = builder.trunc(_lanes(builder, shifted, range(part, 16, 2)), shorts)
            builder.store(short, builder.bitcast(target, shorts.as_pointer()), align=4)

    return types.void(cells, types.int64, shifts, gradients_out, gradients_out), emit


@intrinsic
def widen_four(_: Any, narrow: Any, first: Any, wide_out: Any, is_addition: Any) -> Any:
    """Move four narrow cells into wide ones, which they replace or are added to. They become 0."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        four, eight = ir.VectorType(INT64, 4), ir.VectorType(INT64, 8)
        source = item_pointer(context, builder, narrow, values[0], values[1], 4)
        target = item_pointer(
            context, builder, wide_out, values[2], builder.shl(values[1], INT64(1)), 8
        )
        source, target = (
            builder.bitcast(source, four.as_pointer()),
            builder.bitcast(target, eight.as_pointer()),
        )
        cells = builder.load(source, align=8)
        builder.store(cgutils.get_null_value(four), source, align=8)
        borrowed = builder.shl(
            builder.and_(cells, ir.Constant(four, [2**31] * 4)), ir.Constant(four, [1] * 4)
        )
        halves = builder.bitcast(builder.add(cells, borrowed), ir.VectorType(INT32, 8))
        sums = builder.sext(_lanes(builder, halves, [1, 0, 3, 2, 5, 4, 7, 6]), eight)
        with builder.if_else(values[3]) as (adding, replacing):
            with adding:
                builder.store(builder.add(builder.load(target, align=8), sums), target, align=8)
            with replacing:
                builder.store(sums, target, align=8)

    return types.void(narrow, types.int64, wide_out, types.boolean), emit


def _lanes(builder: Any, vector: Any, chosen: Sequence[int]) -> Any:
    order = ir.Constant(ir.VectorType(INT32, len(chosen)), list(chosen))
    return builder.shuffle_vector(vector, vector, order)


@intrinsic
def copy_codes(_: Any, source: Any, first: Any, codes_out: Any, row: Any) -> Any:
    """Set a tile's row to the bytes of `source` from `first` on."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        held = builder.load(
            _bytes(context, builder, source, arguments[0], arguments[1], _TILE_ROW), align=1
        )
        builder.store(held, _tile_row(context, builder, codes_out, *arguments[2:]), align=1)

    return types.void(source, types.int64, codes_out, types.int64), emit


@intrinsic
def pick_codes(_: Any, source: Any, window: Any, picks: Any, codes_out: Any, row: Any) -> Any:
    """Set a tile's row: byte i becomes source[window + picks[i]], where picks[i] < WINDOW_BYTES."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        held = builder.load(
            _bytes(context, builder, source, arguments[0], arguments[1], _WINDOW), align=1
        )
        chosen = builder.load(_tile_row(context, builder, picks, arguments[2], INT64(0)), align=1)
        chosen.set_metadata("invariant.load", builder.module.add_metadata([]))
        shuffle = _shuffle_x86 if has_feature("ssse3") else _shuffle_portably
        target = _tile_row(context, builder, codes_out, *arguments[3:])
        builder.store(shuffle(builder, held, chosen), target, align=1)

    return types.void(source, types.int64, picks, codes_out, types.int64), emit


def _bytes(context: Any, builder: Any, array_type: Any, array: Any, first: Any, vector: Any) -> Any:
    pointer = item_pointer(context, builder, array_type, array, first, vector.count)
    return builder.bitcast(pointer, vector.as_pointer())


def _tile_row(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    first = builder.mul(row, INT64(TILE_BYTES))
    return _bytes(context, builder, array_type, array, first, _TILE_ROW)


def _shuffle_portably(builder: Any, window: Any, picks: Any) -> Any:
    result = cgutils.get_null_value(_TILE_ROW)
    for lane in map(INT32, range(TILE_BYTES)):
        byte = builder.extract_element(window, builder.extract_element(picks, lane))
        result = builder.insert_element(result, byte, lane)
    return result


def _shuffle_x86(builder: Any, window: Any, picks: Any) -> Any:
    """pshufb looks up 16 bytes, and gives zero where an index has its top bit set."""
    results = []
    for first, bias in ((0, 128 - TILE_BYTES), (TILE_BYTES, -TILE_BYTES)):
        half = _lanes(builder, window, range(first, first + TILE_BYTES))
        indices = builder.add(picks, ir.Constant(_TILE_ROW, [bias] * TILE_BYTES))
        results.append(
            call_function(builder, "llvm.x86.ssse3.pshuf.b.128", _TILE_ROW, [half, indices])
        )
    return builder.or_(*results)
