"""The loop over rounds that `train` and `cv` share."""

from collections.abc import Callable, Iterable
from typing import Any

from lumenboost._errors import warn
from lumenboost.callback import (
    CallbackContainer,
    EarlyStopping,
    EvaluationMonitor,
    TrainingCallback,
)
from lumenboost.core import DMatrix
from lumenboost.core._booster_training import Evals
from lumenboost.training._progress import progress_bar


def all_callbacks(
    callbacks: Iterable[TrainingCallback] | None,
    verbose_eval: bool | int | None,
    early_stopping_rounds: int | None,
    maximize: bool | None,
    show_stdv: bool = False,
) -> list[TrainingCallback]:
    """Return the user's callbacks, followed by those that the other arguments ask for."""
    chosen = list(callbacks or ())
    if verbose_eval:
        chosen.append(EvaluationMonitor(period=int(verbose_eval), show_stdv=show_stdv))
    if early_stopping_rounds:
        chosen.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    elif maximize is not None:
        _check_directions(chosen, maximize)
    return chosen


def _check_directions(callbacks: list[TrainingCallback], maximize: bool) -> None:
    if any(isinstance(each, EarlyStopping) and each.maximize != maximize for each in callbacks):
        warn(
            f"maximize={maximize} applies only to early_stopping_rounds. "
            "Give it to the EarlyStopping callback."
        )


def run_rounds(
    model: Any,
    n_rounds: int,
    dtrain: DMatrix,
    evals: Evals,
    obj: Callable[..., Any] | None,
    container: CallbackContainer,
    show_progress: bool,
) -> tuple[Any, bool]:
    """Boost a Booster, or the folds of `cv`. Return it, and whether a callback stopped it."""
    rounds, stopped = range(n_rounds), True
    model = container.before_training(model)
    with progress_bar(n_rounds, container.history, show_progress) as advance:
        for epoch in rounds:
            if container.before_iteration(model, epoch, dtrain, evals):
                break
            model.update(dtrain, epoch, obj)
            if container.after_iteration(model, epoch, dtrain, evals):
                break
            advance(epoch + 1)
        else:
            stopped = False
    return container.after_training(model), stopped
