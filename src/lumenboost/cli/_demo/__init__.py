"""`lumenboost demo`: the real commands, run on a real table in a temporary folder."""

import shlex
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, chdir
from importlib.resources import files
from pathlib import Path

import polars as pl

from lumenboost.cli._console import say
from lumenboost.cli._failures import OutputError, blame

_KNOWN, _NEW, _MODEL, _REPORT = "diamonds.csv", "new-diamonds.csv", "model.json", "report.html"
_NEW_ROWS = 6


def run_demo(invoke: Callable[[Sequence[str]], None], keep: Path | None) -> None:
    def run(command: str) -> None:
        say(f"\n$ lumenboost {command}", "bold green")
        invoke(shlex.split(command))

    with ExitStack() as resources:
        folder = keep or Path(resources.enter_context(tempfile.TemporaryDirectory()))
        with blame(OutputError, folder):
            _write_tables(folder)
        resources.enter_context(chdir(folder))
        say("Prices and attributes of 53,940 diamonds, from the R package ggplot2.")
        report = f" --report {_REPORT}" if keep else ""
        run(f"train {_KNOWN} --target price --output {_MODEL}{report}")
        say(f"\n{_NEW_ROWS} diamonds were kept back. Their true prices go along as --id.")
        run(f"predict {_MODEL} {_NEW} --id price")
    say(
        f"\nThe files are in {keep}." if keep else "\n--keep FOLDER saves the files, and a report.",
        "dim",
    )


def _write_tables(folder: Path) -> None:
    for name in (_KNOWN, _NEW, _MODEL, _REPORT):
        if (folder / name).exists():
            raise OutputError(f"The demo would overwrite {folder / name}. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    diamonds = pl.read_parquet(files(__name__).joinpath("diamonds.parquet").read_bytes())
    step = diamonds.height // _NEW_ROWS
    is_new = pl.int_range(pl.len()) % step == step // 2
    diamonds.filter(~is_new).write_csv(folder / _KNOWN)
    diamonds.filter(is_new).write_csv(folder / _NEW)
