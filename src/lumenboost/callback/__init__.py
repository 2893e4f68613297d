"""Hooks that run around each boosting round: stopping early, logging, schedules, checkpoints."""

from lumenboost.callback._callbacks import (
    CallbackContainer,
    EvaluationMonitor,
    LearningRateScheduler,
    TrainingCallback,
    TrainingCheckPoint,
)
from lumenboost.callback._early_stopping import EarlyStopping

__all__ = [
    "CallbackContainer",
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "TrainingCallback",
    "TrainingCheckPoint",
]

# Pickled estimators hold their callbacks, and must not depend on the private file layout.
for _name in __all__:
    globals()[_name].__module__ = __name__
