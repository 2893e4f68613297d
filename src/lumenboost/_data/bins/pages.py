"""Pages: runs of binned rows, dense or sparse. Data in memory is one page.

A value is stored as a *code*: its bin, or the feature's missing code, which follows the last bin.
Each code of each feature has a *cell* in a histogram.

A dense page holds its codes twice. By column, they serve to route rows through a split. By row,
they serve histograms, whose cost is one addition for each *lane*. A lane holds one feature's code,
or the codes of several short features as the digits of one byte. Lanes are dealt to *slabs*, in
which a row takes at most one cache line.

    slab 0   row 0 |lane 0 ...... lane 63|  row 1 |lane 0 ...... lane 63|  ...
    slab 1   row 0 |lane 64 .. pad|  row 1 |lane 64 .. pad|  ...

Data that kept only its bins is *decoded* for prediction: each code stands for its bin's edge.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.bins.cuts import BYTE_CODES, Cuts
from lumenboost._data.tables.features import (
    DenseFeatures,
    Features,
    SparseFeatures,
    SparseRows,
    starts_from_counts,
)
from lumenboost._errors import XGBoostError
from lumenboost._runtime import Struct, inline_kernel, kernel
from lumenboost._runtime.arrays import CACHE_LINE, aligned_zeros, read_only
from lumenboost._runtime.intrinsics import load_word
from lumenboost._types import Bytes, Flags, Floats, Ints, Longs, Record, Records

_ROW_ALIGNMENT = 16
_MOST_CELLS = 2**31 - 1

FEATURE = np.dtype(
    [
        ("first_edge", np.int64),  # in Coding.edges
        ("n_bins", np.int64),  # those a split may use; only unweighed categories lie beyond
        ("missing_code", np.int64),
        ("n_codes", np.int64),  # without the missing code, if no row has it
        ("first_cell", np.int64),
        ("width", np.int64),  # bytes in a code: 1, 2 or 4
        ("position", np.int64),  # the widths of the features before it
        ("lane", np.int32),
        ("place_value", np.int16),  # of its digit in the lane
        ("is_categorical", np.bool_),
    ],
    align=True,
)

LANE = np.dtype(
    [
        ("position", np.int64),  # of its bytes among those of a row, over all slabs
        ("width", np.int64),
        ("n_codes", np.int64),
        ("first_member", np.int64),  # in Coding.members
        ("n_members", np.int64),
    ]
)


_KEPT_CELLS = 1 << 21  # an evaluation set this small is decoded once, and not every round
_DECODED_ROWS = 256


class Coding(Struct):
    """How values become codes, and where those are kept. All pages of a table share it."""

    features: Records  # FEATURE
    lanes: Records  # LANE
    members: Longs  # the features of each lane in turn, lowest digit first
    edges: Floats
    n_cells: int
    row_bytes: int  # over all slabs, without padding


class DensePage(Struct):
    coding: Coding
    n_rows: int
    by_row: Bytes
    by_column: Bytes


class SparsePage(Struct):
    """The cells of the values that are present, compressed by row and by column."""

    coding: Coding
    n_rows: int
    row_starts: Longs
    row_cells: NDArray[np.uint16 | np.int32]  # ascending within a row; as short as they can be
    column_starts: Longs
    column_rows: Ints  # ascending within a column
    column_cells: Ints


Page: TypeAlias = DensePage | SparsePage


class Need(NamedTuple):
    """What a sweep will read of each page, so that no more is fetched from disk."""

    whole_rows: bool
    features: Sequence[int]


class StoredPages(Protocol):
    """Pages that are kept outside memory. Page i has the rows from starts[i] to starts[i + 1]."""

    starts: Sequence[int]

    def read(self, index: int) -> Page: ...

    def sweep(self, need: Need) -> Iterator[tuple[int, Page]]: ...


class Paging(NamedTuple):
    """Which rows each page of a table has, and how to store the pages."""

    starts: Sequence[int]
    store: Callable[[Sequence[int], Iterator[Page]], StoredPages]


def make_coding(cuts: Cuts, needs_missing_code: Flags, largest: Floats) -> Coding:
    """Lay out a table, given which features lack a value in some row and their greatest values."""
    features = np.zeros(len(largest), FEATURE)
    features["first_edge"], features["n_bins"] = cuts.starts[:-1], cuts.n_bins
    features["is_categorical"] = cuts.is_categorical
    n_categories = np.where(cuts.is_categorical, np.fmax(largest, 0), 0).astype(np.int64) + 1
    features["missing_code"] = np.maximum(cuts.n_bins, n_categories)
    n_codes = features["n_codes"] = features["missing_code"] + needs_missing_code
    cell_starts = starts_from_counts(n_codes)
    if cell_starts[-1] > _MOST_CELLS:
        raise XGBoostError(
            f"The features have {cell_starts[-1]:,} bins and categories in all, and the limit is "
            f"{_MOST_CELLS:,}. Lower max_bin, or number the categories from 0 without gaps."
        )
    features["first_cell"] = cell_starts[:-1]
    widths = features["width"] = 1 << (n_codes > BYTE_CODES) + (n_codes > BYTE_CODES**2) * 1
    features["position"] = starts_from_counts(widths)[:-1]
    lanes, members = _share_lanes(features)
    return Coding(
        features=features,
        lanes=lanes,
        members=members,
        edges=cuts.edges,
        n_cells=int(cell_starts[-1]),
        row_bytes=int(lanes["width"].sum()),
    )


def _share_lanes(features: Records) -> tuple[Records, Longs]:
    """Fill lanes with features, shortest first, and note in each feature where it went."""
    n_codes, widths = features["n_codes"].tolist(), features["width"].tolist()
    groups: list[list[int]] = []
    place_values, room = [1] * len(features), BYTE_CODES + 1
    for feature in np.argsort(features["n_codes"], kind="stable").tolist():
        if room * n_codes[feature] > BYTE_CODES:
            groups.append([])
            room = 1
        groups[-1].append(feature)
        place_values[feature], room = room, room * n_codes[feature]
    # Widest first, so that no lane straddles two slabs.
    groups.sort(key=lambda group: (-widths[group[0]], min(group)))

    members = np.array([feature for group in groups for feature in group], np.int64)
    lanes = np.zeros(len(groups), LANE)
    lanes["n_members"] = [len(group) for group in groups]
    lanes["first_member"] = starts_from_counts(lanes["n_members"])[:-1]
    features["place_value"] = place_values
    features["lane"][members] = np.arange(len(lanes)).repeat(lanes["n_members"])
    highest = features[members[lanes["first_member"] + lanes["n_members"] - 1]]
    lanes["width"], lanes["n_codes"] = highest["width"], highest["place_value"] * highest["n_codes"]
    lanes["position"] = starts_from_counts(lanes["width"])[:-1]
    return lanes, members


def empty_dense_page(coding: Coding, n_rows: int) -> DensePage:
    padded = -(-coding.row_bytes // _ROW_ALIGNMENT) * _ROW_ALIGNMENT
    spare = CACHE_LINE  # kernels read whole words and vectors, past the last code
    return DensePage(
        coding=coding,
        n_rows=n_rows,
        by_row=aligned_zeros((n_rows * padded + spare,), np.uint8),
        by_column=aligned_zeros((n_rows * int(coding.features["width"].sum()) + spare,), np.uint8),
    )


@inline_kernel
def locate_in_rows(page: DensePage, position: int) -> tuple[int, int]:
    """Return where in `by_row` the first row has a position, and the step to the next row."""
    slab = position & -CACHE_LINE
    padded = (page.coding.row_bytes - slab + _ROW_ALIGNMENT - 1) & -_ROW_ALIGNMENT
    return slab * page.n_rows + position - slab, min(padded, CACHE_LINE)


@inline_kernel
def column_of(page: DensePage, feature: Record) -> Bytes:
    return page.by_column[feature.position * page.n_rows :]


@inline_kernel
def read_code(codes: Bytes, index: int, width: int) -> int:
    """Read from codes that are `width` bytes apart."""
    return load_word(codes, index * width) & ((1 << (8 * width)) - 1)


def decode(page: Page) -> Features:
    return _DecodedDense(page) if isinstance(page, DensePage) else _DecodedSparse(page)


class _DecodedDense(DenseFeatures):
    def __init__(self, page: DensePage) -> None:
        self.n_rows, self.n_columns = page.n_rows, len(page.coding.features)
        self._page = page

    def rows(self, start: int, stop: int) -> Floats:
        if self.n_rows * self.n_columns <= _KEPT_CELLS:
            return self._whole[start:stop]
        return self._decode(start, min(stop, self.n_rows), 0, self.n_columns)

    def columns(self, start: int, stop: int) -> Floats:
        block = self._decode(0, self.n_rows, start, min(stop, self.n_columns))
        return read_only(np.ascontiguousarray(block.T))

    @cached_property
    def _whole(self) -> Floats:
        return self._decode(0, self.n_rows, 0, self.n_columns)

    def _decode(self, start: int, stop: int, first_column: int, stop_column: int) -> Floats:
        values = np.empty((stop - start, stop_column - first_column), np.float32)
        _decode_dense(self._page, start, first_column, values)
        return read_only(values)


class _DecodedSparse(SparseFeatures):
    def __init__(self, page: SparsePage) -> None:
        self.n_rows, self.n_columns = page.n_rows, len(page.coding.features)
        self._page = page

    def rows(self, start: int, stop: int) -> SparseRows:
        starts = self._page.row_starts[start : stop + 1]
        cells = self._page.row_cells[starts[0] : starts[-1]]
        columns, values = (table[cells] for table in self._by_cell)
        return SparseRows(*map(read_only, (starts - starts[0], columns, values)))

    @cached_property
    def _by_cell(self) -> tuple[Ints, Floats]:
        """Each cell's column and value."""
        coding = self._page.coding
        columns = np.arange(self.n_columns, dtype=np.int32).repeat(coding.features["n_codes"])
        return columns, values_by_cell(coding)


def values_by_cell(coding: Coding) -> Floats:
    values = np.empty(coding.n_cells, np.float32)
    _decode_cells(coding, values)
    return values


@inline_kernel
def _value_of(coding: Coding, feature: Record, code: int) -> np.float32:
    if code == feature.missing_code:
        return np.float32(np.nan)
    return np.float32(code) if feature.is_categorical else coding.edges[feature.first_edge + code]


@kernel
def _decode_dense(page: DensePage, first_row: int, first_column: int, values_out: Floats) -> None:
    for start in range(0, len(values_out), _DECODED_ROWS):
        for column in range(values_out.shape[1]):
            feature = page.coding.features[first_column + column]
            codes, width = column_of(page, feature), feature.width
            for row in range(start, min(start + _DECODED_ROWS, len(values_out))):
                code = read_code(codes, first_row + row, width)
                values_out[row, column] = _value_of(page.coding, feature, code)


@kernel
def _decode_cells(coding: Coding, values_out: Floats) -> None:
    for index in range(len(coding.features)):
        feature = coding.features[index]
        for code in range(feature.n_codes):
            values_out[feature.first_cell + code] = _value_of(coding, feature, code)
