"""The apply step: rows follow the splits, and at last take their leaves' values."""

import numpy as np

from lumenboost._data.pages import DensePage, Page, SparsePage
from lumenboost._runtime import Team, by_first_argument, kernel, loop_kernel, parallel
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._trees.hist.dense import route_dense
from lumenboost._trees.hist.node_rows import BLOCK, Rows, count_rows
from lumenboost._trees.hist.parting import SPARE_ROWS, part_rows
from lumenboost._trees.hist.sparse import route_sparse
from lumenboost._trees.hist.state import NONE, Growth, PageRows
from lumenboost._trees.rules import leaf_value
from lumenboost._types import Bytes, Flags, Floats

_SHARDS_PER_THREAD = 4
_SHARD_ROWS = 1 << 12, 1 << 17  # fewest and most; a shard's margins should stay in cache
_ROWS_WORTH_SHARING = 2048

_route = by_first_argument({DensePage: route_dense, SparsePage: route_sparse})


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
def gather_at_root(shard: int, thread: int, page_rows: PageRows, kept: Flags) -> None:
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
                n_left += part_rows(block, goes_right, rows[n_left:], spare[first - n_left :])
            copy_into(rows[n_left:], spare[: len(rows) - n_left])
            _set_range(ranges[left], start, start + n_left)
            _set_range(ranges[left + 1], start + n_left, stop)


@parallel
def add_leaf_values(
    shard: int, thread: int, growth: Growth, page: Page, page_rows: PageRows, margins_out: Floats
) -> None:
    """Update a shard's margins. The last split on a path is applied here, with no partition."""
    nodes = growth.nodes
    goes_right, values = growth.row_goes_right[thread], growth.leaf_values[thread]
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
                for output in range(len(margins_out)):
                    margins = margins_out[output][page_rows.first_row :]
                    for side in range(2):
                        weight = nodes.weights[left + side * is_split, output]
                        values[side] = leaf_value(growth.rules, weight)
                    _add_values(rows, goes_right, values, margins)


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
