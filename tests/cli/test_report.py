"""The report is one page that fetches nothing, and in which users' text stays text."""

import re
from html import unescape
from html.parser import HTMLParser

import polars as pl
import pytest

from lumenboost.cli._console import format_value
from lumenboost.cli._report.charts import Axis
from tests.support import houses

MARKUP = '<b id="x">&amp;'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], {}, {}
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        for name, value in attributes:
            self.attributes.setdefault(name, []).append(value)

    def handle_data(self, data):
        if data.strip():
            self.texts.setdefault(self.tags[-1], []).append(data)


@pytest.mark.parametrize(
    ("target", "panels"),
    [
        (pl.col("price"), ["Predicted and actual", "Residuals"]),
        (houses.price_band(MARKUP, "z"), ["Calibration", "Confusion"]),
        (houses.price_band(MARKUP, "y", "z"), ["Calibration", "Confusion"]),
    ],
    ids=["regression", "binary", "multiclass"],
)
def test_the_page(shell, target, panels):
    rows = houses.frame().with_columns(target, pl.col("home city").replace("Oslo", MARKUP))
    shell.write("<b>.csv", rows.rename({"area": MARKUP, "price": f"{MARKUP}y"}))
    command = f"train <b>.csv -t '{MARKUP}y' --id ref -o m.json -n 6 --report r.html --json"
    scores = shell.run(command).json()["scores"]
    page = Page(shell.folder / "r.html")
    assert page.texts["h2"] == [
        *("Held-out scores", "Importance", "SHAP values", *panels),
        *("Learning curves", "The saved model", "Columns"),
    ]
    assert page.texts["strong"] == [format_value(score["model"]) for score in scores.values()]
    assert all(
        f"baseline {format_value(s['baseline'])}" in page.texts["span"] for s in scores.values()
    )
    assert page.texts["h1"] == [f"Predicting {MARKUP}y"]
    assert MARKUP in page.texts["text"]
    assert MARKUP in page.texts["td"]
    assert not {"b", "script", "link", "img"} & set(page.tags)
    assert not {"id", "src", "href"} & set(page.attributes)
    assert "url(" not in page.source
    assert not any("nan" in drawing for drawing in page.attributes["d"] + page.attributes["points"])


@pytest.mark.parametrize("flags", ["", "--quiet --json"])
def test_the_page_has_every_note_and_warning(shell, flags):
    rows = houses.frame().with_columns(pl.col("price") + 10**9, copy=pl.col("price"))
    shell.write("t.csv", rows.with_columns(pl.lit(None).alias(MARKUP)))
    shell.write("test.csv", "Exported today\n" + rows.write_csv().replace("Oslo", "Bergen"))
    command = "train t.csv -t price --auto --objective count:poisson --nthread 1 --test test.csv"
    said = shell.run(f"{command} -o m.json --report r.html {flags}").err
    page = Page(shell.folder / "r.html")
    shown = page.source.partition('class="remarks">')[2].partition("</ul>")[0]
    shown = [unescape(re.sub("<.*?>", "", item)) for item in shown.split("</li>")[:-1]]
    assert sorted(shown) == sorted(re.findall("^(?:note|warning): .*", said, re.MULTILINE))
    for mention in (MARKUP, "--drop copy", "test.csv, line 2", "Bergen", "hardly resolve"):
        assert any(mention in remark for remark in shown)
    assert "b" not in page.tags


def test_a_model_that_learns_nothing_still_gets_a_page(shell):
    shell.write("t.csv", pl.DataFrame({"x": [1] * 20, "y": [2.5] * 20}))
    shell.run("train t.csv -t y -o m.json -n 1 --report r.html")
    assert "The model uses no column." in Page(shell.folder / "r.html").texts["p"]


def test_a_report_does_not_change_the_model(shell):
    shell.write("t.csv", pl.DataFrame(houses.houses(200), schema=houses.NAMES, orient="row"))
    shell.run("train t.csv -t price --id ref -o a.json")
    shell.run("train t.csv -t price --id ref -o b.json --report r.html")
    assert (shell.folder / "a.json").read_bytes() == (shell.folder / "b.json").read_bytes()


@pytest.mark.parametrize(
    ("limits", "labels"),
    [
        ((0, 1), ["0", "0.2", "0.4", "0.6", "0.8", "1"]),
        ((-4000, 19000), ["0", "5k", "10k", "15k"]),
        ((1e-9, 3e-9), ["1e-09", "1.5e-09", "2e-09", "2.5e-09", "3e-09"]),
        ((2, 2), ["1", "1.5", "2", "2.5", "3"]),
    ],
)
def test_ticks_are_round(limits, labels):
    assert [label for _, label in Axis(limits, (0, 100)).ticks()] == labels
