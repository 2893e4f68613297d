"""Pieces of HTML. Every argument is text and is escaped, but for those named `markup`."""

from collections.abc import Iterable, Sequence
from html import escape

from lumenboost.cli._console import format_value
from lumenboost.cli._report.svg import element


def text(tag: str, content: str, **attributes: object) -> str:
    return element(tag, escape(content), **attributes)


def panel(title: str, caption: str, markup: str) -> str:
    return element(
        "section", text("h2", title) + text("p", caption) + element("div", markup), class_="panel"
    )


def legend(entries: Iterable[tuple[str, str]]) -> str:
    """Return a key, from pairs of a style and its meaning."""
    items = (element("li", element("i", class_=style) + escape(name)) for style, name in entries)
    return element("ul", "".join(items), class_="legend")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head = element("tr", "".join(text("th", name, scope="col") for name in header))
    body = "".join(element("tr", "".join(text("td", format_value(c)) for c in row)) for row in rows)
    content = element("thead", head) + element("tbody", body)
    return element("div", element("table", content), class_="scrolls")
