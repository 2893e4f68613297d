"""The same calls on both libraries give the same values, dtypes, shapes and exception types."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import lumenboost
from tests.support.matrices import Batches

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:xgboost")

X = np.array([[0, 1], [2, np.nan], [4, 0], [6, 7], [8, 7], [-1, 3]])
Y = np.arange(6.0)
FRAME = pd.DataFrame(
    {
        "real": X[:, 1],
        "count": pd.array([1, None, 3, 4, 5, 6], dtype="Int32"),
        "flag": Y > 2,
        "word": pd.Categorical(["b", "a", None, "b", "c", "a"], ["c", "b", "a"]),
        "zip": pd.Categorical(np.int32([30, 10, 20, 30, 10, 20])),
    }
)
PLAIN = {"a": [1, 2, None], "b": [True, False, True], "c": [0.5, None, 2.0]}
FLOAT_FIELDS = ["label", "weight", "base_margin", "label_lower_bound", "label_upper_bound"]


def observe(matrix):
    """Everything that can be read from a matrix."""
    data = matrix.get_data()
    return [
        (matrix.num_row(), matrix.num_col(), matrix.num_nonmissing(), type(data), data.shape),
        (matrix.feature_names, matrix.feature_types, matrix.get_categories().empty()),
        matrix.get_categories(export_to_arrow=True).to_arrow(),
        *(data.indptr, data.indices),
        *(matrix.get_quantile_cut() if hasattr(matrix, "max_bin") else [data.data]),
        *map(matrix.get_float_info, [*FLOAT_FIELDS, "feature_weights"]),
        *(matrix.get_label(), matrix.get_weight(), matrix.get_base_margin()),
        *(matrix.get_group(), matrix.get_uint_info("group_ptr")),
    ]


def assert_same(make):
    for ours, theirs in zip(observe(make(lumenboost)), observe(make(xgboost)), strict=True):
        if isinstance(theirs, np.ndarray):
            assert_array_equal(ours, theirs, strict=True)
        else:
            assert ours == theirs


def after(matrix, method, *arguments, **keywords):
    assert getattr(matrix, method)(*arguments, **keywords) is None
    return matrix


@pytest.mark.parametrize("name", ["DMatrix", "QuantileDMatrix", "DataIter"])
def test_signatures(name):
    def shape(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    c_plumbing = {"get_callbacks", "proxy", "reraise"}
    ours, theirs = getattr(lumenboost, name), getattr(xgboost, name)
    for member in {n for n in dir(theirs) if n[0] != "_"} - c_plumbing | {"__init__"}:
        if callable(getattr(theirs, member)):
            assert shape(getattr(ours, member)) == shape(getattr(theirs, member)), member
        else:
            assert isinstance(getattr(ours, member), property), member


@pytest.mark.parametrize("kind", ["DMatrix", "QuantileDMatrix"])
@pytest.mark.parametrize(
    ("data", "options"),
    [
        (X, {}),
        (X, {"missing": 7, "nthread": 1, "silent": True}),
        (X, {"label": Y, "weight": Y + 1, "base_margin": Y, "feature_weights": [1, 2]}),
        (X, {"label": np.c_[Y, -Y], "base_margin": np.arange(18)}),
        (X, {"label": Y[:, None], "weight": Y[:, None] + 1}),
        (X, {"label": Y[None]}),
        (X, {"label_lower_bound": Y, "label_upper_bound": Y + np.inf}),
        (X, {"group": [2, 4], "weight": [1, 2]}),
        (X, {"qid": [3, 3, 5, 5, 5, 9]}),
        (X, {"feature_names": ("a", "b"), "feature_types": ["int", "q"]}),
        (np.c_[Y % 3, Y], {"feature_types": ["c", "float"]}),
        (sp.csr_matrix(X), {"label": list(Y)}),
        (sp.csc_matrix(X), {"missing": 7}),
        (FRAME, {"label": FRAME["flag"]}),
        (FRAME, {"feature_names": list("vwxyz")}),
        (pd.DataFrame(X), {}),
        (pd.DataFrame(X, columns=pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])), {}),
        (pl.DataFrame(PLAIN), {"label": pl.Series([1, 2, 3])}),
        (pa.table(PLAIN), {}),
    ],
)
def test_construction(kind, data, options):
    assert_same(lambda library: getattr(library, kind)(data, **options))


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.DMatrix([[1, None], [3, 4]]),
        lambda m: m.DMatrix(pd.Series(Y, name="y")),
        lambda m: m.DMatrix(sp.coo_matrix(X)),
        lambda m: m.DMatrix(X, label=[]),
        lambda m: m.DMatrix(X, group=[2, 0, 4]),
        lambda m: m.DMatrix(X, weight=[1, 2]),
        lambda m: after(m.DMatrix(X, weight=Y), "set_weight", []),
        lambda m: after(m.DMatrix(X, base_margin=Y), "set_base_margin", []),
        lambda m: after(m.DMatrix(X, Y), "set_label", -Y),
        lambda m: after(
            m.DMatrix(X, Y), "set_info", label=None, qid=Y // 2, feature_names=["a", "b"]
        ),
        lambda m: after(m.DMatrix(X), "set_group", [5, 1]),
        lambda m: after(m.DMatrix(X), "set_uint_info", "group", [5, 1]),
        lambda m: after(m.DMatrix(X), "set_float_info", "label_lower_bound", Y),
        lambda m: after(m.DMatrix(X), "set_float_info_npy2d", "label", np.c_[Y, Y]),
        lambda m: after(m.DMatrix(FRAME[["real"]]), "__setattr__", "feature_names", None),
        lambda m: after(m.DMatrix(FRAME[["real"]]), "__setattr__", "feature_types", None),
        lambda m: m.DMatrix(FRAME, Y, weight=Y, base_margin=np.c_[Y, -Y]).slice([5, 0, 0]),
        lambda m: m.DMatrix(sp.csr_matrix(X), feature_weights=[1, 2]).slice(np.array([3, 1])),
        lambda m: m.DMatrix(X, label_lower_bound=Y, label_upper_bound=Y).slice([2]),
        lambda m: m.DMatrix(X, Y, group=[2, 4], weight=[1, 2]).slice([0, 1], allow_groups=True),
        lambda m: m.QuantileDMatrix(X * 2, ref=m.QuantileDMatrix(X)),
        lambda m: m.DMatrix(FRAME[3:], feature_types=m.DMatrix(FRAME).get_categories()),
    ],
)
def test_methods(make):
    assert_same(make)


def test_batches():
    def make(library):
        methods = {name: vars(Batches)[name] for name in ("next", "reset")}
        iterator = type("Iterator", (library.DataIter,), methods)()
        iterator.position = 0
        iterator.batches = [
            {"data": X[rows], "label": Y[rows], "feature_names": ["a", "b"]}
            for rows in (slice(4), slice(4, 6))
        ]
        return library.QuantileDMatrix(iterator)

    assert_same(make)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("1 qid:1 1:2 3:4 # c\n0 qid:1 2:0\n\n1 qid:2 1:0.25\n", "libsvm"),
        ("1:2 1:2\n0:0.5 2:1\n", "libsvm&indexing_mode=1"),
        ("1 1:2\n0 2:1\n", "libsvm&indexing_mode=-1"),
        ("1,2,3\n4,,6\n", "csv"),
        ("1,2,3\n4,0,6\n", "csv&label_column=0&weight_column=2"),
    ],
)
def test_text_files(tmp_path, text, query):
    (tmp_path / "table").write_text(text)
    assert_same(lambda library: library.DMatrix(f"{tmp_path}/table?format={query}"))


def test_arguments_by_position_warn():
    for library in (lumenboost, xgboost):
        with pytest.warns(FutureWarning, match="weight"):
            assert library.DMatrix(X, None, Y).get_weight().tolist() == Y.tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.DMatrix(None),
        lambda m: m.DMatrix(object()),
        lambda m: m.DMatrix(m.DMatrix(X)),
        lambda m: m.DMatrix(Y),
        lambda m: m.DMatrix(X[None]),
        lambda m: m.DMatrix(X * 1e300),
        lambda m: m.DMatrix(X.astype(complex)),
        lambda m: m.DMatrix([["a"]]),
        lambda m: m.DMatrix("absent.matrix"),
        lambda m: m.DMatrix("absent?format=csv"),
        lambda m: m.DMatrix(X, Y[:4]),
        lambda m: m.DMatrix(X, Y * np.nan),
        lambda m: m.DMatrix(X, list("abcdef")),
        lambda m: m.DMatrix(X, 3),
        lambda m: m.DMatrix(X, sp.csr_matrix(X)),
        lambda m: m.DMatrix(X, weight=-Y),
        lambda m: m.DMatrix(X, weight=np.c_[Y, Y]),
        lambda m: m.DMatrix(X, base_margin=Y[:4]),
        lambda m: m.DMatrix(X, feature_weights=[1, -1]),
        lambda m: m.DMatrix(X, group=[6], qid=Y),
        lambda m: m.DMatrix(X, missing="a"),
        lambda m: m.DMatrix(X, feature_names=["a"]),
        lambda m: m.DMatrix(X, feature_names=["a", "a"]),
        lambda m: m.DMatrix(X, feature_names=[1, 2]),
        lambda m: m.DMatrix(X, feature_names=3),
        lambda m: m.DMatrix(X, feature_types=["q", "x"]),
        lambda m: m.DMatrix(X, data_split_mode=1),
        lambda m: m.DMatrix(FRAME, enable_categorical=False),
        lambda m: m.DMatrix(FRAME).get_categories().to_arrow(),
        lambda m: m.DMatrix(X).get_float_info("lable"),
        lambda m: m.DMatrix(X).get_uint_info("group"),
        lambda m: m.DMatrix(X).set_float_info("lable", Y),
        lambda m: m.DMatrix(X).get_quantile_cut(),
        lambda m: m.DMatrix(X, group=[6]).slice([0]),
        lambda m: m.QuantileDMatrix(X, max_bin=1),
        lambda m: m.QuantileDMatrix(X).slice([0]),
        lambda m: m.QuantileDMatrix(X).save_binary("never written"),
        lambda m: m.QuantileDMatrix(X, max_bin=4, ref=m.QuantileDMatrix(X)),
        lambda m: m.QuantileDMatrix(X[:, :1], ref=m.QuantileDMatrix(X)),
        lambda m: m.DataIter(),
    ],
)
def test_a_handler_written_for_xgboost_catches_our_error(call):
    with pytest.raises((ValueError, TypeError)) as theirs:
        call(xgboost)
    is_engine_error = theirs.type is xgboost.core.XGBoostError
    with pytest.raises(lumenboost.core.XGBoostError if is_engine_error else theirs.type):
        call(lumenboost)
