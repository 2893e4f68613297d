"""Saves the model now and then, so that a long fit can be resumed."""

import os
import pickle
from pathlib import Path
from typing import Any

from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.files import write_atomically
from lumenboost.callback._base import EvalsLog, TrainingCallback
from lumenboost.core import Booster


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
