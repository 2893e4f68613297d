"""A table whose signal lies in numbers, in a few categories and in very many."""

import numpy as np
import pandas as pd


def shops(n_rows=600, seed=0):
    """Return (X, y). The noise in y grows with `size`."""
    rng = np.random.default_rng(seed)
    shop, colour = rng.integers(40, size=n_rows), rng.integers(3, size=n_rows)
    size, age = rng.random((2, n_rows))
    X = pd.DataFrame(
        {
            "size": size,
            "age": np.where(rng.random(n_rows) < 0.1, np.nan, age),
            "colour": np.array(["red", "green", "blue"])[colour],
            "shop": [f"shop {number}" for number in shop],
            "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(99, size=n_rows), "D"),
        }
    )
    signal = 3 * size + np.sin(6 * age) + (colour == 1) + 2 * np.sin(shop * 7.0)
    return X, signal + (0.1 + size) * rng.normal(size=n_rows)


def grades(y):
    return np.array(["poor", "fair", "good"])[np.searchsorted([1, 3], y)]
