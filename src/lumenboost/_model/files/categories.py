"""The `cats` object of a model file: the value behind each category code of each feature."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lumenboost._errors import warn
from lumenboost._model.files.section import Section

Categories = tuple[NDArray[Any] | None, ...]

_DTYPE_OF_CODE = dict(enumerate(map(np.dtype, ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]), 9))
_CODE_OF_DTYPE = {dtype: code for code, dtype in _DTYPE_OF_CODE.items()}
# Releases before this one counted a name's length in characters, and kept that many bytes.
_FIRST_TO_COUNT_BYTES = (3, 3)
# XGBoost orders names by their bytes taken as signed.
_TO_SIGNED_ORDER = bytes(byte ^ 0x80 for byte in range(256))


def write_categories(categories: Categories) -> dict[str, Any]:
    if all(values is None for values in categories):
        nothing = np.empty(0, np.int32)
        return {"enc": [], "feature_segments": nothing, "sorted_idx": nothing}
    entries, orders = zip(*map(_write_feature, categories), strict=True)
    return {
        "enc": list(entries),
        "feature_segments": _running_total([len(order) for order in orders]),
        "sorted_idx": np.concatenate(orders, dtype=np.int32, casting="unsafe"),
    }


def _write_feature(values: NDArray[Any] | None) -> tuple[dict[str, Any], NDArray[Any]]:
    """Return a feature's entry, and the order that sorts its values."""
    if values is None:
        nothing = np.empty(0, np.int32)
        return {"offsets": nothing, "values": nothing.astype(np.int8)}, nothing
    if values.dtype in _CODE_OF_DTYPE:
        return {"type": _CODE_OF_DTYPE[values.dtype], "values": values}, np.argsort(values)
    names = [str(value).encode(errors="surrogatepass") for value in values]
    order = sorted(range(len(names)), key=lambda code: names[code].translate(_TO_SIGNED_ORDER))
    offsets = _running_total([len(name) for name in names])
    return {"offsets": offsets, "values": np.frombuffer(b"".join(names), np.int8)}, np.array(order)


def _running_total(sizes: list[int]) -> NDArray[np.int32]:
    return np.cumsum([0, *sizes], dtype=np.int32)


def read_categories(cats: Section, n_features: int, version: Sequence[int]) -> Categories:
    """Return each feature's values, or () if the file has none."""
    entries = cats.children("enc", [])
    if entries and len(entries) != n_features:
        raise cats.fault("enc", f"has {len(entries):,} entries for {n_features:,} features")
    counts_bytes = tuple(version) >= _FIRST_TO_COUNT_BYTES
    categories = tuple(
        _read_integers(entry) if "type" in entry else _read_names(entry, counts_bytes)
        for entry in entries
    )
    if cats.fields:
        _check_index(cats, [0 if values is None else len(values) for values in categories])
    return categories


def _check_index(cats: Section, sizes: list[int]) -> None:
    """We do not use XGBoost's index of the values, but one that does not fit them shows damage."""
    segments = cats.integers("feature_segments", len(sizes) + 1 if sizes else None)
    if len(segments) and not np.array_equal(segments, _running_total(sizes)):
        raise cats.fault("feature_segments", "disagrees with the number of categories in enc")
    order = cats.integers("sorted_idx", sum(sizes))
    if ((order < 0) | (order >= np.repeat(sizes, np.array(sizes, np.intp)))).any():
        raise cats.fault("sorted_idx", "holds a code that its feature does not have")


def _read_integers(entry: Section) -> NDArray[Any]:
    dtype = _DTYPE_OF_CODE.get(entry.count("type"))
    if dtype is None:
        raise entry.fault("type", "is not one of the integer types, 9 to 16")
    stored = entry.integers("values")
    values = stored.astype(dtype)
    # UBJSON holds unsigned values as the bits of signed ones.
    if stored.itemsize != dtype.itemsize and (values != stored).any():
        raise entry.fault("values", f"holds a number that does not fit {dtype}")
    if len(np.unique(values)) != len(values):
        raise entry.fault("values", "lists a category twice")
    return values


def _read_names(entry: Section, counts_bytes: bool) -> NDArray[Any] | None:
    offsets, stored = entry.integers("offsets").tolist(), entry.integers("values")
    if not offsets and not len(stored):
        return None
    if offsets[:1] != [0] or offsets[-1] != len(stored) or offsets != sorted(offsets):
        raise entry.fault("offsets", f"must ascend from 0 to {len(stored):,}, the number of bytes")
    text = stored.astype(np.uint8).tobytes()
    if not counts_bytes and not text.isascii():
        names = _salvage_names(text, offsets, entry.path)
    else:
        try:
            names = [text[a:b].decode(errors="surrogatepass") for a, b in pairwise(offsets)]
        except UnicodeDecodeError:
            raise entry.fault("values", "is not UTF-8 text") from None
    if len(set(names)) != len(names):
        raise entry.fault("values", "lists a category twice")
    return np.array(names, dtype=object)


def _salvage_names(stored: bytes, offsets: list[int], path: str) -> list[str]:
    """Read the offsets as characters. That restores every name but the last few, which are cut."""
    text = stored.decode(errors="ignore")
    names = [text[start:end] for start, end in pairwise(offsets) if end <= len(text)]
    lost = range(len(names), len(offsets) - 1)
    warn(
        f"XGBoost before 3.3 saved non-ASCII category names cut short. In {path}, the last"
        f" {len(lost)} of {len(offsets) - 1} are lost, and those values will count as unseen."
    )
    return names + [f"<lost category {code}>" for code in lost]
