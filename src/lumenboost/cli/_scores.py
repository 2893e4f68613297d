"""A model's scores, beside those of a baseline that knows nothing about the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lumenboost._metrics import make_metric
from lumenboost._objectives import make_objective
from lumenboost._runtime import resolve_threads
from lumenboost._types import Floats
from lumenboost.cli._console import show_table
from lumenboost.cli._examples import Examples
from lumenboost.cli._failures import UsageError, blame
from lumenboost.cli._saved_model import SavedModel

# What people look for beside the objective's own metric.
_USUAL_METRICS = {
    "reg:squarederror": ("mae",),
    "binary:logistic": ("auc", "accuracy"),
    "binary:logitraw": ("auc",),
    "binary:hinge": ("accuracy",),
    "multi:softprob": ("accuracy",),
    "multi:softmax": ("accuracy",),
    "rank:ndcg": ("ndcg@10",),
    "rank:pairwise": ("ndcg@10",),
    **dict.fromkeys(
        [
            *("reg:squaredlogerror", "reg:absoluteerror", "reg:pseudohubererror"),
            *("count:poisson", "reg:gamma", "reg:tweedie"),
        ],
        ("rmse", "mae"),
    ),
}


class Score(NamedTuple):
    model: float
    baseline: float
    higher_is_better: bool

    @property
    def gain(self) -> float:
        return self.model - self.baseline if self.higher_is_better else self.baseline - self.model

    def verdict(self) -> str:
        gain = self.gain
        if not gain > 0:
            return "" if np.isnan(gain) else "no better than the baseline"
        if self.higher_is_better or min(self.model, self.baseline) < 0:
            return f"{gain:.3g} {'higher' if self.higher_is_better else 'lower'}"
        return f"{min(gain / self.baseline, 0.99 if self.model else 1):.0%} lower"


def score(
    model: SavedModel,
    examples: Examples,
    metrics: Sequence[str] = (),
    margins: Floats | None = None,
) -> dict[str, Score]:
    """Score by `metrics`, or else by those that the model was trained with and the usual ones."""
    params = model.booster._params
    if model.objective == "binary:logitraw":  # score the probabilities that `predict` gives
        params = params.merged({"objective": "binary:logistic"})
    objective, n_threads = make_objective(params), resolve_threads(params.nthread)
    usual = _USUAL_METRICS.get(model.objective, ())
    names = metrics or (*params.eval_metric, objective.default_metric, *usual)
    error_rate = "merror" if model.n_outputs > 1 else "error"
    targets = examples.matrix(n_threads)._dataset.targets
    start = model.intercepts()
    if margins is None:
        margins = model.margins(model.matrix(examples.features))
    rivals = [np.ascontiguousarray(m.T) for m in (margins, _baseline(model, start, len(examples)))]
    scores = {}
    for name in dict.fromkeys(names):
        with blame(UsageError):
            metric = make_metric(error_rate if name == "accuracy" else name, params)
        ours, theirs = (metric.evaluate(m, objective, targets, n_threads) for m in rivals)
        if name == "accuracy":
            scores[name] = Score(1 - ours, 1 - theirs, True)
        else:
            scores[metric.name] = Score(ours, theirs, metric.maximize)
    return scores


def _baseline(model: SavedModel, start: Floats, n_rows: int) -> Floats:
    if model.task == "ranking":
        # Equal scores would keep the file's order, which often has the best rows first.
        return np.random.default_rng(0).random((n_rows, 1), dtype=np.float32)
    return np.tile(start, (n_rows, 1))


def describe_baseline(model: SavedModel) -> str:
    if model.task == "ranking":
        return "puts each query's rows in a random order"
    if model.task == "classification":
        return "gives every row the classes' shares in training"
    if model.objective == "reg:squarederror":
        return "predicts the training mean for every row"
    return "predicts one value for every row"


def scores_as_json(scores: dict[str, Score]) -> dict[str, dict[str, float]]:
    return {name: score._asdict() for name, score in scores.items()}


def show_scores(title: str, scores: dict[str, Score]) -> None:
    rows = [(name, s.model, s.baseline, s.verdict()) for name, s in scores.items()]
    show_table(title, ("", "model", "baseline", ""), rows)
