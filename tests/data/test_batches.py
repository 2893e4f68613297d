import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from lumenboost import DMatrix, QuantileDMatrix
from lumenboost._data import batches as joining
from lumenboost.core import XGBoostError
from tests.support.matrices import Batches, cells_of

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = np.where(RNG.random((60, 3)) < 0.3, 0, RNG.normal(size=(60, 3)))
Y = RNG.normal(size=(60, 2))
FRAME = pd.DataFrame(
    {
        "word": [None] * 10 + [f"w{i // 4}" for i in range(50, 0, -1)],
        "at": pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(60) * 7, "s"),
        "size": pd.Categorical(RNG.choice(["S", "L"], 60), ["S", "M", "L"]),
        "x": X[:, 0],
    }
)
FRAME.loc[:9, "at"] = None


def in_batches(size, **arrays):
    starts = range(0, 60, size)
    return Batches([{k: v[i : i + size] for k, v in arrays.items()} for i in starts])


def assert_same_matrix(actual, expected):
    assert_array_equal(cells_of(actual), cells_of(expected))
    assert actual.feature_types == expected.feature_types
    for field in ("label", "weight", "base_margin"):
        assert_array_equal(actual.get_float_info(field), expected.get_float_info(field))
    assert_array_equal(actual.get_group(), expected.get_group())


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix])
@pytest.mark.parametrize("data", [X, sp.csr_matrix(X), FRAME], ids=["dense", "sparse", "frame"])
@pytest.mark.parametrize("size", [7, 60])
def test_batches_give_what_the_whole_table_gives(kind, data, size):
    fields = {"label": Y, "weight": np.abs(Y[:, 0]), "base_margin": -Y}
    options = {"max_bin": 8} if kind is QuantileDMatrix else {}
    whole = kind(data, **fields, **options)
    assert_same_matrix(kind(in_batches(size, data=data, **fields), **options), whole)


@pytest.mark.parametrize("data", [X, FRAME], ids=["dense", "frame"])
@pytest.mark.parametrize("kept_bytes", [0, 300])
def test_batches_read_again_give_the_same_matrix(monkeypatch, data, kept_bytes):
    monkeypatch.setattr(joining, "KEPT_BYTES", kept_bytes)
    iterator = in_batches(7, data=data, label=Y)
    assert_same_matrix(QuantileDMatrix(iterator, max_bin=8), QuantileDMatrix(data, Y, max_bin=8))
    assert iterator.position == 0


def test_a_large_table_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(joining, "KEPT_BYTES", 0)
    batch = RNG.random((2000, 200), dtype=np.float32)
    QuantileDMatrix(batch, nthread=1)  # compiling allocates too
    tracemalloc.start()
    QuantileDMatrix(Batches([{"data": batch}] * 30), nthread=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * batch.nbytes


@pytest.mark.parametrize("later", [[], [{"data": X[::-1]}], [{"data": X[:5]}]])
def test_batches_that_change_between_passes_are_refused(monkeypatch, later):
    class Fickle(Batches):
        def reset(self):
            self.batches = later if self.position else self.batches
            super().reset()

    monkeypatch.setattr(joining, "KEPT_BYTES", 0)
    with pytest.raises(XGBoostError, match="same batch 0"):
        QuantileDMatrix(Fickle([{"data": X}]))


def test_batches_follow_a_reference():
    ref = QuantileDMatrix(FRAME, max_bin=8)
    reordered = FRAME[::-1][FRAME.columns[::-1]]
    batched = QuantileDMatrix(in_batches(7, data=reordered), ref=ref)
    assert_array_equal(cells_of(batched), cells_of(ref)[::-1])


def test_a_query_may_span_batches():
    matrix = DMatrix(in_batches(7, data=X, qid=np.arange(60) // 20))
    assert matrix.get_group().tolist() == [20, 20, 20]


def test_batches_may_reuse_a_buffer():
    class Refilling(Batches):
        buffer = np.zeros((2, 1), dtype=np.float32)

        def next(self, input_data):
            self.buffer[:] = self.position
            return super().next(input_data)

    matrix = DMatrix(Refilling([{"data": Refilling.buffer, "label": Refilling.buffer}] * 2))
    assert cells_of(matrix).ravel().tolist() == matrix.get_label().tolist() == [0, 0, 1, 1]


def test_batches_may_be_empty_or_reordered_or_of_either_storage():
    frames = [FRAME[:0], FRAME[:30], FRAME[30:][FRAME.columns[::-1]]]
    assert_same_matrix(DMatrix(Batches([{"data": f} for f in frames])), DMatrix(FRAME))
    mixed = Batches([{"data": np.array([[0.0, 1]])}, {"data": sp.csr_matrix([[0.0, 2]])}])
    assert_array_equal(cells_of(DMatrix(mixed)), [[0, 1], [np.nan, 2]])


def test_values_merged_across_batches_are_reported_once():
    batches = [{"data": np.array([[value]])} for value in (3, 2**60, 2**60 + 1)]
    with pytest.warns(UserWarning, match="column 0 keeps 2 of 3") as caught:
        DMatrix(Batches(batches))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("batches", "words"),
    [
        ([], "no batches"),
        ([{"data": X}, {"data": X[:, :2]}], "Batch 1 has 2 columns"),
        ([{"data": X, "label": Y}, {"data": X}], "Every batch must have label"),
        ([{"data": X, "label": Y}, {"data": X, "label": Y[:, 0]}], "Every batch must have label"),
        ([{"data": X, "weight": np.ones(59)}], "weight has 59 values"),
        ([{"data": pd.DataFrame({"a": [v]})} for v in (1, "one")], "type of column 'a'"),
        ([{"data": pd.DataFrame({n: [1]})} for n in "ab"], "lack a column.*'a'"),
    ],
)
def test_batches_that_disagree_are_refused(batches, words):
    with pytest.raises(XGBoostError, match=words):
        QuantileDMatrix(Batches(batches))


def test_a_batch_is_never_lost_to_a_forgotten_return():
    class Forgetful(Batches):
        def next(self, input_data):
            super().next(input_data)

    with pytest.raises(XGBoostError, match="did not return True"):
        QuantileDMatrix(Forgetful([{"data": X}]))


def test_the_iterator_s_own_error_comes_through_and_it_is_reset():
    iterator = Batches([{"data": X}, {"data": X, "lable": Y}])
    with pytest.raises(TypeError, match="Did you mean 'label'"):
        QuantileDMatrix(iterator)
    assert iterator.position == 0


def test_arguments_that_would_be_ignored_are_refused():
    with pytest.raises(XGBoostError, match="pass label batch by batch"):
        QuantileDMatrix(in_batches(30, data=X), label=Y)
    with pytest.raises(XGBoostError, match="cache_prefix"):
        QuantileDMatrix(Batches([{"data": X}], cache_prefix="cache"))
