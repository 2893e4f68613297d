"""The search for splits, on several workers.

Each has the histograms of its own rows, for all features. It is sent the others' for one *share* of
the features, searches those, and tells the rest only its best splits:

    histograms   worker 0   | a a a | b b |            | A A A |     |
                 worker 1   | a a a | b b |     →      |       | B B |     →    best of A and B

A worker keeps its share throughout a tree, so sibling subtraction works on it as on one machine.
"""

import numpy as np

from lumenboost._data.tables.features import starts_from_counts
from lumenboost._runtime import Team, brief_kernel, kernel
from lumenboost._runtime.communicator import Communicator
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._runtime.vectors import view_as
from lumenboost._trees.hist.splitting import find_splits, job_member
from lumenboost._trees.hist.state import NONE, Extras, Growth
from lumenboost._types import Longs

_GAIN, _FEATURE, _FIRST_RIGHT, _N_LISTED, _LISTED_GO_LEFT, _DEFAULT_LEFT, _SUMS = range(7)


class SharedSearch:
    """Takes the place of `find_splits`, with the same result."""

    def __init__(self, workers: Communicator) -> None:
        self._workers = workers
        self._features: Longs | None = None  # those that have been shared out
        self._buffer = np.empty(0, np.int64)  # kept, since fresh pages cost more than the copy

    def __call__(self, team: Team, growth: Growth, extras: Extras | None) -> None:
        features = growth.features
        if features is not self._features:
            self._share_out(growth, features)
        self._add_up(growth)
        growth.features = self._ring[: self._bounds[1]]
        try:
            find_splits(team, growth, extras)
        finally:
            growth.features = features
        width = _SUMS + 2 * len(growth.units) + growth.candidates.listed.shape[1]
        offers = np.zeros((2 * growth.histograms.n_jobs, width), np.int64)
        _write_offers(growth, offers)
        _take_best_offers(self._workers.stack(offers), growth)

    def _share_out(self, growth: Growth, features: Longs) -> None:
        """Cut shares of about as many cells each, and list them from this worker's own on."""
        rank, size = self._workers.rank, self._workers.size
        starts = starts_from_counts(growth.coding.features["n_codes"][features])
        bounds = np.searchsorted(starts, starts[-1] * np.arange(size + 1) // size)
        self._features, self._ring = features, np.roll(features, -bounds[rank])
        self._bounds = starts_from_counts(np.roll(np.diff(bounds), -rank))
        self._cell_starts = starts_from_counts(np.roll(np.diff(starts[bounds]), -rank))

    def _add_up(self, growth: Growth) -> None:
        starts = self._cell_starts * (2 * len(growth.units) * growth.histograms.n_jobs)
        if len(self._buffer) < starts[-1]:
            self._buffer = np.empty(starts[-1], np.int64)
        sums = self._buffer[: starts[-1]]
        _move_cells(growth, self._ring, sums, True)
        self._workers.reduce_scatter(sums, starts.tolist())
        _move_cells(growth, self._ring[: self._bounds[1]], sums, False)


@kernel
def _move_cells(growth: Growth, features: Longs, words: Longs, is_outward: bool) -> None:
    """Copy every job's cells of some features to `words`, feature by feature, or back."""
    histograms, at = growth.histograms, 0
    for i in range(len(features)):
        feature = growth.coding.features[features[i]]
        span = slice(feature.first_cell, feature.first_cell + feature.n_codes)
        for job in range(histograms.n_jobs):
            histogram = histograms.pool[growth.nodes.records[histograms.jobs[job].node].slot]
            for output in range(len(histogram)):
                cells = view_as(histogram[output][span], np.int64)
                if is_outward:
                    copy_into(words[at:], cells)
                else:
                    copy_into(cells, words[at : at + len(cells)])
                at += len(cells)


@brief_kernel
def _write_offers(growth: Growth, offers_out: Longs) -> None:
    """Write the best split of each node just searched as a row of words."""
    splits = growth.nodes.splits
    for member in range(len(offers_out)):
        node, offer = job_member(growth, member), offers_out[member]
        if node == NONE:
            continue
        split, sums = splits.records[node], view_as(splits.left_sums[node], np.int64)
        view_as(offer, np.float64)[_GAIN] = split.gain
        offer[_FEATURE], offer[_FIRST_RIGHT] = split.feature, split.first_right
        offer[_N_LISTED], offer[_LISTED_GO_LEFT] = split.n_listed, split.listed_go_left
        offer[_DEFAULT_LEFT] = split.default_left
        copy_into(offer[_SUMS:], sums)
        for i in range(splits.listed.shape[1]):
            offer[_SUMS + len(sums) + i] = splits.listed[node, i]


@brief_kernel
def _take_best_offers(offers: Longs, growth: Growth) -> None:
    """Shares ascend with rank, so the first of equal gains is again the lowest feature's."""
    splits = growth.nodes.splits
    for member in range(offers.shape[1]):
        node, offer = job_member(growth, member), offers[0, member]
        if node == NONE:
            continue
        for rank in range(1, len(offers)):
            if view_as(offers[rank, member], np.float64)[_GAIN] > view_as(offer, np.float64)[_GAIN]:
                offer = offers[rank, member]
        split, sums = splits.records[node], view_as(splits.left_sums[node], np.int64)
        split.gain = view_as(offer, np.float64)[_GAIN]
        split.feature, split.first_right = offer[_FEATURE], offer[_FIRST_RIGHT]
        split.n_listed, split.listed_go_left = offer[_N_LISTED], offer[_LISTED_GO_LEFT] > 0
        split.default_left = offer[_DEFAULT_LEFT] > 0
        copy_into(sums, offer[_SUMS : _SUMS + len(sums)])
        for i in range(splits.listed.shape[1]):
            splits.listed[node, i] = offer[_SUMS + len(sums) + i]
