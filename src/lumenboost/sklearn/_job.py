"""One call of `fit`: its data sets, and the matrices that they become."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lumenboost._errors import XGBoostError
from lumenboost._model.model import Model
from lumenboost._params import Params
from lumenboost.core import Booster, DMatrix, QuantileDMatrix
from lumenboost.sklearn._callables import Scorer, score_rows
from lumenboost.sklearn._holdout import hold_out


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
    scorer: Scorer = score_rows
    stratified: bool = False
    extras: dict[str, Any] = field(default_factory=dict)  # to keep in the model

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
        params = Params({}).merged(self.settings)
        options["nthread"] = params.given.get("nthread")  # None leaves it to `set_config`
        arguments = self.training._asdict() | options | {"feature_weights": feature_weights}
        if validation_fraction is not None:
            whole = DMatrix(**arguments)
            training, held_out = hold_out(whole, validation_fraction, params.seed, self.stratified)
            del whole
            evaluation = [_beside(training, sample, options) for sample in self.evaluation]
            return training, [*evaluation, held_out]
        if self._needs_only_bins(params):
            training = QuantileDMatrix(**arguments, max_bin=params.max_bin)
        else:
            training = DMatrix(**arguments)
        return training, [
            training if sample.is_same(self.training) else _beside(training, sample, options)
            for sample in self.evaluation
        ]

    def _needs_only_bins(self, params: Params) -> bool:
        # An earlier model's thresholds may fall inside the new bins, so it must see raw values.
        return params.booster == "gbtree" and params.tree_method == "hist" and self.earlier is None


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
