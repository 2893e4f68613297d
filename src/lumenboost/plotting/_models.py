"""Takes a booster or an estimator, whichever the user has."""

from typing import Any

from lumenboost._inference.predictor import Predictor
from lumenboost.core._booster import booster_of, predictor_of


def checked_predictor(model: Any, argument: str) -> Predictor:
    if booster_of(model) is None:
        kind = f"{type(model).__module__}.{type(model).__qualname__}".removeprefix("builtins.")
        raise ValueError(f"{argument} must be a lumenboost Booster or estimator, not {kind}.")
    return predictor_of(model)
