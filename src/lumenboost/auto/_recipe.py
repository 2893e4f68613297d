"""From what a quick first fit shows to the settings of the real one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

REGRESSION_OBJECTIVES = (
    *("reg:squarederror", "reg:absoluteerror"),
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
    rounds_per_check: int = 8
    patience: int = 2  # checks

    def parameters(self, fold: int, row_hessian: float) -> dict[str, Any]:
        return {
            "learning_rate": self.learning_rate,
            "max_depth": self.depths[fold % len(self.depths)],
            "reg_lambda": self.penalty_rows * row_hessian,
            "min_child_weight": self.leaf_rows * row_hessian,
            "colsample_bynode": self.column_share,
        }


PILOT = Recipe(0.3, [5], 5, 2, 0.5, most_rounds=48, rounds_per_check=4)
SPREAD = Recipe(0.25, [3], 20, 30, 0.7, most_rounds=60, rounds_per_check=4, patience=1)

_ROUNDS_AIMED_AT = 120
_LOWEST_RATE, _HIGHEST_RATE, _HURRIED_RATE = 0.04, 0.1, 0.5


def choose(pilot_rounds: int, noise: float, affordable_rounds: float) -> Recipe:
    """Choose the settings.

    A pilot that went on improving has found structure, which calls for deeper trees and longer
    steps. `noise` is the share of the loss that it could not explain, and calls for caution.
    """
    distance = PILOT.learning_rate * max(pilot_rounds, PILOT.rounds_per_check)
    rate = min(max(distance / _ROUNDS_AIMED_AT, _LOWEST_RATE), _HIGHEST_RATE)
    rate = max(rate, min(2 * distance / max(affordable_rounds, 1), _HURRIED_RATE))
    depth = min(max(round(2 + math.log2(max(pilot_rounds, 1))), 4), 6)
    return Recipe(
        learning_rate=round(rate, 3),
        depths=[depth + change for change in (0, -1, 1, -2 if noise > 0.3 else 0, 2)],
        penalty_rows=round(1 + 40 * noise**2, 1),
        leaf_rows=round(1 + 6 * noise, 1),
        column_share=0.4,
        most_rounds=2000,
    )
