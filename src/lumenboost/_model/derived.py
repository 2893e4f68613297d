"""Derived columns: operations on the user's columns, whose results the trees read too.

    the booster's features   | original columns | derived columns |

They are features like any other, so a reader that knows nothing of them finds columns absent, and
cannot predict wrongly in silence.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from lumenboost._data.tables.features import DenseFeatures, Features
from lumenboost._data.tables.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._types import Floats, Longs


class Encoding(NamedTuple):
    """A number for each category of a column, and last for anything else."""

    column: int
    values: Floats

    def suits(self, schema: Schema) -> bool:
        listed = schema.categories[self.column] if 0 <= self.column < schema.n_features else None
        return listed is not None and self.values.shape == (len(listed) + 1,)

    def apply(self, rows: Floats) -> Floats:
        return self.values[slots_of(rows[:, self.column], len(self.values) - 1)]


DerivedColumn: TypeAlias = Encoding


def slots_of(codes: Floats, n_categories: int) -> Longs:
    """Return each row's category. Anything else is missing, which comes after them."""
    return np.where((codes >= 0) & (codes < n_categories), codes, n_categories).astype(np.int64)


def dense_rows(features: Features) -> Floats:
    if not isinstance(features, DenseFeatures):
        raise XGBoostError(
            "AutoBoost does not take sparse data. Make it dense, or use an XGB estimator."
        )
    return features.strided_rows(0, features.n_rows)


def with_derived_columns(rows: Floats, derived: Sequence[DerivedColumn]) -> Floats:
    return np.column_stack([rows, *(each.apply(rows) for each in derived)]) if derived else rows


def credit_to_sources(values: np.ndarray, derived: Sequence[DerivedColumn]) -> np.ndarray:
    """Add each derived column's values, along the last axis, to those of its original."""
    n_original = values.shape[-1] - len(derived)
    for index, each in enumerate(derived, n_original):
        values[..., each.column] += values[..., index]
    return values[..., :n_original]


def widened_schema(schema: Schema, sources: Sequence[int]) -> Schema:
    """Return the schema with a numeric column after the others for each of `sources`."""
    names = list(schema.names or ())
    for source in sources if names else ():
        name = f"{names[source]} (AutoBoost's statistic)"
        while name in names:
            name += "'"
        names.append(name)
    return replace(
        schema,
        n_features=schema.n_features + len(sources),
        names=tuple(names) or None,
        types=schema.types and schema.types + ("float",) * len(sources),
        categories=schema.categories + (None,) * len(sources),
    )


def original_schema(schema: Schema, derived: Sequence[DerivedColumn]) -> Schema:
    """Undo `widened_schema`, trusting nothing."""
    if not derived:
        return schema
    count = max(schema.n_features - len(derived), 0)
    names, types = (each and each[:count] for each in (schema.names, schema.types))
    original = Schema.from_stored(count, names, types, schema.categories[:count], schema.extras())
    if not all(each.suits(original) for each in derived):
        raise XGBoostError("What the model stores of its derived columns is damaged.")
    return original
