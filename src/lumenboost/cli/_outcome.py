"""Trains a model and scores it on rows that it has not seen."""

from dataclasses import dataclass

from lumenboost.cli._console import counted, note
from lumenboost.cli._examples import Examples
from lumenboost.cli._failures import DataError
from lumenboost.cli._fitting import HELD_OUT, Fit, Job
from lumenboost.cli._model_table import read_examples
from lumenboost.cli._options import Checking, TargetColumns
from lumenboost.cli._saved_model import SavedModel
from lumenboost.cli._scores import Score, score
from lumenboost.cli._training_table import TrainingTable

_HOLDOUT = 0.2
_FEWEST_TO_HOLD_OUT = 5


@dataclass(frozen=True)
class Trial:
    """A model, and how it did on rows that neither trained it nor chose its rounds."""

    model: SavedModel
    held_out: Examples
    scores: dict[str, Score]


@dataclass(frozen=True)
class Outcome:
    table: TrainingTable
    fit: Fit
    saved: SavedModel
    saw_all_rows: bool
    trial: Trial | None

    def describe_fit(self) -> str:
        rounds = counted(self.saved.n_rounds, "round")
        if self.fit.stopped_early:
            rounds += ", chosen by early stopping"
        elif self.saved.choices:
            rounds += " in all, chosen by AutoBoost"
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
    kept, held_out = _divide(table.examples, checking, learner.seed)
    if for_report and held_out is None and checking.test is None:
        raise DataError(f"{table.name} has too few rows to hold some out for --report.")
    traced = {} if held_out is None else {HELD_OUT: held_out}
    fit = learner.fit(kept, "Training", traced if for_report else None)
    saved, saw_all_rows = fit.model, held_out is None and not fit.stopped_early
    if checking.refit and not saw_all_rows:
        stage = f"Refitting on all {counted(len(table.examples), 'row')}"
        saved, saw_all_rows = learner.refit(fit, stage), True
    scored = fit.model
    if checking.test is not None:
        scored = saved
        reading = job.reading.for_another_file()
        held_out, _ = read_examples(saved, checking.test, reading, TargetColumns())
    trial = None if held_out is None else Trial(scored, held_out, score(scored, held_out))
    return Outcome(table, fit, saved, saw_all_rows, trial)


def _divide(examples: Examples, checking: Checking, seed: int) -> tuple[Examples, Examples | None]:
    if checking.test is not None or checking.holdout == 0:
        return examples, None
    if checking.holdout is not None or examples.count_units() >= _FEWEST_TO_HOLD_OUT:
        kept, held_out = examples.hold_out(checking.holdout or _HOLDOUT, seed)
        if len(held_out):
            return kept, held_out
    note("There are too few rows or groups to hold some out, so the model has no score.")
    return examples, None
