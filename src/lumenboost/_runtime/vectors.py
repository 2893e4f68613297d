"""Vector operations and stack arrays for kernels. `_compiler.vectors` has their bodies.

A vector is 64 bytes: one AVX-512 register, two of AVX2, or four of NEON. Vectors take the operators
& | ^ << >> + and *, and a scalar on the right-hand side stands for that value in every lane.
Arrays are contiguous, and an index counts items from an array's start.
"""

# mypy: disable-error-code="empty-body"

from typing import Any, TypeAlias

from lumenboost._runtime.intrinsics import Array, Bool, Float32, Int64, UInt16
from lumenboost._runtime.kernels import intrinsic
from lumenboost._types import Bytes, Doubles, Floats, Ints, Longs

WORDS = 8  # 64-bit words in a vector
LANES = 16  # floats in a vector
VECTOR_BYTES = 64

Vector: TypeAlias = Any
Constant: TypeAlias = int  # known when the kernel is compiled


@intrinsic
def load(array: Array, index: Int64) -> Vector:
    """Return the 64 bytes from an index on."""


@intrinsic
def store(array: Array, index: Int64, value: Vector) -> None:
    """Write a vector, or a scalar in every lane, from an index on."""


@intrinsic
def broadcast(value: Any) -> Vector:
    """Return a vector with `value` in every lane."""


@intrinsic
def select(bits: UInt16, if_set: Vector, if_clear: Vector) -> Vector:
    """Choose each float lane by the matching bit."""


@intrinsic
def accumulate(totals: Doubles, index: Int64, floats: Vector) -> None:
    """Add a vector of floats to as many doubles."""


@intrinsic
def look_up(table: Floats, indices: Array, first: Int64) -> Vector:
    """Return the floats of `table` at the 16 `indices` from `first` on."""


@intrinsic
def look_up_among(count: Constant, table: Floats, indices: Array, first: Int64) -> Vector:
    """Do the same in the first `count` floats, a power of two. AVX-512 holds those in registers."""


@intrinsic
def count_at_most(floats: Vector, limit: Float32) -> Int64:
    """Count the lanes that are at most `limit`. NaN on either side does not count."""


@intrinsic
def count_if_at_least(counts: Vector, floats: Vector, limit: Float32) -> Vector:
    """Add 1 to the counts in the lanes where `floats` is at least `limit`."""


@intrinsic
def bits_at_least(floats: Vector, limit: Float32) -> UInt16:
    """Return a bit for each lane: whether it is at least `limit`."""


@intrinsic
def sum_by_halves(floats: Floats, count: Constant) -> Float32:
    """Add up a power of two of floats, in an order that no machine's vector width changes."""


@intrinsic
def transpose_eight(table: Floats, row: Int64, column: Int64, out: Floats, step: Int64) -> None:
    """Copy 8 × 8 values of a table whose rows are each contiguous. Column j goes to out[j·step]."""


@intrinsic
def choose(condition: Bool, if_true: Int64, if_false: Int64) -> Int64:
    """Choose between integers without a branch, which the optimiser would otherwise put back."""


@intrinsic
def stack_array(length: Constant, item: type) -> Array:
    """Return an uninitialised array, which lives until the kernel returns."""


@intrinsic
def view_as(array: Array, item: type) -> Array:
    """Return the bytes of an array as a flat array of another type."""


# ---- For histograms and partitions ---------------------------------------------------------------
#
# A cell holds sums of gradients and hessians. The shape of an array says what its cells are:
#
#     [n]         narrow: an int64, with the gradient in its high half
#     [n, 2]      wide: a vector of two int64
#     [n, 2, 2]   a vector of four narrow cells

Cell: TypeAlias = Any

TILE_BYTES = 16
WINDOW_BYTES = 32


# Read, set and add to cells[index]. Cells also add to each other, with +.
@intrinsic
def load_cell(cells: Longs, index: Int64) -> Cell: ...
@intrinsic
def store_cell(cells: Longs, index: Int64, cell: Cell) -> None: ...
@intrinsic
def add_to_cell(cells: Longs, index: Int64, cell: Cell) -> None: ...


@intrinsic
def shorten_eight(
    cells: Longs, first: Int64, shifts: tuple[int, int], gradients_out: Ints, hessians_out: Ints
) -> None:
    """Shift the halves of eight wide cells right by at most 32 bits, and store them as int32."""


@intrinsic
def widen_four(narrow: Longs, first: Int64) -> Vector:
    """Return four narrow cells as wide ones, and set them to 0."""


@intrinsic
def cumulate_four(cells: Vector, earlier: Vector) -> Vector:
    """Return the running sums of four wide cells, which go on from the last of `earlier`."""


@intrinsic
def copy_codes(source: Bytes, first: Int64, codes_out: Bytes, row: Int64) -> None:
    """Set a row of TILE_BYTES to the bytes of `source` from `first` on."""


@intrinsic
def pick_codes(source: Bytes, window: Int64, picks: Bytes, codes_out: Bytes, row: Int64) -> None:
    """Set such a row: byte i becomes source[window + picks[i]], where picks[i] < WINDOW_BYTES."""


@intrinsic
def can_partition_eight() -> Bool:
    """Whether this processor has the instruction that `partition_eight` needs."""


@intrinsic
def partition_eight(
    rows: Array, goes_right: Bytes, first: Int64, left_out: Array, right_out: Array, n_left: Int64
) -> Int64:
    """Append the eight uint32 rows from `first` to their sides, and return how many went left.

    `n_left` of the earlier rows went left. Eight items are written on each side.
    """
