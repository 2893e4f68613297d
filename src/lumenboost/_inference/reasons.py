"""The reasons for a decision: each row's largest SHAP values, for one class or output."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from lumenboost._types import Flags, Longs

Direction: TypeAlias = Literal["up", "down"]


class Ranking(NamedTuple):
    """In each row, `base + effects.sum(axis=1) + other_effects` is the margin."""

    base: np.ndarray
    columns: Longs  # [n_rows, top], the strongest first
    effects: np.ndarray  # likewise
    is_reason: Flags  # false past a row's last reason, where the effect is 0
    other_effects: np.ndarray


def values_of(contributions: np.ndarray, outputs: Longs, are_classes: bool) -> np.ndarray:
    """Pick one class or output for each row of [n_rows, n_outputs, n_features + 1]."""
    if are_classes and contributions.shape[1] == 1:
        # The log-odds of the first of two classes are minus those of the second.
        return contributions[:, 0] * np.float32(2 * outputs[:, None] - 1) + 0
    return contributions[np.arange(len(outputs)), outputs]


def rank_reasons(values: np.ndarray, top: int, direction: Direction | None) -> Ranking:
    """Keep the `top` largest effects, or all for 0. Of equal ones, the earlier column comes first.

    Given a direction, only an effect that moves the margin that way is a reason.
    """
    base, effects = values[:, -1], values[:, :-1]
    top = top or effects.shape[1]
    strengths = np.abs(effects) if direction is None else effects * (1 if direction == "up" else -1)
    order = np.argsort(-strengths, axis=1, kind="stable")
    ranked = np.take_along_axis(effects, order, axis=1)
    columns, shown, rest = order[:, :top], ranked[:, :top], ranked[:, top:].sum(axis=1)
    if direction is None:
        return Ranking(base, columns, shown, np.ones(shown.shape, np.bool_), rest)
    is_reason = np.take_along_axis(strengths, columns, axis=1) > 0
    rest += np.where(is_reason, 0, shown).sum(axis=1)
    return Ranking(base, columns, np.where(is_reason, shown, 0), is_reason, rest)
