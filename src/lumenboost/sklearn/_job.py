"""One call of `fit`: the matrices and the functions that it hands to `train`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lumenboost._boosting.folds import hold_out, shuffle_within
from lumenboost._data.tables.from_cuda import is_on_device
from lumenboost._errors import XGBoostError
from lumenboost._model.model import Model
from lumenboost._params import Params
from lumenboost._runtime.communicator import refuse_workers
from lumenboost._types import Floats, Longs
from lumenboost.core import Booster, DMatrix, QuantileDMatrix
from lumenboost.objective import Objective
from lumenboost.sklearn._batches import introduce
from lumenboost.training._cv import take_rows


class Sample(NamedTuple):
    """A training or evaluation set as the user gave it, under `DMatrix`'s argument names."""

    data: Any
    label: Any
    weight: Any = None
    base_margin: Any = None
    group: Any = None
    qid: Any = None

    def is_same(self, other: Sample) -> bool:
        return all(mine is theirs for mine, theirs in zip(self, other, strict=True))


@dataclass
class Job:
    """Everything that differs between kinds of estimator. Each edits it before training starts."""

    training: Sample
    evaluation: list[Sample]
    settings: dict[str, Any]  # for the engine
    earlier: Booster | None  # the model to continue
    ranks: bool = False  # so a custom metric is called on each query group
    stratified: bool = False
    classes: np.ndarray | None = None  # to keep in the model; `partial_fit` knows them beforehand
    is_batch: bool = False  # of `partial_fit`, so `earlier` is a copy that may be changed

    @property
    def earlier_model(self) -> Model | None:
        return None if self.earlier is None else self.earlier._model

    def change_samples(self, change: Callable[[Sample, bool], Sample]) -> None:
        """Replace each sample by `change(sample, is_training)`. Equal ones stay equal."""
        original = self.training
        self.training = change(original, True)
        self.evaluation = [
            self.training if sample.is_same(original) else change(sample, False)
            for sample in self.evaluation
        ]

    def matrices(
        self, validation_fraction: float | None, feature_weights: Any, **options: Any
    ) -> tuple[DMatrix, list[DMatrix]]:
        """Return the training matrix and the evaluation matrices, the held-out one last."""
        # Bad values fail here, before any data is read. Warnings are left to `train`.
        params = Params.parse(self.settings)
        options["nthread"] = params.given.get("nthread")  # None leaves it to `set_config`
        arguments = self.training._asdict() | options | {"feature_weights": feature_weights}
        if validation_fraction is not None:
            refuse_workers("validation_fraction", "give them an evaluation set")
            whole = self._plain_matrix(arguments)
            training, held_out = _held_out(whole, validation_fraction, params.seed, self.stratified)
            del whole
            evaluation = [_beside(training, sample, options) for sample in self.evaluation]
            return training, [*evaluation, held_out]
        if self._needs_only_bins(params):
            training = QuantileDMatrix(**arguments, max_bin=params.max_bin)
        else:
            training = self._plain_matrix(arguments)
        return training, [
            training if sample.is_same(self.training) else _beside(training, sample, options)
            for sample in self.evaluation
        ]

    def _plain_matrix(self, arguments: dict[str, Any]) -> DMatrix:
        matrix = DMatrix(**arguments)
        if self.is_batch and self.earlier is not None:
            introduce(self.earlier, matrix)
        return matrix

    def _needs_only_bins(self, params: Params) -> bool:
        # An earlier model's thresholds may fall inside the new bins, so it must see raw values.
        is_constant_hist = params.tree_method == "hist" and not params.linear_tree
        # A QuantileDMatrix is binned where its table is, which would leave a GPU idle.
        bins_here = params.device == "cpu" or is_on_device(self.training.data)
        return (
            params.booster == "gbtree" and is_constant_hist and bins_here and self.earlier is None
        )


def _beside(training: DMatrix, sample: Sample, options: dict[str, Any]) -> DMatrix:
    # Not a QuantileDMatrix: trees are applied to values about twice as fast as to bins.
    matrix = DMatrix(**sample._asdict(), **options)
    if matrix.feature_names is None and matrix.num_col() == training.num_col():
        matrix.feature_names = training.feature_names  # an array goes by position, as in predict
    return matrix


def evaluation_samples(eval_set: Any, **companions: Sequence[Any] | None) -> list[Sample]:
    """Pair each (X, y) with its entry in each companion list, given in `Sample`'s order."""
    pairs = [] if eval_set is None else list(eval_set)
    if not all(isinstance(p, tuple | list) and len(p) == 2 and p[1] is not None for p in pairs):
        raise XGBoostError("eval_set must be a list of pairs, such as [(X_valid, y_valid)].")
    for name, values in companions.items():
        if values is not None and len(values) != len(pairs):
            raise XGBoostError(
                f"{name} needs one entry for each pair in eval_set: "
                f"it has {len(values)}, and eval_set has {len(pairs)}."
            )
    columns = [[None] * len(pairs) if values is None else values for values in companions.values()]
    return [Sample(X, y, *rest) for (X, y), *rest in zip(pairs, *columns, strict=True)]


# ---- Sets aside the part of the training data that `validation_fraction` asks for ----------------


def _held_out(matrix: DMatrix, fraction: Any, seed: int, by_label: bool) -> tuple[DMatrix, DMatrix]:
    """Split a matrix at random into (training, validation). Query groups stay whole."""
    if not isinstance(fraction, Real) or not 0 < float(fraction) < 1:
        raise XGBoostError(f"validation_fraction must be between 0 and 1, not {fraction!r}.")
    targets = matrix._dataset.targets
    starts = targets.group_starts
    n_units = targets.n_rows if starts is None else len(starts) - 1
    strata = _strata(targets.labels) if by_label else np.zeros(n_units, np.int64)
    order = shuffle_within(strata, seed, targets.weights)
    held = hold_out(strata, order, float(fraction), fewest=1)
    if not held.any():
        units = "query groups" if starts is not None else "rows of a class" if by_label else "rows"
        raise XGBoostError(f"validation_fraction needs at least 2 {units}, to hold one out.")
    rows = np.arange(targets.n_rows) if targets.group_rows is None else targets.group_rows
    held = held if starts is None else np.repeat(held, np.diff(starts))
    return take_rows(matrix, rows[~held]), take_rows(matrix, rows[held])


def _strata(labels: Floats | None) -> Longs:
    assert labels is not None
    if len(labels) == 1:
        return labels[0].astype(np.int64)
    # Label combinations can be nearly all distinct, so a row goes with the rarest label it has.
    rarity = np.argsort(np.argsort(-labels.sum(axis=1), kind="stable")) + 1
    return (rarity[:, None] * (labels > 0)).max(axis=0)


# Turns objectives and metrics of the form `f(y_true, y_pred)` into those that `train` takes.


Function: TypeAlias = Callable[..., Any]


def split_metrics(eval_metric: Any) -> tuple[list[Any], list[Function]]:
    """Separate the names of built-in metrics from the user's functions."""
    if eval_metric is None:
        return [], []
    metrics = eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]
    return [each for each in metrics if not callable(each)], list(filter(callable, metrics))


def native_objective(objective: Any) -> Function | None:
    """Return the `obj` argument of `train`: None if the objective is a built-in one."""
    if not callable(objective):
        return None
    if isinstance(objective, Objective):
        return objective

    def gradients(margins: Floats, matrix: DMatrix) -> Any:
        return _call_on_rows(objective, margins, matrix, XGBoostError)

    return gradients


def native_metric(functions: Sequence[Function], by_group: bool) -> Function | None:
    """Return the `custom_metric` argument of `train`, which evaluates all the functions."""
    if not functions:
        return None
    scorer = score_groups if by_group else _score_rows
    named = list(zip(_distinct_names(functions), functions, strict=True))

    def evaluate(predictions: Floats, matrix: DMatrix) -> list[tuple[str, float]]:
        return [(name, _as_score(name, scorer(f, predictions, matrix))) for name, f in named]

    return evaluate


def _score_rows(metric: Function, predictions: Floats, matrix: DMatrix) -> Any:
    """Call the metric once, on all rows."""
    return _call_on_rows(metric, predictions, matrix, TypeError)


def score_groups(metric: Function, predictions: Floats, matrix: DMatrix) -> float:
    """Call the metric on each query group, and average by the groups' weights."""
    targets, labels = matrix._dataset.targets, matrix.get_label()
    assert targets.group_starts is not None
    if targets.group_rows is not None:
        labels, predictions = labels[targets.group_rows], predictions[targets.group_rows]
    cuts = targets.group_starts[1:-1]
    groups = zip(np.split(labels, cuts), np.split(predictions, cuts), strict=True)
    scores = [_as_score(name_of(metric), metric(*group)) for group in groups]
    return float(np.average(scores, weights=targets.weights))


def _call_on_rows(
    function: Function, predictions: Floats, matrix: DMatrix, refusal: type[Exception]
) -> Any:
    labels, weights = matrix.get_label(), matrix.get_weight()
    if labels.size > matrix.num_row():
        labels = labels.reshape(matrix.num_row(), -1)
    if weights.size == 0:
        return function(labels, predictions)
    try:
        return function(labels, predictions, sample_weight=weights)
    except TypeError:
        if _takes_weights(function):
            raise
        message = f"The rows have weights, so {name_of(function)} needs a sample_weight argument."
        raise refusal(message) from None


def _takes_weights(function: Function) -> bool:
    arguments = inspect.signature(function).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in arguments)


def _as_score(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(
            f"The eval_metric {name} returned {value!r}. An estimator's metric takes "
            "(y_true, y_pred) and returns one number."
        ) from None


def name_of(function: Function) -> str:
    if hasattr(function, "__name__"):
        return function.__name__
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return type(function).__name__


def _distinct_names(functions: Sequence[Function]) -> list[str]:
    names = [name_of(function) for function in functions]
    return [
        f"{name}_{names[:position].count(name) + 1}" if name in names[:position] else name
        for position, name in enumerate(names)
    ]
