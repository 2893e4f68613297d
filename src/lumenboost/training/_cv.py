"""`cv`: the scores of a set of parameters on held-out folds, round by round."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from lumenboost._boosting.folds import xgboost_order
from lumenboost._data.tables.fields import read_rows
from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Params, Settings
from lumenboost._params.values import as_pairs
from lumenboost._types import Floats, Longs
from lumenboost.callback import CallbackContainer, TrainingCallback
from lumenboost.callback._callbacks import EvalsLog
from lumenboost.core import Booster, DMatrix
from lumenboost.core._booster import RevisableWeights, Scores, dataset_of, shaped
from lumenboost.training._train import all_callbacks, run_rounds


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
    splits = _split_rows(dtrain, nfold, stratified, folds, seed, shuffle)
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
    predictions = shaped(models[0]._predictor().link(margins))
    predictions[counts == 0] = np.nan
    return predictions


# ---- The folds of cross-validation: their rows, their matrices and their boosters ----------------


class CVPack:
    """One fold: `dtrain`, `dtest`, and the booster `bst`, whose methods it also offers."""

    def __init__(self, dtrain: DMatrix, dtest: DMatrix, param: Settings) -> None:
        self.dtrain, self.dtest = dtrain, dtest
        self.watchlist = [(dtrain, "train"), (dtest, "test")]
        self.bst = Booster(param, [dtrain, dtest])

    def __getattr__(self, name: str) -> Any:
        if name == "bst":  # not set yet, as while unpickling
            raise AttributeError(name)
        return getattr(self.bst, name)

    def update(self, iteration: int, fobj: Callable[..., Any] | None) -> None:
        """Add one round."""
        self.bst.update(self.dtrain, iteration, fobj)

    def eval(self, iteration: int, feval: Callable[..., Any] | None, output_margin: bool) -> str:
        """Score both sides of the fold, as `Booster.eval_set` does."""
        return self.bst.eval_set(self.watchlist, iteration, feval, output_margin)


class Folds:
    """What callbacks get as the model in `cv`. It sets on all folds, and reads from the first."""

    def __init__(self, cvfolds: list[CVPack]) -> None:
        self.cvfolds = cvfolds
        self.score_names: list[tuple[str, str]] = []  # built-in metrics first, for the table

    def update(self, dtrain: DMatrix, iteration: int, obj: Callable[..., Any] | None) -> None:
        for fold in self.cvfolds:
            fold.update(iteration, obj)

    def eval(
        self, iteration: int, feval: Callable[..., Any] | None, output_margin: bool
    ) -> list[str]:
        return [fold.eval(iteration, feval, output_margin) for fold in self.cvfolds]

    def set_attr(self, **kwargs: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**kwargs)

    def set_param(self, params: Settings | str, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def attr(self, key: str) -> str | None:
        return self.cvfolds[0].bst.attr(key)

    def num_boosted_rounds(self) -> int:
        return self.cvfolds[0].bst.num_boosted_rounds()

    @property
    def best_iteration(self) -> int:
        return self.cvfolds[0].bst.best_iteration

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return self.cvfolds[0].bst.best_score

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    @property
    def _params(self) -> Params:
        return self.cvfolds[0].bst._params

    def _next_round(self) -> int:
        return self.cvfolds[0].bst._next_round()

    @property
    def _overwrites_rounds(self) -> bool:
        return any(fold.bst._overwrites_rounds for fold in self.cvfolds)

    def _revisable_weights(self) -> list[RevisableWeights]:
        return [fold.bst._revisable_weights() for fold in self.cvfolds]

    def _rewind(self, n_rounds: int, weights: list[RevisableWeights]) -> None:
        for fold, own in zip(self.cvfolds, weights, strict=True):
            fold.bst._rewind(n_rounds, own)

    def _scores(
        self, evals: object, custom_metric: Callable[..., Any] | None, output_margin: bool
    ) -> Scores:
        """Return each score's mean and standard deviation over the folds."""
        by_fold = [f.bst._scores(f.watchlist, custom_metric, output_margin) for f in self.cvfolds]
        names = self.score_names = list(by_fold[0])
        if not names:
            return {}
        table = np.array([[scores[name] for scores in by_fold] for name in names])
        with np.errstate(invalid="ignore"):
            spreads = zip(table.mean(axis=1), table.std(axis=1), strict=True)
        return dict(zip(names, spreads, strict=True))


def _split_rows(
    data: DMatrix, nfold: int, stratified: bool, folds: Any, seed: int, shuffle: bool
) -> list[tuple[Longs, Longs]]:
    """Return the training rows and the test rows of each fold."""
    targets, n_rows = data._dataset.targets, data.num_row()
    if folds is None and stratified:
        return _stratified_split(targets, data.get_label(), nfold, seed, shuffle)
    if folds is None:
        return _random_split(targets, nfold, seed, shuffle)
    if hasattr(folds, "split"):
        groups = {} if targets.group_starts is None else {"groups": group_ids_of(targets)}
        folds = folds.split(np.arange(n_rows), data.get_label(), **groups)
    try:
        pairs = [(train, test) for train, test in folds]
    except (TypeError, ValueError) as error:
        if isinstance(folds, Sequence) or not hasattr(folds, "__iter__"):
            raise TypeError("folds must be a splitter or (train rows, test rows) pairs.") from error
        raise  # the splitter's own complaint
    if not pairs:
        raise XGBoostError("folds is empty.")
    splits = [(read_rows(train, n_rows), read_rows(test, n_rows)) for train, test in pairs]
    if targets.group_starts is not None:
        _warn_of_divided_groups(splits, group_ids_of(targets))
    return splits


def _warn_of_divided_groups(splits: list[tuple[Longs, Longs]], group_ids: Longs) -> None:
    for fold, (train, test) in enumerate(splits):
        if len(leaked := test[np.isin(group_ids[test], group_ids[train])]):
            warn(
                f"folds divides query groups: in fold {fold}, test row {leaked[0]} has rows of its "
                "group in training, so the scores are not those of unseen queries. Use a splitter "
                "that keeps groups whole, such as GroupKFold, or leave folds out."
            )
            return


def _stratified_split(
    targets: Targets, labels: Floats, nfold: int, seed: int, shuffle: bool
) -> list[tuple[Longs, Longs]]:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    if targets.group_starts is None:
        splitter = StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
        return list(splitter.split(labels, labels))
    # We shuffle by renumbering: the splitter's own shuffle loses the strata in some releases.
    groups = _dealing_order(targets, nfold, seed, shuffle)[group_ids_of(targets)]
    return list(StratifiedGroupKFold(nfold).split(labels, labels, groups))


def _random_split(
    targets: Targets, nfold: int, seed: int, shuffle: bool
) -> list[tuple[Longs, Longs]]:
    """Deal out rows, or whole query groups, into the same folds as XGBoost does."""
    starts = targets.group_starts
    parts = np.array_split(_dealing_order(targets, nfold, seed, shuffle), nfold)
    if starts is not None:
        in_order = np.arange(targets.n_rows) if targets.group_rows is None else targets.group_rows
        rows_of = np.split(in_order, starts[1:-1])
        parts = [np.concatenate([rows_of[group] for group in part]) for part in parts]
    return [(np.concatenate(parts[:k] + parts[k + 1 :]), parts[k]) for k in range(nfold)]


def _dealing_order(targets: Targets, nfold: int, seed: int, shuffle: bool) -> Longs:
    """Return a permutation of the query groups if there are any, and otherwise of the rows."""
    starts = targets.group_starts
    n_units, unit = (targets.n_rows, "rows") if starts is None else (len(starts) - 1, "groups")
    if not 2 <= nfold <= n_units:
        raise XGBoostError(
            f"nfold must be from 2 to the number of {unit} ({n_units}), not {nfold}."
        )
    return xgboost_order(n_units, seed, shuffle)


def take_rows(data: DMatrix, rows: Longs) -> DMatrix:
    """Slice a matrix, keeping its query groups and their weights."""
    part, targets = data.slice(rows, allow_groups=True), data._dataset.targets
    if targets.group_starts is not None:
        ids = group_ids_of(targets)[rows]
        weights = None if targets.weights is None else targets.weights[np.unique(ids)]
        part.set_info(qid=ids, weight=weights)
    return part


def group_ids_of(targets: Targets) -> Longs:
    assert targets.group_starts is not None
    return targets.spread_over_rows(np.arange(len(targets.group_starts) - 1))
