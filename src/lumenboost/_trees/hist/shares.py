"""The search for splits, on several workers.

Each has the histograms of its own rows, for all features. It is sent the others' for one *share* of
the features, searches those, and tells the rest only its best splits:

    histograms   worker 0   | a a a | b b |            | A A A |     |
                 worker 1   | a a a | b b |     →      |       | B B |     →    best of A and B

A worker keeps its share throughout a tree, so sibling subtraction works on it as on one machine.
"""

from itertools import pairwise

import numpy as np

from lumenboost._data.tables.features import starts_from_counts
from lumenboost._runtime import Team
from lumenboost._runtime.communicator import Communicator
from lumenboost._trees.hist.splitting import find_splits
from lumenboost._trees.hist.state import NONE, SPLIT, Extras, Growth, Splits
from lumenboost._types import Longs, Records


class SharedSearch:
    """Takes the place of `find_splits` for one tree."""

    def __init__(self, growth: Growth, workers: Communicator) -> None:
        layout, features = growth.coding.features, growth.features
        starts = starts_from_counts(layout["n_codes"][features])
        bounds = np.searchsorted(starts, np.linspace(0, starts[-1], workers.size + 1))
        bounds[-1] = len(features)
        shares = [features[first:stop] for first, stop in pairwise(bounds.tolist())]
        self._workers, self._features = workers, shares[workers.rank]
        self._cells = [_cells_of(layout[share]) for share in shares]

    def __call__(self, team: Team, growth: Growth, extras: Extras | None) -> None:
        histograms, all_features = growth.histograms, growth.features
        jobs = histograms.jobs[: histograms.n_jobs]
        self._add_up(histograms.pool, growth.nodes.records["slot"][jobs["node"]])
        growth.features = self._features
        try:
            find_splits(team, growth, extras)
        finally:
            growth.features = all_features
        siblings = jobs["sibling"]
        self._choose(growth.nodes.splits, np.append(jobs["node"], siblings[siblings != NONE]))

    def _add_up(self, pool: Longs, slots: Longs) -> None:
        cells = pool.view("V16")[..., 0]  # NumPy picks whole items far faster than pairs
        places = [
            (slots, slice(None), own) if isinstance(own, slice) else _grid(slots, pool, own)
            for own in self._cells
        ]
        shares = [np.ascontiguousarray(cells[place]).view(np.int64) for place in places]
        cells[places[self._workers.rank]] = self._workers.reduce_scatter(shares).view(cells.dtype)

    def _choose(self, splits: Splits, nodes: Longs) -> None:
        """Shares ascend with rank, so the first of equal gains is again the lowest feature's."""
        tables = [splits.records[:, None], splits.left_sums.reshape(len(splits.records), -1)]
        tables = [table.view(np.uint8) for table in [*tables, splits.listed] if table.size]
        offers = self._workers.stack(np.hstack([table[nodes] for table in tables]))
        gains = offers[..., : SPLIT.itemsize].view(SPLIT)["gain"][..., 0]
        best = offers[gains.argmax(axis=0), np.arange(len(nodes))]
        for table in tables:
            table[nodes], best = best[:, : table.shape[1]], best[:, table.shape[1] :]


def _grid(slots: Longs, pool: Longs, cells: Longs) -> tuple[Longs, ...]:
    return np.ix_(slots, np.arange(pool.shape[1]), cells)


def _cells_of(features: Records) -> slice | Longs:
    """Return where some features are in a histogram: a slice, unless sampling has left gaps."""
    firsts, counts = features["first_cell"], features["n_codes"]
    first, total = int(firsts[0]) if len(firsts) else 0, int(counts.sum())
    if total == 0 or firsts[-1] + counts[-1] == first + total:
        return slice(first, first + total)
    return np.repeat(firsts - starts_from_counts(counts)[:-1], counts) + np.arange(total)
