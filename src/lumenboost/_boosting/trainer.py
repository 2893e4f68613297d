"""One boosting round on one data set: the derivatives, and then trees or a linear step."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._errors import XGBoostError
from lumenboost._inference.margins import leaf_indices
from lumenboost._model.forest import Round
from lumenboost._model.model import LinearModel
from lumenboost._model.tree import Tree
from lumenboost._objectives import Objective
from lumenboost._params import Params
from lumenboost._runtime import resolve_threads
from lumenboost._runtime.communicator import current_communicator
from lumenboost._trees.grower import Grower, TreeKey
from lumenboost._types import Floats

if TYPE_CHECKING:
    from lumenboost._boosting.linear import LinearUpdater
    from lumenboost._trees.linear_leaves import LeafFitter


class Derivatives(NamedTuple):
    gradients: Floats  # [n_outputs, n_rows]
    hessians: Floats
    # Fewer outputs that stand in for these while splits are chosen.
    summary: Derivatives | None = None
    # For each output, if the derivatives are in the margin divided by a unit.
    units: Floats | None = None


# Turns [n_outputs, n_rows] margins, which it leaves alone, into their derivatives.
Differentiate: TypeAlias = Callable[[Floats], Derivatives]


class Trainer:
    """Holds what the rounds on one data set share: the buffers and the growers."""

    def __init__(self, dataset: Dataset, params: Params) -> None:
        if not sum(current_communicator().allgather(dataset.n_rows)):
            raise XGBoostError("The training data has no rows.")
        for name, value in (("booster", "gblinear"), ("tree_method", "exact")):
            if dataset.paging is not None and getattr(params, name) == value:
                raise XGBoostError(f"{name}={value!r} cannot be trained from external memory.")
        self._dataset, self._targets, self._params = dataset, dataset.targets, params
        self._preparation = _preparation(params)
        self._growers: dict[int, Grower] = {}  # by leaf size
        self._buffers: Derivatives | None = None
        self._fitter: LeafFitter | None = None

    def serves(self, params: Params) -> bool:
        return self._preparation == _preparation(params)

    def derivatives(
        self, objective: Objective, margins: Floats, round: int, n_threads: int
    ) -> Derivatives:
        """Return a built-in objective's derivatives, in buffers that the next call overwrites."""
        if (buffers := self._buffers) is None:
            buffers = self._buffers = Derivatives(np.empty_like(margins), np.empty_like(margins))
        gradients, hessians, *_ = buffers
        units = objective.gradients(margins, self._targets, round, gradients, hessians, n_threads)
        return buffers if units is None else buffers._replace(units=units)

    def grow(
        self, derivatives: Derivatives, margins_out: Floats, round: int, params: Params
    ) -> Round:
        """Grow a round's trees. Their leaves, as first grown, are added to the margins."""
        (gradients, hessians, summary, units), n_outputs = derivatives, len(margins_out)
        if units is not None:
            return self._grow_in_units(derivatives, units, margins_out, round, params)
        leaf_size = n_outputs if params.multi_strategy == "multi_output_tree" else 1
        if summary is not None and leaf_size != n_outputs:
            raise XGBoostError("split_grad needs multi_strategy='multi_output_tree'.")
        is_plain = summary is None and "refresh" not in params.updater and not params.linear_tree
        if is_plain and params.num_parallel_tree == 1 and leaf_size < n_outputs:
            keys = [TreeKey(round, output) for output in range(n_outputs)]
            grown = self._grower(1, params).grow_each(
                gradients, hessians, margins_out, keys, params
            )
            return _checked(Round(grown, range(n_outputs)), round)
        trees: list[Tree] = []
        outputs: list[int] = []
        for output in range(0, n_outputs, leaf_size):
            rows = slice(output, output + leaf_size)
            own = Derivatives(gradients[rows], hessians[rows], summary)
            for _ in range(params.num_parallel_tree):
                key = TreeKey(round, len(trees))
                trees.append(self._grow_one(own, margins_out[rows], key, params))
                outputs.append(output)
        return _checked(Round(trees, outputs), round)

    def adds_final_leaves(self, derivatives: Derivatives, params: Params) -> bool:
        """Tell whether `grow` adds to the margins just what its trees will predict."""
        if derivatives.units is not None and (params.num_parallel_tree > 1 or params.linear_tree):
            return False  # a sum times the unit rounds otherwise than its terms do
        return derivatives.summary is None and "refresh" not in params.updater

    def revise(self, old: Round, derivatives: Derivatives, round: int, params: Params) -> Round:
        """Refresh or prune a round's trees."""
        (gradients, hessians, _, units), trees = derivatives, []
        for tree, output in zip(*old, strict=True):
            rows = slice(output, output + tree.values.shape[1])
            unit = 1.0 if units is None else units[rows]
            trees.append(self._edited(tree, gradients[rows], hessians[rows], params, unit))
        return _checked(Round(trees, old.outputs), round)

    def descend(self, linear: LinearModel, derivatives: Derivatives, params: Params) -> LinearModel:
        """Take one step of the linear booster."""
        (gradients, hessians, *_), round = derivatives, linear.n_rounds
        stepped = LinearModel(linear.weights.copy(), linear.bias.copy(), round + 1)
        self._linear_updater.update(stepped, gradients, hessians, round, params)
        if params.tolerance:
            moves = np.append(stepped.weights - linear.weights, stepped.bias - linear.bias)
            if float(np.abs(moves).max()) <= params.tolerance:
                return LinearModel(linear.weights, linear.bias, round + 1)
        return stepped

    def _grow_one(
        self, derivatives: Derivatives, margins_out: Floats, key: TreeKey, params: Params
    ) -> Tree:
        (g, h, summary, _), leaves = derivatives, None
        if summary is not None:
            tree = self._grow_from_summary(summary, g, h, key, params)
        elif params.linear_tree:
            tree, leaves = self._grower(len(g), params).grow_with_leaves(g, h, key, params)
        else:
            tree = self._grower(len(g), params).grow(g, h, margins_out, key, params)
        if "refresh" in params.updater:
            tree, leaves = self._edited(tree, g, h, params), None
        if not params.linear_tree:
            return tree
        if leaves is None:
            n_threads = resolve_threads(params.nthread)
            leaves = leaf_indices([tree], self._dataset.features, n_threads).ravel()
        return self._leaf_fitter().fit(tree, leaves, (g, h), margins_out, key, params)

    def _grow_in_units(
        self,
        derivatives: Derivatives,
        units: Floats,
        margins_out: Floats,
        round: int,
        params: Params,
    ) -> Round:
        """Grow trees for the margins divided by `units`, and then multiply their leaves back."""
        steps = np.zeros_like(margins_out)
        grown = self.grow(derivatives._replace(units=None), steps, round, params)
        for tree, output in zip(*grown, strict=True):
            unit = units[output : output + tree.values.shape[1]]
            tree.values[:] *= unit
            tree.base_weights[:] *= unit
            if len(tree.terms):
                tree.terms["slope"] *= unit[tree.terms["output"]]
        steps *= units[:, None]
        margins_out += steps
        return _checked(grown, round)

    def _grow_from_summary(
        self,
        summary: Derivatives,
        gradients: Floats,
        hessians: Floats,
        key: TreeKey,
        params: Params,
    ) -> Tree:
        """Choose the splits from a few outputs, then fit the leaves to all of them."""
        if params.monotone_constraints:
            raise XGBoostError("split_grad cannot be used with monotone_constraints.")
        grower = self._grower(len(summary.gradients), params)
        unused = np.zeros_like(summary.gradients)
        tree = grower.grow(summary.gradients, summary.hessians, unused, key, params)
        blank = np.zeros((len(tree.nodes), len(gradients)), np.float32)
        widened = tree._replace(values=blank, base_weights=blank.copy())
        refreshing = params.merged({"updater": "refresh", "refresh_leaf": True})
        return self._edited(widened, gradients, hessians, refreshing)

    def _edited(
        self,
        tree: Tree,
        gradients: Floats,
        hessians: Floats,
        params: Params,
        unit: Floats | float = 1.0,
    ) -> Tree:
        from lumenboost._boosting.refresh import update_tree

        features, n_threads = self._dataset.features, resolve_threads(params.nthread)
        return update_tree(tree, features, gradients, hessians, params, n_threads, unit)

    def _grower(self, leaf_size: int, params: Params) -> Grower:
        if leaf_size not in self._growers:
            self._growers[leaf_size] = self._new_grower(leaf_size, params)
        return self._growers[leaf_size]

    def _new_grower(self, leaf_size: int, params: Params) -> Grower:
        if params.tree_method == "exact":
            from lumenboost._trees.exact import ExactGrower

            return ExactGrower(self._dataset, params)
        from lumenboost._trees.hist import HistGrower

        return HistGrower(self._dataset, params, leaf_size)

    def _leaf_fitter(self) -> LeafFitter:
        # No cached_property: on Python 3.11 its one lock would stall workers that share a process.
        if self._fitter is None:
            from lumenboost._trees.linear_leaves import LeafFitter

            self._fitter = LeafFitter(self._dataset, self._params)
        return self._fitter

    @cached_property
    def _linear_updater(self) -> LinearUpdater:
        from lumenboost._boosting.linear import LinearUpdater

        return LinearUpdater(self._dataset, self._params)


def _preparation(params: Params) -> tuple[object, ...]:
    """What growers read only when they are made."""
    return params.tree_method, params.max_bin, resolve_threads(params.nthread), params.device


def _checked(grown: Round, round: int) -> Round:
    for tree in grown.trees:
        has_finite_slopes = not len(tree.terms) or np.isfinite(tree.terms["slope"]).all()
        if not (has_finite_slopes and np.isfinite(tree.values).all()):
            raise XGBoostError(
                f"Round {round} has a leaf too large for float32. Lower learning_rate, "
                "raise reg_lambda, or set max_delta_step."
            )
    return grown
