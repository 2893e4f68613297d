"""What `predict` adds on request: intervals, a threshold, and columns of the input."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from lumenboost import AutoBoostRegressor, XGBRegressor
from lumenboost.cli._tables import table
from tests.support import houses

X = np.random.default_rng(0).normal(size=(120, 2)).round(3)
POINTS = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": X.sum(axis=1) + np.sin(np.arange(120))})


def train(shell, flags="", target=None):
    shell.write("t.csv", POINTS if target is None else POINTS.with_columns(y=target))
    shell.run(f"train t.csv -t y -o m.json --holdout 0 --nthread 1 {flags}")


def text_of(output, separator=","):
    return pl.read_csv(output.encode(), infer_schema_length=0, separator=separator)


def labels(*names):
    return pl.Series(names).gather(np.digitize(POINTS["y"], range(len(names) - 1)))


@pytest.mark.parametrize(
    ("flags", "kind"),
    [("--auto", AutoBoostRegressor), ("-n 5 --objective reg:normal", XGBRegressor)],
)
def test_intervals_are_those_of_the_estimator(shell, flags, kind):
    train(shell, flags)
    model = kind()
    model.load_model(shell.folder / "m.json")
    found = shell.run("predict m.json t.csv --interval 0.8").table()
    expected = model.predict_interval(POINTS.drop("y"), coverage=0.8)
    np.testing.assert_allclose(found.select("lower", "upper"), expected, atol=1e-5)
    assert found.drop("lower", "upper").equals(shell.run("predict m.json t.csv").table())


def test_a_threshold_moves_the_prediction_and_names_its_class(shell):
    train(shell, "-n 3", labels("stays", "leaves"))
    usual = text_of(shell.run("predict m.json t.csv").out)
    threshold = sorted(usual["probability_stays"], key=float)[30]
    result = shell.run(f"predict m.json t.csv --threshold {threshold}")
    found = text_of(result.out)
    reaches = found["probability_stays"].cast(pl.Float64) >= float(threshold)
    assert found["prediction"].to_list() == ["stays" if each else "leaves" for each in reaches]
    assert not found.equals(usual)
    assert found.drop("prediction").equals(usual.drop("prediction"))
    assert f"'stays' where its probability is at least {threshold}" in result.err


@pytest.mark.parametrize(
    ("objective", "target", "flag", "mention"),
    [
        ("reg:squarederror", None, "--interval 0.9", "--auto or --objective reg:normal"),
        ("binary:logistic", labels("p", "q"), "--interval 0.9", "is for classification"),
        ("reg:normal", None, "--interval 95", "For 95%, give 0.95"),
        ("reg:normal", None, "--interval 1", "For 90%, give 0.9"),
        ("reg:normal", None, "--interval nan", "above 0 and below 1"),
        ("reg:squarederror", None, "--threshold 0.3", "is for regression"),
        ("multi:softprob", labels("p", "q", "r"), "--threshold 0.3", "has 3: 'p', 'q', 'r'"),
        ("binary:hinge", labels("p", "q"), "--threshold 0.3", "gives no probabilities"),
        ("binary:logistic", labels("p", "q"), "--threshold 40", "For 40%, give 0.4"),
        ("reg:squarederror", None, "--keep a,yy", "no column 'yy'"),
    ],
)
def test_what_cannot_be_given_is_refused_before_writing(shell, objective, target, flag, mention):
    train(shell, f"-n 1 --objective {objective}", target)
    assert not shell.fails(f"predict m.json t.csv {flag}", 2, flag.split()[0], mention).out


@pytest.mark.parametrize("command", ["predict", "explain"])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "json"])
def test_kept_columns_are_as_written(shell, monkeypatch, command, suffix):
    monkeypatch.setattr(table, "BATCH_BYTES", 500)
    monkeypatch.setattr("lumenboost.cli._tables.layout.HEAD_ROWS", 10)
    monkeypatch.setattr("lumenboost.cli._apply._VALUES_AT_ONCE", 50)
    codes = pl.Series(["007", None, "NA", "1.50", "a, b"] * 12)
    given = text_of(houses.dates("%d/%m/%Y")).with_columns(codes.alias("Zip Code"))
    shell.write("t.csv", given)
    shell.run(f"{command} model.json t.csv --keep zip_code,SOLD --keep price,ref -o out.{suffix}")
    path = shell.folder / f"out.{suffix}"
    if suffix == "json":
        found = pl.read_json(path)
    else:
        found = text_of(path.read_text("utf-8"), "," if suffix == "csv" else "\t")
    names = ["ref", "Zip Code", "sold", "price"]
    assert found.columns[:5] == [*names, "prediction"]
    assert found.select(names).equals(given.select(names))


def test_kept_columns_are_guarded_and_lose_nothing_to_a_clash(shell):
    train(shell, "-n 1")
    extras = {"prediction": "=1+1", "prediction_input": "other"}
    shell.write("t.csv", POINTS.with_columns(**{k: pl.lit(v) for k, v in extras.items()}))
    result = shell.run("predict m.json t.csv --keep prediction,prediction_input")
    assert result.table().columns == ["prediction_input_input", "prediction_input", "prediction"]
    assert result.table().row(0)[:2] == ("'=1+1", "other")
    assert "written as 'prediction_input_input'" in result.err


def test_kept_columns_of_parquet(shell):
    typed = houses.frame().with_columns(wait=timedelta(hours=2), tags=pl.lit([1, 2]))
    shell.write("t.parquet", houses.parquet(typed))
    first = shell.run("predict model.json t.parquet --keep sold,floor,tags --json").json()[0]
    expected = [typed["sold"][0].isoformat(), typed["floor"][0], [1, 2]]
    assert [first[name] for name in ("sold", "floor", "tags")] == expected
    assert shell.run("predict model.json t.parquet --keep wait").table()["wait"][0] == 7200
    shell.fails("predict model.json t.parquet --keep tags", 5, "'tags'", "cannot hold")
