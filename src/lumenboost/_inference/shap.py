"""Explanations of margins: a value for each feature, then the bias. Together they give the margin.

`base_margins` is [n_rows, n_outputs], and joins the model's expected output in the bias.
"""

import numpy as np

from lumenboost._data.tables.features import Features
from lumenboost._inference.linear import write_linear_terms
from lumenboost._inference.margins import PreparedTrees, prepare
from lumenboost._inference.rows import check_shapes
from lumenboost._inference.shap_kernels import write_shap
from lumenboost._inference.walk import credit_paths
from lumenboost._model.forest import Forest
from lumenboost._model.model import LinearModel
from lumenboost._types import Floats


def contributions(
    booster: Forest | LinearModel,
    features: Features,
    base_margins: Floats,
    rounds: range,
    n_threads: int,
    approximate: bool = False,
) -> Floats:
    """Return exact path-dependent TreeSHAP values: [n_rows, n_outputs, n_features + 1].

    `approximate` credits each split on a row's path with the change in the mean of the leaves.
    """
    out = np.zeros((*base_margins.shape, features.n_columns + 1), np.float32)
    out[..., -1] = base_margins
    if isinstance(booster, LinearModel):
        write_linear_terms(booster, features, out, n_threads)
        out[..., -1] += booster.bias
    elif trees := _start(booster, features, rounds, out[..., -1]):
        if approximate:
            credit_paths(trees.packed, trees.covers.means, features, out, n_threads)
        else:
            tables = out.reshape(*base_margins.shape, 1, out.shape[-1])
            write_shap(trees.sets[0], trees.shap_plan, None, features, tables, n_threads)
    return out


def interactions(
    booster: Forest | LinearModel,
    features: Features,
    base_margins: Floats,
    rounds: range,
    n_threads: int,
    approximate: bool = False,
) -> Floats:
    """Return [n_rows, n_outputs, F + 1, F + 1]: symmetric, each row summing to a contribution."""
    size = features.n_columns + 1
    out = np.zeros((*base_margins.shape, size, size), np.float32)
    if approximate or isinstance(booster, LinearModel):  # these see no interactions
        values = contributions(booster, features, base_margins, rounds, n_threads, approximate)
        out[..., np.arange(size), np.arange(size)] = values
        return out
    out[..., -1, -1] = base_margins
    if trees := _start(booster, features, rounds, out[..., -1, -1]):
        write_shap(trees.sets[0], *trees.interaction_plan, features, out, n_threads)
    return out


def _start(forest: Forest, features: Features, rounds: range, bias: Floats) -> PreparedTrees | None:
    """Add the trees' expected output to the bias, and return them if there are any."""
    trees = prepare(forest, rounds)
    if trees is not None:
        check_shapes(features, trees.packed.n_features, bias, trees.packed.n_outputs)
        bias[:, : trees.packed.n_outputs] += trees.covers.expected
    return trees
