"""Estimators with scikit-learn's interface."""

from lumenboost.sklearn._classifier import XGBClassifier
from lumenboost.sklearn._estimator import XGBModel
from lumenboost.sklearn._forests import XGBRFClassifier, XGBRFRegressor
from lumenboost.sklearn._ranker import XGBRanker
from lumenboost.sklearn._regressor import XGBRegressor

__all__ = [
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
]

# Pickles name a class by its module, and only this one is promised to stay.
for _name in __all__:
    globals()[_name].__module__ = __name__
