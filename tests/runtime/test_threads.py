import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from lumenboost._runtime import (
    brief_parallel,
    cores,
    get_team,
    kernel,
    parallel,
    resolve_threads,
    team_size,
)
from lumenboost._runtime.intrinsics import atomic_add, atomic_load
from tests.support.kernels import needs_compiler, undeclared
from tests.support.processes import finish, start_python


@parallel
def count(task, thread, runs, threads):
    runs[task] += 1
    threads[task] = thread


@parallel
def refuse(task, _, culprit):
    if task == culprit:
        raise ValueError


@kernel
def count_often(team, n_loops, runs, threads):
    for loop in range(n_loops):
        count(team, 1 + loop % len(runs), runs, threads)


def tallies(n_tasks):
    return np.zeros(n_tasks, np.int64), np.zeros(n_tasks, np.int64)


@pytest.mark.parametrize("n_threads", [1, 2, 7])
@pytest.mark.parametrize("n_tasks", [0, 1, 2, 1000])
@needs_compiler
def test_each_task_runs_once_on_a_thread_of_the_team(n_threads, n_tasks):
    runs, threads = tallies(n_tasks)
    count(get_team(n_threads), n_tasks, runs, threads)
    assert (runs == 1).all()
    assert (threads < undeclared(team_size)(get_team(n_threads))).all()


@needs_compiler
def test_loops_in_quick_succession_do_not_mix():
    runs, threads = tallies(5)
    count_often(get_team(3), 50_000, runs, threads)
    assert runs.tolist() == [50_000, 40_000, 30_000, 20_000, 10_000]


@needs_compiler
def test_sleeping_workers_wake_for_the_next_loop():
    runs, threads = tallies(3_000_000)
    for _ in range(50):
        time.sleep(0.02)
        count(get_team(2), len(runs), runs, threads)
        if threads.any():
            break
    assert threads.any()


@pytest.mark.parametrize("n_threads", [1, 3])
@needs_compiler
def test_a_failing_task_raises_and_leaves_the_team_usable(n_threads):
    with pytest.raises(RuntimeError, match="refuse"):
        refuse(get_team(n_threads), 100, 41)
    refuse(get_team(n_threads), 100, -1)


@needs_compiler
def test_callers_have_their_own_workers_which_end_with_them():
    before, results = set(threading.enumerate()), []

    def call():
        runs, threads = tallies(4)
        count_often(get_team(3), 4000, runs, threads)
        results.append(runs.tolist())

    callers = [threading.Thread(target=call) for _ in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert results == [[4000, 3000, 2000, 1000]] * 4
    for worker in set(threading.enumerate()) - before:
        worker.join(10)
    assert set(threading.enumerate()) <= before


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(cores, "available_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_THREAD_LIMIT", raising=False)


@pytest.mark.parametrize(
    ("requested", "default", "limit", "expected"),
    [
        *((0, "", "", 8), (-1, "3", "", 3), (2, "3", "", 2), (99, "", "", 8), (5, "3", "", 5)),
        *((0, "3,2", "", 3), (0, " 4 , 1", "", 4), (0, "0", "0", 8), (0, "many", "-1", 8)),
        *((0, "", "3", 3), (0, "4", "3", 3), (5, "", "3", 3), (2, "", "3", 2)),
    ],
)
def test_thread_count_respects_the_machine(
    eight_cores, monkeypatch, requested, default, limit, expected
):
    monkeypatch.setenv("OMP_NUM_THREADS", default)
    monkeypatch.setenv("OMP_THREAD_LIMIT", limit)
    assert resolve_threads(requested) == expected


@pytest.mark.parametrize("user_api", [None, "openmp"])
def test_threadpoolctl_limits_the_current_thread(eight_cores, monkeypatch, user_api):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with threadpool_limits(3, user_api):
        with threadpool_limits(1, user_api), ThreadPoolExecutor(1) as pool:
            assert (resolve_threads(0), resolve_threads(5)) == (1, 1)
            assert pool.submit(resolve_threads, 5).result() == 5
        assert (resolve_threads(0), resolve_threads(2), resolve_threads(5)) == (3, 2, 3)
    with threadpool_limits(1, "blas"):
        assert (resolve_threads(0), resolve_threads(5)) == (2, 5)


@pytest.mark.parametrize("modules", ["lumenboost, threadpoolctl", "threadpoolctl, lumenboost"])
def test_a_limit_holds_from_before_the_first_use(modules):
    code = f"""
import {modules}
with threadpoolctl.threadpool_limits(1, "openmp"):
    from lumenboost._runtime import resolve_threads
    assert resolve_threads(2) == 1
"""
    finish(start_python(code))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_container_quotas_are_read(tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cores._container_quota(tmp_path) == expected


@brief_parallel
def wait_for_python(task, thread, flags):
    """Raise a flag, and look for an answer for a while. The last task of three then fails."""
    atomic_add(flags, 0, 1)
    for _ in range(flags[2]):
        if atomic_load(flags, 1):
            break
    flags[3] = atomic_load(flags, 1)
    if task == 2:
        raise ValueError


@pytest.mark.parametrize(("n_tasks", "patience", "is_answered"), [(1, 10**7, 0), (2, 10**11, 1)])
@needs_compiler
def test_a_brief_loop_keeps_the_gil_only_for_a_lone_task(n_tasks, patience, is_answered):
    flags = np.array([0, 0, patience, -1])

    def answer():
        while not flags[0]:
            time.sleep(0.001)
        flags[1] = 1

    (thread := threading.Thread(target=answer)).start()
    wait_for_python(get_team(1), n_tasks, flags)
    thread.join()
    assert flags[3] == is_answered
    with pytest.raises(RuntimeError, match="wait_for_python"):
        wait_for_python(get_team(2), 3, flags)
