"""Explanations of margins: a value for each feature, then the bias. Together they give the margin.

`base_margins` is [n_rows, n_outputs], and joins the model's expected output in the bias.
"""

import numpy as np

from lumenboost._data.features import Features
from lumenboost._inference.linear import write_linear_terms
from lumenboost._inference.packing import PackedTrees, value_index
from lumenboost._inference.prepared import PreparedTrees, prepare
from lumenboost._inference.rows import Rows, check_columns, runs_of_rows, team_for
from lumenboost._inference.shap_kernels import add_shap
from lumenboost._inference.shap_plan import no_pairs
from lumenboost._inference.vectors import stack_array
from lumenboost._inference.walk import ROWS_PER_TASK, step, task_rows, walking_cycles
from lumenboost._model.forest import Forest
from lumenboost._model.linear import LinearModel
from lumenboost._runtime import parallel
from lumenboost._types import Doubles, Floats


def contributions(
    booster: Forest | LinearModel,
    features: Features,
    base_margins: Floats,
    rounds: range,
    n_threads: int,
) -> Floats:
    """Return exact path-dependent TreeSHAP values: [n_rows, n_outputs, n_features + 1]."""
    out = np.zeros((*base_margins.shape, features.n_columns + 1), np.float32)
    out[..., -1] = base_margins
    if isinstance(booster, LinearModel):
        write_linear_terms(booster, features, out, n_threads)
        out[..., -1] += booster.bias
    elif trees := _start(booster, features, rounds, out[..., -1]):
        tables = out.reshape(*base_margins.shape, 1, out.shape[-1])
        add_shap(trees.sets[0], trees.shap_plan, no_pairs(), features, tables, n_threads)
    return out


def interactions(
    booster: Forest | LinearModel,
    features: Features,
    base_margins: Floats,
    rounds: range,
    n_threads: int,
) -> Floats:
    """Return [n_rows, n_outputs, F + 1, F + 1]: symmetric, each row summing to a contribution."""
    if isinstance(booster, LinearModel):
        return _as_diagonals(contributions(booster, features, base_margins, rounds, n_threads))
    size = features.n_columns + 1
    out = np.zeros((*base_margins.shape, size, size), np.float32)
    out[..., -1, -1] = base_margins
    if trees := _start(booster, features, rounds, out[..., -1, -1]):
        add_shap(trees.sets[0], *trees.interaction_plan, features, out, n_threads)
    return out


def approximate_contributions(
    booster: Forest | LinearModel,
    features: Features,
    base_margins: Floats,
    rounds: range,
    n_threads: int,
) -> Floats:
    """Credit each split on a row's own path with the change in the mean of the leaves below."""
    if isinstance(booster, LinearModel):
        return contributions(booster, features, base_margins, rounds, n_threads)
    out = np.zeros((*base_margins.shape, features.n_columns + 1), np.float32)
    out[..., -1] = base_margins
    if trees := _start(booster, features, rounds, out[..., -1]):
        packed, means = trees.packing.packed, trees.covers.means
        cycles = 2 * walking_cycles(len(packed.trees), trees.packing.total_depth)
        team = team_for(cycles * features.n_rows, n_threads)
        for start, n_tasks, rows in runs_of_rows(features, ROWS_PER_TASK, cycles, n_threads):
            _credit_paths(team, n_tasks, packed, means, rows, out[start:])
    return out


def approximate_interactions(
    booster: Forest | LinearModel,
    features: Features,
    base_margins: Floats,
    rounds: range,
    n_threads: int,
) -> Floats:
    """Return the approximate contributions as diagonals: that method sees no interactions."""
    values = approximate_contributions(booster, features, base_margins, rounds, n_threads)
    return _as_diagonals(values)


def _start(forest: Forest, features: Features, rounds: range, bias: Floats) -> PreparedTrees | None:
    """Add the trees' expected output to the bias, and return them if there are any."""
    trees = prepare(forest, rounds)
    if trees is not None:
        check_columns(features, trees.packing.n_features)
        bias[:, : trees.packing.n_outputs] += trees.covers.expected
    return trees


def _as_diagonals(values: Floats) -> Floats:
    diagonal = np.arange(values.shape[-1])
    out = np.zeros((*values.shape, len(diagonal)), np.float32)
    out[..., diagonal, diagonal] = values
    return out


@parallel
def _credit_paths(
    task: int, thread: int, packed: PackedTrees, means: Doubles, rows: Rows, out: Floats
) -> None:
    positions = stack_array(ROWS_PER_TASK, np.uint32)
    row_range = task_rows(task, rows)
    for index in range(len(packed.trees)):
        tree = packed.trees[index]
        for level in range(tree.depth):
            for row in row_range:
                parent = positions[row - row_range.start] if level else tree.root
                child = positions[row - row_range.start] = step(packed, rows, row, parent)
                feature = packed.nodes[parent].feature
                before, after = value_index(tree, parent), value_index(tree, child)
                for column in range(tree.leaf_size):
                    change = means[after + column] - means[before + column]
                    out[row, tree.output + column, feature] += change
