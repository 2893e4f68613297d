"""Cuts of its own for each fold: the mean of models that step in different places is smooth."""

import math

import numpy as np

from lumenboost._data.cuts import Cuts
from lumenboost._types import Doubles, Floats

_FEWEST_CUTS = 64
_SHARE_BY_VALUE = 0.25  # the rest go by rank, which alone would leave long tails in one bin


def scattered(fine: Cuts, n_rows: int, rng: np.random.Generator) -> Cuts:
    """Return fewer cuts, at random places between the fine ones."""
    most = min(max(math.isqrt(n_rows), _FEWEST_CUTS), fine.max_bin - 2)
    columns = zip(np.split(fine.edges, fine.starts[1:-1]), fine.largest, strict=True)
    moved = [(_scattered_edges(edges, most, rng), largest) for edges, largest in columns]
    return Cuts.join(moved, fine.is_categorical, fine.max_bin)


def _scattered_edges(edges: Floats, most: int, rng: np.random.Generator) -> Floats:
    n_gaps = len(edges) - 1
    if n_gaps < 2:
        return edges
    n_by_value = int(_SHARE_BY_VALUE * most) if n_gaps > most else 0
    ranks = n_gaps * _one_in_each_part(min(n_gaps, most - n_by_value), rng)
    by_rank = np.interp(ranks, np.arange(len(edges)), edges)
    # A cut that rounded down to the edge below it would no longer part that edge from the next.
    by_rank = np.maximum(by_rank, np.nextafter(edges[ranks.astype(np.int64)], edges[-1]))
    by_value = np.interp(_one_in_each_part(n_by_value, rng), (0, 1), edges[[0, -1]])
    return np.unique(np.concatenate([edges[:1], by_rank, by_value]).astype(np.float32))


def _one_in_each_part(n_parts: int, rng: np.random.Generator) -> Doubles:
    """Return a random number from each of the equal parts of [0, 1)."""
    return (np.arange(n_parts) + rng.random(n_parts)) / n_parts
