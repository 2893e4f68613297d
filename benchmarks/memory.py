"""What a fit adds to the peak memory of a process that already holds the table. Linux only.

python -m benchmarks.memory [JOB ...] [--threads 2]
"""

import argparse
import ctypes
import multiprocessing
import re
from dataclasses import replace
from pathlib import Path

from benchmarks import peers
from benchmarks.jobs import JOBS
from benchmarks.timing import describe_machine, print_table

_ROUNDS = 3  # the peak is reached by then
_LARGE_JOBS = [name for name in JOBS if not name.startswith("small")]


def _status_megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def added_megabytes(library: str, name: str, n_threads: int) -> float:
    job = replace(JOBS[name], rounds=_ROUNDS)
    train, test = job.split()
    peers.warm_up(library, job, train, n_threads)
    ctypes.CDLL(None).malloc_trim(0)  # or the fit would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_megabytes("VmRSS")
    peers.fit(library, job, train, test, n_threads)
    return _status_megabytes("VmHWM") - before


def measure(name: str, n_threads: int) -> list[str]:
    added = []
    for library in ("xgboost", "lumenboost"):
        with multiprocessing.get_context("spawn").Pool(1) as process:
            added.append(process.apply(added_megabytes, (library, name, n_threads)))
    title = JOBS[name].title
    return [title, *(f"{megabytes:,.0f}" for megabytes in added), f"{added[1] / added[0]:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=_LARGE_JOBS, help=", ".join(JOBS))
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print(f"{describe_machine()}; {options.threads} threads. Run `lumenboost warmup` first.\n")
    print_table(
        ["Job", "XGBoost, MiB", "lumenboost, MiB", "Share"],
        (measure(name, options.threads) for name in options.jobs),
    )


if __name__ == "__main__":
    main()
