"""A model's scores, beside those of a baseline that knows nothing about the rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.targets import Targets
from lumenboost._metrics import Metric, make_metric
from lumenboost._objectives.links import IDENTITY
from lumenboost.cli._console import show_table
from lumenboost.cli._examples import Examples
from lumenboost.cli._failures import UsageError, blame
from lumenboost.cli._saved_model import SavedModel


class Score(NamedTuple):
    model: float
    baseline: float
    higher_is_better: bool
    best_is_zero: bool = True  # if not, a share of the baseline means nothing

    @property
    def gain(self) -> float:
        return self.model - self.baseline if self.higher_is_better else self.baseline - self.model

    def verdict(self) -> str:
        gain = self.gain
        if not gain > 0:
            return "" if np.isnan(gain) else "no better than the baseline"
        if self.higher_is_better or not self.best_is_zero or min(self.model, self.baseline) < 0:
            return f"{gain:.3g} {'higher' if self.higher_is_better else 'lower'}"
        return f"{min(gain / self.baseline, 0.99 if self.model else 1):.0%} lower"

    def as_json(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("model", "baseline", "higher_is_better")}


def score(
    model: SavedModel,
    examples: Examples,
    metrics: Sequence[str] = (),
    margins: np.ndarray | None = None,
) -> dict[str, Score]:
    """Score by `metrics`, or else by those that the model was trained with and the usual ones."""
    predictor, objective = model.predictor, model.objective
    names = metrics or (
        *predictor.params.eval_metric,
        objective.default_metric,
        *objective.usual_metrics,
    )
    error_rate = "merror" if model.n_outputs > 1 else "error"
    margins = model.margins(examples.features) if margins is None else margins
    baseline = np.tile(predictor.baseline(), (len(examples), 1))
    if model.task == "ranking":
        # Equal scores would keep the file's order, which often has the best rows first.
        baseline = np.random.default_rng(0).random((len(examples), 1), dtype=np.float32)
    targets = examples.matrix(predictor.n_threads)._dataset.targets
    scores = {}
    for name in dict.fromkeys(names):
        with blame(UsageError):
            metric = make_metric(error_rate if name == "accuracy" else name, predictor.params)
        ours, theirs = (_evaluate(model, metric, m, examples, targets) for m in (margins, baseline))
        if name == "accuracy":
            scores[name] = Score(1 - ours, 1 - theirs, True)
        else:
            scores[metric.name] = Score(ours, theirs, metric.maximize, metric.best_is_zero)
    return scores


def _evaluate(
    model: SavedModel, metric: Metric, margins: np.ndarray, examples: Examples, targets: Targets
) -> float:
    objective, n_threads = model.objective, model.predictor.n_threads
    if model.classes is not None:  # score the probabilities that `predict` gives
        chances = objective.probabilities(margins.copy(), n_threads)
        return metric.measure(np.ascontiguousarray(chances.T), targets, n_threads)
    intercept = model.predictor.intercept
    if intercept and metric.sees_only_residuals and objective.link_function is IDENTITY:
        # Far from zero, float32 would round the errors away.
        labels = (examples.labels - intercept.value).astype(np.float32)
        margins, targets = margins - intercept.value, replace(targets, labels=labels[None])
    return metric.evaluate(
        np.ascontiguousarray(margins.T, np.float32), objective, targets, n_threads
    )


def describe_baseline(model: SavedModel) -> str:
    if model.task == "ranking":
        return "puts each query's rows in a random order"
    if model.task == "classification":
        return "gives every row the classes' shares in training"
    if model.objective.predicts_distribution:
        return "gives every row the training mean and variance"
    if model.objective.has_constant_hessian:
        return "predicts the training mean for every row"
    return "predicts one value for every row"


def scores_as_json(scores: dict[str, Score]) -> dict[str, dict[str, float]]:
    return {name: score.as_json() for name, score in scores.items()}


def show_scores(title: str, scores: dict[str, Score]) -> None:
    rows = [(name, s.model, s.baseline, s.verdict()) for name, s in scores.items()]
    show_table(title, ("", "model", "baseline", ""), rows)
