import numpy as np
import pytest

from lumenboost._data.tables.schema import Schema
from lumenboost._export.importance import IMPORTANCE_TYPES, importances
from lumenboost._inference.predictor import Predictor
from lumenboost._params import Params
from lumenboost.core import XGBoostError
from tests.support.model_files import booster_of, expected, model_of, stored_booster, stump

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


@pytest.mark.parametrize("kind", expected()["margins"])
def test_scores_are_xgboosts(kind):
    ours, theirs = stored_booster(kind), stored_booster(kind, pytest.importorskip("xgboost"))
    for importance_type in ["weight"] if kind == "linear" else IMPORTANCE_TYPES:
        actual, wanted = (each.get_score("", importance_type) for each in (ours, theirs))
        assert list(actual) == list(wanted)
        # XGBoost adds in float32.
        np.testing.assert_allclose([*actual.values()], [*wanted.values()], rtol=1e-6)


def test_each_kind_of_score_by_hand():
    model = model_of(stump(gain=3), stump(gain=5), stump(feature=2, gain=1), schema=Schema(3))
    assert {
        name: importances(Predictor(model, Params.parse()), name).tolist()
        for name in IMPORTANCE_TYPES
    } == {
        "weight": [2, 0, 1],
        "gain": [4, 0, 1],
        "total_gain": [8, 0, 1],
        "cover": [2, 0, 2],
        "total_cover": [4, 0, 2],
    }
    assert booster_of().get_score(importance_type="gain") == {}


def test_huge_gains_do_not_overflow():
    booster = booster_of(stump(gain=3e38), stump(gain=3e38))
    assert booster.get_score(importance_type="total_gain") == {"f0": pytest.approx(6e38)}


def test_an_unknown_kind_of_score_is_refused():
    with pytest.raises(XGBoostError, match="Did you mean 'total_gain'"):
        stored_booster("regression").get_score(importance_type="totalgain")
    with pytest.raises(XGBoostError, match="gblinear"):
        stored_booster("linear").get_score(importance_type="gain")


@pytest.mark.parametrize("bins", [None, 0, 2, 100])
def test_the_histogram_of_thresholds_is_xgboosts(bins):
    ours, theirs = (
        stored_booster("forest"),
        stored_booster("forest", pytest.importorskip("xgboost")),
    )
    for feature in "f0", "f1", "f2", "f3":
        actual, wanted = (x.get_split_value_histogram(feature, bins=bins) for x in (ours, theirs))
        assert list(actual.columns) == list(wanted.columns)
        # XGBoost reads its thresholds back from nine digits.
        np.testing.assert_allclose(actual, wanted, rtol=1e-7, atol=1e-8)


def test_the_histogram_takes_odd_names_and_extreme_thresholds():
    booster = booster_of(stump(1e30), stump(1e30), stump(-np.inf), schema=Schema(1, ("a (+[",)))
    histogram = booster.get_split_value_histogram("a (+[", as_pandas=False)
    np.testing.assert_allclose(histogram, [[1e30, 2]], rtol=1e-7)


def test_the_histogram_says_why_it_has_nothing_to_count():
    booster = stored_booster("categories")
    with pytest.raises(ValueError, match="'name' is categorical"):
        booster.get_split_value_histogram("name")
    with pytest.warns(UserWarning, match="Did you mean 'grade'"):
        assert booster.get_split_value_histogram("grades").empty
