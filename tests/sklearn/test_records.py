"""Rows given as dicts, as a web service gets them, reach the data layer as they are."""

import numpy as np
import pytest

from lumenboost import AutoBoostRegressor, XGBClassifier, XGBRanker, XGBRegressor
from lumenboost.sklearn._estimators import _split_off_qid
from tests.support.shops import grades, shops

X, Y = shops(120)
RECORDS = X.to_dict("records")
SMALL = {"n_estimators": 3, "n_jobs": 1}


@pytest.mark.parametrize(
    ("model", "y", "methods"),
    [
        (XGBRegressor(**SMALL), Y, ["predict", "apply"]),
        (XGBClassifier(**SMALL), grades(Y), ["predict", "predict_proba"]),
        (AutoBoostRegressor(n_jobs=1), Y, ["predict", "predict_interval", "shap_values"]),
    ],
)
def test_dicts_give_what_the_frame_gives(model, y, methods):
    model.fit(X, y)
    for method in (getattr(model, name) for name in methods):
        assert np.array_equal(method(RECORDS[:3]), method(X[:3]))
        assert np.array_equal(method(RECORDS[0]), method(X[:1]))
    with pytest.raises(ValueError, match="'colour'"):
        model.predict([{"other": 1}])


def test_a_ranker_learns_from_dicts_with_query_ids():
    queries = X.assign(qid=X.index % 6)
    ours, expected = (
        XGBRanker(**SMALL).fit(data, Y > 2) for data in (queries.to_dict("records"), queries)
    )
    assert ours.score(queries.to_dict("records"), Y > 2) == expected.score(queries, Y > 2)


def test_query_ids_are_taken_out_of_dicts_and_nothing_else_is_touched():
    assert _split_off_qid([{"a": 1, "qid": 7}, {"a": 2}]) == ([{"a": 1}, {"a": 2}], [7, None])
    assert _split_off_qid({"a": [1], "qid": [7]}) == ({"a": [1]}, [7])
    for data in RECORDS, RECORDS[0], [[1, 2]], []:
        assert _split_off_qid(data)[0] is data
