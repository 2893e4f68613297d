"""What will limit a fit on many cores, measured on few; and how long Ctrl-C may have to wait.

python -m benchmarks.threads [JOB ...]

A second process looks at the team's seats a thousand times a second. Time is serial unless a shared
loop is running, or a pool of Python threads is. Each shared loop ends in one barrier.
"""

import argparse
import mmap
import multiprocessing
import signal
import time
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks import peers
from benchmarks.jobs import JOBS, Job, dense, ranking, survival
from benchmarks.timing import describe_machine, print_table
from lumenboost import DMatrix, train
from lumenboost._runtime import threads

_THREADS = 2
_JOBS = "dense deep wide low-cardinality classes sampled lossguide small exact approx sparse cox"
_MANY_ROWS = 10_000_000
_ONE_GROUP = {"objective": "rank:ndcg", "eval_metric": ["ndcg", "auc"]}
_RANDOM_PAIRS = {"objective": "rank:pairwise", "lambdarank_pair_method": "mean"}
_LONG_JOBS = {
    "hist, scoring AUC": (dense, {"objective": "binary:logistic", "eval_metric": "auc"}),
    "approx": (dense, {"objective": "binary:logistic", "tree_method": "approx"}),
    "exact": (dense, {"tree_method": "exact", "max_depth": 2}),
    "absolute error": (survival, {"objective": "reg:absoluteerror"}),
    "Cox": (survival, {"objective": "survival:cox"}),
    "one query group": (ranking, _ONE_GROUP),
    "one query group, random pairs": (ranking, _RANDOM_PAIRS),
}


def _shared(*shape: int) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, 8 * int(np.prod(shape))), np.int64).reshape(shape)


_SEATS, _POOLS, _LOOKS = _shared(_THREADS, threads._SEAT_SIZE), _shared(1), _shared(2)


def _enter_pool(pool: threads.ThreadPool) -> threads.ThreadPool:
    _POOLS[0] += 1
    return pool


def _leave_pool(pool: threads.ThreadPool, *_: object) -> None:
    pool.shutdown()
    _POOLS[0] -= 1


def _watch() -> None:
    while True:
        time.sleep(0.001)
        seats, n_pools = _SEATS.copy(), _POOLS[0]
        _LOOKS[int(n_pools > 0 or (seats[:, threads._DONE] != seats[:, threads._END]).any())] += 1


def serial_share(job: Job) -> list[str]:
    table, test = job.split()
    peers.warm_up("lumenboost", job, table, _THREADS)
    _LOOKS[:] = _SEATS[0, threads._N_LOOPS] = 0
    peers.fit("lumenboost", job, table, test, _THREADS)
    n_trees = job.rounds * job.all_params.get("num_class", 1)
    barriers = _SEATS[0, threads._N_LOOPS] / n_trees
    return [job.title, f"{_LOOKS[0] / _LOOKS.sum():.1%}", f"{barriers:.0f}"]


def longest_wait(work: Callable[[], object]) -> float:
    """Return the longest time for which Python could not run a signal's handler."""
    seen = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: seen.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    work()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return np.diff([*seen, time.perf_counter()]).max()


def _fit_long(features: np.ndarray, labels: np.ndarray, params: dict) -> None:
    ranks = params.get("objective", "").startswith("rank")
    matrix = DMatrix(features, labels, group=[len(labels)] if ranks else None)
    train({**params, "nthread": _THREADS}, matrix, 2, evals=[(matrix, "own")], verbose_eval=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="with none, the waits are measured too")
    names = parser.parse_args().jobs
    print(f"{describe_machine()}; {_THREADS} threads.\n")
    watcher = multiprocessing.get_context("fork").Process(target=_watch, daemon=True)
    watcher.start()
    with patch.object(threads, "_new_seats", lambda n: _SEATS if n > 1 else threads._ALONE.copy()):
        threads.get_team(_THREADS)
    with patch.multiple(threads.ThreadPool, __enter__=_enter_pool, __exit__=_leave_pool):
        rows = (serial_share(JOBS[name]) for name in names or _JOBS.split())
        print_table(["Job", "Serial share", "Barriers for each tree"], rows)
    watcher.terminate()
    if not names:
        print()
        waits = (
            [title, f"{longest_wait(partial(_fit_long, *make(_MANY_ROWS, 10), params)):.2f}"]
            for title, (make, params) in _LONG_JOBS.items()
        )
        print_table([f"{_MANY_ROWS:,} × 10", "Longest wait, s"], waits)


if __name__ == "__main__":
    main()
