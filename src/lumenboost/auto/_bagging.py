"""A bag of models, one for each fold: grown in step, scored together, and then averaged."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lumenboost._boosting.trainer import Trainer
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._metrics import make_metric
from lumenboost._model.forest import Round
from lumenboost._model.model import Intercept, Model, TrainingData
from lumenboost._model.reshaping import as_forest, constant_tree, moved_trees, scalar_trees
from lumenboost._model.tree import Tree
from lumenboost._objectives import Objective, make_objective
from lumenboost._objectives.links import IDENTITY
from lumenboost._params import Params
from lumenboost._runtime.threads import ThreadPool
from lumenboost._types import Doubles, Floats, Longs
from lumenboost.auto._criterion import Criterion
from lumenboost.auto._folds import Fold
from lumenboost.auto._recipe import Deadline, Recipe
from lumenboost.auto._table import Table

# The loss counts as still falling if it loses this share of itself, and this share of its start.
_PROGRESS, _LEAST_PROGRESS = 0.0005, 0.00005
_NEWTON_STEPS = 16
_NEARLY_ZERO = 20  # how far below the mean's logarithm a label of zero is put
# Folds run side by side between these sizes. Below, they would wait for the interpreter; above,
# a single tree keeps every thread busy.
_FEWEST_CELLS_TO_SHARE, _MOST_ROWS_TO_SHARE = 20_000, 200_000


class FoldModel:
    """A fold's trees. Its margins cover all rows, so checking it takes no prediction."""

    def __init__(self, table: Table, fold: Fold, start: Floats, params: Params) -> None:
        self.fold, self.columns = fold, table.columns(fold)
        dataset = table.dataset(fold, self.columns)
        self.targets = dataset.targets
        self.checked = np.flatnonzero(fold.checking[table.rows])
        self.start, self.margins = start, start.copy()
        self.rounds: list[Round] = []
        self._objective, self._trainer = make_objective(params), Trainer(dataset, params)

    @property
    def trees(self) -> list[Tree]:
        return [tree for round in self.rounds for tree in round.trees]

    def grow(self, params: Params, n_rounds: int) -> None:
        trainer, margins, done = self._trainer, self.margins, len(self.rounds)
        for round in range(done, done + n_rounds):
            derivatives = trainer.derivatives(self._objective, margins, round, params.nthread)
            self.rounds.append(trainer.grow(derivatives, margins, round, params))


def checked_rows(members: Sequence[FoldModel]) -> Longs:
    return np.concatenate([member.checked for member in members])


def checked_margins(members: Sequence[FoldModel], margins: Sequence[Floats] = ()) -> Floats:
    """Return the members' margins, or others in their place, for the `checked_rows`."""
    pairs = zip(margins or [member.margins for member in members], members, strict=True)
    return np.concatenate([each.take(member.checked, axis=1) for each, member in pairs], axis=1)


def starting_margins(
    objective: Objective, targets: Targets, n_threads: int
) -> tuple[Floats, Floats]:
    """Return each output's best constant, and [outputs, rows] margins with any base margin."""
    constants = objective.link(objective.estimate_base_score(targets, n_threads))
    if (base := targets.base_margin) is None:
        return constants, np.repeat(constants[:, None], targets.n_rows, 1)
    if len(base) != len(constants):
        raise XGBoostError(
            f"base_margin has {len(base)} column(s), but the model has {len(constants)} output(s)."
        )
    constants = constants - base.mean(axis=1)
    gradients, hessians = np.empty_like(base), np.empty_like(base)
    for _ in range(_NEWTON_STEPS):
        objective.gradients(base + constants[:, None], targets, 0, gradients, hessians, n_threads)
        slopes, curvatures = (each.sum(axis=1, dtype=np.float64) for each in (gradients, hessians))
        steps = slopes / curvatures.clip(1e-30)
        is_linked = objective.link_function is not IDENTITY or objective.is_multiclass
        constants -= steps.clip(-1, 1) if is_linked else steps
    return constants, base + constants[:, None]


class _Progress:
    """The last round in which a loss fell by enough to go on."""

    def __init__(self, start: float, floor: float) -> None:
        self.last_round, self._last, self._floor = 0, start, floor
        self._least = _LEAST_PROGRESS * abs(start - floor)

    def record(self, round: int, loss: float) -> None:
        if loss < self._last - max(_PROGRESS * abs(self._last - self._floor), self._least):
            self._last, self.last_round = loss, round


class Bag:
    def __init__(self, table: Table, folds: Sequence[Fold]) -> None:
        params, targets = table.params, table.targets
        self.table, self.objective = table, make_objective(params)
        self.metric = make_metric(self.objective.default_metric, params)
        self.constants, self.start = starting_margins(self.objective, targets, params.nthread)
        self.row_hessian = self._typical_hessian()
        n_cells = targets.n_rows * table.n_columns
        is_shared = n_cells >= _FEWEST_CELLS_TO_SHARE and targets.n_rows <= _MOST_ROWS_TO_SHARE
        self._n_workers = min(params.nthread, len(folds)) if is_shared else 1
        self._params = params.without(["monotone_constraints", "interaction_constraints"]).merged(
            {**table.constraints(), "nthread": params.nthread // self._n_workers}
        )
        self._learning_rate = 1.0
        self.scores: dict[int, float] = {}  # out of fold, by rounds grown, in the last `boost`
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
        targets = self.table.targets.take(checked_rows(members))
        return lambda margins: self._loss(checked_margins(members, margins), targets)

    def _loss(self, margins: Floats, targets: Targets) -> float:
        return self.metric.evaluate(margins, self.objective, targets, 1)

    def losses_in_batches(self, most: int) -> Doubles:
        """Return the loss in each of some batches of the checking rows, which vary independently.

        Rows that are close in time err alike, so they share a batch.
        """
        rows, margins = checked_rows(self.members), checked_margins(self.members)
        count, table, blocks = min(most, len(rows)), self.table, self.table.problem.blocks
        batches = [np.arange(first, len(rows), count) for first in range(count)]
        if blocks.is_ordered:
            batches = np.array_split(blocks.periods[table.rows][rows].argsort(kind="stable"), count)
        pairs = ((margins.take(each, axis=1), table.targets.take(rows[each])) for each in batches)
        return np.array([self._loss(*each) for each in pairs])

    def boost(
        self,
        members: Sequence[FoldModel],
        recipe: Recipe,
        deadline: Deadline,
        criterion: Criterion | None = None,
    ) -> int:
        """Grow members from their start, and cut them back to the best round. Return its number.

        That is the round of the least loss, unless a criterion chooses. Growth ends only when both
        have stalled, since a score such as accuracy can stand still while the model improves.
        """
        loss = self.loss_for(members)
        judges = [loss]
        if criterion is not None:
            cost = criterion.for_rows(checked_rows(members))
            judges.insert(0, lambda margins: cost(checked_margins(members, margins)))
        best_margins = [member.start for member in members]
        lowest = [judge(best_margins) for judge in judges]
        progress = _Progress(lowest[-1], self._least_loss(loss, len(members)))
        best_round, self.scores = 0, {0: lowest[0]}
        for done in self.grow(members, recipe, deadline):
            current = [judge([member.margins for member in members]) for judge in judges]
            self.scores[done] = current[0]
            if criterion is not None and current[0] < lowest[0]:
                progress.last_round = done
            if current < lowest:
                lowest, best_round = current, done
                best_margins = [member.margins.copy() for member in members]
            progress.record(done, current[-1])
            if done - progress.last_round >= recipe.patience * recipe.rounds_per_check:
                break
        for member, margins in zip(members, best_margins, strict=True):
            member.margins, member.rounds = margins, member.rounds[:best_round]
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
            member.margins, member.rounds = member.start.copy(), []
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
        return params.for_features(None, self.table.n_columns)

    def out_of_fold(self) -> Floats:
        """Return [outputs, rows] margins: the mean of the members that a row checks, or NaN."""
        rows, n_rows = checked_rows(self.members), self.start.shape[1]
        sums = np.array([np.bincount(rows, each, n_rows) for each in checked_margins(self.members)])
        counts = np.bincount(rows, minlength=n_rows)
        return (sums / np.where(counts, counts, np.nan)).astype(np.float32)

    def mean_trees(self, count: int | None = None) -> list[Tree]:
        """Return trees whose sum is the mean of the members, or of the first `count`."""
        members = self.members[:count]
        grown = [each for member in members for tree in member.trees for each in scalar_trees(tree)]
        # A shrunken step realises only part of its gain.
        share, realised = 1 / len(members), self._learning_rate * (2 - self._learning_rate)
        return moved_trees(grown, np.arange(self.table.n_columns), share, share * realised)

    def model(self, trees: Sequence[Tree], positions: Longs, schema: Schema) -> Model:
        """Return the model that adds these trees to the bag's constants.

        `positions` has the place of each of the table's columns in the model's `schema`.
        """
        table, n_outputs, unit = self.table, len(self.start), self.table.unit
        trees = moved_trees(trees, positions, unit, 1)
        has_base_margin, constants, intercept = (
            table.targets.base_margin is not None,
            self.constants,
            None,
        )
        if table.scale is not None:
            intercept = Intercept(table.scale.margins(constants[:1]).item(), unit)
            constants = (constants - constants[0]) * np.float32(unit)
        if has_base_margin or intercept is not None:  # either takes the place of base_score
            if constants.any():
                trees[:0] = [constant_tree(value, self.row_hessian) for value in constants.tolist()]
            if intercept is not None:
                trees += [constant_tree(intercept.value, self.row_hessian)] * n_outputs
            base_score = self.objective.link_function.to_predictions(
                np.zeros((1, n_outputs), np.float32), 1
            )[0]
        else:
            base_score = self.objective.estimate_base_score(table.targets, table.params.nthread)
        return Model(
            as_forest(trees, n_outputs),
            schema,
            base_score,
            self.objective.name,
            num_class=table.params.num_class,
            num_target=len(self.objective.levels) or 1,
            objective_params=self.objective.saved_params(),
            training=TrainingData(sparse=table.is_sparse, base_margin=has_base_margin),
            intercept=intercept,
        )


@contextmanager
def _mapping(n_workers: int) -> Iterator[Any]:
    if n_workers == 1:
        yield map
        return
    with ThreadPool(n_workers) as pool:
        yield pool.map
