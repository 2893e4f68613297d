"""Interventional SHAP values beside shap and woodelf, of models that XGBoost trains on real tables.

python -m benchmarks.background_shap [CASE ...] [--repeats 3] [--threads 1]

Each time includes digesting the background, but not reading the model. shap and woodelf use one
thread. shap's time is proportional to the rows, so in all but the first case it explains fewer, and
its time is scaled up: those figures are marked ~. woodelf-explainer is timed if it is installed.
"""

import argparse
import contextlib
import io
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import numpy as np
import pandas as pd
import shap
import xgboost

import lumenboost
from benchmarks.tables import DEVELOPMENT
from benchmarks.timing import Timing, describe_machine, interleave, print_table
from lumenboost.interpret import shap_values

N_ROWS = 10_000
_TRAINING_ROWS = 40_000


@dataclass(frozen=True)
class Case:
    table: str
    n_background: int = 100
    depth: int = 6
    n_trees: int = 100
    shap_rows: int = 1000
    with_woodelf: bool = True


CASES = {
    "flights": Case("flights", shap_rows=N_ROWS),
    "diamonds": Case("diamonds"),
    "medical": Case("medical"),
    "background-1000": Case("flights", 1000, shap_rows=200),
    "background-10000": Case("flights", 10_000, shap_rows=20),
    "depth-3": Case("flights", depth=3),
    "depth-9": Case("flights", depth=9, n_trees=20),
    "depth-12": Case("flights", depth=12, n_trees=5),
    "depth-20": Case("flights", depth=20, n_trees=2),
    "wide-depth-12": Case("medical", depth=12, n_trees=5),
    "wide-depth-20": Case("medical", depth=20, n_trees=2),
    # woodelf takes too long over this one.
    "hardest": Case("medical", 10_000, depth=20, n_trees=2, shap_rows=20, with_woodelf=False),
}


@cache
def load(table: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table in numbers, since shap takes no categories with a background."""
    X, y, _ = DEVELOPMENT[table].split(0, _TRAINING_ROWS)[0]
    text = X.select_dtypes(exclude="number")
    X = X.assign(**{name: pd.factorize(text[name], sort=True)[0] for name in text})
    return X.astype(np.float32), y


@cache
def trained(table: str, depth: int, n_trees: int) -> xgboost.Booster:
    objective = "binary:logistic" if DEVELOPMENT[table].classifies else "reg:squarederror"
    params = {"objective": objective, "max_depth": depth, "eta": 0.1}
    return xgboost.train(params, xgboost.DMatrix(*load(table)), n_trees)


def once(run: Callable[[], np.ndarray], scale: float = 1) -> Timing:
    """The peers take seconds, and are timed only once."""
    start = time.perf_counter()
    result = run()
    return Timing((time.perf_counter() - start) * scale, result)


def time_shap(model: xgboost.Booster, rows: pd.DataFrame, background: pd.DataFrame) -> Timing:
    masker = shap.maskers.Independent(background, len(background))  # else it samples 100 rows
    explainer = shap.TreeExplainer(model, masker, feature_perturbation="interventional")
    return once(lambda: explainer.shap_values(rows, check_additivity=False), N_ROWS / len(rows))


def time_woodelf(model: xgboost.Booster, rows: pd.DataFrame, background: pd.DataFrame) -> Timing:
    from woodelf import WoodelfExplainer

    explainer = WoodelfExplainer(model, background)
    return once(lambda: explainer.shap_values(rows))


def measure(case: Case, repeats: int, n_threads: int) -> list[str]:
    model, table = trained(case.table, case.depth, case.n_trees), load(case.table)[0]
    rows, background = table[:N_ROWS], table[-case.n_background :]
    booster = lumenboost.Booster({"nthread": n_threads}, model_file=model.save_raw())
    shap_values(booster, rows[:1], X_background=background)  # compile and pack
    run = {"ours": lambda: shap_values(booster, rows, X_background=background)[0]}
    ours = interleave(run, repeats)["ours"]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        peers = [time_shap(model, rows[: case.shap_rows], background)]
        if case.with_woodelf and find_spec("woodelf"):
            peers.append(time_woodelf(model, rows, background))
    cells = [f"{case.table}, {table.shape[1]} columns", f"{case.n_trees} of depth {case.depth}"]
    cells += [f"{case.n_background:,}", f"{ours.seconds:.3f} s"]
    for seconds, values in peers:
        error = np.abs(ours.result[: len(values)] - values).max() / np.abs(values).max()
        mark = "~" * (len(values) < N_ROWS)
        cells += [f"{mark}{seconds:,.1f} s", f"{mark}{seconds / ours.seconds:,.1f}", f"{error:.0e}"]
    return cells + ["–"] * 3 * (2 - len(peers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    print(f"{describe_machine()}; {options.threads} threads; {N_ROWS:,} rows explained.")
    print("A difference is the largest in any value, as a share of the largest value.\n")
    header = ["Table", "Trees", "Background", "lumenboost"]
    for peer in ("shap", "woodelf"):
        header += [peer, "Times as fast", "Difference"]
    print_table(
        header, (measure(CASES[name], options.repeats, options.threads) for name in options.cases)
    )


if __name__ == "__main__":
    main()
