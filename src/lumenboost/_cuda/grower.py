"""The grower for a GPU: `HistGrower`, with each of its loops over rows on the device.

For each level the host sends the splits that it has chosen, as a direction for every code, and gets
back the histograms of the smaller children.
"""

from collections.abc import Callable
from typing import Any

import cupy
import cupyx
import numpy as np

from lumenboost._cuda.binning import bin_on_device, codes_on_device
from lumenboost._cuda.programs import DeviceArray, Program, grid_for, upload
from lumenboost._data.bins.binning import Binned, Bins
from lumenboost._data.bins.pages import Coding
from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.targets import Targets
from lumenboost._model.tree import Tree
from lumenboost._params import Params
from lumenboost._runtime.communicator import Reduction
from lumenboost._runtime.random import uniform
from lumenboost._trees import fixed_point, sampling
from lumenboost._trees.grower import TreeKey
from lumenboost._trees.hist.grower import HistGrower, Stepwise
from lumenboost._trees.hist.partition import routes_of
from lumenboost._trees.hist.state import Extras, Growth
from lumenboost._types import Longs

_TILE_CELLS = 3072  # wide ones fill the 48 KiB of shared memory that every device allows a block
_MOST_MEMBERS = 32
_MOST_RUNS = 256  # blocks for one node; the host does not know how many rows it has

ROWS = Program(
    "rows.cu",
    UNIFORM=uniform,
    SQUARED_SIZE=sampling.squared_size,
    CLASSES=sampling.SIZE_CLASSES,
    DROPPED_BITS=sampling.DROPPED_BITS,
    COARSE=fixed_point.COARSE,
    LIGHT=fixed_point.LIGHT,
)
TREES = Program("trees.cu", RUN=fixed_point.NARROW_RUN, TILE_CELLS=_TILE_CELLS)


class CudaGrower(HistGrower):
    """Its arrays may be on the host, as a custom objective's are, or on the device."""

    _bin_elsewhere = staticmethod(bin_on_device)

    def __init__(self, dataset: Dataset, params: Params) -> None:
        super().__init__(dataset, params, leaf_size=1)
        self._sampler = _Sampler(dataset.targets)
        self._quantizer = _Quantizer(dataset.n_rows)
        self._quantizers = [self._quantizer]

    def grow(
        self, gradients: Any, hessians: Any, margins: Any, key: TreeKey, params: Params
    ) -> Tree:
        on_device = upload(margins)
        tree = super().grow(upload(gradients), upload(hessians), on_device, key, params)
        if isinstance(margins, np.ndarray):
            margins[:] = on_device.get()
        return tree

    def _start_loop(self, binned: Bins, params: Params) -> None:
        assert isinstance(binned, Binned)
        coding, codes = codes_on_device(binned)
        # Histograms arrive as plain sums, as those of a sparse page do.
        self._growth = growth = self._level_by_level(coding, False, params)
        self._loop = _OnDevice(codes, self._quantizer, growth, self._n_threads)
        self._may_be_narrow, self._tiles = True, None  # type: ignore[assignment]


class _Sampler(sampling.RowSampler):
    def __init__(self, targets: Targets) -> None:
        super().__init__(targets, n_threads=1)
        self._counted = cupy.asarray(self._counted)
        self._numbers = upload(self._row_numbers)

    def _keep_uniformly(self, key: int, rate: float) -> DeviceArray:
        kept = cupy.empty(n_rows := self._n_rows, np.bool_)
        ROWS.keep_uniformly(grid_for(n_rows), n_rows, key, self._numbers, rate, kept)
        return kept

    def _count_sizes(self, gradients: DeviceArray, hessians: DeviceArray) -> Longs:
        counts = cupy.zeros(sampling.SIZE_CLASSES, np.int64)
        ROWS.count_sizes(grid_for(self._n_rows), self._n_rows, gradients, hessians, counts)
        return counts.get()

    def _keep_by_size(
        self, key: int, threshold: float, gradients: DeviceArray, hessians: DeviceArray
    ) -> DeviceArray:
        kept = cupy.empty(n_rows := self._n_rows, np.bool_)
        ROWS.keep_by_size(
            grid_for(n_rows), n_rows, key, self._numbers, threshold, gradients, hessians, kept
        )
        return kept


class _Quantizer(fixed_point.Quantizer):
    """It leaves the cells in `cells`, and never touches the host's memory for them."""

    def __init__(self, n_rows: int) -> None:
        super().__init__(n_rows, n_outputs=1, n_threads=1)
        self.cells = cupy.empty(n_rows, np.int64)

    def _run(self, loop: Callable[..., None], reduction: Reduction, *arguments: Any) -> list[int]:
        """Launch the kernel that has the name of the CPU's loop."""
        (gradients, hessians, kept), *rest = arguments
        name, n_rows = loop.__name__.lstrip("_"), len(gradients)
        if name == "encode_wide" and len(self.cells) == n_rows:
            self.cells = cupy.empty(2 * n_rows, np.int64)
        scales, tally = map(float, rest[0] if rest else (0, 0)), cupy.zeros(4, np.int64)
        rows = n_rows, gradients, hessians, upload(kept)
        getattr(ROWS, name)(grid_for(n_rows), *rows, *scales, self.cells, tally)
        return tally.get().tolist()


class _OnDevice(Stepwise):
    def __init__(
        self, codes: DeviceArray, quantizer: _Quantizer, growth: Growth, n_threads: int
    ) -> None:
        super().__init__(growth, n_threads)
        self._quantizer, (n_rows, n_features) = quantizer, codes.shape
        self._table = n_rows, codes, codes.itemsize, n_features
        self._rows = cupy.empty((2, n_rows), np.uint32)
        self._spans = cupy.empty((len(growth.nodes.records) + 1, 2), np.int32)
        self._n_runs = min(-(-n_rows // fixed_point.NARROW_RUN), _MOST_RUNS)
        self._tiled: Longs | None = None  # the features of `_tiles`
        self._arrivals = np.empty((0, growth.coding.n_cells, 2), np.int64)

    def _start(self, kept: DeviceArray) -> None:
        growth, n_rows = self._growth, self._table[0]
        if growth.features is not self._tiled:
            self._tiled, self._tiles = growth.features, _tiles_of(growth.coding, growth.features)
        self._spans.fill(0)
        TREES.start_partition(grid_for(n_rows), n_rows, upload(kept), self._rows, self._spans)

    def _apply_and_accumulate(self, _: object) -> None:
        growth, rows = self._growth, (self._rows, self._spans)
        if growth.batch_size:
            routes, directions, _ = routes_of(growth, growth.batch[: growth.batch_size])
            splits = upload(routes), upload(directions)
            TREES.apply_splits((self._n_runs, len(routes)), *self._table, *splits, *rows)
        histograms, n_cells = growth.histograms, growth.coding.n_cells
        nodes = histograms.jobs["node"][: histograms.n_jobs]
        records = growth.nodes.records[nodes]
        jobs = upload(np.stack([nodes, records["depth"]], axis=1))
        sums = cupy.zeros((len(nodes), n_cells, 2), np.int64)
        accumulate = TREES.accumulate_narrow if growth.is_narrow else TREES.accumulate_wide
        grid = self._n_runs, len(nodes), len(self._tiles[1]) - 1
        cells = self._quantizer.cells
        accumulate(grid, *self._table, *rows, cells, jobs, *self._tiles, n_cells, sums)
        if len(self._arrivals) < len(nodes):
            self._arrivals = cupyx.empty_pinned(sums.shape, np.int64)
        histograms.pool[records["slot"], 0] = sums.get(out=self._arrivals[: len(nodes)])

    def _double_room(self, extras: Extras | None) -> None:
        super()._double_room(extras)
        spans = cupy.zeros((len(self._growth.nodes.records) + 1, 2), np.int32)
        spans[: len(self._spans)] = self._spans
        self._spans = spans

    def reach_leaves(self, out: DeviceArray) -> None:
        tree = routes_of(self._growth, np.arange(self._growth.nodes.count, dtype=np.int64))
        TREES.add_leaves(grid_for(self._table[0]), *self._table, *map(upload, tree), out)


def _tiles_of(coding: Coding, features: Longs) -> tuple[DeviceArray, DeviceArray]:
    """Return each feature's `Member`, and the first member of each tile."""
    members, starts, offset = [], [0], 0
    layout = coding.features[["first_cell", "n_codes"]][features].tolist()
    for index, (feature, (first_cell, n_codes)) in enumerate(zip(features, layout, strict=True)):
        if offset and (offset + n_codes > _TILE_CELLS or index - starts[-1] == _MOST_MEMBERS):
            starts.append(index)
            offset = 0
        members.append((feature, first_cell, n_codes, offset))
        offset += n_codes
    return upload(np.array(members, np.int32)), upload(np.array([*starts, len(members)], np.int32))
