"""How far training has come, kept after every round so that another set of workers can go on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lumenboost._runtime.communicator import current_communicator
from lumenboost.callback import CallbackContainer, TrainingCallback
from lumenboost.callback._callbacks import EvalsLog
from lumenboost.core import Booster


class Progress(TrainingCallback):
    """Runs the real callbacks. They see one unbroken fit, however many attempts it takes."""

    def __init__(
        self, booster: Booster | None, callbacks: Sequence[TrainingCallback], may_disagree: bool
    ) -> None:
        self.booster = booster  # after the last whole round
        self.n_rounds = 0
        self.is_finished = False
        self._callbacks = CallbackContainer(callbacks)
        self._may_disagree = may_disagree  # a user's callback might stop by its own clock
        self._is_stopping = False

    @property
    def history(self) -> EvalsLog:
        return self._callbacks.history

    def before_training(self, model: Booster) -> Booster:
        if self.booster is None or self.n_rounds == 0:
            return self._callbacks.before_training(model)
        model.set_attr(**self.booster.attributes())  # `train` forgets the best round
        return model

    def before_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        if self._is_stopping:
            return True
        no_data: Any = None
        return self._agreed(self._callbacks.before_iteration(model, self.n_rounds, no_data, None))

    def after_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        for name, metrics in evals_log.items():
            for metric, scores in metrics.items():
                self.history.setdefault(name, {}).setdefault(metric, []).append(scores[-1])
        no_data: Any = None
        self._is_stopping = self._callbacks.after_iteration(model, self.n_rounds, no_data, None)
        self.booster, self.n_rounds = model.copy(), self.n_rounds + 1
        return self._agreed(self._is_stopping)

    def after_training(self, model: Booster) -> Booster:
        self.booster, self.is_finished = self._callbacks.after_training(model), True
        return self.booster

    def _agreed(self, stops: bool) -> bool:
        """All workers stop if one does."""
        flag = np.array([bool(stops)])
        if self._may_disagree:
            current_communicator().allreduce(flag, "max")
        return bool(flag[0])
