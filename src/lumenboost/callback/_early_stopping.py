"""Stops training once a score on an evaluation set no longer improves."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from lumenboost._errors import did_you_mean, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._metrics import built_in_metric
from lumenboost.callback._callbacks import EvalsLog, TrainingCallback, central_value
from lumenboost.core import Booster


class EarlyStopping(TrainingCallback):
    """Stop after `rounds` rounds in which the score has not beaten its best by over `min_delta`.

    The score is `metric_name` on the evaluation set `data_name`; each defaults to the last one.
    Unless `maximize` is given, a built-in metric goes in its own direction, and a custom one is
    minimised if it is not named for auc, aucpr, map, ndcg or precision, as `auc_weighted` is.

    The booster gets `best_iteration` and `best_score`. It goes back to that round with `save_best`,
    and always for DART and gblinear, whose later rounds overwrite what the earlier ones learned.
    One instance can serve several fits, one after another.
    """

    @tolerates_positional
    def __init__(
        self,
        *,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        if not min_delta >= 0:
            raise ValueError(f"min_delta must be at least 0, not {min_delta}.")
        if rounds < 0:
            raise ValueError(f"The number of early stopping rounds is negative: {rounds}.")
        self.rounds = rounds
        self.metric_name = metric_name
        self.data = data_name
        self.maximize = maximize
        self.save_best = save_best
        self._min_delta = min_delta
        self.starting_round = 0
        self._forget()

    def _forget(self) -> None:
        self.current_rounds = 0
        self.stopping_history: EvalsLog = {}
        self.best_scores: EvalsLog = {}
        self._best: tuple[int, Any] | None = None  # the round, and the model's weights after it

    def before_training(self, model: Any) -> Any:
        """Start afresh, counting rounds from those that the model already has."""
        if self.save_best and not isinstance(model, Booster):
            raise ValueError("save_best cannot be used in cv. Use return_models instead.")
        self._forget()
        self.starting_round = model._next_round()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Record the latest score, and return True once patience has run out."""
        if not evals_log:
            raise ValueError(
                "Early stopping needs at least 1 validation dataset and a metric to watch on it."
            )
        name = _chosen(self.data, evals_log, "data_name")
        metric = _chosen(self.metric_name, evals_log[name], "metric_name")
        score = evals_log[name][metric][-1]
        self.stopping_history.setdefault(name, {}).setdefault(metric, []).append(score)
        records = self.best_scores.setdefault(name, {}).setdefault(metric, [])
        value = central_value(score)
        if not records and self.maximize is None and _direction_of(metric).is_doubtful:
            _warn_of_direction(metric)
        if not records or self._improves(metric, value, central_value(records[-1])):
            records.append(score)
            best_iteration = self.starting_round + epoch
            model.set_attr(best_score=value, best_iteration=best_iteration)
            self._best = best_iteration, model._revisable_weights()
            self.current_rounds = 0
        else:
            self.current_rounds += 1
        stops = self.current_rounds >= self.rounds
        if stops and self.rounds and len(records) == 1 and self.maximize is None:
            _warn_if_it_only_rose(metric, value, central_value(records[0]))
        return stops

    def _after_last_round(self, model: Any) -> None:
        if self._best is None:
            return
        (best_iteration, weights), self._best = self._best, None
        # Of several callbacks like this one, the last to see an improvement has named the best.
        if model._overwrites_rounds and model.attr("best_iteration") == str(best_iteration):
            model._rewind(best_iteration + 1, weights)

    def after_training(self, model: Any) -> Any:
        """With `save_best`, return the model as it was at its best round."""
        self._after_last_round(model)
        if not (self.save_best and self.best_scores) or model._overwrites_rounds:
            return model
        best = model[: model.best_iteration + 1]
        best.best_iteration, best.best_score = model.best_iteration, model.best_score
        return best

    def _improves(self, metric: str, score: float, best: float) -> bool:
        if math.isnan(best):
            return not math.isnan(score)
        maximize = _direction_of(metric).maximize if self.maximize is None else self.maximize
        return score - self._min_delta > best if maximize else best - self._min_delta > score


def _warn_of_direction(metric: str) -> None:
    maximize = _direction_of(metric).maximize
    sought, other = ("highest", "lower") if maximize else ("lowest", "higher")
    warn(
        f"Early stopping looks for the {sought} {metric}, but can only guess at a custom metric's "
        f"direction. If {other} is better, pass maximize={not maximize} to train or to an "
        f"EarlyStopping callback; maximize={maximize} confirms the guess."
    )


def _warn_if_it_only_rose(metric: str, last: float, first: float) -> None:
    """A custom metric that was lowest in the first round is likely one to maximise."""
    maximize, is_warned_of = _direction_of(metric)
    if built_in_metric(metric) is None and last > first and not (maximize or is_warned_of):
        _warn_of_direction(metric)


def _chosen(name: str | None, choices: Mapping[str, Any], argument: str) -> str:
    if not name:
        return list(choices)[-1]
    if name not in choices:
        raise ValueError(
            f"{argument} is {name!r}, but only {', '.join(choices)} can be watched."
            + did_you_mean(name, choices)
        )
    return name


# Whether early stopping looks for a metric's highest score or its lowest, if nobody has said.


# Programs count on a custom metric being maximised if its name starts like these. But so do
# prediction_error and auction_loss, so the name's whole words have to bear that out.
_MAXIMISED_STARTS = ("auc", "pre", "map", "ndcg", "interval-regression-accuracy")
_NAMED_FOR_BUILT_IN = re.compile(
    r"(auc(pr|roc|mu)?|ndcg[a-z]*|prec(ision)?(at)?k?)\b"
    r"|(pre|map)(at)?k?( (at|k|score|custom|metric|eval))*$"  # these two are also plain English
)
_SCORE_WORD = re.compile(
    r"\b(auc(pr|roc)?|ndcg|map|precision|recall|acc(uracy)?|score|gain|profit|corr(elation)?)\b"
)
_LOSS_WORD = re.compile(
    r"\b([a-z]*(loss|error)(es|s)?|err|cost|gap|regret|deviance|distance|neg(ative|ated)?|minus"
    r"|r?msl?e|mae|[sw]?mape|nll)\b"
)


class _Direction(NamedTuple):
    maximize: bool
    is_doubtful: bool  # a guess, or not what XGBoost would do: the user should be told


@lru_cache(maxsize=256)
def _direction_of(name: str) -> _Direction:
    """A built-in metric states its direction. A custom one is minimised, unless named for one."""
    if (metric := built_in_metric(name)) is not None:
        return _Direction(metric.maximize, False)
    words = " ".join(re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    is_loss, is_score = bool(_LOSS_WORD.search(words)), bool(_SCORE_WORD.search(words))
    if not name.startswith(_MAXIMISED_STARTS):
        return _Direction(False, name.endswith("_score") or (is_score and not is_loss))
    if is_loss:
        return _Direction(False, True)
    if _NAMED_FOR_BUILT_IN.match(words):
        return _Direction(True, False)
    return _Direction(is_score or words.startswith("pre "), True)
