"""Prediction and SHAP beside XGBoost. XGBoost trains each model, and lumenboost loads its file.

python -m benchmarks.inference [CASE ...] [--repeats 5] [--threads 2]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import xgboost

import lumenboost
from benchmarks.jobs import JOBS, Job
from benchmarks.timing import describe_machine, interleave, print_table

_TRAINING_ROWS = 50_000  # enough to fill the trees
_MODELS = {
    "dense": replace(JOBS["dense"], rounds=300),
    "low-cardinality": replace(JOBS["low-cardinality"], rounds=300),
    "classes": replace(JOBS["classes"], rounds=50),
    **{name: replace(JOBS[name], rounds=100) for name in ("flights", "deep", "lossguide", "wide")},
    "sparse": JOBS["sparse-binary"],
}

Call = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    prepare: Callable[[ModuleType, Any, Any], Call]  # (library, booster, rows) -> what is timed
    n_rows: int
    unit: str = "ms"


def whole_batch(library: ModuleType, booster: Any, rows: Any) -> Call:
    return partial(booster.inplace_predict, rows)


def row_by_row(convert: Callable[[np.ndarray], Any]) -> Callable[[ModuleType, Any, Any], Call]:
    """Each call gets another row, as in a server."""

    def prepare(library: ModuleType, booster: Any, rows: np.ndarray) -> Call:
        requests = [convert(rows[row : row + 1]) for row in range(rows.shape[0])]
        if isinstance(requests[0], pd.DataFrame):
            booster.feature_names = list(requests[0].columns)
        return lambda: np.concatenate([booster.inplace_predict(request) for request in requests])

    return prepare


def after_early_stopping(library: ModuleType, booster: Any, rows: np.ndarray) -> Call:
    booster.best_iteration, model = 249, library.XGBRegressor()
    model.load_model(booster.save_raw())
    return lambda: np.concatenate([model.predict(row[None]) for row in rows])


def loading(raw_format: str) -> Callable[[ModuleType, Any, Any], Call]:
    """Both read XGBoost's bytes, and then predict one row: either may put work off until then."""

    def prepare(library: ModuleType, booster: Any, rows: np.ndarray) -> Call:
        raw = xgboost.Booster(model_file=booster.save_raw()).save_raw(raw_format)
        return lambda: library.Booster(model_file=raw).inplace_predict(rows)

    return prepare


def as_frame(row: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(row, columns=[f"x{column}" for column in range(row.shape[1])])


def explained(**options: bool) -> Callable[[ModuleType, Any, Any], Call]:
    return lambda library, booster, rows: lambda: booster.predict(library.DMatrix(rows), **options)


_SHAP = explained(pred_contribs=True)
_APPROXIMATE = explained(pred_contribs=True, approx_contribs=True)
_EACH_ROW = "µs a row"

CASES = {
    "batch": Case("500k × 28, 300 trees", "dense", whole_batch, 500_000),
    "small-batch": Case("1,000 rows of the same", "dense", whole_batch, 1000),
    "missing": Case("500k × 40, 10% missing, 300 trees", "low-cardinality", whole_batch, 500_000),
    "categories": Case("flights, 300k rows with categories", "flights", whole_batch, 300_000),
    "deep": Case("depth 10, 500k × 28", "deep", whole_batch, 500_000),
    "lossguide": Case("255 leaves, 500k × 28", "lossguide", whole_batch, 500_000),
    "classes": Case("7 classes, 150k × 50, 350 trees", "classes", whole_batch, 150_000),
    "wide": Case("100k × 500", "wide", whole_batch, 100_000),
    "sparse": Case("sparse, 200k × 20k", "sparse", whole_batch, 200_000),
    "row": Case("one float32 row, 300 trees", "dense", row_by_row(np.copy), 2000, _EACH_ROW),
    "row-float64": Case("one float64 row", "dense", row_by_row(np.float64), 2000, _EACH_ROW),
    "row-frame": Case("a one-row pandas frame", "dense", row_by_row(as_frame), 300, _EACH_ROW),
    "row-sparse": Case("one sparse row", "sparse", row_by_row(lambda row: row), 500, _EACH_ROW),
    "row-estimator": Case("one row, estimator", "dense", after_early_stopping, 2000, _EACH_ROW),
    "load": Case("loading UBJSON, 300 trees", "dense", loading("ubj"), 1),
    "load-json": Case("loading JSON, 300 trees", "dense", loading("json"), 1),
    "shap": Case("SHAP, 10,000 × 28, 300 trees", "dense", _SHAP, 10_000),
    "shap-deep": Case("SHAP, 1,000 rows, depth 10", "deep", _SHAP, 1000),
    "interactions": Case(
        "interactions, 1,000 rows", "dense", explained(pred_interactions=True), 1000
    ),
    "approximate": Case("approx_contribs, 10,000 rows", "dense", _APPROXIMATE, 10_000),
}


@cache
def trained(model: str, n_threads: int) -> tuple[bytes, Any]:
    """Return a model's file, and the table whose first rows it was trained on."""
    job: Job = _MODELS[model]
    features, labels = job.load()
    matrix = xgboost.DMatrix(features[:_TRAINING_ROWS], labels[:_TRAINING_ROWS])
    booster = xgboost.train({**job.all_params, "nthread": n_threads}, matrix, job.rounds)
    return bytes(booster.save_raw()), features


def measure(case: Case, repeats: int, n_threads: int) -> list[str]:
    model_file, features = trained(case.model, n_threads)
    rows, calls = features[: case.n_rows], {}
    for library in (xgboost, lumenboost):
        booster = library.Booster({"nthread": n_threads}, model_file=bytearray(model_file))
        calls[library.__name__] = case.prepare(library, booster, rows)
    for _ in range(10):  # compile and pack; a model is sliced only once it has seen enough rows
        calls["lumenboost"]()
    theirs, ours = interleave(calls, repeats).values()
    scale = 1e6 / case.n_rows if case.unit == _EACH_ROW else 1e3
    times = [f"{timing.seconds * scale:,.1f} {case.unit}" for timing in (theirs, ours)]
    difference = np.abs(ours.result - theirs.result).max()
    return [case.title, *times, f"{theirs.seconds / ours.seconds:.1f}", f"{difference:.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print(f"{describe_machine()}; {options.threads} threads. 100 trees of depth 6 unless stated.\n")
    print_table(
        ["Case", "XGBoost", "lumenboost", "Times as fast", "Largest difference"],
        (measure(CASES[name], options.repeats, options.threads) for name in options.cases),
    )


if __name__ == "__main__":
    main()
