import subprocess
import sys
from pathlib import Path

# In a process of its own, since one that has run other tests has most kernels loaded already.
SCRIPT = """
import warnings
import numpy as np
import lumenboost
from lumenboost._compiler.cache import KernelCache
from lumenboost.cli import main
from tests.support import houses, losses
from tests.support.random_jobs import random_job

assert main(["warmup"]) == 0
load = KernelCache.load_overload
KernelCache.load_overload = lambda *call: print("missed", call[0]._function, call[1]) or load(*call)
warnings.simplefilter("ignore")

for settings, kind in losses.ALL_OBJECTIVES.values():
    matrix = losses.make_case(settings, kind, weighted=True).matrix(lumenboost)
    lumenboost.train(settings, matrix, 2, evals=[(matrix, "same")], verbose_eval=False)
for seed in range(8):
    for method in ("hist", "approx", "exact"):
        random_job(seed, method).margins(lumenboost)
frame = houses.frame().drop("listed", "sold")
matrix = lumenboost.DMatrix(frame.drop("price"), frame["price"])
booster = lumenboost.train({}, matrix, 3)
booster.predict(matrix, pred_contribs=True)
booster.inplace_predict(np.zeros((1, 6)))
long = lumenboost.train({"num_parallel_tree": 500}, matrix, 10)
lumenboost.Booster(model_file=long.save_raw("json"))
"""


def test_after_warmup_other_jobs_need_no_new_kernel():
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", SCRIPT]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stderr
    assert "warning" not in result.stderr
    assert result.stdout.startswith("Everything is compiled")
    assert "missed" not in result.stdout, result.stdout
