"""Converts cells to the kind that their column should have, and records those that are wrong."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Literal, cast

import numpy as np
import polars as pl

from lumenboost.cli._console import listed, note
from lumenboost.cli._read_options import LATEST_YEARS
from lumenboost.cli._tables.cells import (
    DATE_ORDERS,
    TIMESTAMP,
    USUAL_LATEST_YEAR,
    MissingValues,
    Readings,
    blank,
    category_key,
    choose_latest_year,
    dates_from_numbers,
    is_same_unit,
    read_dates,
    read_numbers,
    read_plain_numbers,
    read_times,
    short_years,
    tidy,
)
from lumenboost.cli._tables.layout import RunningTotals
from lumenboost.cli._tables.paged import PagedFrame
from lumenboost.cli._tables.table import FILE_STEP, MOST_PER_COLUMN, Batch, Table

Kind = Literal["number", "boolean", "category", "datetime", "time", "duration"]

_NOUNS = {"number": "a number", "boolean": "true or false", "datetime": "a date"}
TRUTH = {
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
    latest_year: int | None = None
    """The last year that two digits meant in training."""
    are_codes: bool = False
    """Whether the categories have leading zeros."""


@dataclass
class _Habits:
    """What the cells read so far have shown about how the file is written, by column."""

    decimal_marks: dict[str, str] = field(default_factory=dict)
    date_orders: dict[str, str] = field(default_factory=dict)
    latest_years: dict[str, int] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    remarks: set[str] = field(default_factory=set)
    refusals: set[tuple[str, str]] = field(default_factory=set)


class TableReader:
    """Reads the same columns from each batch of a table."""

    def __init__(self, table: Table, types: Mapping[str, ColumnType], *, training: bool) -> None:
        self._table, self._training, self.habits = table, training, _Habits()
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

    def read_column(self, batch: Batch, name: str, type: ColumnType) -> pl.Series:
        """Read one more column of a batch that has been read, by the habits that it showed."""
        column = _READERS[type.kind](self._table, name, type, self.habits, self._training)
        column.survey(batch)
        return column.values().alias(name)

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
        if self.cells.dtype in (pl.Categorical, pl.Enum) or not self.cells.count():
            self.cells = self.cells.cast(pl.String) if self.cells.count() else self.no_cells()
        if not self.can_read(self.cells.dtype):
            problem = f"its type, {self.cells.dtype}, cannot be read as a {self.type.kind}"
            self.refuse_column(0, problem, "Correct it.", key="type")
            self.cells = self.no_cells()

    def can_read(self, dtype: pl.DataType) -> bool:
        if dtype == pl.Duration:
            return self.type.kind == "duration"
        return not dtype.is_nested() and dtype != pl.Binary

    def no_cells(self) -> pl.Series:
        return pl.repeat(None, len(self.cells), dtype=pl.String, eager=True).alias(self.name)

    def values(self) -> pl.Series:
        raise NotImplementedError

    def text(self) -> pl.Series:
        return self.missing.blank_text(self.cells.cast(pl.String).str.strip_chars())

    def complete(self, given: pl.Series, values: pl.Series) -> pl.Series:
        """Return `values`, and refuse every cell that was `given` and has not become one."""
        is_stray = given.is_not_null() & values.is_null()
        if is_stray.sum() > 2 and not values.count() and not self.training:
            row = is_stray.arg_true()[0]
            problem = f"the model needs {self.noun}, but the whole column holds values like"
            fix = "Correct it, or give --na-value if they mean a missing value."
            self.refuse_column(row, f"{problem} {self.cells[row]!r}", fix, key="kind")
        else:
            self.refuse_cells(is_stray, f"is not {self.noun}")
        return values

    def refuse_cells(self, is_bad: pl.Series, problem: str) -> None:
        """Record a fault for each different value among the bad cells."""
        if not is_bad.any():
            return
        bad = pl.DataFrame({"cell": self.cells.cast(pl.String), "line": self.lines}).filter(is_bad)
        by_cell = bad.group_by("cell", maintain_order=True).agg("line")
        otherwise = ""
        if self.training and self.type.is_label:
            otherwise = ", or --task classification if the column holds classes"
        elif self.training:
            otherwise = f", or --categorical {self.name!r} if the column holds categories"
        for cell, lines in zip(*by_cell.head(MOST_PER_COLUMN).get_columns(), strict=True):
            fix = f"Correct it, or give --na-value {cell!r} if it means a missing value{otherwise}."
            self.table.add_fault(lines, self.name, f": {cell!r} {problem}", fix)
        rest = by_cell["line"][MOST_PER_COLUMN:].list.len().sum()
        self.table.faults.add_unlisted(self.name, int(rest))

    def refuse_column(self, row: int, problem: str, fix: str, *, key: str) -> None:
        """Record a fault of the whole column, once however many batches show it."""
        if (self.name, key) not in self.habits.refusals:
            self.habits.refusals.add((self.name, key))
            self.table.add_fault(self.lines[row : row + 1], self.name, f": {problem}", fix)

    def remark(self, message: str) -> None:
        if message not in self.habits.remarks:
            self.habits.remarks.add(message)
            note(f"{self.table.name}: {message}")


class _Categories(_Column):
    speller: "_Speller | None" = None

    def values(self) -> pl.Series:
        self.speller = self.speller or _Speller(
            self.table, self.type.categories, self.type.are_codes
        )
        return self.speller.respell(self.text())


class _Speller:
    """Gives each category one spelling, whatever its case, padding or accents' encoding."""

    def __init__(self, table: Table, known: Sequence[str] | None, are_codes: bool) -> None:
        self._table = table
        self._known = None if known is None else set(known)
        self._by_key = {self._key(spelling): spelling for spelling in known or ()}
        codes = [code for code in known or () if are_codes and code.isdecimal()]
        counts = Counter(map(_unpadded, codes))
        self._padded = {_unpadded(code): code for code in codes if counts[_unpadded(code)] == 1}
        self._has_noted_zeros = False

    def respell(self, text: pl.Series) -> pl.Series:
        """Spell `text` as the model does; with no model yet, as the column itself mostly does."""
        if self._known is None:
            return self._learn(text)
        # A model trained in Python may have both "a" and "A": an exact match comes first.
        others = [cell for cell in text.drop_nulls().unique() if cell not in self._known]
        return text.replace({cell: self._known_as(cell, text.name) for cell in others})

    def _known_as(self, cell: str, column: str) -> str:
        key = self._key(cell)
        if key in self._by_key or key not in self._padded:
            return self._by_key.get(key, cell)
        if not self._has_noted_zeros:
            self._has_noted_zeros = True
            note(
                f"{self._table.name}: column {column!r} has lost its leading zeros, so codes such "
                f"as {cell!r} are read as {self._padded[key]!r}."
            )
        return self._padded[key]

    def _learn(self, text: pl.Series) -> pl.Series:
        counts = text.drop_nulls().rename("cell").value_counts()
        variants = defaultdict(list)
        for cell in counts.sort("count", "cell", descending=[True, False])["cell"]:
            variants[self._key(cell)].append(cell)
        spellings = {key: category_key(variants[key][0], True) for key in sorted(variants)}
        self._note_merges(text.name, list(variants.values()))
        mapping = {cell: spellings[key] for key, cells in variants.items() for cell in cells}
        # Ordered by key, the codes and so the trees do not depend on the spelling.
        codes = pl.Enum(list(spellings.values()))
        return text.replace_strict(mapping, return_dtype=pl.String).cast(codes)

    def _key(self, text: str) -> str:
        return category_key(text, bool(self._table.options.case_sensitive))

    def _note_merges(self, column: str, groups: list[list[str]]) -> None:
        for cells in groups:
            if len(cells) > 1 and len({category_key(cell, True) for cell in cells}) > 1:
                note(
                    f"{self._table.name}: in column {column!r}, spellings such as "
                    f"{listed(map(tidy, cells))} are one category. --case-sensitive parts them."
                )
                return


def _unpadded(code: str) -> str:
    return re.sub("^0+(?=.)", "", code)


class _Booleans(_Column):
    def values(self) -> pl.Series:
        text = self.text()
        words = text.str.to_lowercase()
        truths = words.replace_strict(TRUTH, default=None, return_dtype=pl.Boolean)
        return self.complete(text, truths)


class _Numbers(_Column):
    def can_read(self, dtype: pl.DataType) -> bool:
        return dtype.is_numeric() or dtype in (pl.String, pl.Boolean)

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
        numbers = self._from_text() if self.cells.dtype == pl.String else self.cells
        numbers = self.missing.blank_numbers(numbers)
        if not numbers.dtype.is_float():
            return numbers
        sizes = numbers.abs()
        is_too_large = (sizes > _FLOAT32_MAX).fill_null(False)
        self.refuse_cells(is_too_large, "is infinite, or too large to learn from")
        numbers = blank(numbers, is_too_large)
        # 12 and 12.0 give the same model.
        is_whole = ((numbers == numbers.floor()) & (sizes < 2**53)).all()
        return numbers.cast(pl.Int64) if is_whole else numbers

    def _from_text(self) -> pl.Series:
        if mark := self._decimal_mark(self.readings):
            numbers = self.readings.with_mark(mark)
        else:
            numbers = self.readings.point.fill_null(self.readings.comma)
        if not numbers.count() and self.given.str.to_lowercase().is_in(["true", "false"]).all():
            return (self.given.str.to_lowercase() == "true").cast(pl.Int64)
        self.complete(self.given, numbers)
        if self.readings.units is not None and self.readings.units.count():
            self._check_units(blank(self.readings.units, numbers.is_null()), numbers.is_not_null())
        return numbers

    def _decimal_mark(self, readings: Readings) -> str | None:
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
        trained_on = table.request.trained_on
        earlier = trained_on.flags.decimal
        if earlier and table.separator == trained_on.separator:
            self.remark(f"the decimal mark is a {earlier}, as in training. --decimal changes that.")
            return marks.setdefault(self.name, earlier)
        has_commas = self.given.str.contains(",", literal=True).any()
        if "comma" not in others and not has_commas and table.separator != ";":
            return "point"
        if "comma" not in others and table.separator == ",":
            self.remark("commas inside numbers are read as between thousands (--decimal point).")
            return "point"
        both = (
            "no number" if value is None else f"{value:.15g}"
            for value in (readings.point[row], readings.comma[row])
        )
        fix = "Give --decimal point for the first, or --decimal comma."
        self.refuse_column(row, f"{self.cells[row]!r} may be {' or '.join(both)}", fix, key="mark")
        return None

    def _check_units(self, units: pl.Series, is_number: pl.Series) -> None:
        """Allow one unit: the one from training, or else one that most of the numbers have."""
        counts = units.drop_nulls().value_counts().sort("count", units.name, descending=True)
        if counts.is_empty():
            return
        known = self.type.unit or self.habits.units.get(self.name)
        unit = known or counts[0, 0]
        spellings = [other for other in counts.to_series() if is_same_unit(other, unit)]
        has_unit = units.is_in(spellings).fill_null(False)
        if known is None and 2 * units.count() < is_number.sum():
            self.refuse_cells(
                units.is_not_null(), "has a unit or a word that most of its column lacks"
            )
            return
        self.habits.units[self.name] = unit
        self.refuse_cells(
            units.is_not_null() & ~has_unit, f"is not in {unit}, as the column's other numbers are"
        )
        if unit == "%":
            self.refuse_cells(
                units.is_null() & is_number, "has no % sign, as the column's other numbers do"
            )
        dropped = " or ".join(map(repr, dict.fromkeys([unit, *spellings])))
        meaning = "fractions, so that 12% is 0.12" if unit == "%" else f"numbers, without {dropped}"
        self.remark(f"column {self.name!r} is read as {meaning}.")


class _Dates(_Column):
    def survey(self, batch: Batch) -> None:
        super().survey(batch)
        if self.cells.dtype in (pl.Date, pl.Datetime):
            return
        self.given = self.text()
        self.short_years = short_years(self.given)
        self.latest_year = self.table.options.latest_year or self.type.latest_year
        if self.latest_year is None and self.training and self.short_years:
            self.latest_year = choose_latest_year(self.short_years)
        self.readings = read_dates(self.given, self.latest_year or USUAL_LATEST_YEAR)
        lead = self.readings["day-first"].count() - self.readings["month-first"].count()
        if lead:
            self.habits.date_orders.setdefault(self.name, DATE_ORDERS[lead < 0])

    def values(self) -> pl.Series:
        if self.cells.dtype in (pl.Date, pl.Datetime):
            timestamps = self.cells.dt.epoch("us").cast(TIMESTAMP)
            self.latest_year = self.table.options.latest_year
        else:
            timestamps = self._from_text()
        if self.training and timestamps.count():
            # A later file may have two digits where this has four: centre the century on these.
            years = timestamps.dt.year().drop_nulls().to_numpy()
            centred = (int(years.min()) + int(years.max())) // 2 + 50
            if (latest_year := self.latest_year or centred) in LATEST_YEARS:
                self.habits.latest_years[self.name] = latest_year
        return timestamps

    def _from_text(self) -> pl.Series:
        if order := self._order():
            timestamps = self.readings[order]
        else:
            timestamps = self.readings["day-first"].fill_null(self.readings["month-first"])
        if self.short_years:
            latest_year = self.latest_year or USUAL_LATEST_YEAR
            self.remark(
                f"in column {self.name!r}, two-digit years are read as {latest_year - 99} to "
                f"{latest_year}. --latest-year changes that."
            )
        if timestamps.count() < self.given.count():
            serial = dates_from_numbers(self.given.cast(pl.Float64, strict=False))
            if serial.count():
                self.remark(f"the numbers in column {self.name!r} are read as spreadsheet dates.")
            timestamps = timestamps.fill_null(serial)
        return self.complete(self.given, timestamps)

    def _order(self) -> str | None:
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
            both = (
                "no date" if day is None else f"{day:%d %B}"
                for day in (day_first[row], month_first[row])
            )
            problem = (
                f"{self.cells[row]!r} may be {' or '.join(both)}, and no other date tells which"
            )
            fix = "Give --dates day-first or --dates month-first."
            self.refuse_column(row, problem, fix, key="order")
            return None
        orders[self.name] = order
        return order


class _Times(_Column):
    def values(self) -> pl.Series:
        if self.cells.dtype == (pl.Time if self.type.kind == "time" else pl.Duration):
            return self.cells
        text = self.text()
        times = self.complete(text, read_times(text))
        return times if self.type.kind == "time" else times.cast(pl.Int64).cast(pl.Duration("ns"))


_READERS: dict[Kind, type[_Column]] = {
    "number": _Numbers,
    "boolean": _Booleans,
    "category": _Categories,
    "datetime": _Dates,
    "time": _Times,
    "duration": _Times,
}
