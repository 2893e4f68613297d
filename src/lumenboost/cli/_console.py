"""Everything shown to a person. Results go to standard output, remarks to standard error."""

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Remark(NamedTuple):
    label: str
    message: str


# Not a context variable, since the library may warn from any of its threads.
_records: list[list[Remark]] = []


@contextmanager
def recording_remarks() -> Iterator[list[Remark]]:
    """Yield a list that gains each note and warning as it is shown."""
    _records.append([])
    try:
        yield _records[-1]
    finally:
        _records.pop()


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: str, style: str = "") -> Text:
    """Return `text` such that neither Rich nor the terminal takes any of it for a command."""
    return Text(_CONTROL_CHARACTERS.sub("\ufffd", text), style)


def say(message: str, style: str = "") -> None:
    console().print(plain(message, style), soft_wrap=True)


def note(message: str) -> None:
    _remark("note", "cyan", message)


def warning(message: str) -> None:
    _remark("warning", "yellow", message)


def error(message: str) -> None:
    _remark("error", "bold red", message)


def _remark(label: str, style: str, message: str) -> None:
    text = plain(message)
    for record in _records:
        record.append(Remark(label, text.plain))
    console(stderr=True).print(Text.assemble((f"{label}: ", style), text), soft_wrap=True)


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    """Print a titled table, with text to the left of its column and numbers to the right."""
    rows = list(rows)
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim", show_header=any(header))
    for index, name in enumerate(header):
        is_text = any(isinstance(row[index], str) for row in rows)
        table.add_column(plain(name), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(plain(format_value(cell)) for cell in row))
    say(f"\n{title}", "bold")
    console().print(table)


def show_json(result: Any) -> None:
    sys.stdout.write(json.dumps(_with_nulls(result), indent=2, allow_nan=False) + "\n")


def _with_nulls(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_nulls(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_value(value: object) -> str:
    """Write numbers to about four significant digits, and anything else as it is."""
    if value is None:
        return "missing"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(values: Iterable[object], limit: int = 5) -> str:
    """Quote the first few values, and count the rest."""
    values = list(values)
    shown = ", ".join(map(repr, values[:limit]))
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"
