"""The file that `DMatrix.save_binary` writes, which is also how a DMatrix is pickled.

    magic | version | header size | header (JSON) | arrays | CRC-32 of all that comes before
      8        8           8                                     4 bytes

Everything is little-endian. The header lists the arrays in order; it and each of them is padded
to a multiple of 8 bytes. Reading runs no code, and repeats every check made on a user's data.
"""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from lumenboost._data.checks import first_bad_code, inspect_features
from lumenboost._data.columns import Numbers, Times, object_array
from lumenboost._data.dataset import Dataset, Provenance
from lumenboost._data.dense import ArrayFeatures
from lumenboost._data.features import Features, SparseFeatures
from lumenboost._data.fields import FIELDS, FLOAT_FIELDS, with_fields
from lumenboost._data.limits import MAX_COLUMNS, check_size
from lumenboost._data.schema import Schema
from lumenboost._data.sparse import compress, from_scipy
from lumenboost._data.targets import Targets
from lumenboost._data.ticks import in_plain_unit
from lumenboost._errors import XGBoostError
from lumenboost._paths import accessing
from lumenboost._runtime.files import atomic_writer

MAGIC = b"LUMENMAT"
_VERSION = 1
_PREAMBLE = struct.Struct("<8sQQ")
_CHECKSUM = struct.Struct("<I")
_TIME_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
_DTYPES = {
    *("|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"),
    *(f"<{kind}8[{unit}]" for kind in "mM" for unit in _TIME_UNITS),
}

Arrays = dict[str, np.ndarray]


def save_matrix(dataset: Dataset, path: str | os.PathLike[str]) -> None:
    with accessing(path, "save the matrix to") as target, atomic_writer(target) as stream:
        stream.writelines(_pieces(dataset))


def matrix_to_bytes(dataset: Dataset) -> bytes:
    return b"".join(_pieces(dataset))


def _pieces(dataset: Dataset) -> Iterator[Any]:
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
    pieces: list[bytes | memoryview] = [_PREAMBLE.pack(MAGIC, _VERSION, len(text)), text, *contents]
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
        assert isinstance(features, ArrayFeatures)
        by_column = not features.array.flags.c_contiguous
        yield ("by_column", features.array.T) if by_column else ("by_row", features.array)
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
    if len(content) < _PREAMBLE.size + _CHECKSUM.size or not content.startswith(MAGIC):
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


def _read_arrays(listing: list, room: memoryview) -> Arrays:
    arrays = {}
    for name, dtype, shape in listing:
        _expect(dtype in _DTYPES and len(shape) <= 2 and all(map(_is_count, shape)), "array type")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        _expect(size <= len(room), "array size")
        arrays[name] = np.frombuffer(room[:size], dtype=dtype).reshape(shape)
        room = room[size + -size % 8 :]
    _expect(len(room) == 0, "length")
    return arrays


def _assemble(header: dict[str, Any], arrays: Arrays, n_threads: int) -> Dataset:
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
    fields = {name: arrays[name] for name in FIELDS if name in arrays}
    targets = with_fields(Targets(n_rows), fields, n_columns)
    was_sparse = isinstance(features, SparseFeatures)
    dataset = Dataset(features, schema, targets, float(header["missing"]), was_sparse, n_threads)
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


def _read_features(arrays: Arrays, n_rows: int, n_columns: int, n_threads: int) -> Features:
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


def _read_exact_columns(dataset: Dataset, arrays: Arrays) -> Iterator[tuple[int, Numbers | Times]]:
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
