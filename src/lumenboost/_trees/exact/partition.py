"""Moving rows to the children of their nodes, by reading only the columns that were split on.

A row follows its split's default direction unless a present value *diverts* it. Each thread marks
diverted rows in a bitmap of its own, which no other core writes to and which fits a fast cache.
"""

import numpy as np

from lumenboost._data.bins.sorted_columns import key_of, make_entry, prefetch_row, row_of
from lumenboost._model.tree import NO_CHILD
from lumenboost._runtime import Team, inline_kernel, kernel, parallel
from lumenboost._runtime.intrinsics import copy_into, fill_zero
from lumenboost._trees.exact.state import IDLE, NO_FEATURE, ROWS_PER_SPARE_PLACE, Growth
from lumenboost._types import Flags, Floats, Longs

_WORDS_PER_TASK = 256
_ROWS_PER_TASK = 64 * _WORDS_PER_TASK


def seat_at_root(growth: Growth, kept: Flags) -> None:
    """Put all rows in the root. `kept` marks those that it learns from, or is empty for all."""
    growth.node_of_row.fill(0)
    growth.seats[:] = kept if len(kept) else IDLE + 1


@kernel
def move_rows(team: Team, growth: Growth) -> None:
    """Apply the splits of the level, and seat the rows for the next."""
    _plan_routes(growth)
    _mark_diverted(team, _plan_spans(growth), growth)
    _descend(team, -(-len(growth.seats) // _ROWS_PER_TASK), growth)


@kernel
def _plan_routes(growth: Growth) -> None:
    for i in range(growth.stop):
        node, route = growth.nodes[i], growth.routes[i]
        if node.left == NO_CHILD:
            route.feature, route.threshold_key, route.default_left, route.left = NO_FEATURE, 0, 1, i
        else:
            route.feature, route.left = node.split.feature, node.left
            route.threshold_key = key_of(make_entry(node.split.threshold, 0))
            route.default_left = node.split.default_left


@kernel
def _plan_spans(growth: Growth) -> int:
    """List the features split on, each with the entries that some split of it could divert."""
    columns, spans, n_spans = growth.columns, growth.spans, 0
    for i in range(growth.first, growth.stop):
        route, feature = growth.routes[i], growth.routes[i].feature
        if feature == NO_FEATURE:
            continue
        start, stop = columns.starts[feature], columns.starts[feature + 1]
        known = growth.span_of_feature[feature]  # stale unless that span points back at the feature
        if known >= n_spans or spans[known].feature != feature:
            growth.span_of_feature[feature], new = n_spans, spans[n_spans]
            new.feature, new.start, new.stop = feature, stop, start
            n_spans += 1
        span = spans[growth.span_of_feature[feature]]
        cut = first_at_least(route.threshold_key, columns.entries, start, stop)
        span.start = min(span.start, cut if route.default_left else start)
        span.stop = max(span.stop, stop if route.default_left else cut)
    return n_spans


@inline_kernel
def first_at_least(key: int, entries: Longs, low: int, high: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if key_of(entries[middle]) < key else (low, middle)
    return low


@parallel
def _mark_diverted(task: int, thread: int, growth: Growth) -> None:
    feature, entries = growth.spans[task].feature, growth.columns.entries
    diverted = growth.diverted[thread]
    for i in range(growth.spans[task].start, growth.spans[task].stop):
        prefetch_row(growth.node_of_row, 1, entries, i)
        row = row_of(entries[i])
        route = growth.routes[growth.node_of_row[row]]
        goes_left = key_of(entries[i]) < route.threshold_key
        is_diverted = (route.feature == feature) & (goes_left != route.default_left)
        diverted[row >> 6] |= np.int64(is_diverted) << (row & 63)


@parallel
def _descend(task: int, _: int, growth: Growth) -> None:
    first_child, node_of_row, seats = growth.stop, growth.node_of_row, growth.seats
    first_word, n_words = task * _WORDS_PER_TASK, (len(seats) + 63) >> 6
    for word in range(first_word, min(first_word + _WORDS_PER_TASK, n_words)):
        diverted = 0
        for thread in range(len(growth.diverted)):
            diverted |= growth.diverted[thread, word]
            growth.diverted[thread, word] = 0
        for row in range(64 * word, min(64 * word + 64, len(seats))):
            route = growth.routes[node_of_row[row]]
            node = route.left + (1 ^ route.default_left ^ ((diverted >> (row & 63)) & 1))
            is_seated = (node >= first_child) & (seats[row] != IDLE)
            node_of_row[row], seats[row] = node, (node - first_child + 1) * is_seated


@kernel
def add_leaf_values(growth: Growth, values: Floats, margins: Floats) -> None:
    for row in range(len(margins)):
        margins[row] += values[growth.node_of_row[row], 0]


# ---- Numbering the rows anew for each level, so that the cells of one node lie together ----------
#
# A column visits rows at random, which is slow once their cells outgrow the processor's caches.
# With places, a node's search stays within the node's own cells, which halve with each level.
#
#     seat of each row    b  a  b  b  a  a  b
#     its place           4  0  5  6  1  2  7       place 3 is spare, so that b starts a grain
#
# No grain is shared, so a place tells its seat, and dealing an entry takes one distant read.


@kernel
def place_rows(growth: Growth) -> None:
    seats, n_seats = growth.seats, growth.stop - growth.first + 1
    starts, ends = growth.run_starts[:n_seats], growth.run_ends[0][:n_seats]
    fill_zero(ends)
    for row in range(len(seats)):
        ends[seats[row]] += 1
    for node in range(growth.first, growth.stop):
        growth.nodes[node].n_rows = ends[node - growth.first + 1]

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
