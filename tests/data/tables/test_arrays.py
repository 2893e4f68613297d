import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lumenboost import DMatrix, QuantileDMatrix
from lumenboost._data.tables.adapters import adapt
from lumenboost._data.tables.features import KERNEL_CELLS, copy_block, reaches
from lumenboost._runtime.arrays import read_only
from lumenboost.core import XGBoostError
from tests.support.matrices import cells_of

TABLE = np.random.default_rng(0).integers(0, 100, size=(9, 4))


def unaligned(array):
    room = np.zeros(array.nbytes + 1, dtype=np.uint8)[1:].view(array.dtype).reshape(array.shape)
    room[:] = array
    return room


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda a: np.stack([a, a], axis=-1)[..., 0],
    "cut from wider": lambda a: np.hstack([a, a])[:, : a.shape[1]],
    "cut from taller": lambda a: np.asfortranarray(np.vstack([a, a]))[: len(a)],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_dtype_and_layout_reads_alike(layout):
    for dtype in "?bBhHiIlLefdg":
        expected = TABLE.astype(dtype).astype(np.float32)
        array = LAYOUTS[layout](TABLE.astype(dtype))
        assert_array_equal(cells_of(DMatrix(array)), expected)
        features, _ = adapt(array)
        for block, wanted in (
            (features.rows(2, 7), expected[2:7]),
            (features.columns(1, 3), expected.T[1:3]),
        ):
            assert_array_equal(block, wanted, strict=True)
            assert block.flags.c_contiguous and block.flags.aligned and not block.flags.writeable
        assert_array_equal(features.strided_rows(2, 7), expected[2:7], strict=True)


@pytest.mark.parametrize("layout", ["rows", "columns", "strided", "reversed", "cut from taller"])
@pytest.mark.parametrize("shape", [(70_001, 5), (3, 90_001), (601, 523), (270_000, 1)])
def test_kernels_agree_with_numpy(layout, shape):
    rng = np.random.default_rng(1)
    plain = rng.choice([np.nan, -1.0, 0.1, 7.0, 1e-50], size=shape)
    assert plain.size >= KERNEL_CELLS
    array = LAYOUTS[layout](plain)
    expected = np.where(plain == -1, np.nan, plain).astype(np.float32)
    assert np.array_equal(copy_block(array, -1.0, 2), expected, equal_nan=True)
    assert not reaches(array, 7.5, 2)
    for place in ((0, 0), (-1, -1), tuple(rng.integers(shape))):
        array[place] = -7.5
        assert reaches(array, 7.5, 2)
        array[place] = 0


def test_containers_other_than_plain_arrays(tmp_path):
    mapped = np.memmap(tmp_path / "table", np.float32, "w+", shape=TABLE.shape)
    mapped[:] = TABLE
    mapped.flush()
    read_only_map = np.memmap(tmp_path / "table", np.float32, "r", shape=TABLE.shape)
    for data in (
        read_only_map,
        TABLE.view(np.matrix),
        TABLE.tolist(),
        tuple(map(tuple, TABLE)),
        TABLE.astype(object),
        TABLE.astype(str),
    ):
        assert_array_equal(cells_of(DMatrix(data)), TABLE)


def test_a_structured_array_has_named_columns():
    records = np.array([(1, "b"), (2, "a")], dtype=[("n", ">i4"), ("s", "U1")])
    matrix = DMatrix(records)
    assert (matrix.feature_names, matrix.feature_types) == (["n", "s"], ["int", "c"])
    assert_array_equal(cells_of(matrix), [[1, 1], [2, 0]])


@pytest.mark.parametrize("dtype", [np.int32, np.float64, object, "m8[s]"])
def test_masked_cells_are_missing(dtype):
    masked = np.ma.array(TABLE.astype(dtype), mask=TABLE > 50)
    expected = np.where(TABLE > 50, np.nan, TABLE)
    assert_array_equal(cells_of(DMatrix(masked)), expected)
    assert_array_equal(adapt(masked)[0].columns(0, 4), expected.T)


def test_a_mask_hides_an_infinity():
    assert DMatrix(np.ma.masked_invalid([[1.0, np.inf]])).num_nonmissing() == 1


def test_none_nan_and_the_missing_value_are_all_missing():
    assert_array_equal(
        cells_of(DMatrix([[None, np.nan, -999, 0]], missing=-999)), [[np.nan, np.nan, np.nan, 0]]
    )
    assert DMatrix(np.array([[0.1, 0.2]], dtype=np.float32), missing=0.1).num_nonmissing() == 1
    assert DMatrix([[np.inf, 1.0]], missing=np.inf).num_nonmissing() == 1


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix])
@pytest.mark.parametrize("order", "CF")
def test_a_matrix_is_a_snapshot_and_leaves_its_source_alone(kind, order):
    array, label = TABLE.astype(np.float32, order=order), np.ones(9, dtype=np.float32)
    kind(array, label, missing=TABLE[0, 0])
    assert_array_equal(array, TABLE)
    matrix = kind(array, label)
    before = cells_of(matrix)
    array[:], label[:], matrix.get_label()[:] = 0, 0, 5
    matrix.get_data().data[:] = 0
    assert_array_equal(cells_of(matrix), before)
    assert_array_equal(matrix.get_label(), np.ones(9))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adapting_an_array_copies_nothing(dtype):
    array = np.ones((50_000, 8), dtype=dtype)
    tracemalloc.start()
    features, _ = adapt(array, missing=0.0)
    features.rows(0, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 50


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix])
@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e300])
def test_an_infinity_is_refused_by_place(kind, value):
    array = TABLE.astype(float)
    array[6, 2] = value
    with pytest.raises(XGBoostError, match=r"column 2, row 6.*inf"):
        kind(array)


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        (np.ones(3), ValueError, r"2-dimensional.*\(3,\)"),
        (np.ones((2, 2, 2)), ValueError, "2-dimensional"),
        ([[1, 2], [3]], ValueError, "same length"),
        ([[1, 2], [3, "four"]], ValueError, "row 1, column 1.*'four'"),
        (np.array([[1, {}]], dtype=object), TypeError, "row 0, column 1"),
        (np.ones((2, 2), dtype=complex), ValueError, "Complex"),
        ({1, 2}, TypeError, "set"),
        (None, TypeError, "NoneType"),
    ],
)
def test_what_is_not_a_table_is_refused(data, error, words):
    with pytest.raises(error, match=words):
        DMatrix(data)


@pytest.mark.parametrize("code", [-1, 0.5, 2**24])
def test_bad_category_codes_are_refused_before_binning(code):
    array = np.array([[0, 0], [1, np.nan], [2, code]], dtype=np.float32)
    with pytest.raises(XGBoostError, match=r"column 1 holds .* row 2"):
        QuantileDMatrix(array, feature_types=["q", "c"])
