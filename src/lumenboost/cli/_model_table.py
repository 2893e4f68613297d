"""Reads a table for a model that exists: columns are found by name, and read as it knows them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from lumenboost._errors import did_you_mean
from lumenboost._inference import predictor
from lumenboost.cli._console import counted, listed, warning
from lumenboost.cli._examples import Examples, check_answers, check_weights, gather
from lumenboost.cli._failures import DataError, UsageError
from lumenboost.cli._options import RowColumns, TargetColumns
from lumenboost.cli._read_options import ReadOptions
from lumenboost.cli._saved_model import Recipe, SavedModel
from lumenboost.cli._tables import libsvm
from lumenboost.cli._tables.cells import blank
from lumenboost.cli._tables.columns import ColumnType, TableReader
from lumenboost.cli._tables.files import open_table
from lumenboost.cli._tables.table import Batch, Table
from lumenboost.cli._training_table import answer_types_of, answers_in, find_all


@dataclass(frozen=True)
class Rows:
    features: Any
    """A Polars frame in the model's order and spelling, or a SciPy CSR array."""
    carried: list[pl.Series]
    """The cells of the id and of the kept columns, as the file has them."""
    id: str | None

    def __len__(self) -> int:
        return self.features.shape[0]

    def in_parts(self, size: int) -> Iterator["Rows"]:
        for start in range(0, len(self), size):
            rows = slice(start, start + size)
            yield Rows(self.features[rows], [cells[rows] for cells in self.carried], self.id)


@contextmanager
def open_rows(
    model: SavedModel, path: Path, reading: ReadOptions, columns: RowColumns
) -> Iterator[Iterator[Rows]]:
    """Yield the table's rows in batches, which are read one at a time."""
    with open_table(path, reading, model.schema.names or (), model.recipe.file) as table:
        if columns.id is not None:
            id: str | None = table.require(columns.id, "--id", UsageError)
        else:
            id = model.recipe.id and table.find(model.recipe.id)
        carried = dict.fromkeys(filter(None, [id, *find_all(table, columns.keep, "--keep")]))
        others = [id, table.find(model.recipe.target or libsvm.LABEL)]
        reader = _FeatureReader(model, table, others, columns.drop, {})

        def rows() -> Iterator[Rows]:
            for batch in table.batches:
                features, _ = reader.read(batch)
                # After a fault, the rest is read only to find the others.
                if not table.faults:
                    yield Rows(features, [batch.cells[name] for name in carried], id)
            table.faults.raise_any()

        yield rows()


def read_background(
    model: SavedModel, path: Path, reading: ReadOptions, columns: RowColumns
) -> predictor.Rows:
    """Read a whole table to compare rows with. It needs no ids, and its weights count."""
    with open_table(path, reading, model.schema.names or (), model.recipe.file) as table:
        recipe = model.recipe
        weight = _trained_weight(recipe, table)
        others = [columns.id or recipe.id, recipe.target or libsvm.LABEL, weight]
        found = [name and table.find(name) for name in others]
        dropped = None if model.schema.names else columns.drop
        types = {} if weight is None else {weight: ColumnType("number")}
        batch = table.read_all()
        features, frame = _FeatureReader(model, table, found, dropped, types).read(batch)
        if weight is not None:
            check_weights(table, batch, frame[weight])
        table.faults.raise_any()
    weights = None if weight is None else frame[weight].cast(pl.Float32).to_numpy()
    return model.rows(features)._replace(weights=weights)


def read_examples(
    model: SavedModel, path: Path, reading: ReadOptions, columns: TargetColumns
) -> tuple[Examples, Recipe]:
    """Read a table with known answers. The recipe says which columns were used for what."""
    expected = [*(model.schema.names or ()), columns.target or model.recipe.target or ""]
    with open_table(path, reading, expected, model.recipe.file) as table:
        recipe = _roles(model, table, columns)
        assert recipe.target is not None
        types = answer_types_of(recipe, "number")
        types[recipe.target] = _target_type(model)
        reader = _FeatureReader(model, table, list(types), columns.drop, types)
        batch = table.read_all()
        features, frame = reader.read(batch)
        answers = answers_in(frame, recipe, model.classes)
        check_answers(model.task, table, batch, answers)
        _check_classes(
            model, table, batch, blank(frame[recipe.target], answers.labels.is_not_null())
        )
    return gather(model.task, table, batch, features, answers), recipe


def _check_classes(model: SavedModel, table: Table, batch: Batch, strangers: pl.Series) -> None:
    rows = pl.DataFrame({"label": strangers, "line": batch.lines}).drop_nulls()
    by_label = rows.group_by("label", maintain_order=True).agg("line")
    for label, lines in zip(*by_label.get_columns(), strict=True):
        problem = f": {label!r} is not one of the model's classes ({listed(model.classes or [])})"
        fix = f"Correct it, or give --na-value {str(label)!r} to leave such rows out."
        table.add_fault(lines, strangers.name, problem, fix)


def _roles(model: SavedModel, table: Table, columns: TargetColumns) -> Recipe:
    def find(role: str, default: str | None = None) -> str | None:
        given = getattr(columns, role)
        if given is not None:
            return table.require(given, f"--{role}", UsageError)
        return table.find(getattr(model.recipe, role) or default or "")

    target = find("target", libsvm.LABEL if table.is_sparse else None)
    if target is None and model.recipe.target is not None:
        table.require(model.recipe.target, "the target; --target names another")
    if target is None:
        raise UsageError(f"{model.name} does not name its target: give --target COLUMN.")
    group = find("group", libsvm.QUERY)
    if group is None and model.task == "ranking":
        raise UsageError("A ranking model is scored by query: give --group COLUMN.")
    if columns.group is not None and model.task != "ranking":
        raise UsageError(f"--group changes only a ranking model's score, and {model.name} is none.")
    weight = _trained_weight(model.recipe, table) if columns.weight is None else find("weight")
    return Recipe(target, weight, group if model.task == "ranking" else None)


def _trained_weight(recipe: Recipe, table: Table) -> str | None:
    """Find the column that weighed the training rows, or say that this table lacks it."""
    weight = table.find(recipe.weight) if recipe.weight else None
    if weight is None and recipe.weight is not None:
        warning(f"{table.name} has no {recipe.weight!r}, so all its rows count alike.")
    return weight


def _target_type(model: SavedModel) -> ColumnType:
    shares_a_target = model.objective.levels or model.objective.predicts_distribution
    if model.predictor.model.num_target > 1 and not shares_a_target:
        raise UsageError(f"{model.name} predicts several targets, which only Python can score.")
    if model.classes is not None and isinstance(model.classes[0], str):
        return ColumnType("category", is_label=True, categories=model.classes)
    if model.classes is not None and isinstance(model.classes[0], bool):
        return ColumnType("boolean", is_label=True)
    return ColumnType(
        "number", is_label=True, unit=model.recipe.units.get(model.recipe.target or "")
    )


class _FeatureReader:
    def __init__(
        self,
        model: SavedModel,
        table: Table,
        others: list[str | None],
        drop: list[str] | None,
        other_types: dict[str, ColumnType],
    ) -> None:
        self._model, self._table = model, table
        self._has_warned = False
        self._sources = self._match(others, find_all(table, drop, "--drop"))
        types = {name: model.column_type(index) for index, name in self._sources.items()}
        if clashes := types.keys() & other_types.keys():
            raise UsageError(f"{listed(clashes)} is one of the model's features.")
        self._reader = TableReader(table, types | other_types, training=False)

    def _match(self, others: list[str | None], dropped: list[str]) -> dict[int, str]:
        """Return the column for each feature that the model needs."""
        model, table = self._model, self._table
        if table.is_sparse:
            if model.schema.encoded:
                raise DataError(
                    f"{model.name} needs categories or dates, which LIBSVM cannot hold."
                )
            return {}
        if model.schema.names is None:
            return dict(enumerate(self._by_position({*others, *dropped, table.row_numbers})))
        table = replace(table, columns=[name for name in table.columns if name not in dropped])
        names = model.schema.names
        found = {i: table.find(name) for i, name in enumerate(names) if i not in model.needless}
        if absent := [names[index] for index, source in found.items() if source is None]:
            spare = [name for name in table.columns if name not in {*found.values(), *others}]
            advice = did_you_mean(absent[0], spare) or table.describe_columns()
            raise DataError(f"{table.name} lacks what the model needs: {listed(absent)}.{advice}")
        sources = {index: source for index, source in found.items() if source is not None}
        if repeated := [name for name, count in Counter(sources.values()).items() if count > 1]:
            raise DataError(
                f"{table.name}: {repeated[0]!r} could be several of the model's columns."
            )
        return sources

    def _by_position(self, others: set[str | None]) -> list[str]:
        sources = [name for name in self._table.columns if name not in others]
        if len(sources) != self._model.schema.n_features:
            raise DataError(
                f"{self._model.name} has no column names, so it takes its "
                f"{counted(self._model.schema.n_features, 'feature')} in order, but "
                f"{self._table.name} has {len(sources)}: {listed(sources)}. --drop leaves some out."
            )
        return sources

    def read(self, batch: Batch) -> tuple[Any, pl.DataFrame]:
        """Return the model's features, and a frame that holds the other columns."""
        frame = self._reader.read(batch)
        if batch.sparse is not None:
            return self._at_model_width(batch.sparse), frame
        sources, blanks = self._sources, pl.repeat(None, len(batch), dtype=pl.String, eager=True)
        columns = (
            (frame[sources[index]] if index in sources else blanks).alias(name)
            for index, name in enumerate(self._model.feature_names)
        )
        return pl.DataFrame(list(columns)), frame

    def _at_model_width(self, sparse: Any) -> Any:
        width = self._model.schema.n_features
        if sparse.shape[1] > width and not self._has_warned:
            self._has_warned = True
            warning(
                f"{self._table.name} has indices up to {sparse.shape[1] - 1}, but the model knows "
                f"none above {width - 1}. The others are ignored."
            )
        sparse.resize(sparse.shape[0], width)
        return sparse
