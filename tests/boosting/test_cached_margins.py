"""Margins kept between rounds equal fresh ones bit for bit, whatever has changed meanwhile."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest

import lumenboost as xgb
from lumenboost._boosting import margins as margins_module
from tests.support.fits import (
    CLASSES,
    NAMES,
    TWO_TARGETS,
    X_HELD_OUT,
    X,
    Y,
    fit,
    fresh_margins,
    held_out,
    matrix,
    squared_error,
)


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"subsample": 0.5}, Y),
        ({"tree_method": "exact", "gamma": 5, "subsample": 0.5}, Y),
        ({"updater": "grow_colmaker,refresh", "subsample": 0.5}, Y),
        ({"rate_drop": 0.4, "skip_drop": 0.3}, TWO_TARGETS),
        ({"num_class": 3, "num_parallel_tree": 2, "colsample_bytree": 0.5}, CLASSES),
        ({"multi_strategy": "multi_output_tree", "rate_drop": 0.2}, TWO_TARGETS),
        ({"booster": "gblinear"}, TWO_TARGETS),
    ],
)
def test_after_every_round(params, label):
    train, other = matrix(xgb, label), xgb.DMatrix(X_HELD_OUT, label[: len(X_HELD_OUT)])
    booster = xgb.Booster(params, [train])
    for round in range(6):
        booster.update(train, round)
        for data, rows in ((train, X), (other, X_HELD_OUT)):
            seen = []
            booster.eval_set(
                [(data, "a")], feval=lambda m, _, seen=seen: seen.append(m) or ("m", 0)
            )
            np.testing.assert_array_equal(seen[0], fresh_margins(booster, rows))


def test_after_any_sequence_of_changes():
    rng = np.random.default_rng(0)
    first, second = matrix(xgb), matrix(xgb, -Y)
    booster, other_model = fit(xgb), fit(xgb, {"eta": 1}).save_raw()
    changes = [
        lambda: booster.update(first, 0),
        lambda: booster.update(second, 0),
        lambda: booster.update(first, 0, squared_error),
        lambda: [booster.update(second, 0) for _ in range(10)],
        lambda: booster.load_model(other_model),
        lambda: booster.set_param("base_score", rng.normal()),
        lambda: booster.set_param("rate_drop", rng.choice([0, 0.3])),
        lambda: booster.set_param("tree_method", rng.choice(["hist", "exact"])),
        lambda: first.set_base_margin(rng.normal(size=len(Y))),
        lambda: first.set_base_margin([]),
        lambda: first.set_label(rng.normal(size=len(Y))),
        lambda: booster.predict(first, output_margin=True).fill(0),
    ]
    for index in rng.integers(len(changes), size=120):
        booster.set_param("verbosity", 0)
        changes[index]()
        offsets = first.get_base_margin()
        expected = fresh_margins(booster, base_margin=offsets if len(offsets) else None)
        score = float(booster.eval(first).rpartition(":")[2])
        np.testing.assert_array_equal(booster.predict(first, output_margin=True), expected)
        assert score == pytest.approx(np.sqrt(np.mean((expected - first.get_label()) ** 2)), 1e-5)


def test_after_the_columns_are_renamed():
    data = matrix(xgb, feature_names=NAMES)
    booster = fit(xgb, data=data)
    booster.eval(data)
    data.feature_names = NAMES[::-1]
    np.testing.assert_array_equal(booster.predict(data), fresh_margins(booster, X[:, ::-1]))
    booster.feature_names = NAMES[::-1]
    np.testing.assert_array_equal(booster.predict(data), fresh_margins(booster))


def test_new_labels_and_weights_are_trained_on():
    reused, weights = matrix(xgb), np.linspace(0, 2, len(Y))
    boosters = [fit(xgb, rounds=0), fit(xgb, rounds=0)]
    for booster in boosters:
        booster.update(reused, 0)
    reused.set_info(label=-Y, weight=weights)
    boosters[0].update(reused, 1)
    boosters[1].update(matrix(xgb, -Y, weight=weights), 1)
    assert boosters[0].save_raw() == boosters[1].save_raw()


def test_the_training_set_is_never_walked_and_others_once_per_tree(monkeypatch):
    walked, add_trees = [], margins_module.add_trees

    def counted(trees, outputs, weights, features, *rest):
        walked.extend([features.n_rows] * len(trees))
        add_trees(trees, outputs, weights, features, *rest)

    monkeypatch.setattr(margins_module, "add_trees", counted)
    data = matrix(xgb)
    fit(xgb, rounds=6, data=data, evals=[(data, "train"), (held_out(xgb), "valid")])
    assert walked == [len(X_HELD_OUT)] * 5  # the first round starts its margins


def test_a_booster_does_not_keep_data_alive():
    train, valid = matrix(xgb), held_out(xgb)
    booster = fit(xgb, data=train, evals=[(valid, "valid")])
    booster.eval(valid)
    references = [weakref.ref(data._dataset) for data in (train, valid)]
    del train, valid
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_later_data_is_read_by_column_name_and_category_value():
    wood = np.array(["ash", "elm", "fir"])[CLASSES]
    frame = pd.DataFrame({"wood": pd.Categorical(wood), "size": X[:, 3]})
    recoded = frame.assign(wood=pd.Categorical(wood, ["fir", "ash", "elm"]))[["size", "wood"]]
    data, other, log = xgb.DMatrix(frame, Y), xgb.DMatrix(recoded, Y), {}
    start = fit(xgb, data=data, evals=[(data, "same"), (other, "recoded")], evals_result=log)
    assert log["recoded"] == log["same"]
    continued = [fit(xgb, data=each, xgb_model=start).save_raw() for each in (data, other)]
    assert continued[0] == continued[1]


def test_a_linear_model_stops_moving_within_its_tolerance():
    params = {"booster": "gblinear", "max_depth": None}
    settled = [fit(xgb, {**params, "tolerance": 0.01}, rounds) for rounds in (20, 30)]
    assert settled[1].num_boosted_rounds() == 30
    np.testing.assert_array_equal(*map(fresh_margins, settled))
    distance = np.abs(fresh_margins(settled[0]) - fresh_margins(fit(xgb, params, 30))).max()
    assert 0 < distance < 0.2
