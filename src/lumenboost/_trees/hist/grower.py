"""The grower for `hist` and `approx`.

For each tree it samples rows and features, turns the gradients into fixed point, runs the three
steps until no leaf is left to expand, and exports the nodes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from lumenboost._data.bins.binning import Binned, Bins, PagedBins
from lumenboost._data.bins.pages import Coding, DensePage, Need, Page
from lumenboost._data.dataset import (
    BinElsewhere,
    Dataset,
    bin_dataset,
    bin_reweighted,
    is_whole_in_memory,
)
from lumenboost._errors import XGBoostError, warn
from lumenboost._model.tree import Tree
from lumenboost._objectives import make_objective
from lumenboost._params import Params
from lumenboost._runtime import Team, get_team, kernel, resolve_threads
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.intrinsics import copy_into, fill_zero
from lumenboost._trees.constraints import interaction_groups
from lumenboost._trees.fixed_point import FEWEST_NARROW_ROWS, FixedPoint, Quantizer
from lumenboost._trees.grower import Grower, TreeKey
from lumenboost._trees.hist.histogram import (
    ROOTS_PER_PASS,
    SharedRoots,
    accumulate,
    new_shared_roots,
    plan_jobs,
)
from lumenboost._trees.hist.nodes import (
    can_expand,
    expand_batch,
    export_tree,
    push_searched_nodes,
    start_root,
)
from lumenboost._trees.hist.partition import (
    LeafIds,
    apply_splits,
    count_shards,
    new_page_rows,
    reach_leaves,
    start_partition,
)
from lumenboost._trees.hist.shares import SharedSearch
from lumenboost._trees.hist.splitting import find_splits, make_screen
from lumenboost._trees.hist.state import (
    NONE,
    NOT_READY,
    Extras,
    Growth,
    PageRows,
    double_room,
    new_extras,
    new_growth,
    shape_of,
)
from lumenboost._trees.hist.tiles import (
    DenseTiles,
    Tiles,
    dense_tiles,
    retile,
    sparse_tiles,
    suits_narrow_cells,
)
from lumenboost._trees.rules import gain_floor, make_rules
from lumenboost._trees.sampling import (
    RowSample,
    RowSampler,
    choose_features,
    stream_of,
    varies_by_node,
)
from lumenboost._types import Flags, Floats, Ints, Longs

_VALUES_WORTH_SHARING = 1 << 12
_MOST_SHARED_ROOT_ROWS = 1 << 19  # four outputs' cells are held at once
# Python can see Ctrl-C only between calls, so a call stops after this many cells: about 0.3 s.
_CELLS_PER_CALL = 1 << 28
_NO_MARGINS = np.empty((0, 0), np.float32)


class HistGrower(Grower):
    _bin_elsewhere: BinElsewhere | None = None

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
        if self._binned is None or _renews_cuts(params):
            self._binned = self._shape = self._params = None  # the old bins make room for the new
            self._binned = _bins_for(
                self._dataset, sample, params, self._n_threads, self._bin_elsewhere
            )
        if params is not self._params:
            self._adopt(self._binned, params)
        self._choose_features(params, key)
        cells = self._quantize(self._quantizers[0], sample)
        return self._grow_from(cells, sample.kept, margins, NOT_READY)

    def grow_with_leaves(
        self, gradients: Floats, hessians: Floats, key: TreeKey, params: Params
    ) -> tuple[Tree, Ints]:
        tree = self.grow(gradients, hessians, _NO_MARGINS, key, params)
        leaves = np.empty(self._dataset.n_rows, np.int32)
        self._loop.reach_leaves(LeafIds(np.argsort(self._sources).astype(np.int32), leaves))
        return tree, leaves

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
        for first in range(0, len(keys), ROOTS_PER_PASS):
            part = slice(first, first + ROOTS_PER_PASS)
            outputs = gradients[part], hessians[part], margins[part], keys[part], params
            is_shared = len(keys[part]) > 2 and self._may_share_roots(params)
            if is_shared and isinstance(self._loop, InMemory):
                trees += self._grow_sharing_roots(self._loop, *outputs)
            else:
                trees += super().grow_each(*outputs)
        return trees

    def _may_share_roots(self, params: Params) -> bool:
        return (
            params is self._params
            and not _renews_cuts(params)
            and params.subsample == params.colsample_bytree == 1
            and isinstance(self._tiles, DenseTiles)
            and FEWEST_NARROW_ROWS <= self._dataset.n_rows <= _MOST_SHARED_ROOT_ROWS
        )

    def _grow_sharing_roots(
        self,
        loop: "InMemory",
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
        if all(each.is_narrow for each in cells):
            roots = loop.build_roots(self._tiles, [each.narrow for each in cells], kept)
        for i, key in enumerate(keys):
            self._choose_features(params, key)
            trees.append(self._grow_from(cells[i], kept, margins[i : i + 1], roots[i]))
        return trees

    def _quantize(self, quantizer: Quantizer, sample: RowSample) -> FixedPoint:
        # Hessians that together stay well below both safeguards cannot sway a leaf.
        negligible = max(self._growth.rules.reg_lambda, self._growth.rules.min_child_weight) / 4
        quantize = quantizer.quantize_with_counts if self._counts_rows else quantizer.quantize
        return quantize(sample, negligible if self._may_be_narrow else None)

    def _grow_from(self, cells: FixedPoint, kept: Flags, margins: Floats, root: Longs) -> Tree:
        growth = self._growth
        growth.narrow_cells, growth.wide_cells, growth.ready_root = cells.narrow, cells.wide, root
        growth.is_narrow, growth.screen = cells.is_narrow, make_screen(growth.rules, cells)
        growth.units[:], growth.nodes.sums[0] = cells.units, cells.totals
        growth.rows_per_hessian = cells.rows_per_hessian
        self._loop.grow(self._extras, self._tiles, kept, margins)
        tree, self._sources = export_tree(growth)
        return tree

    def _adopt(self, binned: Bins, params: Params) -> None:
        """Follow a change of parameters. Usually only the rules differ: nothing is allocated."""
        if shape_of(params) != self._shape:
            self._allocate(binned, params)
        self._growth.rules = make_rules(params, self._gain_floor)
        self._counts_rows = _counts_rows(self._growth.coding, params)
        self._sample_features(params, 0)
        self._shape, self._params = shape_of(params), params

    def _allocate(self, binned: Bins, params: Params) -> None:
        self._start_loop(binned, params)
        coding = self._growth.coding
        _warn_of_unused_codes(coding, self._dataset)
        self._groups = interaction_groups(params, len(coding.features))
        self._extras = new_extras(self._growth, params, self._groups, self._n_threads)

    def _start_loop(self, binned: Bins, params: Params) -> None:
        page = binned.page if isinstance(binned, Binned) else binned.pages.read(0)
        coding, is_dense, n_threads = page.coding, isinstance(page, DensePage), self._n_threads
        if is_whole_in_memory(self._dataset):
            n_outputs = len(self._quantizers[0].wide)
            self._growth = growth = new_growth(coding, is_dense, params, n_outputs, n_threads)
            self._loop: InMemory | Stepwise = InMemory(page, growth, n_threads)
        else:
            self._growth = growth = self._level_by_level(coding, is_dense, params)
            self._loop = Paged(binned, growth, n_threads)
        self._may_be_narrow = suits_narrow_cells(page)
        self._tiles: Tiles = (
            dense_tiles(coding, growth.features, n_threads)
            if isinstance(page, DensePage)
            else sparse_tiles(page, n_threads)
        )

    def _level_by_level(self, coding: Coding, is_dense: bool, params: Params) -> Growth:
        n_outputs = len(self._quantizers[0].wide)
        width = _level_width(coding, params, n_outputs)
        return new_growth(coding, is_dense, params, n_outputs, self._n_threads, width)

    def _choose_features(self, params: Params, key: TreeKey) -> None:
        """Unless the tree samples its features, what `_adopt` chose still holds."""
        if params.colsample_bytree < 1 or varies_by_node(params) or params.extra_trees:
            stream = stream_of(key, params)
            if self._extras is not None:
                self._extras.stream = stream
            if params.colsample_bytree < 1:
                self._sample_features(params, stream)

    def _sample_features(self, params: Params, stream: int) -> None:
        growth, extras, weights = self._growth, self._extras, self._dataset.targets.feature_weights
        choice = choose_features(self._groups, weights, params, stream)
        if extras is not None and extras.varies_by_node:
            extras.choice = choice
        if not np.array_equal(choice.tree_features, growth.features):
            growth.features = choice.tree_features
            if isinstance(self._tiles, DenseTiles):
                retile(self._tiles, growth.coding, growth.features)


def _counts_rows(coding: Coding, params: Params) -> bool:
    """Whether a rule needs counts. That a sum has at least one row shows without them."""
    counts_categories = params.min_data_per_group > 1 or params.cat_smooth > 0
    has_categories = bool(coding.features["is_categorical"].any())
    return params.min_child_samples > 1 or (counts_categories and has_categories)


# ---- The loop that runs the steps on one page, in compiled code ----------------------------------


class InMemory:
    def __init__(self, page: Page, growth: Growth, n_threads: int) -> None:
        self._page, self._growth, self._n_threads = page, growth, n_threads
        self._page_rows = new_page_rows(0, page.n_rows, len(growth.nodes.records), n_threads)
        self._shared_roots: SharedRoots | None = None

    def grow(self, extras: Extras | None, tiles: Tiles, kept: Flags, margins_out: Floats) -> None:
        """The compiled loop returns for Ctrl-C, and when it needs room for more nodes."""
        growth, team = self._growth, get_team(self._n_threads)
        state = growth, extras, tiles, self._page, self._page_rows
        growth.nodes.count = 0
        while not grow_in_memory(team, *state, kept, margins_out):
            if growth.nodes.count + 2 > len(growth.nodes.records):
                double_room(growth, extras, [self._page_rows])

    def reach_leaves(self, out: LeafIds) -> None:
        team, rows = get_team(self._n_threads), self._page_rows
        reach_leaves(team, count_shards(rows), self._growth, self._page, rows, out)

    def build_roots(self, tiles: Tiles, narrow_cells: list[Longs], kept: Flags) -> list[Longs]:
        """Return the root histograms of up to four outputs. The next call overwrites them."""
        assert isinstance(self._page, DensePage)
        assert isinstance(tiles, DenseTiles)
        four = tuple((narrow_cells * ROOTS_PER_PASS)[:ROOTS_PER_PASS])
        shared = self._shared_roots or new_shared_roots(self._page, tiles, four)
        self._shared_roots, shared.cells = shared, four
        build_roots(get_team(self._n_threads), self._growth, tiles, shared, self._page_rows, kept)
        return list(shared.roots[: len(narrow_cells)])


@kernel
def expand(growth: Growth) -> None:
    """Add the nodes just searched to the frontier, and expand the next batch."""
    push_searched_nodes(growth)
    expand_batch(growth)


@kernel
def grow_in_memory(
    team: Team,
    growth: Growth,
    extras: Extras | None,
    tiles: Tiles,
    page: Page,
    page_rows: PageRows,
    kept: Flags,
    margins_out: Floats,
) -> bool:
    """Go on with a tree, or start one if it has no nodes. Return whether it is finished."""
    if growth.nodes.count == 0:
        start_root(growth)
        start_partition(team, count_shards(page_rows), page_rows, kept)
    work = 0
    while growth.histograms.n_jobs or can_expand(growth):
        if work > _CELLS_PER_CALL or growth.nodes.count + 2 > len(growth.nodes.records):
            return False
        if growth.nodes.count == 1 and len(growth.ready_root):
            n_rows = 0
            copy_into(growth.histograms.pool[growth.nodes.records[0].slot, 0], growth.ready_root)
        else:
            n_rows = accumulate(team, growth, tiles, page, page_rows)
        n_cells = (
            n_rows * tiles.cells_per_row + 4 * growth.histograms.n_jobs * growth.coding.n_cells
        )
        work += n_cells * len(growth.units)
        if growth.histograms.n_jobs:
            find_splits(team, growth, extras)
        expand(growth)
        apply_splits(team, growth, page, page_rows)
        plan_jobs(growth, page_rows)
    if len(margins_out):
        reach_leaves(team, count_shards(page_rows), growth, page, page_rows, margins_out)
    return True


@kernel
def build_roots(
    team: Team,
    growth: Growth,
    tiles: DenseTiles,
    shared: SharedRoots,
    page_rows: PageRows,
    kept: Flags,
) -> None:
    """Fill `shared.roots`. `growth` only lends its tasks: no tree is begun."""
    start_root(growth)
    start_partition(team, count_shards(page_rows), page_rows, kept)
    fill_zero(shared.tile_states)
    accumulate(team, growth, tiles, shared, page_rows)


# ---- The loop that runs the steps on pages, on several workers, or on a GPU ----------------------
#
# Each sweep over the rows applies the splits just chosen, and builds the histograms of the next
# level. Workers then search those together; see `shares`.

# Neither changes a tree.
_WIDEST_LEVEL = 1024
_LEVEL_CELLS = 1 << 22


def _level_width(coding: Coding, params: Params, n_outputs: int) -> int:
    """Return how many nodes to expand in a sweep: a whole level, if its histograms fit."""
    deepest = 2 ** min(params.max_depth - 2, 30) if params.max_depth else _WIDEST_LEVEL
    return int(max(min(deepest, _WIDEST_LEVEL, _LEVEL_CELLS // (n_outputs * coding.n_cells)), 1))


class Stepwise(ABC):
    """Decides on the host, and leaves the steps that touch rows to a subclass."""

    def __init__(self, growth: Growth, n_threads: int) -> None:
        self._growth, self._n_threads = growth, n_threads
        workers = current_communicator()
        self._search = find_splits if workers.size == 1 else SharedSearch(workers)
        self._page_rows: list[PageRows] = []

    def grow(self, extras: Extras | None, tiles: Tiles, kept: Flags, margins_out: Floats) -> None:
        growth, team = self._growth, get_team(self._n_threads)
        nodes, histograms = growth.nodes, growth.histograms
        start_root(growth)
        self._start(kept)
        while histograms.n_jobs or can_expand(growth):
            if histograms.n_jobs:
                self._apply_and_accumulate(tiles)
                self._search(team, growth, extras)
            # Every node that is being searched, or waiting, may be about to have children.
            most_nodes = nodes.count + 4 * histograms.n_jobs + 2 * nodes.frontier_size
            while most_nodes > len(nodes.records):
                self._double_room(extras)
            expand(growth)
            plan_jobs(growth, None)
        if len(margins_out):
            self.reach_leaves(margins_out)

    @abstractmethod
    def _start(self, kept: Flags) -> None:
        """Put the sampled rows in the root."""

    @abstractmethod
    def _apply_and_accumulate(self, tiles: Tiles) -> None:
        """Partition the batch's rows, and build the jobs' histograms."""

    @abstractmethod
    def reach_leaves(self, out: Floats | LeafIds) -> None: ...

    def _double_room(self, extras: Extras | None) -> None:
        double_room(self._growth, extras, self._page_rows)


class Paged(Stepwise):
    """Grows trees on this worker's pages, in step with the other workers."""

    def __init__(self, binned: Binned | PagedBins, growth: Growth, n_threads: int) -> None:
        super().__init__(growth, n_threads)
        self._binned = binned
        starts = (0, binned.page.n_rows) if isinstance(binned, Binned) else binned.pages.starts
        self._page_rows = [
            new_page_rows(start, stop - start, len(growth.nodes.records), n_threads)
            for start, stop in pairwise(starts)
        ]

    def _start(self, kept: Flags) -> None:
        for rows in self._page_rows:
            start_partition(get_team(self._n_threads), count_shards(rows), rows, kept)

    def _apply_and_accumulate(self, tiles: Tiles) -> None:
        growth, team = self._growth, get_team(self._n_threads)
        for page, rows in self._sweep(growth.batch[: growth.batch_size], whole_rows=True):
            apply_splits(team, growth, page, rows)
            accumulate(team, growth, tiles, page, rows)

    def reach_leaves(self, out: Floats | LeafIds) -> None:
        growth, team = self._growth, get_team(self._n_threads)
        records = growth.nodes.records[: growth.nodes.count]
        unapplied = np.flatnonzero((records["left"] != NONE) & ~records["is_partitioned"])
        for page, rows in self._sweep(unapplied, whole_rows=False):
            reach_leaves(team, count_shards(rows), growth, page, rows, out)

    def _sweep(self, split_nodes: Longs, whole_rows: bool) -> Iterator[tuple[Page, PageRows]]:
        binned = self._binned
        if isinstance(binned, Binned):
            return zip([binned.page], self._page_rows, strict=True)
        features = np.unique(self._growth.nodes.splits.records["feature"][split_nodes])
        pages = binned.pages.sweep(Need(whole_rows, features.tolist()))
        return ((page, self._page_rows[index]) for index, page in pages)


# ---- The bins that a tree grows on: the matrix's own, an earlier fit's, or new ones --------------

_COSTLY_CODES = 1 << 20


def _bins_for(
    dataset: Dataset,
    sample: RowSample,
    params: Params,
    n_threads: int,
    elsewhere: BinElsewhere | None,
) -> Bins:
    if dataset.binned is not None:
        _check_prebinned(dataset.binned, params)
        return dataset.binned
    if not _renews_cuts(params):
        return bin_dataset(dataset, params.max_bin, n_threads, elsewhere)
    weights = np.maximum(sample.hessians[0], 0)
    if len(sample.kept):
        weights *= sample.kept
    return bin_reweighted(dataset, params.max_bin, weights, n_threads)


def _renews_cuts(params: Params) -> bool:
    """Whether cuts follow the hessians. Constant ones are the weights, and their cuts stay."""
    return params.tree_method == "approx" and not make_objective(params).has_constant_hessian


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
