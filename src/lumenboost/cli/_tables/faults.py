"""Collects what is wrong with a table while reading goes on, so that one run can report it all."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import polars as pl

from lumenboost.cli._console import counted
from lumenboost.cli._failures import DataError

MOST_PER_COLUMN = 10
_LINES_SHOWN, _MOST_SKIPPED = 5, 100


@dataclass
class _Fault:
    places: list[str] = field(default_factory=list)
    count: int = 0
    first_line: int = 0


class Faults:
    """Whoever adds a fault leaves out its row or blanks its cell, so that it causes no others."""

    def __init__(self, skipped: str | None = None) -> None:
        self._faults: dict[tuple[str | None, str, str], _Fault] = {}
        self._listed: Counter[str | None] = Counter()
        self._unlisted: Counter[str | None] = Counter()
        self._already_skipped = [skipped] if skipped else []
        self._to_skip: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._faults)

    def has(self, column: str) -> bool:
        return column in self._listed

    def add(
        self,
        place: Callable[[int], str],
        lines: pl.Series,
        column: str | None,
        problem: str,
        fix: str,
    ) -> None:
        """Record one problem that some lines have. `problem` follows the place as it stands."""
        key = (column, problem, fix)
        if key not in self._faults:
            if self._listed[column] == MOST_PER_COLUMN:
                self.add_unlisted(column, len(lines))
                return
            self._listed[column] += 1
            self._faults[key] = _Fault(first_line=lines[0])
        fault = self._faults[key]
        fault.places += map(place, lines.head(_LINES_SHOWN - len(fault.places)))
        fault.count += len(lines)

    def add_unlisted(self, column: str | None, count: int) -> None:
        self._unlisted[column] += count

    def suggest_skipping(self, lines: pl.Series) -> None:
        if len(self._to_skip) <= _MOST_SKIPPED:
            self._to_skip.update(lines.head(_MOST_SKIPPED + 1))

    def raise_any(self) -> None:
        if self:
            raise _Report(self._describe([]))

    @contextmanager
    def reported(self) -> Iterator[None]:
        """Raise the faults at the end, together with any that stopped the reading."""
        try:
            yield
        except DataError as error:
            if not self or isinstance(error, _Report):
                raise
            raise _Report(self._describe([str(error)])) from error
        self.raise_any()

    def _describe(self, last: list[str]) -> str:
        in_order = sorted(self._faults.items(), key=lambda item: item[1].first_line)
        items = [_sentence(*key, fault) for key, fault in in_order] + last
        if len(items) == 1:
            return items[0]
        lines = [f"{counted(len(items), 'fault')}:", *(f"- {item}" for item in items)]
        for column, count in (+self._unlisted).items():
            what = "row" if column is None else "cell"
            where = "" if column is None else f" in column {column!r}"
            lines.append(f"Not listed: {counted(count, f'more faulty {what}')}{where}.")
        skipped = self._already_skipped + [str(line) for line in sorted(self._to_skip)]
        if self._to_skip and 1 < len(skipped) <= _MOST_SKIPPED:
            lines.append(f"To leave out all those rows, give --skip-lines {','.join(skipped)}.")
        return "\n".join(lines)


class _Report(DataError):
    """Lists the faults already."""


def _sentence(column: str | None, problem: str, fix: str, fault: _Fault) -> str:
    first, *others = fault.places
    text = first + ("" if column is None else f", column {column!r}") + problem
    if others:
        file = first.rpartition(", ")[0]
        shown = ", ".join(place.removeprefix(f"{file}, ") for place in others)
        more = fault.count - len(fault.places)
        text += f" (also {shown}{f' and {more:,} more' if more else ''})"
    return f"{text}. {fix}"
