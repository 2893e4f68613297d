"""Training from external memory, beside XGBoost's own: python -m benchmarks.scale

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
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Timing, describe_machine, interleave, print_table

PARAMS = {"objective": "binary:logistic", "max_depth": 6, "learning_rate": 0.1}
LIBRARIES = ("lumenboost", "xgboost")
HEADER = ("", "lumenboost, s", "XGBoost, s", "Speed-up", "Time / in memory", "Same predictions")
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


def compare_times(n_rows: int, rounds: int, repeats: int) -> Iterator[list[object]]:
    rows = make_rows(0, n_rows, 28)
    batch = list(zip(*(np.array_split(values, 8) for values in rows), strict=True)).__getitem__
    ways: dict[str, Callable[..., Any]] = {
        "In memory": partial(train_in_memory, rows=rows),
        "External memory": partial(train_paged, n_batches=8, batch=batch),
    }
    return lines(interleave(warm_contenders(ways, rounds), repeats), rows)


def warm_contenders(ways: dict[str, Callable[..., Any]], rounds: int) -> dict[str, Callable]:
    contenders = {}
    for (way, train), name in product(ways.items(), LIBRARIES):
        train(name, rounds=2)  # imports, and loads the kernels
        contenders[f"{way}: {name}"] = partial(train, name, rounds=rounds)
    return contenders


def lines(timings: dict[str, Timing], rows: Rows) -> Iterator[list[object]]:
    """Yield a line under `HEADER` for each way to train. The first is the one to compare with."""
    base = next(iter(timings.values()))
    for way in dict.fromkeys(key.partition(":")[0] for key in timings):
        ours, theirs = (timings[f"{way}: {name}"] for name in LIBRARIES)
        is_same = np.array_equal(*(t.result.inplace_predict(rows[0]) for t in (ours, base)))
        ratios = f"{theirs.seconds / ours.seconds:.1f}", f"{ours.seconds / base.seconds:.2f}"
        yield [way, f"{ours.seconds:.2f}", f"{theirs.seconds:.2f}", *ratios, is_same]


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
    print_table(HEADER, compare_times(arguments.rows, arguments.rounds, arguments.repeats))
    if arguments.cap:
        print()
        print_table(
            ("Table", "As float32, MiB", "Cap, MiB", "Peak, MiB", "Under the cap", "10 rounds, s"),
            [stay_under(arguments.cap * MIB)],
        )


if __name__ == "__main__":
    main()
