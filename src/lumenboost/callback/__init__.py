"""Hooks that run around each boosting round: stopping early, logging, schedules, checkpoints."""

from lumenboost.callback._base import CallbackContainer, TrainingCallback
from lumenboost.callback._checkpoint import TrainingCheckPoint
from lumenboost.callback._early_stopping import EarlyStopping
from lumenboost.callback._monitor import EvaluationMonitor
from lumenboost.callback._scheduler import LearningRateScheduler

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
