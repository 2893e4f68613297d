"""From what a quick first fit shows to the settings of the real one."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from time import monotonic
from typing import Any, NamedTuple

from lumenboost._errors import XGBoostError
from lumenboost.auto._folds import FEW_FOLDS

# The losses that the recipe was designed for, beside the usual ones for classes.
REGRESSION_OBJECTIVES = (
    *("reg:squarederror", "reg:absoluteerror", "reg:quantileerror"),
    *("count:poisson", "reg:gamma", "reg:tweedie"),
)


class Recipe(NamedTuple):
    """The two safeguards are counted in rows, so they mean the same for any loss and scale."""

    learning_rate: float
    depths: Sequence[int]  # for each fold in turn
    penalty_rows: float
    leaf_rows: float
    column_share: float
    most_rounds: int
    rounds_per_check: int = 4
    patience: int = 2  # checks
    tree_share: float = 1.0  # of the columns, for each tree
    tree_options: Mapping[str, Any] = {}  # for every other fold, from the first

    def parameters(self, fold: int, row_hessian: float) -> dict[str, Any]:
        return {
            "learning_rate": self.learning_rate,
            "max_depth": self.depths[fold % len(self.depths)],
            "reg_lambda": self.penalty_rows * row_hessian,
            "min_child_weight": self.leaf_rows * row_hessian,
            "colsample_bynode": self.column_share,
            "colsample_bytree": self.tree_share,
            **({} if fold % 2 else self.tree_options),
        }


PILOT = Recipe(0.3, [5], 5, 2, 0.5, most_rounds=48)
TRIAL = PILOT._replace(most_rounds=160, patience=1)
SCOUT = TRIAL._replace(learning_rate=0.4, column_share=1, most_rounds=16)
SPREAD = Recipe(0.25, [3], 20, 30, 0.7, most_rounds=60, patience=1)

_ROUNDS_AIMED_AT = 120
_LOWEST_RATE, _HIGHEST_RATE, _HURRIED_RATE = 0.06, 0.1, 0.5
_FEW_ROWS, _ROWS_TO_DEEPEN = 2000, 10_000


class Findings(NamedTuple):
    """What the pilot showed."""

    rounds: int  # for which it went on improving
    noise: float  # the share of the loss that it could not explain
    affordable_rounds: float  # of all folds together, in the time that is left

    @property
    def distance(self) -> float:
        """How far boosting has to go: the learning rate times the rounds."""
        return PILOT.learning_rate * max(self.rounds, PILOT.rounds_per_check)

    def rate_to_finish(self, n_folds: int) -> float:
        """Return the learning rate at which so many folds would get there in time."""
        return 2 * self.distance * n_folds / max(self.affordable_rounds, 1)

    def has_time_for(self, n_folds: int) -> bool:
        return self.rate_to_finish(n_folds) <= _HURRIED_RATE


def choose(found: Findings, n_rows: int, n_folds: int) -> Recipe:
    """Choose the settings.

    A pilot that went on improving has found structure, which calls for deeper trees and longer
    steps. Noise and few rows call for caution.
    """
    rate = min(max(found.distance / _ROUNDS_AIMED_AT, _LOWEST_RATE), _HIGHEST_RATE)
    rate *= max(n_folds / FEW_FOLDS, 1)  # the mean of more folds evens out longer steps
    rate = max(rate, min(found.rate_to_finish(n_folds), _HURRIED_RATE))
    depth = min(max(round(2 + math.log2(max(found.rounds, 1))), 4), 6)
    depth += min(max(round(math.log2(n_rows / _ROWS_TO_DEEPEN)), 0), 2)
    return Recipe(
        learning_rate=round(rate, 3),
        depths=[depth + change for change in (0, -1, 1, -2 if found.noise > 0.3 else 0, 2)],
        penalty_rows=round(1 + 40 * found.noise**2, 1),
        leaf_rows=round(0.1 + 7 * found.noise, 1),
        column_share=0.4 if n_rows < _FEW_ROWS else 0.6,
        most_rounds=2000,
    )


def linear_stride(n_rows: int) -> int:
    """Return n, where every nth fold starts from the ridge model.

    With enough rows trees can do without it, and the two kinds of fold make different mistakes.
    """
    return 1 if n_rows < _FEW_ROWS else 2


# ---- When a fit must be done ---------------------------------------------------------------------


class Deadline(NamedTuple):
    at: float = math.inf

    @classmethod
    def after(cls, seconds: Any) -> "Deadline":
        if seconds is None:
            return cls()
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not float(seconds) > 0:
            raise XGBoostError(f"time_limit must be a number of seconds above 0, not {seconds!r}.")
        return cls(monotonic() + float(seconds))

    @property
    def seconds_left(self) -> float:
        return max(self.at - monotonic(), 0.0)

    def part(self, share: float) -> "Deadline":
        """Return the deadline of a stage that may take this share of the time that is left."""
        return Deadline(monotonic() + share * self.seconds_left)
