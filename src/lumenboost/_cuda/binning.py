"""Binning on the device, a column at a time.

The device sorts a column, and then answers for it as a worker does: with counts in ranges of
values, from which the host narrows down the CPU's own cuts.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import cupy
import numpy as np

from lumenboost._cuda.programs import THREADS, DeviceArray, Program, grid_for, upload
from lumenboost._data.bins import cuts as cutting
from lumenboost._data.bins.binning import Binned, bin_features
from lumenboost._data.bins.cuts import Buckets, CutFinder, Cuts
from lumenboost._data.bins.pages import Coding, DensePage, Page, make_coding, values_by_cell
from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.features import DenseFeatures, Features
from lumenboost._data.tables.from_cuda import DeviceFeatures
from lumenboost._runtime.communicator import ALONE
from lumenboost._runtime.intrinsics import sortable_bits
from lumenboost._types import Ints, Longs

KERNELS = Program(
    "binning.cu",
    SORTABLE=sortable_bits,
    PARTS=cutting.PARTS,
    LOWEST_KEY=cutting.LOWEST_KEY,
    HIGHEST_KEY=cutting.HIGHEST_KEY,
)


class DeviceBins(Binned):
    """A table of codes on the device, [n_rows, n_features], all as wide as the widest."""

    def __init__(self, cuts: Cuts, coding: Coding, codes: DeviceArray, n_present: int) -> None:
        self.cuts, self.coding, self.codes, self.n_present = cuts, coding, codes, n_present

    @cached_property
    def page(self) -> Page:  # type: ignore[override]
        """The same codes on the host, should the CPU be asked to train on them."""
        cuts = self.cuts
        return bin_features(self.decoded(), cuts.is_categorical, cuts.max_bin, None, 1, cuts).page

    def decoded(self) -> Features:
        return _Decoded(self.codes, self.coding)


class _Decoded(DeviceFeatures):
    def __init__(self, codes: DeviceArray, coding: Coding) -> None:
        super().__init__(codes)
        self._coding = coding

    def block(self, rows: slice, columns: slice = slice(None)) -> DeviceArray:
        first_cells = cupy.asarray(self._coding.features["first_cell"][columns])
        cells = cupy.asarray(self.array[rows, columns]) + first_cells
        return cupy.asarray(values_by_cell(self._coding))[cells]


def bin_on_device(dataset: Dataset, max_bin: int, cuts: Cuts | None) -> DeviceBins:
    """Bin a dense table, on the host or on a device, with its own cuts unless they are given."""
    features, is_categorical, n_rows = (
        dataset.features,
        dataset.schema.is_categorical,
        dataset.n_rows,
    )
    assert isinstance(features, DenseFeatures)
    finder = CutFinder(n_rows, max_bin, dataset.targets.row_weights(), 1, ALONE)
    weights = upload(finder.weights)
    codes = cupy.empty((n_rows, features.n_columns), np.uint8)
    scratch = cupy.empty(n_rows, np.int32)  # keys, and then codes
    n_present, largest = np.empty((2, features.n_columns), np.int64)
    for index, values in enumerate(_columns(features)):
        tally = cupy.zeros(4, np.int64)
        KERNELS.make_keys(grid_for(n_rows), n_rows, values, weights, scratch, tally)
        n_present[index], n_counted, largest[index], _ = tally.get().tolist()
        if cuts is None:
            found = finder.add_buckets(_SortedColumn(scratch, weights, n_counted))
        else:
            found = cuts.edges[cuts.starts[index] : cuts.starts[index + 1]], cuts.largest[index]
        at = slice(index, index + 1)
        own = Cuts.join([found], is_categorical[at], max_bin)
        (feature,) = make_coding(own, n_present[at] < n_rows, _as_floats(largest[at])).features
        edges = None if feature["is_categorical"] else upload(own.edges)
        layout = int(feature["n_bins"]), edges, int(feature["missing_code"])
        KERNELS.find_codes(grid_for(n_rows), n_rows, values, *layout, scratch)
        if feature["width"] > codes.itemsize:
            codes = codes.astype(f"u{feature['width']}")
        codes[:, index] = scratch
    cuts = cuts or finder.cuts(is_categorical)
    coding = make_coding(cuts, n_present < n_rows, _as_floats(largest))
    return DeviceBins(cuts, coding, codes, int(n_present.sum()))


def codes_on_device(binned: Binned) -> tuple[Coding, DeviceArray]:
    """Return a dense table's codes on the current device, wherever they were made."""
    if isinstance(binned, DeviceBins):
        return binned.coding, cupy.asarray(binned.codes)
    page = binned.page
    assert isinstance(page, DensePage)
    layout, n_rows = page.coding.features, page.n_rows
    codes = cupy.empty((n_rows, len(layout)), f"u{layout['width'].max()}")
    for index, (position, width) in enumerate(layout[["position", "width"]].tolist()):
        column = page.by_column[position * n_rows : (position + width) * n_rows]
        codes[:, index] = cupy.asarray(column.view(f"u{width}"))
    return page.coding, codes


def _as_floats(bits: Longs) -> Any:
    return bits.astype(np.int32).view(np.float32)


def _columns(features: DenseFeatures) -> Iterator[DeviceArray]:
    if isinstance(features, DeviceFeatures):
        for index in range(features.n_columns):
            yield features.block(slice(None), slice(index, index + 1))
    else:
        for _, block in features.column_blocks():
            yield from map(cupy.asarray, block)


class _SortedColumn(Buckets):
    def __init__(self, keys: DeviceArray, weights: DeviceArray, n_counted: int) -> None:
        super().__init__(n_counted)
        if weights is None:
            self._keys, self._ranks = cupy.sort(keys), None
        else:  # they ride in the low half of each key
            pairs = cupy.sort(keys.astype(np.int64) << 32 | weights)
            self._keys, self._ranks = (pairs >> 32).astype(np.int32), (pairs & 0xFFFFFFFF).cumsum()

    def count_parts(self) -> tuple[Longs, Ints]:
        bounds = self.buckets[:2, self.is_open]
        n_buckets = bounds.shape[1]
        parts = cupy.empty((n_buckets * cutting.PARTS, 3), np.int64)
        column = self.n_values, self._keys, self._ranks
        KERNELS.count_parts(
            grid_for(len(parts), THREADS), *column, n_buckets, upload(bounds), parts
        )
        found = parts.get()
        return found[:, 0].copy(), found[:, 1:].astype(np.int32, order="C")
