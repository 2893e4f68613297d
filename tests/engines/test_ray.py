"""Ray Train's own trainer, on a local Ray that keeps to loopback."""

import pickle
import tempfile

import numpy as np
import polars as pl
import pytest

from lumenboost import Booster
from tests.support.big_jobs import SAMPLED, assert_same_model, awkward_table, in_memory
from tests.support.guides import blocks, write_examples_files
from tests.support.processes import finish, start_python

X, SIGNAL = awkward_table()
(EXAMPLE,) = [block for block in blocks("clusters.md", "python") if "import ray" in block]
EXAMPLE = EXAMPLE.replace("ray.init(", "ray.init('local', num_cpus=3, include_dashboard=False, ")
# With the job's `marker`, a worker is killed once, and Ray starts again from its checkpoint.
ON_HALVES = """
import os, pickle
from pathlib import Path
from ray.train import FailureConfig, RunConfig


def work_on_halves(job):
    rank, done = xgb.collective.get_rank(), None
    if checkpoint := ray.train.get_checkpoint():
        done = RayTrainReportCallback.get_model(checkpoint)

    class Kill(xgb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 2 and rank == 1 and job["marker"] and not job["marker"].exists():
                job["marker"].touch()
                os._exit(9)

    matrix = xgb.DMatrix(*job["halves"][rank])
    n_rounds = 4 - (done.num_boosted_rounds() if done else 0)
    callbacks = [Kill(), RayTrainReportCallback(frequency=1)]
    xgb.train(job["params"], matrix, n_rounds, xgb_model=done, callbacks=callbacks)


result = XGBoostTrainer(
    work_on_halves,
    train_loop_config=pickle.loads(Path("job.pickle").read_bytes()),
    scaling_config=ScalingConfig(num_workers=2),
    run_config=RunConfig(failure_config=FailureConfig(max_failures=1)),
).fit()
RayTrainReportCallback.get_model(result.checkpoint).save_model("halves.json")
"""


def assert_trains_on_halves(preamble, folder, marker=None):
    halves = [(X[:1000], SIGNAL[:1000] > 0), (X[1000:], SIGNAL[1000:] > 0)]
    job = {"halves": halves, "params": SAMPLED, "marker": marker}
    (folder / "job.pickle").write_bytes(pickle.dumps(job))
    # Without this file, Ray asks the clouds' metadata addresses where it is running.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = {
        "HOME": str(folder),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback, whatever the system
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    }
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path
        finish(start_python(preamble + ON_HALVES, folder, RAY_TMPDIR=short, **environment))
    found = Booster(model_file=folder / "halves.json")
    assert_same_model(found, in_memory(SAMPLED, X, label=SIGNAL > 0))


def test_the_trainer_gives_the_model_of_one_machine(tmp_path):
    assert_trains_on_halves(EXAMPLE.partition("def work")[0], tmp_path)


@pytest.mark.slow
def test_the_example_in_the_guide_and_a_restart_after_a_worker_is_killed(tmp_path):
    write_examples_files(tmp_path)
    example = EXAMPLE + "booster.save_model('sales.json')"
    assert_trains_on_halves(example, tmp_path, marker=tmp_path / "killed")
    assert (tmp_path / "killed").exists()
    sales = pl.read_parquet(tmp_path / "sales").to_pandas()
    expected = in_memory({"max_depth": 6}, sales.drop(columns="price"), 10, label=sales["price"])
    found = Booster(model_file=tmp_path / "sales.json")
    np.testing.assert_array_equal(found.inplace_predict(sales), expected.inplace_predict(sales))
