"""shap, Optuna and onnxmltools accept our models, by conversion or after `patch_xgboost`."""

import pickle
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import lumenboost
from tests.support.fits import BINARY, X, fit, matrix


def needs(*packages):
    absent = [name for name in packages if find_spec(name) is None]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


def run_patched(source):
    """The patch lasts as long as the process, so it gets one of its own."""
    start = """
        import numpy as np
        import lumenboost
        lumenboost.patch_xgboost()
        import xgboost
        X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
        y = (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(int)
        data = xgboost.DMatrix(X, y)
    """
    script = textwrap.dedent(start) + textwrap.dedent(source)
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr


@needs("shap", "xgboost")
def test_shap_explains_a_converted_booster():
    import shap

    booster = fit(lumenboost, {"objective": "binary:logistic"}, label=BINARY)
    expected = booster.predict(matrix(lumenboost), pred_contribs=True)
    explanation = shap.TreeExplainer(booster.to_xgboost())(X)
    np.testing.assert_allclose(explanation.values, expected[:, :-1], atol=1e-5)


@needs("shap")
def test_shap_explains_patched_models():
    run_patched("""
        import shap
        classifier = xgboost.XGBClassifier(n_estimators=5).fit(X, y)
        booster = classifier.get_booster()
        expected = booster.predict(data, pred_contribs=True)[:, :-1]
        for model in (classifier, booster):
            np.testing.assert_allclose(shap.TreeExplainer(model)(X).values, expected, atol=1e-5)
        # With background data, shap walks the trees itself, from our saved bytes.
        walked = shap.TreeExplainer(classifier, X[:20])(X[:5])
        margins = booster.predict(data, output_margin=True)[:5]
        np.testing.assert_allclose(walked.values.sum(1) + walked.base_values, margins, atol=1e-5)
    """)


@needs("optuna", "optuna_integration")
def test_optuna_prunes_patched_trials():
    run_patched("""
        import optuna
        from optuna_integration.xgboost import XGBoostPruningCallback

        def objective(trial):
            callbacks = [XGBoostPruningCallback(trial, "test-rmse")]
            params = {"eta": [0.5, 0.001][trial.number % 2]}
            if trial.number < 2:
                xgboost.train(params, data, 9, evals=[(data, "test")], callbacks=callbacks)
            else:
                xgboost.cv(params, data, 9, callbacks=callbacks)
            return 0

        study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0.47))
        study.optimize(objective, n_trials=4)
        assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"] * 2
    """)


@needs("onnxmltools", "onnxruntime")
def test_a_patched_classifier_runs_in_onnxruntime():
    run_patched("""
        import onnxmltools, onnxruntime
        from onnxmltools.convert.common.data_types import FloatTensorType
        classifier = xgboost.XGBClassifier(n_estimators=5).fit(X, y)
        types = [("rows", FloatTensorType([None, 4]))]
        exported = onnxmltools.convert_xgboost(classifier, initial_types=types)
        session = onnxruntime.InferenceSession(exported.SerializeToString())
        labels, probabilities = session.run(None, {"rows": X})
        np.testing.assert_array_equal(labels, classifier.predict(X))
        np.testing.assert_allclose(probabilities, classifier.predict_proba(X), atol=1e-5)
    """)


@needs("shap", "onnxmltools")
def test_no_tool_takes_linear_leaves_for_constants():
    run_patched("""
        import onnxmltools, pytest, shap
        from onnxmltools.convert.common.data_types import FloatTensorType
        model = xgboost.XGBClassifier(n_estimators=5, linear_tree=True).fit(X, y)
        with pytest.raises(KeyError):
            shap.TreeExplainer(model, X[:20])
        with pytest.raises(RuntimeError, match="Unable to convert"):
            onnxmltools.convert_xgboost(model, initial_types=[("x", FloatTensorType([None, 4]))])
    """)


def test_a_tool_that_wraps_train_sees_every_fit():
    """This is how MLflow's autologging attaches itself."""
    run_patched("""
        seen = []
        for module in (xgboost, xgboost.sklearn):
            def wrapped(*arguments, name=module.__name__, train=vars(module)["train"], **options):
                seen.append(name)
                return train(*arguments, **options)
            module.train = wrapped
        lumenboost.train({}, data, 1)
        lumenboost.XGBClassifier(n_estimators=1).fit(X, y)
        assert seen == ["xgboost", "xgboost.sklearn"], seen
    """)


def test_pickles_made_under_the_patch_open_without_it(tmp_path):
    path = tmp_path / "objects.pickle"
    run_patched(f"""
        import copy, pathlib, pickle
        model = xgboost.XGBClassifier(n_estimators=2).fit(X, np.array(["no", "yes"])[y])
        stored = pickle.dumps([copy.deepcopy(model), copy.copy(data), X, model.predict(X)])
        assert type(pickle.loads(stored)[0]) is xgboost.XGBClassifier
        pathlib.Path({str(path)!r}).write_bytes(stored)
    """)
    assert b"xgboost." not in path.read_bytes()
    model, data, rows, expected = pickle.loads(path.read_bytes())
    assert (type(model), type(data)) == (lumenboost.XGBClassifier, lumenboost.DMatrix)
    np.testing.assert_array_equal(model.predict(rows), expected)


def test_stored_pickles_open_with_and_without_the_patch():
    tests = Path(__file__).parents[1]
    patched = tests / "patch/fixtures" / "patched-regressor-1.pickle"
    model, rows, expected = pickle.loads(patched.read_bytes())
    np.testing.assert_array_equal(model.predict(rows), expected)
    paths = [str(path) for path in tests.glob("**/fixtures/*.p*kl*")]
    assert len(paths) >= 4
    run_patched(f"""
        import pathlib, pickle
        for path in {paths}:
            pickle.loads(pathlib.Path(path).read_bytes())
    """)


def test_the_patch_holds_in_spawned_workers():
    run_patched("""
        import multiprocessing
        from operator import attrgetter
        from joblib.externals.loky import ProcessPoolExecutor
        # One worker's first sight of the library is a model, and the other's is a class.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            home = pool.apply(attrgetter("__class__.__module__"), [xgboost.XGBRegressor()])
        assert home == "xgboost.sklearn"
        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(hasattr, xgboost.Booster, "to_xgboost").result()
    """)


IS_PATCHED = "from xgboost.core import Booster; import lumenboost as l; assert Booster is l.Booster"


def test_the_patch_holds_in_subprocesses_on_request():
    run_patched(f"""
        import os, subprocess, sys
        assert "_patch" not in os.environ.get("PYTHONPATH", "")
        lumenboost.patch_xgboost(subprocesses=True)
        subprocess.run([sys.executable, "-c", {IS_PATCHED!r}], check=True)
    """)


def test_a_command_can_be_started_patched():
    def launch(*command):
        launcher = [sys.executable, "-m", "lumenboost.patch"]
        return subprocess.run([*launcher, *command], capture_output=True, text=True, timeout=600)

    assert launch(sys.executable, "-c", f"{IS_PATCHED}; raise SystemExit(7)").returncode == 7
    assert "usage" in launch().stderr
    assert "Cannot run no-such-program" in launch("no-such-program").stderr
