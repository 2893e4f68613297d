import numpy as np
import pytest
import scipy.sparse

from lumenboost._data.bins.binning import bin_features
from lumenboost._data.bins.cuts import reweighted_cuts
from lumenboost._data.bins.sorted_columns import sort_columns
from lumenboost._data.tables.features import ArrayFeatures, from_scipy, to_scipy


def naive_edges(column, weights, max_bin):
    counted = ~np.isnan(column) & (weights > 0)
    values, inverse = np.unique(column[counted], return_inverse=True)
    if max_bin == 256 and len(values) > 1024 and np.isnan(column[weights > 0]).any():
        max_bin = 255
    if len(values) <= max_bin:
        return values if len(values) else np.zeros(1)
    ranks, chosen = np.cumsum(np.bincount(inverse, weights[counted])), [0]
    for i in range(1, max_bin):
        chosen.append(max(np.searchsorted(ranks, i * ranks[-1] / max_bin, "right"), chosen[-1] + 1))
    return values[[i for i in chosen if i < len(values)]]


def awkward_table(rng, n_rows):
    normal = rng.normal(size=n_rows)
    columns = [
        normal,
        np.round(normal * 3),
        np.where(normal > -0.8, 0, normal),
        np.minimum(normal, 0.1),
        normal * 10.0 ** rng.uniform(-40, 37, n_rows),
        np.where(rng.random(n_rows) < 0.3, np.nan, normal),
        np.where(rng.random(n_rows) < 0.1, np.nan, np.arange(n_rows) % 256),
        rng.choice([-0.0, 0.0], n_rows),
        np.full(n_rows, np.nan),
    ]
    return np.column_stack(columns).astype(np.float32)


def as_sparse(table):
    rows, columns = np.nonzero(~np.isnan(table))
    matrix = scipy.sparse.csr_matrix((table[rows, columns], (rows, columns)), table.shape)
    return from_scipy(matrix, np.nan, False)


def edges_of(cuts):
    return [edges.tolist() for edges in np.split(cuts.edges, cuts.starts[1:-1])]


NUMERICAL = np.zeros(9, bool)


@pytest.mark.parametrize("max_bin", [2, 17, 256, 1000])
@pytest.mark.parametrize("n_rows", [1, 300, 9000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_cuts_and_codes_equal_naive_ones(max_bin, n_rows, is_weighted):
    rng = np.random.default_rng(n_rows + max_bin)
    table = awkward_table(rng, n_rows)
    weights = (rng.integers(0, 4, n_rows) if is_weighted else np.ones(n_rows)).astype(np.float32)
    expected = [naive_edges(column, weights, max_bin) for column in table.T]
    lowered = np.column_stack(
        [
            edges[np.maximum(np.searchsorted(edges, column, "right") - 1, 0)]
            for edges, column in zip(expected, table.T, strict=True)
        ]
    )
    lowered[np.isnan(table)] = np.nan
    for features in (ArrayFeatures(table), as_sparse(table)):
        binned = bin_features(features, NUMERICAL, max_bin, weights if is_weighted else None, 3)
        assert edges_of(binned.cuts) == [edges.tolist() for edges in expected]
        assert binned.n_present == np.count_nonzero(~np.isnan(table))
        decoded = to_scipy(binned.decoded()).tocoo()
        np.testing.assert_array_equal(decoded.data, lowered[decoded.row, decoded.col])
        assert decoded.nnz == binned.n_present
        again = reweighted_cuts(sort_columns(features, 1), weights, NUMERICAL, max_bin, 2)
        assert edges_of(again) == edges_of(binned.cuts)


def test_codes_of_every_width_come_back_unchanged():
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.integers(0, n, 700) for n in (3, 300, 70_000) * 25])
    table = np.where(rng.random(table.shape) < 0.1, np.nan, table).astype(np.float32)
    binned = bin_features(ArrayFeatures(table), np.ones(75, bool), 256, None, 2)
    assert set(binned.page.coding.features["width"]) == {1, 2, 4}
    np.testing.assert_array_equal(binned.decoded().rows(0, 700), table)


def test_cuts_ignore_the_order_of_rows_and_the_unit_of_weights():
    rng = np.random.default_rng(1)
    table, weights = awkward_table(rng, 5000), rng.random(5000, np.float32)
    order = rng.permutation(5000)
    first = bin_features(ArrayFeatures(table), NUMERICAL, 64, weights, 1)
    second = bin_features(ArrayFeatures(table[order]), NUMERICAL, 64, weights[order] / 2**40, 2)
    assert edges_of(first.cuts) == edges_of(second.cuts)
