"""`train --auto` makes a model that every command, and Python, can use."""

import re

import numpy as np
import polars as pl
import pytest

from lumenboost import AutoBoostClassifier, AutoBoostRegressor
from tests.support.auto import orders
from tests.support.shops import grades, shops

X, Y = shops(250)
TRAIN = "train shops.csv --target y --auto --nthread 1 -o model.json"


@pytest.mark.parametrize("kind", [AutoBoostRegressor, AutoBoostClassifier])
def test_every_command_takes_the_model(shell, kind):
    is_regression = kind is AutoBoostRegressor
    shell.write("shops.csv", X.assign(y=Y if is_regression else grades(Y)).to_csv(index=False))
    trained = shell.run(f"{TRAIN} --json --report report.html").json()
    assert trained["auto"]["encoded"] == ["shop"]
    report = (shell.folder / "report.html").read_text("utf-8")
    for name in trained["auto"]["derived"]:  # among the settings, and in no explanation
        assert report.count(name) == 1

    model = kind().load_model(shell.folder / "model.json")
    predicted = shell.run("predict model.json shops.csv").table()
    if is_regression:
        np.testing.assert_allclose(predicted["prediction"], model.predict(X), atol=1e-5)
        explained = shell.run("explain model.json shops.csv --top 5").table()
        total = explained.select(pl.sum_horizontal("base", "^effect_.*$")).to_series()
        np.testing.assert_allclose(total, predicted["prediction"], atol=1e-4)
        assert set(explained["feature_1"]) <= set(X)
    else:
        assert predicted["prediction"].to_list() == model.predict(X).tolist()

    score = shell.run("evaluate model.json shops.csv --json").json()["scores"][model.oof_metric_]
    assert score["model"] < 0.7 * score["baseline"]
    facts = shell.run("inspect model.json --json").json()
    importances = {feature["name"]: feature["importance"] for feature in facts["features"]}
    assert importances == pytest.approx(dict(zip(X, model.feature_importances_, strict=True)))
    assert facts["parameters"]["rounds"] == model.settings_["rounds"]


@pytest.mark.parametrize("task", ["regression", "count:poisson", "binary", "multiclass"])
def test_the_scores_and_the_rounds_are_those_of_the_saved_model(shell, task):
    labels = {
        "count:poisson": np.rint(np.abs(Y)),
        "binary": np.median(Y) < Y,
        "multiclass": grades(Y),
    }
    shell.write("shops.csv", X.assign(y=labels.get(task, Y)).to_csv(index=False))
    flags = "--objective count:poisson" * (task == "count:poisson")
    result = shell.run(f"{TRAIN} {flags} --json --report report.html")
    trained, saved = result.json(), shell.run("inspect model.json --json").json()
    metric, score = next(iter(trained["scores"].items()))
    assert trained["scored"] == "out of fold"
    assert score["model"] == pytest.approx(saved["parameters"][f"out-of-fold {metric}"], rel=1e-4)
    assert trained["rounds"] == saved["rounds"] == saved["parameters"]["rounds"]
    shown = result.err + (shell.folder / "report.html").read_text("utf-8")
    assert set(re.findall(r"(\d+) rounds?", shown)) == {str(saved["rounds"])}


def test_held_out_rows_score_the_model_only_if_it_is_not_refitted(shell):
    shell.write("shops.csv", X.assign(y=Y).to_csv(index=False))
    assert "--holdout has no effect" in shell.run(f"{TRAIN} --holdout 0.4").err
    trained = shell.run(f"{TRAIN} --holdout 0.4 --no-refit --json").json()
    assert (trained["scored"], trained["held_out_rows"]) == ("saved model", 100)


def test_groups_constraints_and_cross_validation(shell):
    shell.write("shops.csv", X.assign(y=Y).to_csv(index=False))
    flags = "--group shop --holdout 0 --monotone-constraints size=1 --time-limit 600 --json"
    assert shell.run(f"{TRAIN} {flags}").json()["auto"]["validation"] == "groups"
    assert "monotone_constraints" in shell.run("inspect model.json").out
    assert "rmse" in shell.run("cv shops.csv --target y --auto --folds 2 --nthread 1").out


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        ("--max-depth 3", "--max-depth"),
        ("--rounds 5", "--rounds"),
        ("--objective reg:pseudohubererror", "reg:pseudohubererror"),
        ("--time-limit 0", "--time-limit"),
    ],
)
def test_flags_that_it_would_ignore_are_refused(shell, flags, mention):
    shell.write("shops.csv", X.assign(y=Y).to_csv(index=False))
    shell.fails(f"{TRAIN} {flags}", 2, mention)


def test_labels_far_from_zero_keep_their_scores_and_digits(shell):
    scores = []
    for offset in (0, 1.7e9):
        shell.write("shops.csv", X.assign(y=Y + offset).to_csv(index=False))
        trained = shell.run(f"{TRAIN} --json").json()["scores"]["rmse"]
        predicted = shell.run("predict model.json shops.csv").table()["prediction"].to_numpy()
        evaluated = shell.run("evaluate model.json shops.csv --json").json()["scores"]["rmse"]
        error = np.sqrt(np.mean((predicted - offset - Y) ** 2))
        assert evaluated["model"] == pytest.approx(error, rel=1e-3)
        scores.append([trained["model"], trained["baseline"]])
    np.testing.assert_allclose(*scores, rtol=0.05)


def test_text_and_dates_are_read_and_a_needless_name_may_be_absent(shell):
    table, y = orders(400)
    names = [f"customer {number}" for number in np.random.default_rng(0).permutation(400)]
    shell.write("shops.csv", table.assign(y=y, name=names).to_csv(index=False))
    assert "--auto learns from the words of" in shell.run("train shops.csv -t y -n 1 -o m.json").err
    trained = shell.run(f"{TRAIN} --compact --json --report report.html")
    assert "target by words of note" in trained.json()["auto"]["derived"]
    assert "leaves out 1 column(s)" in trained.err
    table, _ = orders(20, seed=1)
    shell.write("new.csv", table.to_csv(index=False))
    expected = (
        AutoBoostRegressor().load_model(shell.folder / "model.json").predict(table.assign(name=""))
    )
    predicted = shell.run("predict model.json new.csv --interval 0.8")
    np.testing.assert_allclose(predicted.table()["prediction"], expected, atol=1e-4)
    assert not predicted.err
    explained = shell.run("explain model.json new.csv --top 3").table()
    assert "note" in {*explained["feature_1"], *explained["feature_2"]}


def test_quantiles_in_time_for_new_groups(shell):
    shell.write("shops.csv", X.assign(y=Y).to_csv(index=False))
    flags = "--time day --group shop --objective reg:quantileerror --quantile-alpha 0.1,0.9 --json"
    assert shell.run(f"{TRAIN} {flags}").json()["auto"]["validation"] == "time and groups"
    low, high = shell.run("predict model.json shops.csv").table().to_numpy().T
    assert 0.6 < np.mean((low <= Y) & (high >= Y)) < 0.95
    shell.fails("predict model.json shops.csv --interval 0.9", 2, "quantiles")
