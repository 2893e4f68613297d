"""The look and the wording that all pictures share.

Text and axes keep the user's matplotlib style. Values and conditions are put in the terms of the
user's table.
"""

import importlib
import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from lumenboost._data.tables.schema import Clock, Schema
from lumenboost._export.outline import Question
from lumenboost._inference.predictor import Predictor
from lumenboost.core._booster import booster_of, predictor_of

# Told apart with any common kind of colour blindness.
BLUE, RED, GREY = "#2a78c2", "#d6483f", "#8a8f98"
LINE_COLORS = (BLUE, "#e58a1f", "#2f9e77", "#a05fb4", RED, GREY)

# Keeps a name such as "cost in $ or US$" from being typeset as a formula.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

_MOST_CATEGORIES_SHOWN = 4


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f'This needs {package}: pip install "lumenboost[plot]"') from error


def axes_or_new(ax: Any, width: float, height: float) -> Any:
    """Return `ax`, or new axes: of this size in inches, unless the user has set a default size."""
    if ax is not None:
        return ax
    matplotlib, pyplot = require("matplotlib"), require("matplotlib.pyplot")
    chosen = list(matplotlib.rcParams["figure.figsize"])
    is_default = chosen == list(matplotlib.rcParamsDefault["figure.figsize"])
    return pyplot.subplots(figsize=(width, height) if is_default else chosen, layout="tight")[1]


def height_for_rows(n_rows: int, inches_each: float) -> float:
    return min(max(1.3 + n_rows * inches_each, 2.5), 60.0)


def tidy(ax: Any, grid_axis: str | None) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    ax.grid(False)
    if grid_axis is not None:
        ax.grid(True, axis=grid_axis, color=GREY, alpha=0.25, linewidth=0.6)


def name_rows(ax: Any, names: Sequence[str]) -> None:
    """Label the rows at 0, 1, 2, ... from the bottom."""
    ax.set_yticks(range(len(names)), names, **PLAIN_TEXT)
    ax.tick_params(axis="y", length=0)


def shorten(text: str, most: int = 36) -> str:
    """Fit text on one line. Names often differ at their ends, so the middle is what goes."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def rounded(value: float, sign: str = "") -> str:
    """Four digits, or all of a number's whole digits where that is easier to read."""
    return f"{value:{sign},.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:{sign}.4g}"


def describe_value(schema: Schema, feature: int, value: float) -> str:
    if math.isnan(value):
        return "missing"
    if schema.is_categorical[feature] and math.isfinite(value):
        return _category(schema, feature, int(value))
    if feature in schema.clocks:
        return _time(schema.clocks[feature], value)
    if schema.types is not None and schema.types[feature] == "i" and value in (0, 1):
        return str(bool(value))
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e9 else rounded(value)


def describe_question(schema: Schema, question: Question) -> str:
    name, threshold = shorten(question.name), question.threshold
    if question.codes is not None:
        shown = [_category(schema, question.feature, code) for code in question.codes]
        if len(shown) == 1:
            return f"{name} = {shown[0]}"
        if len(shown) > _MOST_CATEGORIES_SHOWN + 1:
            shown[_MOST_CATEGORIES_SHOWN:] = [f"{len(shown) - _MOST_CATEGORIES_SHOWN} more"]
        return f"{name} in\n{{{', '.join(shown)}}}"
    if threshold is None:
        return name
    if threshold == -math.inf and question.missing == question.yes:
        return f"{name} is missing"
    if threshold == math.inf and question.missing == question.no:
        return f"{name} is present"
    if question.feature in schema.clocks:
        return f"{name} < {_time(schema.clocks[question.feature], threshold)}"
    if threshold == 1 and schema.types is not None and schema.types[question.feature] == "i":
        return f"{name} = False"
    # Every digit that counts: a rounded threshold would send some rows down the wrong side.
    return f"{name} < {_exact(threshold)}"


def _exact(value: float) -> str:
    return repr(float(str(np.float32(value)))).removesuffix(".0")


def _category(schema: Schema, feature: int, code: int) -> str:
    values = schema.categories[feature]
    if values is None or not 0 <= code < len(values):
        return str(code)
    return shorten(str(values[code]), 20)


def _time(clock: Clock, value: float) -> str:
    try:
        elapsed = timedelta(days=value) if clock.kind == "date" else timedelta(seconds=value)
        if clock.kind in ("time", "duration"):
            return f"-{-elapsed}" if value < 0 else str(elapsed)
        moment = datetime(1970, 1, 1) + timedelta(seconds=clock.origin) + elapsed
    except OverflowError:
        return _exact(value)
    return str(moment).removesuffix(" 00:00:00")


def checked_predictor(model: Any, argument: str) -> Predictor:
    if booster_of(model) is None:
        kind = f"{type(model).__module__}.{type(model).__qualname__}".removeprefix("builtins.")
        raise ValueError(f"{argument} must be a lumenboost Booster or estimator, not {kind}.")
    return predictor_of(model)
