"""skforecast, darts and MLflow under `patch_xgboost`. `make test-tools` installs and runs them."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.support.processes import PATIENCE, finish, start_python

pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ("darts", "mlflow", "skforecast"))), reason="needs the tools extra"
)


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    settings = {
        "DO_NOT_TRACK": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "HOME": str(tmp_path),
        # Where MLflow's server looks for uvicorn.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


def run_patched(folder, source):
    start = """
        import numpy as np, pandas as pd
        import lumenboost
        lumenboost.patch_xgboost()
        import xgboost
        rng = np.random.default_rng(0)
    """
    finish(start_python(textwrap.dedent(start) + textwrap.dedent(source), folder))


def test_skforecast_fits_categories_as_categories(tmp_path):
    run_patched(
        tmp_path,
        """
        from skforecast.recursive import ForecasterRecursive
        days = pd.date_range("2020-01-01", periods=630)
        codes = rng.integers(20, size=630)
        shops = pd.DataFrame({"shop": pd.Categorical([f"s{code:02}" for code in codes])}, days)
        sales = pd.Series(codes % 2 * 4 + rng.normal(0, 0.1, 630), days)
        # One split tells the odd shops from the even, but only if they are categories.
        stump = xgboost.XGBRegressor(n_estimators=1, max_depth=1, learning_rate=1)
        forecaster = ForecasterRecursive(stump, lags=2)
        forecaster.fit(sales[:600], exog=shops[:600])
        assert forecaster.estimator.get_booster().feature_types[-1] == "c"
        errors = forecaster.predict(30, exog=shops[600:]) - sales[600:]
        assert np.abs(errors).max() < 0.5, errors
        """,
    )


def test_darts_loads_in_a_new_process_what_it_saved(tmp_path):
    run_patched(
        tmp_path,
        """
        from darts import TimeSeries
        from darts.models import XGBModel
        series = TimeSeries.from_values(np.sin(np.arange(200) / 5) + rng.normal(0, 0.1, 200))
        for steps in (1, 3):
            model = XGBModel(lags=4, output_chunk_length=steps, n_estimators=5).fit(series)
            model.save(f"{steps}.pkl")
            np.save(f"{steps}.npy", model.predict(6).values())
        """,
    )
    run_patched(
        tmp_path,
        """
        from darts.models import XGBModel
        for steps in (1, 3):
            found = XGBModel.load(f"{steps}.pkl").predict(6).values()
            np.testing.assert_array_equal(found, np.load(f"{steps}.npy"))
        """,
    )


@pytest.mark.skipif(sys.platform == "win32", reason="ends the server by its process group")
def test_mlflow_serves_a_logged_booster(tmp_path):
    run_patched(
        tmp_path,
        """
        import mlflow
        X = rng.normal(size=(200, 3))
        mlflow.xgboost.autolog(log_models=False, log_datasets=False, importance_types=[])
        with mlflow.start_run() as run:
            booster = xgboost.train({"max_depth": 2}, xgboost.DMatrix(X, X[:, 0]), 3)
            logged = mlflow.xgboost.log_model(booster, name="model")
        assert logged.flavors["xgboost"]["model_class"] == "xgboost.core.Booster"
        assert mlflow.get_run(run.info.run_id).data.params["max_depth"] == "2"
        mlflow.artifacts.download_artifacts(logged.model_uri, dst_path="model")
        needed = open("model/requirements.txt").read()
        assert "xgboost==3.4.1" in needed and "lumenboost==" in needed, needed
        np.savez("expected.npz", rows=X[:5], predictions=booster.inplace_predict(X[:5]))
        """,
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = f"mlflow models serve -m model --env-manager local --host 127.0.0.1 --port {port}"
    expected = np.load(tmp_path / "expected.npz")
    with subprocess.Popen(
        [sys.executable, "-m", "lumenboost.patch", *command.split()],
        cwd=tmp_path,
        start_new_session=True,
    ) as server:
        try:
            answer = ask(server, port, {"inputs": expected["rows"].tolist()})
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
    np.testing.assert_array_equal(answer["predictions"], expected["predictions"])


def ask(server, port, question):
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        try:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/invocations", json.dumps(question), headers)
            return json.load(connection.getresponse())
        except ConnectionRefusedError:
            time.sleep(0.2)
        finally:
            connection.close()
    pytest.fail("The server did not start.")
