"""Which connections carry a job, on clusters whose workers are threads of this process."""

import socket

import dask
import pytest
from distributed import Event, Security

from lumenboost import RabitTracker, collective
from lumenboost import dask as dxgb
from lumenboost._cluster import peers
from lumenboost.callback import TrainingCallback
from lumenboost.collective import Config
from lumenboost.dask import _communicator
from tests.support.big_jobs import SAMPLED, awkward_table, in_memory
from tests.support.dask_threads import cluster_client, halved_matrix

X, SIGNAL = awkward_table()
Y = SIGNAL > 0


@pytest.fixture(scope="module")
def client():
    with cluster_client(protocol="tcp") as client:
        yield client


def carrier(client, **options):
    class Record(TrainingCallback):
        def after_training(self, model):
            assert collective.broadcast(collective.get_rank(), 1) == 1
            model.set_attr(carrier=type(collective._peers()).__name__)
            return model

    trained = dxgb.train(
        client, SAMPLED, halved_matrix(client, X, Y), 4, callbacks=[Record()], **options
    )
    assert trained["booster"].get_dump() == in_memory(SAMPLED, X, label=Y).get_dump()
    return trained["booster"].attr("carrier")


def test_a_plain_cluster_opens_sockets_unless_told_not_to(client):
    with pytest.warns(UserWarning, match="tracker_host_ip has no effect"):
        assert carrier(client, coll_cfg=Config(tracker_host_ip="127.0.0.1")) == "SocketPeers"
    with dask.config.set({"lumenboost.own-sockets": False}):
        assert carrier(client) == "Mailbox"


def test_dasks_connections_serve_if_a_port_is_taken_or_blocked(client, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert carrier(client, coll_cfg=Config(worker_port=taken.getsockname()[1])) == "Mailbox"

    def blocked(*_):
        raise TimeoutError

    monkeypatch.setattr(peers, "dial", blocked)
    monkeypatch.setattr(_communicator, "_SECONDS_TO_CONNECT", 0.2)
    assert carrier(client) == "Mailbox"


def test_under_tls_nothing_leaves_dasks_connections():
    with cluster_client(protocol="tls", security=Security.temporary()) as client:
        assert carrier(client) == "Mailbox"


@pytest.mark.parametrize("own_sockets", [True, False])
def test_a_hung_worker_is_named_and_the_model_so_far_is_kept(client, own_sockets):
    release = Event(f"release {own_sockets}")

    class Hang(TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 2 and collective.get_rank() == 1:
                release.wait(60)

    options, hung = {"callbacks": [Hang()], "coll_cfg": Config(timeout=1)}, max(client.nthreads())
    try:
        with (
            dask.config.set({"lumenboost.own-sockets": own_sockets}),
            pytest.raises(dxgb.WorkerLostError, match=rf"\({hung}\).* waited 1 s") as caught,
        ):
            dxgb.train(client, SAMPLED, halved_matrix(client, X, Y), 4, **options)
    finally:
        release.set()
    assert caught.value.booster.get_dump() == in_memory(SAMPLED, X, 2, label=Y).get_dump()


def test_tasks_can_form_a_job_of_their_own(client):
    def rank_of(args):
        with dxgb.CommunicatorContext(**args):
            return collective.get_rank()

    tracker = RabitTracker(2, "127.0.0.1", sortby="task")
    tracker.start()
    workers = client.scheduler_info()["workers"]
    by_name = sorted(workers, key=lambda address: workers[address]["name"])
    tasks = [
        client.submit(rank_of, tracker.worker_args(), workers=[at], pure=False) for at in by_name
    ]
    assert client.gather(tasks) == [0, 1]
    tracker.wait_for(60)
