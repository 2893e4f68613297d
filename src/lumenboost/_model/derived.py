"""Derived columns: operations on the user's columns, whose results the trees read too.

    the booster's features   | original columns | derived columns |

They are features like any other, so a reader that knows nothing of them finds columns absent, and
cannot predict wrongly in silence. Each may read any feature that comes before it.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lumenboost._data.tables.columns import Column
from lumenboost._data.tables.encoding import as_levels, as_times
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.times import Times
from lumenboost._errors import XGBoostError
from lumenboost._model.ngrams import Texts
from lumenboost._model.operations import Operation
from lumenboost._types import Floats

# The user's columns behind a feature, in ascending order, each with its share of the credit.
Origins: TypeAlias = tuple[tuple[int, float], ...]


class DerivedColumn(NamedTuple):
    name: str
    inputs: tuple[int, ...]  # among the booster's features
    operation: Operation
    shares: tuple[float, ...] = (1.0,)  # of the credit for it, that each input gets

    def suits(self, position: int, schema: Schema) -> bool:
        """Tell whether this can be that feature of a model whose user's columns have `schema`."""
        readable = {"numbers": range(position), "times": schema.dates, "text": schema.texts}
        if not all(index in readable[self.operation.reads] for index in self.inputs):
            return False
        if len(self.shares) != len(self.inputs) or not math.isclose(sum(self.shares), 1):
            return False
        listed = (schema.categories[i] if i < schema.n_features else None for i in self.inputs)
        return self.operation.suits([0 if each is None else len(each) for each in listed])


def raw_inputs(derived: Sequence[DerivedColumn]) -> list[int]:
    """Return the user's columns that are needed as they came: float32 would not do."""
    return sorted({i for each in derived if each.operation.reads != "numbers" for i in each.inputs})


def as_input(column: Column, schema: Schema, index: int) -> Times | Texts:
    """Present one of the `raw_inputs` as operations read it."""
    clock = schema.clocks.get(index)
    return Texts(as_levels(column)) if clock is None else as_times(column, clock)


def with_derived_columns(
    rows: Floats, raw: Mapping[int, Column], schema: Schema, derived: Sequence[DerivedColumn]
) -> Floats:
    """Return [rows, the booster's features], stored by column."""
    columns = np.empty((schema.n_features + len(derived), len(rows)), np.float32)
    columns[: schema.n_features] = rows.T
    presented = {index: as_input(column, schema, index) for index, column in raw.items()}
    for position, (_, inputs, operation, _) in enumerate(derived, schema.n_features):
        source: Any = columns if operation.reads == "numbers" else presented
        columns[position] = operation.apply(*(source[index] for index in inputs))
    return columns.T


def origins_of(n_original: int, derived: Sequence[DerivedColumn]) -> list[Origins]:
    """Return the origins of each of the booster's features."""
    origins: list[Origins] = [((index, 1.0),) for index in range(n_original)]
    for each in derived:
        shares: defaultdict[int, float] = defaultdict(float)
        for feature, share in zip(each.inputs, each.shares, strict=True):
            for column, part in origins[feature]:
                shares[column] += share * part
        origins.append(tuple(sorted(shares.items())))
    return origins


def credit_to_origins(values: np.ndarray, origins: Sequence[Origins]) -> np.ndarray:
    """Share out, along the last axis, what is not the user's own columns among its origins."""
    n_original = max((own[-1][0] + 1 for own in origins), default=0)
    for index, own in enumerate(origins[n_original:], n_original):
        for column, share in own:
            values[..., column] += share * values[..., index]
    return values[..., :n_original]


def widened_schema(schema: Schema, derived: Sequence[DerivedColumn]) -> Schema:
    """Return the schema of the booster's features."""
    return replace(
        schema,
        n_features=schema.n_features + len(derived),
        names=schema.names and schema.names + tuple(each.name for each in derived),
        types=schema.types and schema.types + ("float",) * len(derived),
        categories=schema.categories + (None,) * len(derived),
    )


def original_schema(schema: Schema, derived: Sequence[DerivedColumn]) -> Schema:
    """Undo `widened_schema`, trusting nothing."""
    if not derived:
        return schema
    count = max(schema.n_features - len(derived), 0)
    names, types = (each and each[:count] for each in (schema.names, schema.types))
    original = Schema.from_stored(count, names, types, schema.categories[:count], schema.extras())
    if not all(each.suits(position, original) for position, each in enumerate(derived, count)):
        raise XGBoostError("What the model stores of its derived columns is damaged.")
    return original
