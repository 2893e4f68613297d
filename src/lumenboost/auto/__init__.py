"""Estimators that choose their own settings. See docs/autoboost.md."""

from lumenboost.auto._classifier import AutoBoostClassifier
from lumenboost.auto._regressor import AutoBoostRegressor

__all__ = ["AutoBoostClassifier", "AutoBoostRegressor"]

# Pickles name a class by its module, and only this one is promised.
for _estimator in AutoBoostClassifier, AutoBoostRegressor:
    _estimator.__module__ = __name__
