import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lumenboost
from lumenboost._runtime.kernels import Kernel
from lumenboost._runtime.random import derive
from tests.support import tables
from tests.support.kernels import needs_compiler
from tests.support.processes import PATIENCE, finish, isolated, linux_only, start_python

X, Y = tables.regression(n_rows=6000)
JOBS = [
    {},
    {"tree_method": "exact"},
    {"tree_method": "approx", "objective": "reg:pseudohubererror"},
    {"subsample": 0.5, "colsample_bytree": 0.5, "max_bin": 16},
]


def train(job=0, n_threads=3, matrix=None):
    params = JOBS[job % len(JOBS)] | {"nthread": n_threads, "max_depth": 4}
    return lumenboost.train(params, matrix or lumenboost.DMatrix(X, Y), 4)


def answers(booster, matrix=None):
    """Return everything that a model can be asked, as bytes."""
    return [
        booster.inplace_predict(X).tobytes(),
        booster.inplace_predict(X[:1]).tobytes(),
        booster.inplace_predict(X[:50], iteration_range=(1, 3)).tobytes(),
        booster.predict(matrix or lumenboost.DMatrix(X, Y)).tobytes(),
        booster.predict(lumenboost.DMatrix(X[:200]), pred_contribs=True).tobytes(),
        booster.get_dump(with_stats=True),
    ]


def run_in_fork(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE / 2)
    child.kill()
    assert child.exitcode == 0


@isolated
def test_threads_that_fit_at_once_on_one_matrix_get_what_they_would_alone():
    shared = lumenboost.DMatrix(X, Y)
    # The threads go first, so that they also race to load the kernels.
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda job: answers(train(job, matrix=shared), shared), range(16)))
    assert found == [answers(train(job, n_threads=1)) for job in range(len(JOBS))] * 4


@isolated
def test_threads_that_predict_while_another_trains_see_only_whole_rounds():
    matrix, booster, n_rounds = lumenboost.DMatrix(X, Y), train(), 60
    held_out, is_done = lumenboost.DMatrix(X[:40]), threading.Event()

    def watch(predict):
        seen = set()
        while not is_done.is_set():
            seen.add(predict().tobytes())
        return seen

    with ThreadPoolExecutor(4) as pool:
        ways = [lambda: booster.inplace_predict(X[:40]), lambda: booster.predict(held_out)]
        watchers = [pool.submit(watch, way) for way in ways * 2]
        try:
            for round in range(4, n_rounds):
                booster.update(matrix, round)
        finally:
            is_done.set()
    stages = {booster[: n + 1].inplace_predict(X[:40]).tobytes() for n in range(n_rounds)}
    assert set().union(*(watcher.result() for watcher in watchers)) <= stages


@linux_only
@isolated
def test_a_child_and_a_grandchild_go_on_with_what_they_inherit():
    matrix = lumenboost.DMatrix(X, Y)
    expected = answers(train(matrix=matrix))
    booster = lumenboost.Booster({"nthread": 3, "max_depth": 4}, [matrix])

    def go_on(round):
        booster.update(matrix, round)
        if round < 3:
            run_in_fork(lambda: go_on(round + 1))
        else:
            assert answers(booster) == answers(train()) == expected

    go_on(0)
    assert answers(train()) == expected


@linux_only
@isolated
def test_a_fork_while_another_thread_is_inside_a_round():
    matrix, booster = lumenboost.DMatrix(X, Y), train()
    expected = answers(booster)
    is_inside, may_leave = threading.Event(), threading.Event()

    def dawdle(margins, _):
        is_inside.set()
        may_leave.wait()
        return margins - Y, np.ones_like(margins)

    def in_child():
        assert answers(booster, matrix) == expected
        booster.update(matrix, 4)

    threading.Thread(target=booster.update, args=(matrix, 4, dawdle), daemon=True).start()
    is_inside.wait()
    run_in_fork(in_child)
    may_leave.set()


@linux_only
@isolated
def test_a_fork_while_another_thread_is_loading_a_kernel():
    is_loading, load = threading.Event(), Kernel.address_of

    def load_slowly(*arguments):
        Kernel.address_of = load
        is_loading.set()
        time.sleep(0.3)
        return load(*arguments)

    train()  # leaves the kernels of `exact` to be loaded
    import lumenboost._trees.exact  # noqa: F401

    Kernel.address_of = load_slowly
    threading.Thread(target=train, args=(1,)).start()
    is_loading.wait()
    run_in_fork(lambda: answers(train()))


@linux_only
@needs_compiler
@isolated
def test_a_fork_while_another_thread_is_importing_the_compiler():
    is_importing = threading.Event()

    def import_slowly(event, arguments):
        if event == "import" and arguments[0] == "llvmlite.binding" and not is_importing.is_set():
            is_importing.set()
            time.sleep(0.3)

    assert "llvmlite" not in sys.modules
    sys.addaudithook(import_slowly)
    threading.Thread(target=derive, args=(0, 0)).start()
    is_importing.wait()
    run_in_fork(lambda: derive(0, 0))


@isolated
def test_idle_threads_use_no_cpu():
    answers(train(n_threads=8))
    assert sum(thread.name == "lumenboost" for thread in threading.enumerate()) >= 7
    for _ in range(100):  # on a busy machine, the workers need a while to use up their turns
        before = time.process_time()
        time.sleep(0.2)
        if time.process_time() - before < 0.001:
            return
    raise AssertionError("the workers never fell asleep")


LEAVING = """
import atexit, threading, time, numpy as np

atexit.register(lambda: print(train().num_boosted_rounds()))  # runs after our own handlers

import lumenboost

X = np.random.default_rng(0).normal(size=(40_000, 8))

def train(n_rounds=2, method="hist"):
    params = {"nthread": 2, "tree_method": method}
    return lumenboost.train(params, lumenboost.DMatrix(X, X[:, 0]), n_rounds)

def keep_busy():
    while True:
        train(50).inplace_predict(X)

def outlive():
    threading.main_thread().join()
    train(), train(method="exact")
"""


@pytest.mark.parametrize(
    "last_words",
    [
        "train()",
        "train(); threading.Thread(target=keep_busy, daemon=True).start(); time.sleep(0.2)",
        "threading.Thread(target=outlive).start()",
    ],
    ids=["idle workers", "a busy daemon", "a fit after the main thread"],
)
def test_the_process_exits_cleanly(last_words):
    output, errors = finish(start_python(LEAVING + last_words))
    assert "Traceback" not in errors, errors
    assert output == "2\n"
