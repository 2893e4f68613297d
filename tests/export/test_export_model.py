"""What `export_model` takes and refuses, and how exported programs treat bad rows."""

import ast
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import lumenboost as xgb
from lumenboost import export_model
from lumenboost._export.program import Value, in_order
from lumenboost._export.stages import _sorted
from tests.support import engines
from tests.support.shops import shops

X, Y = shops(200)
MODEL = xgb.XGBRegressor(n_estimators=9, n_jobs=1)


@pytest.fixture(scope="module")
def model():
    return MODEL.fit(X, Y)


def test_each_kind_of_model_exports_the_rounds_that_it_predicts_with(tmp_path):
    def exported(source, **options):
        export_model(source, tmp_path / "m.PY", **options)
        return engines.run_python(tmp_path / "m.PY", X)["prediction"]

    stopped = xgb.XGBRegressor(learning_rate=1, validation_fraction=0.3, n_jobs=1).fit(X, Y)
    booster = stopped.get_booster()
    assert stopped.best_iteration + 1 < booster.num_boosted_rounds()
    stopped.save_model(tmp_path / "m.ubj")
    for source in stopped, tmp_path / "m.ubj":
        assert np.array_equal(exported(source), stopped.predict(X))
    assert np.array_equal(exported(booster), booster.inplace_predict(X))
    some = {"iteration_range": (1, 3)}
    assert np.array_equal(exported(stopped, **some), stopped.predict(X, **some))


@pytest.mark.parametrize("number", [1, 2])
def test_released_autoboost_files_export(tmp_path, request, number):
    path = request.path.parent.parent / f"auto/fixtures/regressor-{number}.ubj"
    export_model(path, tmp_path / "m.py", interval=0.5)
    expected = xgb.AutoBoostRegressor().load_model(path).predict_interval(X[:4], 0.5)
    outputs = engines.run_python(tmp_path / "m.py", X[:4])
    np.testing.assert_allclose(np.transpose([outputs["lower"], outputs["upper"]]), expected, 1e-5)


def named(*names):
    table = pd.DataFrame(np.eye(len(names)), columns=names)
    return xgb.train({"booster": "gblinear"}, xgb.DMatrix(table, np.arange(len(names)) ** 2), 1)


def of_categories(*values):
    return xgb.train({}, xgb.DMatrix(pd.DataFrame({"c": [*values] * 2}), [0, 1, 0, 1]), 1)


@pytest.mark.parametrize(
    ("make", "name", "options", "message"),
    [
        (None, "m.java", {}, "must end in one of .sql"),
        (None, "m.sql", {"dialect": "postgres"}, "Did you mean 'postgresql'"),
        (None, "m.c", {"table": "t"}, "table does not apply to a .c file"),
        (None, "m.c", {"prefix": "a b"}, "prefix must be a name in C"),
        (None, "m.sql", {"table": ""}, "named ''"),
        (None, "m.sql", {"keep": ["Prediction"]}, "cannot tell the column 'prediction' from"),
        (None, "m.py", {"label": True}, "label needs"),
        (None, "m.py", {"interval": 0.9}, "interval needs"),
        (None, "m.py", {"interval": 90}, "interval must be a number between"),
        (None, "m.py", {"base_margin": ["a", "b"]}, "needs 1 column"),
        (None, "m.py", {"base_margin": "shop"}, "'shop', which does not hold plain numbers"),
        (lambda: named("x", "a", "A"), "m.sql", {}, "SQLite cannot tell the column 'A' from 'a'"),
        (lambda: named("x", "a" * 63, "a" * 64), "m.sql", {"dialect": "postgresql"}, "cannot tell"),
        (lambda: named("x", "prediction"), "m.onnx", {}, "cannot be named 'prediction'"),
        (lambda: named(*map(str, range(2100))), "m.sql", {}, "SQLite allows 2,000"),
        (lambda: of_categories("a\0b", "c"), "m.c", {}, "null character"),
        (lambda: of_categories("a\0b", "c"), "m.sql", {}, "null character"),
        (lambda: of_categories("2024-01-01 00:00+01:00", "x"), "m.py", {}, "'c' are times"),
        (lambda: xgb.train({}, xgb.DMatrix(X, Y, base_margin=Y), 1), "m.c", {}, "name the column"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(
    model, tmp_path, make, name, options, message
):
    if name.endswith(".onnx"):
        pytest.importorskip("onnx")
    (tmp_path / name).write_text("good")
    with pytest.raises(ValueError, match=message):
        export_model(model if make is None else make(), tmp_path / name, **options)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "good")]


def test_a_failed_write_keeps_the_old_file(model, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.c").write_text("good")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space left"):
        export_model(model, tmp_path / "m.c")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["good"]


def test_other_objects_are_refused(tmp_path):
    with pytest.raises(TypeError, match=r"not builtins\.dict"):
        export_model({}, tmp_path / "m.c")
    with pytest.raises(ValueError, match="fit"):
        export_model(xgb.XGBRegressor(), tmp_path / "m.c")


@pytest.mark.parametrize("form", ["python", "c", "sqlite", "duckdb", "postgresql"])
def test_dates_may_be_iso_text_and_anything_else_is_an_error(model, score):
    days = X["day"][:5]
    layouts = "%F", "%F %H:%M", "%FT%T.000Z", "%F 02:00:00+02:00", "%FT05:30+05:30"
    rows = X[:5].assign(day=[*map(pd.Timestamp.strftime, days, layouts)])
    np.testing.assert_allclose(score(model, rows)["prediction"], model.predict(X[:5]), 1e-5)
    for text in "soon", "2025-13-01", "2025-01-01 and":
        with pytest.raises(Exception, match=f"{text}|cannot read day"):
            score(model, rows.assign(day=text))


@pytest.mark.parametrize("form", ["python", "sqlite", "duckdb", "postgresql"])
def test_text_that_is_no_number_is_an_error_and_not_zero(model, score):
    rows = X[:5].astype({"size": str})
    np.testing.assert_allclose(score(model, rows)["prediction"], model.predict(X[:5]), 1e-5)
    with pytest.raises(Exception, match="12 m"):
        score(model, rows.assign(size="12 m"))


def test_sqlite_reads_an_imported_csv_and_serves_as_a_view(model, tmp_path):
    export_model(model, tmp_path / "m.sql", table="main.raw", keep=["id", "shop"])
    rows = X[:30].assign(id=range(30), colour=X["colour"][:30].replace("red", "RED"))
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(
            f"CREATE TABLE raw ({', '.join(f'{x} TEXT COLLATE NOCASE' for x in rows)})"
        )
        cells = [["" if pd.isna(x) else str(x) for x in row] for row in rows.to_numpy()]
        connection.executemany("INSERT INTO raw VALUES (?, ?, ?, ?, ?, ?)", cells)
        connection.execute(f"CREATE VIEW scores AS {(tmp_path / 'm.sql').read_text()}")
        scores = pd.read_sql("SELECT * FROM scores", connection)
        connection.execute("DROP VIEW scores")
        connection.execute("ALTER TABLE raw DROP COLUMN age")
        with pytest.raises(sqlite3.OperationalError, match="no such column"):
            connection.execute((tmp_path / "m.sql").read_text())
    assert scores[["id", "shop"]].equals(rows[["id", "shop"]].astype(str))
    with pytest.warns(UserWarning, match="RED"):
        np.testing.assert_allclose(scores["prediction"], model.predict(rows), 1e-5, 1e-6)


def test_the_python_module_stands_alone(model, tmp_path):
    export_model(model, tmp_path / "scorer.py")
    ast.parse((tmp_path / "scorer.py").read_text("ascii"), feature_version=(3, 9))
    row = {"size": 0.5, "shop": "shop 3", "other": 1}
    command = [sys.executable, "-S", "-E", "-c", f"import scorer; print(scorer.predict({row}))"]
    found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert float(found) == model.predict([row])[0]
    with pytest.raises(ValueError, match="keys like 'size'"):
        engines.run_python(tmp_path / "scorer.py", pd.DataFrame({"Size": [1]}))


def test_c_holds_no_state_and_refuses_fast_math(model, tmp_path):
    export_model(model, path := tmp_path / "m.c")
    engines.compile_c(path, "-O2")
    subprocess.run(["cc", "-c", "-fno-pic", path, "-o", tmp_path / "m.o"], check=True)
    listing = subprocess.run(["nm", "-P", tmp_path / "m.o"], capture_output=True, text=True).stdout
    symbols = [line.split()[:2] for line in listing.splitlines()]
    assert {kind.upper() for _, kind in symbols} == {"R", "T", "U"}  # nothing that can be written
    assert {name for name, kind in symbols if kind == "U"} <= {"strcmp", "__stack_chk_fail"}
    with pytest.raises(subprocess.CalledProcessError):
        engines.compile_c(path, "-ffast-math")


@pytest.mark.parametrize("count", [1, 2, 3, 5, 8, 13, 19])
def test_the_sorting_network_sorts(count):
    rows = np.random.default_rng(0).integers(4, size=(count, 5000))
    wanted = _sorted([Value("given", (), row) for row in rows])
    steps, places = in_order(wanted)
    known = []
    for _, inputs, detail in steps:
        a, b, yes, no = [known[each] for each in inputs] or [0, 1, detail, 0]
        known.append(np.where(a < b, yes, no))
    assert np.array_equal([known[places[each]] for each in wanted], np.sort(rows, axis=0))
