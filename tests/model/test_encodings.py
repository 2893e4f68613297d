import json

import numpy as np
import pytest

from lumenboost import _errors
from lumenboost._model import json_text, ubjson
from lumenboost._model.json_arrays import lift_arrays
from lumenboost._model.number_text import join_numbers

ODD_TEXT = 'q"\\ \\u0041 \\\\u \n\r\t\b\f\0\x7f / é 温 🌲 \ud800 [{'


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def awkward_floats():
    bits = np.random.default_rng(0).integers(0, 2**32, 100_000, dtype=np.uint32)
    round_ones = np.float32([*2.0 ** np.arange(-149, 128), *10.0 ** np.arange(-45, 39)])
    neighbours = [np.nextafter(round_ones, np.float32(way)) for way in (0, np.inf)]
    limits = np.float32([0, -0.0, np.finfo(np.float32).max, 7.038531e-26])
    values = np.concatenate([bits.view(np.float32), round_ones, *neighbours, limits])
    return values[np.isfinite(values)]


def test_every_float_comes_back_bit_for_bit_from_either_parser():
    values = awkward_floats()
    text = b"[%b]" % join_numbers(values)
    for parsed in json.loads(text), next(lift_arrays(text)[1]):
        np.testing.assert_array_equal(np.float32(parsed).view(np.uint32), values.view(np.uint32))


def test_floats_have_the_shortest_digits_in_xgboosts_form():
    values = np.float32([0, -0.0, 0.1, -250, 1.5e-7, 1e-45, 3.4028235e38, np.inf, -np.inf, np.nan])
    wanted = b"0E0,-0E0,1E-1,-2.5E2,1.5E-7,1E-45,3.4028235E38,Infinity,-Infinity,NaN"
    assert join_numbers(values) == wanted
    values = np.random.default_rng(1).normal(size=2000).astype(np.float32)
    assert json.loads(b"[%b]" % join_numbers(values)) == [float(str(each)) for each in values]


def test_integers_are_written_in_full():
    values = [0, 9, 10, -1, 2**31 - 1, 2**63 - 1, -(2**63)]
    assert join_numbers(np.array(values)).decode() == ",".join(map(str, values))


@pytest.mark.parametrize("encoding", [json_text, ubjson])
def test_a_document_comes_back_as_it_was(encoding):
    document = {
        ODD_TEXT: ODD_TEXT,
        "integers": [0, -1, 127, 128, -129, 2**15, 2**31, -(2**40)],
        "nested": {"empty": {}, "none": [], "floats": [0.5, -2.0]},
        "arrays": [np.arange(3, dtype=dtype) for dtype in ("i1", "u1", "i2", "i4", "i8", "f4")],
    }
    assert plain(encoding.decode(encoding.encode(document))) == plain(document)


def test_our_json_is_standard_json():
    text = json_text.encode({"name": ODD_TEXT}).decode(errors="surrogatepass")
    assert json.loads(text, strict=True) == {"name": ODD_TEXT}


def test_a_backslash_that_xgboost_left_unescaped_is_kept():
    assert json_text.decode(rb'{"path":"C:\users\\u"}') == {"path": r"C:\users\u"}


def test_ubjson_from_a_general_encoder_is_read():
    data = b"{#U\x02" + b"U\x01a[TFZCxD?\xe0\0\0\0\0\0\0]" + b"i\x01b[$I#i\x01\x01\x00"
    assert plain(ubjson.decode(data)) == {"a": [True, False, None, "x", 0.5], "b": [256]}


def outcome(data):
    try:
        return json.dumps(as_floats(plain(json_text.decode(data))))
    except _errors.XGBoostError as error:
        return str(error)


def as_floats(value):
    """A lifted array has one type for all its numbers, and is exact to far below a float32."""
    if isinstance(value, list):
        return [as_floats(item) for item in value]
    return f"{value + 0.0:.12g}" if type(value) in (int, float) else value


def test_lifting_arrays_changes_no_result_and_no_error(monkeypatch):
    pieces = [
        *'[[]],,,"\\ \n-+.eE0N',
        "1",
        "25",
        "1E-3",
        "0.5",
        "NaN",
        "-Infinity",
        "[1,2]",
        "1e70",
    ]
    pieces += ["9" * 16, '"[1]"', '"\\""', '"NaN"', "[]", "[0]"]
    rng = np.random.default_rng(2)
    texts = [f"[{''.join(rng.choice(pieces, rng.integers(6)))}]".encode() for _ in range(3000)]
    wanted = [outcome(text) for text in texts]
    assert sum(result.startswith("[") for result in wanted) > 500
    monkeypatch.setattr(json_text, "_LARGE_TEXT", 0)
    assert [outcome(text) for text in texts] == wanted
