"""`cv`: the scores of a set of parameters on held-out folds, round by round."""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Settings
from lumenboost._params.values import as_pairs
from lumenboost._types import Floats, Longs
from lumenboost.callback import CallbackContainer, TrainingCallback
from lumenboost.callback._base import EvalsLog
from lumenboost.core import Booster, DMatrix
from lumenboost.core._booster_base import dataset_of
from lumenboost.core._booster_prediction import as_predictions
from lumenboost.training._folds import CVPack, Folds, split_rows, take_rows
from lumenboost.training._rounds import all_callbacks, run_rounds


class CVResult(NamedTuple):
    """What `cv` returns with `return_models=True`.

    `history` is its usual table. `models` has each fold's Booster, as it was at the best round
    if early stopping was on, and `test_rows` the rows that each one never saw.
    `predictions` holds each row's prediction by the model that never saw it: NaN if there is none,
    and from the mean margin if there are several.
    """

    history: Any
    models: list[Booster]
    predictions: np.ndarray
    test_rows: list[np.ndarray]


@tolerates_positional
def cv(
    params: Settings,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    *,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: Sequence[str] = (),
    obj: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[..., Any] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: Callable[..., Any] | None = None,
    return_models: bool = False,
) -> Any:
    """Cross-validate, and return a table of scores with a row for each round.

    The columns are `train-<metric>-mean` and `-std`, then the same for `test`. After early
    stopping, which watches the last test metric, the table ends at the best round. Arguments not
    listed here are as for `train`.

    Parameters
    ----------
    nfold, shuffle, seed
        Split the rows into this many folds, at random unless `shuffle` is False. Query groups are
        kept whole.
    stratified
        Give each fold the same share of each label, as nearly as whole query groups allow.
    folds
        Your own split: a scikit-learn splitter, or a list of (train rows, test rows) pairs. A
        splitter is given the query groups, and a split that divides one gets a warning.
    metrics
        The metrics to report, in place of the `eval_metric` parameter.
    fpreproc
        `(dtrain, dtest, params) -> (dtrain, dtest, params)`, called once for each fold.
    as_pandas
        Return a pandas table if pandas is installed. Otherwise the result is a dict of lists.
    show_stdv
        Print the standard deviation too, if `verbose_eval` is set.
    return_models
        Return a `CVResult`: the table, the fold models and the out-of-fold predictions.
    """
    dataset_of(dtrain, "dtrain")
    splits = split_rows(dtrain, nfold, stratified, folds, seed, shuffle)
    packs = [_make_fold(dtrain, *rows, params, metrics, fpreproc) for rows in splits]
    container = CallbackContainer(
        all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize, show_stdv),
        metric=custom_metric,
        output_margin=obj is not None,
        is_cv=True,
    )
    verbosity = packs[0].bst._learner.configure().params.verbosity
    show_progress = verbose_eval not in (False, 0) and verbosity > 0
    model, stopped = run_rounds(
        Folds(packs), num_boost_round, dtrain, (), obj, container, show_progress
    )
    best = model.attr("best_iteration")
    n_kept = None if best is None else int(best) + 1
    history = _table(container.history, model.score_names, n_kept if stopped else None, as_pandas)
    if not return_models:
        return history
    test_rows = [test for _, test in splits]
    models = [_cut(pack.bst, n_kept) for pack in packs]
    predictions = _out_of_fold(models, packs, test_rows, dtrain.num_row())
    return CVResult(history, models, predictions, test_rows)


def _make_fold(
    data: DMatrix,
    train_rows: Longs,
    test_rows: Longs,
    params: Settings,
    metrics: Sequence[str],
    fpreproc: Callable[..., Any] | None,
) -> CVPack:
    dtrain, dtest = take_rows(data, train_rows), take_rows(data, test_rows)
    if fpreproc is not None:
        own = dict(params) if isinstance(params, Mapping) else _as_dict(params)
        dtrain, dtest, params = fpreproc(dtrain, dtest, own)
    pairs = as_pairs(params)
    if len(metrics):
        pairs = [pair for pair in pairs if pair[0] != "eval_metric"] + [("eval_metric", metrics)]
    return CVPack(dtrain, dtest, pairs)


def _as_dict(params: Settings) -> dict[str, Any]:
    pairs = as_pairs(params)
    names = [value for name, value in pairs if name == "eval_metric"]
    return dict(pairs) | ({"eval_metric": names} if len(names) > 1 else {})


def _table(
    history: EvalsLog, names: list[tuple[str, str]], n_rows: int | None, as_pandas: bool
) -> Any:
    columns = {
        f"{name}-{metric}-{statistic}": [
            score[position] for score in history[name][metric][:n_rows]
        ]
        for name, metric in names
        for position, statistic in enumerate(("mean", "std"))
    }
    if not (as_pandas and find_spec("pandas")):
        return columns
    import pandas as pd

    return pd.DataFrame.from_dict(columns)


def _cut(booster: Booster, n_rounds: int | None) -> Booster:
    """Return the booster as it was at the best round. Early stopping has rewound a linear one."""
    if n_rounds is None or booster._params.booster == "gblinear":
        return booster.reset()
    best = booster[:n_rounds]
    best.set_attr(**booster.attributes())
    return best


def _out_of_fold(
    models: list[Booster], packs: list[CVPack], test_rows: list[Longs], n_rows: int
) -> Floats:
    sums, counts = np.zeros((n_rows, models[0]._model.n_outputs)), np.zeros(n_rows)
    for model, pack, rows in zip(models, packs, test_rows, strict=True):
        if pack.dtest.num_row() != len(rows):
            raise XGBoostError("Out-of-fold predictions need fpreproc to keep all test rows.")
        np.add.at(sums, rows, model.predict(pack.dtest, output_margin=True, strict_shape=True))
        np.add.at(counts, rows, 1)
    margins = (sums / np.maximum(counts, 1)[:, None]).astype(np.float32)
    predictions = as_predictions(margins, models[0]._learner.configure(), False, False)
    predictions[counts == 0] = np.nan
    return predictions
