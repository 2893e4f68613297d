"""Custom objectives as classes. A plain function `(margins, dtrain) -> (grad, hess)` works too."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lumenboost.core import DMatrix

__all__ = ["Objective", "TreeObjective"]


class Objective(ABC):
    """A loss that is told which round it is in. Pass an instance as `obj` to `train`."""

    @abstractmethod
    def __call__(self, iteration: int, y_pred: Any, dtrain: DMatrix) -> tuple[Any, Any]:
        """Return the loss's first and second derivatives at the margins `y_pred`, in its shape."""


class TreeObjective(Objective):
    """A loss with many outputs that offers a summary of its derivatives to the split search."""

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """Return derivatives with fewer columns from which to choose the splits, or None.

        Leaf values still come from `grad` and `hess`. Returning a summary needs
        `multi_strategy="multi_output_tree"`.
        """
        return None
