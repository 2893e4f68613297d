"""reg:normal beside NGBoost and CatBoost's RMSEWithUncertainty, on real tables.

    python -m benchmarks.distributions [--rows N] [--threads N] [--split N] [TABLE ...]

The loss is the negative log likelihood of the test rows, in nats. Each library is fitted twice to
the same rows: at its defaults, and stopping early on the same validation rows. A fit is timed from
the dataframe to the model: in CPU seconds on one thread, else by the clock. NGBoost has one thread.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.tables import DEVELOPMENT as TABLES
from benchmarks.timing import describe_machine, print_table

# The defaults of reg:normal, and WITH_EARLY_STOPPING, were chosen on split 0 of the first of these.
CHOSEN_ON = ("diamonds", "diabetes", "computers", "concrete", "medical", "cars", "weather")
# Of the second, chemistry and baseball showed the need for a floor on tied labels.
NOT_CHOSEN_ON = ("murders", "hotels", "chemistry", "colleges", "baseball")
# As docs/objectives.md advises: the validation rows take over some of the work of gamma.
WITH_EARLY_STOPPING = {"learning_rate": 0.1, "gamma": 2, "subsample": 0.6}
VALIDATION_SHARE = 0.2
MOST_ROUNDS, PATIENCE = 1000, 30
WARM_UP_ROWS = 200

Sample = tuple[pd.DataFrame, np.ndarray]
Predict = Callable[[pd.DataFrame], tuple[np.ndarray, np.ndarray]]  # means and deviations


class Result(NamedTuple):
    loss: float
    coverage: float  # of the central 90% intervals
    seconds: float


def fit_lumenboost(train: Sample, validation: Sample | None, n_threads: int) -> Predict:
    from lumenboost import XGBRegressor

    model = XGBRegressor(objective="reg:normal", n_jobs=n_threads)
    if validation is None:
        model.fit(*train)
    else:
        model.set_params(n_estimators=MOST_ROUNDS, early_stopping_rounds=PATIENCE)
        model.set_params(**WITH_EARLY_STOPPING).fit(*train, eval_set=[validation], verbose=False)

    def predict(X: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        mean, log_variance = model.predict(X).astype(np.float64).T
        return mean, np.exp(log_variance / 2)

    return predict


def fit_catboost(train: Sample, validation: Sample | None, n_threads: int) -> Predict:
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(
        loss_function="RMSEWithUncertainty",
        cat_features=list(train[0].select_dtypes("category")),
        thread_count=n_threads,
        verbose=False,
        allow_writing_files=False,
    )
    if validation is None:
        model.fit(*train)
    else:
        model.set_params(iterations=MOST_ROUNDS, early_stopping_rounds=PATIENCE)
        model.fit(*train, eval_set=validation)

    def predict(X: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = model.predict(X).T
        return mean, np.sqrt(variance)

    return predict


def fit_ngboost(train: Sample, validation: Sample | None, n_threads: int) -> Predict:
    from ngboost import NGBRegressor

    X, y = train
    # It takes only numbers. A category becomes the rank of its mean label, smoothed by ten rows.
    centred = pd.Series(y - y.mean(), X.index)
    groups = {
        name: centred.groupby(X[name], observed=False) for name in X.select_dtypes("category")
    }
    ranks = {name: (rows.sum() / (rows.size() + 10)).rank() for name, rows in groups.items()}

    def as_numbers(X: pd.DataFrame) -> np.ndarray:
        ranked = X.assign(**{name: ranks[name].to_numpy()[X[name].cat.codes] for name in ranks})
        return ranked.astype(float).fillna(-1e9).to_numpy()

    n_rounds = None
    if validation is None:
        model = NGBRegressor(verbose=False, random_state=0).fit(as_numbers(X), y)
    else:
        model = NGBRegressor(
            n_estimators=MOST_ROUNDS, learning_rate=0.05, verbose=False, random_state=0
        )
        watched = as_numbers(validation[0]), validation[1]
        model.fit(as_numbers(X), y, *watched, early_stopping_rounds=PATIENCE)
        n_rounds = model.best_val_loss_itr + 1

    def predict(X: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        normal = model.pred_dist(as_numbers(X), max_iter=n_rounds)
        return normal.loc, normal.scale

    return predict


LIBRARIES = {"lumenboost": fit_lumenboost, "CatBoost": fit_catboost, "NGBoost": fit_ngboost}


def samples(name: str, split: int, max_rows: int) -> tuple[Sample, Sample, Sample]:
    """Return training, validation and test rows, with text as categories."""
    kept, test = TABLES[name].split(split, max_rows)
    X, y = pd.concat([kept.X, test.X], ignore_index=True), np.r_[kept.y, test.y].astype(float)
    for column in X.select_dtypes(exclude=["number", "bool"]):
        X[column] = X[column].fillna("missing").astype(str).astype("category")
    units = np.arange(len(kept.y)) if kept.groups is None else pd.factorize(kept.groups)[0]
    parts = np.r_[units >= (1 - VALIDATION_SHARE) * units.max(), np.full(len(test.y), 2)]
    train, validation, held_out = ((X[parts == part], y[parts == part]) for part in range(3))
    return train, validation, held_out


def measure(library: str, data: Sequence[Sample], stops_early: bool, n_threads: int) -> Result:
    fit, (train, validation, (X_test, y_test)) = LIBRARIES[library], data
    if library == "lumenboost":  # loads the compiled kernels
        few = train[0][:WARM_UP_ROWS], train[1][:WARM_UP_ROWS]
        fit(few, validation if stops_early else None, n_threads)
    clock = time.process_time if n_threads == 1 else time.perf_counter
    started = clock()
    predict = fit(train, validation if stops_early else None, n_threads)
    seconds = clock() - started
    normal = stats.norm(*predict(X_test))
    low, high = normal.interval(0.9)
    return Result(
        -normal.logpdf(y_test).mean(), np.mean((low <= y_test) & (y_test <= high)), seconds
    )


def _comparison(options: Any, stops_early: bool) -> Iterator[Sequence[object]]:
    gaps, speeds = {}, {}
    for name in options.tables or CHOSEN_ON + NOT_CHOSEN_ON:
        data = samples(name, options.split, options.rows)
        ours, *peers = (measure(each, data, stops_early, options.threads) for each in LIBRARIES)
        gaps[name] = [ours.loss - peer.loss for peer in peers]
        speeds[name] = [peer.seconds / ours.seconds for peer in peers]
        yield (
            name,
            f"{len(data[0][1]):,}",
            f"{ours.loss:.3f}",
            *(f"{gap:+.3f}" for gap in gaps[name]),
            " / ".join(f"{each.coverage:.0%}" for each in (ours, *peers)),
            f"{ours.seconds:.3f}",
            *(f"{speed:.1f}" for speed in speeds[name]),
        )
    for title, names, centre in (
        ("mean", gaps, fmean),
        ("median", gaps, median),
        ("median, not chosen on", [name for name in gaps if name in NOT_CHOSEN_ON], median),
    ):
        if names:
            losses = (centre(gaps[name][i] for name in names) for i in range(2))
            middle = geometric_mean if centre is fmean else median
            times = (middle([speeds[name][i] for name in names]) for i in range(2))
            cells = [*(f"{gap:+.3f}" for gap in losses), "", "", *(f"{x:.1f}" for x in times)]
            yield (f"**{title}**", "", "", *(cell and f"**{cell}**" for cell in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    numeric = [name for name, table in TABLES.items() if not table.classifies]
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(numeric))
    parser.add_argument("--rows", type=int, default=4000, help="the most rows to train and stop on")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--split", type=int, default=1, help="the seed of the split")
    options = parser.parse_args()
    peers = list(LIBRARIES)[1:]
    header = ["Table", "Rows", "Loss", *(f"Less {peer}'s" for peer in peers), "90% intervals hold"]
    header += ["Seconds", *(f"Speed over {peer}" for peer in peers)]
    print(describe_machine())
    for title, stops_early in (("Stopping early", True), ("At the defaults", False)):
        print(f"\n{title}:\n")
        print_table(header, _comparison(options, stops_early))


if __name__ == "__main__":
    main()
