"""Pages: runs of binned rows, dense or sparse. Data in memory is one page.

A value is stored as a *code*: its bin, or the feature's missing code, which follows the last bin.
Each code of each feature has a *cell* in a histogram.

A dense page holds its codes twice. By column, they serve to route rows through a split. By row,
they serve histograms, whose cost is one addition for each *lane*. A lane holds one feature's code,
or the codes of several short features as the digits of one byte. Lanes are dealt to *slabs*, in
which a row takes at most one cache line.

    slab 0   row 0 |lane 0 ...... lane 63|  row 1 |lane 0 ...... lane 63|  ...
    slab 1   row 0 |lane 64 .. pad|  row 1 |lane 64 .. pad|  ...
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.cuts import BYTE_CODES, Cuts
from lumenboost._data.sparse import starts_from_counts
from lumenboost._errors import XGBoostError
from lumenboost._runtime import Struct, inline_kernel
from lumenboost._runtime.arrays import CACHE_LINE, aligned_zeros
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
