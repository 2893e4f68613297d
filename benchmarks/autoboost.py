"""AutoBoost beside CatBoost, with its defaults and bagged over five folds, on real tables.

    python -m benchmarks.autoboost [--rows N] [--splits N] [--threads N] [--cache DIR] [TABLE ...]

A fit is timed from the raw dataframe to the model: in CPU seconds on one thread, else by the clock.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

from benchmarks.tables import DEVELOPMENT, TEXT, UNSEEN, RealTable, Rows
from benchmarks.timing import describe_machine, print_table

SETS = {"unseen": UNSEEN, "text": TEXT, "development": DEVELOPMENT}
TABLES = UNSEEN | TEXT | DEVELOPMENT
COVERAGES = (0.8, 0.9, 0.95)
WARM_UP_ROWS = 400
BAGGED_FOLDS, PATIENCE = 5, 50
RIVALS, COMPARED = ("catboost", "bagged"), ("bytes", "loss")

Result = dict[str, Any]
Results = dict[str, dict[str, list[Result]]]  # by table, contestant and split


def _predict(model: Any, table: RealTable, X: pd.DataFrame) -> np.ndarray:
    return model.predict_proba(X) if table.classifies else model.predict(X)


def _loss(table: RealTable, y: np.ndarray, predictions: np.ndarray) -> float:
    if table.classifies:
        return log_loss(y, predictions, labels=range(predictions.shape[1]))
    return root_mean_squared_error(y, predictions)


def _clock(n_threads: int) -> Callable[[], float]:
    return time.process_time if n_threads == 1 else time.perf_counter


def autoboost(table: RealTable, train: Rows, test: Rows, n_threads: int, **params: Any) -> Result:
    import lumenboost

    kind = lumenboost.AutoBoostClassifier if table.classifies else lumenboost.AutoBoostRegressor
    model, clock = kind(n_jobs=n_threads, **params), _clock(n_threads)
    model.fit(train.X[:WARM_UP_ROWS], train.y[:WARM_UP_ROWS])  # loads the compiled kernels
    started = clock()
    model.fit(train.X, train.y, groups=train.groups)
    result: Result = {"seconds": clock() - started, "bytes": len(model.get_booster().save_raw())}
    result["loss"] = _loss(table, test.y, _predict(model, table, test.X))
    if not table.classifies:
        bounds = (model.predict_interval(test.X, coverage).T for coverage in COVERAGES)
        result["coverage"] = [np.mean((low <= test.y) & (test.y <= high)) for low, high in bounds]
    return result


def compact(table: RealTable, train: Rows, test: Rows, n_threads: int) -> Result:
    return autoboost(table, train, test, n_threads, compact=True)


def _catboost_model(table: RealTable, X: pd.DataFrame, n_threads: int) -> Any:
    import catboost

    kind = catboost.CatBoostClassifier if table.classifies else catboost.CatBoostRegressor
    categories = [name for name in _words(X) if name not in table.texts]
    columns = {"cat_features": categories, "text_features": list(table.texts) or None}
    return kind(verbose=False, allow_writing_files=False, thread_count=n_threads, **columns)


def _words(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]))


def _for_catboost(X: pd.DataFrame) -> pd.DataFrame:
    """It takes no missing category, and reads a date as a number."""
    dates = X.select_dtypes(["datetime", "datetimetz"]).astype("int64")
    return X.fillna(dict.fromkeys(_words(X), "missing")).assign(**dates)


def catboost(table: RealTable, train: Rows, test: Rows, n_threads: int) -> Result:
    X, clock = _for_catboost(train.X), _clock(n_threads)
    started = clock()
    model = _catboost_model(table, X, n_threads).fit(X, train.y)
    seconds = clock() - started
    predictions = _predict(model, table, _for_catboost(test.X))
    return {"seconds": seconds, "loss": _loss(table, test.y, predictions)}


def bagged(table: RealTable, train: Rows, test: Rows, n_threads: int) -> Result:
    """Each fold stops early on the rows that it leaves out, and their predictions are averaged."""
    X, y, predictions = _for_catboost(train.X), train.y, []
    kind = GroupKFold if table.group else StratifiedKFold if table.classifies else KFold
    for kept, held in kind(BAGGED_FOLDS).split(X, y, train.groups):
        model = _catboost_model(table, X, n_threads)
        checking = X.iloc[held], y[held]
        model.fit(X.iloc[kept], y[kept], eval_set=checking, early_stopping_rounds=PATIENCE)
        predictions.append(_predict(model, table, _for_catboost(test.X)))
    return {"loss": _loss(table, test.y, np.mean(predictions, axis=0))}


CONTESTANTS = {each.__name__: each for each in (autoboost, compact, catboost, bagged)}


def read(name: str, split: int, max_rows: int) -> tuple[Rows, Rows]:
    """Return the training and the test rows, with any classes as codes."""
    train, test = TABLES[name].split(split, max_rows)
    if not TABLES[name].classifies:
        return train, test
    classes = np.unique(np.concatenate([train.y, test.y]))
    train, test = (rows._replace(y=np.searchsorted(classes, rows.y)) for rows in (train, test))
    return train, test


def measure(contestant: str, name: str, split: int, max_rows: int, n_threads: int) -> Result:
    train, test = read(name, split, max_rows)
    return CONTESTANTS[contestant](TABLES[name], train, test, n_threads) | {"rows": len(train.y)}


def measure_once(cache: Path | None, *case: Any) -> Result:
    """Measure, unless `cache` already has the result."""
    if cache is None:
        return measure(*case)
    path = cache / ("-".join(map(str, case)) + ".json")
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(*case)))
    return json.loads(path.read_text())


def _ratios(found: dict[str, list[Result]]) -> dict[str, float]:
    def ratio(key: str, ours: str, theirs: str) -> float:
        return _mean(found[ours], key) / _mean(found[theirs], key)

    ratios = {f"Loss to {who}": ratio("loss", "autoboost", who) for who in RIVALS if who in found}
    ratios["Time"] = ratio("seconds", "autoboost", "catboost")
    return ratios | {f"Compact {key}": ratio(key, "compact", "autoboost") for key in COMPARED}


def _mean(results: list[Result], key: str) -> float:
    return geometric_mean(result[key] for result in results)


def _comparison(results: Results) -> Iterator[Sequence[object]]:
    for name, found in results.items():
        peer = found["catboost"]
        own = f"{peer[0]['rows']:,}", f"{_mean(peer, 'loss'):.4g}", f"{_mean(peer, 'seconds'):.1f}"
        yield (name, *own, *(f"{ratio:.3f}" for ratio in _ratios(found).values()))
    columns = list(zip(*(_ratios(found).values() for found in results.values()), strict=True))
    for title, average in {"geometric mean": geometric_mean, "median": median}.items():
        yield (f"**{title}**", "", "", "", *(f"**{average(each):.3f}**" for each in columns))


def _coverage(results: Results) -> Iterator[Sequence[object]]:
    for name, found in results.items():
        if not TABLES[name].classifies:
            shares = np.mean([result["coverage"] for result in found["autoboost"]], axis=0)
            yield (name, *(f"{share:.1%}" for share in shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(SETS | TABLES))
    parser.add_argument("--rows", type=int, default=10_000, help="the most rows to train on")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cache", type=Path, help="a folder that keeps each finished measurement")
    options = parser.parse_args()
    sizes = options.rows, options.threads
    names = [name for given in options.tables or ["unseen"] for name in SETS.get(given, [given])]
    # Bagging CatBoost with text features would take hours.
    has_text = any(TABLES[name].texts for name in names)
    contestants = [who for who in CONTESTANTS if not (has_text and who == "bagged")]
    splits = range(options.splits)
    results = {
        name: {
            who: [measure_once(options.cache, who, name, split, *sizes) for split in splits]
            for who in contestants
        }
        for name in names
    }
    print(describe_machine(), end="\n\n")
    header = ["Table", "Rows", "CatBoost's loss", "and seconds"]
    print_table([*header, *_ratios(results[names[0]])], _comparison(results))
    print()
    print_table(["Table", *(f"{coverage:.0%}" for coverage in COVERAGES)], _coverage(results))


if __name__ == "__main__":
    main()
