"""The examples in the guides, and the files that they name."""

import re

import polars as pl

from tests.support.houses import frame
from tests.support.processes import ROOT

PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


def blocks(page, language):
    text = PAGES[page].read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def write_examples_files(folder):
    houses = frame().rename({"ref": "address"}).with_columns(agent=pl.lit("A"), notes=None)
    houses.write_csv(folder / "houses.csv")
    houses.drop("price").head(5).write_csv(folder / "new.csv")
    (folder / "sales").mkdir()
    for month, part in enumerate(houses.select("area", "floor", "price").iter_slices(20), 1):
        part.write_parquet(folder / f"sales/2024-{month}.parquet")
