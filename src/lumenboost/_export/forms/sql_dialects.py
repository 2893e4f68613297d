"""Where SQLite, DuckDB and PostgreSQL differ: reading a cell, writing a constant, and limits."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_NULL = "CAST(NULL AS DOUBLE PRECISION)"


class Dialect(NamedTuple):
    title: str
    # How to read a column of each kind: {0} is the cell, {1} its origin, and {2} its name as text.
    readers: dict[str, str]
    fence: str  # keeps a stage's expressions from being copied into each place that uses them
    most_columns: float
    name_key: Callable[[str], Any]  # names with the same key are one column
    may_escape: bool = False  # whether a setting can make a backslash special in a plain string
    constant: str = "{}"
    one_of_many: str = "{threshold}"  # a threshold, in a model that has very many different ones
    place_in_list: str | None = None  # from 1, and quicker than a CASE

    def text(self, text: str) -> str:
        quoted = "'" + text.replace("'", "''") + "'"
        return "E" + quoted.replace("\\", "\\\\") if self.may_escape and "\\" in text else quoted

    def number(self, number: float) -> str:
        """Without an exponent it would be a decimal, or an integer."""
        if math.isnan(number):
            return _NULL
        text = str(number) if math.isfinite(number) else f"{math.copysign(1e39, number)}"
        text = self.constant.format(text if "e" in text else f"{text}e0")
        return f"({text})" if text.startswith("-") else text


def _sqlite_reader(value: str) -> str:
    """A column may hold anything, and SQLite would take what it cannot read for 0 or NULL."""
    fail = "json_extract('{{}}', 'cannot read ' || {2} || ': ' || {0})"
    return f"CASE WHEN {{0}} <> '' THEN coalesce({value}, {fail}) END"


_SQLITE_NUMBER = _sqlite_reader("CASE WHEN {0} = CAST({0} AS NUMERIC) THEN CAST({0} AS REAL) END")


def _sqlite_seconds(pattern: str, length: int, origin: str) -> str:
    """Its own functions round to milliseconds, and take a bare number for a Julian day."""
    rest = f"substr({{0}}, {length + 1})"
    whole = f"strftime('%s', substr({{0}}, 1, {length}) || ltrim({rest}, '.0123456789'))"
    fraction = f"CASE WHEN {rest} GLOB '.*' THEN CAST({rest} AS REAL) ELSE 0.0 END"
    seconds = f"{whole} - {origin} + {fraction}"
    return _sqlite_reader(f"CASE WHEN {{0}} GLOB '{pattern}*' THEN {seconds} END")


_SQLITE_READERS = {
    **dict.fromkeys(("number", "whole", "duration"), _SQLITE_NUMBER),
    "text": "{0} || ''",  # which also drops any collation that ignores case
    "timestamp": _sqlite_seconds("????-??-??", 19, "{1}"),
    "time": _sqlite_seconds("??:??", 8, "strftime('%s', '00:00')"),
}


def _typed_readers(number: str, as_text: str, seconds: str) -> dict[str, str]:
    """A timestamp goes by way of text, so that the session's time zone plays no part."""
    local, plain = (seconds.replace("?", f"CAST({as_text} AS TIMESTAMP{z})") for z in ("TZ", ""))
    span = "CAST(extract(epoch FROM CAST({0} AS KIND)) AS DOUBLE PRECISION)"
    return {
        **dict.fromkeys(("number", "whole"), f"NULLIF({number}, 'NaN')"),
        "text": "CAST({0} AS VARCHAR)",
        "timestamp": f"CASE WHEN {as_text} ~ '.*:.*[-+Z].*' THEN {local} ELSE {plain} END",
        "time": span.replace("KIND", "TIME"),
        "duration": span.replace("KIND", "INTERVAL"),
    }


DIALECTS = {
    "sqlite": Dialect(
        "SQLite",
        _SQLITE_READERS,
        " LIMIT -1 OFFSET 0",
        2000,
        lambda name: name.encode().lower(),
        # It compares each constant with all earlier ones, unless it seems to depend on the row.
        one_of_many="ifnull({threshold}, {x})",
    ),
    "duckdb": Dialect(
        "DuckDB",
        _typed_readers(
            "CAST({0} AS DOUBLE)", "CAST({0} AS VARCHAR)", "(epoch_us(?) - {1}000000) / 1e6"
        ),
        "",
        math.inf,
        lambda name: name.encode().lower(),
        place_in_list="NULLIF(list_position([{1}], {0}), 0)",
    ),
    "postgresql": Dialect(
        "PostgreSQL",
        _typed_readers(
            # By way of text, since a boolean has no cast to a float.
            "CASE CAST({0} AS TEXT) WHEN 'true' THEN 1 WHEN 'false' THEN 0"
            " ELSE CAST(CAST({0} AS TEXT) AS FLOAT8) END",
            "(to_json({0}) #>> '{{}}')",
            "CAST(extract(epoch FROM ?) - {1} AS FLOAT8)",
        ),
        " OFFSET 0",
        1664,
        lambda name: name.encode()[:63],
        may_escape=True,
        constant="{}::float8",
        place_in_list="array_position(ARRAY[{1}], {0})",
    ),
}
