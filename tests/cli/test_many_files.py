"""Folders and patterns of files, and tables that are kept on disk under --memory-limit."""

import tempfile

import numpy as np
import polars as pl
import pytest

from lumenboost.cli._tables import paged, table
from tests.support import houses

TRAIN = "--target price --id ref --output found.json -n 8 --holdout 0"


def write_parts(shell, frame, suffix="csv", count=12):
    (shell.folder / "parts").mkdir()
    for index, rows in enumerate(np.array_split(np.arange(len(frame)), count)):
        part = frame[rows] if index % 2 == 0 else frame[rows].select(frame.columns[::-1])
        getattr(part, f"write_{suffix}")(shell.folder / f"parts/part.{index}.{suffix}")


def as_text():
    return pl.read_csv(houses.text().encode(), infer_schema_length=0)


def saved(shell, name):
    return (shell.folder / name).read_bytes()


@pytest.fixture
def on_disk(monkeypatch, tmp_path_factory):
    """Make every table count as large, in several batches and chunks. Yield the cache's folder."""
    monkeypatch.setattr(paged, "_COPIES_IN_MEMORY", 10**9)
    monkeypatch.setattr(paged, "_CHUNK_CELLS", 200)
    monkeypatch.setattr(table, "BATCH_BYTES", 500)
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.mark.parametrize("source", ["parts", "'parts/*.csv'", "'**/part.*.csv'"])
def test_files_together_train_as_one_file_does(shell, source):
    write_parts(shell, as_text())
    shell.write("parts/_SUCCESS", "")
    shell.write("parts/part.99.csv", as_text().head(0))
    shell.run(f"train {source} {TRAIN}")
    assert saved(shell, "found.json") == saved(shell, "model.json")
    assert (
        shell.run(f"predict model.json {source}").out
        == shell.run("predict model.json houses.csv").out
    )


@pytest.mark.parametrize("limit", ["", "--memory-limit 1GB"])
def test_parquet_files_may_differ_in_their_types(shell, on_disk, limit):
    frame = pl.DataFrame(
        {"x": np.arange(400) % 17, "z": np.arange(400) % 5, "y": np.arange(400) % 17 * 1.5}
    )
    (shell.folder / "parts").mkdir()
    frame[:200].write_parquet(shell.folder / "parts/a.parquet")
    frame[200:].cast({"x": pl.Float32}).write_parquet(shell.folder / "parts/b.parquet")
    frame.write_parquet(shell.folder / "whole.parquet")
    shell.run(f"train parts -t y -n 3 -o found.json {limit}")
    shell.run("train whole.parquet -t y -n 3 -o whole.json")
    assert saved(shell, "found.json") == saved(shell, "whole.json")


@pytest.mark.parametrize(
    "flags",
    [
        "-t price --id ref --subsample 0.7 --eta 1 --report page.html",
        "-t floor --task ranking --objective rank:pairwise --group garden -n 3",
    ],
)
def test_a_table_on_disk_gives_the_same_model_and_scores(shell, on_disk, flags):
    write_parts(shell, as_text())
    expected = shell.run(f"train houses.csv {flags} -o whole.json --json").json()
    result = shell.run(f"train parts {flags} -o found.json --json --memory-limit 1GiB")
    assert "kept on disk" in " ".join(result.err.split())
    assert result.json() | {"model": "whole.json"} == expected
    assert saved(shell, "found.json") == saved(shell, "whole.json")
    assert list(on_disk.iterdir()) == []


def test_a_table_that_fits_stays_in_memory(shell):
    assert "disk" not in shell.run(f"train houses.csv {TRAIN} --memory-limit 1GB").err
    assert saved(shell, "found.json") == saved(shell, "model.json")


@pytest.mark.parametrize("limit", ["", "--memory-limit 1GB"])
def test_a_bad_cell_or_a_row_of_totals_is_found_in_its_own_file(shell, on_disk, limit):
    rows = "".join(f"{number},{number * 3}\n" for number in range(1, 40))
    for name in ("a", "b", "c"):
        shell.write(f"x-{name}.csv", f"x,y\n{rows}")
    shell.write("x-b.csv", f"x,y\n{rows}oops,1\n{rows}")
    shell.fails(f"train 'x-*.csv' -t y -o m.json {limit}", 3, "x-b.csv, line 41", "oops")
    shell.write("x-b.csv", f"x,y\n{rows}780,2340\n")
    shell.fails(f"train 'x-*.csv' -t y -o m.json {limit}", 3, "x-b.csv, line 41", "sum of")


def test_mistakes_are_named(shell):
    (shell.folder / "empty").mkdir()
    shell.fails(f"train empty {TRAIN}", 3, "has no Parquet, CSV or TSV files")
    shell.fails(f"train 'none*.csv' {TRAIN}", 3, "No file matches")
    shell.fails(f"train houses.csv {TRAIN} --memory-limit 4", 2, "such as 800MB")
    shell.fails(f"train houses.csv {TRAIN} --memory-limit 50MB", 3, "too low")
    write_parts(shell, as_text(), count=2)
    shell.fails(f"train parts {TRAIN} --skip-lines 3", 2, "one file")
    shell.write("parts/z.csv", as_text().with_columns(extra=1))
    shell.fails(f"train parts {TRAIN}", 3, "z.csv has columns", "extra")
    shell.write("parts/z.csv", as_text().drop("ref"))
    shell.fails(f"train parts {TRAIN}", 3, "z.csv has no column 'ref'")
