"""Training on two workers, beside XGBoost's own: python -m benchmarks.clusters

Each worker has half of the cores, and its rows in memory already. Times run from there to the
model: connecting and binning are included, and so is Spark's transfer of the rows to Python.
`traffic` counts what one worker sends, with threads standing in for many workers.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib import import_module
from statistics import median
from typing import Any
from unittest import mock

import numpy as np

import lumenboost
from benchmarks.scale import (
    HEADER,
    PARAMS,
    Rows,
    lines,
    make_rows,
    train_in_memory,
    warm_contenders,
)
from benchmarks.timing import Timing, describe_machine, interleave, print_table
from lumenboost._runtime import resolve_threads
from lumenboost._runtime.communicator import current_communicator

N_FEATURES = 28
THREADS = max(resolve_threads(0) // 2, 1)
HOST = "127.0.0.1"

Trainer = Callable[..., Any]  # (library, rounds) -> Booster


@cache
def half_of_rows(n_rows: int, rank: int) -> list[np.ndarray]:
    return [np.array_split(each, 2)[rank].copy() for each in make_rows(0, n_rows, N_FEATURES)]


def work(name: str, arguments: dict[str, Any], rank: int, n_rows: int, rounds: int) -> Any:
    library = import_module(name)
    with library.collective.CommunicatorContext(**arguments, dmlc_task_id=str(rank)):
        matrix = library.QuantileDMatrix(*half_of_rows(n_rows, rank), nthread=THREADS)
        booster = library.train(PARAMS | {"nthread": THREADS}, matrix, rounds)
    return None if rank else booster


@contextmanager
def with_tracker(rows: Rows) -> Iterator[Trainer]:
    def train(name: str, rounds: int) -> Any:
        tracker = import_module(name).RabitTracker(2, HOST, sortby="task")
        tracker.start()
        jobs = [
            process.submit(work, name, tracker.worker_args(), rank, len(rows[0]), rounds)
            for rank, process in enumerate(processes)
        ]
        tracker.wait_for()
        booster, _ = (job.result() for job in jobs)
        return booster

    with ExitStack() as stack:
        start = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
        processes = [stack.enter_context(start()) for _ in range(2)]
        yield train


@contextmanager
def on_dask(rows: Rows) -> Iterator[Trainer]:
    import dask.array
    from distributed import Client, LocalCluster

    def spread(values: np.ndarray) -> Any:
        workers, blocks = sorted(client.nthreads()), []
        for index, part in enumerate(np.array_split(values, 8)):
            (future,) = client.scatter([part], workers=[workers[index % 2]])
            blocks.append(dask.array.from_delayed(future, part.shape, part.dtype))
        return dask.array.concatenate(blocks)

    def train(name: str, rounds: int) -> Any:
        library, config = import_module(f"{name}.dask"), import_module(f"{name}.collective").Config
        connections = config(tracker_host_ip=HOST if name == "xgboost" else None)
        matrix = library.DaskQuantileDMatrix(client, X, y)
        return library.train(client, PARAMS, matrix, rounds, coll_cfg=connections)["booster"]

    options = {"host": HOST, "dashboard_address": f"{HOST}:0", "memory_limit": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=THREADS, **options) as cluster,
        Client(cluster) as client,
    ):
        X, y = map(spread, rows)
        yield train


@contextmanager
def on_spark(rows: Rows, as_vectors: bool) -> Iterator[Trainer]:
    """The table is in memory, in a partition for each worker."""
    import pyarrow as pa
    import pyarrow.parquet
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    def train(name: str, rounds: int) -> Any:
        settings = {key: value for key, value in PARAMS.items() if key != "objective"}
        estimator = import_module(f"{name}.spark").SparkXGBClassifier(
            features_col=features, num_workers=2, n_estimators=rounds, verbose=False, **settings
        )
        return estimator.fit(frame).get_booster()

    os.environ["PYSPARK_PYTHON"] = sys.executable
    options = {
        "spark.driver.host": HOST,
        "spark.driver.bindAddress": HOST,
        "spark.driver.memory": "6g",
        "spark.task.cpus": THREADS,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    spark = SparkSession.builder.master(f"local[{2 * THREADS}]").config(map=options).getOrCreate()
    names = [f"x{index}" for index in range(N_FEATURES)]
    with tempfile.TemporaryDirectory() as folder:
        table = pa.table([*rows[0].T, rows[1]], [*names, "label"])
        halves = table.slice(0, len(table) // 2), table.slice(len(table) // 2)
        for index, half in enumerate(halves):
            pyarrow.parquet.write_table(half, f"{folder}/{index}.parquet")
        first, second = (spark.read.parquet(f"{folder}/{i}.parquet").coalesce(1) for i in (0, 1))
        frame, features = first.union(second), "features" if as_vectors else names
        if as_vectors:
            frame = VectorAssembler(inputCols=names, outputCol="features").transform(frame)
            frame = frame.select("features", "label")
        frame = frame.localCheckpoint()
        yield train
    spark.stop()


def traffic(n_workers: int, rounds: int = 2) -> list[object]:
    """Return the messages and bytes that the busiest worker sends for a full tree of depth 6."""
    from tests.support.workers import on_workers

    def count(rows: Rows) -> np.ndarray:
        matrix, peers = lumenboost.QuantileDMatrix(*rows, nthread=1), current_communicator().peers
        booster = lumenboost.train(PARAMS | {"nthread": 1}, matrix, 1)
        booster.update(matrix, 0)
        before = np.array([peers.n_messages, peers.n_bytes])
        for epoch in range(rounds):
            booster.update(matrix, epoch)
        return ([peers.n_messages, peers.n_bytes] - before) / rounds

    shards = [np.array_split(values, n_workers) for values in make_rows(0, 100_000, N_FEATURES)]
    n_messages, n_bytes = np.max(on_workers(count, list(zip(*shards, strict=True))), axis=0)
    return [n_workers, f"{n_messages:.0f}", f"{n_bytes / 1e6:.2f}"]


CLUSTERS = {
    "tracker": ("Tracker", with_tracker),
    "dask": ("Dask", on_dask),
    "spark": ("Spark, a vector column", partial(on_spark, as_vectors=True)),
    "spark-columns": ("Spark, a list of columns", partial(on_spark, as_vectors=False)),
}


def compare_clusters(names: list[str], rows: Rows, rounds: int, repeats: int) -> Iterator[list]:
    """A cluster is up only for its own turn, since even an idle one takes some of a core."""
    turns: list[dict[str, Timing]] = []
    in_memory = warm_contenders({"In memory": partial(train_in_memory, rows=rows)}, rounds)
    for _ in range(repeats):
        turns.append(interleave(in_memory, 1))
        for way, start in map(CLUSTERS.__getitem__, names):
            # Dask leaves OMP_NUM_THREADS=1 behind.
            with mock.patch.dict(os.environ), start(rows) as train:
                turns[-1] |= interleave(warm_contenders({way: train}, rounds), 1)
    medians = {key: median(turn[key].seconds for turn in turns) for key in turns[-1]}
    return lines({key: own._replace(seconds=medians[key]) for key, own in turns[-1].items()}, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*CLUSTERS, "traffic"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n\n{arguments.rows:,} × {N_FEATURES}, {arguments.rounds} rounds\n")
    if names := [name for name in arguments.parts if name != "traffic"]:
        rows = make_rows(0, arguments.rows, N_FEATURES)
        print_table(HEADER, compare_clusters(names, rows, arguments.rounds, arguments.repeats))
    if "traffic" in arguments.parts:
        print()
        print_table(("Workers", "Messages", "MB"), map(traffic, (2, 3, 4, 8, 32, 256)))


if __name__ == "__main__":
    main()
