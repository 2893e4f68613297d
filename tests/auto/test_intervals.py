"""Prediction intervals cover what they promise, and follow each row's noise."""

from types import SimpleNamespace

import numpy as np
import pytest

from lumenboost import AutoBoostRegressor
from lumenboost._objectives import make_objective
from lumenboost._params import Params
from lumenboost.auto._folds import Fold
from lumenboost.auto._intervals import _share_left_by_averaging, _thinned
from tests.support.auto import fit
from tests.support.shops import shops

X, Y = shops(5000, seed=1)


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.9, 0.99])
def test_coverage_is_near_nominal(regressor, coverage):
    low, high = regressor.predict_interval(X, coverage).T
    assert np.mean((low <= Y) & (high >= Y)) == pytest.approx(coverage, abs=0.03)


def test_noisy_rows_get_wider_intervals(regressor):
    widths = np.diff(regressor.predict_interval(X))[:, 0]
    assert widths[X["size"] > 0.8].mean() > 1.8 * widths[X["size"] < 0.2].mean()


def test_a_positive_target_gets_positive_bounds_that_still_cover(few_folds):
    model = fit(X[:1000], np.exp(Y[:1000]), derive_columns=False)
    low, high = model.predict_interval(X[1000:]).T
    assert low.min() > 0
    assert np.mean((low <= np.exp(Y[1000:])) & (np.exp(Y[1000:]) <= high)) > 0.87


def test_intervals_are_nested_around_the_prediction(regressor):
    narrow, wide = (regressor.predict_interval(X, coverage).T for coverage in (0.01, 0.95))
    ladder = np.array([wide[0], narrow[0], regressor.predict(X), narrow[1], wide[1]])
    assert (np.diff(ladder, axis=0) >= 0).all()


@pytest.mark.parametrize(
    ("own_noise", "is_ordered", "expected"),
    [(0, False, 1), (0.5, False, np.sqrt((1 + 0.25 / 14) / 1.25)), (9, False, 0.85), (9, True, 1)],
)
def test_only_errors_that_folds_do_not_share_are_taken_off(own_noise, is_ordered, expected):
    rng, rows = np.random.default_rng(0), np.arange(6000)
    labels = rng.normal(size=(1, len(rows)))
    margins = rng.normal(scale=own_noise, size=(15, 1, len(rows))).astype(np.float32)
    parts = [rows % 15 == k for k in range(15)]
    folds = [Fold(~part & (rows < 3000 if is_ordered else True), part) for part in parts]
    targets = SimpleNamespace(labels=labels, n_rows=len(rows))
    bag = SimpleNamespace(
        members=[
            SimpleNamespace(margins=own, checked=rows[fold.checking], fold=fold)
            for own, fold in zip(margins, folds, strict=True)
        ],
        objective=make_objective(Params.parse({})),
        table=SimpleNamespace(
            targets=targets, scale=None, problem=SimpleNamespace(targets=targets)
        ),
    )
    assert _share_left_by_averaging(bag) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("n_rows", [1, 8])
def test_too_few_rows_give_unbounded_intervals_and_say_so(n_rows):
    rows = X[["size"]][:n_rows]
    model = AutoBoostRegressor(n_jobs=1).fit(rows, Y[:n_rows])
    with pytest.warns(UserWarning, match="unbounded"):
        assert (model.predict_interval(rows, 0.9) == [-np.inf, np.inf]).all()


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "0.9"])
def test_coverage_must_be_a_share(regressor, coverage):
    with pytest.raises(ValueError, match="coverage must be"):
        regressor.predict_interval(X, coverage)


@pytest.mark.parametrize("n_rows", [5, 1999, 2000, 12_345])
def test_thinning_the_errors_never_lowers_a_quantile(n_rows):
    kept = _thinned(np.arange(1, n_rows + 1))
    surplus = kept / (n_rows + 1) - np.arange(1, len(kept) + 1) / (len(kept) + 1)
    assert surplus.min() > -1e-12
    assert surplus.max() < 0.001
