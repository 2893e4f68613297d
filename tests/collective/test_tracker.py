"""Real sockets, on loopback. Workers are processes where they must die, and otherwise threads."""

import os
import pickle
import signal
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import polars as pl
import psutil
import pytest

import lumenboost as xgb
from lumenboost import collective
from lumenboost._cluster import links, member
from lumenboost.collective import CommunicatorContext, Op, WorkerLostError
from lumenboost.core import XGBoostError
from tests.support.big_jobs import SAMPLED, assert_same_model, awkward_table, in_memory
from tests.support.guides import blocks, write_examples_files
from tests.support.processes import finish, linux_only, start_python

X, SIGNAL = awkward_table()
Y = SIGNAL > 0
WORKER = """
import os, pickle, signal, sys
import numpy as np
import lumenboost as xgb

with open(os.environ["JOB"], "rb") as file:
    X, y, params, fault = pickle.load(file)


class Fault(xgb.callback.TrainingCallback):
    def before_iteration(self, model, epoch, evals_log):
        if fault and epoch == 3 and xgb.collective.get_rank() == 1:
            os.kill(os.getpid(), fault)


try:
    with xgb.collective.CommunicatorContext():  # from the environment
        shards = np.array_split(np.arange(len(X)), xgb.collective.get_world_size())
        rows = shards[xgb.collective.get_rank()]
        matrix = xgb.QuantileDMatrix(X[rows], y[rows], nthread=1)
        result = xgb.train(params, matrix, 5, evals=[(matrix, "train")], callbacks=[Fault()])
except xgb.collective.WorkerLostError as error:
    result = error
with open(os.environ["JOB"] + os.environ["DMLC_TASK_ID"], "wb") as file:
    pickle.dump(result, file)
"""


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    def held():
        threads = [own for own in threading.enumerate() if own.name.endswith(("tracker", "member"))]
        return threads, {own.fd for own in psutil.Process().net_connections()}

    _, before = held()
    yield
    threads, after = held()
    assert not threads
    assert after <= before


def started(n_workers, **options):
    tracker = xgb.RabitTracker(n_workers, "127.0.0.1", sortby="task", **options)
    tracker.start()
    return tracker


def start_processes(tracker, n_workers, folder, fault=None, **environment):
    (folder / "job").write_bytes(pickle.dumps((X, Y, SAMPLED | {"nthread": 1}, fault)))
    environment |= {name.upper(): str(value) for name, value in tracker.worker_args().items()}
    return [
        start_python(WORKER, JOB=str(folder / "job"), DMLC_TASK_ID=str(rank), **environment)
        for rank in range(n_workers)
    ]


def result_of(processes, rank, folder):
    finish(processes[rank])
    return pickle.loads((folder / f"job{rank}").read_bytes())


def in_threads(tracker, work, tasks, **args):
    """Return what each worker returned or raised."""

    def run(task):
        with CommunicatorContext(**tracker.worker_args() | args, dmlc_task_id=str(task)):
            return work()

    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(run, task) for task in tasks]
    return [future.exception() or future.result() for future in futures]


def add_ranks():
    return int(collective.allreduce(np.array(collective.get_rank()), Op.SUM))


def assert_all_lost(tracker, results, message):
    with pytest.raises(WorkerLostError, match=message) as verdict:
        tracker.wait_for(60)
    for result in results:
        assert isinstance(result, WorkerLostError)
        assert str(result) == str(verdict.value)


@pytest.mark.parametrize("n_workers", [2, 3, 5])
def test_processes_give_the_model_of_one_machine(n_workers, tmp_path, capsys):
    expected, tracker = in_memory(SAMPLED, X, 5, label=Y), started(n_workers)
    processes = start_processes(tracker, n_workers, tmp_path)
    for rank in range(n_workers):
        booster = result_of(processes, rank, tmp_path)
        np.testing.assert_array_equal(booster.inplace_predict(X), expected.inplace_predict(X))
        assert booster.get_dump(with_stats=True) == expected.get_dump(with_stats=True)
    tracker.wait_for(60)
    lines, score = capsys.readouterr().out.splitlines(), expected.eval(xgb.DMatrix(X, Y))
    assert (len(lines), lines[-1]) == (5, f"[4]\ttrain-logloss:{float(score.split(':')[1]):.5f}")


@linux_only
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
def test_a_killed_or_frozen_worker_is_named_and_the_rest_keep_the_model(fault, tmp_path):
    tracker, limit = started(3), {"DMLC_TIMEOUT": "5"} if fault == "SIGSTOP" else {}
    processes = start_processes(tracker, 3, tmp_path, getattr(signal, fault), **limit)
    try:
        errors = [result_of(processes, rank, tmp_path) for rank in (0, 2)]
        assert_all_lost(tracker, errors, rf"worker 1 \(task '1', process {processes[1].pid} on ")
    finally:
        processes[1].kill()
        processes[1].communicate()
    for error in errors:
        assert len(error.history["train"]["logloss"]) == error.booster.num_boosted_rounds() >= 2
        n_left = 5 - error.booster.num_boosted_rounds()
        resumed = xgb.train({}, xgb.DMatrix(X, Y), n_left, xgb_model=error.booster)
        assert resumed.get_dump() == in_memory(SAMPLED, X, 5, label=Y).get_dump()


def test_stopped_heartbeats_fail_the_job_long_before_the_timeout(monkeypatch):
    monkeypatch.setattr(member, "_DEFAULT_SILENCE", 1)
    done = threading.Barrier(2)

    def work():
        if collective.get_rank():
            with collective._peers()._sending:
                done.wait()
            return None
        try:
            return add_ranks()
        finally:
            done.wait()

    results = in_threads(tracker := started(2), work, "ab")
    assert_all_lost(tracker, results[:1], r"Heard nothing for 1 s from worker 1 \(task 'b'")


def test_a_hung_worker_is_named_even_by_those_that_wait_for_another():
    done = threading.Barrier(6)

    def work():
        try:
            return None if collective.get_rank() == 3 else add_ranks()
        finally:
            done.wait()

    results = in_threads(tracker := started(6), work, range(6), dmlc_timeout=2)
    del results[3]
    assert_all_lost(tracker, results, r"Waited 2 s for worker 3 \([^)]*\)\. ")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 1 / 0, r"failed on worker 2 .* ZeroDivisionError: division by zero"),
        (lambda: None, r"still needed worker 2 .* has left it"),
        (collective.signal_error, r"failed on worker 2 .* signal_error"),
    ],
    ids=["raises", "leaves", "signals"],
)
def test_a_worker_that_gives_up_is_named(fault, message):
    tracker = started(4)
    results = in_threads(
        tracker, lambda: fault() if collective.get_rank() == 2 else add_ranks(), "abcd"
    )
    del results[2]
    assert_all_lost(tracker, results, message)


@pytest.mark.parametrize(("options", "args"), [({"timeout": 1}, {}), ({}, {"dmlc_timeout": 1})])
def test_a_worker_that_never_arrives(options, args):
    results = in_threads(tracker := started(3, **options), add_ranks, "ac", **args)
    assert_all_lost(tracker, results, r"1 of 3 workers did not arrive within 1 s.*task 'c'")


@pytest.mark.parametrize(
    ("tasks", "ending"),
    [("02", r"Of tasks 0 to 3, missing: 1, 3\."), ("04", r"\)\.$"), ("00", r"\)\.$")],
    ids=["numbered", "out of range", "repeated"],
)
def test_absent_tasks_are_named_only_if_their_numbers_tell(tasks, ending):
    results = in_threads(tracker := started(4, timeout=1), add_ranks, tasks)
    assert_all_lost(tracker, results, f"2 of 4 workers did not arrive.*{ending}")


def test_workers_fail_when_the_tracker_is_stopped():
    def work():
        while True:
            add_ranks()

    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(in_threads, tracker := started(2), work, "ab")
        with pytest.raises(ValueError, match="Timeout"):
            tracker.wait_for(1)
    assert all(isinstance(own, WorkerLostError) for own in results.result())


def test_ranks_follow_the_task_ids_and_ports_close_once_all_have_met():
    def work():
        add_ranks()
        ports = {own.laddr for own in psutil.Process().net_connections() if own.status == "LISTEN"}
        return collective.get_rank(), collective.is_distributed(), ports - before

    before = {own.laddr for own in psutil.Process().net_connections()}
    results = in_threads(tracker := started(3), work, [10, 9, 11], n_workers=3)
    tracker.wait_for(60)
    assert results == [(rank, True, set()) for rank in (1, 0, 2)]


def test_large_messages_cross_in_both_directions_at_once():
    arrays = np.random.default_rng(0).integers(0, 99, (3, 3_000_000))

    def work():
        total = collective.allreduce(arrays[collective.get_rank()], Op.SUM)
        return total, collective.broadcast(arrays[collective.get_rank()], 2)

    for total, last in in_threads(tracker := started(3), work, "abc"):
        np.testing.assert_array_equal(total, arrays.sum(axis=0))
        np.testing.assert_array_equal(last, arrays[2])
    tracker.wait_for(60)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_strangers_neither_join_nor_delay_nor_have_anything_unpickled(tmp_path):
    tracker, before = started(2), psutil.Process().net_connections()
    args, payload = tracker.worker_args(), pickle.dumps(Trap(str(tmp_path / "trapped")))
    with pytest.raises(XGBoostError, match="has another secret"):
        collective.init(**args | {"dmlc_secret": "not the secret of this job"})
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(in_threads, tracker, add_ranks, "a")
        while not tracker._roster.has_workers:
            time.sleep(0.01)
        (worker,) = set(psutil.Process().net_connections()).difference(before) & listening()
        assert worker.laddr.ip == "127.0.0.1"
        strangers = []
        for address in worker.laddr, (args["dmlc_tracker_uri"], args["dmlc_tracker_port"]):
            for data in b"", b"\0" * 63, struct.pack("<Q56s", len(payload), b"0") + payload:
                strangers.append(socket.create_connection(address, 60))
                strangers[-1].sendall(data)
        assert in_threads(tracker, add_ranks, "b") == first.result() == [1]
    tracker.wait_for(60)
    for stranger in strangers:
        stranger.close()
    assert not (tmp_path / "trapped").exists()


def listening():
    return {own for own in psutil.Process().net_connections() if own.status == "LISTEN"}


def test_a_worker_sends_nothing_but_its_proof_to_a_false_tracker():
    def pretend():
        with closing(server.accept()[0]) as connection, connection.makefile("rb") as stream:
            connection.sendall(b"c" * 32)
            answer = stream.read(64)
            connection.sendall(answer[32:])  # the worker's own proof, reflected
            return answer + stream.read()

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        heard, (host, port) = pool.submit(pretend), server.getsockname()
        with pytest.raises(XGBoostError, match="has another secret"):
            collective.init(dmlc_tracker_uri=host, dmlc_tracker_port=port, dmlc_secret="s" * 20)
    assert len(heard.result()) == 64
    assert b"s" * 20 not in heard.result()


def test_a_message_over_the_limit_is_refused_by_either_end(monkeypatch):
    args = (tracker := started(1)).worker_args()
    address = args["dmlc_tracker_uri"], args["dmlc_tracker_port"]
    with closing(links.dial(address, args["dmlc_secret"], 60)) as link:
        link._socket.sendall(struct.pack("<Q56s", links.MAX_MESSAGE_BYTES + 1, b"join"))
        with pytest.raises(ConnectionError):
            link.receive(60)
    tracker.free()
    monkeypatch.setattr(links, "MAX_MESSAGE_BYTES", 10_000)
    tracker = started(2)
    sender, receiver = in_threads(tracker, lambda: collective.broadcast(bytes(20_000), 0), "ab")
    assert "may have 10,000 bytes" in str(sender)
    assert_all_lost(tracker, [receiver], "worker 0 .* may have 10,000 bytes")


def test_each_tracker_has_its_own_secret_and_releases_its_port_when_dropped():
    before, trackers = listening(), [started(1), xgb.RabitTracker(1, "127.0.0.1")]
    assert {own.laddr.ip for own in listening() - before} == {"127.0.0.1"}
    assert len({own.worker_args()["dmlc_secret"] for own in trackers}) == 2
    args, thread = trackers[0].worker_args(), trackers[0]._roster.thread
    del trackers
    thread.join(60)
    assert listening() == before
    with pytest.raises(XGBoostError, match="Cannot reach the tracker"):
        collective.init(**args, dmlc_retry=0)


def test_a_lone_worker_is_distributed_and_mistakes_are_named():
    tracker = started(1, secret="a secret that the launcher chose")
    with CommunicatorContext(**tracker.worker_args()) as args:
        assert collective.is_distributed()
        assert_same_model(in_memory(SAMPLED, X, label=Y), xgb.train(SAMPLED, xgb.DMatrix(X, Y), 4))
        with pytest.raises(XGBoostError, match="already"):
            collective.init(**args)
    tracker.wait_for()
    with pytest.raises(XGBoostError, match="only once"):
        tracker.start()
    results = in_threads(tracker := started(1), add_ranks, "a", n_workers=2)
    assert "n_workers is 2" in str(results[0])
    tracker.free()
    for options in (
        {"n_workers": 0},
        {"port": -1},
        {"sortby": "x"},
        {"timeout": -1},
        {"secret": "x"},
    ):
        with pytest.raises(XGBoostError, match=next(iter(options))):
            xgb.RabitTracker(**{"n_workers": 1, "host_ip": "127.0.0.1"} | options)


@linux_only
def test_the_example_in_the_guide(tmp_path):
    write_examples_files(tmp_path)
    (script,) = [block for block in blocks("clusters.md", "python") if "RabitTracker" in block]
    (tmp_path / "example.py").write_text(script)
    finish(
        start_python("import runpy; runpy.run_path('example.py', run_name='__main__')", tmp_path)
    )
    sales = pl.read_parquet(tmp_path / "sales")
    expected = in_memory({"max_depth": 6}, sales.drop("price"), 10, label=sales["price"])
    assert xgb.Booster(model_file=tmp_path / "model.json").get_dump() == expected.get_dump()
