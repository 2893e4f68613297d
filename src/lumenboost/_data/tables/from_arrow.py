"""Read a PyArrow Table or RecordBatch, or an Arrow stream."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa

from lumenboost._data.tables.columns import (
    FEW_ROWS,
    Column,
    Frame,
    Levels,
    Numbers,
    UnsupportedColumn,
    column_from_levels,
    column_from_objects,
    object_array,
    unique_names,
)
from lumenboost._data.tables.times import Times


def read_frame(data: Any) -> Frame:
    if isinstance(data, pa.RecordBatchReader):
        data = data.read_all()
    elif isinstance(data, pa.Array | pa.ChunkedArray):
        data = pa.table({"0": data})
    names = unique_names(data.schema.names)
    block = _one_row_of_numbers(data) if data.num_rows == 1 and len(names) > 1 else None
    return Frame(data.num_rows, len(names), names, lambda i: read_column(data.column(i)), block)


def read_stream(data: Any) -> Frame:
    """A table comes as a stream of structs; any other stream is a single column."""
    if not hasattr(pa.ChunkedArray, "__arrow_c_stream__"):  # before PyArrow 16, only tables stream
        return read_frame(pa.table(data))
    chunks = pa.chunked_array(data)
    if not pa.types.is_struct(chunks.type):
        return read_frame(chunks)
    return read_frame(pa.table(chunks.flatten(), names=[field.name for field in chunks.type]))


def _one_row_of_numbers(data: Any) -> np.ndarray | None:
    """Fetch the row in one call, several times faster than column by column."""
    batch = max(data.to_batches(), key=len) if isinstance(data, pa.Table) else data
    try:
        return batch.to_tensor(null_to_nan=True).to_numpy()
    except (pa.ArrowTypeError, pa.ArrowNotImplementedError, AttributeError):  # new in PyArrow 16
        return None


def read_column(array: Any) -> Column:
    if pa.types.is_dictionary(array.type):
        chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
        return _read_dictionary(chunks or [array.combine_chunks()])
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind, types = array.type, pa.types
    if types.is_floating(kind):
        return Numbers(_to_numpy(array))
    if types.is_integer(kind) or types.is_boolean(kind):
        if not array.null_count:
            return Numbers(_to_numpy(array))
        filled = array.fill_null(False if types.is_boolean(kind) else 0)
        return Numbers(_to_numpy(filled), _to_numpy(array.is_null()))
    if types.is_decimal(kind):
        if kind.scale == 0:  # often a key, which float64 might merge unnoticed
            with contextlib.suppress(pa.ArrowInvalid):
                return read_column(array.cast(pa.int64()))
        return Numbers(_to_numpy(array.cast(pa.float64())))
    if types.is_date(kind):
        return Times(_to_numpy(array), "date")
    if types.is_timestamp(kind):
        return Times(_to_numpy(array), "datetime", kind.tz or "")
    if types.is_duration(kind):
        return Times(_to_numpy(array), "duration")
    if types.is_time(kind):
        nanoseconds = array.cast(pa.time64("ns")).cast(pa.int64())
        return Times(_to_numpy(nanoseconds.cast(pa.duration("ns"))), "time")
    if types.is_nested(kind):
        raise UnsupportedColumn(str(kind))
    if len(array) > FEW_ROWS and str(kind) in ("string", "large_string", "string_view"):
        encoded = array.dictionary_encode()
        return column_from_levels(_codes_of(encoded), encoded.dictionary.to_pylist())
    return column_from_objects(array.to_pylist())


def _read_dictionary(chunks: list[Any]) -> Levels:
    """Arrow's own merging keeps the type of the codes, however narrow, and refuses a null level."""
    first = chunks[0].dictionary
    if pa.types.is_nested(first.type):
        raise UnsupportedColumn(str(chunks[0].type))
    codes = [_codes_of(chunk) for chunk in chunks]
    if first.null_count or not all(chunk.dictionary.equals(first) for chunk in chunks[1:]):
        dictionaries = [chunk.dictionary for chunk in chunks]
        united = pa.concat_arrays(dictionaries).dictionary_encode()
        tables = np.split(
            _codes_of(united), np.cumsum([len(own) for own in dictionaries[:-1]], dtype=int)
        )
        codes = [np.append(table, -1)[own] for table, own in zip(tables, codes, strict=True)]
        first = united.dictionary
    joined = (
        codes[0] if len(codes) == 1 else np.concatenate(codes, dtype=np.int32, casting="unsafe")
    )
    return Levels(joined, _levels_of(first), declared=True)


def _to_numpy(array: Any) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def _levels_of(dictionary: Any) -> np.ndarray:
    if pa.types.is_integer(dictionary.type):
        return _to_numpy(dictionary)
    try:
        return object_array(dictionary.to_pylist())
    except (OverflowError, ValueError):  # times too far or too fine for Python's own types
        return object_array(list(read_column(dictionary)[0]))


def _codes_of(array: Any) -> np.ndarray:
    indices = array.indices
    return _to_numpy(indices.cast(pa.int64()).fill_null(-1) if indices.null_count else indices)
