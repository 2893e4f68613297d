"""A bag of models, one for each fold: grown in step, scored together, and then averaged."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from lumenboost._boosting.trainer import Trainer
from lumenboost._data.tables.targets import Targets
from lumenboost._metrics import make_metric
from lumenboost._model.forest import Forest, Round
from lumenboost._model.model import Intercept, Model
from lumenboost._model.tree import NO_CHILD, NODE, Tree, join_nodes
from lumenboost._objectives import make_objective
from lumenboost._params import Params
from lumenboost._runtime.threads import ThreadPool
from lumenboost._types import Floats, Longs
from lumenboost.auto._folds import Fold
from lumenboost.auto._recipe import Deadline, Recipe
from lumenboost.auto._table import Table

# The loss counts as still falling if it loses this share of itself, and this share of its start.
_PROGRESS, _LEAST_PROGRESS = 0.0005, 0.00005
_NEARLY_ZERO = 20  # how far below the mean's logarithm a label of zero is put
# Folds run side by side between these sizes. Below, they would wait for the interpreter; above,
# a single tree keeps every thread busy.
_FEWEST_CELLS_TO_SHARE, _MOST_ROWS_TO_SHARE = 20_000, 200_000


class FoldModel:
    """A fold's trees. Its margins cover all rows, so checking it takes no prediction."""

    def __init__(self, table: Table, fold: Fold, start: Floats, params: Params) -> None:
        self.columns = table.columns(fold)
        dataset = table.dataset(fold, self.columns)
        self.targets = dataset.targets
        self.checked = np.flatnonzero(fold.checking[table.blocks.of_row])
        self.start, self.margins = start, start.copy()
        self.trees: list[Tree] = []
        self._objective, self._trainer = make_objective(params), Trainer(dataset, params)

    def grow(self, params: Params, n_rounds: int) -> None:
        trainer, margins, done = self._trainer, self.margins, len(self.trees) // len(self.margins)
        for round in range(done, done + n_rounds):
            derivatives = trainer.derivatives(self._objective, margins, round, params.nthread)
            self.trees += trainer.grow(derivatives, margins, round, params).trees


class Bag:
    def __init__(self, table: Table, folds: Sequence[Fold]) -> None:
        params, targets = table.params, table.targets
        self.table, self.objective = table, make_objective(params)
        self.metric = make_metric(self.objective.default_metric, params)
        self.base_score = self.objective.estimate_base_score(targets, params.nthread)
        self.start = np.repeat(self.objective.link(self.base_score)[:, None], targets.n_rows, 1)
        self.row_hessian = self._typical_hessian()
        n_cells = targets.n_rows * len(table.sources)
        is_shared = n_cells >= _FEWEST_CELLS_TO_SHARE and targets.n_rows <= _MOST_ROWS_TO_SHARE
        self._n_workers = min(params.nthread, len(folds)) if is_shared else 1
        self._params = params.without(["monotone_constraints", "interaction_constraints"]).merged(
            {**table.constraints(), "nthread": params.nthread // self._n_workers}
        )
        self._learning_rate = 1.0
        self.losses: dict[int, float] = {}  # out of fold, by rounds grown, in the last `boost`
        self.members = [self.new_model(fold) for fold in folds]

    def new_model(self, fold: Fold) -> FoldModel:
        return FoldModel(self.table, fold, self.start, self._params)

    def _typical_hessian(self) -> float:
        if self.objective.task == "classification":
            return 0.25  # not less for a rare class, whose few rows need restraint all the more
        gradients, hessians = np.empty_like(self.start), np.empty_like(self.start)
        self.objective.gradients(self.start, self.table.targets, 0, gradients, hessians, 1)
        return float(hessians.mean(dtype=np.float64)) or 1.0

    def loss_for(self, members: Sequence[FoldModel]) -> Callable[[Sequence[Floats]], float]:
        """Return a function from these members' margins to the loss on the rows that check them."""
        targets: Targets = self.table.targets.take(np.concatenate([m.checked for m in members]))

        def loss(margins: Sequence[Floats]) -> float:
            pairs = zip(margins, members, strict=True)
            checked = np.concatenate([each.take(m.checked, axis=1) for each, m in pairs], axis=1)
            return self.metric.evaluate(checked, self.objective, targets, 1)

        return loss

    def boost(self, members: Sequence[FoldModel], recipe: Recipe, deadline: Deadline) -> int:
        """Grow members from their start, and cut them back to the best round. Return its number."""
        loss, step = self.loss_for(members), recipe.rounds_per_check
        best_margins = [member.start for member in members]
        lowest = last_progress = loss(best_margins)
        floor = self._least_loss(loss, len(members))
        best_round, progress_round, least = 0, 0, _LEAST_PROGRESS * abs(lowest - floor)
        self.losses = {0: lowest}
        for done in self.grow(members, recipe, deadline):
            self.losses[done] = current = loss([member.margins for member in members])
            if current < lowest:
                lowest, best_round = current, done
                best_margins = [member.margins.copy() for member in members]
            if current < last_progress - max(_PROGRESS * abs(last_progress - floor), least):
                last_progress, progress_round = current, done
            elif done - progress_round >= recipe.patience * step:
                break
        for member, margins in zip(members, best_margins, strict=True):
            member.margins, member.trees = margins, member.trees[: best_round * len(margins)]
        return best_round

    def _least_loss(self, loss: Callable[[Sequence[Floats]], float], n_members: int) -> float:
        """Return the loss of perfect predictions. Where it is not 0, it grows with the labels."""
        if self.metric.best_is_zero:
            return 0.0
        labels: Any = self.table.targets.labels
        perfect = np.log(labels, out=self.start - _NEARLY_ZERO, where=labels > 0)
        return loss([perfect] * n_members)

    def grow(
        self, members: Sequence[FoldModel], recipe: Recipe, deadline: Deadline
    ) -> Iterator[int]:
        """Grow members from their start, and yield the rounds so far at each check."""
        settings = [self._settings(recipe, index) for index in range(len(members))]
        for member in members:
            member.margins, member.trees = member.start.copy(), []
        self._learning_rate, done = recipe.learning_rate, 0
        with _mapping(self._n_workers) as each:
            while done < recipe.most_rounds and deadline.seconds_left:
                count = min(recipe.rounds_per_check, recipe.most_rounds - done)
                list(each(FoldModel.grow, members, settings, [count] * len(members)))
                done += count
                yield done

    def _settings(self, recipe: Recipe, index: int) -> Params:
        seed = (self._params.seed * len(self.members) + index) % 2**63
        params = self._params.merged({**recipe.parameters(index, self.row_hessian), "seed": seed})
        return params.for_features(None, len(self.table.sources))

    def out_of_fold(self) -> Floats:
        """Return [outputs, rows] margins from the member that each row checks, or NaN."""
        margins = np.full_like(self.start, np.nan)
        for member in self.members:
            margins[:, member.checked] = member.margins[:, member.checked]
        return margins

    def averaged(self, first_trees: Sequence[Tree] = ()) -> Model:
        """Return one model: `first_trees`, the mean of the members, and any intercept."""
        table, n_outputs = self.table, len(self.start)
        base_score, intercept, unit = self.base_score, None, table.unit
        grown = [tree for member in self.members for tree in member.trees]
        # A shrunken step realises only part of its gain, and `first_trees` are not shrunk.
        share, realised = 1 / len(self.members), self._learning_rate * (2 - self._learning_rate)
        trees = _moved(first_trees, table.positions, unit, 1)
        trees += _moved(grown, table.positions, unit * share, share * realised)
        if table.scale is not None:
            intercept = Intercept(table.scale.margins(self.start[0, :1]).item(), unit)
            trees.append(_leaf(intercept.value, self.row_hessian))
            base_score = self.objective.transform(np.zeros((1, 1), np.float32), 1)[0]
        firsts = range(0, len(trees), n_outputs)
        return Model(
            Forest(Round(trees[first : first + n_outputs], range(n_outputs)) for first in firsts),
            table.model_schema,
            base_score,
            self.objective.name,
            num_class=table.params.num_class,
            objective_params=self.objective.saved_params(),
            intercept=intercept,
        )


@contextmanager
def _mapping(n_workers: int) -> Iterator[Any]:
    if n_workers == 1:
        yield map
        return
    with ThreadPool(n_workers) as pool:
        yield pool.map


def _leaf(value: float, cover: float) -> Tree:
    """Return a tree that adds the same to every row."""
    nodes, values = np.zeros(1, NODE), np.full((1, 1), value, np.float32)
    nodes["left"] = nodes["right"] = NO_CHILD
    nodes["cover"] = cover
    return Tree(nodes, values, values, np.empty(0, np.int32))


def _moved(trees: Sequence[Tree], positions: Longs, share: float, gain_share: float) -> list[Tree]:
    """Return the trees with features moved to `positions`, and leaves and gains scaled."""
    if not trees:
        return []
    nodes = join_nodes(trees).copy()
    is_split = nodes["left"] != NO_CHILD
    nodes["feature"][is_split] = positions[nodes["feature"][is_split]]
    nodes["gain"] *= gain_share
    values = np.concatenate([tree.values for tree in trees]) * np.float32(share)
    ends = np.cumsum([0, *(len(tree.nodes) for tree in trees)]).tolist()
    return [
        Tree(nodes[start:stop], values[start:stop], tree.base_weights, tree.categories)
        for tree, (start, stop) in zip(trees, pairwise(ends), strict=True)
    ]
