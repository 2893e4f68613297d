"""`train`: from parameters and data to a Booster."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lumenboost._errors import warn
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Params, Settings
from lumenboost.callback import (
    CallbackContainer,
    EarlyStopping,
    EvaluationMonitor,
    TrainingCallback,
)
from lumenboost.callback._callbacks import EvalsLog
from lumenboost.core import Booster, DMatrix, QuantileDMatrix
from lumenboost.core._booster import Evals, checked_evals, dataset_of
from lumenboost.training._progress import progress_bar


@tolerates_positional
def train(
    params: Settings,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    *,
    evals: Evals | None = None,
    obj: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: str | os.PathLike[str] | Booster | bytearray | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Callable[..., Any] | None = None,
) -> Booster:
    """Train a model and return it.

    Parameters
    ----------
    params
        Training parameters, as a dict or as (name, value) pairs.
    dtrain
        The training data.
    num_boost_round
        How many rounds to add.
    evals
        (data, name) pairs to score after every round.
    obj
        A custom objective, `(margins, dtrain) -> (grad, hess)`, with one value per margin.
    maximize
        Whether early stopping looks for a high score. By default a built-in metric decides for
        itself, and a custom one is minimised unless it is named for one that is maximised.
    early_stopping_rounds
        Stop once the last metric on the last of `evals` has not improved for this many rounds.
        The model gains `best_iteration` and `best_score`, and keeps all its rounds. DART and
        gblinear go back to the best round instead, because later rounds overwrite it.
    evals_result
        A dict that receives the scores, as `evals_result[name][metric] = [one per round]`.
    verbose_eval
        Print the scores every round, or every so many. False prints nothing, and also hides the
        progress bar that a long fit shows in a terminal or notebook.
    xgb_model
        A model to continue from: a Booster (which is left as it is), a path, or saved bytes. Its
        training parameters still apply, except where `params` replaces them.
    callbacks
        Instances of `lumenboost.callback.TrainingCallback`, run in order.
    custom_metric
        `(predictions, data) -> (name, score)`, or a list of such pairs. It gets margins instead of
        predictions if `obj` is given.
    """
    dataset_of(dtrain, "dtrain")
    evals = checked_evals(evals or ())
    _check_bins(dtrain, evals)
    booster = Booster(params, [dtrain], xgb_model)
    if range(num_boost_round):  # what an earlier fit found best says nothing of the new rounds
        booster.set_attr(best_iteration=None, best_score=None)
    container = CallbackContainer(
        all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize),
        metric=custom_metric,
        output_margin=obj is not None,
    )
    task = booster._learner.configure()
    if task.params.verbosity and task.params.validate_parameters:
        _warn_of_unused(task.params, dtrain, has_custom_objective=obj is not None)
    show_progress = bool(verbose_eval) and task.params.verbosity > 0
    try:
        booster, _ = run_rounds(
            booster, num_boost_round, dtrain, evals, obj, container, show_progress
        )
    finally:
        if evals_result is not None:
            evals_result.update(container.history)
    return booster.reset()


def _warn_of_unused(params: Params, dtrain: DMatrix, has_custom_objective: bool) -> None:
    """Report what goes unused for a reason that the parameters alone do not show."""
    if has_custom_objective and params.scale_pos_weight != 1:
        warn("scale_pos_weight has no effect on a custom objective: weight the gradients in it.")
    shares = (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode)
    if dtrain._dataset.given.feature_weights is not None and min(shares) == 1:
        warn(
            "feature_weights has no effect unless colsample_bytree, colsample_bylevel or "
            "colsample_bynode is below 1."
        )


def _check_bins(dtrain: DMatrix, evals: Evals) -> None:
    """Rows that were binned with other cuts would fall on the wrong side of some thresholds."""
    for data, name in evals:
        if isinstance(data, QuantileDMatrix) and data._dataset.cuts is not dtrain._dataset.cuts:
            reference = data.ref and data.ref()
            if reference is not dtrain:
                raise ValueError(
                    f"The evaluation set {name!r} is a QuantileDMatrix with bins of its own. "
                    "Build it with ref=dtrain, or use a DMatrix."
                )


# ---- The loop over rounds that `train` and `cv` share --------------------------------------------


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
