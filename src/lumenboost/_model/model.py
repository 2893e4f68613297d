"""Everything that a model file holds."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from lumenboost._model.forest import Forest
from lumenboost._model.linear import LinearModel
from lumenboost._types import Floats

if TYPE_CHECKING:
    from lumenboost._data.schema import Schema


@dataclass(eq=False, slots=True)
class Model:
    booster: Forest | LinearModel
    schema: Schema
    base_score: Floats  # [n_outputs], before the link: a probability or a mean, not a margin
    objective: str = "reg:squarederror"
    num_class: int = 0  # 0 unless the objective is multi-class
    num_target: int = 1  # label columns, or the number of alphas; 1 for multi-class
    boost_from_average: bool = True
    # Flat and as text, as the file has them: {"scale_pos_weight": "1"}.
    objective_params: dict[str, str] = field(default_factory=dict)
    # What unbiased ranking has learned of position bias: "ti+" and "tj-".
    objective_state: dict[str, Floats] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    # What we keep beyond XGBoost's format: anything that `json` can write, NaN and inf included.
    extras: dict[str, Any] = field(default_factory=dict)
    # Each output's level, in a multi-quantile model begun by XGBoost 3.3 or earlier. Those took
    # the levels in any order, and did not sort a row's predictions.
    unsorted_quantiles: tuple[float, ...] = ()

    @property
    def n_outputs(self) -> int:
        return max(self.num_class, self.num_target, 1)

    @property
    def n_features(self) -> int:
        return self.schema.n_features

    @property
    def n_rounds(self) -> int:
        return self.booster.n_rounds

    def copy(self, booster: Forest | LinearModel | None = None) -> Model:
        """Return an independent model, with `booster` in place of this one's if it is given."""
        return replace(
            self,
            booster=self.booster.copy() if booster is None else booster,
            base_score=self.base_score.copy(),
            objective_params=self.objective_params.copy(),
            objective_state=copy.deepcopy(self.objective_state),
            attributes=self.attributes.copy(),
            extras=copy.deepcopy(self.extras),
        )
