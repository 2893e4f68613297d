"""Every command, on a model of reg:normal."""

import numpy as np
import polars as pl
import pytest

from lumenboost import Booster
from tests.support.distributions import log_loss, noisy_table

X, Y, _ = noisy_table(800)
TABLE = pl.DataFrame(X, ["a", "b", "c", "d"]).with_columns(y=1000 * Y)
TRAINING = "noisy.csv --target y --objective reg:normal"


@pytest.fixture
def shell(shell):
    shell.write("noisy.csv", TABLE)
    return shell


def test_predictions_and_scores_are_those_of_the_saved_model(shell):
    shell.run(f"train {TRAINING} --output normal.json")
    expected = Booster(model_file=shell.folder / "normal.json").inplace_predict(X)
    predictions = shell.run("predict normal.json noisy.csv").table()
    assert predictions.columns == ["prediction_mean", "prediction_log_variance"]
    np.testing.assert_allclose(predictions.to_numpy(), expected, rtol=1e-6)
    scores = shell.run("evaluate normal.json noisy.csv --json").json()["scores"]
    assert list(scores) == ["normal-nloglik", "rmse", "mae"]
    assert scores["normal-nloglik"]["model"] == pytest.approx(log_loss(expected, 1000 * Y))
    assert scores["mae"]["model"] == pytest.approx(np.abs(expected[:, 0] - 1000 * Y).mean())
    assert scores["rmse"]["baseline"] == pytest.approx(1000 * Y.std())
    reasons = shell.run("explain normal.json noisy.csv --of log_variance --top 1").table()
    assert reasons["feature_1"].mode().to_list() == ["c"]


def test_cross_validation_beats_one_distribution_for_all_rows(shell):
    score = shell.run(f"cv {TRAINING} --json").json()["scores"]["normal-nloglik"]
    assert score["model"] < score["baseline"] - 0.4
    # A share of a likelihood would depend on the labels' unit.
    line = next(line for line in shell.run(f"cv {TRAINING}").out.splitlines() if "nloglik" in line)
    assert f"{score['baseline'] - score['model']:.3g} lower" in line


def test_report_shows_the_mean_and_how_well_intervals_cover(shell):
    shell.run(f"train {TRAINING} --output normal.json --report report.html")
    page = (shell.folder / "report.html").read_text(encoding="utf-8")
    assert "<h2>Intervals</h2>" in page
    assert "<td>reg_lambda</td><td>10</td>" in page
    assert "log_variance" not in page


def test_senseless_flags_are_refused(shell):
    shell.fails(f"train {TRAINING} --output normal.json --auto", 2, "--auto cannot fit reg:normal")
    shell.fails(
        f"train {TRAINING} --output normal.json --task classification", 2, "does not go with"
    )
