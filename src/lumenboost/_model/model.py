"""Everything that a model file holds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.tables.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._model.derived import DerivedColumn
from lumenboost._model.forest import Forest
from lumenboost._types import Doubles, Floats


@dataclass(frozen=True, eq=False, slots=True)
class LinearModel:
    """What gblinear fits: `x @ weights + bias`, where a missing value adds nothing."""

    weights: Floats  # [n_features, n_outputs], C-contiguous
    bias: Floats  # [n_outputs]
    n_rounds: int = 0

    @classmethod
    def zeros(cls, n_features: int, n_outputs: int) -> LinearModel:
        return cls(np.zeros((n_features, n_outputs), np.float32), np.zeros(n_outputs, np.float32))


class TrainingData(NamedTuple):
    """How the last round's data was given, to compare later data with. None is unknown."""

    missing: float | None = None
    sparse: bool | None = None
    base_margin: bool | None = None
    custom_objective: bool | None = None  # in any round

    @property
    def marker(self) -> float | None:
        """The value other than NaN that meant "missing", if there was one."""
        return None if self.missing is None or math.isnan(self.missing) else self.missing


class Intercept(NamedTuple):
    """What is added to the trees' sum last and in float64, for labels far from zero.

    The last tree is a single leaf that holds it as nearly as float32 can, for other readers.
    """

    value: float
    unit: float  # the trees' gains are counted in its square


class Calibration(NamedTuple):
    """The size of error to expect in a row, and how many times that size past errors were."""

    spread: Model  # reads the main model's features, then the sum of its trees
    ratios: Doubles  # ascending
    floor: float | None = None  # that no bound goes below, if no label was negative


class Summary(NamedTuple):
    """What AutoBoost found out. The score is None if there were too few rows to hold any out."""

    metric: str
    score: float | None
    settings: Mapping[str, Any]
    losses: Mapping[int, float]  # out of fold, by the rounds grown


@dataclass(frozen=True, eq=False, slots=True)
class Model:
    """A model never changes, nor does anything in it. So `is` tells whether a cache is stale."""

    booster: Forest | LinearModel
    schema: Schema  # of the booster's features: the user's columns, and then the derived ones
    base_score: Floats  # [n_outputs], before the link: a probability or a mean, not a margin
    objective: str = "reg:squarederror"
    num_class: int = 0  # 0 unless the objective is multi-class
    num_target: int = 1  # label columns, or the number of alphas; 1 for multi-class
    boost_from_average: bool = True
    # As the file has them: {"reg_loss_param": {"scale_pos_weight": "1"}}.
    objective_params: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # What unbiased ranking has learned of position bias: "ti+" and "tj-".
    objective_state: Mapping[str, Floats] = field(default_factory=dict)
    # Each output's level, in a multi-quantile model begun by XGBoost 3.3 or earlier. Those took
    # the levels in any order, and did not sort a row's predictions.
    unsorted_quantiles: tuple[float, ...] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)

    # The extras, for which XGBoost's format has no place.
    params: Mapping[str, Any] | None = None  # only on the way to and from a file
    training: TrainingData = field(default_factory=TrainingData)
    classes: np.ndarray | None = None
    derived: tuple[DerivedColumn, ...] = ()
    intercept: Intercept | None = None
    calibration: Calibration | None = None
    summary: Summary | None = None
    command_line: Any = None  # how its training file was read, which `cli` checks
    later_extras: Mapping[str, Any] = field(default_factory=dict)  # unknown to us, and carried on

    @property
    def n_outputs(self) -> int:
        return max(self.num_class, self.num_target, 1)

    @property
    def n_features(self) -> int:
        return self.schema.n_features

    @property
    def n_rounds(self) -> int:
        return self.booster.n_rounds

    @property
    def has_linear_leaves(self) -> bool:
        return isinstance(self.booster, Forest) and self.booster.has_linear_leaves

    @property
    def objective_fields(self) -> dict[str, str]:
        return {k: text for fields in self.objective_params.values() for k, text in fields.items()}

    def class_labels(self) -> np.ndarray:
        """Return what a classifier's codes stand for."""
        count = max(self.num_class, 2)
        if self.classes is None:
            return np.arange(count)
        if len(self.classes) != count:
            raise XGBoostError(
                f"The model has {count} classes, but {len(self.classes)} class labels."
            )
        return self.classes.copy()
