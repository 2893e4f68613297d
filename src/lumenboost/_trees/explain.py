"""Answers "why this split?" by doing a node's arithmetic again on the data."""

import operator
from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from lumenboost._data.binning import bin_features
from lumenboost._data.cuts import Cuts
from lumenboost._data.dataset import Dataset
from lumenboost._data.features import DenseFeatures, Features
from lumenboost._data.sorted_columns import sort_columns
from lumenboost._data.transposing import SparseColumns
from lumenboost._errors import XGBoostError
from lumenboost._model.forest import Forest
from lumenboost._model.model import Model
from lumenboost._model.tree import NO_CHILD
from lumenboost._params import Params
from lumenboost._runtime import resolve_threads
from lumenboost._trees.constraints import (
    interaction_groups,
    mark_compatible,
)
from lumenboost._trees.contest import Contest
from lumenboost._trees.exact.directions import BOTH_WAYS, choose_scans, survey_columns, weighed_rows
from lumenboost._trees.explanation import SplitExplanation
from lumenboost._trees.row_sampling import RowSample
from lumenboost._types import Floats, Ints


def round_of(model: Model, tree: int, node: int) -> int:
    """Return the round of a tree, having checked that the node is one of its splits."""
    forest = model.booster
    if not isinstance(forest, Forest):
        raise XGBoostError("explain_split needs trees, and booster='gblinear' has none.")
    if not 0 <= operator.index(tree) < len(forest.trees):
        raise XGBoostError(f"tree={tree} is out of range: the model has {len(forest.trees)}.")
    nodes = forest.trees[tree].nodes
    if not 0 <= operator.index(node) < len(nodes) or nodes[node]["pruned"]:
        raise XGBoostError(f"Tree {tree} has no node {node}.")
    if nodes[node]["left"] == NO_CHILD:
        raise XGBoostError(f"Node {node} of tree {tree} is a leaf, so it has no split to explain.")
    return bisect_right(forest.round_starts, tree) - 1


def explain_split(
    model: Model,
    tree_index: int,
    node: int,
    dataset: Dataset,
    features: Features,
    gradients: Floats,
    hessians: Floats,
    params: Params,
) -> SplitExplanation:
    """Take all outputs' derivatives, [n_outputs, n_rows], at the start of the tree's round."""
    assert isinstance(model.booster, Forest)
    tree, output = model.booster.trees[tree_index], model.booster.tree_outputs[tree_index]
    outputs = slice(output, output + tree.values.shape[1])
    rows = _counted_rows(gradients[outputs], hessians[outputs], dataset, params)
    contest = Contest(model.schema, tree, node, features, rows, params)
    if not contest.total[0, 2]:
        raise XGBoostError(f"No row of the data reaches node {node} of tree {tree_index}.")

    cuts = _cuts(dataset, features, model, rows.hessians, params)
    scans = _scans(dataset, features, params) if cuts is None else [BOTH_WAYS] * model.n_features
    read_column, chosen = _column_reader(features), int(tree.nodes[node]["feature"])
    is_allowed = np.empty(model.n_features, np.bool_)
    path = tree.nodes["feature"][contest.ancestors]
    mark_compatible(interaction_groups(params, model.n_features), path, is_allowed)
    rivals = [
        contest.best_split(feature, *read_column(feature), cuts, scans[feature])
        for feature in np.flatnonzero(is_allowed[: features.n_columns]).tolist()
        if feature != chosen
    ]
    return SplitExplanation(
        tree=tree_index,
        node=node,
        parent=contest.summary(contest.total, contest.own_bounds),
        split=contest.chosen_split(),
        rivals=tuple(sorted(filter(None, rivals), key=lambda split: -split.gain)),
        barred=tuple(map(contest.name, np.flatnonzero(~is_allowed).tolist())),
        gamma=params.min_split_loss,
        stored_gain=float(tree.nodes[node]["gain"]),
    )


def _counted_rows(
    gradients: Floats, hessians: Floats, dataset: Dataset, params: Params
) -> RowSample:
    """Zero the derivatives of the rows that no tree learns from."""
    kept = weighed_rows(dataset.targets)
    if params.tree_method == "exact":
        kept &= hessians[0] >= 0
    return RowSample(gradients * kept, hessians * kept, kept)


def _scans(dataset: Dataset, features: Features, params: Params) -> list[int]:
    columns = sort_columns(features, resolve_threads(params.nthread))
    return choose_scans(survey_columns(columns, weighed_rows(dataset.targets)), params).tolist()


def _cuts(
    dataset: Dataset, features: Features, model: Model, hessians: Floats, params: Params
) -> Cuts | None:
    """Return the bins that the tree method would search, so that rivals have no unfair edge."""
    is_categorical = model.schema.is_categorical[: features.n_columns]
    if params.tree_method == "exact" and not is_categorical.any():
        return None
    if dataset.binned is not None and features is dataset.features:
        return dataset.binned.cuts
    dataset.check_codes()
    weights = dataset.targets.row_weights()
    if params.tree_method == "approx":
        weights = np.maximum(hessians.sum(axis=0), 0)
    n_threads = resolve_threads(params.nthread)
    return bin_features(features, is_categorical, params.max_bin, weights, n_threads).cuts


def _column_reader(features: Features) -> Callable[[int], tuple[Ints, Floats]]:
    """Return a function from a feature to the rows where it is present, and its values there."""
    if isinstance(features, DenseFeatures):

        def read_dense(feature: int) -> tuple[Ints, Floats]:
            values = features.columns(feature, feature + 1)[0]
            rows = np.flatnonzero(~np.isnan(values))
            return rows.astype(np.int32), values[rows]

        return read_dense
    columns = SparseColumns(features, n_threads=1)

    def read_sparse(feature: int) -> tuple[Ints, Floats]:
        entries = slice(*columns.starts[feature : feature + 2])
        return columns.rows[entries], columns.values[entries]

    return read_sparse
