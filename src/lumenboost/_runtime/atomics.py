"""What threads need to coordinate without the GIL. Atomics are sequentially consistent."""

import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from lumenboost._runtime.intrinsics import (
    BYTE_POINTER,
    INT32,
    INT64,
    call_function,
    has_feature,
    item_pointer,
)

_ORDER = "seq_cst"

# A task as compiled code: (its packed arguments, task, thread) -> 0, or 1 if it raised.
TASK_FUNCTION = ir.FunctionType(INT64, [INT64, INT64, INT64])


def _on_cell(operation: Callable[..., Any], array: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = item_pointer(context, builder, array, *arguments[:2])
        return operation(builder, pointer, *arguments[2:])

    return emit


@intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    emit = _on_cell(lambda builder, cell: builder.load_atomic(cell, _ORDER, 8), array)
    return types.int64(array, types.int64), emit


@intrinsic
def atomic_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to a cell, and return what it held."""
    emit = _on_cell(lambda builder, cell, n: builder.atomic_rmw("add", cell, n, _ORDER), array)
    return types.int64(array, types.int64, types.int64), emit


@intrinsic
def atomic_max(_: Any, array: Any, index: Any, value: Any) -> Any:
    emit = _on_cell(lambda builder, cell, n: builder.atomic_rmw("max", cell, n, _ORDER), array)
    return types.int64(array, types.int64, types.int64), emit


@intrinsic
def compare_and_swap(_: Any, array: Any, index: Any, expected: Any, new: Any) -> Any:
    """Store `new` if the cell holds `expected`, and return whether it did."""

    def swap(builder: Any, cell: Any, expected: Any, new: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(cell, expected, new, _ORDER), 1)

    return types.boolean(array, types.int64, types.int64, types.int64), _on_cell(swap, array)


@intrinsic
def spin_hint(_: Any) -> Any:
    """Tell the core that this is a busy wait."""

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> None:
        if has_feature("sse2"):
            call_function(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])

    return types.void(), emit


@intrinsic
def call_task(_: Any, function: Any, packed_arguments: Any, task: Any, thread: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], TASK_FUNCTION.as_pointer())
        return builder.call(pointer, arguments[1:])

    return types.int64(*[types.int64] * 4), emit


yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


# The interpreter's own locks work on every platform, and need no GIL.
@intrinsic
def acquire_lock(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        lock, wait = builder.inttoptr(arguments[0], BYTE_POINTER), INT32(1)
        call_function(builder, "PyThread_acquire_lock", INT32, [lock, wait])

    return types.void(types.int64), emit


@intrinsic
def release_lock(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        lock = builder.inttoptr(arguments[0], BYTE_POINTER)
        call_function(builder, "PyThread_release_lock", ir.VoidType(), [lock])

    return types.void(types.int64), emit
