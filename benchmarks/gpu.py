"""Training on a GPU, beside XGBoost's CUDA build: python -m benchmarks.gpu

Times run from arrays on the host to the model, binning included. Each library uses whichever of its
two kinds of matrix is quicker. Memory is measured in a new process for each, as the peak of what
the device has in use beyond a first, tiny fit; so nothing else may be using that device.
"""

import argparse
import multiprocessing
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from itertools import product
from typing import Any

from benchmarks.scale import LIBRARIES, MIB, Rows, make_rows
from benchmarks.timing import describe_machine, interleave, print_table

JOBS = ((1_000_000, 6), (10_000_000, 8))  # rows and depth
MATRICES = ("DMatrix", "QuantileDMatrix")
N_FEATURES = 28


def fit(name: str, matrix: str, rows: Rows, depth: int, rounds: int, device: str = "cuda") -> Any:
    library = import_module(name)
    params = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.1, "device": device}
    with warnings.catch_warnings(action="error", category=UserWarning):  # as for using the CPU
        return library.train(params, getattr(library, matrix)(*rows), rounds)


def peak_mebibytes(name: str, matrix: str, n_rows: int, depth: int) -> float:
    device, rows = import_module("cupy").cuda.Device(0), make_rows(0, n_rows, N_FEATURES)
    fit(name, matrix, (rows[0][:1000], rows[1][:1000]), depth, 1)
    free, done = [device.mem_info[0]], threading.Event()

    def watch() -> None:
        while not done.wait(0.001):
            free.append(device.mem_info[0])

    (watcher := threading.Thread(target=watch)).start()
    try:
        fit(name, matrix, rows, depth, 10)
    finally:
        done.set()
        watcher.join()
    return (free[0] - min(free)) / MIB


def compare(n_rows: int, depth: int, rounds: int, repeats: int) -> list[object]:
    rows = make_rows(0, n_rows, N_FEATURES)
    fits = {" ".join(own): partial(fit, *own, rows, depth) for own in product(LIBRARIES, MATRICES)}
    for warm_up in fits.values():
        warm_up(1)
    timings = interleave({key: partial(own, rounds) for key, own in fits.items()}, repeats)
    best = [
        min((f"{name} {matrix}" for matrix in MATRICES), key=lambda key: timings[key].seconds)
        for name in LIBRARIES
    ]
    peaks = []
    for key in best:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peaks.append(process.submit(peak_mebibytes, *key.split(), n_rows, depth).result())
    ours, theirs = (timings[key] for key in best)
    on_cpu = fit("lumenboost", "QuantileDMatrix", rows, depth, rounds, "cpu")
    return [
        f"{n_rows:,} × {N_FEATURES}, depth {depth}",
        *(f"{timings[key].seconds:.3f} ({key.split()[1]})" for key in best),
        f"{theirs.seconds / ours.seconds:.1f}",
        *(f"{peak:,.0f}" for peak in peaks),
        ours.result.save_raw() == on_cpu.save_raw(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in LIBRARIES:
        if not import_module(name).build_info()["USE_CUDA"]:
            parser.error(f'{name} cannot use a GPU here: pip install ".[cuda]" xgboost==3.4.1')
    device = import_module("cupy").cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{device}; {describe_machine()}; {arguments.rounds} rounds\n")
    times, sizes = ("lumenboost, s", "XGBoost, s"), ("lumenboost, MiB", "XGBoost, MiB")
    print_table(
        ("Job", *times, "Speed-up", *sizes, "The CPU's model"),
        (compare(*job, arguments.rounds, arguments.repeats) for job in JOBS),
    )


if __name__ == "__main__":
    main()
