"""Custom objectives as classes. A plain function `(margins, dtrain) -> (grad, hess)` works too."""

from lumenboost.core._objective import Objective, TreeObjective

__all__ = ["Objective", "TreeObjective"]

Objective.__module__ = TreeObjective.__module__ = __name__
