"""The grower for `hist` and `approx`: it prepares each tree's inputs, and runs the steps."""

import numpy as np

from lumenboost._data.binning import Binned
from lumenboost._data.dataset import Dataset
from lumenboost._data.pages import Coding, DensePage, Page
from lumenboost._data.quantizing import Bins, bin_dataset, is_whole_in_memory
from lumenboost._data.reweighting import reweighted_cuts
from lumenboost._data.sorted_columns import sort_columns
from lumenboost._errors import XGBoostError, warn
from lumenboost._model.tree import Tree
from lumenboost._params import Params
from lumenboost._runtime import get_team, resolve_threads
from lumenboost._runtime.communicator import current_communicator
from lumenboost._trees.column_sampling import choose_features
from lumenboost._trees.constraints import interaction_groups
from lumenboost._trees.fixed_point import Quantizer
from lumenboost._trees.grower import TreeKey
from lumenboost._trees.hist.allocation import new_extras, new_growth, shape_of
from lumenboost._trees.hist.export import export_tree
from lumenboost._trees.hist.numerical import make_screen
from lumenboost._trees.hist.paged import Sweeps, level_width
from lumenboost._trees.hist.partition import new_page_rows
from lumenboost._trees.hist.state import Extras, Growth, double_room
from lumenboost._trees.hist.steps import grow_in_memory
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
from lumenboost._types import Flags, Floats

_VALUES_WORTH_SHARING = 1 << 12
_COSTLY_CODES = 1 << 20


class HistGrower:
    def __init__(self, dataset: Dataset, params: Params, leaf_size: int) -> None:
        self._dataset = dataset
        is_tiny = dataset.n_rows * dataset.features.n_columns < _VALUES_WORTH_SHARING
        self._n_threads = 1 if is_tiny else resolve_threads(params.nthread)
        self._sampler = RowSampler(dataset.targets, self._n_threads)
        self._quantizer = Quantizer(dataset.n_rows, leaf_size, self._n_threads)
        self._gain_floor = gain_floor(dataset.targets, params)
        self._binned: Bins | None = None
        self._shape: object = None
        self._params: Params | None = None

    def grow(
        self, gradients: Floats, hessians: Floats, margins: Floats, key: TreeKey, params: Params
    ) -> Tree:
        sample = self._sampler.sample(gradients, hessians, params, key)
        if self._binned is None or _renews_cuts(params):
            self._binned = self._shape = self._params = None  # the old bins make room for the new
            self._binned = self._bin(sample, params)
        if params is not self._params:
            self._adopt(self._binned, params, key)
        self._choose_features(params, key)
        self._quantize(sample, params)
        self._loop.grow(self._extras, self._tiles, sample.kept, margins)
        return export_tree(self._growth)

    def _bin(self, sample: RowSample, params: Params) -> Bins:
        dataset, max_bin = self._dataset, params.max_bin
        if dataset.binned is not None:
            _check_prebinned(dataset.binned, params)
            return dataset.binned
        if _renews_cuts(params):
            return self._bin_by_hessians(sample, max_bin)
        made_for, binned = dataset.cache.get("binned", (None, None))
        if made_for is None or made_for[0] != max_bin or made_for[1] is not dataset.targets.weights:
            binned = bin_dataset(dataset, max_bin, dataset.targets.row_weights(), self._n_threads)
            dataset.cache["binned"] = (max_bin, dataset.targets.weights), binned
        return binned

    def _bin_by_hessians(self, sample: RowSample, max_bin: int) -> Bins:
        dataset, n_threads = self._dataset, self._n_threads
        weights = np.maximum(sample.hessians[0], 0)
        if len(sample.kept):
            weights *= sample.kept
        if not is_whole_in_memory(dataset):
            return bin_dataset(dataset, max_bin, weights, n_threads)
        dataset.check_codes()
        if "sorted columns" not in dataset.cache:
            dataset.cache["sorted columns"] = sort_columns(dataset.features, n_threads)
        columns, kind = dataset.cache["sorted columns"], dataset.schema.is_categorical
        cuts = reweighted_cuts(columns, weights, kind, max_bin, n_threads)
        return bin_dataset(dataset, max_bin, None, n_threads, cuts)

    def _adopt(self, binned: Bins, params: Params, key: TreeKey) -> None:
        """Follow a change of parameters. Usually only the rules differ: nothing is allocated."""
        if shape_of(params) != self._shape:
            self._allocate(binned, params, key)
        self._growth.rules = make_rules(params, self._gain_floor)
        self._shape, self._params = shape_of(params), params

    def _allocate(self, binned: Bins, params: Params, key: TreeKey) -> None:
        page = binned.page if isinstance(binned, Binned) else binned.pages.read(0)
        coding, cells, n_threads = page.coding, self._quantizer.cells, self._n_threads
        _warn_of_unused_codes(coding, self._dataset)
        if is_whole_in_memory(self._dataset):
            self._growth = growth = new_growth(coding, params, cells, n_threads)
            self._loop: _InMemory | Sweeps = _InMemory(page, growth, n_threads)
        else:
            width = level_width(coding, params, len(cells))
            self._growth = growth = new_growth(coding, params, cells, n_threads, width)
            self._loop = Sweeps(binned, growth, n_threads)
        self._groups = interaction_groups(params, len(coding.features))
        choice = choose_features(self._groups, None, params, key)
        self._extras = new_extras(growth, params, choice, n_threads)
        self._may_be_narrow = suits_narrow_cells(page)
        self._tiles: Tiles = (
            dense_tiles(coding, growth.features, n_threads)
            if isinstance(page, DensePage)
            else sparse_tiles(page, n_threads)
        )

    def _choose_features(self, params: Params, key: TreeKey) -> None:
        growth, extras = self._growth, self._extras
        has_all = len(growth.features) == len(growth.coding.features)
        if has_all and params.colsample_bytree == 1 and not (extras and extras.varies_by_node):
            return
        choice = choose_features(self._groups, self._dataset.targets.feature_weights, params, key)
        if extras is not None and extras.varies_by_node:
            extras.choice = choice
        if not np.array_equal(choice.tree_features, growth.features):
            growth.features = choice.tree_features
            if isinstance(self._tiles, DenseTiles):
                retile(self._tiles, growth.coding, growth.features)

    def _quantize(self, sample: RowSample, params: Params) -> None:
        growth, rules = self._growth, self._growth.rules
        # Hessians that together stay well below both safeguards cannot sway a leaf.
        negligible = max(rules.reg_lambda, rules.min_child_weight) / 4
        cells = self._quantizer.quantize(sample, negligible if self._may_be_narrow else None)
        growth.is_narrow, growth.screen = cells.is_narrow, make_screen(rules, cells)
        growth.units[:], growth.nodes.sums[0] = cells.units, cells.totals


class _InMemory:
    """Runs the compiled loop, which returns for Ctrl-C and when it needs room for more nodes."""

    def __init__(self, page: Page, growth: Growth, n_threads: int) -> None:
        self._page, self._growth, self._n_threads = page, growth, n_threads
        self._page_rows = new_page_rows(0, page.n_rows, len(growth.nodes.records), n_threads)

    def grow(self, extras: Extras | None, tiles: Tiles, kept: Flags, margins_out: Floats) -> None:
        growth, team = self._growth, get_team(self._n_threads)
        state = growth, extras, tiles, self._page, self._page_rows
        growth.nodes.count = 0
        while not grow_in_memory(team, *state, kept, margins_out):
            if growth.nodes.count + 2 > len(growth.nodes.records):
                double_room(growth, extras, [self._page_rows])


def _renews_cuts(params: Params) -> bool:
    """Whether cuts follow the hessians. Those of squared error are the weights: they stay."""
    return params.tree_method == "approx" and params.objective != "reg:squarederror"


def _warn_of_unused_codes(coding: Coding, dataset: Dataset) -> None:
    n_codes = coding.features["n_codes"] * coding.features["is_categorical"]
    if n_codes.max() > max(_COSTLY_CODES, dataset.n_rows * current_communicator().size):
        warn(
            f"The categorical {dataset.schema.describe(int(n_codes.argmax()))} has codes up to "
            f"about {n_codes.max():,}, more than there are rows. Every code below the largest "
            "takes time and memory, used or not: number the categories from 0 without gaps."
        )


def _check_prebinned(binned: Bins, params: Params) -> None:
    if params.tree_method == "approx":
        raise XGBoostError(
            "tree_method='approx' needs a DMatrix: a QuantileDMatrix is cut for good."
        )
    if "max_bin" in params.given and params.max_bin != binned.cuts.max_bin:
        raise XGBoostError(
            f"max_bin is {params.max_bin}, but the QuantileDMatrix was built with "
            f"max_bin={binned.cuts.max_bin}. Give both the same value."
        )
