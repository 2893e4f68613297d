"""Read a matrix from a path: a saved matrix, or `path?format=libsvm` or `path?format=csv`."""

import math
from collections.abc import Sized
from dataclasses import replace
from urllib.parse import unquote

from lumenboost._data.build import Reading, build_dataset
from lumenboost._data.dataset import Dataset
from lumenboost._data.dense import snapshot
from lumenboost._data.features import DenseFeatures
from lumenboost._data.fields import with_fields
from lumenboost._data.matrix_file import MAGIC, matrix_from_bytes
from lumenboost._errors import XGBoostError, did_you_mean, warn
from lumenboost._paths import accessing

_OPTIONS = {"libsvm": ("indexing_mode",), "csv": ("label_column", "weight_column", "delimiter")}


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
    path, mark, query = uri.removeprefix("file://").rpartition("?")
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
    if not content.startswith(MAGIC):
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
    if aligned is not dataset and isinstance(aligned.features, DenseFeatures):
        aligned.features = snapshot(aligned.features, reading.n_threads)
    return aligned


def _read_text(content: bytes, options: dict[str, str], reading: Reading) -> Dataset:
    from lumenboost._data.text_files import parse_csv, parse_libsvm

    if options["format"] == "csv":
        places = {name: _integer(options, f"{name}_column", -1) for name in ("label", "weight")}
        columns = {name: place for name, place in places.items() if place >= 0}
        delimiter = options.get("delimiter") or ","
        (data, fields), open_ended = parse_csv(content, delimiter, columns, _stated_width(reading))
    else:
        data, fields = parse_libsvm(content, _integer(options, "indexing_mode", 0))
        open_ended = True
        if reading.reference is not None and data.shape[1] < reading.reference.n_features:
            data.resize(data.shape[0], reading.reference.n_features)
    dataset = build_dataset(data, reading, copy=True)
    dataset.provenance = replace(dataset.provenance, open_ended=open_ended)
    dataset.targets = with_fields(dataset.given, fields, dataset.schema.n_features)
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
