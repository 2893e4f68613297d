"""The one reader of delimited text, and the parser of LIBSVM. The command line uses both as well.

Text is read in chunks, and every row keeps the number of its line.
"""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import Any, NamedTuple, TextIO

import numpy as np
import polars as pl

from lumenboost._data.tables.features import starts_from_counts
from lumenboost._data.tables.schema import MAX_COLUMNS, MAX_ROWS, check_size
from lumenboost._errors import XGBoostError

# Text is split this much at a time, because its tokens take many times the room of their numbers.
_CHUNK_BYTES = 1 << 22
_LONGEST_CELL = 1 << 24
_UNIT_SEPARATOR = "\x1f"


class Rows(NamedTuple):
    """A chunk of delimited text, as a grid. A blank line is a row too."""

    cells: pl.DataFrame  # text without its padding, and null where empty or beyond a row's end
    lines: pl.Series  # where each row starts
    widths: pl.Series  # how many cells each row has


def open_text(content: bytes) -> TextIO:
    """Decode a file of numbers, whatever its line ends."""
    if len(content) > MAX_ROWS:
        line_end = b"\n" if b"\n" in content else b"\r"
        check_size(content.count(line_end) + (not content.endswith(line_end)), subject="It")
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace")


def split_cells(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Cut lines into rows of cells. This defines the dialect that `read_delimited_rows` reads."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def read_delimited_rows(
    stream: TextIO, separator: str, chunk_bytes: int, head: list[str] | None = None
) -> Iterator[Rows]:
    """Read delimited text. `head` holds the lines, if any, that were taken from `stream` already.

    Polars is several times as fast as `csv`, but misreads a quote in an odd place, and does not
    count the lines inside cells. So it gets the chunks that have neither.
    """
    first_line, lines = 1, head or stream.readlines(chunk_bytes)
    while lines:
        rows, n_lines = _split_plain(lines, separator), len(lines)
        if rows is None:
            rows, n_lines = _split_any(lines, stream, separator, first_line)
        yield rows._replace(lines=rows.lines + first_line)
        first_line, lines = first_line + n_lines, stream.readlines(chunk_bytes)


def _split_plain(chunk: list[str], separator: str) -> Rows | None:
    if separator in ' "' or not separator.isascii():
        return None
    text, gap = "".join(chunk), rf"\x{ord(separator):02x}"
    lines = unquoted = pl.Series(chunk)
    if '"' in text:
        cell = f'(?:"(?:[^"]|"")*"|[^"{gap}]*)'
        if not lines.str.contains(f"^{cell}(?:{gap}{cell})*\n?$").all():
            return None
        unquoted = lines.str.replace_all('"[^"]*"', "")
    widths = unquoted.str.count_matches(separator, literal=True) + 1
    # This sets the width; and Polars would take data that starts like a gzip or zlib file for one.
    header = separator.join(f'"{index}"' for index in range(widths.to_numpy().max()))
    cells = pl.read_csv(f"{header}\n{text}".encode(), separator=separator, infer_schema_length=0)
    # Stripping is slow, and a file that a program wrote seldom needs it.
    if not text.isascii() or any(mark in text for mark in ' \t\v\f\r"'.replace(separator, "")):
        edge, space = f'[{gap}"]', rf"[\s&&[^\n{gap}]]"
        padding = f'(?:^|{edge}){space}|{space}(?:{edge}|\n|$)|""'
        quotes_a_tab = separator.isspace() and text.count(separator) > (widths - 1).sum()
        if quotes_a_tab or lines.str.contains(padding).any():
            cells = stripped(cells)
    return Rows(cells, pl.int_range(len(lines), eager=True), widths)


def _split_any(
    lines: list[str], stream: TextIO, separator: str, first_line: int
) -> tuple[Rows, int]:
    """Also return the number of lines read: a quoted cell may run on into the stream."""

    def source() -> Iterator[str]:
        yield from chain(lines, stream)
        raise EOFError  # Only an open quote makes the reader ask for more than there is.

    reader: Any = split_cells(source(), separator)
    rows, starts = [], []
    while reader.line_num < len(lines):
        starts.append(reader.line_num)
        try:
            rows.append(next(reader) or [""])
        except (csv.Error, EOFError):
            line = first_line + starts[-1]
            raise XGBoostError(
                f"In line {line}, a cell opens a quote that is never closed."
            ) from None
    columns = {str(i): pl.Series(own, dtype=pl.String) for i, own in enumerate(zip_longest(*rows))}
    widths = pl.Series(list(map(len, rows)))
    return Rows(stripped(pl.DataFrame(columns)), pl.Series(starts), widths), reader.line_num


def stripped(cells: pl.DataFrame) -> pl.DataFrame:
    """Return text cells without their padding, and null where empty."""
    return cells.select(pl.all().str.strip_chars()).select(pl.when(pl.all() != "").then(pl.all()))


def parse_csv(
    content: bytes, delimiter: str, columns: dict[str, int], n_features: int | None = None
) -> tuple[np.ndarray, dict[str, np.ndarray], bool]:
    """Parse rows of numbers, with no header. `columns` places the label and the weight.

    A delimiter that ends every line starts no column, unless `n_features` counts on one.
    Return the features, the fields, and whether such a delimiter was passed over.
    """
    if delimiter == " " or len(delimiter) > 1:  # here, two spaces have an empty cell between them
        content = content.replace(delimiter.encode(), _UNIT_SEPARATOR.encode())
        delimiter = _UNIT_SEPARATOR
    blocks: list[np.ndarray] = []
    width, open_ended = 0, True
    for cells, lines, widths in read_delimited_rows(open_text(content), delimiter, _CHUNK_BYTES):
        is_filled = (widths > 1) | cells.to_series().is_not_null()
        if is_filled.any():
            width = width or widths.filter(is_filled)[0]
            rule = f"it does not have {width} fields, as the first does"
            _refuse(lines.to_frame("line"), is_filled & (widths != width), rule)
            blocks.append(_as_numbers(cells.filter(is_filled), lines.filter(is_filled)))
            open_ended &= not cells.to_series(-1).count()
    table = np.concatenate(blocks) if blocks else np.empty((0, 0))
    open_ended &= width > 1 and width - len(set(columns.values())) != n_features
    table = table[:, :-1] if open_ended else table
    for name, position in columns.items():
        if position >= table.shape[1]:
            raise XGBoostError(f"{name}_column is {position}, of {table.shape[1]} columns.")
    fields = {name: table[:, position] for name, position in columns.items()}
    return np.delete(table, list(columns.values()), axis=1), fields, open_ended


def _as_numbers(cells: pl.DataFrame, lines: pl.Series) -> np.ndarray:
    numbers = cells.cast(pl.Float64, strict=False)
    if not numbers.null_count().equals(cells.null_count()):
        stray = pl.coalesce(
            pl.when(pl.all().cast(pl.Float64, strict=False).is_null()).then(pl.all())
        )
        rule = "is not a number. For a header or text, read the file into a dataframe"
        _refuse(cells.select(line=lines, text=stray), pl.col("text").is_not_null(), rule)
    return numbers.to_numpy(order="c")


def numbered_lines(stream: TextIO, chunk_bytes: int | None = None) -> Iterator[pl.DataFrame]:
    """Yield tables of `line` (counted from 1) and `text`: at least one, though it be empty."""
    first_line = 1
    while (lines := stream.readlines(chunk_bytes or _CHUNK_BYTES)) or first_line == 1:
        yield pl.DataFrame({"text": lines or [""]}).with_row_index("line", first_line)
        first_line += len(lines) or 1


def parse_libsvm(
    chunks: Iterable[pl.DataFrame], indexing_mode: int = 0
) -> tuple[Any, dict[str, np.ndarray], pl.Series]:
    """Parse lines of `label[:weight] [qid:id] index:value ... [# comment]`.

    Indices count from 0 if `indexing_mode` is 0, from 1 if it is 1, and if it is -1 from 1 unless
    a 0 occurs. Return a SciPy matrix, the fields by argument name, and each row's line.
    """
    from scipy.sparse import csr_matrix

    parts = map(_parse_libsvm_lines, chunks)
    rows, entries = (pl.concat(tables) for tables in zip(*parts, strict=True))
    columns = entries["index"].to_numpy()
    if len(columns) and (indexing_mode > 0 or (indexing_mode < 0 and columns.min() > 0)):
        _refuse(entries, pl.col("index") == 0, "indices start at 1 under indexing_mode=1")
        columns = columns - 1
    starts = starts_from_counts(rows["count"].to_numpy().astype(np.int64))
    shape = (rows.height, int(columns.max(initial=-1)) + 1)
    fields = {"label": rows["label"].to_numpy()}
    if rows["weight"].count():
        fields["weight"] = rows["weight"].fill_null(1).to_numpy()
    if rows["qid"].count():
        _refuse(rows, pl.col("qid").is_null(), "it has no qid, though other lines do")
        fields["qid"] = rows["qid"].to_numpy()
    return csr_matrix((entries["value"].to_numpy(), columns, starts), shape), fields, rows["line"]


def _parse_libsvm_lines(lines: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    words = pl.col("text").str.replace("#.*", "").str.extract_all(r"\S+")
    lines = lines.select("line", text=words).filter(pl.col("text").list.len() > 0)
    text, key, rest = pl.col("text"), pl.col("key"), pl.col("rest")

    heads = _split_pairs(lines.select("line", text.list.first())).with_columns(
        label=key.cast(pl.Float32, strict=False), weight=rest.cast(pl.Float32, strict=False)
    )
    is_bad = pl.col("label").is_null() | (rest.is_not_null() & pl.col("weight").is_null())
    _refuse(heads, is_bad, "is not a label")

    tails = lines.select("line", text.list.slice(1)).filter(text.list.len() > 0)
    pairs = _split_pairs(tails.explode("text"))
    queries = pairs.filter(key == "qid").with_columns(qid=rest.cast(pl.Int64, strict=False))
    _refuse(queries, pl.col("qid").is_null() | pl.col("line").is_duplicated(), "is not a sole qid")
    entries = pairs.filter(key != "qid").with_columns(
        index=key.cast(pl.Int32, strict=False),
        value=rest.fill_null("1").cast(pl.Float64, strict=False),  # a bare index is an indicator
    )
    in_range = pl.col("index").is_between(0, MAX_COLUMNS - 1).fill_null(False)
    rule = f"is not index:value, with an index below {MAX_COLUMNS:,}"
    _refuse(entries, ~in_range | pl.col("value").is_null(), rule)

    rows = (
        heads.select("line", "label", "weight")
        .join(queries.select("line", "qid"), on="line", how="left")
        .join(entries.group_by("line").len("count"), on="line", how="left")
        .sort("line")
    )
    return rows.with_columns(pl.col("count").fill_null(0)), entries.select("line", "index", "value")


def _split_pairs(tokens: pl.DataFrame) -> pl.DataFrame:
    halves = pl.col("text").str.splitn(":", 2).struct.rename_fields(["key", "rest"])
    return tokens.with_columns(halves=halves).unnest("halves")


def _refuse(table: pl.DataFrame, is_bad: pl.Expr | pl.Series, problem: str) -> None:
    for row in table.filter(is_bad).head(1).iter_rows(named=True):
        token = f"{row['text'][:40]!r} " if "text" in row else ""
        raise XGBoostError(f"In line {row['line']}, {token}{problem}.")
