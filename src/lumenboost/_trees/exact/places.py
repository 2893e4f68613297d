"""Numbering the rows anew for each level, so that the cells of one node lie together.

A column visits rows at random, which is slow once their cells outgrow the processor's caches. With
places, a node's search stays within the node's own cells, which halve with each level.

    seat of each row    b  a  b  b  a  a  b
    its place           4  0  5  6  1  2  7       place 3 is spare, so that b starts a grain

No grain is shared, so a place tells its seat, and dealing an entry takes one distant read.
"""

from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.intrinsics import copy_into, fill_zero
from lumenboost._trees.exact.state import ROWS_PER_SPARE_PLACE, Growth
from lumenboost._types import Floats


@kernel
def place_rows(growth: Growth) -> None:
    seats, n_seats = growth.seats, growth.stop - growth.first + 1
    starts, ends = growth.run_starts[:n_seats], growth.run_ends[0][:n_seats]
    fill_zero(ends)
    for row in range(len(seats)):
        ends[seats[row]] += 1

    bits = n_grains = 0
    while (n_seats * ROWS_PER_SPARE_PLACE) << (bits + 1) <= len(seats):
        bits += 1
    for seat in range(n_seats):
        starts[seat] = n_grains << bits
        for _ in range(-(-ends[seat] >> bits)):
            growth.seat_of_grain[n_grains] = seat
            n_grains += 1
    growth.grain_bits = bits

    copy_into(ends, starts)
    cells, places, placed = growth.cells, growth.places, growth.placed_cells
    for row in range(len(seats)):
        place = places[row] = ends[seats[row]]
        ends[seats[row]] = place + 1
        placed[2 * place], placed[2 * place + 1] = cells[2 * row], cells[2 * row + 1]


@inline_kernel
def cell_at(placed_cells: Floats, place: int) -> tuple[int, int]:
    return int(placed_cells[2 * place]), int(placed_cells[2 * place + 1])
