"""Flags that several commands share, in groups that a command takes as one argument."""

import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from lumenboost.cli._failures import UsageError
from lumenboost.cli._parameters import parameter_flags, read_config
from lumenboost.cli._read_options import one_of

Task = Literal["regression", "classification", "ranking"]

TableFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="CSV, TSV, Parquet, xlsx or LIBSVM, or a folder or 'pattern*' of files; - for stdin.",
    ),
]
ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model from lumenboost or XGBoost.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Write the result as JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
RowsOutput = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="PATH", help="Write here, not to standard output."),
]
FormulaGuard = Annotated[
    bool, typer.Option(help="In CSV, put an apostrophe before text that a spreadsheet would run.")
]
Threads = Annotated[
    int, typer.Option("--nthread", metavar="N", help="Threads to use; 0 means all cores.")
]
Config = Annotated[
    Path | None,
    typer.Option(
        metavar="TOML",
        help="A file of parameters and flags, such as max_depth = 4. Flags win over it.",
        is_eager=True,
        callback=read_config,
    ),
]
MemoryLimit = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="Such as 4GB. A larger table is kept on disk, in TMPDIR."),
]


def bytes_in(size: str | None) -> int | None:
    """Read a size such as 512MiB or 1.5GB."""
    if size is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([mgt])(ib?|b?)\s*", size.lower())
    if match is None:
        raise UsageError(f"--memory-limit takes a size such as 800MB or 4GiB, not {size!r}.")
    base = 1024 if match[3].startswith("i") else 1000
    return int(float(match[1]) * base ** ("mgt".index(match[2]) + 2))


def _column_flag(text: str, *names: str) -> Any:
    return typer.Option(*names, metavar="COLUMN", help=text, rich_help_panel="Columns")


def _round_flag(text: str, *names: str, least: int) -> Any:
    return typer.Option(*names, metavar="N", min=least, help=text, rich_help_panel="Parameters")


_Id = Annotated[str | None, _column_flag("Names each row. Not learned from; copied to output.")]
_Drop = Annotated[list[str] | None, _column_flag("Columns to leave out, as a,b or repeated.")]


@dataclass(frozen=True)
class RowColumns:
    """For commands that apply a model to each row."""

    id: _Id = None
    keep: Annotated[
        list[str] | None, _column_flag("Columns to copy to the output, as a,b or repeated.")
    ] = None
    drop: _Drop = None


@dataclass(frozen=True)
class TargetColumns:
    """For commands that compare with known answers."""

    target: Annotated[str | None, _column_flag("What to predict.", "--target", "-t")] = None
    weight: Annotated[str | None, _column_flag("How much each row counts.")] = None
    group: Annotated[
        str | None, _column_flag("Rows that are held out together; in ranking, the query.")
    ] = None
    drop: _Drop = None


@dataclass(frozen=True)
class TrainingColumns(TargetColumns):
    id: _Id = None
    time: Annotated[
        str | None, _column_flag("Dates or numbers. A model is checked only on later rows.")
    ] = None
    categorical: Annotated[
        list[str] | None, _column_flag("Columns of codes, to read as categories.")
    ] = None
    numeric: Annotated[
        list[str] | None, _column_flag("Columns to read as numbers, though they look like codes.")
    ] = None
    task: Annotated[
        Task | None,
        typer.Option(
            metavar="KIND",
            parser=one_of(Task),
            help="regression, classification or ranking. By default, told from the target.",
        ),
    ] = None


@dataclass(frozen=True)
class Rounds:
    rounds: Annotated[
        int | None,
        _round_flag(
            "Boosting rounds. By default, early stopping chooses.",
            *("--rounds", "-n"),
            least=1,
        ),
    ] = None
    early_stopping_rounds: Annotated[
        int | None, _round_flag("Stop after so many rounds without progress; 0 never.", least=0)
    ] = None
    auto: Annotated[
        bool, typer.Option("--auto", help="Let AutoBoost choose the rounds and the parameters.")
    ] = False
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="With --auto, the time for each fit.")
    ] = None
    compact: Annotated[
        bool, typer.Option("--compact", help="With --auto, keep a fifth of the model.")
    ] = False

    def __post_init__(self) -> None:
        if self.auto and (self.rounds, self.early_stopping_rounds) != (None, None):
            raise UsageError("--auto chooses the rounds: leave out --rounds and early stopping.")
        if self.time_limit is not None and not (self.auto and self.time_limit > 0):
            raise UsageError("--time-limit is a number of seconds above 0, and needs --auto.")
        if self.compact and not self.auto:
            raise UsageError("--compact needs --auto.")


@dataclass(frozen=True)
class Checking:
    """How `train` gets its score."""

    holdout: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The share of rows to score on: 0.2 unless given."),
    ] = None
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score on this file, holding nothing out.")
    ] = None
    refit: Annotated[bool, typer.Option(help="After scoring, fit the saved model to all rows.")] = (
        True
    )

    def __post_init__(self) -> None:
        if self.holdout is not None and not 0 <= self.holdout < 1:
            raise UsageError(f"--holdout is a share, from 0 up to 1, not {self.holdout:g}.")
        if self.holdout and self.test is not None:
            raise UsageError("--holdout and --test both choose the rows to score on: give one.")


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a flag for each field of a dataclass argument, and for `**`, each parameter."""
    arguments = inspect.signature(command).parameters.values()
    groups = {argument.name: argument.annotation for argument in arguments if _is_group(argument)}

    @functools.wraps(command)
    def regrouped(**flags: Any) -> None:
        for name, group in groups.items():
            members = inspect.signature(group).parameters
            flags[name] = group(**{member: flags.pop(member) for member in members})
        try:
            command(**flags)
        except KeyboardInterrupt:  # to which an older Typer would give the code 1
            sys.exit(130)

    flat = [flag for argument in arguments for flag in _flags_of(argument)]
    regrouped.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    regrouped.__annotations__ = {flag.name: flag.annotation for flag in flat}
    return regrouped


def _is_group(argument: inspect.Parameter) -> bool:
    return dataclasses.is_dataclass(argument.annotation)


def _flags_of(argument: inspect.Parameter) -> Iterator[inspect.Parameter]:
    flags = [argument]
    if argument.kind is argument.VAR_KEYWORD:
        flags = list(parameter_flags())
    elif _is_group(argument):
        flags = list(inspect.signature(argument.annotation).parameters.values())
    return (flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags)
