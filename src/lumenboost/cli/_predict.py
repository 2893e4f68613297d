"""`lumenboost predict`."""

from pathlib import Path

import polars as pl

from lumenboost._types import Floats
from lumenboost.cli._model_table import Rows, open_rows
from lumenboost.cli._options import RowColumns
from lumenboost.cli._output import beside_ids, check_destination, write_rows
from lumenboost.cli._read_options import ReadOptions
from lumenboost.cli._saved_model import SavedModel


def run_predict(
    model: SavedModel,
    file: Path,
    reading: ReadOptions,
    columns: RowColumns,
    output: Path | None,
    as_json: bool,
    formula_guard: bool,
) -> None:
    def predict(rows: Rows) -> pl.DataFrame:
        predictions = model.predictions(model.matrix(rows.features))
        return beside_ids(rows.ids, prediction_columns(model, predictions))

    check_destination(output, "--output", file, Path(model.name))
    with open_rows(model, file, reading, columns) as batches:
        write_rows(map(predict, batches), output, as_json, formula_guard)


def prediction_columns(model: SavedModel, predictions: Floats) -> list[pl.Series]:
    if model.classes is None:
        names = (f"prediction_{name}" for name in model.output_names)
        if model.n_outputs == 1:
            return [pl.Series("prediction", predictions[:, 0])]
        return [pl.Series(name, column) for name, column in zip(names, predictions.T, strict=True)]
    columns = [pl.Series("prediction", model.classes).gather(model.chosen_classes(predictions))]
    probabilities = model.probabilities(predictions)
    if probabilities is not None:
        pairs = zip(model.output_names, probabilities.T, strict=True)
        columns += [pl.Series(f"probability_{name}", column) for name, column in pairs]
    return columns
