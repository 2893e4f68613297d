"""Machine operations that kernels can call. `_compiler.intrinsics` has their bodies.

Arrays are contiguous, and an index counts items from an array's start, whatever its shape.
"""

# mypy: disable-error-code="empty-body"

from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lumenboost._runtime.kernels import inline_kernel, intrinsic
from lumenboost._types import Bytes, Longs

# Any number may be given for one of these, and is converted.
Bool: TypeAlias = Annotated[Any, np.bool_]
UInt16: TypeAlias = Annotated[Any, np.uint16]
Int32: TypeAlias = Annotated[Any, np.int32]
Int64: TypeAlias = Annotated[Any, np.int64]
Float32: TypeAlias = Annotated[Any, np.float32]
Float64: TypeAlias = Annotated[Any, np.float64]

Array: TypeAlias = NDArray[Any]


# ---- Memory --------------------------------------------------------------------------------------


@intrinsic
def prefetch(array: Array, index: Int64) -> None:
    """Start loading an item into the first-level cache. Any index is harmless."""


@intrinsic
def prefetch_far(array: Array, index: Int64) -> None:
    """Like `prefetch`, into the second-level cache."""


@intrinsic
def fill_zero(array: Array) -> None:
    """Set every item to zero."""


@intrinsic
def copy_into(destination: Array, source: Array) -> None:
    """Copy all of `source` to the start of `destination`. They may overlap."""


@intrinsic
def load_word(array: Bytes, index: Int64) -> Int64:
    """Read four bytes, at any alignment, as a little-endian unsigned number."""


# ---- Bits ----------------------------------------------------------------------------------------


# The same bits, read as another type.
@intrinsic
def float_bits(value: Float32) -> Int32: ...
@intrinsic
def bits_float(bits: Int32) -> Float32: ...
@intrinsic
def double_bits(value: Float64) -> Int64: ...
@intrinsic
def bits_double(bits: Int64) -> Float64: ...


@intrinsic
def trailing_zeros(bits: UInt16) -> UInt16:
    """Count the clear bits below the lowest that is set."""


def sortable(bits: Any) -> Any:
    """Turn the int32 bits of floats into integers that sort as the floats do, or turn them back.

    −0 sorts below 0, so add zero first where they must be equal.
    """
    return bits ^ ((bits >> 31) & 0x7FFF_FFFF)


sortable_bits = inline_kernel(sortable)  # of one value, in a kernel


# ---- Coordinating threads without the GIL. Atomics are sequentially consistent -------------------


@intrinsic
def atomic_load(array: Longs, index: Int64) -> Int64:
    """Read an item that other threads may be writing."""


@intrinsic
def atomic_add(array: Longs, index: Int64, amount: Int64) -> Int64:
    """Add to an item, and return what it held."""


@intrinsic
def atomic_max(array: Longs, index: Int64, value: Int64) -> Int64:
    """Raise an item to `value`, and return what it held."""


@intrinsic
def compare_and_swap(array: Longs, index: Int64, expected: Int64, new: Int64) -> Bool:
    """Store `new` if the item holds `expected`, and return whether it did."""


@intrinsic
def spin_hint() -> None:
    """Tell the core that this is a busy wait."""


@intrinsic
def yield_core() -> None:
    """Let the system run another thread."""


@intrinsic
def acquire_lock(address: Int64) -> None:
    """Wait for one of the interpreter's own locks, which work on every platform."""


@intrinsic
def release_lock(address: Int64) -> None:
    """Release such a lock, from any thread."""


@intrinsic
def call_task(function: Int64, packed_arguments: Int64, task: Int64, thread: Int64) -> Int64:
    """Run one task of a parallel loop, given by addresses. Return 1 if it raised, and else 0."""
