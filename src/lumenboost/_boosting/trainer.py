"""One boosting round, of each kind: growing trees, revising trees, or a linear step.

A round changes the model only in its last statement, so that a broken one leaves no trace.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lumenboost._boosting.dart import draw_dropout
from lumenboost._boosting.derivatives import Derivatives, Differentiate
from lumenboost._boosting.margins import Margins
from lumenboost._boosting.task import Task
from lumenboost._data.dataset import Dataset
from lumenboost._data.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._model.forest import Forest
from lumenboost._model.linear import LinearModel
from lumenboost._model.model import Model
from lumenboost._model.tree import Tree
from lumenboost._params import Params
from lumenboost._runtime.communicator import current_communicator
from lumenboost._trees.grower import Grower, TreeKey
from lumenboost._types import Floats

if TYPE_CHECKING:
    from lumenboost._boosting.linear import LinearUpdater


class Trainer:
    """Holds what rounds on one data set share: its margins, the buffers and the grower."""

    def __init__(self, dataset: Dataset, margins: Margins, model: Model, task: Task) -> None:
        if not sum(current_communicator().allgather(dataset.n_rows)):
            raise XGBoostError("The training data has no rows.")
        if dataset.paging is not None:
            _refuse_whole_columns(task.params)
        self._source, self._targets, self._margins = dataset, dataset.targets, margins
        self._dataset = _as_the_model_reads(dataset, model.schema)
        self._model = model
        self._preparation = _preparation(task.params)
        self._growers: dict[int, Grower] = {}  # by leaf size
        self._checked_for: Task | None = None
        if task.params.eval_metric:
            _ = task.metrics  # a misspelt name is an error even if nothing is evaluated
        self.adopt(task)

    def serves(self, dataset: Dataset, margins: Margins, model: Model, task: Task) -> bool:
        return (
            self._source is dataset
            and self._targets is dataset.targets
            and self._margins is margins
            and self._model is model
            and (self.task is task or self._preparation == _preparation(task.params))
        )

    def adopt(self, task: Task) -> None:
        """Use these settings from the next round on."""
        self._params = task.params.for_features(self._model.schema.names, self._model.n_features)
        self.task = task

    def check_targets(self) -> None:
        """Refuse targets that the built-in objective cannot train this model on."""
        objective, n_outputs = self.task.objective, self._model.n_outputs
        if self._checked_for is not None and self._checked_for.objective is objective:
            return
        objective.check(self._targets)
        if objective.n_outputs(self._targets) != n_outputs:
            raise XGBoostError(
                f"The model has {n_outputs} output(s), but objective={objective.name!r} gives "
                f"{objective.n_outputs(self._targets)} with these labels and parameters."
            )
        self._checked_for = self.task

    def built_in_derivatives(self, margins: Floats) -> Derivatives:
        task, buffers = self.task, self._buffers
        round, (gradients, hessians, _) = self._model.booster.n_rounds, buffers
        task.objective.gradients(margins, self._targets, round, gradients, hessians, task.n_threads)
        return buffers

    def grow(self, forest: Forest, differentiate: Differentiate) -> None:
        """Add a round of new trees."""
        task, params, cache = self.task, self._params, self._margins
        dropout = draw_dropout(forest, params) if params.uses_dart else None
        if dropout is None:
            margins = cache.of(forest, task.intercepts, task.n_threads)
        else:
            weights = dropout.remaining_weights
            margins = cache.reweighted(forest, weights, task.intercepts, task.n_threads)
        derivatives = differentiate(margins)
        # Growers add their leaves to the margins. Where those leaves are not final, the cache
        # is left alone, and catches up from the finished trees.
        leaves_are_final = not (dropout or derivatives.summary or "refresh" in params.updater)
        if leaves_are_final:
            cache.unsettle()
        else:
            margins = margins.copy()
        trees, outputs = self._grow_trees(derivatives, margins, forest.n_rounds)
        forest, weight = dropout.rebalanced(params) if dropout else (forest, 1.0)
        forest.num_parallel_tree = params.num_parallel_tree
        self._commit(forest, trees, outputs, [weight] * len(trees) if params.uses_dart else None)
        if leaves_are_final:
            cache.settle(forest)

    def revise(self, forest: Forest, original: Forest, differentiate: Differentiate) -> None:
        """Refresh or prune the next round of `original`, and add it to `forest`."""
        if forest.n_rounds >= original.n_rounds:
            raise XGBoostError(
                f"process_type='update' revises existing rounds, and the model has only "
                f"{original.n_rounds}. Ask for fewer, or pass a trained model as xgb_model."
            )
        task = self.task
        gradients, hessians, _ = differentiate(
            self._margins.of(forest, task.intercepts, task.n_threads)
        )
        old = original.sliced([forest.n_rounds])
        trees = []
        for tree, output in zip(old.trees, old.tree_outputs, strict=True):
            rows = slice(output, output + tree.values.shape[1])
            trees.append(self._edited(tree, gradients[rows], hessians[rows], self._params))
        self._commit(forest, trees, old.tree_outputs, old.tree_weights)

    def descend(self, linear: LinearModel, differentiate: Differentiate) -> None:
        """Take one step of the linear booster."""
        task, params = self.task, self._params
        gradients, hessians, _ = differentiate(
            self._margins.of(linear, task.intercepts, task.n_threads)
        )
        stepped = linear.copy()
        self._linear_updater.update(stepped, gradients, hessians, linear.n_rounds, params)
        if params.tolerance and _largest_move(linear, stepped) <= params.tolerance:
            stepped = linear
        self._model.booster = replace(stepped, n_rounds=linear.n_rounds + 1)

    def _grow_trees(
        self, derivatives: Derivatives, margins: Floats, round: int
    ) -> tuple[list[Tree], list[int]]:
        params, (gradients, hessians, summary) = self._params, derivatives
        leaf_size = len(margins) if params.multi_strategy == "multi_output_tree" else 1
        if summary is not None and leaf_size != len(margins):
            raise XGBoostError("split_grad needs multi_strategy='multi_output_tree'.")
        is_plain = summary is None and "refresh" not in params.updater
        if is_plain and params.num_parallel_tree == 1 and leaf_size < len(margins):
            keys = [TreeKey(round, output) for output in range(len(margins))]
            grown = self._grower(1).grow_each(gradients, hessians, margins, keys, params)
            return grown, list(range(len(grown)))
        trees: list[Tree] = []
        outputs: list[int] = []
        for output in range(0, len(margins), leaf_size):
            rows = slice(output, output + leaf_size)
            g, h = gradients[rows], hessians[rows]
            for _ in range(params.num_parallel_tree):
                key = TreeKey(round, len(trees))
                if summary is None:
                    tree = self._grower(leaf_size).grow(g, h, margins[rows], key, params)
                else:
                    tree = self._grow_from_summary(summary, g, h, key)
                if "refresh" in params.updater:
                    tree = self._edited(tree, g, h, params)
                trees.append(tree)
                outputs.append(output)
        return trees, outputs

    def _grow_from_summary(
        self, summary: Derivatives, gradients: Floats, hessians: Floats, key: TreeKey
    ) -> Tree:
        """Choose the splits from a few outputs, then fit the leaves to all of them."""
        if self._params.monotone_constraints:
            raise XGBoostError("split_grad cannot be used with monotone_constraints.")
        grower, unused = self._grower(len(summary.gradients)), np.zeros_like(summary.gradients)
        tree = grower.grow(summary.gradients, summary.hessians, unused, key, self._params)
        blank = np.zeros((len(tree.nodes), len(gradients)), np.float32)
        widened = tree._replace(values=blank, base_weights=blank.copy())
        refreshing = self._params.merged({"updater": "refresh", "refresh_leaf": True})
        return self._edited(widened, gradients, hessians, refreshing)

    def _edited(self, tree: Tree, gradients: Floats, hessians: Floats, params: Params) -> Tree:
        from lumenboost._boosting.refresh import update_tree

        features = self._margins.features
        return update_tree(tree, features, gradients, hessians, params, self.task.n_threads)

    def _commit(
        self, forest: Forest, trees: list[Tree], outputs: list[int], weights: list[float] | None
    ) -> None:
        before, n_rounds = self._model.booster, forest.n_rounds
        for tree in trees:
            if not np.isfinite(tree.values).all():
                raise XGBoostError(
                    f"Round {n_rounds} has a leaf too large for float32. Lower learning_rate, "
                    "raise reg_lambda, or set max_delta_step."
                )
        try:
            forest.add_round(trees, outputs, weights)
            self._model.booster = forest
        except BaseException:  # an interrupt can fall between the appends
            self._model.booster = forest.sliced(range(n_rounds)) if forest is before else before
            raise

    def _grower(self, leaf_size: int) -> Grower:
        if leaf_size not in self._growers:
            self._growers[leaf_size] = _make_grower(self._dataset, self._params, leaf_size)
        return self._growers[leaf_size]

    @cached_property
    def _buffers(self) -> Derivatives:
        shape = (self._model.n_outputs, self._dataset.n_rows)
        return Derivatives(np.empty(shape, np.float32), np.empty(shape, np.float32))

    @cached_property
    def _linear_updater(self) -> LinearUpdater:
        from lumenboost._boosting.linear import LinearUpdater

        return LinearUpdater(self._dataset, self._params)


def _preparation(params: Params) -> tuple[object, ...]:
    """The parameters that growers read only when they are made."""
    return params.tree_method, params.max_bin, params.nthread


def _refuse_whole_columns(params: Params) -> None:
    for name, value in (("booster", "gblinear"), ("tree_method", "exact")):
        if getattr(params, name) == value:
            raise XGBoostError(f"{name}={value!r} cannot be trained from external memory.")


def _make_grower(dataset: Dataset, params: Params, leaf_size: int) -> Grower:
    if params.tree_method == "exact":
        from lumenboost._trees.exact import ExactGrower

        return ExactGrower(dataset, params)
    from lumenboost._trees.hist import HistGrower

    return HistGrower(dataset, params, leaf_size)


def _as_the_model_reads(dataset: Dataset, schema: Schema) -> Dataset:
    """Return the data with the model's column order, feature types and category codes."""
    aligned = dataset.aligned_with(schema)
    if not np.array_equal(aligned.schema.is_categorical, schema.is_categorical):
        aligned = replace(aligned)
        aligned.set_schema(schema)
    aligned.check_codes()
    return aligned


def _largest_move(before: LinearModel, after: LinearModel) -> float:
    moves = np.append(after.weights - before.weights, after.bias - before.bias)
    return float(np.abs(moves).max())
