"""Sorting by descending score, with keys that are plain integers.

key = | score, mapped so that higher scores give lower integers | 32 bits of payload |
"""

import numpy as np

from lumenboost._objectives.elementary import ZERO, Single
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.intrinsics import atomic_load, copy_into, float_bits, sortable_bits
from lumenboost._types import Longs

_PAYLOAD = 2**32 - 1
_RUN = 32  # keys put in order by counting, before merging starts


@inline_kernel
def make_key(score: Single, payload: int) -> int:
    ascending = sortable_bits(float_bits(score + ZERO))  # adding 0 turns −0 into 0
    return (~ascending << 32) | (payload & _PAYLOAD)


@inline_kernel
def payload_of(key: int) -> int:
    return key & _PAYLOAD


@inline_kernel
def is_tie(key: int, other: int) -> bool:
    return key >> 32 == other >> 32


def new_key_buffers(n_threads: int, n_keys: int) -> Longs:
    return np.empty((max(n_threads, 1), 2, n_keys + _RUN), np.int64)


@kernel
def sort_keys(buffers: Longs, n_keys: int, stop_flag: Longs) -> None:
    """Sort the distinct keys in buffers[0], with buffers[1] as scratch, unless the flag is raised.

    No branch depends on the keys. Scores are as good as random, and a mispredicted branch costs
    as much as comparing a key with a whole run.
    """
    for i in range(n_keys, n_keys + _RUN):
        buffers[0, i] = 2**63 - 1
    for start in range(0, n_keys, _RUN):
        for i in range(start, min(start + _RUN, n_keys)):
            key = buffers[0, i]
            n_lower = 0
            for other in range(_RUN):
                n_lower += buffers[0, start + other] < key
            buffers[1, start + n_lower] = key
    source, width = 1, _RUN
    while width < n_keys and not atomic_load(stop_flag, 0):
        for start in range(0, n_keys, 2 * width):
            middle, stop = min(start + width, n_keys), min(start + 2 * width, n_keys)
            _merge(buffers[source], start, middle, stop, buffers[1 - source])
        source, width = 1 - source, 2 * width
    if source == 1:
        copy_into(buffers[0], buffers[1][:n_keys])


@inline_kernel
def _merge(keys: Longs, start: int, middle: int, stop: int, merged_out: Longs) -> None:
    left, right = start, middle
    while left < middle and right < stop:
        takes_right = int(keys[right] < keys[left])
        merged_out[left + right - middle] = min(keys[left], keys[right])
        left += 1 - takes_right
        right += takes_right
    for i in range(left, middle):
        merged_out[i + stop - middle] = keys[i]
    for i in range(right, stop):
        merged_out[i] = keys[i]
