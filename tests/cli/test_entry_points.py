"""The command as a process, its help, and the demo."""

import subprocess
import sys
import tempfile

import polars as pl
import pytest

import lumenboost
from tests.support import houses

COMMANDS = [
    "train",
    "predict",
    "evaluate",
    "cv",
    "explain",
    "inspect",
    "parameters",
    "demo",
    "warmup",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help(shell, command):
    assert command in shell.run("--help").out
    assert f"Usage: lumenboost {command}" in shell.run(f"{command} --help").out


def python(shell, *arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=shell.folder, capture_output=True, text=True, timeout=300
    )


def test_the_module_runs_and_loads_nothing_heavy_for_help(shell):
    result = python(shell, "-X", "importtime", "-m", "lumenboost", "--version")
    assert (result.returncode, result.stdout) == (0, f"lumenboost {lumenboost.__version__}\n")
    assert not {"numba", "polars", "scipy"} & set(result.stderr.split())


def test_no_optional_package_is_needed(shell):
    shell.write("t.xlsx", houses.FORMS["workbook"]())
    shell.write("t.parquet", houses.FORMS["parquet"]())
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["pandas", "pyarrow", "matplotlib", "sklearn"]))
        from lumenboost.cli import main
        assert main("train t.xlsx -t price -o m.json -n 2 --report r.html".split()) == 0
        assert main("explain m.json t.parquet".split()) == 0
        sys.modules["fastexcel"] = None
        assert main("predict m.json t.xlsx".split()) == 3
    """
    result = python(shell, "-c", script)
    assert result.returncode == 0, result.stderr
    assert "pip install fastexcel" in result.stderr


def test_a_closed_pipe_ends_quietly(shell):
    shell.write("t.csv", pl.concat([houses.frame()] * 500))
    command = [sys.executable, "-m", "lumenboost", "predict", "model.json", "t.csv"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=shell.folder, **pipes) as process:
        assert process.stdout.readline() == b"ref,prediction\n"
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


def test_the_demo_predicts_well_and_leaves_nothing(shell, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    before = set(shell.folder.iterdir())
    out = shell.run("demo").out
    assert "ggplot2" in out
    prices = pl.read_csv(out[out.index("price,prediction") :].split("\n\n")[0].encode())
    assert (prices["prediction"] / prices["price"] - 1).abs().mean() < 0.15
    assert set(shell.folder.iterdir()) == before
    assert not list(scratch.iterdir())


def test_the_demo_overwrites_nothing(shell):
    shell.fails("demo --keep .", 5, "would overwrite model.json")
