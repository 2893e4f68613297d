"""Sets aside the part of the training data that `validation_fraction` asks for."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._types import Flags, Floats, Longs

if TYPE_CHECKING:
    from lumenboost.core import DMatrix


def hold_out(matrix: DMatrix, fraction: Any, seed: int, by_label: bool) -> tuple[DMatrix, DMatrix]:
    """Split a matrix at random into (training, validation). Query groups stay whole."""
    if not isinstance(fraction, Real) or not 0 < float(fraction) < 1:
        raise XGBoostError(f"validation_fraction must be between 0 and 1, not {fraction!r}.")
    targets = matrix._dataset.targets
    starts = targets.group_starts
    n_units = targets.n_rows if starts is None else len(starts) - 1
    strata = _strata(targets.labels) if by_label else np.zeros(n_units, np.int64)
    held = draw(strata, targets.weights, float(fraction), seed)
    if not held.any():
        units = "query groups" if starts is not None else "rows of a class" if by_label else "rows"
        raise XGBoostError(f"validation_fraction needs at least 2 {units}, to hold one out.")
    if starts is None:
        return matrix.slice(np.flatnonzero(~held)), matrix.slice(np.flatnonzero(held))
    return _take_groups(matrix, ~held), _take_groups(matrix, held)


def draw(strata: Longs, weights: Floats | None, fraction: float, seed: int) -> Flags:
    """Flag that share of each stratum: at least one member, but never its last."""
    # Members of weight zero take no part, so that adding some cannot change the draw.
    members = np.arange(len(strata)) if weights is None else np.flatnonzero(weights)
    members = np.random.default_rng(seed % 2**64).permutation(members)
    members = members[np.argsort(strata[members], kind="stable")]
    _, starts, sizes = np.unique(strata[members], return_index=True, return_counts=True)
    quotas = np.minimum(np.maximum(np.rint(fraction * sizes), 1), sizes - 1)
    held = np.zeros(len(strata), np.bool_)
    held[members] = np.arange(len(members)) < np.repeat(starts + quotas, sizes)
    return held


def _strata(labels: Floats | None) -> Longs:
    assert labels is not None
    if len(labels) == 1:
        return labels[0].astype(np.int64)
    # Label combinations can be nearly all distinct, so a row goes with the rarest label it has.
    rarity = np.argsort(np.argsort(-labels.sum(axis=1), kind="stable")) + 1
    return (rarity[:, None] * (labels > 0)).max(axis=0)


def _take_groups(matrix: DMatrix, chosen: Flags) -> DMatrix:
    targets = matrix._dataset.targets
    assert targets.group_starts is not None
    sizes = np.diff(targets.group_starts)
    rows = np.flatnonzero(np.repeat(chosen, sizes))
    if targets.group_rows is not None:
        rows = targets.group_rows[rows]
    part = matrix.slice(rows, allow_groups=True)
    weights = None if targets.weights is None else targets.weights[chosen]
    part.set_info(group=sizes[chosen], weight=weights)
    return part
