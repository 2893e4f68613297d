"""A binary max-heap of integers in a caller's array, for kernels, which cannot allocate."""

from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.intrinsics import double_bits
from lumenboost._types import Longs

ITEM_BITS = 29
ITEM_MASK = 2**ITEM_BITS - 1


@kernel
def ranked(priority: float, item: int) -> int:
    """Pack an item under the leading 24 bits of a priority, so that integers sort by both."""
    bits = double_bits(priority + 0.0) >> ITEM_BITS
    ordered = bits ^ (2 ** (63 - ITEM_BITS) - 1) if bits < 0 else bits
    return (ordered << ITEM_BITS) | item


@kernel
def push(heap: Longs, size: int, entry: int) -> None:
    """Add an entry to a heap that held `size`."""
    while size > 0 and heap[(size - 1) >> 1] < entry:
        heap[size] = heap[(size - 1) >> 1]
        size = (size - 1) >> 1
    heap[size] = entry


@kernel
def pop(heap: Longs, size: int) -> int:
    """Remove and return the largest entry of a heap that held `size`."""
    largest = heap[0]
    _replace_largest(heap, size - 1, heap[size - 1])
    return largest


@inline_kernel
def keep_smallest(heap: Longs, size: int, entry: int) -> int:
    """Offer an entry to a heap that keeps the `len(heap)` smallest, and return its new size."""
    if size < len(heap):
        push(heap, size, entry)
        return size + 1
    if size > 0 and entry < heap[0]:
        _replace_largest(heap, size, entry)
    return size


@kernel
def sort_heap(heap: Longs) -> None:
    """Put a full heap in ascending order."""
    for size in range(len(heap), 1, -1):
        heap[size - 1] = pop(heap, size)


@kernel
def _replace_largest(heap: Longs, size: int, entry: int) -> None:
    hole, child = 0, 1
    while child < size:
        child += heap[min(child + 1, size - 1)] > heap[child]
        if heap[child] <= entry:
            break
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    heap[hole] = entry
