"""JSON text in the form that XGBoost's strict reader accepts, with NumPy arrays as lists."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._model.json_arrays import lift_arrays
from lumenboost._model.limits import MAX_NESTING
from lumenboost._model.number_text import join_numbers

# XGBoost fails on the escapes \b and \f and does not decode \uXXXX, so we escape what JSON must.
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)} | str.maketrans(
    {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
)
# An escaped backslash, or the bare one that XGBoost leaves before a "u", as in C:\users.
_BACKSLASH = re.compile(r"\\\\|\\(?=u(?![0-9a-fA-F]{4}))")
# Below this many bytes the standard parser takes some 30 ms, too little to load a kernel for.
_LARGE_TEXT = 2**20


def encode(document: dict[str, Any]) -> bytes:
    """Encode dicts, lists, strings, integers, floats (as float32) and one-dimensional arrays."""
    parts: list[bytes] = []
    _write(document, parts.append)
    return b"".join(parts)


def _write(value: Any, emit: Callable[[bytes], None]) -> None:
    if isinstance(value, np.ndarray):
        emit(b"[%b]" % join_numbers(value) if len(value) else b"[]")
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
        emit(join_numbers(np.array([value])))
    else:
        emit(b"%d" % value)


def _quoted(text: str) -> bytes:
    return b'"%b"' % text.translate(_ESCAPES).encode(errors="surrogatepass")


_quoted_key = lru_cache(maxsize=128)(_quoted)


def decode(data: bytes) -> Any:
    """Decode one value. Arrays of numbers come back as lists or as NumPy arrays."""
    if len(data) < _LARGE_TEXT:
        return parse(_text_of(data))
    rest, lifted = lift_arrays(data)
    with suppress(XGBoostError):
        return parse(_text_of(rest), lambda word: next(lifted) if word == "NaN" else float(word))
    return parse(_text_of(data))  # so that the error gives a position in the whole text


def _text_of(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig", "surrogatepass")
    except UnicodeDecodeError as error:
        raise XGBoostError(f"the text at byte {error.start:,} is not UTF-8") from None
    return _BACKSLASH.sub(r"\\\\", text) if "\\u" in text else text


def parse(text: str, parse_constant: Callable[[str], Any] = float) -> Any:
    """Do as `json.loads` does, within the nesting limit and with errors that name the fault."""
    _check_nesting(text)
    try:
        return json.loads(text, strict=False, parse_constant=parse_constant)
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
