"""Takes a booster or an estimator, whichever the user has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lumenboost.core import Booster

if TYPE_CHECKING:
    from lumenboost.auto._model import AutoModel


def auto_model_of(model: Any) -> AutoModel | None:
    """Return what answers for the user's own columns, if this is a fitted AutoBoost estimator."""
    return getattr(model, "_auto_model", None)


def booster_of(model: Any, argument: str) -> Booster:
    # Told by its method, since importing the estimators would import all of scikit-learn.
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        kind = f"{type(model).__module__}.{type(model).__qualname__}".removeprefix("builtins.")
        raise ValueError(f"{argument} must be a lumenboost Booster or estimator, not {kind}.")
    return booster
