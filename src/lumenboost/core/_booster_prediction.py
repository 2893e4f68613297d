"""Booster's methods for prediction. Any number of threads may call them at once."""

import operator
from typing import Any

import numpy as np

from lumenboost._boosting import traps
from lumenboost._boosting.margins import starting_margins
from lumenboost._boosting.task import Task
from lumenboost._data.adapters import adapt, check_bare_numbers
from lumenboost._data.features import Features, SparseFeatures
from lumenboost._data.fields import read_base_margin
from lumenboost._errors import XGBoostError
from lumenboost._inference.predict import add_margins, leaf_indices, single_row_margins
from lumenboost._keywords import tolerates_positional
from lumenboost._model.forest import Forest
from lumenboost._model.linear import LinearModel
from lumenboost._model.model import Model
from lumenboost._types import Floats
from lumenboost.core._booster_base import BoosterBase
from lumenboost.core._matrix import DMatrix
from lumenboost.core._matrix_arguments import read_missing

_ALL_ROUNDS = (0, 0)


class BoosterPrediction(BoosterBase):
    @tolerates_positional
    def predict(
        self,
        data: DMatrix,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = _ALL_ROUNDS,
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Return float32 predictions: [rows], or [rows, outputs] if there are several outputs.

        Parameters
        ----------
        data
            The rows to predict for. Use `inplace_predict` for an array or a dataframe.
        output_margin
            Return margins, before the objective turns them into probabilities or the like.
        pred_leaf
            Return the id of the leaf that each row reaches in each tree: [rows, trees].
        pred_contribs
            Return SHAP values, [rows, features + 1], which sum to the margin. The last column is
            the expected margin. Several outputs add an axis after the rows.
        approx_contribs
            Estimate those by crediting each split on a row's path with its change in the mean.
        pred_interactions
            Return SHAP interaction values: [rows, features + 1, features + 1].
        validate_features
            Match columns to the model's by name. If False, they are taken in order.
        training
            Leave out the trees that DART will drop in the next round.
        iteration_range
            Use only the rounds in [start, stop). A stop of 0 means the last round, even after
            early stopping: pass `(0, best_iteration + 1)` for the best model.
        strict_shape
            Keep every axis, even of length 1. Leaves are then [rows, rounds, outputs, parallel
            trees].
        """
        if not isinstance(data, DMatrix):
            raise TypeError(
                f"data must be a DMatrix, not {type(data).__name__}. "
                "inplace_predict takes arrays and dataframes."
            )
        if sum(map(bool, (output_margin, pred_leaf, pred_contribs, pred_interactions))) > 1:
            raise ValueError(
                "Choose one of output_margin, pred_leaf, pred_contribs and pred_interactions."
            )
        learner = self._learner  # read once, as another thread may load a new model meanwhile
        task, model, dataset = learner.configure(), learner.model, data._dataset
        booster = model.booster
        rounds = _rounds_in(iteration_range, booster)
        features = dataset.features_for(model.schema, bool(validate_features))
        base_margin = dataset.targets.base_margin
        if task.params.verbosity:
            traps.warn_of_sparsity(model, features, dataset.was_sparse, dataset.missing)
            if base_margin is None and not pred_leaf:
                traps.warn_of_absent_base_margin(model)
        if rounds.start and (pred_leaf or pred_contribs or pred_interactions):
            raise XGBoostError(
                "iteration_range must start at 0 for leaves and SHAP values. "
                "Slice the booster to look at later rounds alone."
            )
        if pred_leaf:
            return _leaves(model, features, rounds, task.n_threads, strict_shape)
        margins = starting_margins(base_margin, task.intercepts, features.n_rows)
        if pred_contribs or pred_interactions:
            explain = _explainer(pred_interactions, approx_contribs)
            values = explain(booster, features, margins, rounds, task.n_threads)
            return values if strict_shape or model.n_outputs > 1 else values[:, 0]
        if training and task.params.uses_dart and isinstance(booster, Forest):
            booster = _with_dropout(booster, task)
        elif len(rounds) == booster.n_rounds and validate_features:
            # A hand-written loop, or a callback, predicts for the same data after every round.
            cached = learner.cached_margins_by_row(dataset)
            if cached is not None:
                return as_predictions(cached, task, output_margin, strict_shape)
        add_margins(booster, features, margins, rounds, task.n_threads)
        return as_predictions(margins, task, output_margin, strict_shape)

    @tolerates_positional
    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: tuple[int, int] = _ALL_ROUNDS,
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Predict straight from an array, a sparse matrix or a dataframe, with no DMatrix.

        `predict_type` is "value" or "margin". `missing` and `base_margin` are as for DMatrix, and
        the other arguments as for `predict`.
        """
        if predict_type not in ("value", "margin"):
            raise ValueError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        learner = self._learner
        task, model = learner.configure(), learner.model
        booster, n_threads = model.booster, task.n_threads
        all_rounds = type(iteration_range) is tuple and iteration_range == _ALL_ROUNDS
        is_plain = all_rounds and missing != missing and base_margin is None
        if is_plain and (row_margins := _margins_of_one_row(model, data, task)) is not None:
            return as_predictions(row_margins, task, predict_type == "margin", strict_shape)
        missing = read_missing(missing)
        features, _ = adapt(data, missing, model.schema, validate_features, n_threads)
        if base_margin is not None:
            base_margin = read_base_margin(base_margin, features.n_rows)
        if task.params.verbosity:
            traps.warn_of_sparsity(model, features, isinstance(features, SparseFeatures), missing)
            if base_margin is None:
                traps.warn_of_absent_base_margin(model)
        margins = starting_margins(base_margin, task.intercepts, features.n_rows)
        add_margins(booster, features, margins, _rounds_in(iteration_range, booster), n_threads)
        return as_predictions(margins, task, predict_type == "margin", strict_shape)


def as_predictions(margins: Floats, task: Task, output_margin: bool, strict_shape: bool) -> Floats:
    """Turn [n_rows, n_outputs] margins, which may be overwritten, into what the user asked for."""
    values = margins if output_margin else task.objective.transform(margins, task.n_threads)
    return values if strict_shape or values.shape[1] > 1 else values.ravel()


def _margins_of_one_row(model: Model, data: Any, task: Task) -> Floats | None:
    """The short way for a single NumPy row. None if anything needs converting or checking."""
    forest, schema = model.booster, model.schema
    if type(data) is not np.ndarray or data.shape != (1, schema.n_features):
        return None
    if type(forest) is not Forest or schema.clocks or traps.may_catch_a_bare_array(model):
        return None
    if schema.renumbered:
        check_bare_numbers(schema)
    return single_row_margins(forest, data, task.intercepts[None])


def _with_dropout(forest: Forest, task: Task) -> Forest:
    from lumenboost._boosting.dart import draw_dropout

    if dropout := draw_dropout(forest, task.params):
        forest = forest.copy()
        forest.set_tree_weights(dropout.remaining_weights.tolist())
    return forest


def _rounds_in(iteration_range: tuple[int, int], booster: Forest | LinearModel) -> range:
    n_rounds = booster.n_rounds
    if iteration_range is _ALL_ROUNDS:
        return range(n_rounds)
    try:
        start, stop = map(operator.index, iteration_range)
    except (TypeError, ValueError):
        raise TypeError(f"iteration_range must be two integers, not {iteration_range!r}.") from None
    if isinstance(booster, LinearModel):
        if start:
            raise XGBoostError("iteration_range must start at 0: gblinear keeps no earlier rounds.")
        return range(n_rounds)
    stop = stop or n_rounds
    if not 0 <= start <= stop <= n_rounds:
        raise XGBoostError(
            f"iteration_range={tuple(iteration_range)} is not a range within the model's "
            f"{n_rounds} rounds."
        )
    return range(start, stop)


def _leaves(
    model: Model, features: Features, rounds: range, n_threads: int, strict_shape: bool
) -> Floats:
    forest = model.booster
    if not isinstance(forest, Forest):
        raise XGBoostError("pred_leaf needs trees, and a gblinear model has none.")
    trees = forest.trees[: forest.round_starts[rounds.stop]]
    leaves = leaf_indices(trees, features, n_threads).astype(np.float32)
    if not strict_shape:
        return leaves.ravel() if len(trees) == 1 else leaves
    shape = (len(rounds), model.n_outputs, forest.num_parallel_tree)
    if (np.diff(forest.round_starts[: rounds.stop + 1]) != shape[1] * shape[2]).any():
        raise XGBoostError(
            "pred_leaf with strict_shape needs the same number of trees for every output and "
            "round, which vector leaves and a changed num_parallel_tree do not give."
        )
    return leaves.reshape(len(leaves), *shape)


def _explainer(interactions: bool, approximate: bool) -> Any:
    from lumenboost._inference import shap

    if interactions:
        return shap.approximate_interactions if approximate else shap.interactions
    return shap.approximate_contributions if approximate else shap.contributions
