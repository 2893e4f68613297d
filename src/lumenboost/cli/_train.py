"""The commands that learn from a table: `train` and `cv`."""

from pathlib import Path
from typing import Any

import numpy as np

from lumenboost._runtime.files import write_atomically
from lumenboost.cli._console import counted, listed, recording_remarks, say, show_json, show_table
from lumenboost.cli._failures import DataError, OutputError, UsageError, blame
from lumenboost.cli._fitting import Job
from lumenboost.cli._inspect import describe_features, show_importances, summarise
from lumenboost.cli._options import Checking
from lumenboost.cli._outcome import Outcome, train_and_score
from lumenboost.cli._output import check_destination
from lumenboost.cli._report import render_report
from lumenboost.cli._scores import Score, describe_baseline, score, scores_as_json, show_scores


def run_train(
    job: Job, checking: Checking, output: Path, report: Path | None, as_json: bool
) -> None:
    if "-" in (str(output), str(report)):
        raise UsageError("--output and --report need the names of files, not standard output.")
    check_destination(output, "--output", job.file, checking.test)
    check_destination(report, "--report", job.file, checking.test, output)
    if report is not None and checking.holdout == 0 and checking.test is None:
        raise UsageError("--report needs rows to score on: give --test, or a --holdout above 0.")
    with recording_remarks() as remarks:
        outcome = train_and_score(job, checking, for_report=report is not None)
    with blame(OutputError, output):
        form = "json" if output.suffix.lower() == ".json" else "ubj"
        write_atomically(output, outcome.saved.booster.save_raw(form))
    if report is not None:
        page = render_report(outcome, remarks)
        with blame(OutputError, report):
            write_atomically(report, page.encode(errors="replace"))
    if as_json:
        show_json({"model": str(output), "report": report and str(report), **_as_json(outcome)})
    else:
        _show(outcome, output, report)


def _as_json(outcome: Outcome) -> dict[str, Any]:
    model, trial = outcome.saved, outcome.trial
    return {
        "task": model.task,
        "objective": model.objective.name,
        "target": model.recipe.target,
        "classes": model.classes,
        "rows": len(outcome.table.examples),
        "held_out_rows": 0 if trial is None else len(trial.held_out),
        "scored": trial and trial.scored,
        "rounds": model.n_rounds,
        **({"auto": model.choices} if model.choices else {}),
        "scores": {} if trial is None else scores_as_json(trial.scores),
        "features": describe_features(model),
        "left_out": outcome.table.left_out,
    }


def _show(outcome: Outcome, output: Path, report: Path | None) -> None:
    model, table, trial = outcome.saved, outcome.table, outcome.trial
    say(f"\n{summarise(model)}")
    if table.left_out:
        say(f"Left out: {listed(table.left_out, 10)}.", "dim")
    if trial is not None:
        show_scores(f"Scores on {counted(len(trial.held_out), 'held-out row')}", trial.scores)
        say(f"  {trial.describe()}", "dim")
        say(f"  The baseline {describe_baseline(model)}.", "dim")
    show_importances(model, 5)
    say(f"\nSaved {output}: {outcome.describe_fit()}.")
    if report is not None:
        say(f"Saved {report}.")


def run_cv(job: Job, n_folds: int, as_json: bool) -> None:
    table = job.read()
    examples, learner = table.examples, job.learner(table)
    if examples.count_units() < n_folds:
        units = counted(examples.count_units(), "row" if examples.groups is None else "group")
        raise DataError(f"{table.name} has {units}: too few for {n_folds} folds.")
    time = table.recipe.time
    if time is not None and examples.count_times() <= n_folds:
        raise DataError(
            f"{table.name} has {examples.count_times()} different values of {time!r}, and "
            f"{n_folds} folds in time need {n_folds + 1}. Give fewer --folds."
        )
    rounds: list[int] = []
    by_metric: dict[str, list[Score]] = {}
    for fold, (kept, held_out) in enumerate(examples.folds(n_folds, learner.seed), 1):
        if not len(kept):
            raise DataError(
                f"Fold {fold} has no earlier rows of another {table.recipe.group!r} to learn from. "
                "Give fewer --folds."
            )
        model = learner.fit(kept, f"Fold {fold} of {n_folds}").model
        rounds.append(model.n_rounds)
        for name, result in score(model, held_out).items():
            by_metric.setdefault(name, []).append(result)
    means = {name: _mean(scores) for name, scores in by_metric.items()}
    folds = {name: [score.model for score in scores] for name, scores in by_metric.items()}
    spreads = {name: float(np.std(values)) for name, values in folds.items()}
    if as_json:
        scores = {
            name: {**mean.as_json(), "std": spreads[name], "folds": folds[name]}
            for name, mean in means.items()
        }
        about = {
            "task": model.task,
            "objective": model.objective.name,
            "target": table.recipe.target,
        }
        show_json(about | {"rows": len(examples), "rounds": rounds, "scores": scores})
        return
    say(f"\n{summarise(model)}")
    show_table(
        f"Means over {n_folds} folds of {counted(len(examples), 'row')}",
        ("", "model", "±", "baseline", ""),
        [(name, s.model, spreads[name], s.baseline, s.verdict()) for name, s in means.items()],
    )
    if time is not None:
        say(f"  Each fold is a period of {time!r}, predicted from the periods before it.", "dim")
    say(f"  The baseline {describe_baseline(model)}.", "dim")
    say(f"\nRounds in each fold: {', '.join(map(str, rounds))}.")


def _mean(scores: list[Score]) -> Score:
    model, baseline, *_ = np.mean(scores, axis=0).tolist()
    return scores[0]._replace(model=model, baseline=baseline)
