"""The tree options that XGBoost lacks, as flags."""

import numpy as np
import polars as pl

import lumenboost as xgb

TRAIN = "train houses.csv --target price --id ref --output new.json -n 4 --holdout 0"


def test_leaves_have_the_rows_asked_for(shell):
    shell.run(f"{TRAIN} --min-data-in-leaf 12 --extra-trees true --cat-smooth 3")
    nodes = xgb.Booster(model_file=shell.folder / "new.json").trees_to_dataframe()
    assert len(nodes) > 12
    assert nodes["Cover"].min() >= 12


def test_linear_leaves_carry_a_trend_on(shell):
    days = np.arange(400)
    shell.write("past.csv", pl.DataFrame({"day": days, "sales": days / 10}))
    shell.write("next.csv", pl.DataFrame({"day": [490]}))
    shell.run("train past.csv --target sales --linear-tree true --output new.json --report r.html")
    (ahead,) = shell.run("predict new.json next.csv").table()["prediction"]
    assert abs(ahead - 49) < 0.5
    assert "linear leaves" in (shell.folder / "r.html").read_text("utf-8")
    shell.run("inspect new.json")
    shell.fails("explain new.json next.csv", 4, "new.json: SHAP values", "linear leaves")
