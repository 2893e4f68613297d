"""Exported models: one row's time in C beside XGBoost and TL2cgen, and rows a second elsewhere.

    python -m benchmarks.export

The model has 100 trees of depth 6 on 28 columns. Everything runs on one thread.
"""

import ctypes
import runpy
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import xgboost
from sklearn.datasets import make_regression

import lumenboost
from benchmarks.timing import describe_machine, interleave, print_table

N_ROWS, N_COLUMNS, FEW_ROWS = 100_000, 28, 2000

# The rows all differ, so that the processor cannot learn the branches.
OUR_LOOP = """
#include "model.c"
void score(const double *rows, long n, long width, double *out) {
    for (long i = 0; i < n; i++) lumenboost_predict(rows + i * width, 0, out + i);
}
"""
TL2CGEN_LOOP = """
#include "main.c"
void score(const double *rows, long n, long width, double *out) {
    for (long i = 0; i < n; i++) {
        union Entry row[64];
        float result = 0;
        for (long j = 0; j < width; j++) row[j].fvalue = rows[i * width + j];
        predict(row, 0, &result);
        out[i] = result;
    }
}
"""

Scorer = Callable[[], Any]


def compiled(folder: Path, loop: str, rows: np.ndarray) -> Scorer:
    (folder / "loop.c").write_text(loop)
    started = time.perf_counter()
    command = ["cc", "-O2", "-shared", "-fPIC", "loop.c", "-o", "loop.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    print(f"{folder.name} compiled in {time.perf_counter() - started:.1f} s")
    library, out = ctypes.CDLL(str(folder / "loop.so")), np.empty(len(rows))

    def score() -> np.ndarray:
        library.score(rows.ctypes, *map(ctypes.c_long, rows.shape), out.ctypes)
        return out

    return score


def contenders(booster: lumenboost.Booster, rows: np.ndarray, root: Path) -> dict[str, Scorer]:
    def exported(name: str, **options: Any) -> Path:
        lumenboost.export_model(booster, path := root / name, **options)
        return path

    frame, singles = pd.DataFrame(rows).add_prefix("f"), rows.astype(np.float32)
    theirs = booster.to_xgboost()
    theirs.set_param("nthread", 1)
    (root / "lumenboost").mkdir()
    scorers = {
        "XGBoost from Python, row by row": lambda: [
            theirs.inplace_predict(row[None])[0] for row in singles[:FEW_ROWS]
        ],
        "C, row by row": compiled(exported("lumenboost/model.c").parent, OUR_LOOP, rows),
    }
    if find_spec("tl2cgen"):
        import tl2cgen
        import treelite

        tl2cgen.generate_c_code(treelite.frontend.from_xgboost(theirs), root / "tl2cgen", {})
        scorers["TL2cgen's C, row by row"] = compiled(root / "tl2cgen", TL2CGEN_LOOP, rows)

    predict, records = (
        runpy.run_path(str(exported("m.py")))["predict"],
        frame[:FEW_ROWS].to_dict("records"),
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported("m.onnx"), options)
    duck, lite = duckdb.connect(config={"threads": 1}), sqlite3.connect(":memory:")
    duck.from_df(frame).create("data")
    frame.to_sql("data", lite)
    for_duck, for_lite = (exported("m.sql", dialect=d).read_text() for d in ("duckdb", "sqlite"))
    return scorers | {
        "Python, row by row": lambda: [*map(predict, records)],
        "onnxruntime": lambda: session.run(None, {"X": singles})[0],
        "DuckDB": lambda: duck.execute(for_duck).fetchnumpy()["prediction"],
        "SQLite": lambda: np.ravel(lite.execute(for_lite).fetchall()),
    }


def main() -> None:
    rows, y = make_regression(N_ROWS, N_COLUMNS, noise=10, bias=2000, random_state=0)
    booster = lumenboost.train({"max_depth": 6}, lumenboost.DMatrix(rows, y), 100)
    expected = booster.inplace_predict(rows)
    with tempfile.TemporaryDirectory() as folder:
        timings = interleave(contenders(booster, np.ascontiguousarray(rows), Path(folder)), 5)
    for _, result in timings.values():
        np.testing.assert_allclose(result, expected[: len(result)], rtol=1e-5)
    each = {name: seconds / len(result) for name, (seconds, result) in timings.items()}
    first = next(iter(each.values()))
    print(f"\n{describe_machine()}, XGBoost {xgboost.__version__}, DuckDB {duckdb.__version__}\n")
    print_table(
        ["Engine", "Microseconds a row", "Rows a second", "Share of XGBoost's time"],
        ((name, f"{1e6 * t:.3g}", f"{1 / t:,.0f}", f"{t / first:.2g}") for name, t in each.items()),
    )


if __name__ == "__main__":
    main()
