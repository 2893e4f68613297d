"""The options that come from LightGBM, beside LightGBM itself, on real tables.

`python -m benchmarks.tree_options [OPTION or TABLE ...]`. Both libraries get the same parameters.
"""

import statistics
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

import lumenboost
from benchmarks.tables import DEVELOPMENT, RealTable
from benchmarks.timing import describe_machine, interleave, print_table

ROUNDS, N_THREADS, N_SPLITS = 200, 2, 3
TABLES = ("flights", "lectures", "diamonds", "murders", "medical", "credit")
COMMON = {
    "max_depth": 6,
    "learning_rate": 0.1,
    "reg_lambda": 1,
    "min_child_weight": 1,
    "min_child_samples": 20,
    "cat_smooth": 10,
    "max_cat_threshold": 32,
    "nthread": N_THREADS,
}
OPTIONS = {
    "min_child_samples": {"min_child_samples": 100},
    "extra_trees": {"extra_trees": True},
    "linear_tree": {"linear_tree": True},
    "cat_smooth": {},
}
# LightGBM's two further guards against rare categories. It keeps them only against cat_smooth.
UNGUARDED = {"cat_l2": 0, "min_data_per_group": 1}


def fit_ours(params: dict[str, Any], classifies: bool, X: pd.DataFrame, y: np.ndarray) -> Any:
    objective = "binary:logistic" if classifies else "reg:squarederror"
    matrix = lumenboost.DMatrix(X, y, nthread=N_THREADS)
    booster = lumenboost.train(
        {**params, "objective": objective}, matrix, ROUNDS, verbose_eval=False
    )
    return booster.inplace_predict


def fit_theirs(params: dict[str, Any], classifies: bool, X: pd.DataFrame, y: np.ndarray) -> Any:
    own = {"objective": "binary" if classifies else "l2", "num_leaves": 64, "verbosity": -1}
    return lightgbm.train(params | own, lightgbm.Dataset(X, y), ROUNDS).predict


def split(table: RealTable, seed: int) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]:
    """Return training and test rows, with text as categories, and classes as 0 and 1."""
    train, test = table.split(seed, max_rows=sys.maxsize)
    X, y = pd.concat([train.X, test.X], ignore_index=True), np.concatenate([train.y, test.y])
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    y = np.unique(y, return_inverse=True)[1] if table.classifies else y
    n = len(train.y)
    return X[:n], y[:n], X[n:], y[n:]


def compare(option: str, name: str) -> list[str]:
    """Return the median times over the splits, and the ratio of the mean losses."""
    table, params = DEVELOPMENT[name], COMMON | OPTIONS[option]
    loss = log_loss if table.classifies else root_mean_squared_error
    guards, seconds, losses = {} if option == "cat_smooth" else UNGUARDED, [], []
    for seed in range(N_SPLITS):
        X, y, X_test, y_test = split(table, seed)
        fits = {
            "ours": partial(fit_ours, params, table.classifies, X, y),
            "theirs": partial(fit_theirs, params | guards, table.classifies, X, y),
        }
        if seed == 0:  # loads the compiled code
            fits["ours"]()
        runs = interleave(fits, repeats=3)
        seconds.append([run.seconds for run in runs.values()])
        losses.append([loss(y_test, run.result(X_test)) for run in runs.values()])
    ours, theirs = map(statistics.median, zip(*seconds, strict=True))
    our_loss, their_loss = np.mean(losses, axis=0)
    return [
        *(option, f"{name}, {len(X):,} × {X.shape[1]}", f"{theirs:.2f}", f"{ours:.2f}"),
        *(f"{theirs / ours:.1f}", f"{their_loss:.4g}", f"{our_loss / their_loss - 1:+.2%}"),
    ]


def rows(names: list[str]) -> Iterator[list[str]]:
    for option in [name for name in names if name in OPTIONS] or OPTIONS:
        for table in [name for name in names if name not in OPTIONS] or TABLES:
            yield compare(option, table)


if __name__ == "__main__":
    print(describe_machine(), end="\n\n")
    header = "Option", "Table", "LightGBM, s", "lumenboost, s", "Speed", "Its loss", "Ours"
    print_table(header, rows(sys.argv[1:]))
