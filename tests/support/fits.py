"""Small fits through the native interface, for either library."""

import numpy as np

from tests.support import tables

X, Y = tables.regression()
X_HELD_OUT, Y_HELD_OUT = tables.regression(seed=1, n_rows=90, noise=2.0)
BINARY = tables.classification(2)[1]
CLASSES = tables.classification(3)[1]
TWO_TARGETS = np.column_stack([Y, X[:, 3] + X[:, 1]])
NAMES = ["north", "east", "south", "west"]


def matrix(library, label=Y, **fields):
    return library.DMatrix(X, label, **fields)


def held_out(library, **fields):
    return library.DMatrix(X_HELD_OUT, Y_HELD_OUT, **fields)


def fit(library, params=None, rounds=4, label=Y, data=None, **arguments):
    data = matrix(library, label) if data is None else data
    arguments.setdefault("verbose_eval", False)
    return library.train(
        {"max_depth": 3, "nthread": 1, **(params or {})}, data, rounds, **arguments
    )


def squared_error(margins, data):
    return margins - data.get_label().reshape(margins.shape), np.ones_like(margins)


def fresh_margins(booster, rows=X, **arguments):
    """Margins that no cache has had a part in."""
    return booster.inplace_predict(rows, predict_type="margin", **arguments)
