"""Workers that are alive but start no task: paused, or retired and not closed."""

import time

import pytest
from distributed import get_worker, wait
from distributed.core import Status

from lumenboost import dask as dxgb
from lumenboost.callback import TrainingCallback
from lumenboost.dask import _train
from tests.support.big_jobs import SAMPLED, awkward_table, in_memory
from tests.support.dask_threads import cluster_client, halved_matrix
from tests.support.gpus import cupy_as

X, SIGNAL = awkward_table()
Y = SIGNAL > 0


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(_train, "_SECONDS_TO_RESUME", 0.2)
    with cluster_client(protocol="tcp") as client:
        yield client


@pytest.fixture
def matrix(client):
    matrix = halved_matrix(client, X, Y)
    wait(matrix._bundles)
    assert len(_train._place(client, [matrix._bundles])) == 2
    return matrix


def retire(client, address):
    assert client.retire_workers([address], close_workers=False, remove=False)


def pause(client, address):
    client.run(lambda dask_worker: setattr(dask_worker, "status", Status.paused), workers=[address])
    while _train._workers(client)[address]:
        pass


def assert_trains(client, matrix, params=SAMPLED, **options):
    booster = dxgb.train(client, params, matrix, 3, **options)["booster"]
    assert booster.get_dump() == in_memory(SAMPLED, X, 3, label=Y).get_dump()


@pytest.mark.filterwarnings("error:A worker was lost")
@pytest.mark.parametrize("stop", [retire, pause])
def test_the_others_train_on_the_rows_of_a_stopped_worker(client, matrix, stop):
    stop(client, min(client.nthreads()))
    assert_trains(client, matrix)


@pytest.mark.parametrize("stop", [retire, pause])
def test_a_worker_that_stops_just_as_it_is_chosen_is_replaced(client, matrix, stop, monkeypatch):
    place = _train._place

    def place_then_stop(*arguments):
        monkeypatch.setattr(_train, "_place", place)
        shares = place(*arguments)
        stop(client, min(shares))
        return shares

    monkeypatch.setattr(_train, "_place", place_then_stop)
    with pytest.warns(UserWarning, match="A worker was lost after 0 whole rounds"):
        assert_trains(client, matrix)


@pytest.mark.filterwarnings("error:A worker was lost")
def test_workers_that_pause_while_training_carry_on(client, matrix):
    class Pause(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            worker = get_worker()
            worker.loop.add_callback(setattr, worker, "status", Status.paused)
            time.sleep(0.2)  # for the client to notice

    assert_trains(client, matrix, callbacks=[Pause()])


def test_a_cluster_that_stays_paused_is_named(client, matrix, monkeypatch):
    monkeypatch.setattr(_train, "_SECONDS_WITHOUT_WORKERS", 0.2)
    for address in client.nthreads():
        pause(client, address)
    with pytest.raises(dxgb.WorkerLostError, match="paused"):
        dxgb.train(client, SAMPLED, matrix)


def test_asking_for_a_gpu_warns_on_the_client(client, matrix):
    with cupy_as(None), pytest.warns(UserWarning, match="Using the CPU"):
        assert_trains(client, matrix, SAMPLED | {"device": "cuda"})
