"""From a thread's scratch into a job's histogram, which other threads may be writing too."""

from typing import NamedTuple

import numpy as np

from lumenboost._data.pages import Coding
from lumenboost._runtime import inline_kernel, kernel, loop_kernel
from lumenboost._runtime.atomics import atomic_load, compare_and_swap, yield_core
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import view_as
from lumenboost._trees.fixed_point import NARROW_RUN, are_small, unpack_narrow
from lumenboost._trees.hist.cells import add_to_cell, cell_sum, load_cell, widen_four
from lumenboost._trees.hist.node_rows import BLOCK
from lumenboost._types import Longs, Record

_UNWRITTEN, _LOCKED, _WRITTEN = range(3)
_CELLS_PER_LOOK = 256


class Scratch(NamedTuple):
    """A thread's own sums. Narrow ones spill into the wide before they can overflow."""

    narrow: Longs
    wide: Longs
    has_narrow: bool
    has_wide: bool


@inline_kernel
def ends_run(n_blocks: int) -> bool:
    return n_blocks > 0 and n_blocks % (NARROW_RUN // BLOCK) == 0


@loop_kernel
def make_room(sums: Scratch, n_blocks: int) -> Scratch:
    """Prepare narrow sums of so many blocks for one more. Looking costs far less than spilling."""
    has_wide = sums.has_wide
    if sums.has_narrow and ends_run(n_blocks):
        for first in range(0, len(sums.narrow), _CELLS_PER_LOOK):
            narrow = sums.narrow[first : first + _CELLS_PER_LOOK]
            if not are_small(narrow):
                drain_narrow(narrow, sums.wide[first:], True)
                has_wide = True
    return Scratch(sums.narrow, sums.wide, sums.has_narrow, has_wide)


@kernel
def claim_tile(states: Longs, tile: int) -> bool:
    """Wait for sole use of a tile of a job's histogram, and return whether it holds sums yet."""
    while True:
        state = atomic_load(states, tile)
        if state != _LOCKED and compare_and_swap(states, tile, state, _LOCKED):
            return state == _WRITTEN
        yield_core()


@kernel
def release_tile(states: Longs, tile: int) -> None:
    compare_and_swap(states, tile, _LOCKED, _WRITTEN)


@inline_kernel
def drain_lane(
    coding: Coding, lane: Record, sums: Scratch, histogram_out: Longs, is_addition: bool
) -> None:
    if lane.n_members > 1:
        if sums.has_narrow:
            drain_narrow(sums.narrow, sums.wide, sums.has_wide)
        _drain_shared_lane(coding, lane, sums.wide, histogram_out, is_addition)
        return
    first_cell = coding.features[coding.members[lane.first_member]].first_cell
    drain(sums, histogram_out[first_cell:], is_addition)


@inline_kernel
def drain(sums: Scratch, wide_out: Longs, is_addition: bool) -> None:
    if sums.has_narrow:
        drain_narrow(sums.narrow, wide_out, is_addition)
    if sums.has_wide:
        drain_wide(sums.wide, wide_out, is_addition or sums.has_narrow)


@loop_kernel
def drain_narrow(narrow: Longs, wide_out: Longs, is_addition: bool) -> None:
    """Move scratch into wide cells, which it replaces or is added to, and leave it zero."""
    n_vectorised = len(narrow) & -4
    for i in range(0, n_vectorised, 4):
        widen_four(narrow, i, wide_out, is_addition)
    for i in range(n_vectorised, len(narrow)):
        gradient, hessian = unpack_narrow(narrow[i])
        wide_out[i, 0] = gradient + is_addition * wide_out[i, 0]
        wide_out[i, 1] = hessian + is_addition * wide_out[i, 1]
        narrow[i] = 0


@loop_kernel
def drain_wide(wide: Longs, wide_out: Longs, is_addition: bool) -> None:
    words, words_out = view_as(wide, np.int64), view_as(wide_out, np.int64)
    for i in range(len(words)):
        words_out[i], words[i] = words[i] + (words_out[i] if is_addition else 0), 0


@loop_kernel
def _drain_shared_lane(
    coding: Coding, lane: Record, wide: Longs, histogram_out: Longs, is_addition: bool
) -> None:
    """Sum a lane's joint cells for each of its features, peeling off the highest digit first."""
    for member in range(lane.first_member + lane.n_members - 1, lane.first_member - 1, -1):
        feature = coding.features[coding.members[member]]
        first_cell, n_codes, step = feature.first_cell, feature.n_codes, feature.place_value
        if not is_addition:
            fill_zero(histogram_out[first_cell : first_cell + n_codes])
        for code in range(n_codes):
            total = load_cell(wide, code * step)
            for lower in range(1, step):
                total = cell_sum(total, load_cell(wide, code * step + lower))
            add_to_cell(histogram_out, first_cell + code, total)
            for lower in range(step if code else 0):
                add_to_cell(wide, lower, load_cell(wide, code * step + lower))
    fill_zero(wide)
