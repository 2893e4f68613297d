"""Training from external memory and on Dask, beside XGBoost's own: python -m benchmarks.scale

Times run from the data to the model, binning included. The test under a memory cap runs in a
process of its own, and reports that process's peak resident size (Linux and macOS).
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import describe_machine, interleave, print_table

PARAMS = {"objective": "binary:logistic", "max_depth": 6, "learning_rate": 0.1}
LIBRARIES = ("lumenboost", "xgboost")
MIB = 1 << 20

Rows = tuple[np.ndarray, np.ndarray]


def make_rows(seed: int, n_rows: int, n_features: int) -> Rows:
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_features), np.float32) * 4 - 2
    signal = X[:, :8].sum(axis=1) / 2 + X[:, 8] * X[:, 9] + np.sin(3 * X[:, 10])
    return X, (signal + rng.logistic(size=n_rows) > 0).astype(np.float32)


def train_in_memory(name: str, rows: Rows, rounds: int) -> Any:
    library = import_module(name)
    return library.train(PARAMS, library.QuantileDMatrix(*rows), rounds)


def train_paged(name: str, n_batches: int, batch: Callable[[int], Rows], rounds: int) -> Any:
    library = import_module(name)

    class Batches(library.DataIter):
        position = 0

        def reset(self) -> None:
            self.position = 0

        def next(self, input_data: Callable[..., None]) -> bool:
            if self.position == n_batches:
                return False
            X, y = batch(self.position)
            input_data(data=X, label=y)
            self.position += 1
            return True

    with tempfile.TemporaryDirectory() as folder:
        batches = Batches(cache_prefix=str(Path(folder, "cache")))
        return library.train(PARAMS, library.ExtMemQuantileDMatrix(batches), rounds).copy()


def train_on_dask(name: str, client: Any, rows: Any, rounds: int) -> Any:
    library = import_module(f"{name}.dask")
    options = {}
    if name == "xgboost":
        options["coll_cfg"] = import_module("xgboost.collective").Config(
            tracker_host_ip="127.0.0.1"
        )
    matrix = library.DaskQuantileDMatrix(client, *rows)
    return library.train(client, PARAMS, matrix, rounds, **options)["booster"]


def spread(client: Any, parts: list[np.ndarray]) -> Any:
    import dask.array

    workers = sorted(client.nthreads())
    blocks = []
    for index, part in enumerate(parts):
        (future,) = client.scatter([part], workers=[workers[index % len(workers)]])
        blocks.append(dask.array.from_delayed(future, part.shape, part.dtype))
    return dask.array.concatenate(blocks)


def compare_times(n_rows: int, rounds: int, repeats: int) -> Iterator[list[object]]:
    from distributed import Client, LocalCluster

    from lumenboost._runtime import resolve_threads

    rows = make_rows(0, n_rows, 28)
    parts = [np.array_split(values, 8) for values in rows]
    batch = list(zip(*parts, strict=True)).__getitem__
    threads = max(resolve_threads(0) // 2, 1)
    cluster = partial(LocalCluster, host="127.0.0.1", dashboard_address=None, memory_limit=0)
    ways: dict[str, Callable[..., Any]] = {
        "In memory": partial(train_in_memory, rows=rows),
        "External memory": partial(train_paged, n_batches=8, batch=batch),
    }
    models = measure(ways, rounds, repeats)
    with cluster(n_workers=2, threads_per_worker=threads) as workers, Client(workers) as client:
        on_dask = partial(train_on_dask, client=client, rows=[spread(client, p) for p in parts])
        models |= measure({"Dask, 2 workers": on_dask}, rounds, repeats)
    base = models["In memory"][0]
    for way, (ours, theirs) in models.items():
        is_same = np.array_equal(*(t.result.inplace_predict(rows[0]) for t in (ours, base)))
        ratios = f"{theirs.seconds / ours.seconds:.1f}", f"{ours.seconds / base.seconds:.2f}"
        yield [way, f"{ours.seconds:.2f}", f"{theirs.seconds:.2f}", *ratios, is_same]


def measure(ways: dict[str, Callable[..., Any]], rounds: int, repeats: int) -> dict[str, Any]:
    for train in ways.values():
        train("lumenboost", rounds=2)  # compiles, or loads the kernels
    contenders = {
        f"{way} {name}": partial(train, name, rounds=rounds)
        for way, train in ways.items()
        for name in LIBRARIES
    }
    timings = interleave(contenders, repeats)
    return {way: [timings[f"{way} {name}"] for name in LIBRARIES] for way in ways}


def train_generated(n_batches: int, batch_rows: int, n_features: int) -> tuple[float, int]:
    """Return the seconds that 10 rounds took from rows made on demand, and the peak in bytes."""
    start = time.perf_counter()
    batch = partial(make_rows, n_rows=batch_rows, n_features=n_features)
    train_paged("lumenboost", n_batches, batch, rounds=10)
    return time.perf_counter() - start, peak_memory()


def peak_memory() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss would include the parent's peak
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def stay_under(cap: int) -> list[object]:
    batch_rows, n_features = 20_000, 200
    batch_bytes = 4 * batch_rows * n_features
    n_batches = -(-4 * cap // batch_bytes)
    for count in (2, n_batches):  # the compiler's memory is spent in the first process
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, peak = process.submit(train_generated, count, batch_rows, n_features).result()
    sizes = (f"{size / MIB:,.0f}" for size in (n_batches * batch_bytes, cap, peak))
    return [f"{n_batches * batch_rows:,} × {n_features}", *sizes, peak <= cap, f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cap", type=int, default=512, help="in MiB; 0 skips that test")
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n\n{arguments.rows:,} × 28, {arguments.rounds} rounds\n")
    print_table(
        ("", "lumenboost, s", "XGBoost, s", "Speed-up", "Time / in memory", "Same predictions"),
        compare_times(arguments.rows, arguments.rounds, arguments.repeats),
    )
    if arguments.cap:
        print()
        print_table(
            ("Table", "As float32, MiB", "Cap, MiB", "Peak, MiB", "Under the cap", "10 rounds, s"),
            [stay_under(arguments.cap * MIB)],
        )


if __name__ == "__main__":
    main()
