"""Explanations of margins: a value for each feature, then the bias. Together they give the margin.

`base_margins` is [n_rows, n_outputs], and joins the model's expected output in the bias.
"""

from collections.abc import Iterator

import numpy as np

from lumenboost._data.tables.features import Features, slice_rows
from lumenboost._errors import XGBoostError
from lumenboost._inference.leaf_patterns import trace_paths
from lumenboost._inference.linear import sum_linear_terms, write_linear_terms
from lumenboost._inference.margins import PreparedTrees, add_margins, prepare
from lumenboost._inference.rows import check_shapes
from lumenboost._inference.shap_background import Tallies
from lumenboost._inference.shap_interventional import write_interventional
from lumenboost._inference.shap_kernels import write_shap
from lumenboost._inference.walk import credit_paths
from lumenboost._model.forest import Forest
from lumenboost._model.model import LinearModel
from lumenboost._types import Doubles, Floats, Longs

_CELLS_AT_ONCE, _FEWEST_AT_ONCE = 1 << 20, 1 << 10  # of a background, and its rows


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


class Background:
    """A table that rows are compared with, digested for any number of them.

    `weights` sum to 1. `sources` has the user's column for each of the booster's features: those of
    one source are a single player, which is known or unknown as a whole.
    """

    def __init__(
        self,
        booster: Forest | LinearModel,
        features: Features,
        weights: Doubles,
        sources: Longs,
        n_outputs: int,
        rounds: range,
        n_threads: int,
    ) -> None:
        self._booster, self._sources, self._n_threads = booster, sources, n_threads
        self._expected, self._tallies = np.zeros(n_outputs), None
        runs = _in_runs(features, weights)
        if isinstance(booster, LinearModel):
            self._mean_terms = np.sum([sum_linear_terms(booster, *run) for run in runs], axis=0)
            self._expected += booster.bias + self._mean_terms.sum(axis=1)
        elif trees := _explained_trees(booster, features, rounds, self._expected[None]):
            for rows, shares in runs:
                margins = np.zeros((rows.n_rows, n_outputs), np.float32)
                add_margins(booster, rows, margins, rounds, n_threads)
                self._expected += (margins * shares[:, None]).sum(axis=0)
            paths = trace_paths(trees.packed, trees.sets[1], sources)
            self._tallies = Tallies(paths, trees.sets[0], features, weights, n_threads)

    def contributions(self, features: Features, base_margins: Floats) -> Floats:
        """Return exact interventional SHAP values: [n_rows, n_outputs, the user's columns + 1]."""
        check_shapes(features, len(self._sources), base_margins, len(self._expected))
        out = np.zeros((*base_margins.shape, self._sources.max(initial=-1) + 2), np.float32)
        out[..., -1] = base_margins + self._expected
        if isinstance(self._booster, LinearModel):
            write_linear_terms(self._booster, features, out, self._n_threads)
            out[..., :-1] -= self._mean_terms.astype(np.float32)
        elif self._tallies is not None:
            write_interventional(self._tallies, features, out, self._n_threads)
        return out


def _in_runs(features: Features, weights: Doubles) -> Iterator[tuple[Features, Doubles]]:
    step = max(_FEWEST_AT_ONCE, _CELLS_AT_ONCE // (features.n_columns + 1))
    for start in range(0, features.n_rows, step):
        stop = min(start + step, features.n_rows)
        yield slice_rows(features, start, stop), weights[start:stop]


def _start(forest: Forest, features: Features, rounds: range, bias: Floats) -> PreparedTrees | None:
    """Add the trees' expected output to the bias, and return them if there are any."""
    if trees := _explained_trees(forest, features, rounds, bias):
        bias[:, : trees.packed.n_outputs] += trees.covers.expected
    return trees


def _explained_trees(
    forest: Forest, features: Features, rounds: range, margins: np.ndarray
) -> PreparedTrees | None:
    """Every kind of SHAP value gets its trees here, which refuses what it could not explain."""
    if trees := prepare(forest, rounds):
        if trees.linear is not None:
            raise XGBoostError(
                "SHAP values are not available for a model with linear leaves (linear_tree)."
            )
        check_shapes(features, trees.packed.n_features, margins, trees.packed.n_outputs)
    return trees
