"""Booster's methods for one round of training, and for scoring."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeAlias

from lumenboost._boosting.derivatives import Derivatives, Differentiate, for_user, from_user
from lumenboost._keywords import tolerates_positional
from lumenboost._model.forest import Forest
from lumenboost._model.linear import LinearModel
from lumenboost._runtime.communicator import current_communicator
from lumenboost._types import Floats
from lumenboost.core._booster_base import BoosterBase, dataset_of
from lumenboost.core._booster_prediction import as_predictions
from lumenboost.core._matrix import DMatrix
from lumenboost.objective import Objective, TreeObjective

Evals: TypeAlias = Sequence[tuple[DMatrix, str]]
# By the name of the evaluation set and of the metric.
Scores: TypeAlias = dict[tuple[str, str], Any]
# What later rounds may overwrite: a whole linear model, or DART's factor on each tree.
RevisableWeights: TypeAlias = LinearModel | list[float] | None


class BoosterTraining(BoosterBase):
    def update(
        self, dtrain: DMatrix, iteration: int, fobj: Callable[..., Any] | None = None
    ) -> None:
        """Add one round. If it fails or is interrupted, the model keeps only its earlier rounds.

        `fobj` is a custom objective, as `obj` is for `train`. `iteration` is only passed on to it:
        sampling follows the number of rounds that the model has.
        """
        custom = None if fobj is None else differentiate_with(fobj, dtrain, iteration)
        self._learner.boost(dataset_of(dtrain, "dtrain"), custom)

    @tolerates_positional
    def boost(
        self,
        dtrain: DMatrix,
        iteration: int,
        *,
        grad: Any = None,
        hess: Any = None,
        fobj: Callable[..., Any] | None = None,
    ) -> None:
        """Add one round from the derivatives `grad` and `hess`, or from a custom objective."""
        n_derivatives = (grad is not None) + (hess is not None)
        if n_derivatives != (2 if fobj is None else 0):
            raise ValueError("boost needs either both grad and hess, or fobj.")
        self.update(dtrain, iteration, (lambda *_: (grad, hess)) if fobj is None else fobj)

    def eval_set(
        self,
        evals: Evals,
        iteration: int = 0,
        feval: Callable[..., Any] | None = None,
        output_margin: bool = True,
    ) -> str:
        """Score (data, name) pairs, and return a line such as "[3]\\tvalid-rmse:0.52".

        `feval` is a custom metric, as `custom_metric` is for `train`. It gets margins if
        `output_margin` is set, and predictions otherwise.
        """
        scores = self._scores(checked_evals(evals), feval, output_margin)
        built_in = {metric.name for metric in self._learner.configure().metrics}
        return f"[{iteration}]" + "".join(
            f"\t{name}-{metric}:{score:.{17 if metric in built_in else 6}f}"
            for (name, metric), score in scores.items()
        )

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        """Score one data set, as `eval_set` does."""
        return self.eval_set([(data, name)], iteration)

    def reset(self) -> Self:
        """Free the memory held for training and scoring, and return this booster."""
        self._learner.release()
        return self

    def _scores(
        self, evals: Evals, custom_metric: Callable[..., Any] | None, output_margin: bool
    ) -> Scores:
        learner = self._learner
        scores: Scores = {}
        for data, name in evals:
            for metric, score in learner.evaluate(data._dataset):
                scores[name, metric] = score
        if custom_metric is not None:
            for data, name in evals:
                margins = learner.margins_by_row(data._dataset)
                given = as_predictions(margins, learner.configure(), output_margin, False)
                for metric, score in _custom_scores(custom_metric, given, data):
                    # Last, even if it replaces a built-in metric: early stopping watches the last.
                    scores.pop((name, metric), None)
                    scores[name, metric] = score
        return scores

    def _next_round(self) -> int:
        return self._learner.next_round

    @property
    def _overwrites_rounds(self) -> bool:
        """Whether the model of an earlier round is more than a slice of this one."""
        booster = self._model.booster
        return not isinstance(booster, Forest) or booster.tree_weights is not None

    def _revisable_weights(self) -> RevisableWeights:
        booster = self._model.booster
        if isinstance(booster, LinearModel):
            return booster.copy()
        return booster.tree_weights and booster.tree_weights.copy()

    def _rewind(self, n_rounds: int, weights: RevisableWeights) -> None:
        """Go back to when there were this many rounds, and `_revisable_weights` gave these."""
        model = self.reset()._model
        if isinstance(weights, LinearModel):
            model.booster = weights
        elif isinstance(model.booster, Forest):
            forest = model.booster.sliced(range(n_rounds))
            forest.set_tree_weights(weights)
            model.booster = forest


def differentiate_with(
    objective: Callable[..., Any], dtrain: DMatrix, iteration: int
) -> Differentiate:
    """Adapt a user's objective to the boosting loop."""
    if not callable(objective):
        raise TypeError(
            f"A custom objective must be a function, not {objective!r}. "
            "Name a built-in one in the objective parameter."
        )

    def differentiate(margins: Floats) -> Derivatives:
        arguments = (iteration,) if isinstance(objective, Objective) else ()
        pair = objective(*arguments, for_user(margins), dtrain)
        derivatives = from_user(pair, len(margins), margins.shape[1])
        if not isinstance(objective, TreeObjective):
            return derivatives
        summary = objective.split_grad(iteration, *pair)
        if summary is None:
            return derivatives
        return derivatives._replace(summary=from_user(summary, None, margins.shape[1]))

    return differentiate


def checked_evals(evals: Iterable[Any]) -> list[tuple[DMatrix, str]]:
    by_name: dict[str, DMatrix] = {}
    for pair in evals:
        match pair:
            case (DMatrix() as data, str(name)):
                if by_name.setdefault(name, data) is not data:
                    raise ValueError(f"Two evaluation sets are both named {name!r}.")
            case _:
                raise TypeError("evals must be a list of (DMatrix, name) pairs.")
    return [(data, name) for name, data in by_name.items()]


def _custom_scores(
    metric: Callable[..., Any], predictions: Floats, data: DMatrix
) -> list[tuple[str, float]]:
    """Each worker that has rows scores its own, and all take the mean, weighted by rows."""
    communicator, n_rows = current_communicator(), data.num_row()
    if communicator.size == 1:
        return _named_scores(metric(predictions, data))
    own = _named_scores(metric(predictions, data)) if n_rows else []
    reports = communicator.allgather((n_rows, own))
    all_rows = sum(count for count, _ in reports)
    means: dict[str, float] = {}
    for count, scores in reports:
        for name, score in scores:
            means[name] = means.get(name, 0.0) + score * count / all_rows
    return list(means.items())


def _named_scores(result: Any) -> list[tuple[str, float]]:
    try:
        pairs = [result] if len(result) and isinstance(result[0], str) else result
        return [(str(name), float(score)) for name, score in pairs]
    except (TypeError, ValueError, IndexError, KeyError):
        raise TypeError(
            f"A custom metric must return (name, score) or a list of such pairs, not {result!r}."
        ) from None
