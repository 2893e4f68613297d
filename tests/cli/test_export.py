"""`export` writes a program that gives what `predict` does."""

import numpy as np

from tests.support.engines import run_sqlite
from tests.support.shops import grades, shops

X, Y = shops(200)


def test_a_trained_model_becomes_a_query(shell):
    shell.write("shops.csv", X.assign(y=grades(Y)).to_csv(index=False))
    shell.run("train shops.csv -t y -n 5 -o m.json")
    assert (
        "spelt as in training"
        in shell.run("export m.json m.sql --label --keep shop,size --table t").err
    )
    found = run_sqlite(shell.folder / "m.sql", X, "t")
    expected = shell.run("predict m.json shops.csv").table()
    assert [*found["label"]] == expected["prediction"].to_list()
    assert [*found["shop"]] == X["shop"].tolist()
    np.testing.assert_allclose(found["prediction_good"], expected["probability_good"], 1e-5)

    shell.fails("export m.json m.java", 2, "must end in")
    shell.fails("export m.json m.c --dialect duckdb", 2, "does not apply")
    shell.fails("export m.json nowhere/m.c", 5, "no folder")
    shell.fails("export absent.json m.c", 4, "no model")
