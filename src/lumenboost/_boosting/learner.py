"""`Learner`: a model, its parameters, and what is kept between calls to train and score it."""

from __future__ import annotations

import copy
import os
import threading
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from lumenboost._boosting import traps
from lumenboost._boosting.derivatives import Derivatives, Differentiate
from lumenboost._boosting.margins import Margins
from lumenboost._boosting.task import Task, intercepts_for, make_task, unestimated_base_score
from lumenboost._data.dataset import Dataset
from lumenboost._data.schema import Schema
from lumenboost._data.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._model.forest import Forest
from lumenboost._model.linear import LinearModel
from lumenboost._model.model import Model
from lumenboost._model.tree import NO_CHILD
from lumenboost._params import Params, Settings
from lumenboost._params.ambient import AMBIENT, with_ambient_defaults
from lumenboost._params.values import as_pairs
from lumenboost._types import Floats

if TYPE_CHECKING:
    from lumenboost._boosting.trainer import Trainer

# A schedule sets these every round, and nothing that a Task holds depends on them.
_STEP_SIZE = frozenset(("learning_rate", "eta"))

_LIVING: WeakSet[Learner] = WeakSet()


class Learner:
    """Parameters may be set one by one, so they are checked together only when next needed."""

    def __init__(self, params: Params | None = None, model: Model | None = None) -> None:
        self.params = params or Params({})
        # Until it meets data, a new model has no features.
        self.model = model or Model(Forest(), Schema(0), unestimated_base_score(1))
        self._task: Task | None = None  # None while `configure` has work to do
        # Metrics that came from a file give way to the first ones that the user names.
        self.metrics_are_inherited = False
        self._unchecked: list[str] = []
        self._intercepts: Floats | None = None
        self._label_shape = Targets(0)
        self._margins: WeakKeyDictionary[Dataset, Margins] = WeakKeyDictionary()
        self._trainer: Trainer | None = None
        self._trained_on: Dataset | None = None  # what the trainer serves
        self._being_revised: Forest | None = None
        self._lock = threading.RLock()
        _LIVING.add(self)

    def set_params(self, settings: Settings) -> None:
        pairs = as_pairs(settings)
        names = [name for name, _ in pairs]
        with self._lock:
            replaces_metrics = self.metrics_are_inherited and "eval_metric" in names
            kept = self.params.without(["eval_metric"]) if replaces_metrics else self.params
            self.params = kept.merged(pairs)
            self.metrics_are_inherited &= not replaces_metrics
            if self._task is not None and _STEP_SIZE.issuperset(names):
                task = copy.copy(self._task)
                task.params = with_ambient_defaults(self.params, task.ambient)
                self._task = task
            else:
                self._unchecked += names
                self._task = None

    def replace_params(self, params: Params) -> None:
        with self._lock:
            self.params, self._task, self.metrics_are_inherited = params, None, False

    def meet(self, dataset: Dataset) -> None:
        """Take from the first data seen whatever the model does not know yet."""
        schema, theirs = self.model.schema, dataset.schema
        if not theirs.n_features:
            raise XGBoostError("The training data has no columns.")
        # Trees grown on bare numbers know nothing of another table's category codes and clocks.
        may_adopt = self._is_blank or not theirs.encoded
        if not schema.n_features or (may_adopt and _says_more(theirs, schema)):
            self.model.schema = theirs
        if self._is_blank:
            self._label_shape = dataset.targets.take(np.empty(0, np.int64))
            self._task = None

    def configure(self) -> Task:
        """Return the task, checking the parameters first if they have changed."""
        task = self._task
        if task is not None and task.ambient is AMBIENT.get():
            return task
        with self._lock:
            if not self.model.n_features:
                raise XGBoostError("This Booster has no model yet: train it, or load one.")
            params = with_ambient_defaults(self.params, AMBIENT.get())
            unchecked, self._unchecked = self._unchecked, []
            params.check(unchecked)
            if params.process_type != "update":
                self._being_revised = None
            task = make_task(params, self.model, self._label_shape if self._is_blank else None)
            return self._install(task)

    def _install(self, task: Task) -> Task:
        if self._intercepts is not None and np.array_equal(task.intercepts, self._intercepts):
            task.intercepts = self._intercepts  # the same object, so that margins stay cached
        self._intercepts, self._task = task.intercepts, task
        return task

    @property
    def _is_blank(self) -> bool:
        return self.model.booster.n_rounds == 0 and self._being_revised is None

    @property
    def next_round(self) -> int:
        """The number, from 0, of the round that `boost` will add or revise."""
        starts_revision = self.params.process_type == "update" and self._being_revised is None
        return 0 if starts_revision else self.model.booster.n_rounds

    def boost(self, dataset: Dataset, custom: Differentiate | None = None) -> None:
        """Do one whole round, or leave the model as it was."""
        with self._lock:
            round, schema = self.next_round, self.model.schema
            try:
                trainer = self._trainer_for(dataset)
                self._run_round(trainer, dataset, custom)
            finally:
                if self.next_round == round:
                    self._task = None  # the objective may have learned from the broken round
                    if not self._is_blank:
                        self.model.schema = schema
                else:
                    self.model.objective_state = dict(trainer.task.objective.state)
                    traps.record_training(self.model, dataset, custom is not None)

    def _run_round(self, trainer: Trainer, dataset: Dataset, custom: Differentiate | None) -> None:
        model, params = self.model, trainer.task.params
        if custom is None:
            trainer.check_targets()
            if params.boost_from_average and self._is_blank:
                self._estimate_intercepts(trainer, dataset.targets)
        differentiate = custom or trainer.built_in_derivatives
        if isinstance(model.booster, LinearModel):
            trainer.descend(model.booster, differentiate)
        elif params.process_type != "update":
            trainer.grow(model.booster, differentiate)
        elif self._being_revised is not None:
            trainer.revise(model.booster, self._being_revised, differentiate)
        else:
            self._start_revising(trainer, model.booster, differentiate)

    def _start_revising(
        self, trainer: Trainer, original: Forest, differentiate: Differentiate
    ) -> None:
        """Set the trees aside. They come back one round at a time, as each is revised."""
        revised = original.sliced(())
        try:
            self.model.booster, self._being_revised = revised, original
            trainer.revise(revised, original, differentiate)
        except BaseException:
            self.model.booster, self._being_revised = original, None
            raise

    def _estimate_intercepts(self, trainer: Trainer, targets: Targets) -> None:
        task = trainer.task
        base_score = task.objective.estimate_base_score(targets, task.n_threads)
        intercepts = intercepts_for(self.model, task.objective, base_score)
        self.model.base_score = base_score
        trainer.adopt(self._install(replace(task, intercepts=intercepts)))

    def _trainer_for(self, dataset: Dataset) -> Trainer:
        trainer = self._trainer
        if trainer is None or self._is_blank:
            self.meet(dataset)
            trainer = None
        if self.model.schema.blank and (trainer is None or dataset is not self._trained_on):
            self._fill_blanks(dataset)
        task = self.configure()
        margins = self._cache_for(dataset, task)
        if trainer is None or not trainer.serves(dataset, margins, self.model, task):
            from lumenboost._boosting.trainer import Trainer

            self._trainer = trainer = None  # frees the old buffers before new ones are made
            self._trainer = trainer = Trainer(dataset, margins, self.model, task)
            self._trained_on = dataset
        elif trainer.task is not task:
            trainer.adopt(task)
        return trainer

    def _fill_blanks(self, dataset: Dataset) -> None:
        """Learn the types of the columns that have been empty in all training so far."""
        schema = self.model.schema
        if not (places := dataset.fills(schema)):
            return
        # Arrays may have taught the model numbers meanwhile, and declared categories stand.
        read = _features_read(self._being_revised or self.model.booster)
        declared = {i for i in places if (own := schema.categories[i]) is not None and len(own)}
        untyped = {i: at for i, at in places.items() if i not in read and i not in declared}
        filled = schema.filled_from(dataset.schema, untyped)
        self.model.schema, self._task = replace(filled, blank=schema.blank.difference(places)), None

    def evaluate(self, dataset: Dataset) -> list[tuple[str, float]]:
        """Return each metric's name and score."""
        with self._lock:
            task, targets = self.configure(), dataset.targets
            margins, objective = self._current_margins(dataset, task), task.objective
            return [
                (metric.name, metric.evaluate(margins, objective, targets, task.n_threads))
                for metric in task.metrics
            ]

    def margins_by_row(self, dataset: Dataset) -> Floats:
        """Return new [n_rows, n_outputs] margins, and keep them up to date from now on."""
        with self._lock:
            return np.array(self._current_margins(dataset, self.configure()).T, order="C")

    def cached_margins_by_row(self, dataset: Dataset) -> Floats | None:
        """Like `margins_by_row` for data already in use, unless another thread is busy here."""
        if dataset not in self._margins or not self._lock.acquire(blocking=False):
            return None
        try:
            return self.margins_by_row(dataset)
        finally:
            self._lock.release()

    def _current_margins(self, dataset: Dataset, task: Task) -> Floats:
        cache = self._cache_for(dataset, task)
        return cache.of(self.model.booster, task.intercepts, task.n_threads)

    def _cache_for(self, dataset: Dataset, task: Task) -> Margins:
        model, known = self.model, self._margins.get(dataset)
        if known is not None and known.serves(dataset, model.schema):
            return known
        margins = self._margins[dataset] = Margins(dataset, model.schema)
        if known is None and task.params.verbosity:
            traps.warn_of_sparsity(model, margins.features, dataset.was_sparse, dataset.missing)
            if dataset.targets.base_margin is None:
                traps.warn_of_absent_base_margin(model)
        return margins

    def derivatives_before(
        self, round: int, dataset: Dataset, custom: Differentiate | None
    ) -> Derivatives:
        """Work out again what the trees of a round were fitted to."""
        forest = self.model.booster
        assert isinstance(forest, Forest)
        earlier = self.copy(forest.sliced(range(round)))
        trainer = earlier._trainer_for(dataset)
        if custom is None:
            trainer.check_targets()
        margins = np.ascontiguousarray(earlier.margins_by_row(dataset).T)
        return (custom or trainer.built_in_derivatives)(margins)

    def release(self) -> None:
        """Let go of everything that only speeds up training."""
        with self._lock:
            self._margins.clear()
            self._trainer = self._trained_on = self._being_revised = None

    def copy(self, booster: Forest | None = None) -> Learner:
        """Return an independent learner, with `booster` in place of this one's if given."""
        with self._lock:
            twin = Learner(self.params, self.model.copy(booster))
            twin._label_shape, twin._unchecked = self._label_shape, self._unchecked.copy()
            twin.metrics_are_inherited = self.metrics_are_inherited
            return twin

    def recover_from_fork(self) -> None:
        """Drop the half-done work of a thread that a fork has left behind, and its lock."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
            return
        self._lock, self._margins = threading.RLock(), WeakKeyDictionary()
        self._task = self._trainer = None
        if isinstance(forest := self.model.booster, Forest):
            self.model.booster = forest.sliced(range(forest.n_rounds))


def _recover_all_from_fork() -> None:
    for learner in list(_LIVING):
        learner.recover_from_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recover_all_from_fork)


def _features_read(booster: Forest | LinearModel) -> set[int]:
    if isinstance(booster, LinearModel):
        return set(np.flatnonzero(booster.weights.any(axis=1)).tolist())
    splits = (tree.nodes[tree.nodes["left"] != NO_CHILD] for tree in booster.trees)
    return {feature for nodes in splits for feature in nodes["feature"].tolist()}


def _says_more(theirs: Schema, ours: Schema) -> bool:
    """Tell whether `theirs` adds names or types to `ours`, and contradicts nothing in it."""
    is_bare = ours.types is None and not ours.encoded and ours.names in (None, theirs.names)
    return is_bare and ours.n_features == theirs.n_features and bool(theirs.names or theirs.types)
