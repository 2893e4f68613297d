"""JSON text in the form that XGBoost's strict reader accepts, with NumPy arrays as lists.

A model is nearly all arrays of numbers, and a Python object for each number would be most of the
cost. So orjson prints the arrays, and NumPy parses them while the standard parser takes the rest:

    {"a":[1,2],"b":"[3]","c":[5E-1]}   ->   {"a":NaN,"b":"[3]","c":NaN}   and   [1, 2], [0.5]
"""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise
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
# A run of strings and what lies between them; then NaN, or what begins as an array of numbers. With
# the closing marks optional, no text is searched twice.
_TOKEN = re.compile(
    rb'((?:[^"\[N]+|"[^"\\]*(?:\\.[^"\\]*)*"?){0,64})(NaN|\[\s*[-\d][^\]]*\]?)?', re.DOTALL
)
# Makes arrays one line of numbers, with "?" for any byte that has no place there.
_ONE_LINE = bytes(
    byte if byte in b"0123456789+-.,eE" else ord(" " if byte in b" \t\r\n" else "?")
    for byte in range(256)
)
_POINT, _E, _SMALL_E = b".Ee"
_BYTES_PER_BATCH = 2**17  # enough to hide the cost of a call, and few enough to stay in cache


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
    """A float gets its shortest digits, and the point or exponent without which XGBoost fails."""
    import orjson  # reading needs only NumPy

    values = np.ascontiguousarray(values, np.float32 if values.dtype.kind == "f" else None)
    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" in text:
        words = (json.dumps(value).encode() for value in values[~np.isfinite(values)].tolist())
        text = text.replace(b"null", b"%b") % tuple(words)
    # The one float32 whose shortest digits, read as a float64 first, round to its neighbour.
    return text.replace(b"7.038531e-26", b"7.0385307e-26") if b"e" in text else text


def _quoted(text: str) -> bytes:
    return b'"%b"' % text.translate(_ESCAPES).encode(errors="surrogatepass")


_quoted_key = lru_cache(maxsize=128)(_quoted)


def decode(data: bytes) -> Any:
    """Decode one value. Arrays of numbers come back as lists, or as int64 or float32 arrays."""
    with suppress(ValueError, XGBoostError):
        rest, lifted = _lift_arrays(data)
        values = iter(lifted)
        return parse(_text_of(rest), lambda word: next(values) if word == "NaN" else float(word))
    return parse(_text_of(data))  # so that an error gives a position in the whole text


def _lift_arrays(data: bytes) -> tuple[bytes, list[Any]]:
    """Return the text with NaN for each array of numbers, and what each NaN in it stands for."""
    lifted: list[Any] = []
    batches: dict[type, dict[int, bytes]] = {np.int64: {}, np.float32: {}}  # texts by their place
    parsed_until = 0

    def lift(match: re.Match[bytes]) -> bytes:
        before, text = match.groups()
        if text is None:
            return before
        lifted.append(math.nan)
        if text != b"NaN":
            is_float = _POINT in text or _E in text or _SMALL_E in text
            batches[np.float32 if is_float else np.int64][len(lifted) - 1] = text
        if match.end() - parsed_until > _BYTES_PER_BATCH:
            parse_batches(match.end())
        return before + b"NaN"

    def parse_batches(end: int) -> None:
        nonlocal parsed_until
        parsed_until = end
        for dtype, batch in batches.items():
            arrays = _parse_arrays([*batch.values()], dtype) if batch else []
            for place, array in zip(batch, arrays, strict=True):
                lifted[place] = array
            batch.clear()

    rest = _TOKEN.sub(lift, data)
    parse_batches(len(data))
    return rest, lifted


def _parse_arrays(texts: list[bytes], dtype: type) -> list[Any]:
    """Raise ValueError unless each text is a flat array in valid JSON."""
    line = b",".join([text[1:-1] for text in texts]).translate(_ONE_LINE)
    if b"?" not in line and texts[-1].endswith(b"]") and _has_json_forms(line, dtype):
        numbers: NDArray[Any] = np.loadtxt([line], dtype, delimiter=",", ndmin=1)
        ends = accumulate([text.count(b",") + 1 for text in texts], initial=0)
        return [numbers[start:end] for start, end in pairwise(ends)]
    if any(mark in text[1:] for text in texts for mark in b'"[{'):
        raise ValueError("not a flat array")
    return [json.loads(text.decode()) for text in texts]  # as for NaN and Infinity


def _has_json_forms(line: bytes, dtype: type) -> bool:
    """Look for what NumPy takes and JSON does not: +1, .5, 5. and 05; and for huge integers."""
    codes = np.frombuffer(b",,%b,," % line, np.uint8)
    is_digit, is_gap = codes - np.uint8(ord("0")) < 10, (codes == ord(",")) | (codes == ord(" "))
    here, before = codes[2:-1], codes[1:-2]
    is_first = is_gap[1:-2] | (is_gap[:-3] & (before == ord("-")))
    cannot_lead = (here == ord("+")) | (here == ord(".")) | ((here == ord("0")) & is_digit[3:])
    is_odd = (is_first & cannot_lead) | ((here == ord(".")) & ~is_digit[3:])
    # NumPy before 2.3 takes an integer that overflows for some other one.
    return not (is_odd.any() or (dtype is np.int64 and b"\1" * 19 in is_digit.tobytes()))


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
