"""`train`: from parameters and data to a Booster."""

import os
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lumenboost._errors import WorkerLostError, XGBoostError, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Params, Settings
from lumenboost._runtime.communicator import current_communicator, require_equal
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

    Inside a `CommunicatorContext`, every worker calls it with its own rows, and gets the one model.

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
    _refuse_xgboosts_job()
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
    except WorkerLostError as error:
        error.booster = booster.reset() if booster.num_boosted_rounds() else None
        error.history = container.history
        raise
    finally:
        if evals_result is not None:
            evals_result.update(container.history)
    return booster.reset()


def _refuse_xgboosts_job() -> None:
    """In XGBoost's own context, each worker would quietly train on nothing but its own rows."""
    theirs = sys.modules.get("xgboost.collective")
    if current_communicator().size == 1 and getattr(theirs, "get_world_size", lambda: 1)() > 1:
        raise XGBoostError(
            "This worker is in a CommunicatorContext of XGBoost's, which lumenboost cannot use. "
            "Import collective and RabitTracker from lumenboost or, if a tool such as Ray imports "
            "them, call patch_xgboost() in the driver and in its workers."
        )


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
    rounds, stopped, workers = range(n_rounds), True, current_communicator()
    try:
        stops = _agree_on_rounds(n_rounds, evals, obj, container)
        model = container.before_training(model)
        with progress_bar(n_rounds, container.history, show_progress) as advance:
            for epoch in rounds:
                if stops(container.before_iteration(model, epoch, dtrain, evals), model):
                    break
                model.update(dtrain, epoch, obj)
                if stops(container.after_iteration(model, epoch, dtrain, evals), model):
                    break
                advance(epoch + 1)
            else:
                stopped = False
        return container.after_training(model), stopped
    except BaseException:
        workers.note_error()
        raise


def _decide_alone(stops: bool, model: Any) -> bool:
    return stops


def _decide_together(stops: bool, model: Any) -> bool:
    """All workers stop if one does. Their callbacks may change parameters, but only alike."""
    workers, params = current_communicator(), model._params.deciding()
    reports = workers.stack(np.array([bool(stops), zlib.crc32(repr(params).encode())], np.int64))
    if np.ptp(reports[:, 1]):
        workers.require_same(params)
    return bool(reports[:, 0].any())


def _agree_on_rounds(
    n_rounds: int, evals: Evals, obj: Callable[..., Any] | None, container: CallbackContainer
) -> Callable[[bool, Any], bool]:
    """Check that the workers were asked for the same, and return how they decide to stop."""
    if current_communicator().size == 1:
        return _decide_alone
    stoppers = [each for each in container.callbacks if type(each) is EarlyStopping]
    asked = {
        "num_boost_round": int(n_rounds),
        "the names in evals": [name for _, name in evals],
        "having a custom objective": obj is not None,
        "having a custom metric": container.metric is not None,
        "early stopping (rounds, maximize)": [(own.rounds, own.maximize) for own in stoppers],
    }
    only_prints = all(type(each) is EvaluationMonitor for each in container.callbacks)
    everyone = current_communicator().allgather((asked, only_prints))
    require_equal({rank: own for rank, (own, _) in enumerate(everyone)})
    return _decide_alone if all(is_quiet for _, is_quiet in everyone) else _decide_together
