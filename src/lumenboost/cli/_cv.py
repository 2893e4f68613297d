"""`lumenboost cv`."""

import numpy as np

from lumenboost.cli._console import counted, say, show_json, show_table
from lumenboost.cli._failures import DataError
from lumenboost.cli._fitting import Job
from lumenboost.cli._inspect import summarise
from lumenboost.cli._scores import Score, describe_baseline, score


def run_cv(job: Job, n_folds: int, as_json: bool) -> None:
    table = job.read()
    examples, learner = table.examples, job.learner(table)
    if examples.count_units() < n_folds:
        units = counted(examples.count_units(), "row" if examples.groups is None else "group")
        raise DataError(f"{table.name} has {units}: too few for {n_folds} folds.")
    rounds: list[int] = []
    by_metric: dict[str, list[Score]] = {}
    for fold, (kept, held_out) in enumerate(examples.folds(n_folds, learner.seed), 1):
        model = learner.fit(kept, f"Fold {fold} of {n_folds}").model
        rounds.append(model.n_rounds)
        for name, result in score(model, held_out).items():
            by_metric.setdefault(name, []).append(result)
    means = {name: _mean(scores) for name, scores in by_metric.items()}
    folds = {name: [score.model for score in scores] for name, scores in by_metric.items()}
    spreads = {name: float(np.std(values)) for name, values in folds.items()}
    if as_json:
        scores = {
            name: {**mean._asdict(), "std": spreads[name], "folds": folds[name]}
            for name, mean in means.items()
        }
        about = {"task": model.task, "objective": model.objective, "target": table.recipe.target}
        show_json(about | {"rows": len(examples), "rounds": rounds, "scores": scores})
        return
    say(f"\n{summarise(model)}")
    show_table(
        f"Means over {n_folds} folds of {counted(len(examples), 'row')}",
        ("", "model", "±", "baseline", ""),
        [(name, s.model, spreads[name], s.baseline, s.verdict()) for name, s in means.items()],
    )
    say(f"  The baseline {describe_baseline(model)}.", "dim")
    say(f"\nRounds in each fold: {', '.join(map(str, rounds))}.")


def _mean(scores: list[Score]) -> Score:
    model, baseline, _ = np.mean(scores, axis=0).tolist()
    return Score(model, baseline, scores[0].higher_is_better)
