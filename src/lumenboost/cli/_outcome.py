"""Trains a model and scores it on rows that it has not seen."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lumenboost.cli._console import counted, note, warning
from lumenboost.cli._examples import Examples
from lumenboost.cli._failures import DataError
from lumenboost.cli._fitting import HELD_OUT, Fit, Job, Learner
from lumenboost.cli._model_table import read_examples
from lumenboost.cli._options import Checking, TargetColumns
from lumenboost.cli._saved_model import SavedModel
from lumenboost.cli._scores import Score, score
from lumenboost.cli._training_table import TrainingTable

_HOLDOUT = 0.2
_FEWEST_TO_HOLD_OUT = 5
_NO_SCORE = "There are too few rows or groups to hold some out, so the model has no score."


Scored = Literal["saved model", "first fit", "out of fold"]


@dataclass(frozen=True)
class Trial:
    """Margins for rows that were not learned from, and their scores."""

    scored: Scored
    model: SavedModel
    held_out: Examples
    scores: dict[str, Score]
    margins: np.ndarray

    def describe(self) -> str:
        """Say which rows these are, and how the scores bear on the saved model."""
        time = None if self.held_out.times is None else self.model.recipe.time
        which = "" if time is None else f"The rows are the latest by {time!r}. "
        return which + self._describe_model(is_in_time=time is not None)

    def _describe_model(self, is_in_time: bool) -> str:
        if self.scored == "out of fold" and is_in_time:
            return (
                "Each is predicted by a fit to earlier rows. These rows also chose the rounds, "
                "and the saved model has learned from them too."
            )
        if self.scored == "out of fold":
            return (
                "Each row is predicted by the fold of the saved model that did not learn from it. "
                "These rows also chose the rounds, which flatters a small table."
            )
        if self.scored == "first fit":
            return (
                "These are of a first fit, with the saved model's parameters and rounds but "
                "without these rows. The saved model has learned from them too."
            )
        return "These are of the saved model: these rows neither trained it nor chose its rounds."


@dataclass(frozen=True)
class Outcome:
    table: TrainingTable
    fit: Fit
    saved: SavedModel
    saw_all_rows: bool
    trial: Trial | None

    def describe_fit(self) -> str:
        rounds = self.saved.describe_rounds()
        if self.fit.stopped_early:
            rounds += ", chosen by early stopping"
        elif self.saved.choices:
            rounds += ", chosen by AutoBoost"
        rows = counted(len(self.table.examples), "row")
        return f"{rounds}, fitted to {'all' if self.saw_all_rows else 'part of the'} {rows}"


def train_and_score(job: Job, checking: Checking, for_report: bool) -> Outcome:
    """Fit some rows, score on the others, and then fit them all.

    The table        |------------ kept -------------|- held out -|
    First fit        |---- training ----|-validation-|   scored
    Saved model      |------ training, for as many rounds --------|
    """
    table = job.read()
    learner = job.learner(table)
    if job.rounds.auto and checking.refit and checking.test is None and checking.holdout != 0:
        return _fit_once(table, learner, checking, for_report)
    kept, held_out = _divide(table.examples, checking, learner.seed)
    if for_report and held_out is None and checking.test is None:
        raise DataError(f"{table.name} has too few rows to hold some out for --report.")
    traced = {} if held_out is None else {HELD_OUT: held_out}
    fit = learner.fit(kept, "Training", traced if for_report else None)
    if table.recipe.time and held_out is None and not (fit.stopped_early or job.rounds.auto):
        warning("--time has no effect: no rows are held out, to score on or to choose the rounds.")
    saved, saw_all_rows = fit.model, held_out is None and not fit.stopped_early
    if checking.refit and not saw_all_rows:
        stage = f"Refitting on all {counted(len(table.examples), 'row')}"
        saved, saw_all_rows = learner.refit(fit, stage), True
    scored = fit.model
    if checking.test is not None:
        scored = saved
        reading = job.reading.for_another_file()
        held_out, _ = read_examples(saved, checking.test, reading, TargetColumns())
    trial = None
    if held_out is not None:
        which: Scored = "saved model" if scored is saved else "first fit"
        margins = scored.margins(held_out.features)
        trial = Trial(which, scored, held_out, score(scored, held_out, margins=margins), margins)
    return Outcome(table, fit, saved, saw_all_rows, trial)


def _fit_once(
    table: TrainingTable, learner: Learner, checking: Checking, for_report: bool
) -> Outcome:
    """Score AutoBoost by its own folds. A second fit would choose afresh, and be another model."""
    if checking.holdout is not None:
        warning("--holdout has no effect: --auto is scored out of fold, unless with --no-refit.")
    fit = learner.fit(table.examples, "Training")
    assert fit.out_of_fold is not None
    rows = np.flatnonzero(~np.isnan(fit.out_of_fold[:, 0]))
    if not len(rows):
        if for_report:
            raise DataError(f"{table.name} has too few rows to hold some out for --report.")
        note(_NO_SCORE)
        return Outcome(table, fit, fit.model, True, None)
    examples, margins = table.examples.take(rows), fit.out_of_fold[rows]
    scores = score(fit.model, examples, margins=margins)
    trial = Trial("out of fold", fit.model, examples, scores, margins)
    return Outcome(table, fit, fit.model, True, trial)


def _divide(examples: Examples, checking: Checking, seed: int) -> tuple[Examples, Examples | None]:
    if checking.test is not None or checking.holdout == 0:
        return examples, None
    if checking.holdout is not None or examples.count_units() >= _FEWEST_TO_HOLD_OUT:
        kept, held_out = examples.hold_out(checking.holdout or _HOLDOUT, seed)
        if len(held_out):
            if unused := len(examples) - len(kept) - len(held_out):
                note(
                    f"{counted(unused, 'row')} neither train the first fit nor score it, so that "
                    "the held-out rows are both later and of other groups."
                )
            return kept, held_out
    note(_NO_SCORE)
    return examples, None
