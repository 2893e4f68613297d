"""Interventional Shapley values by their definition, for any function of a table."""

from math import comb

import numpy as np


def brute_force(margins, table, background, weights=None, sources=None):
    """Return [n_rows, n_outputs, n_players + 1]. `sources` has the player of each column.

    A subset of players is numbered by its bits. Its worth is the mean margin of the rows that take
    those players from the table, and the others from each row of the background.
    """
    sources = np.arange(table.shape[1]) if sources is None else np.array(sources)
    n = sources.max() + 1
    known = np.arange(2**n)[:, None] >> np.arange(n) & 1 == 1
    mixes = np.where(known[:, None, None, sources], table[:, None], background)
    found = np.float64(margins(mixes.reshape(-1, len(sources)))).reshape(*mixes.shape[:3], -1)
    worth = np.average(found, axis=2, weights=weights)
    values = []
    for player in range(n):
        subsets = np.flatnonzero(~known[:, player])
        chances = [1 / n / comb(n - 1, known[subset].sum()) for subset in subsets]
        values.append(np.tensordot(chances, worth[subsets | 1 << player] - worth[subsets], 1))
    return np.stack([*values, worth[0]], axis=-1)
