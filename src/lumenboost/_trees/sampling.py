"""Which rows a tree learns from, and which features and thresholds its nodes may split on."""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._objectives.elementary import Single, log1p
from lumenboost._params import Params
from lumenboost._runtime import get_team, inline_kernel, kernel, parallel
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.intrinsics import copy_into, float_bits
from lumenboost._runtime.random import derive, uniform
from lumenboost._trees.constraints import mark_compatible
from lumenboost._trees.grower import TreeKey
from lumenboost._trees.heap import ITEM_MASK, keep_smallest, ranked
from lumenboost._types import Flags, Floats, Ints, Longs

_ROW_STREAM, _COLUMN_STREAM = 1, 2  # each use of the seed has a number of its own


# ---- Rows ----------------------------------------------------------------------------------------

_BLOCK = 1 << 14
_HESSIAN_SHARE = 0.1

# Gradient sizes are counted by their leading bits, which finds the threshold to 3% in any order.
DROPPED_BITS = 18
SIZE_CLASSES = 1 << (31 - DROPPED_BITS)


class RowSample(NamedTuple):
    gradients: Floats
    hessians: Floats
    kept: Flags  # empty if every row is


class RowSampler:
    """Leaves out rows of weight zero, and those that `subsample` drops."""

    def __init__(self, targets: Targets, n_threads: int) -> None:
        weights = targets.row_weights()
        all_count = weights is None or weights.all()
        self._counted = np.empty(0, np.bool_) if weights is None or all_count else weights > 0
        self._n_rows, self._n_threads = targets.n_rows, n_threads
        communicator = current_communicator()
        self._first_row = sum(communicator.allgather(targets.n_rows)[: communicator.rank])
        numbers = targets.row_numbers
        self._row_numbers = np.empty(0, np.int64) if numbers is None else numbers

    def sample(
        self, gradients: Floats, hessians: Floats, params: Params, key: TreeKey
    ) -> RowSample:
        if params.subsample == 1:
            return RowSample(gradients, hessians, self._counted)
        stream = key.stream(params.seed, _ROW_STREAM)
        if params.sampling_method == "uniform":
            kept = self._keep_uniformly(stream, params.subsample)
        else:
            threshold = _threshold(self._count_sizes(gradients, hessians), params.subsample)
            gradients, hessians = gradients.copy(), hessians.copy()
            kept = self._keep_by_size(stream, threshold, gradients, hessians)
        if len(self._counted):
            kept &= self._counted
        return RowSample(gradients, hessians, kept)

    def _keep_uniformly(self, key: int, rate: float) -> Flags:
        kept = np.empty(self._n_rows, np.bool_)
        _keep_uniformly(*self._loop(), _Draws(key, self._first_row, self._row_numbers), rate, kept)
        return kept

    def _count_sizes(self, gradients: Floats, hessians: Floats) -> Longs:
        counts = np.zeros((self._n_threads, SIZE_CLASSES), np.int64)
        _count_sizes(*self._loop(), gradients, hessians, counts)
        return counts.sum(axis=0)

    def _keep_by_size(
        self, key: int, threshold: float, gradients: Floats, hessians: Floats
    ) -> Flags:
        sample = RowSample(gradients, hessians, np.empty(self._n_rows, np.bool_))
        draws = _Draws(key, self._first_row, self._row_numbers)
        _keep_by_size(*self._loop(), draws, threshold, sample)
        return sample.kept

    def _loop(self) -> tuple[Longs, int]:
        return get_team(self._n_threads), -(-self._n_rows // _BLOCK)


class _Draws(NamedTuple):
    key: int
    first_row: int  # among the rows of all workers
    row_numbers: Longs  # empty, unless this worker's rows are scattered among the others'


@inline_kernel
def _draw(draws: _Draws, row: int) -> float:
    number = draws.row_numbers[row] if len(draws.row_numbers) else draws.first_row + row
    return uniform(draws.key, number)


@parallel
def _keep_uniformly(block: int, _: int, draws: _Draws, rate: float, kept_out: Flags) -> None:
    kept, first_row = kept_out[block * _BLOCK : (block + 1) * _BLOCK], block * _BLOCK
    for i in range(len(kept)):
        kept[i] = _draw(draws, first_row + i) < rate


@inline_kernel
def squared_size(gradient: Single, hessian: Single) -> float:
    g, h = np.float64(gradient), np.float64(hessian)
    return g * g + _HESSIAN_SHARE * h * h


@kernel
def _gradient_size(gradients: Floats, hessians: Floats, row: int) -> float:
    total = 0.0
    for output in range(len(gradients)):
        total += squared_size(gradients[output, row], hessians[output, row])
    return math.sqrt(total)


@parallel
def _count_sizes(
    block: int, thread: int, gradients: Floats, hessians: Floats, counts: Longs
) -> None:
    for row in range(block * _BLOCK, min((block + 1) * _BLOCK, gradients.shape[1])):
        size = np.float32(_gradient_size(gradients, hessians, row))
        counts[thread, float_bits(size) >> DROPPED_BITS] += 1


def _threshold(counts: Longs, rate: float) -> float:
    """Return u such that keeping each row with chance min(1, size / u) keeps a share `rate`."""
    current_communicator().allreduce(counts, "sum")
    wanted = math.floor(counts.sum() * rate)
    classes = np.flatnonzero(counts[1:]) + 1
    if wanted == 0 or len(classes) == 0:
        return math.inf
    middles = ((2 * classes + 1) << (DROPPED_BITS - 1)).astype(np.int32).view(np.float32)
    sizes, counts = np.fmin(middles, np.finfo(np.float32).max).astype(np.float64), counts[classes]
    # If the rows above a class are kept for sure, the others share the places that remain.
    places = wanted - (counts.sum() - np.cumsum(counts))
    thresholds = np.cumsum(sizes * counts)[places > 0] / places[places > 0]
    return float(thresholds.min())


@parallel
def _keep_by_size(block: int, _: int, draws: _Draws, threshold: float, sample: RowSample) -> None:
    """Keep rows by their chances, and divide by those, so that every sum stays unbiased."""
    gradients, hessians, kept = sample
    for row in range(block * _BLOCK, min((block + 1) * _BLOCK, len(kept))):
        chance = min(1.0, _gradient_size(gradients, hessians, row) / threshold)
        kept[row] = _draw(draws, row) < chance
        if kept[row]:
            for output in range(len(gradients)):
                gradients[output, row] /= chance
                hessians[output, row] /= chance


# ---- Columns: a tree, a level and a node each sample from the one before -------------------------

ROOT_KEY = 0  # a child's key is derive(parent's key, 0 or 1), whatever order nodes are grown in

_BY_TREE, _BY_LEVEL, _BY_NODE, _THRESHOLDS = range(4)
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
    return key.stream(params.seed, _COLUMN_STREAM)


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


@kernel
def draw_threshold(stream: int, node_key: int, feature: int) -> float:
    """Return where `extra_trees` cuts a feature in a node: a share of the way, in [0, 1)."""
    return uniform(derive(derive(stream, _THRESHOLDS), node_key), feature)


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
            clock = -log1p(-clock) / max(weights[feature], _LEAST_WEIGHT)
        size = keep_smallest(heap, size, ranked(clock, feature))
    for i in range(len(heap)):
        features[i] = heap[i] & ITEM_MASK
