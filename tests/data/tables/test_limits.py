"""A table past the stated size is refused from its shape, before any value is read."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

from lumenboost import DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
from lumenboost._data.disk import text_files
from lumenboost._data.tables import schema
from lumenboost._data.tables.adapters import adapt
from lumenboost.core import XGBoostError
from tests.support.matrices import Batches

N = 2**31
TOO_TALL = {
    "floats": lambda: np.broadcast_to(np.float32(1), (N, 2)),
    "objects": lambda: np.broadcast_to(np.array(None), (N, 2)),
    "times": lambda: np.broadcast_to(np.datetime64(0, "s"), (N, 1)),
    "structured": lambda: np.broadcast_to(np.zeros((), [("a", "f4")]), (N,)),
    "coo": lambda: sp.coo_array((N, 2)),
    "csc": lambda: sp.csc_array((N, 2)),
    "pandas": lambda: pd.DataFrame(np.broadcast_to(1.0, (N, 2)), copy=False),
    "arrow": lambda: pa.table({"a": pa.chunked_array([pa.array(np.ones(2**20))] * 2**11)}),
    "dict": lambda: {"a": range(N)},
}


@pytest.mark.parametrize("kind", TOO_TALL)
@pytest.mark.parametrize(
    "way_in", [DMatrix, QuantileDMatrix, adapt, lambda data: DMatrix(Batches([{"data": data}]))]
)
def test_too_many_rows(kind, way_in):
    with pytest.raises(XGBoostError, match="2,147,483,648 rows; the limit is 2,147,483,647"):
        way_in(TOO_TALL[kind]())


def test_too_many_columns():
    with pytest.raises(XGBoostError, match="67,108,865 columns"):
        DMatrix(np.broadcast_to(1.0, (1, 2**26 + 1)))


def test_a_slice_of_too_many_rows():
    with pytest.raises(XGBoostError, match="rindex has 2,147,483,648 rows"):
        DMatrix([[1.0]]).slice(np.broadcast_to(0, N))


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix, ExtMemQuantileDMatrix])
def test_an_iterator_is_stopped_at_the_batch_that_passes_the_limit(kind, monkeypatch):
    monkeypatch.setattr(schema, "MAX_ROWS", 6)
    with pytest.raises(XGBoostError, match="DataIter has 9 rows"):
        kind(Batches([{"data": np.ones((3, 1))}] * 100))


@pytest.mark.parametrize("form", ["?format=csv", "?format=libsvm", ""])
def test_files_of_too_many_rows(form, tmp_path, monkeypatch):
    path = tmp_path / "rows"
    path.write_text("1\n" * 7)
    if not form:
        DMatrix(np.ones((7, 1))).save_binary(path)
    for module in (schema, text_files):
        monkeypatch.setattr(module, "MAX_ROWS", 6)
    with pytest.raises(XGBoostError, match="It has 7 rows; the limit is 6"):
        DMatrix(f"{path}{form}")
