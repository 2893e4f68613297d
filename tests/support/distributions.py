"""A table whose true distributions are known, and naive scores of predicted ones."""

import numpy as np
from scipy import stats

NORMAL = {"objective": "reg:normal"}


def noisy_table(n_rows, seed=0):
    """Return four features, labels, and each row's true mean and log variance."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    truth = np.c_[1 + 2 * np.sin(X[:, 0]) + X[:, 1], X[:, 2]].astype(float)
    return X, as_scipy(truth).rvs(random_state=rng), truth


def as_scipy(predictions):
    mean, log_variance = np.asarray(predictions, float).T
    return stats.norm(mean, np.exp(log_variance / 2))


def log_loss(predictions, labels):
    return -as_scipy(predictions).logpdf(labels).mean()


def coverage(predictions, labels):
    """Return the share of the labels within their central 90% intervals."""
    low, high = as_scipy(predictions).interval(0.9)
    return np.mean((low <= labels) & (labels <= high))
