"""`Booster`: a model and its parameters. Its methods are in the `_booster_*` modules, by topic."""

import os
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Self

import numpy as np

from lumenboost._boosting.learner import Learner
from lumenboost._errors import XGBoostError
from lumenboost._model.forest import Forest
from lumenboost._params import Settings
from lumenboost.core._booster_base import dataset_of
from lumenboost.core._booster_inspection import BoosterInspection
from lumenboost.core._booster_prediction import BoosterPrediction
from lumenboost.core._booster_storage import BoosterStorage
from lumenboost.core._booster_training import BoosterTraining
from lumenboost.core._matrix import DMatrix


class Booster(BoosterTraining, BoosterPrediction, BoosterStorage, BoosterInspection):
    """A boosted model: what `train` returns, and what loads a model file.

    `booster[a:b]` is a booster of those rounds, and iterating yields one for each round. Boosters
    can be copied and pickled.

    Parameters
    ----------
    params
        Training parameters, as a dict or as (name, value) pairs.
    cache
        The matrices that it will be trained and scored on. The first gives it its features.
    model_file
        A model to start from: a path, saved bytes, or another Booster.
    """

    def __init__(
        self,
        params: Settings = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: "str | os.PathLike[str] | bytearray | Booster | None" = None,
    ) -> None:
        datasets = [dataset_of(matrix, "Each item of cache") for matrix in cache or ()]
        if isinstance(model_file, Booster):
            self._learner = model_file._learner.copy()
        else:
            self._learner = Learner()
            if model_file is not None:
                self.load_model(model_file)
        self._learner.set_params(params)
        if datasets:
            self._learner.meet(datasets[0])

    def __getitem__(self, val: int | np.integer | slice | tuple[slice] | EllipsisType) -> Self:
        """Return a booster of some of the rounds, without `best_iteration` and `best_score`."""
        forest = self._configured_model().booster
        if not isinstance(forest, Forest):
            raise XGBoostError("A gblinear model keeps no separate rounds, so it cannot be sliced.")
        part = self._with_learner(self._learner.copy(forest.sliced(_rounds(val, forest.n_rounds))))
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def __iter__(self) -> Iterator[Self]:
        """Yield a booster for each round."""
        return (self[index] for index in range(self.num_boosted_rounds()))

    def __repr__(self) -> str:
        model, name = self._model, type(self).__name__
        if not model.n_features:
            return f"<{name}: no model yet>"
        objective = self._params.objective
        return f"<{name}: {objective}, {model.n_rounds:,} rounds, {model.n_features:,} features>"


def _rounds(index: object, n_rounds: int) -> range:
    match index:
        case (only,) if isinstance(index, tuple):
            return _rounds(only, n_rounds)
        case tuple():
            raise ValueError("A booster has one axis to slice: its rounds.")
        case int() | np.integer():
            rounds = range(index, index + 1)
        case slice():
            rounds = range(index.start or 0, index.stop or n_rounds, index.step or 1)
        case EllipsisType():
            rounds = range(n_rounds)
        case _:
            raise TypeError(f"Index a booster by an integer or a slice, not {index!r}.")
    if max(rounds.start, rounds.stop) > n_rounds:
        raise IndexError(f"{index} is out of range: the booster has {n_rounds} rounds.")
    if rounds.start < 0 or rounds.step < 0 or not rounds:
        raise XGBoostError(f"{index} must select at least one round, counting upward from 0.")
    return rounds
