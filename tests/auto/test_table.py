"""The columns and the cuts that each fold is given."""

import numpy as np
import pytest

from lumenboost._data.bins.binning import bin_features
from lumenboost._data.tables.features import ArrayFeatures
from lumenboost.auto import _table
from tests.support.auto import fit, table_of
from tests.support.shops import shops

X, Y = shops(400)


def bins_of(table, folds="folds"):
    folds = getattr(table.problem.validation, folds)
    return [table.dataset(fold, table.columns(fold)).binned for fold in folds]


def edges_of(values, seed, is_categorical=False):
    features = ArrayFeatures(np.array(values, np.float32)[:, None])
    fine = bin_features(features, np.array([is_categorical]), 256, None, 1).cuts
    return _table._scattered(fine, len(values), np.random.default_rng(seed)).edges


@pytest.mark.parametrize(
    "values", [[7], [0, 1], range(60), 2**23 + np.arange(9), [-3e38, -1e-45, 0, 1e-45, 3e38]]
)
def test_a_few_distinct_values_keep_a_bin_each(values):
    for seed in range(20):
        bins = np.searchsorted(edges_of(values, seed), np.array(values, np.float32), side="right")
        assert (np.diff(bins) > 0).all()


def test_cuts_follow_both_the_rows_and_a_long_tail():
    values = np.exp(np.random.default_rng(0).normal(scale=2, size=1000))
    edges = edges_of(values, seed=0)
    assert len(edges) <= 65
    assert np.bincount(np.searchsorted(edges, values)).max() < 50
    assert (edges > np.quantile(values, 0.98)).sum() > 3


def test_categories_keep_their_codes():
    assert edges_of([0, 1, 2, 3, 4], seed=0, is_categorical=True).tolist() == [0, 1, 2, 3, 4]


def test_each_fold_has_cuts_of_its_own():
    assert len({binned.cuts.edges.tobytes() for binned in bins_of(table_of(X, Y))}) == 15


def test_a_large_table_has_five_folds_that_share_what_they_can(monkeypatch):
    monkeypatch.setattr(_table, "_MANY_CELLS", 100)
    plain, encoded = (
        bins_of(table_of(each, Y), "few_folds") for each in (X.drop(columns="shop"), X)
    )
    assert fit(X, Y, derive_columns=False).settings_["folds"] == 5
    assert [binned is plain[0] for binned in plain] == [True] * 5
    assert [binned.cuts is encoded[0].cuts for binned in encoded] == [True] * 5
    assert not np.array_equal(encoded[0].page.by_row, encoded[1].page.by_row)


def test_an_encoded_column_is_counted_too_unless_rows_are_in_time_order():
    table = table_of(X, Y)
    counts = np.log1p(X.groupby("shop")["shop"].transform("size"))
    np.testing.assert_allclose(
        table.columns(table.problem.validation.folds[0])[-1], counts, rtol=1e-6
    )
    assert [each.name for each in table.derived] == ["target by shop", "log count of shop"]
    in_time = table_of(X, Y, time=np.arange(len(X)))
    assert [each.name for each in in_time.derived] == ["target by shop"]
