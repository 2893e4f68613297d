"""The collective operations against NumPy's, for any number of workers."""

import numpy as np
import pytest

from lumenboost import collective
from lumenboost._cluster import exchange
from lumenboost._runtime.communicator import current_communicator
from lumenboost.collective import Op
from lumenboost.core import XGBoostError
from tests.support.workers import on_workers

SIZES = [1, 2, 3, 5, 8, 13]
OPERATIONS = {
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.SUM: np.add,
    Op.BITWISE_AND: np.bitwise_and,
    Op.BITWISE_OR: np.bitwise_or,
    Op.BITWISE_XOR: np.bitwise_xor,
}


@pytest.mark.parametrize("size", SIZES)
def test_gathering_and_broadcasting(size, monkeypatch):
    monkeypatch.setattr(exchange, "_PIECE_BYTES", 100)

    def work(rank):
        workers = current_communicator()
        return (
            workers.allgather([rank]),
            workers.stack(np.full((2, 3), rank))[:, 1, 2].tolist(),
            sorted(workers.concatenate(np.arange(rank) + 100 * rank).tolist()),
            [collective.broadcast({"from": rank}, root) for root in range(size)],
        )

    ranks = list(range(size))
    joined = [100 * rank + index for rank in ranks for index in range(rank)]
    expected = [[rank] for rank in ranks], ranks, joined, [{"from": rank} for rank in ranks]
    assert on_workers(work, ranks) == [expected] * size


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("length", [0, 3, 20_001])
def test_allreduce_equals_numpy(size, length, monkeypatch):
    monkeypatch.setattr(exchange, "_PIECE_BYTES", 200_000)
    arrays = np.random.default_rng(0).integers(-(2**40), 2**40, (size, 2, length))
    for op, operation in OPERATIONS.items():
        for found in on_workers(lambda own, op=op: collective.allreduce(own.T, op), arrays):
            np.testing.assert_array_equal(found, operation.reduce(arrays).T)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i1", "u8"])
@pytest.mark.parametrize("shape", [(), (30_000,)])
def test_every_worker_gets_the_same_bits_in_the_type_given(dtype, shape):
    arrays = [(np.random.default_rng(seed).random(shape) * 20) for seed in range(5)]
    arrays = [np.asarray(own).astype(dtype) for own in arrays]
    first, *others = on_workers(lambda own: collective.allreduce(own, Op.SUM), arrays)
    assert (first.shape, first.dtype.name) == (shape, np.dtype(dtype).name)
    np.testing.assert_allclose(first, np.sum(arrays, axis=0, dtype=float), rtol=2e-3)
    assert all(own.tobytes() == first.tobytes() for own in others)


@pytest.mark.parametrize("size", [2, 3, 7, 32])
def test_a_large_array_costs_twice_its_size_in_logarithmically_many_messages(size):
    def work(array):
        collective.allreduce(array, Op.SUM)
        return current_communicator().peers

    array = np.ones(size * 10_000)
    for peers in on_workers(work, [array] * size):
        assert peers.n_bytes == 2 * (size - 1) * array.nbytes // size
        assert peers.n_messages <= 2 * np.ceil(np.log2(size))


@pytest.mark.parametrize("other", [np.ones(4), np.ones(3, np.int64), None], ids=str)
def test_workers_that_make_different_calls_are_told_so(other):
    def work(array):
        return collective.broadcast(1, 1) if array is None else collective.allreduce(array, Op.SUM)

    with pytest.raises(XGBoostError, match=r"out of step.*sum of 3 <f8"):
        on_workers(work, [np.ones(3), other])


def test_outside_a_job_there_is_one_worker(capsys):
    collective.init()
    assert (collective.get_rank(), collective.get_world_size()) == (0, 1)
    assert not collective.is_distributed()
    assert collective.broadcast("text", 0) == "text"
    assert collective.allreduce(array := np.arange(3), Op.SUM) is not array
    collective.communicator_print(" said\n")
    collective.finalize()
    assert capsys.readouterr().out == "said\n"


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="not list"):
        collective.allreduce([1], Op.SUM)
    with pytest.raises(XGBoostError, match="BITWISE_OR needs integers"):
        collective.allreduce(np.ones(1), Op.BITWISE_OR)
    with pytest.raises(XGBoostError, match="root must be a rank from 0 to 0"):
        collective.broadcast(1, 1)
    tracker = {"dmlc_tracker_uri": "127.0.0.1", "dmlc_tracker_port": 1}
    for args, message in (
        ({"dmlc_communicator": "federated"}, "must be 'rabit'"),
        (tracker, "dmlc_secret is missing"),
        (tracker | {"dmlc_secret": "s", "dmlc_timeout": "soon"}, "dmlc_timeout must be a number"),
        (tracker | {"dmlc_secret": "s", "DMLC_WORKER_PORT": 1 << 16}, "below 65536"),
        ({}, "needs the worker_args"),
    ):
        with pytest.raises(XGBoostError, match=message), collective.CommunicatorContext(**args):
            pass
    with pytest.warns(UserWarning, match="Did you mean 'dmlc_timeout'"):
        collective.init(dmlc_timout=3)
