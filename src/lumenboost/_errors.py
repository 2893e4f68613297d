"""The exceptions and the warning call that every layer shares."""

import difflib
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_PACKAGE_FOLDER = str(Path(__file__).parent)


class XGBoostError(ValueError):
    """A parameter, data set or model that cannot be used. The message says which, and why."""


class WorkerLostError(XGBoostError):
    """A worker has died, hung, failed or not arrived, so the job cannot go on.

    If it was training, `booster` is the model after the last whole round, or else None; pass it as
    `xgb_model` to continue. `history` has the scores until then.
    """

    __module__ = "lumenboost.collective"  # for pickles

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.booster: Any = None
        self.history: dict[str, dict[str, list[Any]]] = {}


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line, however deep in the package it arose."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Return a sentence to append to an error about `name`, or "" if no choice is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""
