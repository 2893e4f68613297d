"""A `Predictor` as a program: align → derive → margins → link → labels or intervals."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.tables.categories import MAX_CATEGORIES
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.times import parse_time, zone_of
from lumenboost._errors import XGBoostError
from lumenboost._export.nodes import Nodes, features_of, look_up, staircase
from lumenboost._export.program import (
    Column,
    Output,
    Program,
    Value,
    apply,
    at_least,
    at_most,
    constant,
    exp,
    if_finite,
    if_less,
    in_order,
    in_pairs,
    single,
)
from lumenboost._inference.predictor import Predictor, check_coverage, check_takes_base_margin
from lumenboost._model import operations
from lumenboost._model.model import LinearModel
from lumenboost._model.reshaping import constant_tree, moved_trees, scalar_trees
from lumenboost._model.tree import TERM, Tree
from lumenboost._objectives.elementary import EPSILON
from lumenboost._objectives.expectile import Expectile
from lumenboost._objectives.links import LOG, LOGIT
from lumenboost._objectives.robust import Quantile, UnsortedQuantile

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_ZONE_DAYS = -25_567, 84_006  # from 1900 to 2200, in which a zone's changes are listed
_TERMS_A_TREE = 32


class Request(NamedTuple):
    """How rows will be given, and what is wanted besides the predictions."""

    missing: float = math.nan
    base_margin: Sequence[str] = ()  # a column for each output
    label: bool = False
    interval: float | None = None


def describe(predictor: Predictor, request: Request) -> Program:
    schema = predictor.schema
    columns = [_column(schema, index) for index in range(schema.n_features)]
    names = [column.name for column in columns]
    columns += [Column(name, "number") for name in request.base_margin if name not in names]
    cells = {column.name: Value("column", (), column) for column in columns}

    features = [_aligned(cells[name], schema, i, request.missing) for i, name in enumerate(names)]
    for derived in predictor.derived:
        inputs, operation = derived.inputs, derived.operation
        if operation.reads == "numbers":
            features.append(_derived(operation, *(features[index] for index in inputs)))
        else:
            features.append(_derived(operation, *(cells[names[index]] for index in inputs)))
    sums = _margins(predictor, features, _offsets(predictor, request.base_margin, cells))
    shift = 0.0 if predictor.intercept is None else predictor.intercept.value
    predictions = _linked(predictor, [each + shift for each in sums])

    titles = [f"prediction_{name}" for name in predictor.output_names]
    wanted = dict(zip(titles if len(sums) > 1 else ["prediction"], predictions, strict=True))
    if request.interval is not None:
        bounds = _interval(predictor, request.interval, [*features, single(sums[0])], predictions)
        wanted["lower"], wanted["upper"] = bounds
    if request.label:
        wanted["label"] = _likeliest(predictor, predictions)
    steps, places = in_order(wanted.values())
    labels = {"label": predictor.class_labels}
    outputs = [Output(name, places[value], labels.get(name)) for name, value in wanted.items()]
    return Program(columns, steps, outputs, schema.names is not None)


# ---- Align ---------------------------------------------------------------------------------------


def _column(schema: Schema, index: int) -> Column:
    name = schema.names[index] if schema.names else f"f{index}"
    listed, clock = schema.categories[index], schema.clocks.get(index)
    if clock is not None:
        kind: Any = "timestamp" if index in schema.dates else clock.kind
        return Column(name, kind, clock.origin)
    if listed is not None and listed.dtype != object and np.abs(listed / 2**53).max(initial=0) < 1:
        return Column(name, "whole")
    return Column(name, "text" if index in schema.texts else "number")


def _aligned(cell: Value, schema: Schema, index: int, missing: float) -> Value:
    listed, column = schema.categories[index], cell.detail
    if index in schema.unread or index in schema.blank or (listed is not None and not len(listed)):
        return constant(math.nan)
    if index in schema.clocks:
        return single(cell / (_DAY if schema.clocks[index].kind == "date" else 1))
    if listed is None:
        number = _unless(single(cell), missing)
        return at_most(number, MAX_CATEGORIES) // 1 if schema.is_categorical[index] else number
    if column.kind == "whole":
        return apply("code", _unless(cell, missing), detail=listed.astype(np.float64).tolist())
    texts = list(map(str, listed.tolist()))
    if zone_of(texts[0]) or ("day" in texts[0] and parse_time(texts[0])):
        raise XGBoostError(
            f"The categories of {schema.describe(index)} are times, such as {texts[0]!r}, which "
            "other languages spell in other ways. Train on them as times, or as plain text."
        )
    return apply("code", cell, detail=texts)


def _unless(number: Value, marker: float) -> Value:
    if math.isnan(marker):
        return number
    marker = float(np.float32(marker))
    return if_less(number, marker, number, if_less(marker, number, number, math.nan))


# ---- Derive --------------------------------------------------------------------------------------


def _derived(operation: operations.Operation, *inputs: Value) -> Value:
    match operation:
        case operations.Encoding(values):
            *own, other = values.tolist()
            return _looked_up(staircase(range(1, len(own)), own, other), *inputs)
        case operations.Cross(keys, values):
            pairs = operations.crossed_values(keys, len(inputs))
            return _looked_up(look_up(pairs, values[:-1], float(values[-1])), *inputs)
        case operations.Arithmetic(sign, factor):
            left, right = inputs
            scaled = right if factor == 1 else single(right * float(np.float32(factor)))
            return if_finite(single(_OPERATORS[sign](left, scaled)))
        case operations.Elapsed():
            start, end = map(_whole_seconds, inputs)
            return single((end - start) / _DAY)
        case operations.Calendar(part, zone, offset):
            seconds = _whole_seconds(*inputs)
            return _CALENDAR[part](seconds + (_zone_offset(zone, seconds) if zone else offset))
    return single(apply("text", *inputs, detail=operation))


_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def _looked_up(tree: Tree, *keys: Value) -> Value:
    return apply("trees", 0, apply("features", *keys), detail=Nodes([tree], np.arange(len(keys))))


def _whole_seconds(cell: Value) -> Value:
    return cell // 1 + cell.detail.origin


def _zone_offset(zone: str, seconds: Value) -> Value:
    step = operations.QUARTER_HOUR
    days = np.arange(*_ZONE_DAYS) * _DAY
    by_day = operations.offsets_in(zone, days)
    times = (days[:-1][np.diff(by_day) != 0, None] + np.arange(0, _DAY + 1, step)).ravel()
    offsets = np.append(by_day[0], operations.offsets_in(zone, times))
    changes = np.flatnonzero(np.diff(offsets))
    edges, values = times[changes] // step, offsets[np.append(0, changes + 1)]
    return _looked_up(staircase(edges.tolist(), values.tolist(), 0), single(seconds // step))


def _date_part(part: str, seconds: Value) -> Value:
    """Years are counted from March, which puts the leap day last, in eras of 400."""
    in_era = (seconds // _DAY + 719_468) % 146_097
    year = (in_era - in_era // 1460 + in_era // 36_524 - in_era // 146_096) // 365
    day = in_era - (year * 365 + year // 4 - year // 100)
    month = (day * 5 + 2) // 153
    fourth, hundredth, first = (if_less(year % n, 1, 1, 0) for n in (4, 100, 400))
    return {
        "month": (month + 2) % 12 + 1,
        "day of month": day - (month * 153 + 2) // 5 + 1,
        "day of year": if_less(day, 306, day + 60 + fourth - hundredth + first, day - 305),
    }[part]


_CALENDAR: dict[str, Callable[[Value], Value]] = {
    "minute": lambda seconds: seconds % _HOUR // _MINUTE,
    "hour": lambda seconds: seconds % _DAY // _HOUR,
    "weekday": lambda seconds: (seconds // _DAY + 3) % 7,
    **{part: partial(_date_part, part) for part in ("day of month", "day of year", "month")},
}


# ---- Margins -------------------------------------------------------------------------------------


def _offsets(predictor: Predictor, names: Sequence[str], cells: dict[str, Value]) -> list[Value]:
    model = predictor.model
    if not names and model.training.base_margin:
        raise XGBoostError("The model was trained with base_margin: name the column that holds it.")
    if names:
        check_takes_base_margin(model)
    if names and len(names) != model.n_outputs:
        raise XGBoostError(f"base_margin needs {model.n_outputs} column(s): one for each output.")
    if bad := [name for name in names if cells[name].detail.kind != "number"]:
        raise XGBoostError(f"base_margin names {bad[0]!r}, which does not hold plain numbers.")
    return [single(cells[name]) for name in names]


def _margins(
    predictor: Predictor, features: Sequence[Value], offsets: Sequence[Value] = ()
) -> list[Value]:
    # As the first tree, an intercept is added first in every form, and so rounded alike.
    firsts = predictor.intercepts * (not offsets)
    starts = offsets or [constant(0)] * len(firsts)
    by_output = [[constant_tree(first, 1)] for first in firsts]
    for output, tree in _trees(predictor):
        by_output[output].append(tree)
    used = features_of([tree for trees in by_output for tree in trees])
    places = np.searchsorted(used, np.arange(len(features)))
    row = apply("features", *([features[index] for index in used] or [0]))
    return [
        apply("trees", start, row, detail=Nodes(trees, places))
        for start, trees in zip(starts, by_output, strict=True)
    ]


def _trees(predictor: Predictor) -> Iterator[tuple[int, Tree]]:
    """Yield scalar trees that need no weights, with their outputs."""
    booster, same = predictor.model.booster, np.arange(predictor.model.n_features)
    if isinstance(booster, LinearModel):  # which is a few linear leaves
        for output, slopes in enumerate(booster.weights.T):
            terms = np.zeros(len(slopes), TERM)
            terms["feature"], terms["slope"] = same, slopes
            terms = terms[slopes != 0]
            yield output, constant_tree(booster.bias[output], 1)
            for own in np.array_split(terms, 1 + len(terms) // _TERMS_A_TREE):
                yield output, constant_tree(0, 1)._replace(terms=own)
        return
    for index in booster.tree_range(predictor.rounds):
        trees = scalar_trees(booster.trees[index])
        if booster.tree_weights is not None:
            trees = moved_trees(trees, same, booster.tree_weights[index], 1)
        yield from enumerate(trees, booster.tree_outputs[index])


# ---- Link ----------------------------------------------------------------------------------------


def _linked(predictor: Predictor, margins: list[Value]) -> list[Value]:
    """Return probabilities for classes, and otherwise what `predict` gives."""
    objective = predictor.objective
    if objective.is_multiclass:
        largest = in_pairs(at_least, margins)
        shares = [exp(each - largest) for each in margins]
        return [each / in_pairs(operator.add, shares) for each in shares]
    if not objective.estimates_probabilities:
        return [if_less(0, each, 1, 0) for each in margins]
    if objective.task == "classification" or objective.link_function is LOGIT:
        return [constant(1) / (exp(each * -1) + 1) for each in margins]
    if isinstance(objective, Quantile) and not isinstance(objective, UnsortedQuantile):
        return _sorted(margins)
    if isinstance(objective, Expectile):  # each is above the last, by a softplus
        gaps = [_softplus(each) + float(EPSILON) for each in margins[1:]]
        return [in_pairs(operator.add, [margins[0], *gaps[:k]]) for k in range(len(margins))]
    return list(map(exp, margins)) if objective.link_function is LOG else margins


def _softplus(x: Value) -> Value:
    return at_least(x, 0) + apply("log", exp(if_less(x, 0, x, x * -1)) + 1)


def _sorted(values: list[Value]) -> list[Value]:
    """Batcher's merge sort, whose comparisons do not depend on the values."""
    values, count = [*values], len(values)
    for size in (2**k for k in range((count - 1).bit_length())):
        for gap in (size >> k for k in range(size.bit_length())):
            for first in range(gap % size, count - gap, 2 * gap):
                for i in range(first, min(first + gap, count - gap)):
                    if i // (2 * size) == (i + gap) // (2 * size):
                        a, b = values[i], values[i + gap]
                        values[i], values[i + gap] = at_most(a, b), at_least(a, b)
    return values


# ---- Labels or intervals -------------------------------------------------------------------------


def _likeliest(predictor: Predictor, probabilities: Sequence[Value]) -> Value:
    if predictor.class_labels is None:
        raise XGBoostError("label needs a model that predicts one class for each row.")
    if len(probabilities) == 1:
        return if_less(0.5, probabilities[0], 1, 0)

    def likelier(a: tuple[Value, float], b: tuple[Value, float]) -> tuple[Value, Value]:
        return at_least(a[0], b[0]), if_less(a[0], b[0], b[1], a[1])

    return in_pairs(likelier, [(each, code) for code, each in enumerate(probabilities)])[1]


def _interval(
    predictor: Predictor, coverage: float, features: Sequence[Value], predictions: Sequence[Value]
) -> tuple[Value, Value]:
    check_coverage(coverage, "interval")
    centre = predictions[0]
    if predictor.objective.predicts_distribution:
        reach = exp(predictions[1] / 2) * NormalDist().inv_cdf((1 + coverage) / 2)
        return centre - reach, centre + reach
    if predictor.model.calibration is None:
        raise XGBoostError("interval needs an AutoBoost regressor of one output, or reg:normal.")
    ratio, floor = predictor.error_ratio(coverage), predictor.lowest_bound
    if math.isinf(ratio):
        raise XGBoostError(f"The model has too few recorded errors for an interval of {coverage}.")
    reach = exp(_margins(predictor.spread, features)[0]) * ratio
    if math.isinf(floor):
        return centre - reach, centre + reach
    centre = at_least(centre, floor)
    return at_least(centre - reach, floor), centre + reach
