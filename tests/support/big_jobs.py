"""Tables and parameters on which paged and distributed training must equal training in memory."""

import numpy as np
import pandas as pd
import scipy.sparse

import lumenboost

SAMPLED = {
    "objective": "binary:logistic",
    "max_depth": 5,
    "subsample": 0.7,
    "colsample_bytree": 0.8,
    "colsample_bynode": 0.8,
    "seed": 3,
}

BEYOND_XGBOOST = [
    {"linear_tree": True, "linear_lambda": 0.1},
    {"extra_trees": True},
    {"min_child_samples": 40, "cat_smooth": 5, "min_data_per_group": 8},
    {"min_child_samples": 40, "cat_smooth": 5, "objective": "reg:squarederror"},
]


def awkward_table(n_rows=3000, seed=0):
    """Return features of every shape that matters to cuts, and a continuous target."""
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=(8, n_rows))
    columns = [
        normal[0],
        np.where(rng.random(n_rows) < 0.2, np.nan, normal[1]),
        rng.integers(0, 5, n_rows),
        np.where(rng.random(n_rows) < 0.8, 0, normal[2]),  # one value takes most of the ranks
        np.sort(np.exp(8 * normal[3]) % 1e7),  # each page has a range of its own
        np.where(np.arange(n_rows) > n_rows - 9, np.nan, np.round(40 * normal[4])),
        np.full(n_rows, np.nan),
        np.where(normal[5] < 0, -0.0, 0.0),
    ]
    X = np.stack(columns, axis=1).astype(np.float32)
    signal = normal[0] + np.nan_to_num(X[:, 1], nan=1) * (X[:, 2] - 2) + X[:, 3] + normal[4]
    return X, signal + 0.3 * normal[7]


def sparse_table(n_rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    cells = rng.normal(size=(n_rows, 30)) * (rng.random((n_rows, 30)) < np.linspace(0, 0.6, 30))
    return scipy.sparse.csr_matrix(cells.astype(np.float32)), cells[:, 20:].sum(axis=1)


def drifting_frame(n_rows=3000, seed=0):
    """Return a frame whose early and late rows have different categories and times."""
    rng = np.random.default_rng(seed)
    towns = np.arange(n_rows) * 9 // n_rows + rng.integers(0, 3, n_rows)
    seconds = np.sort(rng.integers(0, 10**8, n_rows))
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "town": [f"town {11 - code}" for code in towns],
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(seconds, "s"),
            "late": [None] * (n_rows // 2) + list(rng.choice(["a", "b"], n_rows - n_rows // 2)),
        }
    )
    return frame, frame["size"].to_numpy() + towns % 3 - 1 + np.sin(seconds / 10**7)


def in_memory(params, data, rounds=4, **fields):
    return lumenboost.train(params, lumenboost.DMatrix(data, **fields), rounds)


def assert_same_model(found, expected):
    """Every number that is stored, and so every prediction, is the same to the last bit."""
    assert len(expected.get_dump()[0].splitlines()) > 3
    assert found.save_raw("json") == expected.save_raw("json")
