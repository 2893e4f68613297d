"""Query groups may be given in any form and order, and always stay whole."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import ndcg_score

from lumenboost import XGBRanker
from lumenboost.objective import Objective
from tests.support import tables

SMALL = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}
# Deals out the groups' rows in turn, last group first, keeping the order within each.
INTERLEAVED = np.arange(240).reshape(24, 10)[::-1].T.ravel()


def ndcg(y_true, y_score):
    return ndcg_score([2**y_true - 1], [y_score])


def test_every_way_to_give_groups_fits_the_same_model():
    X, y, qid = tables.ranking()
    weights, rows = np.linspace(0.5, 2, 24), INTERLEAVED
    frame = tables.as_frame(X, qid=qid)
    expected = XGBRanker(**SMALL).fit(X, y, group=[10] * 24, sample_weight=weights).predict(X)
    for data, labels, groups in [
        (X, y, {"qid": qid}),
        (X[rows], y[rows], {"qid": qid[rows]}),
        (X[rows], y[rows], {"qid": [f"query {q:02}" for q in qid[rows]]}),
        (frame.iloc[rows], y[rows], {}),
        (pl.from_pandas(frame), y, {}),
        (pa.Table.from_pandas(frame), y, {}),
    ]:
        model = XGBRanker(**SMALL).fit(data, labels, sample_weight=weights, **groups)
        assert model.n_features_in_ == 4
        np.testing.assert_array_equal(model.predict(X if groups else frame), expected)


def test_a_metric_function_is_averaged_over_groups_by_their_weights():
    X, y, qid = tables.ranking()
    weights, rows = np.linspace(0.5, 2, 24), INTERLEAVED
    model = XGBRanker(**SMALL, eval_metric=ndcg)
    model.set_params(disable_default_eval_metric=True).fit(
        X,
        y,
        qid=qid,
        eval_set=[(X[rows], y[rows])],
        eval_qid=[qid[rows]],
        sample_weight_eval_set=[weights],
        verbose=False,
    )
    each = list(map(ndcg, y.reshape(24, 10), model.predict(X).reshape(24, 10)))
    logged = model.evals_result()["validation_0"]["ndcg"][-1]
    assert logged == pytest.approx(np.average(each, weights=weights), abs=1e-6)
    assert model.score(tables.as_frame(X, qid=qid), y) == pytest.approx(np.mean(each))


def test_score_is_the_last_metric_at_the_best_round():
    X, y, qid = tables.ranking(noise=3)
    frame = tables.as_frame(X, qid=qid)
    model = XGBRanker(eval_metric=["ndcg@5", "ndcg@2"], early_stopping_rounds=4, n_jobs=1)
    model.fit(frame[:150], y[:150], eval_set=[(frame[150:], y[150:])], verbose=False)
    assert model.score(frame[150:], y[150:]) == model.best_score
    other = model.evals_result()["validation_0"]["ndcg@5"][model.best_iteration]
    assert model.set_params(eval_metric="ndcg@5").score(frame[150:], y[150:]) == other


def test_validation_fraction_holds_out_whole_groups_with_their_weights():
    X, _, qid = tables.ranking()
    seen = []

    def group_id(y_true, y_score):
        seen.append(y_true.tolist())
        return y_true[0]

    model = XGBRanker(n_estimators=1, validation_fraction=0.25, eval_metric=group_id)
    rows = INTERLEAVED
    model.fit(X[rows], qid[rows], qid=qid[rows], sample_weight=np.arange(24) + 1)
    held = np.array([group[0] for group in seen])
    assert seen == [[each] * 10 for each in held]
    assert len(held) == 6
    assert model.best_score == pytest.approx(np.average(held, weights=held + 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "groups of X .* 0 of these"),
        ({"qid": np.zeros(240), "group": [240]}, "groups of X .* 2 of these"),
        ({"group": [240], "eval_set": [tables.ranking()[:2]]}, "eval_group, eval_qid"),
    ],
)
def test_groups_must_come_from_one_place(arguments, message):
    with pytest.raises(ValueError, match=message):
        XGBRanker().fit(*tables.ranking()[:2], **arguments)


def test_score_needs_the_query_ids():
    X, y, qid = tables.ranking()
    with pytest.raises(ValueError, match='"qid" column'):
        XGBRanker(**SMALL).fit(X, y, qid=qid).score(X, y)


def test_a_custom_objective_must_be_able_to_see_the_groups():
    class CentredError(Objective):
        def __call__(self, iteration, y_pred, dtrain):
            errors = (y_pred - dtrain.get_label()).reshape(len(dtrain.get_group()), -1)
            return (errors - errors.mean(axis=1, keepdims=True)).ravel(), np.ones_like(y_pred)

    X, y, qid = tables.ranking()
    frame = tables.as_frame(X, qid=qid)
    assert XGBRanker(**SMALL, objective=CentredError()).fit(frame, y).score(frame, y) > 0.95
    with pytest.raises(ValueError, match="cannot see the query groups"):
        XGBRanker(objective=lambda y_true, y_pred: (y_pred, y_pred))
    with pytest.raises(ValueError, match="rank: objective"):
        XGBRanker().set_params(objective="reg:squarederror").fit(frame, y)
