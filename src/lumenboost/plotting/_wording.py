"""Feature values and split conditions, in the terms of the user's table."""

import math
from datetime import datetime, timedelta

import numpy as np

from lumenboost._data.schema import Clock, Schema
from lumenboost._model.outline import Question
from lumenboost.plotting._style import shorten

_MOST_CATEGORIES_SHOWN = 4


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
