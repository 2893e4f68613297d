"""A finished model: one booster, whose extras hold the encodings and whatever else it needs.

    the booster's features   | original columns | derived columns |

The derived columns are features like any other, so a reader that knows nothing of the encodings
finds columns absent, and cannot predict wrongly in silence.

Version 2 is written only for labels that need a `Scale`. The last tree is then a single leaf that
holds the intercept, as nearly as float32 can, for readers that know nothing of the extras.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lumenboost._boosting.learner import Learner
from lumenboost._boosting.margins import starting_margins
from lumenboost._boosting.stored import take_params
from lumenboost._data.adapters import adapt
from lumenboost._data.dense import ArrayFeatures
from lumenboost._data.features import DenseFeatures, Features
from lumenboost._data.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._export.importance import importance_array
from lumenboost._inference.predict import add_margins
from lumenboost._model.forest import Forest
from lumenboost._model.model import Model
from lumenboost._objectives.links import LOG
from lumenboost._types import Doubles, Floats
from lumenboost.auto._statistics import Encoding, slots_of
from lumenboost.core import Booster, DMatrix

KEY, _VERSION = "auto", 2


class Summary(NamedTuple):
    """What a fit found out. The score is None if there were too few rows to hold any out."""

    metric: str
    score: float | None
    settings: dict[str, Any]


class Intercept(NamedTuple):
    """What is added to the sum of the other trees, in float64."""

    value: float
    unit: float  # the trees' gains are counted in its square


class Calibration(NamedTuple):
    """The size of error to expect in a row, and how many times that size past errors were."""

    spread: Booster  # reads the main booster's features, then what `AutoModel.sums` gives
    ratios: Doubles  # ascending


class AutoModel:
    """Reads the original columns, and answers for them."""

    def __init__(self, booster: Booster) -> None:
        """Read the booster's extras, trusting nothing."""
        self.booster, model = booster, booster._model
        self.objective = booster._learner.configure().objective
        stored = model.extras.get(KEY)
        if stored is None:
            raise XGBoostError("The model was not made by AutoBoost: load it in an XGB estimator.")
        try:
            is_later = stored["version"] > _VERSION
            if not is_later:
                self._read(stored, model)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise XGBoostError("What the model stores for AutoBoost is damaged.") from None
        if is_later:
            raise XGBoostError("A later release of lumenboost made this model. Upgrade to load it.")

    def _read(self, stored: dict[str, Any], model: Model) -> None:
        self.encodings = [
            Encoding(each["column"], np.array(each["values"], np.float32))
            for each in stored["encodings"]
        ]
        self.schema = _first_columns(model.schema, model.n_features - len(self.encodings))
        score = None if stored["score"] is None else float(stored["score"])
        self.summary = Summary(str(stored["metric"]), score, dict(stored["settings"]))
        checks = [isinstance(model.booster, Forest), self.schema.n_features > 0]
        for column, values in self.encodings:
            categories: Any = self.schema.categories[column]
            checks += [column >= 0, values.shape == (len(categories) + 1,)]
        self.losses = {int(rounds): float(loss) for rounds, loss in stored.get("losses", ())}
        self.intercept, self._rounds = None, range(model.n_rounds)
        if stored.get("intercept") is not None:
            self.intercept = Intercept(*(float(stored["intercept"][k]) for k in Intercept._fields))
            self._rounds = self._rounds[:-1]
            forest: Any = model.booster
            checks += [forest.trees[-1].values.tolist() == [[np.float32(self.intercept.value)]]]
            checks += [0 < self.intercept.unit < math.inf]
        self.calibration = None
        if (intervals := stored["intervals"]) is not None:
            spread = Booster(model_file=bytearray(base64.b64decode(intervals["spread"])))
            ratios = np.array(intervals["ratios"], np.float64)
            self.calibration = Calibration(spread, ratios)
            checks += [spread.num_features() == model.n_features + 1, ratios.ndim == 1]
            checks += [bool((np.diff(ratios, prepend=0) >= 0).all())]
        if not all(checks):
            raise ValueError

    def read(
        self, data: Any, n_threads: int, missing: float = math.nan, by_name: bool = True
    ) -> DenseFeatures:
        """Return the original columns of a table or a matrix."""
        if isinstance(data, DMatrix):
            by_name = by_name and data.feature_names is not None
            return require_dense(data._dataset.features_for(self.schema, by_name))
        return require_dense(adapt(data, missing, self.schema, by_name, n_threads)[0])

    def widen(self, features: Features) -> Floats:
        """Return the rows that the booster reads, from features that follow `schema`."""
        rows = require_dense(features).strided_rows(0, features.n_rows)
        return with_derived_columns(rows, self.encodings)

    def sums(self, rows: Floats, n_threads: int) -> Floats:
        """Return the [rows, outputs] margins of widened rows, short of any `intercept`."""
        return margins_of(self.booster, rows, n_threads, self._rounds)

    def predictions_from(self, sums: Floats, n_threads: int) -> Floats | Doubles:
        """Finish `sums`, which may be overwritten: in float64 if there is an `intercept`."""
        if self.intercept is None:
            return self.transform(sums, n_threads)
        margins = sums.astype(np.float64) + self.intercept.value
        return np.exp(margins) if self.objective.link_function is LOG else margins

    def predictions(self, features: Features, n_threads: int) -> Floats | Doubles:
        return self.predictions_from(self.sums(self.widen(features), n_threads), n_threads)

    def margins(self, features: Features, n_threads: int) -> Floats:
        """Return the booster's own margins, which are float32 whatever the labels."""
        return margins_of(self.booster, self.widen(features), n_threads)

    def transform(self, margins: Floats, n_threads: int) -> Floats:
        """Turn margins, which may be overwritten, into predictions."""
        return self.objective.transform(margins, n_threads)

    def intercepts(self) -> Floats:
        """Return each output's margin before any round, which `base_score` may not hold."""
        last = 0.0 if self.intercept is None else self.intercept.value
        return _starting_margins(self.booster, 1)[0] + np.float32(last)

    def contributions(self, features: Features, n_threads: int) -> Floats:
        """Return `shap_values` in float32, like `margins`."""
        return self.shap_values(features, n_threads).astype(np.float32, copy=False)

    def shap_values(self, features: Features, n_threads: int) -> np.ndarray:
        """Return SHAP values as [rows, outputs, original columns + 1], the base value last."""
        from lumenboost._inference.shap import contributions

        model, rows = self.booster._model, ArrayFeatures(self.widen(features))
        start = _starting_margins(self.booster, features.n_rows)
        values = contributions(model.booster, rows, start, self._rounds, n_threads)
        if self.intercept is not None:
            values = values.astype(np.float64)
            values[..., -1] += self.intercept.value
        return np.concatenate([self._credited(values[..., :-1]), values[..., -1:]], axis=-1)

    def gains(self) -> Doubles:
        """Return the total gain of each original column."""
        return self.importances("total_gain")

    def importances(self, importance_type: str) -> Doubles:
        """Score each original column as `Booster.get_score` would, with its statistics' splits."""
        if importance_type in ("gain", "cover"):
            return self.importances(f"total_{importance_type}") / self.importances("weight").clip(1)
        scores = self._credited(importance_array(self.booster._model, importance_type))
        if importance_type == "total_gain" and self.intercept is not None:
            return scores * self.intercept.unit**2
        return scores

    def _credited(self, values: np.ndarray) -> np.ndarray:
        """Add each derived column's values, along the last axis, to its original's."""
        for index, encoding in enumerate(self.encodings, self.schema.n_features):
            values[..., encoding.column] += values[..., index]
        return values[..., : self.schema.n_features]


def stored_form(
    encodings: Sequence[Encoding],
    summary: Summary,
    losses: Mapping[int, float],
    calibration: Calibration | None,
    intercept: Intercept | None,
) -> dict[str, Any]:
    """Return what `AutoModel` expects in a model's extras, under `KEY`."""
    intervals = calibration and {
        "spread": base64.b64encode(calibration.spread.save_raw()).decode(),
        "ratios": _short(calibration.ratios),
    }
    tables = [{"column": column, "values": _short(values)} for column, values in encodings]
    stored = {"version": 1, "encodings": tables, "intervals": intervals, **summary._asdict()}
    stored["losses"] = [list(pair) for pair in losses.items()]
    return (
        stored if intercept is None else stored | {"version": 2, "intercept": intercept._asdict()}
    )


def _short(values: np.ndarray) -> list[float]:
    """Return the shortest numbers that give back the same float32."""
    return values.astype(np.float32).astype(str).astype(np.float64).tolist()


def as_booster(model: Model) -> Booster:
    booster = Booster()
    booster._learner = Learner(take_params(model), model)
    return booster


def margins_of(
    booster: Booster, rows: Floats, n_threads: int, rounds: range | None = None
) -> Floats:
    """Return [rows, outputs] margins, for rows that are encoded already."""
    model, margins = booster._model, _starting_margins(booster, len(rows))
    rounds = range(model.n_rounds) if rounds is None else rounds
    add_margins(model.booster, ArrayFeatures(rows), margins, rounds, n_threads)
    return margins


def _starting_margins(booster: Booster, n_rows: int) -> Floats:
    return starting_margins(None, booster._learner.configure().intercepts, n_rows)


def require_dense(features: Features) -> DenseFeatures:
    if not isinstance(features, DenseFeatures):
        raise XGBoostError(
            "AutoBoost does not take sparse data. Make it dense, or use an XGB estimator."
        )
    return features


def with_derived_columns(rows: Floats, encodings: Sequence[Encoding]) -> Floats:
    if not encodings:
        return rows
    derived = [values[slots_of(rows[:, column], len(values) - 1)] for column, values in encodings]
    return np.concatenate([rows, np.array(derived).T], axis=1)


def with_derived_names(schema: Schema, sources: Sequence[int]) -> Schema:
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


def _first_columns(schema: Schema, count: int) -> Schema:
    names, types = (each and each[:count] for each in (schema.names, schema.types))
    return Schema.from_stored(count, names, types, schema.categories[:count], schema.extras())
