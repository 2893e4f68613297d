"""`Booster.explain_split` redoes the arithmetic of training."""

import numpy as np
import pandas as pd
import pytest

import lumenboost as xgb
from lumenboost.core import XGBoostError
from tests.support.random_jobs import random_job


def houses(n_rows=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "area": rng.normal(size=n_rows),
            "age": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
            "town": pd.Categorical(rng.choice(list("abcdefg"), n_rows)),
            "roof": pd.Categorical(rng.choice(["flat", "tile", "tin"], n_rows)),
        }
    )
    y = 3 * frame.area + frame.age.isna() + frame.town.isin(["b", "e"]) + (frame.roof == "tin")
    return frame, y + rng.normal(size=n_rows) / 4


@pytest.mark.parametrize("tree_method", ["exact", "hist", "approx"])
@pytest.mark.parametrize("seed", range(20))
def test_it_finds_the_gain_of_training_and_no_better_rival(tree_method, seed):
    job = random_job(seed, tree_method)
    booster, data = job.train(xgb), job.matrix(xgb)
    trees = booster._model.booster.trees
    nodes = trees[-1].nodes
    for node in np.flatnonzero((nodes["left"] >= 0) & ~nodes["pruned"])[::-3][:4]:
        why = booster.explain_split(len(trees) - 1, node, data)
        # A gain is a difference of float32 scores, which can be far larger than it.
        slack = 1e-5 * np.sum(np.abs(why.parent.gradient) * np.abs(why.parent.weight)) + 1e-5
        assert why.split.gain == pytest.approx(nodes["gain"][node], rel=1e-4, abs=slack)
        assert np.sum(why.parent.hessian) == pytest.approx(nodes["cover"][node], rel=1e-5)
        assert why.split.left.rows + why.split.right.rows == why.parent.rows
        assert all(rival.gain <= why.split.gain * (1 + 1e-4) + slack for rival in why.rivals)


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "exact"},
        {"tree_method": "exact", "monotone_constraints": {"age": -1}, "min_child_weight": 30},
        {"max_bin": 8},
        {"max_cat_threshold": 2},
        {"multi_strategy": "multi_output_tree"},
    ],
)
def test_each_rival_is_the_split_that_training_finds_on_that_feature_alone(params):
    frame, y = houses()
    if "tree_method" in params:
        frame = frame[["area", "age"]]
    if "multi_strategy" in params:
        y = np.column_stack([y, y**2 / 9])

    def explain(columns):
        data = xgb.DMatrix(frame[columns], y)
        return xgb.train(params | {"max_depth": 1}, data, 1).explain_split(0, 0, data)

    why = explain(list(frame))
    assert {rival.feature for rival in why.rivals} == set(frame) - {"area"}
    assert [r.gain for r in why.rivals] == sorted((r.gain for r in why.rivals), reverse=True)
    for rival in why.rivals:
        alone = explain([rival.feature])
        assert rival.gain == pytest.approx(alone.stored_gain, rel=1e-4)
        assert (rival.threshold, rival.categories) == (
            alone.split.threshold,
            alone.split.categories,
        )
        assert rival.left.rows == alone.split.left.rows


def test_it_prints_names_categories_and_missingness():
    frame, y = houses()
    data = xgb.DMatrix(frame, y - 3 * frame.area)
    text = str(xgb.train({"gamma": 2.5}, data, 1).explain_split(0, 0, data))
    assert "reaches gamma = 2.5" in text
    for rule in ("town not in {a, c, d, f, g}", "roof not in {tin}", "age is missing", "area < "):
        assert rule in text


def test_it_says_when_sampling_or_constraints_changed_the_candidates():
    frame, y = houses()
    data = xgb.DMatrix(frame[["area", "age"]], y)

    def explain(node, **params):
        return xgb.train({"tree_method": "exact", **params}, data, 1).explain_split(0, node, data)

    assert "sampled rows" in str(explain(0, subsample=0.5))
    assert any("other columns" in str(explain(0, colsample_bytree=0.5, seed=s)) for s in range(9))
    constrained = explain(1, interaction_constraints=[["area"], ["age"]])
    assert (constrained.barred, constrained.rivals) == (("age",), ())
    assert "Interaction constraints" in str(constrained)


def test_what_has_no_explanation_is_refused():
    frame, y = houses()
    data = xgb.DMatrix(frame[["area"]], y)
    booster = xgb.train({"tree_method": "exact", "max_depth": 2}, data, 1)
    for tree, node, message in [(1, 0, "tree=1"), (0, 7, "no node 7"), (0, 6, "leaf")]:
        with pytest.raises(XGBoostError, match=message):
            booster.explain_split(tree, node, data)
    with pytest.raises(XGBoostError, match="No row"):
        booster.explain_split(0, 1, xgb.DMatrix(pd.DataFrame({"area": [9.0]}), [1.0]))
    with pytest.raises(XGBoostError, match="gblinear"):
        xgb.train({"booster": "gblinear"}, data, 1).explain_split(0, 0, data)
