"""Small seeded data sets for tests of the estimators."""

import numpy as np
import pandas as pd


def regression(seed=0, n_rows=240, noise=0.3):
    """Return (X, y). No column has more than 256 distinct values, so all cuts are XGBoost's too."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)).round(1)
    return X, 2 * X[:, 0] - X[:, 1] ** 2 + X[:, 2] + rng.normal(scale=noise, size=n_rows)


def classification(n_classes=2, seed=0, n_rows=240, noise=0.3):
    """Return (X, codes), with classes of nearly equal size."""
    X, y = regression(seed, n_rows, noise)
    return X, np.digitize(y, np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1]))


def multi_label(n_labels=3, seed=0):
    X, _ = regression(seed)
    return X, (X[:, :n_labels] > 0.2).astype(int)


def ranking(seed=0, noise=0.3):
    """Return (X, relevance, qid): 24 groups of 10 rows, in order."""
    X, relevance = classification(4, seed, noise=noise)
    return X, relevance, np.repeat(np.arange(24), 10)


def as_frame(X, **more_columns):
    return pd.DataFrame(X, columns=["north", "east", "south", "west"]).assign(**more_columns)
