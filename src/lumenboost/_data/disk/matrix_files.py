"""Read a matrix from a path: a saved matrix, or `path?format=libsvm` or `path?format=csv`.

The file that `DMatrix.save_binary` writes, which is also how a DMatrix is pickled:

    magic | version | header size | header (JSON) | arrays | CRC-32 of all that comes before
      8        8           8                                     4 bytes

Everything is little-endian. The header lists the arrays in order; it and each of them is padded
to a multiple of 8 bytes. Reading runs no code, and repeats every check made on a user's data.
"""

import json
import math
import os
import re
import struct
import zlib
from collections.abc import Iterator, Sized
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import numpy as np

from lumenboost._data.dataset import Dataset, Provenance, Reading, build_dataset
from lumenboost._data.tables.checks import first_bad_code, inspect_features
from lumenboost._data.tables.columns import Numbers, object_array
from lumenboost._data.tables.features import (
    ArrayFeatures,
    Features,
    SparseFeatures,
    compress,
    dense_rows,
    from_scipy,
    snapshot,
)
from lumenboost._data.tables.fields import FIELDS, FLOAT_FIELDS
from lumenboost._data.tables.schema import MAX_COLUMNS, Schema, check_size
from lumenboost._data.tables.times import Times, in_plain_unit
from lumenboost._errors import XGBoostError, did_you_mean, warn
from lumenboost._paths import accessing
from lumenboost._runtime.files import atomic_writer

_OPTIONS = {"libsvm": ("indexing_mode",), "csv": ("label_column", "weight_column", "delimiter")}
_SCHEME = re.compile("^file://(/(?=[A-Za-z]:))?")  # Windows' C:/data is file:///C:/data

_MAGIC = b"LUMENMAT"
_VERSION = 1
_PREAMBLE = struct.Struct("<8sQQ")
_CHECKSUM = struct.Struct("<I")
_TIME_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
_DTYPES = {
    *("|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"),
    *(f"<{kind}8[{unit}]" for kind in "mM" for unit in _TIME_UNITS),
}

_Arrays = dict[str, np.ndarray]


def read_uri(uri: str, reading: Reading) -> Dataset:
    path, options = _split_uri(uri)
    with accessing(path, "read the data from") as source:
        content = source.read_bytes()
    try:
        if options:
            return _read_text(content, options, reading)
        return _read_saved(content, reading)
    except XGBoostError as error:
        raise XGBoostError(f"Cannot read {path}. {error}") from None


def _split_uri(uri: str) -> tuple[str, dict[str, str]]:
    path, mark, query = _SCHEME.sub("", uri).rpartition("?")
    if not mark or "=" not in query:
        return path + mark + query, {}
    if "#" in query:
        raise XGBoostError(f"A cache file after '#' is not supported, in {uri!r}. Use a DataIter.")
    pairs = (option.partition("=") for option in query.split("&"))
    options = {name: unquote(value) for name, _, value in pairs}
    if (form := options.get("format")) not in _OPTIONS:
        raise XGBoostError(f"{uri!r} needs format=libsvm or format=csv after the '?'.")
    for name in options.keys() - {"format", *_OPTIONS[form]}:
        hint = did_you_mean(name, _OPTIONS[form])
        raise XGBoostError(f"format={form} has no option {name!r}.{hint}")
    return path, options


def _read_saved(content: bytes, reading: Reading) -> Dataset:
    if not content.startswith(_MAGIC):
        raise XGBoostError(
            "It was not written by lumenboost's save_binary. For a text file, add ?format=libsvm "
            "or ?format=csv to the path."
        )
    dataset = matrix_from_bytes(content, reading.n_threads)
    if not math.isnan(reading.missing) and reading.missing != dataset.missing:
        warn("missing has no effect on a saved matrix, whose missing cells are settled.")
    if reading.names is not None:
        dataset.set_schema(dataset.schema.with_names(reading.names))
    if reading.types is not None:
        dataset.set_schema(dataset.schema.with_types(reading.types))
    if reading.reference is None:
        return dataset
    aligned = dataset.aligned_with(reading.reference, validate=dataset.schema.names is not None)
    if aligned is not dataset:
        aligned.features = snapshot(aligned.features, reading.n_threads)
    return aligned


def _read_text(content: bytes, options: dict[str, str], reading: Reading) -> Dataset:
    from lumenboost._data.disk.text_files import numbered_lines, open_text, parse_csv, parse_libsvm

    if options["format"] == "csv":
        places = {name: _integer(options, f"{name}_column", -1) for name in ("label", "weight")}
        columns = {name: place for name, place in places.items() if place >= 0}
        delimiter = options.get("delimiter") or ","
        data, fields, open_ended = parse_csv(content, delimiter, columns, _stated_width(reading))
    else:
        data, fields, _ = parse_libsvm(
            numbered_lines(open_text(content)), _integer(options, "indexing_mode", 0)
        )
        open_ended = True
        if reading.reference is not None and data.shape[1] < reading.reference.n_features:
            data.resize(data.shape[0], reading.reference.n_features)
    dataset = build_dataset(data, reading, copy=True)
    dataset.provenance = replace(dataset.provenance, open_ended=open_ended)
    dataset.set_fields(fields)
    return dataset


def _stated_width(reading: Reading) -> int | None:
    for labels in (reading.names, reading.types):
        if isinstance(labels, Sized) and not isinstance(labels, str):
            return len(labels)
    return None if reading.reference is None else reading.reference.n_features


def _integer(options: dict[str, str], name: str, default: int) -> int:
    try:
        return int(options.get(name, default))
    except ValueError:
        raise XGBoostError(f"{name} must be an integer, not {options[name]!r}.") from None


def save_matrix(dataset: Dataset, path: str | os.PathLike[str]) -> None:
    with accessing(path, "save the matrix to") as target, atomic_writer(target) as stream:
        stream.writelines(_serialized(dataset))


def matrix_to_bytes(dataset: Dataset) -> bytes:
    return b"".join(_serialized(dataset))


def _serialized(dataset: Dataset) -> Iterator[Any]:
    schema, provenance = dataset.schema, dataset.provenance
    arrays = {name: _storable(array) for name, array in _arrays_of(dataset)}
    header = {
        "shape": [dataset.n_rows, schema.n_features],
        "missing": repr(dataset.missing),
        "names": schema.names,
        "types": schema.types,
        "categories": {
            index: {"dtype": values.dtype.name, "values": values.tolist()}
            for index, values in enumerate(schema.categories)
            if values is not None
        },
        "extras": schema.extras(),
        "inferred": sorted(provenance.inferred),
        "typed": provenance.typed,
        "open_ended": provenance.open_ended,
        "arrays": [[name, array.dtype.str, array.shape] for name, array in arrays.items()],
    }
    text = json.dumps(header).encode()
    contents = (array.reshape(-1).view(np.uint8).data for array in arrays.values())
    pieces: list[bytes | memoryview] = [
        _PREAMBLE.pack(_MAGIC, _VERSION, len(text)),
        text,
        *contents,
    ]
    checksum = 0
    for piece in pieces:
        padding = bytes(-len(piece) % 8)
        checksum = zlib.crc32(padding, zlib.crc32(piece, checksum))
        yield from (piece, padding)
    yield _CHECKSUM.pack(checksum)


def _arrays_of(dataset: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    features, targets = dataset.features, dataset.given
    if isinstance(features, SparseFeatures):
        yield from compress(features)._asdict().items()
    else:
        table = dense_rows(features)
        yield ("by_row", table) if table.flags.c_contiguous else ("by_column", table.T)
    for name, attribute in FLOAT_FIELDS.items():
        if (values := getattr(targets, attribute)) is not None:
            yield name, values.T
    if targets.group_starts is not None:
        sizes = np.diff(targets.group_starts)
        ids = (
            None if targets.group_rows is None else targets.spread_over_rows(np.arange(len(sizes)))
        )
        yield ("group", sizes) if ids is None else ("qid", ids)
    for index, column in dataset.provenance.exact.items():
        yield f"exact {index}", column.values


def _storable(array: np.ndarray) -> np.ndarray:
    dtype = array.dtype.newbyteorder("<")
    if dtype.str not in _DTYPES:  # long doubles, and odd units of time
        array = array.astype(np.float64) if dtype.kind == "f" else in_plain_unit(array)
        dtype = array.dtype.newbyteorder("<")
    return np.ascontiguousarray(array, dtype=dtype)


def matrix_from_bytes(content: bytes, n_threads: int) -> Dataset:
    if len(content) < _PREAMBLE.size + _CHECKSUM.size or not content.startswith(_MAGIC):
        raise XGBoostError("The saved matrix is damaged: it is cut short.")
    _, version, header_size = _PREAMBLE.unpack_from(content)
    if version > _VERSION:
        raise XGBoostError(
            f"The saved matrix has format {version}, which needs a newer lumenboost."
        )
    body = memoryview(content)[: -_CHECKSUM.size]
    if (zlib.crc32(body),) != _CHECKSUM.unpack_from(content, len(body)):
        raise XGBoostError("The saved matrix is damaged or cut short: its checksum is wrong.")
    try:
        header_end = _PREAMBLE.size + header_size
        header = json.loads(content[_PREAMBLE.size : header_end])
        arrays = _read_arrays(header["arrays"], body[header_end + -header_end % 8 :])
        return _assemble(header, arrays, n_threads)
    except XGBoostError as error:
        raise XGBoostError(f"The saved matrix is damaged. {error}") from None
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
        raise XGBoostError("The saved matrix is damaged: its header makes no sense.") from None


def _read_arrays(listing: list, room: memoryview) -> _Arrays:
    arrays = {}
    for name, dtype, shape in listing:
        _expect(dtype in _DTYPES and len(shape) <= 2 and all(map(_is_count, shape)), "array type")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        _expect(size <= len(room), "array size")
        arrays[name] = np.frombuffer(room[:size], dtype=dtype).reshape(shape)
        room = room[size + -size % 8 :]
    _expect(len(room) == 0, "length")
    return arrays


def _assemble(header: dict[str, Any], arrays: _Arrays, n_threads: int) -> Dataset:
    n_rows, n_columns = header["shape"]
    _expect(_is_count(n_rows) and _is_count(n_columns) and n_columns <= MAX_COLUMNS, "shape")
    check_size(n_rows, subject="It")
    features = _read_features(arrays, n_rows, n_columns, n_threads)
    categories: list[np.ndarray | None] = [None] * n_columns if header["categories"] else []
    for key, stored in header["categories"].items():
        _expect(key.isdecimal(), "category list")
        categories[int(key)] = _read_categories(stored)
    schema = Schema.from_stored(
        n_columns, header["names"], header["types"], categories, header["extras"]
    )
    list(inspect_features(features, schema))
    dataset = Reading(float(header["missing"]), n_threads).dataset(features, schema, Provenance())
    dataset.set_fields({name: arrays[name] for name in FIELDS if name in arrays})
    dataset.provenance = Provenance(
        dict(_read_exact_columns(dataset, arrays)),
        frozenset(header["inferred"]),
        bool(header["typed"]),
        bool(header["open_ended"]),
    )
    for index, values in enumerate(categories):
        if values is not None and dataset.provenance.typed:
            _expect(first_bad_code(dataset.column(index), len(values)) is None, "category code")
    return dataset


def _read_features(arrays: _Arrays, n_rows: int, n_columns: int, n_threads: int) -> Features:
    if "row_starts" in arrays:
        from scipy.sparse import csr_matrix

        parts = arrays["values"], arrays["columns"], arrays["row_starts"]
        _expect([part.dtype.str for part in parts] == ["<f4", "<i4", "<i8"], "sparse matrix")
        return from_scipy(csr_matrix(parts, shape=(n_rows, n_columns)), math.nan, copy=True)
    array = arrays["by_row"] if "by_row" in arrays else arrays["by_column"].T
    _expect(array.shape == (n_rows, n_columns) and array.dtype.str == "<f4", "shape")
    return ArrayFeatures(array, n_threads=n_threads)


def _read_categories(stored: dict[str, Any]) -> np.ndarray:
    dtype, values = stored["dtype"], stored["values"]
    is_text = dtype == "object"
    _expect(is_text or dtype.removeprefix("u") in ("int8", "int16", "int32", "int64"), "category")
    _expect(all(type(value) is (str if is_text else int) for value in values), "category")
    return object_array(values) if is_text else np.array(values, dtype=dtype)


def _read_exact_columns(dataset: Dataset, arrays: _Arrays) -> Iterator[tuple[int, Numbers | Times]]:
    for name, values in arrays.items():
        if name.startswith("exact "):
            index = int(name.removeprefix("exact "))
            clock = dataset.schema.clocks.get(index)
            _expect(0 <= index < dataset.schema.n_features, "column number")
            _expect(values.shape == (dataset.n_rows,), "column length")
            _expect((values.dtype.kind in "mM") == (clock is not None), "column type")
            absent = np.isnan(dataset.column(index))
            if clock is None:
                yield index, Numbers(values, absent)
            else:
                yield index, Times(values, clock.kind, clock.zone, clock.period)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**48


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise XGBoostError(f"It holds an impossible {what}.")
