"""The apply step: rows follow the splits, and at last take their leaves' values.

Each shard is partitioned by one thread, in place, a block at a time. A block is *routed*, which
gives each row a flag, and then its rows are appended to their sides, in order:

    the node's rows    2  3  5  7  8  9
    goes right         0  1  0  0  1  0
    in place           2  5  7  9  ·  ·      spare   3  8
    at the end         2  5  7  9 | 3  8     the ranges of the left child and of the right
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.bins.pages import DensePage, Page, SparsePage, column_of, read_code
from lumenboost._runtime import (
    Team,
    by_first_argument,
    inline_kernel,
    kernel,
    loop_kernel,
    parallel,
)
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._runtime.vectors import can_partition_eight, partition_eight, stack_array
from lumenboost._trees.hist.state import BLOCK, NONE, Growth, PageRows, Rows, count_rows
from lumenboost._trees.rules import leaf_value
from lumenboost._types import Bytes, Flags, Floats, Ints, Longs

_SHARDS_PER_THREAD = 4
_SHARD_ROWS = 1 << 12, 1 << 17  # fewest and most; a shard's margins should stay in cache
_ROWS_WORTH_SHARING = 2048
SPARE_ROWS = 8  # written, but not used, past the end of the right rows


def new_page_rows(first_row: int, n_rows: int, node_room: int, n_threads: int) -> PageRows:
    fewest, most = _SHARD_ROWS
    n_shards = max(min(_SHARDS_PER_THREAD * n_threads, n_rows // fewest), n_rows // most, 1)
    return PageRows(
        first_row=first_row,
        rows=np.empty(n_rows, np.uint32),
        ranges=np.zeros((2 * n_shards, node_room, 2), np.int32),
        spare_rows=np.empty((n_threads, n_rows // n_shards + 1 + SPARE_ROWS), np.uint32),
    )


@kernel
def count_shards(page_rows: PageRows) -> int:
    return len(page_rows.ranges) // 2


@parallel
def start_partition(shard: int, thread: int, page_rows: PageRows, kept: Flags) -> None:
    """Put a shard's rows in the root. `kept` is empty, or says which rows are sampled."""
    n_rows, n_shards = len(page_rows.rows), count_shards(page_rows)
    start, stop = n_rows * shard // n_shards, n_rows * (shard + 1) // n_shards
    rows, spare, n_kept = page_rows.rows[start:stop], page_rows.spare_rows[thread], 0
    if len(kept):
        for i in range(len(rows)):
            rows[n_kept] = spare[i - n_kept] = start + i
            n_kept += kept[page_rows.first_row + start + i]
        copy_into(rows[n_kept:], spare[: len(rows) - n_kept])
    else:
        n_kept = len(rows)
        for i in range(len(rows)):
            rows[i] = start + i
    _set_range(page_rows.ranges[2 * shard, 0], start, start + n_kept)
    _set_range(page_rows.ranges[2 * shard + 1, 0], start + n_kept, stop)


@kernel
def _set_range(range_out: np.ndarray, start: int, stop: int) -> None:
    range_out[0], range_out[1] = start, stop


@kernel
def apply_splits(team: Team, growth: Growth, page: Page, page_rows: PageRows) -> None:
    """Hand the rows of each node of the batch to its children."""
    n_rows = 0
    for i in range(growth.batch_size):
        n_rows += count_rows(page_rows, growth.batch[i])
    n_tasks = min(count_shards(page_rows), 1 + n_rows // _ROWS_WORTH_SHARING)
    _partition_shards(team, n_tasks, growth, page, page_rows, n_tasks)


@parallel
def _partition_shards(
    task: int, thread: int, growth: Growth, page: Page, page_rows: PageRows, n_tasks: int
) -> None:
    n_shards, spare = count_shards(page_rows), page_rows.spare_rows[thread]
    segments = range(2 * (n_shards * task // n_tasks), 2 * (n_shards * (task + 1) // n_tasks))
    goes_right = growth.row_goes_right[thread]
    for member in range(growth.batch_size):
        node = growth.batch[member]
        feature, left = growth.nodes.splits.records[node].feature, growth.nodes.records[node].left
        is_right = directions_of_codes(growth, node, thread)
        for segment in segments:
            ranges = page_rows.ranges[segment]
            start, stop = ranges[node, 0], ranges[node, 1]
            rows, n_left = page_rows.rows[start:stop], 0
            for first in range(0, len(rows), BLOCK):
                block = rows[first : first + BLOCK]
                _route(page, feature, is_right, block, goes_right)
                n_left += partition_block(block, goes_right, rows[n_left:], spare[first - n_left :])
            copy_into(rows[n_left:], spare[: len(rows) - n_left])
            _set_range(ranges[left], start, start + n_left)
            _set_range(ranges[left + 1], start + n_left, stop)


@loop_kernel
def partition_block(rows: Rows, goes_right: Bytes, left_out: Rows, right_out: Rows) -> int:
    """Return how many rows go left. `left_out` may begin at `rows`, or before it.

    No branch depends on a row.
    """
    n_left, n_vectorised = 0, len(rows) & -8 if can_partition_eight() else 0
    for i in range(0, n_vectorised, 8):
        n_left += partition_eight(rows, goes_right, i, left_out, right_out, n_left)
    for i in range(n_vectorised, len(rows)):
        left_out[n_left] = right_out[i - n_left] = rows[i]
        n_left += 1 - goes_right[i]
    return n_left


class LeafIds(NamedTuple):
    """Where to note each row's leaf, in place of adding its value to the margins."""

    of_nodes: Ints  # what to call each
    of_rows: Ints


class _Arrivals(NamedTuple):
    """Rows of a page, and the leaves that they end in."""

    first_row: int  # of the page
    rows: Rows
    goes_right: Bytes
    leaves: tuple[int, int]


@parallel
def reach_leaves(
    shard: int, thread: int, growth: Growth, page: Page, page_rows: PageRows, out: Floats | LeafIds
) -> None:
    """Update a shard's margins or leaf ids. A path's last split is applied here, unpartitioned."""
    nodes, goes_right = growth.nodes, growth.row_goes_right[thread]
    for node in range(nodes.count):
        record = nodes.records[node]
        if record.is_partitioned or (node > 0 and not nodes.records[record.parent].is_partitioned):
            continue
        is_split = record.left != NONE
        left = record.left if is_split else node
        is_right = directions_of_codes(growth, node, thread) if is_split else goes_right
        for segment in range(2 * shard, 2 * shard + 2):
            stop = page_rows.ranges[segment, node, 1]
            for first in range(page_rows.ranges[segment, node, 0], stop, BLOCK):
                rows = page_rows.rows[first : min(first + BLOCK, stop)]
                if is_split:
                    _route(page, nodes.splits.records[node].feature, is_right, rows, goes_right)
                arrivals = _Arrivals(page_rows.first_row, rows, goes_right, (left, left + is_split))
                _arrive(out, growth, thread, arrivals)


@kernel
def _add_leaf_values(margins_out: Floats, growth: Growth, thread: int, arrivals: _Arrivals) -> None:
    values, (first_row, rows, goes_right, leaves) = growth.leaf_values[thread], arrivals
    for output in range(len(margins_out)):
        for side in range(2):
            values[side] = leaf_value(growth.rules, growth.nodes.weights[leaves[side], output])
        _add_values(rows, goes_right, values, margins_out[output][first_row:])


@loop_kernel
def _note_leaves(ids_out: LeafIds, growth: Growth, thread: int, arrivals: _Arrivals) -> None:
    first_row, rows, goes_right, (left, right) = arrivals
    on_left, on_right = ids_out.of_nodes[left], ids_out.of_nodes[right]
    by_row = ids_out.of_rows[first_row:]
    for i in range(len(rows)):
        by_row[rows[i]] = on_left + (on_right - on_left) * goes_right[i]


_arrive = by_first_argument({np.ndarray: _add_leaf_values, LeafIds: _note_leaves})


@loop_kernel
def _add_values(rows: Rows, goes_right: Bytes, values: Floats, margins_out: Floats) -> None:
    for i in range(len(rows)):
        margins_out[rows[i]] += values[goes_right[i]]


@kernel
def directions_of_codes(growth: Growth, node: int, thread: int) -> Bytes:
    """Return 1 for each code that a node's split sends right, and 0 for the others."""
    split, is_right = growth.nodes.splits.records[node], growth.code_goes_right[thread]
    feature = growth.coding.features[split.feature]
    first_right, n_bins = split.first_right, feature.n_bins
    if split.n_listed:
        first_right = 0 if split.listed_go_left else n_bins
    for code in range(feature.missing_code):
        is_right[code] = (code >= first_right) & (code < n_bins)
    for i in range(split.n_listed):
        is_right[growth.nodes.splits.listed[node, i]] ^= 1
    is_right[feature.missing_code] = not split.default_left
    return is_right


def routes_of(growth: Growth, nodes: Longs) -> tuple[Ints, Bytes, Floats]:
    """Describe some nodes to a GPU: where each is and how it splits, and its value as a leaf.

    A route is (node, depth, left child, feature, where its directions of codes start).
    """
    is_split = growth.nodes.records["left"][nodes] != NONE
    features = growth.nodes.splits.records["feature"][nodes[is_split]]
    directions = np.empty((growth.coding.features["missing_code"][features] + 1).sum(), np.uint8)
    routes, values = np.empty((len(nodes), 5), np.int32), np.empty(len(nodes), np.float32)
    _write_routes(growth, nodes, routes, directions, values)
    return routes, directions, values


@kernel
def _write_routes(
    growth: Growth, nodes: Longs, routes_out: Ints, directions_out: Bytes, values_out: Floats
) -> None:
    start = 0
    for i in range(len(nodes)):
        node, route = nodes[i], routes_out[i]
        record, feature = growth.nodes.records[node], growth.nodes.splits.records[node].feature
        route[0], route[1], route[2] = node, record.depth, record.left
        route[3], route[4] = feature, start
        values_out[i] = leaf_value(growth.rules, growth.nodes.weights[node, 0])
        if record.left != NONE:
            n_codes = growth.coding.features[feature].missing_code + 1
            copy_into(directions_out[start:], directions_of_codes(growth, node, 0)[:n_codes])
            start += n_codes


# ---- Routing: which way each row goes ------------------------------------------------------------

_STRETCH = 1 << 13  # rows
# Costs, in steps of spreading one entry. They decide the speed only.
_STEPS_PER_SEARCH = 16
_ROWS_CLEARED_PER_STEP = 64


@loop_kernel
def _route_dense(
    page: DensePage, index: int, is_right: Bytes, rows: Rows, goes_right_out: Bytes
) -> None:
    """Look up each row's code in `is_right`."""
    codes, width = column_of(page, page.coding.features[index]), page.coding.features[index].width
    if width == 1:
        for i in range(len(rows)):
            goes_right_out[i] = is_right[codes[rows[i]]]
    else:
        for i in range(len(rows)):
            goes_right_out[i] = is_right[read_code(codes, rows[i], width)]


@loop_kernel
def _route_sparse(
    page: SparsePage, index: int, is_right: Bytes, rows: Rows, goes_right_out: Bytes
) -> None:
    """Look up each row's code in `is_right`. The rows ascend, and so do the column's."""
    feature, start = page.coding.features[index], page.column_starts[index]
    present = page.column_rows[start : page.column_starts[index + 1]]
    first_row, stop_row = int(np.int64(rows[0])), rows[len(rows) - 1] + 1
    first = bisect(present, first_row)
    stop = _gallop(present, first, stop_row)
    cells = page.column_cells[start + first : start + stop]
    if_missing = is_right[feature.missing_code]
    column = _Column(present[first:stop], cells, feature.first_cell, if_missing, is_right)
    spreading_cost = stop - first + (stop_row - first_row) // _ROWS_CLEARED_PER_STEP
    if spreading_cost < _STEPS_PER_SEARCH * len(rows):
        _route_by_spreading(column, rows, goes_right_out)
    else:
        _route_by_searching(column, rows, goes_right_out)


class _Column(NamedTuple):
    """Some entries of the feature that is split on."""

    rows: Ints
    cells: Ints
    first_cell: int
    if_missing: int
    is_right: Bytes  # by code


@inline_kernel
def _direction(column: _Column, entry: int) -> int:
    return column.is_right[column.cells[entry] - column.first_cell]


@kernel
def _route_by_spreading(column: _Column, rows: Rows, goes_right_out: Bytes) -> None:
    """Write out the direction of every row in a stretch, and read off those that are asked for."""
    by_row, done, stop = stack_array(_STRETCH, np.uint8), 0, 0
    present, if_missing = column.rows, column.if_missing
    while done < len(rows):
        start = int(np.int64(rows[done]))
        length = min(rows[len(rows) - 1] + 1 - start, _STRETCH)
        for i in range(length):
            by_row[i] = if_missing
        first = _gallop(present, stop, start)
        stop = _gallop(present, first, start + length)
        for entry in range(first, stop):
            by_row[present[entry] - start] = _direction(column, entry)
        inside = rows[done : done + bisect(rows[done:], start + length)]
        for i in range(len(inside)):
            goes_right_out[done + i] = by_row[inside[i] - start]
        done += len(inside)


@kernel
def _route_by_searching(column: _Column, rows: Rows, goes_right_out: Bytes) -> None:
    present, if_missing, entry = column.rows, column.if_missing, 0
    for i in range(len(rows)):
        if entry < len(present) and present[entry] < rows[i]:
            entry = _gallop(present, entry, rows[i])
        is_present = entry < len(present) and present[entry] == rows[i]
        goes_right_out[i] = _direction(column, entry) if is_present else if_missing


@kernel
def bisect(ascending: np.ndarray, value: int) -> int:
    """Count the items below `value`."""
    low, remaining = 0, len(ascending)
    while remaining > 1:
        half = remaining >> 1
        low += half * (ascending[low + half] < value)
        remaining -= half
    return low + (remaining > 0 and ascending[low] < value)


@kernel
def _gallop(ascending: Ints, start: int, value: int) -> int:
    """Like `bisect`, but quick when the answer is just past `start`."""
    reach = 2
    while start + reach < len(ascending) and ascending[start + reach] < value:
        reach *= 4
    return start + bisect(ascending[start : start + reach], value)


_route = by_first_argument({DensePage: _route_dense, SparsePage: _route_sparse})
