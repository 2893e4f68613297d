"""Reads a table to learn from: gives each column its role and its kind, and settles the task."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from lumenboost._model.ngrams import is_prose
from lumenboost._objectives import objective_class, usual_objective
from lumenboost.cli._console import listed, note
from lumenboost.cli._examples import Answers, Examples, check_answers, gather
from lumenboost.cli._failures import DataError, UsageError
from lumenboost.cli._leakage import warn_of_leakage
from lumenboost.cli._options import Task, TrainingColumns
from lumenboost.cli._read_options import ReadOptions
from lumenboost.cli._saved_model import Recipe
from lumenboost.cli._spellings import warn_of_spellings
from lumenboost.cli._tables import libsvm
from lumenboost.cli._tables.cells import name_key
from lumenboost.cli._tables.columns import ColumnType, Kind, TableReader
from lumenboost.cli._tables.files import open_table
from lumenboost.cli._tables.inference import find_code, infer_feature_kind, infer_kind
from lumenboost.cli._tables.paged import PagedFrame, read_within
from lumenboost.cli._tables.table import Batch, Table
from lumenboost.cli._times import read_times

_ROLES = ("target", "weight", "group", "id", "time")
# With fewer rows than this, a real category may well not repeat.
_ROWS_TO_TELL_IDS = 30
_ID_NAMES = ("id", "index", "row", "rowid", "rownames", "unnamed:0")


@dataclass(frozen=True)
class TrainingTable:
    name: str
    place: Callable[[int], str]
    examples: Examples
    classes: list[Any] | None
    recipe: Recipe
    parameters: dict[str, Any]
    """The user's, with the objective filled in and columns spelt as the table has them."""
    left_out: list[str]


def read_training_table(
    path: Path,
    reading: ReadOptions,
    columns: TrainingColumns,
    parameters: Mapping[str, Any],
    memory_limit: int | None = None,
    reads_prose: bool = False,
) -> TrainingTable:
    task = stated_task(columns.task, parameters)
    named = [*(getattr(columns, role) for role in _ROLES), *(columns.drop or [])]
    with open_table(path, reading, filter(None, named)) as table:
        recipe = _roles(table, columns)
        task = _task_from_roles(table, recipe, columns, task)
        batch = table.read_all() if memory_limit is None else read_within(table, memory_limit)
        assert recipe.target is not None
        numeric = find_all(table, columns.numeric, "--numeric")
        feature_types = _feature_types(table, batch, recipe, columns, numeric)
        target = batch.cells[recipe.target]
        target_kind = "number" if recipe.target in numeric else _target_kind(table, target, task)
        answer_types = answer_types_of(recipe, target_kind)
        reader = TableReader(table, feature_types | answer_types, training=True)
        is_paged = isinstance(batch.cells, PagedFrame)
        frame = reader.read_paged(batch) if is_paged else reader.read(batch)
        times = (
            None if recipe.time is None else read_times(recipe.time, table, batch, reader, frame)
        )
        check_answers(task, table, batch, answers_in(frame, recipe, None, times))
    task = task or infer_task(frame[recipe.target])
    classes = classes_in(frame[recipe.target]) if task == "classification" else None
    features = batch.sparse
    if features is None:
        features = frame.select(
            _without_identifiers(frame, list(feature_types), columns, reads_prose)
        )
    if not features.shape[1]:
        raise DataError(f"{table.name} has no column left to learn from.")
    examples = gather(task, table, batch, features, answers_in(frame, recipe, classes, times))
    if times is not None and examples.count_times() == 1:
        raise DataError(f"{table.name}: --time {recipe.time!r} is the same in every row.")
    if classes is not None and isinstance(classes[0], str):
        counts = examples.count_classes(len(classes))
        warn_of_spellings(recipe.target, dict(zip(classes, counts, strict=True)))
    warn_of_leakage(examples, recipe.target, recipe.time)
    used = {*getattr(features, "columns", ()), *answer_types, recipe.id}
    categorical = (name for name, type in feature_types.items() if type.kind == "category")
    recipe = replace(
        recipe,
        units=reader.habits.units,
        date_orders=reader.habits.date_orders,
        latest_years=reader.habits.latest_years,
        codes=[name for name in categorical if name in used and _has_leading_zeros(frame[name])],
        file=table.as_training_file(),
    )
    return TrainingTable(
        table.name,
        table.place,
        examples,
        classes,
        recipe,
        with_objective(_with_table_names(parameters, table), task, classes),
        [name for name in table.columns if name not in used],
    )


def _has_leading_zeros(column: pl.Series) -> bool:
    return column.unique().cast(pl.String).str.contains("^0[0-9]+$").any()


def answer_types_of(recipe: Recipe, target_kind: Kind) -> dict[str, ColumnType]:
    types = {
        recipe.group: ColumnType("category"),
        recipe.weight: ColumnType("number"),
        recipe.target: ColumnType(target_kind, is_label=True),
    }
    return {name: type for name, type in types.items() if name is not None}


def answers_in(
    frame: pl.DataFrame | PagedFrame,
    recipe: Recipe,
    classes: list[Any] | None,
    times: pl.Series | None = None,
) -> Answers:
    """Take the columns that are not features. A label that is none of `classes` becomes null."""
    assert recipe.target is not None
    labels = frame[recipe.target]
    if classes is not None:
        common: type[pl.DataType] = pl.String if isinstance(classes[0], str) else pl.Float64
        if labels.dtype.is_integer() and isinstance(classes[0], int):
            common = pl.Int64
        known = pl.Series(classes).cast(common)
        labels = labels.cast(common).replace_strict(known, [*range(len(classes))], default=None)
    weights = None if recipe.weight is None else frame[recipe.weight]
    groups = None if recipe.group is None else frame[recipe.group]
    return Answers(recipe.target, labels, weights, groups, times)


def find_all(table: Table, names: Iterable[str] | None, flag: str) -> list[str]:
    """Return the columns that a flag names. A comma parts names, unless it is in one."""
    parts = (
        part for name in names or () for part in ([name] if table.find(name) else name.split(","))
    )
    return [table.require(part, flag, UsageError) for part in parts]


def _roles(table: Table, columns: TrainingColumns) -> Recipe:
    given = {role: getattr(columns, role) for role in _ROLES}
    if table.is_sparse:
        given["target"] = given["target"] or libsvm.LABEL
        given["weight"] = given["weight"] or table.find(libsvm.WEIGHT)
        given["group"] = given["group"] or table.find(libsvm.QUERY)
    if given["target"] is None:
        raise UsageError(
            f"Say what to predict with --target COLUMN: one of {listed(table.columns, 12)}."
        )
    roles = {
        role: table.require(name, f"--{role}", UsageError)
        for role, name in given.items()
        if name is not None
    }
    for role, name in roles.items():
        # A group may well be the id or the time too.
        other = next((r for r in ("target", "weight") if r != role and roles.get(r) == name), None)
        if other is not None:
            raise UsageError(f"--{role} and --{other} both name the column {name!r}.")
    if roles["target"] in find_all(table, columns.drop, "--drop"):
        raise UsageError(f"--target and --drop both name the column {roles['target']!r}.")
    target, weight, group, id, time = map(roles.get, _ROLES)
    return Recipe(target, weight, group, id, time=time)


def _task_from_roles(
    table: Table, recipe: Recipe, columns: TrainingColumns, stated: Task | None
) -> Task | None:
    if recipe.target in find_all(table, columns.categorical, "--categorical"):
        if stated not in (None, "classification"):
            raise UsageError(f"--categorical names the target, but {stated} needs numbers.")
        return "classification"
    if stated == "ranking" and recipe.group is None:
        raise UsageError("Ranking needs --group COLUMN, to tell which query a row belongs to.")
    if stated is None and table.is_sparse and recipe.group == libsvm.QUERY:
        return "ranking"
    if stated is None and recipe.group is not None:
        note(f"Rows of one {recipe.group!r} are held out together. To rank them: --task ranking.")
    return stated


def _feature_types(
    table: Table, batch: Batch, recipe: Recipe, columns: TrainingColumns, numeric: list[str]
) -> dict[str, ColumnType]:
    categorical = find_all(table, columns.categorical, "--categorical")
    if both := [name for name in numeric if name in categorical]:
        raise UsageError(f"--numeric and --categorical both name the column {both[0]!r}.")
    stated: dict[str, Kind] = dict.fromkeys(categorical, "category")
    stated.update(dict.fromkeys(numeric, "number"))
    taken = {recipe.target, recipe.weight, recipe.group, recipe.id}
    taken.update(find_all(table, columns.drop, "--drop"))
    if table.row_numbers not in {None, *taken, *stated}:
        note(f"{table.name}: the column without a name is taken for row numbers, and left out.")
        taken.add(table.row_numbers)
    kinds: dict[str, Kind | None] = {
        name: stated.get(name) or infer_feature_kind(batch.cells[name], table)
        for name in table.columns
        if name not in taken
    }
    if empty := [
        name for name, kind in kinds.items() if kind is None and not table.faults.has(name)
    ]:
        note(f"{table.name}: left out for having no values: {listed(empty)}.")
    return {name: ColumnType(kind) for name, kind in kinds.items() if kind is not None}


def _target_kind(table: Table, cells: pl.Series, task: Task | None) -> Kind:
    if task in ("regression", "ranking"):
        return "number"
    kind = infer_kind(cells, table, is_label=True, strays_are_text=task == "classification")
    if kind == "number" and cells.dtype == pl.String and (code := find_code(cells)):
        start = f"{table.name}: the target {cells.name!r} holds values such as {code!r}, which are"
        if task == "classification" or cells.n_unique() <= MOST_CODES:
            note(f"{start} kept as written. --numeric {cells.name!r} reads them as numbers.")
            return "category"
        note(f"{start} read as numbers. If they are classes, give --task classification.")
    if kind in ("number", "boolean", "category", None):
        return kind or "number"
    if task == "classification":
        return "category"
    raise DataError(
        f"{table.name}: the target {cells.name!r} holds dates or times. Predict a number, such "
        "as the days until then, or give --task classification if they are classes."
    )


def _without_identifiers(
    frame: pl.DataFrame | PagedFrame,
    features: list[str],
    columns: TrainingColumns,
    reads_prose: bool,
) -> list[str]:
    """Leave out text that never repeats: it can be memorised, but says nothing of new rows."""
    names = [
        column.name
        for column in (frame[name] for name in features)
        if isinstance(column.dtype, pl.Enum)
        and len(column.dtype.categories) == column.count() >= _ROWS_TO_TELL_IDS
    ]
    prose = [name for name in names if is_prose(frame[name].drop_nulls().head(200).to_list())]
    if reads_prose:
        names = [name for name in names if name not in prose]
    if names:
        advice = "" if columns.id else f" --id {names[0]!r} copies it beside the predictions."
        if prose and not reads_prose:
            advice += f" --auto learns from the words of {prose[0]!r}."
        note(f"Left out, since no value repeats: {listed(names)}.{advice}")
    for column in (frame[name] for name in features):
        is_named_id = name_key(column.name) in _ID_NAMES or column.name.endswith(
            ("_id", "Id", "ID")
        )
        if is_named_id and column.dtype.is_integer() and column.n_unique() == len(column):
            note(f"{column.name!r} is learned from. If it only names rows, give it as --id.")
    return [name for name in features if name not in names]


def _with_table_names(parameters: Mapping[str, Any], table: Table) -> dict[str, Any]:
    """Let constraints name columns as loosely as the other flags do."""

    def spelt(feature: int | str) -> int | str:
        if isinstance(feature, int) or table.is_sparse:
            return feature
        return table.require(feature, "in a constraint", UsageError)

    changed = dict(parameters)
    directions = parameters.get("monotone_constraints", ())
    if directions and isinstance(directions[0], tuple):
        changed["monotone_constraints"] = {spelt(name): sign for name, sign in directions}
    if groups := parameters.get("interaction_constraints"):
        changed["interaction_constraints"] = [list(map(spelt, group)) for group in groups]
    return changed


# ---- Tells from the target what is to be learned, and chooses the objective for it ---------------


# Whole numbers that count up from 0 or 1 are taken for classes, up to this many.
MOST_CODES = 10
_MOST_CLASSES = 1000


def stated_task(task: Task | None, parameters: Mapping[str, Any]) -> Task | None:
    """Return the task that the flags ask for, if they do."""
    if (name := parameters.get("objective")) is None:
        return task or ("classification" if parameters.get("num_class", 0) > 1 else None)
    objective = objective_class(name)
    if objective.needs_bounds:
        raise UsageError(
            f"{name} needs two bounds for each row, which only Python can give. "
            "survival:cox takes one column of times, negative where censored."
        )
    if task not in (None, objective.task):
        raise UsageError(f"--task {task} does not go with --objective {name}.")
    return objective.task


def infer_task(target: pl.Series) -> Task:
    if not target.dtype.is_numeric():
        return "classification"
    values = target.drop_nulls().unique().sort().head(MOST_CODES + 1).to_list()
    if not target.dtype.is_integer() or not 2 <= len(values) <= MOST_CODES:
        return "regression"
    if len(values) == 2:
        return "classification"
    are_codes = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if not are_codes or target.count() < 2 * len(values):
        return "regression"
    note(
        f"{target.name!r} holds only {values[0]} to {values[-1]}, which are taken for classes. "
        "If they are counts or ratings, give --task regression."
    )
    return "classification"


def classes_in(target: pl.Series) -> list[Any]:
    present = target.drop_nulls()
    classes = sorted(present.unique().to_list())
    if len(classes) == 1:
        raise DataError(
            f"{target.name!r} is {classes[0]!r} in every row: there is nothing to learn."
        )
    if target.dtype.is_float():
        raise DataError(
            f"{target.name!r} holds fractions such as {next(c for c in classes if c % 1)}, not "
            "classes. Give --task regression, or --objective reg:logistic for probabilities."
        )
    if len(classes) > _MOST_CLASSES or len(classes) > max(MOST_CODES, len(present) / 2):
        raise DataError(
            f"{target.name!r} has {len(classes):,} different values in {len(present):,} rows "
            f"({listed(classes, 3)}): too many to be classes. Is it the right --target?"
        )
    return classes


def with_objective(
    parameters: Mapping[str, Any], task: Task, classes: list[Any] | None
) -> dict[str, Any]:
    if classes is None:
        return {"objective": usual_objective(task), **parameters}
    is_multi = len(classes) > 2 or parameters.get("num_class", 0) > 1
    objective = parameters.get("objective", usual_objective(task, 3 if is_multi else 2))
    found = f"the target has {len(classes)} classes: {listed(classes)}"
    if not objective_class(objective).is_multiclass:
        if len(classes) > 2:
            raise UsageError(f"--objective {objective} tells two classes apart, but {found}.")
        return {**parameters, "objective": objective}
    if parameters.get("num_class", len(classes)) != len(classes):
        raise UsageError(f"--num-class is {parameters['num_class']}, but {found}.")
    return {**parameters, "objective": objective, "num_class": len(classes)}
