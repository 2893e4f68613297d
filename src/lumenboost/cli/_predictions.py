"""The columns that `predict` writes: predictions, probabilities and intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lumenboost._inference.predictor import Rows
from lumenboost._types import Floats
from lumenboost.cli._console import listed, note
from lumenboost.cli._failures import UsageError
from lumenboost.cli._saved_model import SavedModel


@dataclass(frozen=True)
class Predictions:
    """What is asked of a model. What it cannot give is refused before any row is read."""

    model: SavedModel
    coverage: float | None
    threshold: float | None

    def __post_init__(self) -> None:
        if self.coverage is not None:
            _check_share("--interval", "a coverage", self.coverage, 0.9)
            _require_intervals(self.model)
        if self.threshold is not None:
            _check_share("--threshold", "a probability", self.threshold, 0.3)
            negative, positive = _two_classes(self.model)
            note(
                f"The prediction is {positive!r} where its probability is at least "
                f"{self.threshold}, and {negative!r} elsewhere."
            )

    def columns(self, features: Any) -> list[pl.Series]:
        model, rows = self.model, self.model.rows(features)
        predictions = model.answers(model.predictor.margins(rows))
        columns = prediction_columns(model, predictions, self.threshold)
        if self.coverage is not None:
            lower, upper = _intervals(model, rows, predictions, self.coverage).T
            columns += [pl.Series("lower", lower), pl.Series("upper", upper)]
        return columns


def prediction_columns(
    model: SavedModel, predictions: Floats, threshold: float | None = None
) -> list[pl.Series]:
    if model.classes is None:
        names = (f"prediction_{name}" for name in model.output_names)
        if model.n_outputs == 1:
            return [pl.Series("prediction", predictions[:, 0])]
        return [pl.Series(name, column) for name, column in zip(names, predictions.T, strict=True)]
    if threshold is None:
        codes = model.predictor.class_codes(predictions)
    else:
        # In float32, so that a probability which is written as 0.7 reaches a threshold of 0.7.
        codes = (predictions[:, 1] >= np.float32(threshold)).astype(np.int64)
    columns = [pl.Series("prediction", model.classes).gather(codes)]
    if model.objective.estimates_probabilities:
        pairs = zip(model.output_names, predictions.T, strict=True)
        columns += [pl.Series(f"probability_{name}", column) for name, column in pairs]
    return columns


def _intervals(model: SavedModel, rows: Rows, predictions: Floats, coverage: float) -> np.ndarray:
    if not model.objective.predicts_distribution:
        return model.predictor.intervals(rows, coverage)
    tail = (1 - coverage) / 2
    return model.objective.quantiles(predictions, (tail, 1 - tail)).astype(predictions.dtype)


def _check_share(flag: str, noun: str, share: float, example: float) -> None:
    if not 0 < share < 1:
        meant = share / 100 if 1 < share < 100 else example
        raise UsageError(
            f"{flag} takes {noun} above 0 and below 1, not {share:g}. "
            f"For {100 * meant:g}%, give {meant:g}."
        )


def _require_intervals(model: SavedModel) -> None:
    if model.task != "regression":
        raise UsageError(f"--interval is for regression, and {model.name} is for {model.task}.")
    if len(model.objective.levels) > 1:
        raise UsageError(f"{model.name} predicts quantiles, which take the place of --interval.")
    is_auto = model.predictor.model.summary is not None
    if not (is_auto or model.objective.predicts_distribution):
        raise UsageError(
            f"--interval needs a model that knows the size of its errors, and {model.name} "
            f"({model.objective.name}) does not. Train with --auto or --objective reg:normal."
        )


def _two_classes(model: SavedModel) -> list[str]:
    if model.classes is None:
        problem = (
            "has several targets" if model.task == "classification" else f"is for {model.task}"
        )
    elif len(model.classes) != 2:
        problem = f"has {len(model.classes)}: {listed(model.classes)}"
    elif not model.objective.estimates_probabilities:
        problem = f"gives no probabilities: its objective is {model.objective.name}"
    else:
        return model.output_names
    raise UsageError(f"--threshold chooses between two classes, but {model.name} {problem}.")
