"""Monotone and interaction constraints."""

import numpy as np

from lumenboost._params import Params
from lumenboost._runtime import kernel
from lumenboost._trees.rules import Rules, clip, leaf_weight, structure_score, to_single
from lumenboost._types import Flags, Ints

Bounds = tuple[float, float]
Sums = tuple[float, float]  # G and H


def monotone_directions(params: Params, n_features: int) -> Ints:
    """Return 1, 0 or −1 for each feature."""
    directions = np.zeros(n_features, np.int32)
    directions[: len(params.monotone_constraints)] = params.monotone_constraints
    return directions


@kernel
def child_weights(
    rules: Rules, left: Sums, right: Sums, bounds: Bounds, direction: int
) -> tuple[float, float]:
    """Return the weights of two children, which share one if their own would be out of order.

    That happens only in vector leaves: a scalar split out of order is never chosen.
    """
    left_weight = clip(leaf_weight(rules, left[0], left[1]), bounds[0], bounds[1])
    right_weight = clip(leaf_weight(rules, right[0], right[1]), bounds[0], bounds[1])
    if direction * (right_weight - left_weight) >= 0:
        return left_weight, right_weight
    shared = leaf_weight(rules, (left[0] + right[0]) / 2, (left[1] + right[1]) / 2)
    shared = clip(shared, bounds[0], bounds[1])
    return shared, shared


@kernel
def children_score(rules: Rules, left: Sums, right: Sums, bounds: Bounds, direction: int) -> float:
    """Return what one output of a vector leaf adds to the score of a split."""
    weights = child_weights(rules, left, right, bounds, direction)
    return structure_score(rules, *left, weights[0]) + structure_score(rules, *right, weights[1])


@kernel
def child_bounds(
    bounds: Bounds, direction: int, left_weight: float, right_weight: float
) -> tuple[Bounds, Bounds]:
    """Return the bounds on all weights below the left child, and below the right one."""
    if direction == 0:
        return bounds, bounds
    middle = to_single(left_weight + right_weight) / 2
    low, high = (bounds[0], middle), (middle, bounds[1])
    return (low, high) if direction > 0 else (high, low)


def interaction_groups(params: Params, n_features: int) -> Flags:
    """Return [n_groups, n_features]: the features that each group holds."""
    groups = np.zeros((len(params.interaction_constraints), n_features), np.bool_)
    for members, features in zip(groups, params.interaction_constraints, strict=True):
        members[list(features)] = True
    return groups


@kernel
def mark_compatible(groups: Flags, path: Ints, compatible_out: Flags) -> None:
    """Mark the features that may follow those on a node's path from the root."""
    unconstrained = len(groups) == 0 or len(path) == 0
    for feature in range(len(compatible_out)):
        compatible_out[feature] = unconstrained
    for step in range(len(path)):
        compatible_out[path[step]] = True
    for group in range(len(groups)):
        holds_path = True
        for step in range(len(path)):
            holds_path &= groups[group, path[step]]
        if holds_path:
            for feature in range(len(compatible_out)):
                compatible_out[feature] |= groups[group, feature]
