"""Estimators for Spark ML. The model is the one that a single machine makes from the same rows."""

try:
    import pyspark  # noqa: F401
except ImportError as error:
    raise ImportError('lumenboost.spark needs PySpark: pip install "lumenboost[spark]".') from error

from lumenboost.spark.estimator import (
    SparkXGBClassifier,
    SparkXGBClassifierModel,
    SparkXGBRanker,
    SparkXGBRankerModel,
    SparkXGBRegressor,
    SparkXGBRegressorModel,
)
from lumenboost.spark.summary import XGBoostTrainingSummary

__all__ = [
    "SparkXGBClassifier",
    "SparkXGBClassifierModel",
    "SparkXGBRanker",
    "SparkXGBRankerModel",
    "SparkXGBRegressor",
    "SparkXGBRegressorModel",
    "XGBoostTrainingSummary",
]
