"""The bits of float32 values, as integers that sort as they do. The map is its own inverse."""

from typing import Any

from lumenboost._runtime.kernels import inline_kernel


def sortable(bits: Any) -> Any:
    """Take an array of int32. −0 sorts below 0, so add zero first where they must be equal."""
    return bits ^ ((bits >> 31) & 0x7FFF_FFFF)


sortable_bits = inline_kernel(sortable)  # of one value, in a kernel
