"""Converts cells to the kind that their column should have, or says which cell is wrong."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Literal, NoReturn, cast

import numpy as np
import polars as pl

from lumenboost.cli._console import note
from lumenboost.cli._failures import DataError
from lumenboost.cli._tables import dates
from lumenboost.cli._tables.categories import Speller
from lumenboost.cli._tables.layout import RunningTotals
from lumenboost.cli._tables.numbers import Readings, read_numbers, read_plain_numbers
from lumenboost.cli._tables.paged import PagedFrame
from lumenboost.cli._tables.table import FILE_STEP, Batch, Table
from lumenboost.cli._tables.text import MissingValues

Kind = Literal["number", "boolean", "category", "datetime", "time", "duration"]

_NOUNS = {"number": "a number", "boolean": "true or false", "datetime": "a date"}
_TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"], False),
}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class ColumnType:
    kind: Kind
    is_label: bool = False
    categories: Sequence[str] | None = None
    """The model's spellings, or None to learn them from the column."""
    unit: str | None = None
    """What stood beside the numbers in training."""
    date_order: str | None = None
    """The order that dates had in training."""


@dataclass
class _Habits:
    """What the cells read so far have shown about how the file is written, by column."""

    decimal_marks: dict[str, str] = field(default_factory=dict)
    date_orders: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    remarks: set[str] = field(default_factory=set)


class TableReader:
    """Reads the same columns from each batch of a table."""

    def __init__(self, table: Table, types: Mapping[str, ColumnType], *, training: bool) -> None:
        self.habits = _Habits()
        self._columns = [
            _READERS[type.kind](table, name, type, self.habits, training)
            for name, type in types.items()
        ]
        is_typed_by_hand = table.separator is not None or table.is_workbook
        self._totals = RunningTotals(table) if is_typed_by_hand else None

    def read(self, batch: Batch) -> pl.DataFrame:
        # Two passes, since a column that does not show its own habits follows the others.
        for column in self._columns:
            column.survey(batch)
        frame = pl.DataFrame([column.values().alias(column.name) for column in self._columns])
        if self._totals is not None:
            self._totals.add(batch, frame)
        return frame

    def read_paged(self, batch: Batch) -> PagedFrame:
        """Do as `read` does for a whole table on disk, with one column in memory at a time."""
        cells = cast(PagedFrame, batch.cells)
        for column in self._columns:
            copy(column).survey(batch)  # the copy takes the cells with it

        def convert(column: _Column) -> pl.Series:
            column.survey(batch)
            return column.values().alias(column.name)

        frame, start = cells.rebuilt(map(convert, map(copy, self._columns)), len(batch)), 0
        if self._totals is not None:
            for chunk in frame.chunks():
                lines, start = batch.lines[start : start + len(chunk)], start + len(chunk)
                is_last = start == len(batch) or batch.lines[start] - lines[-1] > FILE_STEP // 2
                self._totals.add(Batch(chunk, lines, is_last=is_last), chunk)
        return frame


class _Column:
    def __init__(
        self, table: Table, name: str, type: ColumnType, habits: _Habits, training: bool
    ) -> None:
        self.table, self.name, self.type = table, name, type
        self.habits, self.training = habits, training
        self.noun = _NOUNS.get(type.kind, "a time")
        self.missing = MissingValues(
            table.options,
            are_labels=type.is_label and type.kind == "category",
            real=type.categories or (),
        )

    def survey(self, batch: Batch) -> None:
        """Take the column's cells from `batch`, and add what they prove to the habits."""
        self.lines, self.cells = batch.lines, batch.cells[self.name]
        if self.cells.dtype.is_nested() or self.cells.dtype == pl.Binary:
            self.refuse_type()
        if self.cells.dtype in (pl.Categorical, pl.Enum) or not self.cells.count():
            self.cells = self.cells.cast(pl.String)

    def values(self) -> pl.Series:
        raise NotImplementedError

    def text(self) -> pl.Series:
        if self.cells.dtype == pl.Duration:
            self.refuse_type()
        return self.missing.blank_text(self.cells.cast(pl.String).str.strip_chars())

    def complete(self, given: pl.Series, values: pl.Series) -> pl.Series:
        """Return `values` if every cell that was `given` has become one."""
        strays = (given.is_not_null() & values.is_null()).arg_true()
        if len(strays) > 2 and not values.count() and not self.training:
            raise DataError(
                f"{self.place(strays[0])}: the model needs {self.noun}, but the whole column "
                f"holds values like {self.cells[strays[0]]!r}."
            )
        if len(strays):
            others = f" (nor are {len(strays) - 1:,} more)" if len(strays) > 1 else ""
            self.refuse_cell(strays[0], f"is not {self.noun}{others}")
        return values

    def refuse_cell(self, row: int, problem: str) -> NoReturn:
        cell = str(self.cells[row])
        advice = f"give --na-value {cell!r} if it means a missing value"
        if self.training and self.type.is_label:
            advice += ", or --task classification if the column holds classes"
        elif self.training:
            advice += f", or --categorical {self.name!r} if the column holds categories"
        raise DataError(f"{self.place(row)}: {cell!r} {problem}. Correct it, or {advice}.")

    def refuse_type(self) -> NoReturn:
        raise DataError(
            f"{self.table.name}: column {self.name!r} is of type {self.cells.dtype}, "
            f"which cannot be read as a {self.type.kind}."
        )

    def place(self, row: int) -> str:
        return f"{self.table.place(self.lines[row])}, column {self.name!r}"

    def remark(self, message: str) -> None:
        if message not in self.habits.remarks:
            self.habits.remarks.add(message)
            note(f"{self.table.name}: {message}")


class _Categories(_Column):
    speller: Speller | None = None

    def values(self) -> pl.Series:
        self.speller = self.speller or Speller(self.table, self.type.categories)
        return self.speller.respell(self.text())


class _Booleans(_Column):
    def values(self) -> pl.Series:
        text = self.text()
        words = text.str.to_lowercase()
        truths = words.replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)
        return self.complete(text, truths)


class _Numbers(_Column):
    def survey(self, batch: Batch) -> None:
        super().survey(batch)
        if self.cells.dtype != pl.String:
            return
        self.given, plain = self.cells, read_plain_numbers(self.cells)
        if plain is None:
            self.given = self.text()
        self.readings = plain or read_numbers(self.given)
        if mark := self.readings.proven_mark():
            self.habits.decimal_marks.setdefault(self.name, mark)

    def values(self) -> pl.Series:
        if self.cells.dtype == pl.String:
            numbers = self._from_text()
        elif self.cells.dtype.is_numeric() or self.cells.dtype == pl.Boolean:
            numbers = self.cells
        else:
            self.refuse_type()
        numbers = self.missing.blank_numbers(numbers)
        if not numbers.dtype.is_float():
            return numbers
        sizes = numbers.abs()
        if len(too_large := (sizes > _FLOAT32_MAX).arg_true()):
            self.refuse_cell(too_large[0], "is infinite, or too large to learn from")
        # 12 and 12.0 give the same model.
        is_whole = ((numbers == numbers.floor()) & (sizes < 2**53)).all()
        return numbers.cast(pl.Int64) if is_whole else numbers

    def _from_text(self) -> pl.Series:
        numbers = self.readings.with_mark(self._decimal_mark(self.readings))
        if not numbers.count() and self.given.str.to_lowercase().is_in(["true", "false"]).all():
            return (self.given.str.to_lowercase() == "true").cast(pl.Int64)
        self.complete(self.given, numbers)
        if self.readings.units is not None and self.readings.units.count():
            self._check_units(self.readings.units)
        return numbers

    def _decimal_mark(self, readings: Readings) -> str:
        marks, table = self.habits.decimal_marks, self.table
        mark = table.options.decimal or marks.get(self.name)
        if mark == "comma" and not table.options.decimal and table.separator == ",":
            self.remark("commas inside numbers are read as decimal marks (--decimal comma).")
        row = None if mark else readings.first_ambiguous()
        if row is None:
            return mark or "point"
        others = set(marks.values())
        # A workbook's true numbers come with points whatever its text has, so prove nothing.
        if len(others) == 1 and not table.is_workbook:
            return others.pop()
        has_commas = self.given.str.contains(",", literal=True).any()
        if "comma" not in others and not has_commas and table.separator != ";":
            return "point"
        if "comma" not in others and table.separator == ",":
            self.remark("commas inside numbers are read as between thousands (--decimal point).")
            return "point"
        raise DataError(
            f"{self.place(row)}: {self.cells[row]!r} may be {readings.point[row]:.15g} or "
            f"{readings.comma[row]:.15g}. Give --decimal point for the first, or --decimal comma."
        )

    def _check_units(self, units: pl.Series) -> None:
        """Allow one unit: the one from training, or else one that most of the numbers have."""
        commonest = units.drop_nulls().value_counts(sort=True)[0, 0]
        unit = self.type.unit or self.habits.units.get(self.name)
        if unit is None and 2 * (units == commonest).sum() < self.given.count():
            row = units.is_not_null().arg_true()[0]
            self.refuse_cell(row, "has a unit or a word that most of its column lacks")
        unit = self.habits.units[self.name] = unit or commonest
        if len(others := (units.str.to_lowercase() != unit.lower()).arg_true()):
            self.refuse_cell(others[0], f"is not in {unit}, as the column's other numbers are")
        if unit == "%" and len(bare := (units.is_null() & self.given.is_not_null()).arg_true()):
            self.refuse_cell(bare[0], "has no % sign, as the column's other numbers do")
        meaning = "fractions, so that 12% is 0.12" if unit == "%" else f"numbers, without {unit!r}"
        self.remark(f"column {self.name!r} is read as {meaning}.")


class _Dates(_Column):
    def survey(self, batch: Batch) -> None:
        super().survey(batch)
        if self.cells.dtype in (pl.Date, pl.Datetime):
            return
        self.given = self.text()
        self.readings = dates.read_dates(self.given)
        lead = self.readings["day-first"].count() - self.readings["month-first"].count()
        if lead:
            self.habits.date_orders.setdefault(self.name, dates.ORDERS[lead < 0])

    def values(self) -> pl.Series:
        if self.cells.dtype in (pl.Date, pl.Datetime):
            return self.cells.dt.epoch("us").cast(dates.TIMESTAMP)
        timestamps = self.readings[self._order()]
        if timestamps.count() < self.given.count():
            serial = dates.from_numbers(self.given.cast(pl.Float64, strict=False))
            if serial.count():
                self.remark(f"the numbers in column {self.name!r} are read as spreadsheet dates.")
            timestamps = timestamps.fill_null(serial)
        return self.complete(self.given, timestamps)

    def _order(self) -> str:
        orders = self.habits.date_orders
        order = self.table.options.dates or orders.get(self.name)
        day_first, month_first = self.readings.get_columns()
        differing = day_first.ne_missing(month_first).arg_true()
        if order is None and differing.is_empty():
            return "day-first"
        if order is None and len(set(orders.values())) == 1:
            order = next(iter(orders.values()))
        elif order is None and self.type.date_order:
            order = self.type.date_order
            self.remark(f"dates are read {order}, as in training. --dates changes that.")
        elif order is None:
            row = differing[0]
            raise DataError(
                f"{self.place(row)}: {self.cells[row]!r} may be {day_first[row]:%d %B} or "
                f"{month_first[row]:%d %B}, and no other date tells which. "
                "Give --dates day-first or --dates month-first."
            )
        orders[self.name] = order
        return order


class _Times(_Column):
    def values(self) -> pl.Series:
        if self.cells.dtype == (pl.Time if self.type.kind == "time" else pl.Duration):
            return self.cells
        text = self.text()
        times = self.complete(text, dates.read_times(text))
        return times if self.type.kind == "time" else times.cast(pl.Int64).cast(pl.Duration("ns"))


_READERS: dict[Kind, type[_Column]] = {
    "number": _Numbers,
    "boolean": _Booleans,
    "category": _Categories,
    "datetime": _Dates,
    "time": _Times,
    "duration": _Times,
}
