"""Cross-validation folds and hold-outs.

Rows are divided by *unit*: a row, or a whole group of them. The units are shuffled within their
*strata*, such as classes. Folds then deal them out like cards, and a hold-out takes the first few
of each stratum. Rows that have times are cut into consecutive *periods* instead.
"""

from collections.abc import Sequence

import numpy as np

from lumenboost._types import Flags, Floats, Longs


def shuffle_within(strata: np.ndarray, seed: int, weights: Floats | None = None) -> Longs:
    """Return the units in order of stratum, and at random within each.

    Those of weight zero are left out, so that adding some cannot change the draw.
    """
    units = np.arange(len(strata)) if weights is None else np.flatnonzero(weights)
    units = np.random.default_rng(seed % 2**64).permutation(units)
    return units[np.argsort(strata[units], kind="stable")]


def deal(order: Longs, n_folds: int) -> Longs:
    """Return each unit's fold."""
    return np.argsort(order) % n_folds


def hold_out(strata: Longs, order: Longs, share: float, fewest: int = 0) -> Flags:
    """Flag that share of each stratum: `fewest` units or more, and one in all, but not its last."""
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    quotas = np.minimum(np.maximum(np.rint(share * sizes), fewest), sizes - 1)
    if not quotas.any() and sizes.max(initial=0) > 1:
        quotas[sizes.argmax()] = 1
    held = np.zeros(len(strata), np.bool_)
    held[order] = np.arange(len(order)) < np.repeat(starts + quotas, sizes)
    return held


def cut_in_time(times: np.ndarray, shares: Sequence[float]) -> Longs:
    """Return each row's period. Cuts fall as near as they can after those ascending shares of rows.

    Rows of one time are never parted, and no period is empty, so there must be more distinct times
    than cuts.
    """
    _, ranks, sizes = np.unique(times, return_inverse=True, return_counts=True)
    nearest = np.searchsorted((np.cumsum(sizes) - sizes / 2) / len(times), shares)
    earliest = np.arange(1, len(shares) + 1)
    delays = np.clip(nearest - earliest, 0, len(sizes) - 1 - len(shares))
    return np.searchsorted(earliest + np.maximum.accumulate(delays), ranks, side="right")


def xgboost_order(n_units: int, seed: int, shuffle: bool) -> Longs:
    """Return the order in which XGBoost's `cv` takes the units, so that ours has its folds."""
    return np.random.RandomState(seed).permutation(n_units) if shuffle else np.arange(n_units)
