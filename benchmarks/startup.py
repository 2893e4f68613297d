"""A whole script that imports a library, fits 2,000 rows and predicts.

python -m benchmarks.startup [--repeats 5]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.timing import describe_machine, interleave, print_table

_DATA = """
import numpy as np, {library} as xgb
X = np.random.default_rng(0).normal(size=(2000, 20))
y = X[:, 0] + X[:, 1] * X[:, 2] > 0
"""
SCRIPTS = {
    "`train`": "xgb.train({{'objective': 'binary:logistic'}}, xgb.DMatrix(X, y), 100)"
    ".predict(xgb.DMatrix(X))",
    "`XGBClassifier`": "xgb.XGBClassifier().fit(X, y).predict(X)",
}


def run(library: str, script: str, cache: str | None = None) -> None:
    """Without a cache folder, run as if for the first time."""
    with tempfile.TemporaryDirectory() as empty:
        environment = {**os.environ, "LUMENBOOST_CACHE_DIR": cache or empty}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        command = [sys.executable, "-c", (_DATA + script).format(library=library)]
        subprocess.run(command, env=environment, check=True, capture_output=True)


def measure(title: str, repeats: int) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:
        contenders = {
            "xgboost": partial(run, "xgboost", SCRIPTS[title]),
            "compiled": partial(run, "lumenboost", SCRIPTS[title], cache),
            "first run": partial(run, "lumenboost", SCRIPTS[title]),
        }
        contenders["compiled"]()
        theirs, *ours = (timing.seconds for timing in interleave(contenders, repeats).values())
    return [title, f"{theirs:.2f} s", *(f"{own:.2f} s ({own / theirs:.1f}×)" for own in ours)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print(f"{describe_machine()}.\n")
    print_table(
        ["Script", "XGBoost", "lumenboost, compiled", "lumenboost, very first run"],
        (measure(title, repeats) for title in SCRIPTS),
    )


if __name__ == "__main__":
    main()
