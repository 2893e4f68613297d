import copy
import json
import os
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from lumenboost import DMatrix
from lumenboost._data.disk.matrix_files import matrix_from_bytes, matrix_to_bytes
from lumenboost._data.tables.fields import FLOAT_FIELDS
from lumenboost.core import XGBoostError
from tests.support.matrices import cells_of, schema_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
FRAME = pd.DataFrame(
    {
        "wood": ["oak", None, "é"],
        "zip": pd.Categorical(np.int32([9, 5, 9])),
        "at": np.array([1_750_000_000, "NaT", 1_750_000_001], dtype="M8[s]"),
        "id": pd.array([2**40, None, 3], dtype="Int64"),
    }
)
# The fixtures are these, as format 1 stored them. Never write them again.
EXAMPLES = {
    "frame": lambda: DMatrix(FRAME, np.eye(3)[:, :2], qid=[2, 1, 2], weight=[3, 4], missing=-1),
    "dense": lambda: DMatrix(
        [[1, np.nan], [0, 4]],
        base_margin=[1, 2],
        label_lower_bound=[1, 2],
        label_upper_bound=[1, np.inf],
        feature_weights=[1, 2],
    ),
    "sparse": lambda: DMatrix(sp.eye(3, 5, format="csr"), [1, 2, 3], group=[1, 2]),
}


def assert_same(actual, expected):
    assert_array_equal(cells_of(actual), cells_of(expected))
    for field in FLOAT_FIELDS:
        assert_array_equal(actual.get_float_info(field), expected.get_float_info(field))
    assert_array_equal(actual.get_group(), expected.get_group())
    ours, theirs = actual._dataset, expected._dataset
    assert_array_equal(ours.targets.group_rows, theirs.targets.group_rows)
    assert_array_equal(ours.missing, theirs.missing)
    assert repr(ours.schema) == repr(theirs.schema)
    assert ours.was_sparse == theirs.was_sparse


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_matrix_survives_saving_pickling_and_copying(name, tmp_path):
    matrix = EXAMPLES[name]()
    matrix.save_binary(tmp_path / "saved")
    assert_same(DMatrix(tmp_path / "saved"), matrix)
    assert_same(pickle.loads(pickle.dumps(matrix)), matrix)
    assert_same(copy.deepcopy(matrix), matrix)
    assert b"lumenboost._" not in pickle.dumps(matrix) and b"core._" not in pickle.dumps(matrix)


@pytest.mark.parametrize("name", EXAMPLES)
def test_files_of_format_1_still_open(name):
    assert_same(DMatrix(FIXTURES / f"{name}-1.matrix"), EXAMPLES[name]())


def test_categories_that_release_0_1_pickled_still_open():
    """They are those of FRAME, with the times as a categorical column as well."""
    categories = pickle.loads((FIXTURES / "categories-1.pickle").read_bytes())
    later = FRAME[2:].assign(day=FRAME["at"])
    assert cells_of(DMatrix(later, feature_types=categories)).tolist() == [[1, 1, 0, 3, 1]]


@pytest.mark.parametrize("shape", [(0, 2), (2, 0), (1, 1)])
def test_degenerate_shapes_survive(shape):
    assert pickle.loads(pickle.dumps(DMatrix(np.ones(shape)))).get_data().shape == shape


def test_a_loaded_matrix_is_still_matched_by_value():
    schema = schema_of(FRAME[::-1][:1].assign(wood="é"))
    with pytest.warns(UserWarning, match="'wood' has 'oak'"):
        cells = DMatrix(FIXTURES / "frame-1.matrix")._dataset.features_for(schema).rows(0, 3)
    assert_array_equal(cells[:, [0, 2]], [[np.nan, -1], [np.nan, np.nan], [0, 0]])


def test_a_failed_save_leaves_the_previous_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    EXAMPLES["dense"]().save_binary(tmp_path / "saved")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(XGBoostError, match="No space"):
        EXAMPLES["sparse"]().save_binary(tmp_path / "saved")
    assert_same(DMatrix(tmp_path / "saved"), EXAMPLES["dense"]())
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def test_every_truncation_and_every_changed_byte_is_caught():
    content = (FIXTURES / "frame-1.matrix").read_bytes()
    for at in range(len(content)):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :]):
            with pytest.raises(XGBoostError, match=r"damaged|newer lumenboost"):
                matrix_from_bytes(damaged, 1)


NONSENSE = [None, True, -1, 0, 1, 7, 2**31, 2**47, 10**30, 0.5, "", "c", "|O", "<f8", [], {}, [[]]]


def mutate(node, rng):
    """Replace one value, somewhere in a JSON document."""
    key = list(node)[rng.integers(len(node))] if isinstance(node, dict) else rng.integers(len(node))
    if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8:
        mutate(node[key], rng)
    else:
        node[key] = NONSENSE[rng.integers(len(NONSENSE))]


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.filterwarnings("ignore")
def test_damage_under_a_valid_checksum_gives_an_error_or_a_sound_matrix(name):
    content = (FIXTURES / f"{name}-1.matrix").read_bytes()
    (size,) = struct.unpack_from("<Q", content, 16)
    schema, rng, n_refused = EXAMPLES[name]()._dataset.schema, np.random.default_rng(0), 0
    for _ in range(500):
        header = json.loads(content[24 : 24 + size])
        arrays = bytearray(content[24 + size + -size % 8 : -4])
        if rng.random() < 0.6:
            mutate(header, rng)
        else:
            arrays[rng.integers(len(arrays))] = rng.choice([1, 64, 127, 255])
        text = json.dumps(header).encode()
        body = content[:16] + struct.pack("<Q", len(text)) + text + bytes(-len(text) % 8) + arrays
        try:
            dataset = matrix_from_bytes(body + struct.pack("<I", zlib.crc32(body)), 1)
            dataset.features_for(schema).rows(0, dataset.n_rows)
        except XGBoostError:
            n_refused += 1
            continue
        assert matrix_from_bytes(matrix_to_bytes(dataset), 1).n_rows == dataset.n_rows
    assert n_refused > 100
