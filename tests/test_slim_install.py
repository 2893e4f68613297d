"""Loading a model, scoring and plain training need no package but NumPy."""

import datetime as dt
import pickle
import textwrap
from importlib import metadata

import numpy as np
import pytest

import lumenboost as xgb
from tests.support.processes import finish, start_python

# All but the first two serve only to compile a checkout's kernels.
INSTALLED = {"lumenboost", "numpy", "numba", "llvmlite", "platformdirs"}

PREAMBLE = """
import pickle, sys
from importlib.machinery import PathFinder
from pathlib import Path

class Slim(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in {absent} else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Slim

import numpy as np
import lumenboost as xgb

X, y, rows, expected = pickle.loads(Path("data.pickle").read_bytes())
"""


@pytest.fixture(scope="module")
def run_slim(tmp_path_factory):
    """Run a script as if no other package were installed, beside models made with them all."""
    folder, rng = tmp_path_factory.mktemp("slim"), np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X[:, 0] + X[:, 1] ** 2
    rows = [
        {"size": a, "shop": "ab"[b > 0], "day": dt.date(2030, 1, 15) + dt.timedelta(int(4 * c))}
        for a, b, c in X.tolist()
    ]
    expected = {}
    for name, data in {"numbers": X, "table": rows}.items():
        matrix = xgb.DMatrix(data, y)
        booster = xgb.train({}, matrix, 5)
        booster.save_model(folder / f"{name}.json")
        booster.save_model(folder / f"{name}.ubj")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(booster))
        shap_values = booster.predict(matrix, pred_contribs=True)
        expected[name] = booster.predict(matrix), shap_values, booster.save_raw()
    (folder / "data.pickle").write_bytes(pickle.dumps((X, y, rows, expected)))
    preamble = PREAMBLE.format(absent=metadata.packages_distributions().keys() - INSTALLED)
    return lambda script: finish(start_python(preamble + textwrap.dedent(script), folder))


def test_models_load_score_and_train(run_slim):
    run_slim("""
        for name, data in [("numbers", X), ("numbers", X.tolist()), ("table", rows)]:
            predictions, shap_values, raw = expected[name]
            for booster in (
                xgb.Booster(model_file=f"{name}.json"),
                xgb.Booster(model_file=f"{name}.ubj"),
                pickle.loads(Path(f"{name}.pickle").read_bytes()),
            ):
                assert (booster.inplace_predict(data) == predictions).all()
                assert booster.inplace_predict(data[:1]) == predictions[:1]
                assert (booster.predict(xgb.DMatrix(data)) == predictions).all()
                assert (booster.predict(xgb.DMatrix(data), pred_contribs=True) == shap_values).all()
            trained = xgb.train({}, xgb.DMatrix(data, y), 5)
            assert pickle.loads(pickle.dumps(trained)).save_raw() == raw
        assert booster.inplace_predict(rows[0]) == predictions[:1]
    """)


def test_a_long_fit_at_a_terminal_does_without_its_bar(run_slim):
    output, _ = run_slim("""
        from lumenboost.training import _progress
        _progress._QUIET_SECONDS, _progress._in_notebook = 0, lambda: True
        matrix = xgb.QuantileDMatrix(X, y)
        booster = xgb.train({}, matrix, 5, evals=[(matrix, "t")], verbose_eval=False)
        print(booster.num_boosted_rounds())
    """)
    assert output == "5\n"


def test_what_needs_another_package_names_it(run_slim):
    run_slim("""
        booster = xgb.Booster(model_file="numbers.ubj")
        Path("rows.csv").write_bytes(b"1,2")
        for package, action in [
            ("sklearn", lambda: xgb.XGBRegressor),
            ("sklearn", lambda: xgb.AutoBoostRegressor),
            ("orjson", lambda: booster.save_model("again.json")),
            ("scipy", lambda: xgb.DMatrix(X).get_data()),
            ("polars", lambda: xgb.DMatrix("rows.csv?format=csv")),
            ("pandas", booster.trees_to_dataframe),
            ("matplotlib", lambda: xgb.plot_importance(booster)),
            ("dask", lambda: xgb.dask),
            ("typer", lambda: __import__("lumenboost.cli").cli.main(["--version"])),
        ]:
            try:
                action()
            except ImportError as error:
                assert package in str(error).lower(), (package, error)
            else:
                raise AssertionError(f"{package} was not missed")
    """)
