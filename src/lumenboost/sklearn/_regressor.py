"""`XGBRegressor`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sklearn.base import RegressorMixin

from lumenboost._keywords import tolerates_positional
from lumenboost.sklearn._estimator import XGBModel

if TYPE_CHECKING:
    from sklearn.utils import Tags


class XGBRegressor(RegressorMixin, XGBModel):
    """Gradient boosting for one numeric target or several. `score` is R².

    It takes the arguments of `XGBModel`. The default objective is squared error.
    """

    _kind = "regressor"

    @tolerates_positional
    def __init__(
        self, *, objective: str | Callable[..., Any] | None = "reg:squarederror", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
