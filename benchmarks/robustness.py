"""The promises about cost: how it grows with the rows, and what too many threads do to it.

python -m benchmarks.robustness [--rows 100000] [--repeats 5]
"""

import argparse
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from unittest import mock

import joblib

import lumenboost
from benchmarks import jobs
from benchmarks.timing import describe_machine, interleave, print_table
from lumenboost._runtime import cores

_GROWTH_LIMIT, _CROWDING_LIMIT = 13, 2
_THREADS_PER_CORE, _WORKERS_PER_CORE = 8, 2
_N_COLUMNS = 20


class Ratio(NamedTuple):
    title: str
    unit: str
    reference: float
    measured: float
    limit: float

    @property
    def holds(self) -> bool:
        return self.measured <= self.limit * self.reference

    def cells(self) -> list[str]:
        amounts = [f"{amount:.3g} {self.unit}" for amount in (self.reference, self.measured)]
        ratio = f"{self.measured / self.reference:.2f}"
        return [self.title, *amounts, ratio, f"{self.limit}{'' if self.holds else ', missed'}"]


def fit(table: jobs.Table, rounds: int, n_threads: int, method: str = "hist") -> None:
    """Do a whole job: read the table, train, and predict for it."""
    params = {"objective": "binary:logistic", "tree_method": method, "nthread": n_threads}
    booster = lumenboost.train(params, lumenboost.DMatrix(*table, nthread=n_threads), rounds)
    booster.inplace_predict(table[0])


def peak_megabytes(work: Callable[[], object]) -> float:
    """Kernels cannot allocate, so tracing Python's and NumPy's allocations misses nothing."""
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def growth(n_rows: int, repeats: int) -> Iterator[Ratio]:
    dense = jobs.dense(10 * n_rows, _N_COLUMNS)
    sparse = jobs.sparse(10 * n_rows, 2000, 10)
    for title, (features, labels), method, rounds in [
        ("hist", dense, "hist", 30),
        ("hist, sparse", sparse, "hist", 10),
        ("approx", dense, "approx", 3),
        ("exact", dense, "exact", 3),
    ]:
        tables = {"small": (features[:n_rows], labels[:n_rows]), "large": (features, labels)}
        for table in tables.values():  # compile: some kernels serve only one of the sizes
            fit(table, 1, 0, method)
        runs = {size: partial(fit, table, rounds, 0, method) for size, table in tables.items()}
        small, large = (timing.seconds for timing in interleave(runs, repeats).values())
        yield Ratio(f"10 times the rows, {title}: time", "s", small, large, _GROWTH_LIMIT)
        small, large = map(peak_megabytes, runs.values())
        yield Ratio(f"10 times the rows, {title}: memory", "MB", small, large, _GROWTH_LIMIT)


def crowding(n_rows: int, rounds: int, repeats: int) -> Iterator[Ratio]:
    n_cores = cores.available_cores()
    n_threads, n_workers = _THREADS_PER_CORE * n_cores, _WORKERS_PER_CORE * n_cores
    job = partial(fit, jobs.dense(n_rows, _N_COLUMNS), rounds)

    def compare(title: str, ideal: Callable[[], object], crowded: Callable[[], object]) -> Ratio:
        ideal(), crowded()  # start the threads and processes
        timings = interleave({"ideal": ideal, "crowded": crowded}, repeats).values()
        seconds = [timing.seconds for timing in timings]
        return Ratio(f"{title}, {n_rows:,} rows", "s", *seconds, _CROWDING_LIMIT)

    def on_hidden_quota() -> None:
        """`nthread` is capped at the cores, but a host can show more cores than it gives."""
        with mock.patch.object(cores, "available_cores", lambda: n_threads):
            job(n_threads)

    def on_workers(backend: str, threads_each: int) -> None:
        joblib.Parallel(n_workers, backend)([joblib.delayed(job)(threads_each)] * n_workers)

    yield compare(f"nthread={n_threads}", partial(job, n_cores), partial(job, n_threads))
    yield compare(f"nthread={n_threads}, uncapped", partial(job, n_cores), on_hidden_quota)
    for backend in "loky", "threading":
        title = f"{n_workers} joblib workers ({backend}) on all cores, against one thread each"
        yield compare(title, partial(on_workers, backend, 1), partial(on_workers, backend, n_cores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="of the smaller table")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(f"{describe_machine()}; {cores.available_cores()} cores.\n")
    ratios = [
        *growth(options.rows, options.repeats),
        *crowding(options.rows // 20, 200, options.repeats),
        *crowding(options.rows, 50, options.repeats),
    ]
    print_table(["Case", "Reference", "Measured", "Ratio", "Limit"], map(Ratio.cells, ratios))
    sys.exit(0 if all(ratio.holds for ratio in ratios) else 1)


if __name__ == "__main__":
    main()
