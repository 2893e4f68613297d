import io
import json
import shlex
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest

from lumenboost.cli import main
from tests.support import houses


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def table(self):
        return pl.read_csv(self.out.encode())


class Shell:
    """Runs commands in this process, in a folder of its own."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def write(self, name, content):
        if isinstance(content, pl.DataFrame):
            content = content.write_csv()
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def attempt(self, command):
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="") for _ in range(2))
        with chdir(self.folder), redirect_stdout(out), redirect_stderr(err):
            code = main(shlex.split(command))
        return Result(code, *(stream.detach().getvalue().decode() for stream in (out, err)))

    def run(self, command):
        result = self.attempt(command)
        assert result.code == 0, result.err
        return result

    def fails(self, command, code, *mentions):
        result = self.attempt(command)
        message = " ".join(result.err.replace("│", " ").split())
        assert result.code == code, message
        for mention in mentions:
            assert mention in message
        return result


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """A shell whose folder has the clean table of houses, and a model of their prices."""
    shell = Shell(tmp_path_factory.mktemp("clean"))
    shell.write("houses.csv", houses.text())
    shell.run("train houses.csv --target price --id ref --output model.json -n 8 --holdout 0")
    return shell


@pytest.fixture
def shell(tmp_path, clean):
    """A shell that starts with copies of those two files."""
    shell = Shell(tmp_path)
    for name in ("houses.csv", "model.json"):
        shell.write(name, (clean.folder / name).read_bytes())
    return shell
