"""Turns the feature names in constraints into column indices."""

from collections.abc import Sequence
from typing import Any

from lumenboost._errors import XGBoostError, did_you_mean


def directions_by_index(
    directions: tuple[Any, ...], names: Sequence[str] | None, n_features: int
) -> tuple[int, ...]:
    """Return one monotone direction per feature, or () if no feature is constrained."""
    signs = [0] * n_features
    if directions and isinstance(directions[0], tuple):
        for feature, sign in directions:
            signs[_index("monotone_constraints", feature, names, n_features)] = sign
    elif len(directions) > n_features:
        raise XGBoostError(
            f"monotone_constraints has {len(directions)} entries, "
            f"but the data has {n_features} features."
        )
    else:
        signs[: len(directions)] = directions
    return tuple(signs) if any(signs) else ()


def groups_by_index(
    groups: tuple[tuple[int | str, ...], ...], names: Sequence[str] | None, n_features: int
) -> tuple[tuple[int, ...], ...]:
    """Return the groups of features that may interact."""
    return tuple(
        tuple(_index("interaction_constraints", feature, names, n_features) for feature in group)
        for group in groups
    )


def _index(parameter: str, feature: int | str, names: Sequence[str] | None, n_features: int) -> int:
    if isinstance(feature, int):
        if not 0 <= feature < n_features:
            raise XGBoostError(
                f"{parameter} refers to feature {feature}, but the data has {n_features} features."
            )
        return feature
    if not names:
        raise XGBoostError(f"{parameter} names {feature!r}, but the data has no feature names.")
    if feature not in names:
        raise XGBoostError(
            f"{parameter} names {feature!r}, which is not a feature.{did_you_mean(feature, names)}"
        )
    return names.index(feature)
