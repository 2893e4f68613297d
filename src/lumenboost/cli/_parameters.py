"""Training parameters as flags and in TOML files, all drawn from the one table of parameters."""

import inspect
import json
import tomllib
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from lumenboost._errors import did_you_mean
from lumenboost._params import PARAMETERS, Parameter, Params
from lumenboost._params.kinds import Directions, Words
from lumenboost.cli._console import show_json, show_table
from lumenboost.cli._failures import UsageError, blame

# The rest are flags too, but would bury the help.
_IN_HELP = (
    *("objective", "eval_metric", "learning_rate", "max_depth", "min_child_weight"),
    *("subsample", "colsample_bytree", "reg_lambda", "seed", "nthread"),
)


def parameter_flags() -> Iterator[inspect.Parameter]:
    """Yield an argument for each parameter. Values stay text, for the table to read and check."""
    for row in PARAMETERS.values():
        option = typer.Option(
            *_flag_names(row),
            metavar="VALUE",
            help=row.help + (f" Default: {default}." if (default := _default_text(row)) else ""),
            hidden=row.name not in _IN_HELP,
            rich_help_panel="Parameters",
        )
        type = list[str] | None if isinstance(row.kind, Words) else str | None
        kind = inspect.Parameter.KEYWORD_ONLY
        yield inspect.Parameter(row.name, kind, default=None, annotation=Annotated[type, option])


def _flag_names(row: Parameter) -> list[str]:
    return [f"--{name.replace('_', '-')}" for name in (row.name, *row.aliases)]


def _default_text(row: Parameter) -> str:
    if row.name == "objective" or row.default in (None, ()):
        return ""
    return str(row.default).lower() if isinstance(row.default, bool) else str(row.default)


def given_parameters(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that were set, each checked alone, before any file is read."""
    texts = {
        name: ",".join(value) if isinstance(value, list) else value
        for name, value in flags.items()
        if value not in (None, [])
    }
    directions = texts.get("monotone_constraints", "")
    if "=" in directions and not directions.lstrip().startswith("{"):
        pairs = (pair.rpartition("=") for pair in directions.split(","))
        texts["monotone_constraints"] = {name.strip(): sign for name, _, sign in pairs}
    with blame(UsageError):
        return dict(Params.parse(texts).given)


def read_config(context: typer.Context, path: Path | None) -> Path | None:
    """Make a TOML file's settings the defaults of the command's flags."""
    if path is None:
        return None
    flags = {
        name.lstrip("-").replace("-", "_"): flag
        for flag in context.command.params
        for name in flag.opts
        if name.startswith("--") and flag.name != "config"
    }
    flags |= dict.fromkeys(("num_boost_round", "n_estimators"), flags["rounds"])
    defaults = {}
    for key, value in _settings(_load_toml(Path(path))):
        flag = flags.get(key.replace("-", "_"))
        if flag is None or flag.name is None:
            raise UsageError(f"{path}: {key!r} is no parameter or flag.{did_you_mean(key, flags)}")
        if flag.name in defaults:
            raise UsageError(f"{path}: {flag.name} is set twice.")
        values = value if isinstance(value, list) else [value]
        defaults[flag.name] = list(map(_as_text, values)) if flag.multiple else _as_text(value)
    context.default_map = defaults
    return path


def _load_toml(path: Path) -> dict[str, Any]:
    try:
        with blame(UsageError, path):
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}.") from error


def _settings(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Flatten sections such as [params], which are only for the reader's sake."""
    for key, value in table.items():
        row = PARAMETERS.get(key.replace("-", "_"))
        if isinstance(value, dict) and not (row and isinstance(row.kind, Directions)):
            yield from _settings(value)
        else:
            yield key, value


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def list_parameters(as_json: bool) -> None:
    if as_json:
        show_json([_describe(row) for row in PARAMETERS.values()])
        return
    for group, rows in groupby(PARAMETERS.values(), lambda row: row.group):
        cells = [
            (
                "\n".join(_flag_names(row)),
                _default_text(row),
                f"{row.help} Takes {row.kind.description}.",
            )
            for row in rows
        ]
        show_table(group, ("flag", "default", "meaning"), cells)


def _describe(row: Parameter) -> dict[str, Any]:
    names = {"name": row.name, "flags": _flag_names(row), "group": row.group}
    return names | {"default": row.default, "values": row.kind.description, "help": row.help}
