import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from lumenboost import DMatrix
from lumenboost.core import XGBoostError
from tests.support.matrices import cells_of

X = np.arange(8.0).reshape(4, 2)


@pytest.mark.parametrize(
    "label",
    [
        [1, 0, 1, 1],
        (True, False, True, True),
        np.array([1, 0, 1, 1], dtype=">i2"),
        np.array([1, 1, 0, 1.0])[::-1],
        np.ma.array([1, 0, 1, 1]),
        pd.Series([1, 0, 1, 1], index=[3, 2, 1, 0], dtype="Int64"),
        pd.Series([1, 0, 1, 1], dtype="category"),
        pd.DataFrame({"y": [True, False, True, True]}),
        pl.Series([1, 0, 1, 1]),
        pa.chunked_array([[1, 0], [1, 1]]),
    ],
)
def test_labels_come_in_any_container(label):
    assert_array_equal(DMatrix(X, label).get_label(), np.float32([1, 0, 1, 1]), strict=True)


def test_the_engine_gets_outputs_first():
    frame = pl.DataFrame({"a": [0, 2, 4, 6], "b": [1.0, 3.0, 5.0, 7.0]})
    targets = DMatrix(X, frame, base_margin=X.ravel())._dataset.targets
    for values in (targets.labels, targets.base_margin):
        assert_array_equal(values, X.T)
        assert values.flags.c_contiguous and values.flags.writeable


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("label", [0, 1, np.nan, 0], "label holds nan for row 2"),
        ("label", [0, 1e39, 0, 0], "label holds 1e.39 for row 1"),
        ("label", [[0, 0], [0, 0], [0, 0], [0, -np.inf]], "row 3"),
        ("label", pl.Series([0, None, 0, 0]), "row 1"),
        ("label", np.ma.masked_equal([0, 0, 9, 0], 9), "row 2"),
        ("label", ["0", "yes", "0", "0"], "row 1.*'yes'"),
        ("label", [0, 1, 0], "label has 3 values, but the data has 4 rows"),
        ("label", X.T, r"shape \(2, 4\)"),
        ("weight", [1, -1, 1, 1], "weight holds -1 for row 1"),
        ("weight", [1, 1, 1, np.inf], "row 3"),
        ("weight", [1] * 5, "weight has 5 values"),
        ("weight", X, "one-dimensional"),
        ("base_margin", [0, np.nan, 0, 0], "base_margin holds nan"),
        ("label_upper_bound", [1, np.inf, np.nan, 1], "row 2"),
        ("label_lower_bound", [1], "1 values"),
        ("feature_weights", [1, 2, 3], "the data has 2 columns"),
        ("feature_weights", [1, -2], "column 1"),
        ("group", [1, 2], "add up to 3"),
        ("group", [5, -1], "-1 for group 1"),
        ("group", [1.5, 2.5], "1.5"),
        ("qid", [1, 2], "qid has 2 values"),
        ("qid", [1, 1, np.nan, 2], "missing for row 2"),
        ("qid", [1, "a", 1, "a"], "cannot be compared"),
    ],
)
def test_a_bad_field_is_refused_by_name_and_place(field, value, words):
    with pytest.raises(XGBoostError, match=words):
        DMatrix(X, **{field: value})


def test_a_refused_change_leaves_the_matrix_as_it_was():
    matrix = DMatrix(X, [1, 2, 3, 4])
    with pytest.raises(XGBoostError):
        matrix.set_info(label=np.zeros(4), feature_names=["a", "b"], weight=[-1] * 4)
    assert (matrix.get_label().tolist(), matrix.feature_names) == ([1, 2, 3, 4], None)


def test_targets_are_replaced_whole_and_only_on_change():
    matrix = DMatrix(X, group=[2, 2])
    before = matrix._dataset.targets
    assert matrix._dataset.targets is before
    matrix.set_label(np.ones(4))
    assert matrix._dataset.targets is not before and before.labels is None


@pytest.mark.parametrize(
    "qid", [[9, 2, 9, 5], ["z", "a", "z", "m"], [2**60 + 2, 2**60, 2**60 + 2, 2**60 + 1]]
)
def test_unsorted_queries_leave_the_rows_where_they_are(qid):
    matrix = DMatrix(X, [0, 1, 2, 3], qid=qid, weight=[10, 20, 30])
    targets = matrix._dataset.targets
    assert matrix.get_group().tolist() == [1, 1, 2]
    assert targets.group_rows.tolist() == [1, 3, 0, 2]
    assert targets.row_weights().tolist() == [30, 10, 30, 20]
    assert matrix.get_label().tolist() == [0, 1, 2, 3]


def test_weights_may_come_before_their_groups():
    matrix = DMatrix(X, weight=[1, 2, 3])
    with pytest.raises(XGBoostError, match="weight has 3 values, but the data has 4 rows"):
        _ = matrix._dataset.targets
    matrix.set_group([1, 0, 3])
    targets = matrix._dataset.targets
    assert (targets.group_starts.tolist(), targets.weights.tolist()) == ([0, 1, 4], [1, 3])


def test_row_weights_serve_for_groups_only_if_each_group_agrees():
    assert DMatrix(X, qid=[1, 0, 1, 0], weight=[5, 6, 5, 6])._dataset.targets.weights.tolist() == [
        6,
        5,
    ]
    with pytest.raises(XGBoostError, match="2 query groups"):
        _ = DMatrix(X, qid=[1, 0, 1, 0], weight=[5, 5, 6, 6])._dataset.targets


def test_a_boolean_mask_selects_rows():
    assert_array_equal(cells_of(DMatrix(X).slice(X[:, 0] > 3)), X[2:])


@pytest.mark.parametrize("rows", [[4], [-1], [0.5], [np.nan], [True, False]])
def test_slicing_refuses_rows_that_do_not_exist(rows):
    with pytest.raises(XGBoostError, match="rindex"):
        DMatrix(X).slice(rows)


@pytest.mark.parametrize("field", ["label", "base_margin"])
@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize("shape", [(-1,), (1, -1), (-1, 1)])
def test_a_row_or_column_vector_is_read_row_by_row(field, n_outputs, shape):
    values = np.arange(3.0 * n_outputs)
    matrix = DMatrix(np.ones((3, 1)), **{field: values.reshape(shape)})
    assert matrix.get_float_info(field).tolist() == values.reshape(3, -1).squeeze().tolist()


def test_a_transposed_margin_is_refused():
    with pytest.raises(XGBoostError, match=r"shape \(2, 3\).*Transpose"):
        DMatrix(np.ones((3, 1)), base_margin=np.ones((2, 3)))
