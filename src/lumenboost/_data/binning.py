"""From a table of numbers to a page of codes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lumenboost._data.cuts import CutFinder, Cuts
from lumenboost._data.decoding import decode
from lumenboost._data.features import DenseFeatures, Features, SparseFeatures
from lumenboost._data.pages import (
    Coding,
    DensePage,
    Page,
    SparsePage,
    column_of,
    empty_dense_page,
    locate_in_rows,
    make_coding,
)
from lumenboost._data.transposing import SparseColumns
from lumenboost._runtime import get_team, kernel, loop_kernel, parallel
from lumenboost._runtime.arrays import per_thread, read_only
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import LANES, count_at_most, load, stack_array
from lumenboost._types import Bytes, Flags, Floats, Ints, Longs, Record

_BLOCK = 256  # rows; their values, codes and slab stay in the first-level cache
_CELLS_PER_THREAD = 1 << 19  # what a lazy table converts at a time
_COLUMNS_PER_TASK = 16
_TWO_LEVELS = LANES * LANES  # bins


@dataclass(frozen=True)
class Binned:
    cuts: Cuts
    page: Page
    n_present: int

    def decoded(self) -> Features:
        """Return the table with each value lowered to its bin's edge."""
        return decode(self.page)


class Survey(NamedTuple):
    """What must be known of each column before any row is coded."""

    n_present: Longs
    largest: Floats


def bin_features(
    features: Features,
    is_categorical: Flags,
    max_bin: int,
    row_weights: Floats | None,
    n_threads: int,
    cuts: Cuts | None = None,
) -> Binned:
    """Bin a table by the cuts given, or else by its own."""
    finder = CutFinder(features.n_rows, max_bin, row_weights, n_threads)
    if isinstance(features, SparseFeatures):
        columns = SparseColumns(features, n_threads)
        cuts = cuts or finder.of_sparse(columns, is_categorical)
        none_missing = np.zeros(features.n_columns, np.bool_)
        coding = make_coding(cuts, none_missing, columns.reduced(np.maximum))
        page = code_sparse(columns, coding, n_threads)
        return Binned(cuts, page, len(columns.values))
    assert isinstance(features, DenseFeatures)
    cuts = cuts or finder.of_dense(features, is_categorical)
    survey = survey_dense(features, n_threads)
    coding = make_coding(cuts, survey.n_present < features.n_rows, survey.largest)
    return Binned(cuts, code_dense(features, coding, n_threads), int(survey.n_present.sum()))


def survey_dense(features: DenseFeatures, n_threads: int) -> Survey:
    n_columns = features.n_columns
    n_present = per_thread(n_threads, n_columns, np.int64)
    largest = per_thread(n_threads, n_columns, np.float32)
    for _, n_blocks, values in _runs_of_rows(features, n_threads):
        _survey_block(get_team(n_threads), n_blocks, values, n_present, largest)
    return Survey(n_present.sum(axis=0)[:n_columns], largest.max(axis=0)[:n_columns])


def code_dense(features: DenseFeatures, coding: Coding, n_threads: int) -> DensePage:
    page = empty_dense_page(coding, features.n_rows)
    for start, n_blocks, values in _runs_of_rows(features, n_threads):
        _code_block(get_team(n_threads), n_blocks, values, start, page)
    return page


def code_sparse(columns: SparseColumns, coding: Coding, n_threads: int) -> SparsePage:
    cells = np.empty(len(columns.values), np.int32)
    n_tasks = -(-len(coding.features) // _COLUMNS_PER_TASK)
    _code_columns(get_team(n_threads), n_tasks, coding, columns.starts, columns.values, cells)
    return SparsePage(
        coding=coding,
        n_rows=len(columns.row_starts) - 1,
        row_starts=columns.row_starts.copy(),
        row_cells=columns.in_row_order(cells, np.uint16 if coding.n_cells <= 2**16 else np.int32),
        column_starts=columns.starts,
        column_rows=columns.rows,
        column_cells=cells,
    )


def _runs_of_rows(features: DenseFeatures, n_threads: int) -> Iterator[tuple[int, int, Floats]]:
    """Yield each run's first row, number of blocks and values."""
    step = max(_CELLS_PER_THREAD // max(features.n_columns, 1) // _BLOCK, 1) * _BLOCK * n_threads
    for start in range(0, features.n_rows, step):
        values = features.rows(start, min(start + step, features.n_rows))
        yield start, -(-len(values) // _BLOCK), read_only(values)


@parallel
def _survey_block(
    block: int, thread: int, values: Floats, n_present_out: Longs, largest_out: Floats
) -> None:
    for row in range(block * _BLOCK, min((block + 1) * _BLOCK, len(values))):
        for column in range(values.shape[1]):
            value, largest = values[row, column], largest_out[thread, column]
            n_present_out[thread, column] += value == value
            largest_out[thread, column] = value if value > largest else largest


@loop_kernel
def _find_codes(coding: Coding, feature: Record, values: Floats, codes_out: Ints) -> None:
    edges = coding.edges[feature.first_edge : feature.first_edge + feature.n_bins]
    if feature.is_categorical:
        for i in range(len(values)):
            codes_out[i] = values[i] if values[i] == values[i] else np.float32(0)
    elif len(edges) <= _TWO_LEVELS:
        _search_two_levels(edges, values, codes_out)
    else:
        _search_by_halves(edges, values, codes_out)
    missing_code = np.int32(feature.missing_code)
    for i in range(len(values)):
        codes_out[i] = codes_out[i] if values[i] == values[i] else missing_code


@kernel
def _search_two_levels(edges: Floats, values: Floats, codes_out: Ints) -> None:
    """Count the edges at or below a value: every sixteenth in one vector, then those between."""
    fine, coarse = stack_array(_TWO_LEVELS, np.float32), stack_array(LANES, np.float32)
    for i in range(min(len(edges) + LANES, len(fine))):
        fine[i] = edges[i + 1] if i + 1 < len(edges) else np.nan  # NaN is never counted
    for group in range(LANES):
        last = (group + 1) * LANES
        coarse[group] = edges[last] if last < len(edges) else np.nan
    group_ends = load(coarse, 0)
    for i in range(len(values)):
        first = LANES * count_at_most(group_ends, values[i])
        codes_out[i] = first + count_at_most(load(fine, first), values[i])


@kernel
def _search_by_halves(edges: Floats, values: Floats, codes_out: Ints) -> None:
    """Search for all values in step, one halving at a time: no branch, and no load waits."""
    fill_zero(codes_out[: len(values)])
    remaining = len(edges)
    while remaining > 1:
        half = remaining >> 1
        for i in range(len(values)):
            codes_out[i] += half * (edges[codes_out[i] + half] <= values[i])
        remaining -= half


@parallel
def _code_block(block: int, _: int, values: Floats, first_row: int, page_out: DensePage) -> None:
    start = block * _BLOCK
    rows = values[start : start + _BLOCK]
    column, codes = stack_array(_BLOCK, np.float32)[: len(rows)], stack_array(_BLOCK, np.int32)
    for index in range(values.shape[1]):
        feature = page_out.coding.features[index]
        for i in range(len(rows)):
            column[i] = rows[i, index]
        _find_codes(page_out.coding, feature, column, codes)
        offset, stride = locate_in_rows(page_out, page_out.coding.lanes[feature.lane].position)
        by_row = page_out.by_row[offset + (first_row + start) * stride :]
        in_column = column_of(page_out, feature)[(first_row + start) * feature.width :]
        _add_digits(codes[: len(rows)], feature.width, feature.place_value, stride, by_row)
        _add_digits(codes[: len(rows)], feature.width, 1, feature.width, in_column)


@loop_kernel
def _add_digits(codes: Ints, width: int, place_value: int, stride: int, bytes_out: Bytes) -> None:
    for byte in range(width):
        for i in range(len(codes)):
            bytes_out[i * stride + byte] += (codes[i] >> (8 * byte)) * place_value


@parallel
def _code_columns(
    task: int, _: int, coding: Coding, starts: Longs, values: Floats, cells_out: Ints
) -> None:
    first = task * _COLUMNS_PER_TASK
    for index in range(first, min(first + _COLUMNS_PER_TASK, len(coding.features))):
        feature = coding.features[index]
        cells = cells_out[starts[index] : starts[index + 1]]
        _find_codes(coding, feature, values[starts[index] : starts[index + 1]], cells)
        for i in range(len(cells)):
            cells[i] += feature.first_cell
