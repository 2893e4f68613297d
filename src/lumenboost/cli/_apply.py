"""The commands that apply a model to a table: `predict`, `explain` and `evaluate`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from lumenboost._errors import did_you_mean
from lumenboost._inference.reasons import Direction, Ranking, rank_reasons, values_of
from lumenboost._types import Longs
from lumenboost.cli._console import counted, listed, note, say, show_json
from lumenboost.cli._failures import DataError, ModelError, UsageError, blame
from lumenboost.cli._model_table import Rows, open_rows, read_background, read_examples
from lumenboost.cli._options import RowColumns, TargetColumns
from lumenboost.cli._output import check_destination, write_rows
from lumenboost.cli._predictions import Predictions, prediction_columns
from lumenboost.cli._read_options import ReadOptions
from lumenboost.cli._saved_model import SavedModel
from lumenboost.cli._scores import describe_baseline, score, scores_as_json, show_scores

if TYPE_CHECKING:
    from lumenboost._inference.shap import Background


def run_predict(
    predictions: Predictions,
    file: Path,
    reading: ReadOptions,
    columns: RowColumns,
    output: Path | None,
    as_json: bool,
    formula_guard: bool,
) -> None:
    model = predictions.model
    check_destination(output, "--output", file, Path(model.name))
    with open_rows(model, file, reading, columns) as batches:
        results = ((rows, predictions.columns(rows.features)) for rows in batches)
        write_rows(_beside_inputs(results), output, as_json, formula_guard)


def _beside_inputs(results: Iterable[tuple[Rows, list[pl.Series]]]) -> Iterator[pl.DataFrame]:
    """Put each batch's id and kept columns before its results."""
    names = None
    for rows, columns in results:
        names = names or _free_names(rows, {column.name for column in columns})
        yield pl.DataFrame([*map(pl.Series.alias, rows.carried, names), *columns])


def _free_names(rows: Rows, results: set[str]) -> list[str]:
    """Name the carried columns as the input does, unless a result has that name."""
    names = [column.name for column in rows.carried]
    for index, name in enumerate(names):
        if name in results:
            free = name
            while free in results or free in names:
                free += "_id" if name == rows.id else "_input"
            note(f"The output has a {name!r} of its own, so the input's is written as {free!r}.")
            names[index] = free
    return names


# SHAP values are dense, however sparse the rows.
_VALUES_AT_ONCE = 500_000


class Explainer:
    """Splits each row's margin into a base, its largest effects, and the rest of them."""

    def __init__(
        self, model: SavedModel, top: int, of: str | None, direction: Direction | None
    ) -> None:
        self.model, self._top, self._direction = model, top, direction
        self._output = None if of is None else self._find_output(of)

    def _find_output(self, wanted: str) -> int:
        names = self.model.output_names
        for spellings, key in ((names, wanted), ([n.casefold() for n in names], wanted.casefold())):
            if key in spellings:
                return spellings.index(key)
        advice = did_you_mean(wanted, names) or f" It has {listed(names, 12)}."
        raise UsageError(f"--of: the model has no class or output {wanted!r}.{advice}")

    def explain(
        self, rows: Rows, background: "Background | None", nested: bool
    ) -> Iterator[tuple[Rows, list[pl.Series]]]:
        model, has_classes = self.model, self.model.classes is not None
        width = model.n_outputs * (model.schema.n_features + 1)
        for part in rows.in_parts(max(1, _VALUES_AT_ONCE // width)):
            predictor, aligned = model.predictor, model.rows(part.features)
            predictions = model.answers(predictor.margins(aligned))
            outputs = np.full(len(part), self._output or 0)
            if has_classes and self._output is None:
                outputs = predictor.class_codes(predictions)
            with blame(ModelError, model.name):
                values = values_of(predictor.shap_values(aligned, background), outputs, has_classes)
            ranking = rank_reasons(values, self._top, self._direction)
            columns = prediction_columns(model, predictions)
            if len(model.output_names) > 1:
                columns.append(pl.Series("explained", model.output_names).gather(outputs))
            columns += self._reason_columns(part.features, ranking, nested)
            yield part, columns

    def _reason_columns(self, features: Any, ranking: Ranking, nested: bool) -> list[pl.Series]:
        rows, names = np.arange(len(ranking.base)), pl.Series(self.model.feature_names)
        values = _ValueFinder(features)
        reasons = [
            pl.DataFrame(
                {"feature": names.gather(chosen), "value": values.at(rows, chosen), "effect": sizes}
            )
            for chosen, sizes in zip(ranking.columns.T, ranking.effects.T, strict=True)
        ]
        if nested:
            lists = pl.concat_list([reason.to_struct() for reason in reasons])
            counts = pl.lit(pl.Series(ranking.is_reason.sum(axis=1)))
            middle = [pl.select(reasons=lists.list.head(counts)).to_series()]
        else:
            middle = [
                column.scatter(np.flatnonzero(~is_reason), None).alias(f"{column.name}_{rank}")
                for rank, (reason, is_reason) in enumerate(
                    zip(reasons, ranking.is_reason.T, strict=True), 1
                )
                for column in reason.iter_columns()
            ]
        rest = pl.Series("other_effects", ranking.other_effects)
        return [pl.Series("base", ranking.base), *middle, rest]


class _ValueFinder:
    """Gives the value of one feature in each row, as text, since features differ in kind."""

    def __init__(self, features: Any) -> None:
        self._n_rows = features.shape[0]
        if isinstance(features, pl.DataFrame):
            self._cells = pl.concat([_as_text(column) for column in features.iter_columns()])
        else:
            entries = features.tocoo()
            dense = np.full(features.shape, np.nan, np.float32, order="F")
            dense[entries.row, entries.col] = entries.data
            self._cells = pl.Series(dense.ravel("F"), nan_to_null=True)

    def at(self, rows: Longs, columns: Longs) -> pl.Series:
        return self._cells.gather(columns * self._n_rows + rows).cast(pl.String)


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Datetime:
        return column.dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def run_explain(
    explainer: Explainer,
    file: Path,
    background_file: Path | None,
    reading: ReadOptions,
    columns: RowColumns,
    output: Path | None,
    as_json: bool,
    formula_guard: bool,
) -> None:
    model = explainer.model
    check_destination(output, "--output", file, background_file, Path(model.name))
    background = None
    if background_file is not None:
        if str(file) == str(background_file) == "-":
            raise UsageError("FILE and --background cannot both be standard input.")
        table = read_background(model, background_file, reading, columns)
        with blame(DataError, background_file):
            background = model.predictor.background(table)
    nested = as_json or (output is not None and output.suffix.lower() == ".json")
    with open_rows(model, file, reading, columns) as batches:
        results = (each for rows in batches for each in explainer.explain(rows, background, nested))
        write_rows(_beside_inputs(results), output, as_json, formula_guard)
    note(f"In each row, the base and the effects add up to the {model.objective.margin_name}.")


def run_evaluate(
    model: SavedModel,
    file: Path,
    reading: ReadOptions,
    columns: TargetColumns,
    metrics: Sequence[str],
    as_json: bool,
) -> None:
    examples, roles = read_examples(model, file, reading, columns)
    scores = score(model, examples, metrics)
    if as_json:
        about = {"task": model.task, "target": roles.target, "weight": roles.weight}
        show_json(about | {"rows": len(examples), "scores": scores_as_json(scores)})
        return
    weighting = f", weighted by {roles.weight!r}" if roles.weight else ""
    show_scores(f"{roles.target!r} in {counted(len(examples), 'row')}{weighting}", scores)
    say(f"\nThe baseline {describe_baseline(model)}.", "dim")
