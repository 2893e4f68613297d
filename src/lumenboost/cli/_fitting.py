"""How `train` and `cv` turn examples into a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from lumenboost._boosting.checks import check_params
from lumenboost._metrics import make_metric
from lumenboost._objectives import Objective, make_objective, usual_objective
from lumenboost._params import Params
from lumenboost._runtime import resolve_threads
from lumenboost.callback import EarlyStopping, TrainingCallback
from lumenboost.cli._console import console, listed, note, warning
from lumenboost.cli._examples import Examples
from lumenboost.cli._failures import DataError, UsageError, blame
from lumenboost.cli._options import Rounds, TrainingColumns
from lumenboost.cli._progress import showing_progress
from lumenboost.cli._read_options import ReadOptions
from lumenboost.cli._saved_model import SavedModel
from lumenboost.cli._training_table import TrainingTable, read_training_table
from lumenboost.core import Booster
from lumenboost.training import train

TRAINING, VALIDATION, HELD_OUT = "training", "validation", "held out"

Traced = Mapping[str, Examples]

_ALLOWED_WITH_AUTO = (
    *("objective", "num_class", "tweedie_variance_power", "quantile_alpha", "eval_metric"),
    *("monotone_constraints", "interaction_constraints", "seed", "nthread"),
)
_FIXED_ROUNDS, _MOST_ROUNDS, _PATIENCE = 100, 5000, 20
_VALIDATION_SHARE = 0.15
# Below these, the validation rows would be too few to tell one round from the next.
_FEWEST_ROWS, _FEWEST_GROUPS = 150, 10


@dataclass(frozen=True)
class Job:
    """What the flags of `train` and `cv` have in common."""

    file: Path
    reading: ReadOptions
    columns: TrainingColumns
    parameters: Mapping[str, Any]
    rounds: Rounds
    quiet: bool
    memory_limit: int | None = None

    def __post_init__(self) -> None:
        if self.rounds.auto and self.memory_limit is not None:
            raise UsageError("--auto keeps the table in memory, so it cannot take --memory-limit.")

    def learner(self, table: TrainingTable) -> "Learner":
        return (AutoLearner if self.rounds.auto else Learner)(table, self)

    def read(self) -> TrainingTable:
        return read_training_table(
            self.file,
            self.reading,
            self.columns,
            self.parameters,
            self.memory_limit,
            self.rounds.auto,
        )


@dataclass(frozen=True)
class Fit:
    model: SavedModel
    stopped_early: bool = False
    """If so, some of the examples served only to choose the rounds."""
    curves: TrainingCallback.EvalsLog = field(default_factory=dict)
    out_of_fold: np.ndarray | None = None
    """AutoBoost's margins for its own examples, each by the fold that did not learn from it."""


class Learner:
    """Fits models to parts of one table. Its parameters are checked against the whole of it."""

    def __init__(self, table: TrainingTable, job: Job) -> None:
        self._table, self._rounds, self._quiet = table, job.rounds, job.quiet
        features = table.examples.features
        with blame(UsageError):
            self._params = Params.parse(table.parameters)
            check_params(self._params, table.parameters)
            self._params.for_features(getattr(features, "columns", None), features.shape[1])
            objective = make_objective(self._params)
            for name in self._params.eval_metric:
                make_metric(name, self._params)
        _check_labels(table, objective)
        self.seed = self._params.seed
        self._patience = self._choose_patience()

    def _choose_patience(self) -> int:
        patience, params = self._rounds.early_stopping_rounds, self._params
        has_metric = params.eval_metric or not params.disable_default_eval_metric
        if patience and not has_metric:
            raise UsageError("--early-stopping-rounds needs a score to watch: give --eval-metric.")
        # These revise their earlier rounds, and stop early only when asked to.
        revises = params.booster == "gblinear" or params.uses_dart
        if patience is not None or self._rounds.rounds or revises:
            return patience or 0
        examples = self._table.examples
        is_enough = len(examples) >= _FEWEST_ROWS and examples.count_units() >= _FEWEST_GROUPS
        return _PATIENCE if has_metric and is_enough else 0

    def fit(self, examples: Examples, stage: str, traced: Traced | None = None) -> Fit:
        """Fit, choosing the rounds if need be. `traced` examples are scored after every round."""
        if not self._patience:
            return self._boost(examples, stage, self._rounds.rounds or _FIXED_ROUNDS, traced)
        kept, validation = examples.hold_out(_VALIDATION_SHARE, self.seed)
        if not len(validation):
            if self._rounds.early_stopping_rounds is None:
                note(f"{stage}: no later rows can choose the rounds, so there are {_FIXED_ROUNDS}.")
                return self._boost(examples, stage, _FIXED_ROUNDS, traced)
            raise DataError(
                f"{self._table.name} has too few rows, groups or times for early stopping."
            )
        limit = self._rounds.rounds or _MOST_ROUNDS
        fit = self._boost(kept, stage, limit, traced, validation)
        if fit.model.n_rounds == _MOST_ROUNDS and self._rounds.rounds is None:
            note(f"The score was still improving after {limit:,} rounds. --rounds allows more.")
        return fit

    def refit(self, fit: Fit, stage: str) -> SavedModel:
        """Fit all of the table, for as many rounds as `fit` has."""
        return self._boost(self._table.examples, stage, fit.model.n_rounds).model

    def _boost(
        self,
        examples: Examples,
        stage: str,
        rounds: int,
        traced: Traced | None = None,
        validation: Examples | None = None,
    ) -> Fit:
        self._warn_of_later_classes(examples, stage)
        started, n_threads = monotonic(), self._params.nthread
        matrix = examples.matrix(n_threads)
        evals = [] if traced is None else [(matrix, TRAINING)]
        evals += [(others.matrix(n_threads), name) for name, others in (traced or {}).items()]
        stopping: list[TrainingCallback] = []
        if validation is not None:
            evals.append((validation.matrix(n_threads), VALIDATION))
            stopping.append(EarlyStopping(rounds=self._patience, save_best=True))
        curves: TrainingCallback.EvalsLog = {}
        with showing_progress(stage, None if stopping else rounds, self._quiet) as progress:
            booster = train(
                self._table.parameters,
                matrix,
                rounds,
                evals=evals,
                evals_result=curves,
                verbose_eval=False,
                callbacks=progress + stopping,
            )
        booster.set_attr(best_iteration=None, best_score=None)
        model = SavedModel(self._annotated(booster), "the model")
        self._show_done(stage, model, started)
        return Fit(model, bool(stopping), curves)

    def _warn_of_later_classes(self, examples: Examples, stage: str) -> None:
        """A split in time cannot keep the classes' shares."""
        if examples.times is not None and (classes := self._table.classes):
            counts = examples.count_classes(len(classes))
            if absent := [label for label, count in zip(classes, counts, strict=True) if not count]:
                warning(f"{stage}: the earlier rows, which it learns from, lack {listed(absent)}.")

    def _show_done(self, stage: str, model: SavedModel, started: float) -> None:
        if not self._quiet:
            line = f"{stage}: {model.describe_rounds()}, in {monotonic() - started:.1f} s"
            console(stderr=True).print(line, style="dim", soft_wrap=True)

    def _annotated(self, booster: Booster) -> Booster:
        """Add what the other commands need to know of the table."""
        recipe, classes = self._table.recipe, self._table.classes
        labels = None if classes is None else np.array(classes)
        booster._learner.edit(command_line=recipe.to_stored(), classes=labels)
        return booster


class AutoLearner(Learner):
    """Fits by AutoBoost, which is imported only here: it brings scikit-learn with it."""

    def __init__(self, table: TrainingTable, job: Job) -> None:
        from lumenboost.auto._recipe import REGRESSION_OBJECTIVES

        super().__init__(table, job)
        for name in self._params.given:
            if name not in _ALLOWED_WITH_AUTO:
                raise UsageError(f"--{name.replace('_', '-')} does not go with --auto.")
        objectives = (
            *(usual_objective("classification", n) for n in (2, 3)),
            *REGRESSION_OBJECTIVES,
        )
        if self._params.objective not in objectives:
            raise UsageError(
                f"--auto cannot fit {self._params.objective}, only {', '.join(objectives)}."
            )

    def fit(self, examples: Examples, stage: str, traced: Traced | None = None) -> Fit:
        from lumenboost.auto._problem import Options
        from lumenboost.auto._recipe import Deadline
        from lumenboost.auto._training import train_automatically

        if examples.times is not None and examples.count_times() == 1:
            raise DataError(
                f"{stage}: the rows to learn from all have one {self._table.recipe.time!r}, and "
                "--auto needs later ones to check on. Give fewer --folds, or a smaller --holdout."
            )
        self._warn_of_later_classes(examples, stage)
        started, n_threads = monotonic(), resolve_threads(self._params.nthread)
        deadline = Deadline.after(self._rounds.time_limit)
        params = self._params.merged({"nthread": n_threads})
        dataset = examples.matrix(n_threads)._dataset
        options = Options(
            examples.groups,
            examples.times,
            compact=self._rounds.compact,
            classes=self._table.classes,
        )
        booster, margins = train_automatically(dataset, params, deadline, examples.labels, options)
        booster.set_param(params.given)
        model = SavedModel(self._annotated(booster), "the model")
        self._show_done(stage, model, started)
        return Fit(model, out_of_fold=margins)


def _check_labels(table: TrainingTable, objective: Objective) -> None:
    """Name the line at fault, where the library could only name a row of some part."""
    examples = table.examples
    is_outside = ~objective.domain.contains(examples.labels.astype(np.float32))
    if is_outside.any():
        row = is_outside.argmax()
        raise DataError(
            f"{table.place(examples.lines[row])}: {table.recipe.target!r} is "
            f"{examples.labels[row]:g}, but for {objective.name} it must be "
            f"{objective.domain.description}."
        )
