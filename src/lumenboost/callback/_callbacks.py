"""The callback interface, the container that calls callbacks, and the simple built-in ones."""

import os
import pickle
from abc import ABC
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.files import write_atomically
from lumenboost.core import Booster, DMatrix
from lumenboost.core._booster import Evals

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


def _print_line(line: str) -> None:
    current_communicator().print(line.rstrip("\n"))


class EvaluationMonitor(TrainingCallback):
    """Hand `logger` a line of scores every `period` rounds, and for the last round.

    Only the worker numbered `rank` does so. `show_stdv` adds the spread over the folds, in `cv`.
    """

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] = _print_line,
    ) -> None:
        if period < 1:
            raise ValueError(f"The period between printed rounds must be at least 1, not {period}.")
        self.printer_rank = rank
        self.period = period
        self.show_stdv = show_stdv
        # None for the default, so that a pickle does not refer to a private function.
        self._logger = None if logger is _print_line else logger
        self._unprinted: tuple[int, EvalsLog] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Print this round's scores if they are due."""
        if evals_log:
            self._unprinted = epoch, evals_log
            if epoch % self.period == 0:
                self._print()
        return False

    def after_training(self, model: Any) -> Any:
        """Print the last round's scores if they were not due."""
        self._print()
        return model

    def _print(self) -> None:
        if self._unprinted is None or current_communicator().rank != self.printer_rank:
            return
        (epoch, evals_log), self._unprinted = self._unprinted, None
        fields = "".join(
            f"\t{name}-{metric}:{self._format(scores[-1])}"
            for name, metrics in evals_log.items()
            for metric, scores in metrics.items()
        )
        (self._logger or _print_line)(f"[{epoch}]{fields}\n")

    def _format(self, score: Score) -> str:
        if not isinstance(score, tuple):
            return f"{score:.5f}"
        mean, deviation = score
        return f"{mean:.5f}+{deviation:.5f}" if self.show_stdv else f"{mean:.5f}"


class LearningRateScheduler(TrainingCallback):
    """Take the learning rate from a function of the round number, or from a sequence.

    As in XGBoost, the rate for `epoch` is set after that round, so it takes effect in the next
    one. The first round uses the `learning_rate` parameter.
    """

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if callable(learning_rates):
            self.learning_rates = learning_rates
        elif isinstance(learning_rates, Sequence | np.ndarray):
            self.learning_rates = list(learning_rates).__getitem__
        else:
            raise TypeError(
                f"learning_rates must be a function or a sequence, not {learning_rates!r}."
            )

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Set the rate of the next round."""
        try:
            rate = self.learning_rates(epoch)
        except IndexError as error:
            raise IndexError(f"learning_rates has no entry for round {epoch}.") from error
        model.set_param("learning_rate", rate)
        return False


class TrainingCheckPoint(TrainingCallback):
    """Write `directory/name_<round>.ubj` every `interval` rounds, or `.pkl` with `as_pickle`.

    Rounds count from 0, so `model_100.ubj` holds 101. A file appears whole or not at all.
    Passing it to `train` as `xgb_model` continues as if training had never stopped.
    """

    default_format = "ubj"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        if interval < 1:
            raise ValueError(f"interval must be at least 1, not {interval}.")
        self._directory = os.fspath(directory)
        self._name = name
        self._as_pickle = as_pickle
        self._interval = interval
        self._starting_round = 0

    def before_training(self, model: Any) -> Any:
        """Make the directory, so that a bad path fails now and not after many rounds."""
        if not isinstance(model, Booster):
            raise ValueError("TrainingCheckPoint cannot be used in cv, which has no one model.")
        Path(self._directory).mkdir(parents=True, exist_ok=True)
        self._starting_round = model._next_round()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Save the model if a checkpoint is due."""
        if epoch > 0 and epoch % self._interval == 0 and current_communicator().rank == 0:
            suffix = "pkl" if self._as_pickle else self.default_format
            path = Path(self._directory, f"{self._name}_{self._starting_round + epoch}.{suffix}")
            if model._overwrites_rounds:  # then the file cannot give the best round's predictions
                model = model.copy()
                model.set_attr(best_iteration=None, best_score=None)
            if self._as_pickle:
                write_atomically(path, pickle.dumps(model))
            else:
                model.save_model(path)
        return False
