"""Margins and leaf ids.

A margin is its base plus one float32 leaf from each tree, added in order. Walking and slicing both
keep to that, so the choice between them, the threads and the size of a batch change no bit.
"""

from collections.abc import Sequence

import numpy as np

from lumenboost._data.features import Features, SparseFeatures
from lumenboost._inference.linear import add_linear_margins
from lumenboost._inference.packing import Packing, pack_trees
from lumenboost._inference.prepared import PreparedTrees, prepare
from lumenboost._inference.row_sets import BLOCK_ROWS
from lumenboost._inference.rows import check_columns, runs_of_rows, team_for
from lumenboost._inference.slicing import MAX_LEAVES, add_sliced, slicing_cycles
from lumenboost._inference.walk import ROWS_PER_TASK, add_leaves, walking_cycles, write_leaf_ids
from lumenboost._model.forest import Forest
from lumenboost._model.linear import LinearModel
from lumenboost._model.tree import Tree
from lumenboost._types import Floats, Ints

_FEWEST_ROWS_TO_SLICE = 32
_CYCLES_TO_INDEX = 250  # for each node
_CYCLES_TO_START_SLICING = 30_000_000  # small jobs never compile or load its kernels


def add_margins(
    booster: Forest | LinearModel,
    features: Features,
    margins: Floats,
    rounds: range,
    n_threads: int,
) -> None:
    """Add some rounds to margins of shape [n_rows, n_outputs]. A linear model is added whole."""
    if isinstance(booster, LinearModel):
        add_linear_margins(booster, features, margins, n_threads)
        return
    trees = prepare(booster, rounds)
    if trees is None:
        return
    check_columns(features, trees.packing.n_features)
    if features.n_rows >= _FEWEST_ROWS_TO_SLICE and (cycles := _price_slicing(trees, features)):
        add_sliced(trees.sliced, features, margins, cycles, n_threads)
    else:
        _walk(trees.packing, features, margins, margins.shape[1], 1, n_threads)


def add_trees(
    trees: Sequence[Tree],
    outputs: Sequence[int],
    weights: Sequence[float] | None,
    features: Features,
    margins: Floats,
    n_threads: int,
) -> None:
    """Add a few trees to margins of shape [n_outputs, n_rows], as training keeps them."""
    if len(trees):
        _walk(pack_trees(trees, outputs, weights), features, margins, 1, features.n_rows, n_threads)


def leaf_indices(trees: Sequence[Tree], features: Features, n_threads: int) -> Ints:
    """Return the id of the leaf that each row reaches in each tree: [n_rows, n_trees]."""
    ids = np.empty((features.n_rows, len(trees)), np.int32)
    if len(trees):
        packing = pack_trees(trees, [0] * len(trees), None)
        check_columns(features, packing.n_features)
        cycles = walking_cycles(len(trees), packing.total_depth)
        team = team_for(cycles * features.n_rows, n_threads)
        for start, n_tasks, rows in runs_of_rows(features, ROWS_PER_TASK, cycles, n_threads):
            write_leaf_ids(team, n_tasks, packing.packed, packing.node_ids, rows, ids[start:])
    return ids


def _price_slicing(trees: PreparedTrees, features: Features) -> float | None:
    """Return the cycles that slicing takes for a row, or None where walking is better."""
    packed = trees.packing.packed
    walking = walking_cycles(len(packed.trees), trees.packing.total_depth) * features.n_rows
    # Rent or buy: walk until that has cost as much as preparing to slice would.
    trees.cycles_walked += walking
    if trees.cycles_walked < max(_CYCLES_TO_START_SLICING, _CYCLES_TO_INDEX * len(packed.nodes)):
        return None
    n_splits = (packed.trees["stop"] - packed.trees["root"]) // 2
    if n_splits.max() >= MAX_LEAVES:
        return None
    index = trees.sets[0]
    values_per_row = 0 if isinstance(features, SparseFeatures) else len(index.features)
    cycles = slicing_cycles(index, len(packed.trees), n_splits.sum(), values_per_row)
    return cycles if cycles * max(features.n_rows, BLOCK_ROWS) < walking else None


def _walk(
    packing: Packing,
    features: Features,
    margins: Floats,
    row_stride: int,
    output_stride: int,
    n_threads: int,
) -> None:
    check_columns(features, packing.n_features)
    packed, flat = packing.packed, margins.reshape(-1)
    cycles = walking_cycles(len(packed.trees), packing.total_depth)
    team = team_for(cycles * features.n_rows, n_threads)
    for start, n_tasks, rows in runs_of_rows(features, ROWS_PER_TASK, cycles, n_threads):
        add_leaves(team, n_tasks, packed, rows, flat, start, row_stride, output_stride)
