"""Moving rows to the children of their nodes, by reading only the columns that were split on.

A row follows its split's default direction unless a present value *diverts* it. Each thread marks
diverted rows in a bitmap of its own, which no other core writes to and which fits a fast cache.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._model.tree import NO_CHILD
from lumenboost._runtime import Team, inline_kernel, kernel, parallel
from lumenboost._trees.exact.columns import SortedColumns, key_of, make_entry, row_of
from lumenboost._trees.exact.nodes import NO_FEATURE
from lumenboost._trees.exact.search import IDLE
from lumenboost._types import Flags, Floats, Ints, Longs, Records

_WORDS_PER_TASK = 256
ROWS_PER_TASK = 64 * _WORDS_PER_TASK

_ROUTE = np.dtype(
    [
        ("feature", np.int32),  # NO_FEATURE if the node's rows stay
        ("threshold_key", np.int32),
        ("default_left", np.int32),
        ("left", np.int32),  # the node itself if its rows stay
    ],
    align=True,
)
_SPAN = np.dtype([("feature", np.int64), ("start", np.int64), ("stop", np.int64)], align=True)


class Rows(NamedTuple):
    nodes: Ints  # where each row is, whether the tree learns from it or not
    seats: Ints  # as `Level` has them
    diverted: Longs  # [n_threads, words]: a bit for each row; zero between levels
    span_of_feature: Ints  # scratch


def make_rows(n_rows: int, n_features: int, n_threads: int) -> Rows:
    nodes, seats = np.empty((2, n_rows), np.int32)
    diverted = np.zeros((n_threads, -(-n_rows // 64)), np.int64)
    return Rows(nodes, seats, diverted, np.zeros(n_features, np.int32))


def seat_at_root(rows: Rows, kept: Flags) -> None:
    """Put all rows in the root. `kept` marks those that it learns from, or is empty for all."""
    rows.nodes.fill(0)
    rows.diverted.fill(0)  # an interrupted tree may have left some marks
    rows.seats[:] = kept if len(kept) else IDLE + 1


def move_rows(team: Team, columns: SortedColumns, nodes: Records, first: int, rows: Rows) -> None:
    """Apply the splits of the last level of `nodes`, which starts at `first`."""
    routes, spans = np.empty(len(nodes), _ROUTE), np.empty(len(nodes) - first, _SPAN)
    _move_rows(team, columns, nodes, first, routes, spans, rows)


@kernel
def _move_rows(
    team: Team,
    columns: SortedColumns,
    nodes: Records,
    first: int,
    routes: Records,
    spans: Records,
    rows: Rows,
) -> None:
    _plan_routes(nodes, first, routes)
    n_spans = _plan_spans(columns, routes[first:], rows.span_of_feature, spans)
    _mark_diverted(team, n_spans, columns.entries, spans, routes, rows)
    _descend(team, -(-len(rows.nodes) // ROWS_PER_TASK), routes, rows)


@kernel
def _plan_routes(nodes: Records, first: int, routes_out: Records) -> None:
    for i in range(len(nodes)):
        route, split = routes_out[i], nodes[i].split
        if i < first or nodes[i].left == NO_CHILD:
            route.feature, route.threshold_key, route.default_left, route.left = NO_FEATURE, 0, 1, i
        else:
            route.feature, route.left = split.feature, nodes[i].left
            route.threshold_key = key_of(make_entry(split.threshold, 0))
            route.default_left = split.default_left


@kernel
def _plan_spans(
    columns: SortedColumns, routes: Records, span_of_feature: Ints, spans_out: Records
) -> int:
    """List the features split on, each with the entries that some split of it could divert."""
    n_spans = 0
    for i in range(len(routes)):
        route, feature = routes[i], routes[i].feature
        if feature == NO_FEATURE:
            continue
        start, stop = columns.starts[feature], columns.starts[feature + 1]
        known = span_of_feature[feature]  # stale unless that span points back at the feature
        if known >= n_spans or spans_out[known].feature != feature:
            span_of_feature[feature], new = n_spans, spans_out[n_spans]
            new.feature, new.start, new.stop = feature, stop, start
            n_spans += 1
        span = spans_out[span_of_feature[feature]]
        cut = start + _count_below(columns.entries[start:stop], route.threshold_key)
        span.start = min(span.start, cut if route.default_left else start)
        span.stop = max(span.stop, stop if route.default_left else cut)
    return n_spans


@inline_kernel
def _count_below(entries: Longs, key: int) -> int:
    low, high = 0, len(entries)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if key_of(entries[middle]) < key else (low, middle)
    return low


@parallel
def _mark_diverted(
    task: int, thread: int, entries: Longs, spans: Records, routes: Records, rows: Rows
) -> None:
    feature, diverted = spans[task].feature, rows.diverted[thread]
    for entry in entries[spans[task].start : spans[task].stop]:
        row = row_of(entry)
        route = routes[rows.nodes[row]]
        goes_left = key_of(entry) < route.threshold_key
        is_diverted = (route.feature == feature) & (goes_left != route.default_left)
        diverted[row >> 6] |= np.int64(is_diverted) << (row & 63)


@parallel
def _descend(task: int, thread: int, routes: Records, rows: Rows) -> None:
    first_child = len(routes)
    first_word = task * _WORDS_PER_TASK
    for word in range(first_word, min(first_word + _WORDS_PER_TASK, rows.diverted.shape[1])):
        diverted = 0
        for marker in range(len(rows.diverted)):
            diverted |= rows.diverted[marker, word]
            rows.diverted[marker, word] = 0
        for row in range(64 * word, min(64 * word + 64, len(rows.nodes))):
            route = routes[rows.nodes[row]]
            node = route.left + (1 ^ route.default_left ^ ((diverted >> (row & 63)) & 1))
            is_seated = (node >= first_child) & (rows.seats[row] != IDLE)
            rows.nodes[row], rows.seats[row] = node, (node - first_child + 1) * is_seated


@parallel
def add_leaf_values(task: int, thread: int, nodes: Ints, values: Floats, margins: Floats) -> None:
    for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(nodes))):
        margins[row] += values[nodes[row]]
