"""Parse LIBSVM files, and CSV files of bare numbers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lumenboost._data.limits import MAX_COLUMNS, MAX_ROWS, check_size
from lumenboost._data.sparse import starts_from_counts
from lumenboost._errors import XGBoostError

# Text is split this much at a time, because its tokens take many times the room of their numbers.
_CHUNK_BYTES = 1 << 24
_BOM = b"\xef\xbb\xbf"


class ParsedFile(NamedTuple):
    data: Any  # an array or a SciPy matrix
    fields: dict[str, np.ndarray]  # labels and the like, by argument name


def parse_libsvm(text: bytes, indexing_mode: int = 0) -> ParsedFile:
    """Parse lines of `label[:weight] [qid:id] index:value ... [# comment]`.

    Indices count from 0 if `indexing_mode` is 0, from 1 if it is 1, and if it is -1 from 1 unless
    a 0 occurs.
    """
    from scipy.sparse import csr_matrix

    parts = [_parse_libsvm_lines(lines) for lines in _chunks_of_lines(text)]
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
    return ParsedFile(csr_matrix((entries["value"].to_numpy(), columns, starts), shape), fields)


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
        .join(queries.select("line", "qid"), on="line", how="left", maintain_order="left")
        .join(entries.group_by("line").len("count"), on="line", how="left", maintain_order="left")
    )
    return rows.with_columns(pl.col("count").fill_null(0)), entries.select("line", "index", "value")


def _split_pairs(tokens: pl.DataFrame) -> pl.DataFrame:
    halves = pl.col("text").str.splitn(":", 2).struct.rename_fields(["key", "rest"])
    return tokens.with_columns(halves=halves).unnest("halves")


def parse_csv(
    text: bytes, delimiter: str, columns: dict[str, int], n_features: int | None = None
) -> tuple[ParsedFile, bool]:
    """Parse rows of numbers, with no header. `columns` places the label and the weight.

    A delimiter that ends every line starts no column, unless `n_features` counts on one.
    The flag tells whether such a delimiter was passed over.
    """
    blocks: list[np.ndarray] = []
    open_ended = True
    for lines in _chunks_of_lines(text):
        lines = lines.filter(pl.col("text").str.strip_chars(" \r") != "")
        if lines.height:
            block, ends_empty = _parse_csv_lines(
                lines, delimiter, blocks[0].shape[1] if blocks else None
            )
            blocks.append(block)
            open_ended &= ends_empty
    table = np.concatenate(blocks) if blocks else np.empty((0, 0))
    width = table.shape[1]
    open_ended &= width > 1 and width - len(set(columns.values())) != n_features
    table = table[:, :-1] if open_ended else table
    for name, position in columns.items():
        if position >= table.shape[1]:
            raise XGBoostError(f"{name}_column is {position}, of {table.shape[1]} columns.")
    fields = {name: table[:, position] for name, position in columns.items()}
    return ParsedFile(np.delete(table, list(columns.values()), axis=1), fields), open_ended


def _parse_csv_lines(
    lines: pl.DataFrame, delimiter: str, width: int | None
) -> tuple[np.ndarray, bool]:
    """Return the values, and whether the last field of every line is empty."""
    text = pl.col("text")
    cells = lines.with_columns(text.str.split(delimiter))
    width = width or len(cells["text"][0])
    ragged = cells.select("line", count=text.list.len())
    _refuse(ragged, pl.col("count") != width, f"it does not have {width} fields, as the first does")
    cells = cells.explode("text").with_columns(text.str.strip_chars())
    cells = cells.with_columns(value=text.cast(pl.Float64, strict=False))
    rule = "is not a number. For a header or text, read the file into a dataframe"
    _refuse(cells, pl.col("value").is_null() & (text != ""), rule)
    last_fields = cells["text"].gather_every(width, offset=width - 1)
    return cells["value"].to_numpy().reshape(-1, width), bool((last_fields == "").all())


def _chunks_of_lines(text: bytes) -> Iterator[pl.DataFrame]:
    """Yield tables of `line` (counted from 1) and `text`: at least one, though it be empty."""
    text = text.removeprefix(_BOM)
    line_end = b"\n" if b"\n" in text else b"\r"
    if len(text) > MAX_ROWS:
        check_size(text.count(line_end) + (not text.endswith(line_end)), subject="It")
    start, first_line = 0, 1
    while start <= len(text):
        stop = text.find(line_end, start + _CHUNK_BYTES)
        stop = len(text) if stop < 0 else stop
        lines = text[start:stop].decode(errors="replace").split(line_end.decode())
        yield pl.DataFrame({"text": lines}).with_row_index("line", first_line)
        start, first_line = stop + 1, first_line + len(lines)


def _refuse(table: pl.DataFrame, is_bad: pl.Expr, problem: str) -> None:
    for row in table.filter(is_bad).head(1).iter_rows(named=True):
        token = f"{row['text'][:40]!r} " if "text" in row else ""
        raise XGBoostError(f"In line {row['line']}, {token}{problem}.")
