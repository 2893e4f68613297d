"""Parting a block of rows into left and right, with no branch that depends on a row."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from lumenboost._runtime import loop_kernel
from lumenboost._runtime.intrinsics import INT32, INT64, call_function, has_feature, item_pointer
from lumenboost._trees.hist.node_rows import Rows
from lumenboost._types import Bytes

SPARE_ROWS = 8  # written, but not used, past the end of the right rows

_HAS_AVX2 = has_feature("avx2")
_EIGHT_ROWS = ir.VectorType(INT32, 8)
_FLAGS_TO_BITS = 0x0102040810204080  # moves the low bit of each byte into the top byte

# For each set of eight flags, the order of lanes that puts the clear ones first.
_CLEAR_FIRST = np.argsort(np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(
    np.uint8
)


@loop_kernel
def part_rows(rows: Rows, goes_right: Bytes, left_out: Rows, right_out: Rows) -> int:
    """Return how many rows go left. `left_out` may begin at `rows`, or before it."""
    n_left, n_vectorised = 0, len(rows) & -8 if _HAS_AVX2 else 0
    for i in range(0, n_vectorised, 8):
        n_left += _part_eight(rows, goes_right, i, left_out, right_out, n_left)
    for i in range(n_vectorised, len(rows)):
        left_out[n_left] = right_out[i - n_left] = rows[i]
        n_left += 1 - goes_right[i]
    return n_left


@intrinsic
def _part_eight(
    _: Any, rows: Any, goes_right: Any, first: Any, left_out: Any, right_out: Any, n_left: Any
) -> Any:
    """Append the eight rows from `first` to their sides, and return how many went left."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def eight(argument: int, index: Any, kind: Any) -> Any:
            array_type = signature.args[argument]
            pointer = item_pointer(context, builder, array_type, values[argument], index, 8)
            return builder.bitcast(pointer, kind.as_pointer())

        if not _HAS_AVX2:
            return INT64(0)  # never reached
        first, n_left = values[2], values[5]
        held = builder.load(eight(0, first, _EIGHT_ROWS), align=4)
        flags = builder.load(eight(1, first, INT64), align=1)
        right_bits = builder.lshr(builder.mul(flags, INT64(_FLAGS_TO_BITS)), INT64(56))
        left_bits = builder.xor(right_bits, INT64(255))
        table = context.insert_const_bytes(builder.module, _CLEAR_FIRST.tobytes(), "clear_first")
        orders = builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer())
        for bits, argument, index in (
            (right_bits, 3, n_left),
            (left_bits, 4, builder.sub(first, n_left)),
        ):
            order = builder.zext(builder.load(builder.gep(orders, [bits]), align=1), _EIGHT_ROWS)
            packed = call_function(builder, "llvm.x86.avx2.permd", _EIGHT_ROWS, [held, order])
            builder.store(packed, eight(argument, index, _EIGHT_ROWS), align=4)
        return builder.ctpop(left_bits)

    return types.int64(rows, goes_right, types.int64, left_out, right_out, types.int64), emit
