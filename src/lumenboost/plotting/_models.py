"""Takes a booster or an estimator, whichever the user has."""

from typing import Any

from lumenboost.core import Booster


def booster_of(model: Any, argument: str) -> Booster:
    # Told by its method, since importing the estimators would import all of scikit-learn.
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        kind = f"{type(model).__module__}.{type(model).__qualname__}".removeprefix("builtins.")
        raise ValueError(f"{argument} must be a lumenboost Booster or estimator, not {kind}.")
    return booster
