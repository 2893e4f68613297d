"""Estimators that choose their own settings."""

from lumenboost.auto._estimators import AutoBoostClassifier, AutoBoostRegressor

__all__ = ["AutoBoostClassifier", "AutoBoostRegressor"]

# Pickles name a class by its module, and only this one is promised.
for _estimator in AutoBoostClassifier, AutoBoostRegressor:
    _estimator.__module__ = __name__
