"""Which features a tree, a level and a node may split on. Each samples from the one before."""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._params import Params
from lumenboost._runtime import kernel
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._runtime.random import derive, uniform
from lumenboost._trees.constraints import mark_compatible
from lumenboost._trees.grower import TreeKey
from lumenboost._trees.heap import ITEM_MASK, keep_smallest, ranked
from lumenboost._types import Flags, Floats, Ints, Longs

ROOT_KEY = 0  # a child's key is derive(parent's key, 0 or 1), whatever order nodes are grown in

_STREAM = 2  # each use of the seed has a number of its own
_BY_TREE, _BY_LEVEL, _BY_NODE = range(3)
_LEAST_WEIGHT = 1e-6


class FeatureChoice(NamedTuple):
    """With the tree's stream, all that decides the features open to its nodes."""

    tree_features: Longs  # ascending
    level_size: int
    node_size: int
    weights: Floats  # empty if all are equal
    groups: Flags  # of interaction constraints


def varies_by_node(params: Params) -> bool:
    """Whether some node may be denied a feature that its tree has."""
    samples = params.colsample_bylevel < 1 or params.colsample_bynode < 1
    return samples or bool(params.interaction_constraints)


def stream_of(key: TreeKey, params: Params) -> int:
    return key.stream(params.seed, _STREAM)


def choose_features(
    groups: Flags, weights: Floats | None, params: Params, stream: int
) -> FeatureChoice:
    """Sample a tree's features. `groups` comes from `interaction_groups`."""
    weights = np.empty(0, np.float32) if weights is None else weights
    features = np.arange(groups.shape[1], dtype=np.int64)
    tree_size = _sample_size(params.colsample_bytree, len(features))
    if tree_size < len(features):
        _sample(features, weights, derive(stream, _BY_TREE), np.empty(tree_size, np.int64))
        features = np.sort(features[:tree_size])
    level_size = _sample_size(params.colsample_bylevel, tree_size)
    node_size = _sample_size(params.colsample_bynode, level_size)
    return FeatureChoice(features, level_size, node_size, weights, groups)


@kernel
def mark_open_features(
    choice: FeatureChoice, stream: int, path: Ints, node_key: int, scratch: Longs, open_out: Flags
) -> None:
    """Mark the features open to a node, given those on its path. `scratch` is [2, n_features]."""
    features, heap = scratch[0, : len(choice.tree_features)], scratch[1]
    copy_into(features, choice.tree_features)
    level_key = derive(derive(stream, _BY_LEVEL), len(path))
    _sample(features, choice.weights, level_key, heap[: choice.level_size])
    own_key = derive(derive(stream, _BY_NODE), node_key)
    _sample(features[: choice.level_size], choice.weights, own_key, heap[: choice.node_size])

    mark_compatible(choice.groups, path, open_out)
    for i in range(choice.node_size):
        heap[i] = open_out[features[i]]
    for feature in range(len(open_out)):
        open_out[feature] = False
    for i in range(choice.node_size):
        open_out[features[i]] = heap[i]


def _sample_size(rate: float, size: int) -> int:
    return min(size, max(1, int(np.float32(rate) * np.float32(size))))


@kernel
def _sample(features: Longs, weights: Floats, key: int, heap: Longs) -> None:
    """Put a sample of `len(heap)` at the front of `features`: the first of exponential clocks."""
    if len(heap) == len(features):
        return
    size = 0
    for i in range(len(features)):
        feature = features[i]
        clock = uniform(key, feature)
        if len(weights):
            clock = -math.log1p(-clock) / max(weights[feature], _LEAST_WEIGHT)
        size = keep_smallest(heap, size, ranked(clock, feature))
    for i in range(len(heap)):
        features[i] = heap[i] & ITEM_MASK
