"""Training time beside XGBoost, LightGBM and hessboost, binning included.

python -m benchmarks.training [JOB ...] [--repeats 3] [--threads 2]
"""

import argparse
from functools import partial

from benchmarks import peers
from benchmarks.jobs import JOBS, Job
from benchmarks.timing import describe_machine, interleave, print_table

_SPEEDS = ("lumenboost", "LightGBM", "hessboost")
_HEADER = ("Job", "Rounds", "XGBoost, s", "lumenboost, s", *_SPEEDS, "Rounds alone", "Test loss")


def measure(job: Job, libraries: list[str], repeats: int, n_threads: int) -> list[object]:
    train, test = job.split()
    libraries = [name for name in libraries if peers.can_run(name, job)]
    for name in libraries:
        peers.warm_up(name, job, train, n_threads)
    timings = interleave(
        {name: partial(peers.fit, name, job, train, test, n_threads) for name in libraries}, repeats
    )
    ours, reference = timings["lumenboost"], timings["xgboost"]
    losses = [
        peers.held_out_loss(job, one.result.predict(test[0]), test[1]) for one in (ours, reference)
    ]
    speeds = [
        f"{reference.seconds / timings[name].seconds:.1f}" if name in timings else "–"
        for name in map(str.lower, _SPEEDS)
    ]
    rounds_alone = reference.result.boosting_seconds / ours.result.boosting_seconds
    change = f"{losses[0] / losses[1] - 1:+.2%}"
    seconds = [f"{one.seconds:.2f}" for one in (reference, ours)]
    return [job.title, job.rounds, *seconds, *speeds, f"{rounds_alone:.1f}", change]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peers", nargs="*", default=peers.LIBRARIES[2:], help="besides XGBoost")
    options = parser.parse_args()
    libraries = [*peers.LIBRARIES[:2], *options.peers]
    print(f"{describe_machine()}; {options.threads} threads. Speeds are multiples of XGBoost's.\n")
    print_table(
        _HEADER,
        (measure(JOBS[name], libraries, options.repeats, options.threads) for name in options.jobs),
    )


if __name__ == "__main__":
    main()
