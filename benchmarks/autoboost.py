"""AutoBoost beside the defaults of CatBoost, LightGBM and XGBoost, on real tables.

    python -m benchmarks.autoboost [--rows N] [--threads N] [--cache FOLDER] [TABLE ...]

A fit is timed from the raw dataframe to the model: in CPU seconds on one thread, else by the clock.
"""

import argparse
import importlib
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.tables import DEVELOPMENT, UNSEEN
from benchmarks.timing import describe_machine, print_table

TABLES = DEVELOPMENT | UNSEEN
LIBRARIES = {
    "lumenboost": "AutoBoost",
    "catboost": "CatBoost",
    "lightgbm": "LGBM",
    "xgboost": "XGB",
}
SPLITS = range(3)
COVERAGES = (0.8, 0.9, 0.95)
WARM_UP_ROWS = 400

_QUIET: dict[str, dict[str, Any]] = {
    "lumenboost": {},
    "catboost": {"verbose": False, "allow_writing_files": False},
    "lightgbm": {"verbosity": -1},
    "xgboost": {"enable_categorical": True},
}

Result = dict[str, Any]
Results = dict[str, dict[str, list[Result]]]  # by table, library and split


def measure(library: str, name: str, split: int, max_rows: int, n_threads: int) -> Result:
    table = TABLES[name]
    train, test = table.split(split, max_rows)
    X, X_test, y, y_test = train.X, test.X, train.y, test.y
    if table.classifies:
        classes = np.unique(np.concatenate([y, y_test]))
        y, y_test = np.searchsorted(classes, y), np.searchsorted(classes, y_test)
    kind = LIBRARIES[library] + ("Classifier" if table.classifies else "Regressor")
    threads = {"thread_count" if library == "catboost" else "n_jobs": n_threads}
    model = getattr(importlib.import_module(library), kind)(**_QUIET[library], **threads)
    text = list(X.select_dtypes(exclude=["number", "bool"]))
    options: dict[str, Any] = {}
    if library == "lumenboost":
        model.fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])  # loads the compiled kernels
        options["groups"] = train.groups
    elif library == "catboost":
        X, X_test = (frame.fillna(dict.fromkeys(text, "missing")) for frame in (X, X_test))
        options["cat_features"] = text
    else:
        types = {column: pd.CategoricalDtype(X[column].dropna().unique()) for column in text}
        X, X_test = (_as_categories(frame, types) for frame in (X, X_test))

    clock = time.process_time if n_threads == 1 else time.perf_counter
    started = clock()
    model.fit(X, y, **options)
    result: Result = {"seconds": clock() - started, "rows": len(y)}
    if table.classifies:
        result["loss"] = log_loss(y_test, model.predict_proba(X_test), labels=range(len(classes)))
        return result
    result["loss"] = root_mean_squared_error(y_test, model.predict(X_test))
    if library == "lumenboost":
        bounds = (model.predict_interval(X_test, coverage).T for coverage in COVERAGES)
        result["coverage"] = [np.mean((low <= y_test) & (y_test <= high)) for low, high in bounds]
    return result


def _as_categories(frame: pd.DataFrame, types: dict[str, pd.CategoricalDtype]) -> pd.DataFrame:
    known = {name: frame[name].where(frame[name].isin(t.categories)) for name, t in types.items()}
    return frame.assign(**known).astype(types)


def measure_once(cache: Path | None, *case: Any) -> Result:
    """Measure, unless `cache` already has the result."""
    if cache is None:
        return measure(*case)
    path = cache / ("-".join(map(str, case)) + ".json")
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(*case)))
    return json.loads(path.read_text())


def _loss_ratio(results: dict[str, list[Result]], library: str) -> float:
    pairs = zip(results[library], results["catboost"], strict=True)
    return geometric_mean(ours["loss"] / theirs["loss"] for ours, theirs in pairs)


def _seconds(results: dict[str, list[Result]], library: str) -> float:
    return fmean(result["seconds"] for result in results[library])


def _comparison(results: Results) -> Iterator[Sequence[object]]:
    others = [library for library in LIBRARIES if library != "catboost"]
    for name, found in results.items():
        yield (
            name,
            f"{found['catboost'][0]['rows']:,}",
            f"{fmean(result['loss'] for result in found['catboost']):.4g}",
            *(f"{_loss_ratio(found, library):.3f}" for library in others),
            f"{_seconds(found, 'catboost'):.1f}",
            *(f"{_seconds(found, lib) / _seconds(found, 'catboost'):.2f}" for lib in others),
        )
    for title, names in {"development": DEVELOPMENT, "unseen": UNSEEN, "all": TABLES}.items():
        if part := [found for name, found in results.items() if name in names]:
            losses = ([_loss_ratio(found, lib) for found in part] for lib in others)
            times = ([_seconds(f, lib) / _seconds(f, "catboost") for f in part] for lib in others)
            yield (
                f"**{title}**",
                "",
                "",
                *(f"**{geometric_mean(ratios):.3f}**" for ratios in losses),
                "",
                *(f"**{geometric_mean(ratios):.2f}**" for ratios in times),
            )


def _coverage(results: Results) -> Iterator[Sequence[object]]:
    for name, found in results.items():
        if not TABLES[name].classifies:
            shares = np.mean([result["coverage"] for result in found["lumenboost"]], axis=0)
            yield (name, *(f"{share:.1%}" for share in shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--rows", type=int, default=10_000, help="the most rows to train on")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cache", type=Path, help="a folder that keeps each finished measurement")
    options = parser.parse_args()
    sizes = options.rows, options.threads
    results = {
        name: {
            library: [measure_once(options.cache, library, name, split, *sizes) for split in SPLITS]
            for library in LIBRARIES
        }
        for name in options.tables or TABLES
    }
    names = ["AutoBoost", "LightGBM", "XGBoost"]
    print(describe_machine(), end="\n\n")
    header = ["Table", "Rows", "CatBoost's loss", *names, "CatBoost's seconds", *names]
    print_table(header, _comparison(results))
    print()
    print_table(["Table", *(f"{coverage:.0%}" for coverage in COVERAGES)], _coverage(results))


if __name__ == "__main__":
    main()
