"""The callback interface, and the container that scores each round and calls the callbacks."""

from abc import ABC
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lumenboost.core import DMatrix
from lumenboost.core._booster_training import Evals

# In `cv`, a score is the mean and the standard deviation over the folds.
Score: TypeAlias = Any
EvalsLog: TypeAlias = dict[str, dict[str, list[Score]]]


class TrainingCallback(ABC):  # noqa: B024 - every hook is optional
    """Subclass this and override any of the four hooks.

    `model` is the Booster; in `cv` it stands for all folds, which are in `model.cvfolds`.
    `epoch` counts the rounds of this call from 0. `evals_log[set_name][metric]` lists the scores
    so far.
    """

    EvalsLog: TypeAlias = EvalsLog

    def __init__(self) -> None:  # noqa: B027
        pass

    def before_training(self, model: Any) -> Any:
        """Run once, before the first round. Return the model to train."""
        return model

    def after_training(self, model: Any) -> Any:
        """Run once, after the last round. Return the model to hand back."""
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Run before each round. Return True to stop without it."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Run after each round has been scored. Return True to stop."""
        return False

    def _after_last_round(self, model: Any) -> None:  # noqa: B027
        """Settle the model in place, before any callback's `after_training` can save it."""


class CallbackContainer:
    """Runs callbacks in order, and keeps the scores that they see in `history`.

    `metric` is a custom metric, which gets margins if `output_margin` is set and predictions
    otherwise. `is_cv` says that the model is the set of folds that `cv` trains.
    """

    def __init__(
        self,
        callbacks: Sequence[TrainingCallback],
        metric: Callable[..., Any] | None = None,
        output_margin: bool = True,
        is_cv: bool = False,
    ) -> None:
        for callback in callbacks:
            if not isinstance(callback, TrainingCallback):
                raise TypeError(f"Each callback must be a TrainingCallback, not {callback!r}.")
        if metric is not None and not callable(metric):
            raise TypeError(
                f"custom_metric must be a function, not {metric!r}. "
                "Name built-in metrics in the eval_metric parameter."
            )
        self.callbacks = list({id(callback): callback for callback in callbacks}.values())
        self.metric = metric
        self.history: EvalsLog = OrderedDict()
        self.is_cv = is_cv
        self._output_margin = output_margin

    def before_training(self, model: Any) -> Any:
        """Pass the model through each callback's `before_training`."""
        return self._pass_through("before_training", model)

    def after_training(self, model: Any) -> Any:
        """Pass the model through each callback's `after_training`."""
        for callback in self.callbacks:
            callback._after_last_round(model)
        return self._pass_through("after_training", model)

    def before_iteration(
        self, model: Any, epoch: int, dtrain: DMatrix, evals: Evals | None
    ) -> bool:
        """Return True as soon as a callback asks to stop."""
        for callback in self.callbacks:
            if callback.before_iteration(model, epoch, self.history):
                return True
        return False

    def after_iteration(self, model: Any, epoch: int, dtrain: DMatrix, evals: Evals | None) -> bool:
        """Add this round's scores to `history`. Return True as soon as a callback asks to stop."""
        history = self.history
        if evals or self.is_cv:
            scores = model._scores(evals, self.metric, self._output_margin)
            for (name, metric), score in scores.items():
                if name not in history:
                    history[name] = OrderedDict()
                history[name].setdefault(metric, []).append(score)
        for callback in self.callbacks:  # noqa: SIM110
            if callback.after_iteration(model, epoch, history):
                return True
        return False

    def _pass_through(self, hook: str, model: Any) -> Any:
        for callback in self.callbacks:
            model = getattr(callback, hook)(model)
            if not hasattr(model, "_scores"):
                raise TypeError(
                    f"{type(callback).__name__}.{hook} must return the model, not {model!r}."
                )
        return model


def central_value(score: Score) -> float:
    """Return a score as one number: the mean over the folds, in `cv`."""
    return float(score[0] if isinstance(score, tuple) else score)
