import pytest

from lumenboost import AutoBoostClassifier, AutoBoostRegressor
from lumenboost.auto import _folds, _search, _training
from tests.support.auto import fit, orders
from tests.support.shops import grades, shops


@pytest.fixture(scope="session")
def regressor():
    return AutoBoostRegressor(n_jobs=1).fit(*shops(1500))


@pytest.fixture(scope="session")
def classifier():
    X, y = shops()
    return AutoBoostClassifier(n_jobs=1).fit(X, grades(y))


@pytest.fixture(scope="session")
def found():
    """A model with derived columns of every kind."""
    return fit(*orders(), cv=5)


@pytest.fixture
def few_folds(monkeypatch):
    """For tests of what does not depend on the number of folds."""
    monkeypatch.setattr(_folds, "MANY_FOLDS", 3)


@pytest.fixture
def few_rounds(monkeypatch):
    """For tests that fit many times, and do not need the last few percent."""
    choose = _training.choose
    short = {"most_rounds": 8, "learning_rate": 0.4}
    monkeypatch.setattr(_training, "choose", lambda *found: choose(*found)._replace(**short))
    monkeypatch.setattr(_training, "PILOT", _training.PILOT._replace(most_rounds=4))
    monkeypatch.setattr(_search, "_FEWEST_ROWS", 1000)
