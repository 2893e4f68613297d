"""The guides' examples run as they are written, and do what their pages say."""

import io
import json
import os
import re
import shlex
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import distributed
import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest

from lumenboost.cli import main
from tests.support.guides import PAGES, blocks, write_examples_files
from tests.support.processes import finish, start_python


def commands(page):
    return re.findall(r"^lumenboost (.*)", "".join(blocks(page, "sh")), re.MULTILINE)


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    """Work in a folder that holds the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    write_examples_files(tmp_path)


@pytest.fixture
def no_screen_or_workers(monkeypatch):
    """Draw off screen, and make Dask's workers threads, which start seconds sooner."""
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    cluster = partial(distributed.LocalCluster, processes=False, **local)
    monkeypatch.setattr(distributed, "LocalCluster", cluster)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def check_python(model, search, regressor, result, X_train, X_test, features, alcohol, **_):
    assert list(model.predict(X_test)[:2]) == ["barolo", "barbera"]
    assert model.max_depth == search.best_params_["max_depth"]
    assert regressor.score(features, alcohol) > 0.9
    assert result.predictions.shape == (len(X_train), 3)


def check_autoboost(model, X_test, y_test, forecaster, days, sales, **_):
    assert model.score(X_test, y_test) > 0.3
    assert forecaster.score(days[730:], sales[730:]) > 0.8


def check_data(matrix, sales, **_):
    np.testing.assert_array_equal(matrix.get_label(), sales["sold"])


def check_objectives(low, median, high, **_):
    assert np.all((low <= median) & (median <= high) & (low < high))


def check_tree_options(biases, smallest, **_):
    assert biases == [pytest.approx(-4, abs=0.5), pytest.approx(0, abs=1)]
    assert 50 <= smallest < 55


def check_scale(booster, **_):
    sales = pl.read_parquet("sales")
    assert np.corrcoef(booster.inplace_predict(sales), sales["price"])[0, 1] > 0.9


def check_clusters(prices, **_):
    assert np.corrcoef(prices, pl.read_parquet("sales")["price"])[0, 1] > 0.9


def check_deployment(application, **_):
    def post(body):
        statuses, request = [], {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": len(body)}
        (answer,) = application(request, lambda status, _: statuses.append(status))
        return statuses, json.loads(answer)

    answer = {"predictions": [pytest.approx(335, abs=5)]}
    assert post(b'[{"city": "York", "area": 95}]') == (["200 OK"], answer)
    for body in b"", b'"model.ubj"', b'[{"size": 1}]', b"[[1], 2]":
        assert post(body)[0] == ["400 Bad Request"]


def check_export(model, X, prices, scores, predict, **_):
    rows = [predict(row) for row in X.to_dict("records")]
    for found in prices["prediction"], scores, rows:
        np.testing.assert_allclose(found, model.predict(X), rtol=1e-5)


# Each is given the names that its page's examples leave behind.
CHECKS = {
    "python.md": check_python,
    "autoboost.md": check_autoboost,
    "data.md": check_data,
    "objectives.md": check_objectives,
    "tree-options.md": check_tree_options,
    "scale.md": check_scale,
    "clusters.md": check_clusters,
    "deployment.md": check_deployment,
    "export.md": check_export,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_examples_run_as_one_script(page, no_screen_or_workers):
    script = "".join(blocks(page, "python"))
    if page == "clusters.md":  # whose other examples are each a program, run by the engine's tests
        (script,) = [block for block in blocks(page, "python") if "dask" in block]
    if "import shap" in script:
        pytest.importorskip("shap")
    if "patch_xgboost()" in script:  # which needs a process that has not imported XGBoost
        finish(start_python(script, Path.cwd()))
        return
    names = {"__name__": "__main__"}
    exec(compile(script, page, "exec"), names)
    if page in CHECKS:
        CHECKS[page](**names)


def run(command):
    """Run what follows `lumenboost` on a line of a shell script."""
    words, output = shlex.split(command, comments=True), os.devnull
    if ">" in words:
        *words, _, output = words
    with Path(output).open("w") as stream, redirect_stdout(stream):
        assert main(words) == 0, command


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_shell_examples_run_in_order(page):
    for command in commands(page):
        run(command)
        for name in re.findall(r"(?:--output|--report|>) (\S+)", command):
            assert Path(name).stat().st_size > 0


def test_the_configuration_file_is_accepted():
    (example,) = blocks("command-line.md", "toml")
    Path("job.toml").write_text(example)
    run("train houses.csv --config job.toml --output model.json")
