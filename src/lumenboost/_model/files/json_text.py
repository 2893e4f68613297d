"""JSON text as XGBoost writes it, which is the form that its strict reader accepts."""

import json
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lumenboost._errors import XGBoostError
from lumenboost._model.files.section import MAX_NESTING

# XGBoost fails on the escapes \b and \f and does not decode \uXXXX, so we escape what JSON must.
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)} | str.maketrans(
    {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
)
# An escaped backslash, or the bare one that XGBoost leaves before a "u", as in C:\users.
_BACKSLASH = re.compile(r"\\\\|\\(?=u(?![0-9a-fA-F]{4}))")
_JOIN_PAIRS = bytes.maketrans(b", ", b"E,")


def encode(document: dict[str, Any]) -> bytes:
    """Encode dicts, lists, strings, integers, floats (as float32) and one-dimensional arrays."""
    parts: list[bytes] = []
    _write(document, parts.append)
    return b"".join(parts)


def _write(value: Any, emit: Callable[[bytes], None]) -> None:
    if isinstance(value, np.ndarray):
        emit(_array_text(value))
    elif isinstance(value, str):
        emit(_quoted(value))
    elif isinstance(value, dict):
        emit(b"{")
        for position, key in enumerate(sorted(value)):
            emit((b",%b:" if position else b"%b:") % _quoted_key(key))
            _write(value[key], emit)
        emit(b"}")
    elif isinstance(value, list):
        emit(b"[")
        for position, item in enumerate(value):
            if position:
                emit(b",")
            _write(item, emit)
        emit(b"]")
    elif isinstance(value, float):
        emit(_array_text(np.array([value]))[1:-1])
    else:
        emit(b"%d" % value)


def _array_text(values: NDArray[Any]) -> bytes:
    """A float is written as 2.5E-1. orjson finds its fewest digits, and prints its two parts."""
    import orjson  # reading needs only NumPy

    dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)
    if values.dtype.kind != "f" or not len(values):
        return dumps(np.ascontiguousarray(values))
    values = np.ascontiguousarray(values, np.float32)
    is_finite = np.isfinite(values)
    # The one float32 whose fewest digits, read as a float64 first, round to its neighbour.
    text = dumps(np.where(is_finite, values, 0)).replace(b"7.038531e-26", b"7.0385307e-26")
    decimals = np.array(orjson.loads(text))
    exponents = np.floor(np.log10(np.abs(decimals) + (decimals == 0)) + 1e-12)
    mantissas = np.where(is_finite, np.round(decimals / 10.0**exponents, 8), np.nan)
    pairs = dumps(np.column_stack([mantissas, exponents]))  # [[2.5,-1.0],[3.0,2.0]]
    text = pairs.replace(b".0],[", b" ").replace(b".0,", b",").translate(_JOIN_PAIRS)[2:-4]
    words = (json.dumps(value).encode() for value in values[~is_finite].tolist())
    return b"[%b]" % (text.replace(b"nullE0", b"%b") % tuple(words) if b"n" in text else text)


def _quoted(text: str) -> bytes:
    return b'"%b"' % text.translate(_ESCAPES).encode(errors="surrogatepass")


_quoted_key = lru_cache(maxsize=128)(_quoted)


def decode(data: bytes) -> Any:
    """Decode one value. A tree's lists of numbers come back as arrays, and others as lists."""
    return parse(_text_of(data), _with_arrays)


def _with_arrays(fields: dict[str, Any]) -> dict[str, Any]:
    """Done as each tree is read, so that the whole model is never held as Python numbers."""
    if "left_children" in fields:
        for key, items in fields.items():
            if type(items) is list and items and {*map(type, items)} <= {int, float}:
                fields[key] = np.array(items)
    return fields


def _text_of(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig", "surrogatepass")
    except UnicodeDecodeError as error:
        raise XGBoostError(f"the text at byte {error.start:,} is not UTF-8") from None
    return _BACKSLASH.sub(r"\\\\", text) if "\\u" in text else text


def parse(text: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Do as `json.loads` does, within the nesting limit and with errors that name the fault."""
    _check_nesting(text)
    try:
        return json.loads(text, strict=False, object_hook=object_hook)
    except json.JSONDecodeError as error:
        if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
            raise XGBoostError(f"it is cut short after {len(text):,} characters") from None
        raise XGBoostError(f"it is cut short or is not valid JSON ({error})") from None
    except ValueError:
        raise XGBoostError("it holds a number of thousands of digits") from None


_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


def _check_nesting(text: str) -> None:
    """The standard parser recurses, and a thread's stack can end before Python's limit does."""
    data = text.encode(errors="surrogatepass")
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(data.translate(None, _NOT_STRUCTURE), np.uint8)
    in_string = np.logical_xor.accumulate(marks == ord('"'))
    # Steps are of one, so the depth passes the limit long before it could wrap around.
    depths = np.cumsum(_DEPTH_CHANGE[marks] * ~in_string, dtype=np.int8)
    if depths.max(initial=0) > MAX_NESTING:
        raise XGBoostError(f"it is nested more than {MAX_NESTING} levels deep")
