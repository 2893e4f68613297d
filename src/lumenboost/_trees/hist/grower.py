"""The grower for `hist` and `approx`: it prepares each tree's inputs, and runs the steps."""

from collections.abc import Sequence

import numpy as np

from lumenboost._data.binning import Binned
from lumenboost._data.dataset import Dataset
from lumenboost._data.pages import DensePage
from lumenboost._data.quantizing import Bins, is_whole_in_memory
from lumenboost._model.tree import Tree
from lumenboost._params import Params
from lumenboost._runtime import resolve_threads
from lumenboost._trees.column_sampling import choose_features, stream_of
from lumenboost._trees.constraints import interaction_groups
from lumenboost._trees.fixed_point import FEWEST_NARROW_ROWS, FixedPoint, Quantizer
from lumenboost._trees.grower import Grower, TreeKey
from lumenboost._trees.hist.allocation import new_extras, new_growth, shape_of
from lumenboost._trees.hist.bins import bins_for, renews_cuts, warn_of_unused_codes
from lumenboost._trees.hist.export import export_tree
from lumenboost._trees.hist.in_memory import InMemory
from lumenboost._trees.hist.numerical import make_screen
from lumenboost._trees.hist.paged import Sweeps, level_width
from lumenboost._trees.hist.quartets import QUARTET
from lumenboost._trees.hist.state import NOT_READY
from lumenboost._trees.hist.tiles import (
    DenseTiles,
    Tiles,
    dense_tiles,
    retile,
    sparse_tiles,
    suits_narrow_cells,
)
from lumenboost._trees.row_sampling import RowSample, RowSampler
from lumenboost._trees.rules import gain_floor, make_rules
from lumenboost._types import Flags, Floats, Longs

_VALUES_WORTH_SHARING = 1 << 12
_MOST_QUARTET_ROWS = 1 << 19  # four outputs' cells are held at once


class HistGrower(Grower):
    def __init__(self, dataset: Dataset, params: Params, leaf_size: int) -> None:
        self._dataset = dataset
        is_tiny = dataset.n_rows * dataset.features.n_columns < _VALUES_WORTH_SHARING
        self._n_threads = 1 if is_tiny else resolve_threads(params.nthread)
        self._sampler = RowSampler(dataset.targets, self._n_threads)
        self._quantizers = [Quantizer(dataset.n_rows, leaf_size, self._n_threads)]
        self._gain_floor = gain_floor(dataset.targets, params)
        self._binned: Bins | None = None
        self._shape: object = None
        self._params: Params | None = None

    def grow(
        self, gradients: Floats, hessians: Floats, margins: Floats, key: TreeKey, params: Params
    ) -> Tree:
        sample = self._sampler.sample(gradients, hessians, params, key)
        if self._binned is None or renews_cuts(params):
            self._binned = self._shape = self._params = None  # the old bins make room for the new
            self._binned = bins_for(self._dataset, sample, params, self._n_threads)
        if params is not self._params:
            self._adopt(self._binned, params)
        self._choose_features(params, key)
        cells = self._quantize(self._quantizers[0], sample)
        return self._grow_from(cells, sample.kept, margins, NOT_READY)

    def grow_each(
        self,
        gradients: Floats,
        hessians: Floats,
        margins: Floats,
        keys: Sequence[TreeKey],
        params: Params,
    ) -> list[Tree]:
        """Where it can, this builds the root histograms of four outputs at a time."""
        trees: list[Tree] = []
        for first in range(0, len(keys), QUARTET):
            part = slice(first, first + QUARTET)
            is_shared = len(keys[part]) > 2 and self._may_share_roots(params)
            grow = self._grow_quartet if is_shared else super().grow_each
            trees += grow(gradients[part], hessians[part], margins[part], keys[part], params)
        return trees

    def _may_share_roots(self, params: Params) -> bool:
        return (
            params is self._params
            and not renews_cuts(params)
            and params.subsample == params.colsample_bytree == 1
            and isinstance(self._loop, InMemory)
            and isinstance(self._tiles, DenseTiles)
            and FEWEST_NARROW_ROWS <= self._dataset.n_rows <= _MOST_QUARTET_ROWS
        )

    def _grow_quartet(
        self,
        gradients: Floats,
        hessians: Floats,
        margins: Floats,
        keys: Sequence[TreeKey],
        params: Params,
    ) -> list[Tree]:
        while len(self._quantizers) < len(keys):
            self._quantizers.append(Quantizer(self._dataset.n_rows, 1, self._n_threads))
        cells, roots, trees = [], [NOT_READY] * len(keys), []
        for i, key in enumerate(keys):
            sample = self._sampler.sample(gradients[i : i + 1], hessians[i : i + 1], params, key)
            cells.append(self._quantize(self._quantizers[i], sample))
        kept = sample.kept  # without subsampling, the same for every output
        if all(each.is_narrow for each in cells) and isinstance(self._loop, InMemory):
            roots = self._loop.build_roots(self._tiles, [each.narrow for each in cells], kept)
        for i, key in enumerate(keys):
            self._choose_features(params, key)
            trees.append(self._grow_from(cells[i], kept, margins[i : i + 1], roots[i]))
        return trees

    def _quantize(self, quantizer: Quantizer, sample: RowSample) -> FixedPoint:
        # Hessians that together stay well below both safeguards cannot sway a leaf.
        negligible = max(self._growth.rules.reg_lambda, self._growth.rules.min_child_weight) / 4
        return quantizer.quantize(sample, negligible if self._may_be_narrow else None)

    def _grow_from(self, cells: FixedPoint, kept: Flags, margins: Floats, root: Longs) -> Tree:
        growth = self._growth
        growth.narrow_cells, growth.wide_cells, growth.ready_root = cells.narrow, cells.wide, root
        growth.is_narrow, growth.screen = cells.is_narrow, make_screen(growth.rules, cells)
        growth.units[:], growth.nodes.sums[0] = cells.units, cells.totals
        self._loop.grow(self._extras, self._tiles, kept, margins)
        return export_tree(growth)

    def _adopt(self, binned: Bins, params: Params) -> None:
        """Follow a change of parameters. Usually only the rules differ: nothing is allocated."""
        if shape_of(params) != self._shape:
            self._allocate(binned, params)
        self._growth.rules = make_rules(params, self._gain_floor)
        self._sample_features(params, 0)
        self._shape, self._params = shape_of(params), params

    def _allocate(self, binned: Bins, params: Params) -> None:
        page = binned.page if isinstance(binned, Binned) else binned.pages.read(0)
        coding, n_outputs, n_threads = page.coding, len(self._quantizers[0].wide), self._n_threads
        warn_of_unused_codes(coding, self._dataset)
        if is_whole_in_memory(self._dataset):
            self._growth = growth = new_growth(coding, params, n_outputs, n_threads)
            self._loop: InMemory | Sweeps = InMemory(page, growth, n_threads)
        else:
            width = level_width(coding, params, n_outputs)
            self._growth = growth = new_growth(coding, params, n_outputs, n_threads, width)
            self._loop = Sweeps(binned, growth, n_threads)
        self._groups = interaction_groups(params, len(coding.features))
        choice = choose_features(self._groups, None, params, 0)
        self._extras = new_extras(growth, params, choice, n_threads)
        self._may_be_narrow = suits_narrow_cells(page)
        self._tiles: Tiles = (
            dense_tiles(coding, growth.features, n_threads)
            if isinstance(page, DensePage)
            else sparse_tiles(page, n_threads)
        )

    def _choose_features(self, params: Params, key: TreeKey) -> None:
        """Unless the tree samples its features, what `_adopt` chose still holds."""
        if self._extras is not None and self._extras.varies_by_node:
            self._extras.stream = stream_of(key, params)
        if params.colsample_bytree < 1:
            self._sample_features(params, stream_of(key, params))

    def _sample_features(self, params: Params, stream: int) -> None:
        growth, extras, weights = self._growth, self._extras, self._dataset.targets.feature_weights
        choice = choose_features(self._groups, weights, params, stream)
        if extras is not None and extras.varies_by_node:
            extras.choice = choice
        if not np.array_equal(choice.tree_features, growth.features):
            growth.features = choice.tree_features
            if isinstance(self._tiles, DenseTiles):
                retile(self._tiles, growth.coding, growth.features)
