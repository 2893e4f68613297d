"""A model as the commands use it: its task, its classes, and how its training file was read."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lumenboost._errors import did_you_mean
from lumenboost._export.importance import importances
from lumenboost._inference.predictor import Rows
from lumenboost._model.derived import raw_inputs
from lumenboost._model.model import LinearModel
from lumenboost.cli._console import counted
from lumenboost.cli._failures import ModelError, UsageError, blame
from lumenboost.cli._read_options import LATEST_YEARS, ReadOptions, TrainingFile
from lumenboost.cli._tables.columns import ColumnType, Kind
from lumenboost.core import Booster, DMatrix

_VERSION = 2
_ADDED_IN_2 = {"latest_years": {}, "codes": [], "file": asdict(TrainingFile())}
_FLAG_TYPES = {
    **dict.fromkeys(("header", "latest_year"), int),
    **dict.fromkeys(("na_value", "not_na"), list),
    "case_sensitive": bool,
}


@dataclass(frozen=True)
class Recipe:
    target: str | None = None
    weight: str | None = None
    group: str | None = None
    id: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    date_orders: dict[str, str] = field(default_factory=dict)
    latest_years: dict[str, int] = field(default_factory=dict)
    """For each column of dates, the last year that two digits can mean."""
    codes: list[str] = field(default_factory=list)
    """The columns of categories that have leading zeros, which a later file may have lost."""
    file: TrainingFile = field(default_factory=TrainingFile)
    time: str | None = None
    """No later file needs it, so it is optional within version 2."""

    def to_stored(self) -> dict[str, Any]:
        return {"version": _VERSION, **asdict(self)}

    @classmethod
    def from_stored(cls, stored: Any, name: str) -> "Recipe":
        """Return an empty recipe for a model that was trained in Python."""
        match stored:
            case None:
                return cls()
            case {"version": int(version)} if version > _VERSION:
                raise ModelError(f"{name} was trained by a later lumenboost: upgrade to use it.")
            case {"version": 1}:
                stored = stored | _ADDED_IN_2
        match stored:
            case {
                "target": str(target),
                "weight": str() | None as weight,
                "group": str() | None as group,
                "id": str() | None as id,
                "units": dict(units),
                "date_orders": dict(orders),
                "latest_years": dict(years),
                "codes": list(codes),
            } if (
                all(isinstance(text, str) for text in (*units.values(), *codes))
                and all(order in ("day-first", "month-first") for order in orders.values())
                and all(type(year) is int and year in LATEST_YEARS for year in years.values())
                and isinstance(time := stored.get("time"), str | None)
                and (file := _training_file(stored.get("file")))
            ):
                return cls(target, weight, group, id, units, orders, years, codes, file, time)
        raise ModelError(f"{name}: what it stores about its columns is damaged.")


def _training_file(stored: Any) -> TrainingFile | None:
    match stored:
        case {
            "flags": dict(flags),
            "separator": str() | None as separator,
            "n_columns": int() | None as n_columns,
            "digest": str() | None as digest,
        } if all(map(_is_flag, flags, flags.values())):
            try:
                ReadOptions(separator=separator)
                return TrainingFile(ReadOptions(**flags), separator, n_columns, digest)
            except (TypeError, ValueError, UsageError):
                pass
    return None


def _is_flag(name: str, value: Any) -> bool:
    if name == "decimal":
        return value in (None, "point", "comma")
    if isinstance(value, list) and not all(isinstance(text, str) for text in value):
        return False
    return value is None or isinstance(value, _FLAG_TYPES.get(name, str))


_CLOCK_KINDS: dict[str, Kind] = {
    "date": "datetime",
    "datetime": "datetime",
    "time": "time",
    "duration": "duration",
}


class SavedModel:
    def __init__(self, booster: Booster, name: str) -> None:
        self.booster, self.name = booster, name
        self.predictor = predictor = booster._learner.predictor(derives=True)
        self.schema, self.objective, model = predictor.schema, predictor.objective, predictor.model
        self.task, self.n_outputs, self.n_rounds = (
            self.objective.task,
            model.n_outputs,
            model.n_rounds,
        )
        self.is_linear = isinstance(model.booster, LinearModel)
        self.recipe = Recipe.from_stored(model.command_line, name)
        self.classes, self.output_names = predictor.class_labels, predictor.output_names
        self.choices: dict[str, Any] = {}  # AutoBoost's
        if model.summary is not None:
            metric, score, settings, _ = model.summary
            self.choices = {
                **settings,
                **({} if score is None else {f"out-of-fold {metric}": score}),
            }
            # The booster's own count is of every fold's trees, and of the ridge model's.
            self.n_rounds = settings.get("rounds", 0)

    @classmethod
    def load(cls, path: Path, n_threads: int = 0) -> "SavedModel":
        """Load a model. One that stopped early is cut to its best round, as the estimators do."""
        if not path.exists():
            neighbours = [file.name for file in path.parent.glob("*")]
            raise ModelError(f"There is no model {path}.{did_you_mean(path.name, neighbours)}")
        with blame(ModelError, path):
            booster = Booster(model_file=bytearray(path.read_bytes()))
            rounds = booster._learner.predictor(stops_at_best=True).rounds
            if 0 < len(rounds) < booster.num_boosted_rounds():
                booster = booster[: rounds.stop]
            booster.set_param("nthread", n_threads)
            return cls(booster, str(path))

    @cached_property
    def feature_names(self) -> list[str]:
        return list(self.schema.names or (f"f{index}" for index in range(self.schema.n_features)))

    @cached_property
    def needless(self) -> frozenset[int]:
        """The identifiers that AutoBoost found no use for, which a later file may lack."""
        return self.schema.unread.difference(raw_inputs(self.predictor.derived))

    def rows(self, features: Any) -> Rows:
        # By way of a matrix, which refuses infinities and pads the rows of a LIBSVM file.
        missing, n_threads = self.predictor.model.training.missing, self.predictor.n_threads
        matrix = DMatrix(
            features, missing=missing, feature_names=self.schema.names, nthread=n_threads
        )
        return self.predictor.align(matrix._dataset)

    def column_type(self, index: int) -> ColumnType:
        name, categories = self.feature_names[index], self.schema.categories[index]
        if categories is not None:
            spellings = list(map(str, categories.tolist()))
            return ColumnType("category", categories=spellings, are_codes=name in self.recipe.codes)
        if index in self.schema.unread:
            return ColumnType("category", categories=())
        if index in self.schema.clocks:
            kind = _CLOCK_KINDS[self.schema.clocks[index].kind]
            order, year = self.recipe.date_orders.get(name), self.recipe.latest_years.get(name)
            return ColumnType(kind, date_order=order, latest_year=year)
        if self.schema.types is not None and self.schema.types[index] == "i":
            return ColumnType("boolean")
        return ColumnType("number", unit=self.recipe.units.get(name))

    def margins(self, features: Any) -> np.ndarray:
        return self.predictor.margins(self.rows(features))

    def answers(self, margins: np.ndarray) -> np.ndarray:
        """Turn margins into each class's probability, or else into predictions."""
        predictor = self.predictor
        return (predictor.link if self.classes is None else predictor.probabilities)(margins.copy())

    def describe_rounds(self) -> str:
        rounds, n_folds = counted(self.n_rounds, "round"), self.choices.get("folds", 1)
        return rounds if n_folds == 1 else f"{rounds} in each of {n_folds} folds"

    def importances(self) -> dict[str, float]:
        """Return the share of the gain (or of the weights' size) of each feature used, by size."""
        scores = importances(self.predictor, "weight" if self.is_linear else "total_gain")
        sizes = np.abs(scores).reshape(len(scores), -1).sum(axis=1)
        shares = (sizes / (sizes.sum() or 1.0)).tolist()
        order = np.argsort(-sizes, kind="stable")
        return {self.feature_names[index]: shares[index] for index in order if sizes[index]}
