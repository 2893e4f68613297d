"""The folds of cross-validation: their rows, their matrices and their boosters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lumenboost._data.targets import Targets
from lumenboost._errors import XGBoostError, warn
from lumenboost._params import Settings
from lumenboost._types import Floats, Longs
from lumenboost.core import Booster, DMatrix
from lumenboost.core._booster_training import RevisableWeights, Scores
from lumenboost.core._matrix import read_rows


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


def split_rows(
    data: DMatrix, nfold: int, stratified: bool, folds: Any, seed: int, shuffle: bool
) -> list[tuple[Longs, Longs]]:
    """Return the training rows and the test rows of each fold."""
    targets, n_rows = data._dataset.targets, data.num_row()
    if folds is None and stratified:
        return _stratified_split(targets, data.get_label(), nfold, seed, shuffle)
    if folds is None:
        return _random_split(targets, nfold, seed, shuffle)
    if hasattr(folds, "split"):
        groups = {} if targets.group_starts is None else {"groups": _group_ids(targets)}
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
        _warn_of_divided_groups(splits, _group_ids(targets))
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
    groups = _dealing_order(targets, nfold, seed, shuffle)[_group_ids(targets)]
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
    return np.random.RandomState(seed).permutation(n_units) if shuffle else np.arange(n_units)


def take_rows(data: DMatrix, rows: Longs) -> DMatrix:
    """Slice a matrix, keeping its query groups and their weights."""
    part, targets = data.slice(rows, allow_groups=True), data._dataset.targets
    if targets.group_starts is not None:
        ids = _group_ids(targets)[rows]
        weights = None if targets.weights is None else targets.weights[np.unique(ids)]
        part.set_info(qid=ids, weight=weights)
    return part


def _group_ids(targets: Targets) -> Longs:
    assert targets.group_starts is not None
    return targets.spread_over_rows(np.arange(len(targets.group_starts) - 1))
