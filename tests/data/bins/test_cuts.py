import numpy as np
import pytest
import scipy.sparse

from lumenboost import QuantileDMatrix
from lumenboost._data.bins import binning
from tests.support.big_jobs import awkward_table
from tests.support.workers import on_workers


def hostile_columns(rng, n_rows):
    """Values that crowd into few buckets, and counts of distinct values near every threshold."""
    neighbours = (np.float32(1).view(np.int32) + rng.integers(0, 900, n_rows)).astype(np.int32)
    columns = [
        neighbours.view(np.float32),
        rng.choice([-3e38, -1e-44, 0, 1e-44, 3e38], n_rows),
        rng.zipf(1.3, n_rows) % 5000,
        -(rng.zipf(1.3, n_rows) % 5000),
        *(rng.permutation(n_rows) % count for count in (255, 256, 257, 1024, 1025)),
    ]
    table = np.stack(columns, axis=1).astype(np.float32)
    return np.hstack([table, np.where(np.arange(n_rows)[:, None] == 5, np.nan, table)])


@pytest.mark.parametrize("seed", range(12))
def test_workers_find_the_cuts_of_the_whole_table(seed, monkeypatch):
    monkeypatch.setattr(binning, "_FEWEST_BLOCK_VALUES", 10_000)
    rng = np.random.default_rng(seed)
    table = np.hstack([awkward_table(2500, seed)[0], hostile_columns(rng, 2500)])
    table = scipy.sparse.csr_matrix(table) if seed % 4 == 3 else table
    weight = rng.exponential(size=2500) ** 4 * (rng.random(2500) < 0.9) if seed % 2 else None
    max_bin = (256, 16, 1000)[seed % 3]
    shards = np.split(np.arange(2500), np.sort([rng.integers(2500), (seed % 2) * 2500]))

    def cuts_of(rows):
        own = None if weight is None else weight[rows]
        return QuantileDMatrix(table[rows], weight=own, max_bin=max_bin).get_quantile_cut()

    starts, edges = cuts_of(slice(None))
    for found_starts, found_edges in on_workers(cuts_of, shards):
        np.testing.assert_array_equal(found_starts, starts)
        np.testing.assert_array_equal(found_edges, edges)
