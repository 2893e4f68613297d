"""The flags that settle how a file is read. An ordinary file needs none of them."""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self, get_args

import typer

from lumenboost.cli._failures import UsageError

DateOrder = Literal["day-first", "month-first"]
_DecimalMark = Literal["point", "comma"]

LATEST_YEARS = range(1099, 10_000)

_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def one_of(literal: Any) -> Callable[[str], str]:
    """Return the parser of a flag with a few choices. Typer reads a `Literal` only from 0.19 on."""
    choices = get_args(literal)

    def choice(text: str) -> str:
        if (chosen := str(text).replace("_", "-")) not in choices:
            raise typer.BadParameter(f"{text!r} is not one of {', '.join(map(repr, choices))}.")
        return chosen

    return choice


def _flag(metavar: str | None, text: str, parser: Callable[[str], str] | None = None) -> Any:
    return typer.Option(
        metavar=metavar, help=text, parser=parser, rich_help_panel="Reading the file"
    )


@dataclass(frozen=True)
class ReadOptions:
    separator: Annotated[
        str | None, _flag("CHAR", "What stands between cells: a character, 'tab' or 'space'.")
    ] = None
    encoding: Annotated[
        str | None,
        _flag("NAME", "Such as cp1251 or shift_jis. UTF-8, UTF-16 and cp1252 need no flag."),
    ] = None
    sheet: Annotated[
        str | None, _flag("NAME", "The sheet of a workbook, by name or counted from 1.")
    ] = None
    header: Annotated[
        int | None,
        _flag("LINE", "The line of the column names; 0 calls them column_1, column_2, ..."),
    ] = None
    skip_lines: Annotated[
        str | None, _flag("LINES", "Lines that are not data, such as 2,40-42.")
    ] = None
    keep_lines: Annotated[
        str | None, _flag("LINES", "Lines that look like names, units or totals, but are data.")
    ] = None
    decimal: Annotated[
        _DecimalMark | None,
        _flag(
            "MARK",
            "point or comma: the decimal mark, for numbers like 1,234.",
            one_of(_DecimalMark),
        ),
    ] = None
    dates: Annotated[
        DateOrder | None,
        _flag("ORDER", "day-first or month-first, for dates like 01/02/2024.", one_of(DateOrder)),
    ] = None
    latest_year: Annotated[
        int | None, _flag("YEAR", "The last year that two digits can mean, as in 3/14/62.")
    ] = None
    na_value: Annotated[
        list[str] | None, _flag("TEXT", "Another spelling of a missing value. Repeatable.")
    ] = None
    not_na: Annotated[
        list[str] | None, _flag("TEXT", "A real value that looks missing, like NA. Repeatable.")
    ] = None
    case_sensitive: Annotated[
        bool | None, _flag(None, "Keep apart categories that differ only in case.")
    ] = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageError(f"--separator takes one character or 'tab', not {self.separator!r}.")
        if self.header is not None and self.header < 0:
            raise UsageError(f"--header takes a line number or 0, not {self.header}.")
        if self.latest_year is not None and self.latest_year not in LATEST_YEARS:
            raise UsageError(f"--latest-year takes a year such as 2030, not {self.latest_year}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f"--encoding: there is no encoding {self.encoding!r}.") from None
        self.skipped()
        self.keeps(0)

    @property
    def delimiter(self) -> str | None:
        return _SEPARATOR_NAMES.get(self.separator or "", self.separator)

    def for_another_file(self) -> Self:
        """Keep what describes the writing, and drop what points at places in one file."""
        return replace(self, sheet=None, skip_lines=None, keep_lines=None)

    def skipped(self) -> list[range]:
        return _line_ranges("--skip-lines", self.skip_lines)

    def keeps(self, line: int) -> bool:
        return any(line in lines for lines in _line_ranges("--keep-lines", self.keep_lines))


@dataclass(frozen=True)
class TrainingFile:
    """How a model's training file was read.

    What its values mean holds for every later file. How it was saved is only a hint, which a
    reader takes where the later file does not show otherwise.
    """

    flags: ReadOptions = field(default_factory=ReadOptions)
    separator: str | None = None
    """The one that it had, whether given or found."""
    n_columns: int | None = None
    digest: str | None = None
    """Of its bytes, if the flags point at its lines."""

    def meanings_added_to(self, given: ReadOptions) -> ReadOptions:
        """Spellings add up, since dropping a stand-in such as -999 would go unnoticed."""

        def joined(own: list[str] | None, stored: list[str] | None) -> list[str]:
            settled = {text.casefold() for text in (given.na_value or []) + (given.not_na or [])}
            return (own or []) + [text for text in stored or () if text.casefold() not in settled]

        is_stated = given.case_sensitive is not None
        return replace(
            given,
            na_value=joined(given.na_value, self.flags.na_value),
            not_na=joined(given.not_na, self.flags.not_na),
            case_sensitive=(given if is_stated else self.flags).case_sensitive,
        )


def _line_ranges(flag: str, text: str | None) -> list[range]:
    ranges = []
    for part in text.split(",") if text else []:
        match = re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part)
        if match is None or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"{flag} takes line numbers such as 2,40-42, not {text!r}.")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ranges
