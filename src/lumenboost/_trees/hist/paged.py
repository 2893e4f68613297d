"""The loop that runs the steps on pages and on several workers.

Each sweep over the pages applies the splits just chosen, and builds the histograms of the next
level. The workers add theirs together, and then all decide alike, so no split needs to be sent.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lumenboost._data.binning import Binned
from lumenboost._data.page_store import Need, PagedBins
from lumenboost._data.pages import Coding, Page
from lumenboost._params import Params
from lumenboost._runtime import get_team
from lumenboost._runtime.communicator import current_communicator
from lumenboost._trees.hist.frontier import can_expand, plant_root
from lumenboost._trees.hist.histograms import accumulate, plan_jobs
from lumenboost._trees.hist.partition import (
    add_leaf_values,
    apply_splits,
    count_shards,
    gather_at_root,
    new_page_rows,
)
from lumenboost._trees.hist.state import NONE, Extras, Growth, PageRows, double_room
from lumenboost._trees.hist.steps import decide
from lumenboost._trees.hist.tiles import Tiles
from lumenboost._types import Flags, Floats, Longs

# Neither changes a tree.
_WIDEST_LEVEL = 1024
_LEVEL_CELLS = 1 << 22


def level_width(coding: Coding, params: Params, n_outputs: int) -> int:
    """Return how many nodes to expand in a sweep: a whole level, if its histograms fit."""
    deepest = 2 ** min(params.max_depth - 2, 30) if params.max_depth else _WIDEST_LEVEL
    return int(max(min(deepest, _WIDEST_LEVEL, _LEVEL_CELLS // (n_outputs * coding.n_cells)), 1))


class Sweeps:
    """Grows trees on this worker's pages, in step with the other workers."""

    def __init__(self, binned: Binned | PagedBins, growth: Growth, n_threads: int) -> None:
        self._binned, self._growth, self._n_threads = binned, growth, n_threads
        self._communicator = current_communicator()
        starts = (0, binned.page.n_rows) if isinstance(binned, Binned) else binned.pages.starts
        self._page_rows = [
            new_page_rows(start, stop - start, len(growth.nodes.records), n_threads)
            for start, stop in pairwise(starts)
        ]

    def grow(self, extras: Extras | None, tiles: Tiles, kept: Flags, margins_out: Floats) -> None:
        growth, team = self._growth, get_team(self._n_threads)
        nodes, histograms = growth.nodes, growth.histograms
        plant_root(growth)
        for rows in self._page_rows:
            gather_at_root(team, count_shards(rows), rows, kept)
        while histograms.n_jobs or can_expand(growth):
            if histograms.n_jobs:
                for page, rows in self._sweep(growth.batch[: growth.batch_size], whole_rows=True):
                    apply_splits(team, growth, page, rows)
                    accumulate(team, growth, tiles, page, rows)
                self._add_across_workers()
            # Every node that is being searched, or waiting, may be about to have children.
            while nodes.count + 4 * histograms.n_jobs + 2 * nodes.frontier_size > len(
                nodes.records
            ):
                double_room(growth, extras, self._page_rows)
            decide(team, growth, extras)
            plan_jobs(growth, None)
        records = nodes.records[: nodes.count]
        unapplied = np.flatnonzero((records["left"] != NONE) & ~records["is_partitioned"])
        for page, rows in self._sweep(unapplied, whole_rows=False):
            add_leaf_values(team, count_shards(rows), growth, page, rows, margins_out)

    def _sweep(self, split_nodes: Longs, whole_rows: bool) -> Iterator[tuple[Page, PageRows]]:
        binned = self._binned
        if isinstance(binned, Binned):
            return zip([binned.page], self._page_rows, strict=True)
        features = np.unique(self._growth.nodes.splits.records["feature"][split_nodes])
        pages = binned.pages.sweep(Need(whole_rows, features.tolist()))
        return ((page, self._page_rows[index]) for index, page in pages)

    def _add_across_workers(self) -> None:
        if self._communicator.size == 1:
            return
        growth = self._growth
        histograms, features = growth.histograms, growth.coding.features
        slots = growth.nodes.records["slot"][histograms.jobs["node"][: histograms.n_jobs]]
        sums = histograms.pool[slots]
        if len(growth.features) == len(features):
            self._communicator.allreduce(sums, "sum")
        else:
            is_open = np.isin(np.arange(len(features)), growth.features)
            cells = np.flatnonzero(is_open.repeat(features["n_codes"]))
            sampled = sums.take(cells, axis=2)
            self._communicator.allreduce(sampled, "sum")
            sums[:, :, cells] = sampled
        histograms.pool[slots] = sums
