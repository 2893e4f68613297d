"""The model that `booster="gblinear"` fits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lumenboost._types import Floats


@dataclass(eq=False, slots=True)
class LinearModel:
    """Adds `x @ weights + bias` to the base margin. A missing value adds nothing."""

    weights: Floats  # [n_features, n_outputs], C-contiguous
    bias: Floats  # [n_outputs]
    n_rounds: int = 0

    @classmethod
    def zeros(cls, n_features: int, n_outputs: int) -> LinearModel:
        return cls(np.zeros((n_features, n_outputs), np.float32), np.zeros(n_outputs, np.float32))

    def copy(self) -> LinearModel:
        return LinearModel(self.weights.copy(), self.bias.copy(), self.n_rounds)
