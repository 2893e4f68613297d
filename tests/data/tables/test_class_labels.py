import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from lumenboost._data.tables.fields import classes_from_json, classes_to_json, encode_labels
from lumenboost.core import XGBoostError


@pytest.mark.parametrize(
    "y",
    [
        ["top", "low", "top"],
        np.array(["é", "b", "é"]),
        np.array([b"\xff", b"a", b"\xff"]),
        np.array([True, False, True]),
        np.array([1, -1, 1], dtype=np.int8),
        np.array([2**63 + 1, 2**63, 2**63 + 1], dtype=np.uint64),
        np.array([[2.0], [0.1], [2.0]], dtype=np.float32),
        np.array(["2025-02-01", "2025-01-01", "2025-02-01"], dtype="M8[D]"),
        pd.Series(["top", "low", "top"]),
        pd.Series([7, 3, 7], dtype="Int16"),
        pd.Series(pd.Categorical(["top", "low", "top"], ["top", "mid", "low"])),
        pl.Series(["top", "low", "top"], dtype=pl.Categorical),
        pl.Series([True, False, True]),
        pa.array(["top", "low", "top"]),
    ],
)
def test_labels_come_back_as_given_even_after_storage(y):
    codes, classes = encode_labels(y)
    assert codes.tolist() == [1, 0, 1]
    assert classes[codes].tolist() == np.ravel(np.asarray(y)).tolist()
    stored = json.loads(json.dumps(classes_to_json(classes)))
    assert_array_equal(classes_from_json(stored), classes, strict=True)


def test_an_evaluation_set_uses_the_training_classes():
    _, classes = encode_labels(["a", "b", "c"])
    assert encode_labels(pd.Series(["c", "a"]), classes)[0].tolist() == [2, 0]
    with pytest.raises(XGBoostError, match="'d' in row 1"):
        encode_labels(["a", "d"], classes)


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (["a", None], "missing.*row 1"),
        (["a", np.nan], "missing.*row 1"),
        (pd.Series([True, None], dtype="boolean"), "missing.*row 1"),
        ([0, np.inf], "infinite in row 1"),
        (["a", 1], "all text, all numbers"),
        (np.eye(2), "one-dimensional"),
    ],
)
def test_bad_labels_are_refused(y, words):
    with pytest.raises(XGBoostError, match=words):
        encode_labels(y)


@pytest.mark.parametrize(
    "stored",
    [
        None,
        {"dtype": "int8"},
        {"dtype": "int8", "values": [300]},
        {"dtype": "U999999999", "values": ["a"]},
        {"dtype": "object", "values": [[1]]},
    ],
)
def test_damaged_classes_are_refused(stored):
    with pytest.raises(XGBoostError, match="damaged"):
        classes_from_json(stored)
