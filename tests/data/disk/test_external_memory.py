import errno
import gc
import pickle
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import lumenboost
from lumenboost import DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
from lumenboost._data.bins import binning
from lumenboost.core import XGBoostError
from tests.support.big_jobs import (
    SAMPLED,
    assert_same_model,
    awkward_table,
    drifting_frame,
    in_memory,
    sparse_table,
)
from tests.support.matrices import Batches, cells_of

X, SIGNAL = awkward_table()
Y = SIGNAL > 0
KINDS = pytest.mark.parametrize("kind", [ExtMemQuantileDMatrix, DMatrix])


@pytest.fixture
def paged(tmp_path):
    def make(data, bounds, page_bytes=0, **fields):
        if isinstance(bounds, int):
            bounds = [*range(0, data.shape[0], bounds), data.shape[0]]
        batches = [
            {name: values[start:stop] for name, values in {"data": data, **fields}.items()}
            for start, stop in pairwise(bounds)
        ]
        return Batches(batches, cache_prefix=tmp_path / "cache", min_cache_page_bytes=page_bytes)

    return make


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@KINDS
@pytest.mark.parametrize(
    ("bounds", "page_bytes"),
    [(3000, 0), (1000, 0), (97, 0), (97, 20_000), (97, None), ([0, 0, 1, 2, 2, 2999, 3000], 0)],
)
def test_any_page_size_gives_the_model_of_memory(paged, kind, bounds, page_bytes):
    matrix = kind(paged(X, bounds, page_bytes, label=Y))
    booster, expected = lumenboost.train(SAMPLED, matrix, 4), in_memory(SAMPLED, X, label=Y)
    assert_same_model(booster, expected)
    np.testing.assert_array_equal(booster.copy().predict(matrix), expected.inplace_predict(X))


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 0, "min_child_weight": 0.1},
        {"max_depth": 1},
        {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0},
        {"max_leaves": 11},
        {"max_bin": 700},
        {"sampling_method": "gradient_based", "subsample": 0.4},
        {"tree_method": "approx"},
        {"rate_drop": 0.5},
        {"num_parallel_tree": 2, "monotone_constraints": "(1,0,0,0,0,0,0,0)"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
        {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
    ],
    ids=str,
)
def test_every_way_of_growing_works_on_pages(paged, params):
    params = SAMPLED | params
    label = Y if params["objective"] == "binary:logistic" else np.digitize(SIGNAL, [-1, 1])
    weight = np.random.default_rng(0).integers(0, 4, len(X)) / 3
    booster = lumenboost.train(params, DMatrix(paged(X, 700, label=label, weight=weight)), 3)
    expected = in_memory(params, X, 3, label=label, weight=weight)
    assert booster.get_dump(with_stats=True) == expected.get_dump(with_stats=True)
    np.testing.assert_array_equal(booster.inplace_predict(X), expected.inplace_predict(X))


def test_a_table_large_enough_for_narrow_cells_and_threads(paged, many_cores):
    data, signal = awkward_table(40_000)
    matrix = ExtMemQuantileDMatrix(paged(data, 17_000, label=signal > 0))
    booster = lumenboost.train(SAMPLED | {"nthread": 3}, matrix, 2)
    assert_same_model(booster, in_memory(SAMPLED | {"nthread": 1}, data, 2, label=signal > 0))


@KINDS
@pytest.mark.parametrize("table", [sparse_table, drifting_frame])
def test_sparse_batches_and_frames_with_their_own_categories(paged, kind, table, monkeypatch):
    monkeypatch.setattr(binning, "_FEWEST_BLOCK_VALUES", 1)
    data, signal = table()
    matrix = kind(paged(data, 400, 9000, label=signal > 0))
    booster = lumenboost.train(SAMPLED, matrix, 4)
    expected = in_memory(SAMPLED, data, label=signal > 0)
    assert_same_model(booster, expected)
    np.testing.assert_array_equal(booster.copy().predict(matrix), expected.inplace_predict(data))
    assert matrix.num_nonmissing() == DMatrix(data).num_nonmissing()


def test_cuts_and_bins_are_those_of_memory(paged, monkeypatch):
    monkeypatch.setattr(binning, "_FEWEST_BLOCK_VALUES", 1)
    weight = np.random.default_rng(1).exponential(size=len(X))
    matrix = ExtMemQuantileDMatrix(paged(X, 450, weight=weight), max_bin=64)
    expected = QuantileDMatrix(X, weight=weight, max_bin=64)
    for found, wanted in zip(matrix.get_quantile_cut(), expected.get_quantile_cut(), strict=True):
        np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(cells_of(matrix), cells_of(expected))


@KINDS
def test_paged_evaluation_sets_and_continued_training(paged, kind):
    frame, signal = drifting_frame()
    label, late = signal > 0, slice(1800, None)
    training = kind(paged(frame, 500, label=label))
    options = {"ref": training} if kind is ExtMemQuantileDMatrix else {}
    watched = kind(paged(frame[late].iloc[:, ::-1], 300, label=label[late]), **options)
    found, wanted = {}, {}
    first = lumenboost.train(SAMPLED, training, 2)
    booster = lumenboost.train(
        SAMPLED, training, 2, evals=[(watched, "late")], evals_result=found, xgb_model=first
    )
    evals = [(DMatrix(frame[late], label[late]), "late")]
    expected = lumenboost.train(SAMPLED, DMatrix(frame, label), 4, evals=evals, evals_result=wanted)
    assert_same_model(booster, expected)
    assert found["late"]["logloss"] == wanted["late"]["logloss"][2:]


def test_query_groups_may_span_pages(paged):
    qid, label = np.arange(len(X)) // 23, np.digitize(SIGNAL, [-1, 0, 1])
    params = SAMPLED | {"objective": "rank:ndcg"}
    matrix = ExtMemQuantileDMatrix(paged(X, 500, label=label, qid=qid))
    expected = in_memory(params, X, label=label, qid=qid)
    assert_same_model(lumenboost.train(params, matrix, 4), expected)


@KINDS
def test_files_last_as_long_as_the_matrix(paged, kind, tmp_path):
    matrix = kind(paged(X, 1000, label=Y))
    booster = lumenboost.train(SAMPLED, matrix, 1, evals=[(matrix, "train")])
    suffixes = [path.suffix for path in files_in(tmp_path)]
    assert suffixes.count(".page") == 3
    assert suffixes.count(".values") == (3 if kind is DMatrix else 0)
    del matrix
    assert list(tmp_path.iterdir()) == []
    assert booster.num_boosted_rounds() == 1


def test_files_are_removed_at_exit(tmp_path):
    script = (
        "import sys; from lumenboost._data.disk.external_memory import CacheFolder\n"
        "folder = CacheFolder(sys.argv[1]); folder.new_path('page').touch(); sys.exit(7)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], check=False).returncode == 7
    assert list(tmp_path.iterdir()) == []


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_a_bit, "is damaged: its bytes"),
        (lambda path: path.write_bytes(b"short"), "is damaged: it has 5 bytes"),
        (Path.unlink, "Cannot read the cache file"),
    ],
)
def test_a_page_damaged_between_rounds_is_an_error(paged, tmp_path, damage, message):
    matrix = ExtMemQuantileDMatrix(paged(X, 1000, label=Y))
    booster = lumenboost.Booster(SAMPLED, [matrix])
    booster.update(matrix, 0)
    page = files_in(tmp_path)[1]
    damage(page)
    with pytest.raises(XGBoostError, match=message) as caught:
        booster.update(matrix, 1)
    assert page.name in str(caught.value)
    assert booster.num_boosted_rounds() == 1


@pytest.mark.parametrize("suffix", [".values", ".page"])
def test_a_full_disk_is_an_error_that_leaves_no_files(paged, tmp_path, monkeypatch, suffix):
    real_open = Path.open

    def open_on_a_full_disk(path, mode="r", *arguments, **options):
        file = real_open(path, mode, *arguments, **options)
        if path.suffix == suffix and len(list(path.parent.glob(f"*{suffix}"))) > 1:
            file.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    with pytest.raises(XGBoostError, match=r"write the cache file .* No space left") as caught:
        ExtMemQuantileDMatrix(paged(X, 1000, label=Y))
    assert caught.value.errno == errno.ENOSPC
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("change", "number"),
    [
        (lambda batches: batches.reverse(), 0),
        (lambda batches: batches.pop(), 2),
        (lambda batches: batches.append(batches[0]), 3),
        (lambda batches: batches[1].update(data=batches[1]["data"][::-1]), 1),
        (lambda batches: batches[1].update(label=~batches[1]["label"]), 1),
    ],
)
def test_an_iterator_that_changes_is_an_error(paged, tmp_path, change, number):
    iterator = paged(X, 1000, label=Y)

    def reset():
        if iterator.position and not hasattr(iterator, "has_changed"):
            iterator.has_changed = True
            change(iterator.batches)
        iterator.position = 0

    iterator.reset = reset
    with pytest.raises(XGBoostError, match=f"did not give the same batch {number}"):
        ExtMemQuantileDMatrix(iterator)
    gc.collect()
    assert list(tmp_path.iterdir()) == []


def test_what_needs_the_table_in_memory_is_refused_by_name(paged, tmp_path):
    matrix = DMatrix(paged(X, 1000, label=Y))
    for name, value in (("tree_method", "exact"), ("booster", "gblinear")):
        with pytest.raises(XGBoostError, match=f"{value}.*external memory"):
            lumenboost.train({name: value}, matrix, 1)
    for action in (pickle.dumps, lambda matrix: matrix.slice([0])):
        with pytest.raises(XGBoostError, match="external memory cannot be"):
            action(matrix)
    with pytest.raises(TypeError, match="must be a DataIter"):
        ExtMemQuantileDMatrix(X)
    with pytest.raises(XGBoostError, match="cache_prefix"):
        ExtMemQuantileDMatrix(Batches([{"data": X}], cache_prefix=tmp_path / "absent" / "cache"))
    with pytest.raises(XGBoostError, match="min_cache_page_bytes"):
        ExtMemQuantileDMatrix(paged(X, 1000, -1))
