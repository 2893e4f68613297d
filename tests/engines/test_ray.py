"""Ray Train's own trainer, on a local Ray that keeps to loopback."""

import pickle

import numpy as np
import polars as pl

from tests.support.big_jobs import SAMPLED, assert_same_model, awkward_table, in_memory
from tests.support.guides import blocks, write_examples_files
from tests.support.processes import finish, start_python

# After the guide's example, on its cluster: a worker is killed once, and Ray restarts the job.
RESUMED = """
import os, pickle
from pathlib import Path
from ray.train import FailureConfig, RunConfig


def work_on_halves(config):
    rank, done = xgb.collective.get_rank(), None
    if checkpoint := ray.train.get_checkpoint():
        done = RayTrainReportCallback.get_model(checkpoint)

    class Kill(xgb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 2 and rank == 1 and not Path(config["marker"]).exists():
                Path(config["marker"]).touch()
                os._exit(9)

    matrix = xgb.DMatrix(*config["halves"][rank])
    n_rounds = 4 - (done.num_boosted_rounds() if done else 0)
    callbacks = [Kill(), RayTrainReportCallback(frequency=1)]
    xgb.train(config["params"], matrix, n_rounds, xgb_model=done, callbacks=callbacks)


result = XGBoostTrainer(
    work_on_halves,
    train_loop_config=pickle.loads(Path("config.pickle").read_bytes()),
    scaling_config=ScalingConfig(num_workers=2),
    run_config=RunConfig(failure_config=FailureConfig(max_failures=1)),
).fit()
boosters = booster, RayTrainReportCallback.get_model(result.checkpoint)
Path("boosters.pickle").write_bytes(pickle.dumps(boosters))
"""


def test_the_trainer_gives_the_model_of_one_machine_even_if_a_worker_is_killed(tmp_path):
    write_examples_files(tmp_path)
    X, signal = awkward_table()
    halves = [(X[:1000], signal[:1000] > 0), (X[1000:], signal[1000:] > 0)]
    config = {"halves": halves, "params": SAMPLED, "marker": str(tmp_path / "killed")}
    (tmp_path / "config.pickle").write_bytes(pickle.dumps(config))
    # Without this file, Ray asks the clouds' metadata addresses where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = {
        "HOME": str(tmp_path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback, whatever the system
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    }
    (example,) = [block for block in blocks("clusters.md", "python") if "import ray" in block]
    example = example.replace(
        "ray.init(", "ray.init('local', num_cpus=3, include_dashboard=False, "
    )
    finish(start_python(example + RESUMED, tmp_path, **environment))

    of_sales, resumed = pickle.loads((tmp_path / "boosters.pickle").read_bytes())
    sales = pl.read_parquet(tmp_path / "sales").to_pandas()
    expected = in_memory({"max_depth": 6}, sales.drop(columns="price"), 10, label=sales["price"])
    np.testing.assert_array_equal(of_sales.inplace_predict(sales), expected.inplace_predict(sales))
    assert (tmp_path / "killed").exists()
    assert_same_model(resumed, in_memory(SAMPLED, X, label=signal > 0))
