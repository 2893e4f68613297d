"""Training and prediction on a Dask cluster. The model is the one that a single machine gives."""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError('lumenboost.dask needs Dask: pip install "lumenboost[dask]".') from error

from lumenboost._errors import WorkerLostError
from lumenboost.dask._communicator import CommunicatorContext
from lumenboost.dask._estimators import (
    DaskXGBClassifier,
    DaskXGBRanker,
    DaskXGBRegressor,
    DaskXGBRFClassifier,
    DaskXGBRFRegressor,
)
from lumenboost.dask._matrix import DaskDMatrix, DaskQuantileDMatrix
from lumenboost.dask._predict import inplace_predict, predict
from lumenboost.dask._train import train

__all__ = [
    "CommunicatorContext",
    "DaskDMatrix",
    "DaskQuantileDMatrix",
    "DaskXGBClassifier",
    "DaskXGBRFClassifier",
    "DaskXGBRFRegressor",
    "DaskXGBRanker",
    "DaskXGBRegressor",
    "WorkerLostError",
    "inplace_predict",
    "predict",
    "train",
]

# Pickles name a class by its module, and only this one is promised to stay.
for _name in set(__all__) - {"WorkerLostError"}:
    globals()[_name].__module__ = __name__
