"""`Learner`: a model, its parameters, and what is kept between calls to train and score it.

Models, parameters and targets never change: a new one takes the old one's place. So each thing
that is kept remembers what it was made from, and is made again when that is no longer the same.
"""

from __future__ import annotations

import copy
import os
import threading
import zlib
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from lumenboost._boosting.checks import check_params
from lumenboost._boosting.dart import draw_dropout
from lumenboost._boosting.gpu_check import require_checked
from lumenboost._boosting.margins import Margins
from lumenboost._data.dataset import Dataset
from lumenboost._data.shards import as_shard, checksum_of
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError, warn
from lumenboost._inference.predictor import (
    Predictor,
    rounds_in,
    warn_of_absent_base_margin,
    warn_of_missing_values,
)
from lumenboost._model.forest import Forest
from lumenboost._model.model import LinearModel, Model, TrainingData
from lumenboost._model.tree import NO_CHILD
from lumenboost._objectives import Objective, make_objective
from lumenboost._params import Params, Settings
from lumenboost._params.values import AMBIENT, as_pairs, with_ambient_defaults
from lumenboost._runtime import resolve_threads
from lumenboost._runtime.communicator import current_communicator
from lumenboost._thread_limits import POOL_LIMIT
from lumenboost._types import Floats

if TYPE_CHECKING:
    from lumenboost._boosting.trainer import Derivatives, Differentiate, Trainer
    from lumenboost._metrics import Metric

# A schedule sets these every round, and nothing else in a `Task` depends on them.
_STEP_SIZE = frozenset(("learning_rate", "eta"))
_UNESTIMATED_BASE_SCORE = 0.5

_LIVING: WeakSet[Learner] = WeakSet()


def checked_gpu(device: str) -> Any:
    """Return the module `gpu`, which cannot be imported without CuPy."""
    from lumenboost._boosting import gpu

    require_checked(device, Learner)
    return gpu


class Task:
    """What follows from the parameters, worked out once instead of at every round."""

    def __init__(self, params: Params, objective: Objective, sources: tuple[Any, ...]) -> None:
        self.params, self.objective, self.sources = params, objective, sources
        self.n_threads = resolve_threads(params.nthread)
        self.gpu = None if params.device == "cpu" else checked_gpu(params.device)

    def working_on(self, dataset: Dataset, n_outputs: int) -> AbstractContextManager[None]:
        if self.gpu is None:
            return nullcontext()
        return self.gpu.working_on(self.params.device, dataset.features, n_outputs)

    @cached_property
    def metrics(self) -> list[Metric]:
        from lumenboost._metrics import make_metric

        names = self.params.eval_metric
        if not names and not self.params.disable_default_eval_metric:
            names = (self.objective.default_metric,)
        metrics = (make_metric(name, self.params) for name in names)
        return list({metric.name: metric for metric in metrics}.values())


class Learner:
    """Parameters may be set one by one, so they are checked together only when next needed."""

    def __init__(self, params: Params | None = None, model: Model | None = None) -> None:
        self.params = params or Params({})
        # Until it meets data, a new model has no features.
        self.model = model or Model(Forest(), Schema(0), _unestimated(1))
        # Metrics that came from a file give way to the first ones that the user names.
        self.metrics_are_inherited = False
        self._unchecked: list[str] = []
        self._label_shape = Targets(0)
        self._being_revised: Forest | None = None
        self._task: Task | None = None
        self._predictor: tuple[tuple[Any, ...], Predictor] | None = None
        self._margins: WeakKeyDictionary[Dataset, Margins] = WeakKeyDictionary()
        self._training: _Training | None = None
        self._lock = threading.RLock()
        _LIVING.add(self)

    def set_params(self, settings: Settings) -> None:
        pairs = as_pairs(settings)
        names = [name for name, _ in pairs]
        with self._lock:
            task = self._task
            is_current = task is not None and task.sources == self._sources()
            replaces_metrics = self.metrics_are_inherited and "eval_metric" in names
            kept = self.params.without(["eval_metric"]) if replaces_metrics else self.params
            self.params = kept.merged(pairs)
            self.metrics_are_inherited &= not replaces_metrics
            if task is not None and is_current and _STEP_SIZE.issuperset(names):
                task = copy.copy(task)
                task.params = with_ambient_defaults(self.params, AMBIENT.get())
                task.sources, self._task = self._sources(), task
            else:
                self._unchecked += names

    def replace_params(self, params: Params) -> None:
        with self._lock:
            self.params, self.metrics_are_inherited = params, False

    def edit(self, **fields: Any) -> None:
        """Replace some of the model's fields."""
        with self._lock:
            self.model = replace(self.model, **fields)

    def meet(self, dataset: Dataset) -> None:
        """Take from the first data seen whatever the model does not know yet."""
        schema, theirs = self.model.schema, dataset.schema
        if not theirs.n_features:
            raise XGBoostError("The training data has no columns.")
        # Trees grown on bare numbers know nothing of another table's category codes and clocks.
        may_adopt = self._is_blank or not theirs.encoded
        if not schema.n_features or (may_adopt and _says_more(theirs, schema)):
            self.edit(schema=theirs)
        if self._is_blank:
            self._label_shape = dataset.targets.take(np.empty(0, np.int64))

    def _sources(self) -> tuple[Any, ...]:
        return self.params, self._label_shape, AMBIENT.get(), POOL_LIMIT.get()

    def configure(self) -> Task:
        """Return the task. If the parameters have changed, bring the model into line first."""
        task = self._task
        if task is not None and task.sources == self._sources():
            return task
        with self._lock:
            model, params = self.model, with_ambient_defaults(self.params, AMBIENT.get())
            if not model.n_features:
                raise XGBoostError("This Booster has no model yet: train it, or load one.")
            unchecked, self._unchecked = self._unchecked, []
            check_params(params, unchecked)
            if params.process_type != "update":
                self._being_revised = None
            objective = make_objective(params).for_model(model)
            if self._is_blank:
                model = _reshaped(model, params, objective.n_outputs(self._label_shape))
            self.model = _conformed(model, params, objective)
            self._task = task = Task(params, objective, self._sources())
            return task

    def predictor(
        self, iteration_range: Any = (0, 0), stops_at_best: bool = False, derives: bool = False
    ) -> Predictor:
        """Return a predictor for the model as it is now. See `rounds_in` and `Predictor`."""
        task, model, known = self.configure(), self.model, self._predictor
        asked = iteration_range if type(iteration_range) is tuple else object()  # a list may change
        key = task, model, asked, stops_at_best, derives
        if known is None or known[0] != key:
            rounds = rounds_in(iteration_range, model, stops_at_best)
            kind = Predictor if task.gpu is None else task.gpu.DevicePredictor
            known = self._predictor = key, kind(model, task.params, rounds, derives)
        return known[1]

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
            before = self.model
            try:
                training = self._training_on(as_shard(dataset))
                with training.task.working_on(dataset, self.model.n_outputs):
                    self._boost(training, custom)
            except BaseException:
                if self.model.booster is before.booster and not self._is_blank:
                    self.edit(schema=before.schema)
                raise

    def _boost(self, training: _Training, custom: Differentiate | None) -> None:
        task, dataset, original = training.task, training.dataset, self._being_revised
        objective, params = task.objective, task.params
        if custom is None:
            training.check_targets(self.model)
            if params.boost_from_average and self._is_blank:
                self.edit(base_score=objective.estimate_base_score(dataset.targets, task.n_threads))
        model = self.model
        objective.state = model.objective_state
        booster: Forest | LinearModel
        if isinstance(model.booster, LinearModel):
            booster = training.descend(model, model.booster, custom)
        elif params.process_type != "update":
            booster = training.grow(model, model.booster, custom)
        else:
            # The trees are set aside. They come back one round at a time, as each is revised.
            forest = model.booster if original else Forest()
            original = original or model.booster
            booster = training.revise(model, forest, original, custom)
        data = TrainingData(
            float(dataset.missing),
            bool(dataset.was_sparse),
            dataset.targets.base_margin is not None,
            custom is not None or model.training.custom_objective,
        )
        model = replace(self.model, booster=booster, objective_state=objective.state, training=data)
        self.model, self._being_revised = model, original

    def _training_on(self, dataset: Dataset) -> _Training:
        training = None if self._is_blank else self._training
        if training is None:
            self.meet(dataset)
        if self.model.schema.blank and (training is None or dataset is not training.dataset):
            self._fill_blanks(dataset)
        task = self.configure()
        margins = self._margins_of(dataset, task)
        if training is None or not training.serves(dataset, margins, task):
            self._training = training = None  # frees the old buffers before new ones are made
            if (workers := current_communicator()).size > 1:
                workers.require_same(task.params.deciding() | _identity(self.model))
            self._training = training = _Training(dataset, margins, self.model.schema, task)
        elif training.task is not task:
            training.adopt(task, self.model.schema)
        return training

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
        self.edit(schema=replace(filled, blank=schema.blank.difference(places)))

    def evaluate(self, dataset: Dataset) -> list[tuple[str, float]]:
        """Return each metric's name and score."""
        with self._lock:
            task, dataset = self.configure(), as_shard(dataset)
            arguments = task.objective, dataset.targets, task.n_threads
            with task.working_on(dataset, self.model.n_outputs):
                margins, _ = self._current_margins(dataset, task)
                return [(each.name, margins.score(each, *arguments)) for each in task.metrics]

    def margins_by_row(self, dataset: Dataset) -> Floats:
        """Return new [n_rows, n_outputs] margins, and keep them up to date from now on."""
        with self._lock, (task := self.configure()).working_on(dataset, self.model.n_outputs):
            margins, values = self._current_margins(dataset, task)
            return np.array(margins.on_host(values).T, order="C")

    def cached_margins_by_row(self, dataset: Dataset) -> Floats | None:
        """Like `margins_by_row` for data already in use, unless another thread is busy here."""
        if dataset not in self._margins or not self._lock.acquire(blocking=False):
            return None
        try:
            return self.margins_by_row(dataset)
        finally:
            self._lock.release()

    def _current_margins(self, dataset: Dataset, task: Task) -> tuple[Margins, Floats]:
        margins = self._margins_of(dataset, task)
        margins.start_from(self.model, task.objective)
        return margins, margins.after(self.model.booster, task.n_threads)

    def _margins_of(self, dataset: Dataset, task: Task) -> Margins:
        model, known = self.model, self._margins.get(dataset)
        if model.has_linear_leaves or (task.params.linear_tree and task.params.booster == "gbtree"):
            dataset.require_values()
        kind, device = Margins, "cpu"
        if task.gpu and task.gpu.keeps_margins(task.params, task.objective, model, dataset):
            kind, device = task.gpu.DeviceMargins, task.params.device
        if known is not None and known.serves(dataset, model.schema, device):
            return known
        margins = self._margins[dataset] = kind(dataset, model.schema, device)
        if known is None and task.params.verbosity:
            training, features = model.training, margins.features
            warn_of_missing_values(training, features, dataset.was_sparse, dataset.missing)
            if dataset.targets.base_margin is None:
                warn_of_absent_base_margin(training)
        return margins

    def derivatives_before(
        self, round: int, dataset: Dataset, custom: Differentiate | None
    ) -> Derivatives:
        """Work out again what the trees of a round were fitted to."""
        forest = self.model.booster
        assert isinstance(forest, Forest)
        earlier = self.copy(forest.sliced(range(round)))
        earlier.replace_params(earlier.params.without(["device"]))
        training = earlier._training_on(dataset)
        if custom is None:
            training.check_targets(earlier.model)
        training.task.objective.state = earlier.model.objective_state
        _, margins = earlier._current_margins(dataset, training.task)
        return training.differentiate(margins, round, custom)

    def release(self) -> None:
        """Let go of everything that only speeds up training."""
        with self._lock:
            self._margins.clear()
            self._training = self._being_revised = None

    def copy(self, booster: Forest | None = None) -> Learner:
        """Return an independent learner, with `booster` in place of this one's if given."""
        with self._lock:
            twin = Learner(self.params, replace(self.model, booster=booster or self.model.booster))
            twin._label_shape, twin._unchecked = self._label_shape, self._unchecked.copy()
            twin.metrics_are_inherited = self.metrics_are_inherited
            return twin

    def recover_from_fork(self) -> None:
        """Drop the half-done work of a thread that a fork has left behind, and its lock."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock, self._margins, self._training = threading.RLock(), WeakKeyDictionary(), None


class _Training:
    """Rounds on one data set. Each returns a new booster, so a broken one leaves no trace."""

    def __init__(self, dataset: Dataset, margins: Margins, schema: Schema, task: Task) -> None:
        from lumenboost._boosting.trainer import Trainer

        self.dataset, self._targets, self._margins = dataset, dataset.targets, margins
        self._obstacle = obstacle = task.gpu and task.gpu.obstacle(task.params, dataset)
        if obstacle and task.params.verbosity:
            warn(f"The GPU cannot train with {obstacle}. Using the CPU.")
        kind = task.gpu.DeviceTrainer if task.gpu and not obstacle else Trainer
        self._trainer: Trainer = kind(_as_the_model_reads(dataset, schema), task.params)
        self._checked_for: Objective | None = None
        if task.params.eval_metric:
            _ = task.metrics  # a misspelt name is an error even if nothing is evaluated
        self.adopt(task, schema)

    def serves(self, dataset: Dataset, margins: Margins, task: Task) -> bool:
        return (
            self.dataset is dataset
            and self._targets is dataset.targets
            and self._margins is margins
            and (self.task is task or self._serves_too(task))
        )

    def _serves_too(self, task: Task) -> bool:
        obstacle = task.gpu and task.gpu.obstacle(task.params, self.dataset)
        return obstacle == self._obstacle and self._trainer.serves(task.params)

    def adopt(self, task: Task, schema: Schema) -> None:
        """Use these settings from the next round on."""
        self._params = task.params.for_features(schema.names, schema.n_features)
        check_params(self._params)  # again, now that constraints given by name are known
        self.task = task

    def check_targets(self, model: Model) -> None:
        """Refuse targets that the built-in objective cannot train this model on."""
        objective = self.task.objective
        if self._checked_for is objective:
            return
        objective.check(self._targets)
        if (n_outputs := objective.n_outputs(self._targets)) != model.n_outputs:
            raise XGBoostError(
                f"The model has {model.n_outputs} output(s), but objective={objective.name!r} "
                f"gives {n_outputs} with these labels and parameters."
            )
        self._checked_for = objective

    def differentiate(
        self, margins: Floats, round: int, custom: Differentiate | None
    ) -> Derivatives:
        if custom is not None:
            return custom(self._margins.on_host(margins))
        return self._trainer.derivatives(self.task.objective, margins, round, self.task.n_threads)

    def grow(self, model: Model, forest: Forest, custom: Differentiate | None) -> Forest:
        """Add a round of new trees."""
        params, cache, n_threads = self._params, self._margins, self.task.n_threads
        cache.start_from(model, self.task.objective)
        round, weight = forest.n_rounds, 1.0
        dropout = draw_dropout(forest, params) if params.uses_dart else None
        if dropout is None:
            margins = cache.after(forest, n_threads)
        else:
            margins = cache.reweighted(forest, dropout.remaining_weights, n_threads)
            forest, weight = dropout.rebalanced(params)
        derivatives = self.differentiate(margins, round, custom)
        # Growers add their leaves to the margins. Where those leaves are not final, the cache
        # is left alone, and catches up from the finished trees.
        leaves_are_final = not dropout and self._trainer.adds_final_leaves(derivatives, params)
        if leaves_are_final:
            cache.holds(None)
        else:
            margins = margins.copy()
        grown = self._trainer.grow(derivatives, margins, round, params)
        weights = [weight] * len(grown.trees) if params.uses_dart else None
        forest = forest.with_round(grown, params.num_parallel_tree, weights)
        if leaves_are_final:
            cache.holds(forest)
        return forest

    def revise(
        self, model: Model, forest: Forest, original: Forest, custom: Differentiate | None
    ) -> Forest:
        """Refresh or prune the next round of `original`, and add it to `forest`."""
        if (round := forest.n_rounds) >= original.n_rounds:
            raise XGBoostError(
                f"process_type='update' revises existing rounds, and the model has only "
                f"{original.n_rounds}. Ask for fewer, or pass a trained model as xgb_model."
            )
        if original.has_linear_leaves:
            raise XGBoostError("process_type='update' cannot revise a model with linear leaves.")
        old = original.sliced(range(round, round + 1))
        derivatives = self._derivatives_after(model, forest, custom)
        revised = self._trainer.revise(old.rounds[0], derivatives, round, self._params)
        return forest.with_round(revised, original.num_parallel_tree, old.tree_weights)

    def descend(
        self, model: Model, linear: LinearModel, custom: Differentiate | None
    ) -> LinearModel:
        derivatives = self._derivatives_after(model, linear, custom)
        return self._trainer.descend(linear, derivatives, self._params)

    def _derivatives_after(
        self, model: Model, booster: Forest | LinearModel, custom: Differentiate | None
    ) -> Derivatives:
        self._margins.start_from(model, self.task.objective)
        margins = self._margins.after(booster, self.task.n_threads)
        return self.differentiate(margins, booster.n_rounds, custom)


def _identity(model: Model) -> dict[str, object]:
    """Enough to tell whether workers go on from the same model."""
    trees = model.booster.trees if isinstance(model.booster, Forest) else ()
    digest = zlib.crc32(b"".join(tree.values.tobytes() for tree in trees))
    return {
        "the model to continue": f"{model.n_rounds} rounds, checksum {digest:08x}",
        "their boosters' columns or categories": f"checksum {checksum_of(model.schema):08x}",
    }


def _unestimated(n_outputs: int) -> Floats:
    return np.full(n_outputs, _UNESTIMATED_BASE_SCORE, np.float32)


def _reshaped(model: Model, params: Params, n_labelled: int) -> Model:
    """Give a model that has learned nothing yet the shape that is asked for."""
    # A custom objective may have more outputs than the named one, if the parameters say so.
    is_multiclass = params.num_class > 1
    n_outputs = params.num_class if is_multiclass else max(n_labelled, params.num_target)
    booster, shape = model.booster, (model.n_features, n_outputs)
    if params.booster != "gblinear":
        booster = Forest(num_parallel_tree=params.num_parallel_tree)
    elif not isinstance(booster, LinearModel) or booster.weights.shape != shape:
        booster = LinearModel.zeros(*shape)
    return replace(
        model,
        booster=booster,
        base_score=model.base_score if n_outputs == model.n_outputs else _unestimated(n_outputs),
        num_class=params.num_class,
        num_target=1 if is_multiclass else n_outputs,
    )


def _conformed(model: Model, params: Params, objective: Objective) -> Model:
    """Return the model under these parameters, if it can be had."""
    if model.n_rounds:
        _refuse_new_shape(model, params)
    base_score = model.base_score
    if params.base_score is not None:
        if len(params.base_score) not in (1, model.n_outputs):
            raise XGBoostError(
                f"base_score has {len(params.base_score)} values, "
                f"but the model has {model.n_outputs} output(s)."
            )
        base_score = np.full(model.n_outputs, params.base_score, np.float32)
    objective.link(base_score)  # refuses one outside its range
    if model.objective != objective.name:
        model = replace(model, objective_state={}, unsorted_quantiles=())
    return replace(
        model,
        base_score=base_score,
        boost_from_average=params.boost_from_average,
        objective=objective.name,
        objective_params=objective.saved_params(),
    )


def _refuse_new_shape(model: Model, params: Params) -> None:
    booster = "gblinear" if isinstance(model.booster, LinearModel) else "gbtree"
    for name, trained_with, asked in (
        ("booster", booster, params.booster),
        ("num_class", max(model.num_class, 1), max(params.num_class, 1)),
        ("num_target", model.num_target, params.given.get("num_target", model.num_target)),
    ):
        if asked != trained_with:
            raise XGBoostError(
                f"{name} cannot become {asked!r}: the model was trained with {trained_with!r}."
            )


def _as_the_model_reads(dataset: Dataset, schema: Schema) -> Dataset:
    """Return the data with the model's column order, feature types and category codes."""
    aligned = dataset.aligned_with(schema)
    if not np.array_equal(aligned.schema.is_categorical, schema.is_categorical):
        aligned = replace(aligned)
        aligned.set_schema(schema)
    aligned.check_codes()
    return aligned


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
