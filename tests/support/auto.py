"""AutoBoost on one thread, whole or stage by stage."""

import numpy as np
import pandas as pd

from lumenboost import AutoBoostRegressor
from lumenboost._params import Params
from lumenboost.auto._candidates import Candidates
from lumenboost.auto._problem import Options, read_problem
from lumenboost.auto._recipe import Deadline
from lumenboost.auto._table import Table
from lumenboost.core import DMatrix


def fit(X, y, arguments=None, **params):
    return AutoBoostRegressor(**{"n_jobs": 1} | params).fit(X, y, **arguments or {})


def problem_of(X, y, settings=None, **options):
    params = Params.parse({"nthread": 1, **(settings or {})})
    return read_problem(DMatrix(X, y)._dataset, np.asarray(y), params, Options(**options))[0]


def table_of(X, y, settings=None, **options):
    problem = problem_of(X, y, settings, **options)
    return Table(problem, Candidates(problem).required(Deadline()))


def rmse(y, predictions):
    return np.sqrt(np.mean((y - predictions) ** 2))


def orders(n_rows=1000, seed=0):
    """Return (X, y), where y goes with a ratio, an hour, a delay and a word."""
    rng = np.random.default_rng(seed)
    price, area = rng.uniform(1, 9, size=(2, n_rows))
    hours, delay = rng.integers(9000, size=n_rows), rng.integers(200, size=n_rows)
    words = rng.integers(30, size=(n_rows, 5))
    placed = pd.Timestamp("2025-01-01") + pd.to_timedelta(hours, "h")
    X = pd.DataFrame(
        {
            "price": price,
            "area": area,
            "placed": placed,
            "sent": placed + pd.to_timedelta(delay, "h"),
            "note": [" ".join(f"w{word}x" for word in row) for row in words],
            "noise": rng.random(n_rows),
        }
    )
    signal = 2 * np.sin(8 * np.log(price / area)) + 2 * (hours % 24 < 8) + delay / 60
    signal += 3 * (price > 1.5 * area)
    return X, signal + 2 * (words < 2).any(axis=1) + 0.2 * rng.normal(size=n_rows)
