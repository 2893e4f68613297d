import json
from dataclasses import replace

import numpy as np
import pytest

from lumenboost import _errors
from lumenboost._data.tables.schema import Schema
from lumenboost._model import files
from lumenboost._model.files import json_text, ubjson
from lumenboost._model.layout import list_text
from lumenboost._model.model import LinearModel
from tests.support.model_files import model_of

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


def test_every_float_comes_back_bit_for_bit():
    values = awkward_floats()
    text = json_text.encode({"a": values})
    for parsed in json.loads(text), json_text.decode(text):
        np.testing.assert_array_equal(np.float32(parsed["a"]).view("u4"), values.view("u4"))


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_xgboost_reads_every_float_bit_for_bit():
    xgboost = pytest.importorskip("xgboost")
    values = awkward_floats()
    model = model_of(schema=Schema(len(values)))
    model = replace(model, booster=LinearModel(values[:, None], np.zeros(1, np.float32)))
    theirs = xgboost.Booster(model_file=bytearray(files.to_bytes(model, "json")))
    read = files.from_bytes(theirs.save_raw("ubj")).booster.weights
    np.testing.assert_array_equal(read.ravel().view("u4"), values.view("u4"))


def test_floats_have_the_shortest_digits_and_look_like_floats():
    values = np.float32([0, -0.0, 0.1, -250, 1.5e-7, 1e-45, np.inf, -np.inf, np.nan])
    assert json_text.encode(values) == b"[0E0,-0E0,1E-1,-2.5E2,1.5E-7,1E-45,Infinity,-Infinity,NaN]"
    values = awkward_floats()
    values = values[values != np.float32(7.038531e-26)]
    assert json_text.encode(values) == list_text(values).encode()


@pytest.mark.parametrize(
    ("dtype", "values"), [("i8", [0, 2**63 - 1, -(2**63)]), ("u8", [2**64 - 1])]
)
def test_integers_come_back_in_full(dtype, values):
    assert plain(json_text.decode(json_text.encode(np.array(values, dtype)))) == values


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


@pytest.mark.parametrize("count", [-1, 2, 2**40])
def test_a_ubjson_length_is_checked_after_a_key_that_has_been_seen(count):
    data = ubjson.encode([{"a": np.float32([1])}] * 2)
    with pytest.raises(_errors.XGBoostError, match=f"announces {count:,} items"):
        ubjson.decode(data[:-13] + count.to_bytes(8, signed=True) + data[-5:])
