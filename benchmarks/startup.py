"""Whole scripts, each in a new process: a small fit, and scoring one row with a saved model.

python -m benchmarks.startup [--repeats 5] [--python PYTHON]

PYTHON has both libraries. Give one that has the wheel: a checkout loads its compiler as well.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.timing import describe_machine, interleave, print_table

_DATA = """
X = np.random.default_rng(0).normal(size=(2000, 20))
y = X[:, 0] + X[:, 1] * X[:, 2] > 0
"""
_TRAIN = _DATA + "booster = xgb.train({'objective': 'binary:logistic'}, xgb.DMatrix(X, y), 100)\n"
SCRIPTS = {
    "`train` on 2,000 rows, and predict": _TRAIN + "booster.predict(xgb.DMatrix(X))",
    "The same with `XGBClassifier`": _DATA + "xgb.XGBClassifier().fit(X, y).predict(X)",
    **{
        f"Load 100 trees from `{name}`, and score one row": (
            f"xgb.Booster(model_file='{name}').inplace_predict(np.ones((1, 20)))"
        )
        for name in ("model.ubj", "model.json")
    },
}
# Of this program alone: `getrusage` would count what the process held before it began.
_PEAK = "print(*(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"


def run(python: str, library: str, script: str, folder: str) -> float:
    """Return the peak resident size in MiB. No compiled code is kept from one run to the next."""
    with tempfile.TemporaryDirectory() as empty:
        environment = {**os.environ, "LUMENBOOST_CACHE_DIR": empty}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        command = [python, "-c", f"import numpy as np, {library} as xgb\n{script}\n{_PEAK}"]
        done = subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return int(done.stdout) / 1024


def measure(python: str, title: str, repeats: int, folder: str) -> list[str]:
    libraries = "xgboost", "lumenboost"
    contenders = {name: partial(run, python, name, SCRIPTS[title], folder) for name in libraries}
    interleave(contenders, 1)
    theirs, ours = interleave(contenders, repeats).values()
    cells = [f"{each.seconds:.2f} s, {each.result:.0f} MiB" for each in (theirs, ours)]
    return [
        title,
        *cells,
        f"{ours.seconds / theirs.seconds:.2f}",
        f"{ours.result / theirs.result:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    print(f"{describe_machine()}.\n")
    with tempfile.TemporaryDirectory() as folder:
        saves = "booster.save_model('model.ubj'); booster.save_model('model.json')"
        run(options.python, "xgboost", _TRAIN + saves, folder)
        print_table(
            ["Script", "XGBoost", "lumenboost", "Share of time", "Share of memory"],
            (measure(options.python, title, options.repeats, folder) for title in SCRIPTS),
        )


if __name__ == "__main__":
    main()
