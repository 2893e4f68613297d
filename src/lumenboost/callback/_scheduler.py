"""Changes the learning rate from round to round."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lumenboost.callback._base import EvalsLog, TrainingCallback


class LearningRateScheduler(TrainingCallback):
    """Take the learning rate from a function of the round number, or from a sequence.

    As in XGBoost, the rate for `epoch` is set after that round, so it takes effect in the next
    one. The first round uses the `learning_rate` parameter.
    """

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if callable(learning_rates):
            self.learning_rates = learning_rates
        elif isinstance(learning_rates, Sequence | np.ndarray):
            self.learning_rates = list(learning_rates).__getitem__
        else:
            raise TypeError(
                f"learning_rates must be a function or a sequence, not {learning_rates!r}."
            )

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Set the rate of the next round."""
        try:
            rate = self.learning_rates(epoch)
        except IndexError as error:
            raise IndexError(f"learning_rates has no entry for round {epoch}.") from error
        model.set_param("learning_rate", rate)
        return False
