"""A team of threads that share out the tasks of a loop, all in compiled code.

The caller deals each thread, itself included, an equal run of the tasks. A thread works through
its own run, so that it meets the same data loop after loop and finds it in its own cache; then it
helps with the others' runs. Tasks are claimed by tickets, which count on from loop to loop, so a
slow worker can never mistake one loop for the next:

    a seat's tickets   ... earlier loops ... | ......... NEXT ......... | END
                                               claimed      unclaimed

The caller waits only for tasks that were claimed, never for a worker, so a sleeping or descheduled
thread delays nothing. Idle workers spin briefly, then yield, then sleep on a lock.
"""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from lumenboost._runtime.arrays import aligned_zeros
from lumenboost._runtime.intrinsics import (
    acquire_lock,
    atomic_add,
    atomic_load,
    call_task,
    compare_and_swap,
    release_lock,
    spin_hint,
    yield_core,
)
from lumenboost._runtime.kernels import kernel, loop_kernel
from lumenboost._types import Longs

Team: TypeAlias = Longs

# A row for each thread's seat, 128 bytes long so that no two share a cache line.
_FUNCTION, _ARGUMENTS, _TASK_OFFSET, _NEXT, _END, _DONE, _FAILED = range(7)
_N_LOOPS = 7  # that the team has shared, in the first seat; benchmarks read it
_ASLEEP, _ALARM, _DISMISSED = range(8, 11)
_SEAT_SIZE = 16

# Together about half a millisecond: longer than the gaps between the loops of a fit.
_SPINS = 500
_YIELDS = 1000

_TEAMS_KEPT = 4
_STEPS_WITHOUT_CTRL_C = 1 << 24  # of up to 30 ns each


@kernel
def team_size(team: Team) -> int:
    return len(team)


@loop_kernel
def run_loop(team: Team, n_tasks: int, function: int, arguments: int) -> bool:
    """Run every task, and return whether one failed."""
    n_seats, failures = min(len(team), n_tasks), 0
    if n_seats <= 1:
        for task in range(n_tasks):
            failures += call_task(function, arguments, task, 0)
        return failures > 0
    team[0, _N_LOOPS] += 1
    for index in range(n_seats - 1, -1, -1):
        seat, first = team[index], n_tasks * index // n_seats
        seat[_FUNCTION], seat[_ARGUMENTS], seat[_FAILED] = function, arguments, 0
        seat[_TASK_OFFSET] = first - seat[_END]
        atomic_add(seat, _END, n_tasks * (index + 1) // n_seats - first)
        _wake(seat)
    _claim_tasks(team, 0)
    for index in range(n_seats):
        waited = 0
        while atomic_load(team[index], _DONE) != team[index, _END]:
            _wait(waited)
            waited += 1
        failures += team[index, _FAILED]
    return failures > 0


@kernel
def _claim_tasks(team: Team, thread: int) -> None:
    for step in range(len(team)):
        seat = team[(thread + step) % len(team)]
        ticket = atomic_load(seat, _NEXT)
        while ticket < atomic_load(seat, _END):
            if compare_and_swap(seat, _NEXT, ticket, ticket + 1):
                if call_task(
                    seat[_FUNCTION], seat[_ARGUMENTS], ticket + seat[_TASK_OFFSET], thread
                ):
                    seat[_FAILED] = 1
                atomic_add(seat, _DONE, 1)
            ticket = atomic_load(seat, _NEXT)


@kernel
def _wait(waited: int) -> None:
    if waited < _SPINS:
        spin_hint()
    else:
        yield_core()


@kernel
def _wake(seat: Longs) -> None:
    if atomic_load(seat, _ASLEEP) and compare_and_swap(seat, _ASLEEP, 1, 0):
        release_lock(seat[_ALARM])


@kernel
def _is_wanted(seat: Longs) -> bool:
    return atomic_load(seat, _NEXT) < atomic_load(seat, _END) or atomic_load(seat, _DISMISSED) > 0


@kernel
def _serve(team: Team, thread: int) -> None:
    """A worker's whole life. Thread 0, the caller, comes here only to dismiss them all."""
    for index in range(len(team) if thread == 0 else 0):
        atomic_add(team[index], _DISMISSED, 1)
        _wake(team[index])
    seat, waited = team[thread], 0
    while not atomic_load(seat, _DISMISSED):
        if _is_wanted(seat):
            _claim_tasks(team, thread)
            waited = 0
        elif waited < _SPINS + _YIELDS:
            _wait(waited)
            waited += 1
        else:
            # Whoever clears the flag owes the alarm a release, unless it is the worker itself.
            atomic_add(seat, _ASLEEP, 1)
            if not (_is_wanted(seat) and compare_and_swap(seat, _ASLEEP, 1, 0)):
                acquire_lock(seat[_ALARM])
            waited = 0


def _new_seats(n_threads: int) -> Team:
    return aligned_zeros((n_threads, _SEAT_SIZE), np.int64)


_ALONE = _new_seats(1)

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_take_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))


class _Workers:
    """The threads of one team. They end when this is dropped, or at exit."""

    def __init__(self, n_threads: int) -> None:
        _serve(_new_seats(1), 0)  # compile here, where an error or Ctrl-C can surface
        self.team = _new_seats(n_threads)
        running: list[threading.Lock] = []
        weakref.finalize(self, _dismiss, self.team, running, os.getpid())
        for index in range(1, n_threads):
            alarm = self.team[index, _ALARM] = _new_lock()
            _take_lock(alarm, 0)
            is_running = threading.Lock()
            is_running.acquire()
            arguments = self.team, index, is_running
            try:
                threading.Thread(None, _work, "lumenboost", arguments, daemon=True).start()
            except RuntimeError:  # the system has no more threads: those we have take every task
                break
            running.append(is_running)


def _work(team: Team, index: int, is_running: "threading.Lock") -> None:
    try:
        _serve(team, index)
    finally:
        is_running.release()


def _dismiss(team: Team, running: "list[threading.Lock]", owner_pid: int) -> None:
    """Wait for the workers, since the interpreter may be about to unload their code."""
    if os.getpid() == owner_pid:
        _serve(team, 0)
        for is_running in running:
            is_running.acquire()  # `Thread.join` would register the ending thread anew
        for alarm in team[:, _ALARM].tolist():
            if alarm:
                _free_lock(alarm)


class _ThreadTeams(threading.local):
    """Each calling thread has teams of its own, so that concurrent calls share nothing."""

    def __init__(self) -> None:
        self.workers = lru_cache(_TEAMS_KEPT)(_Workers)


_teams = _ThreadTeams()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _teams.workers.cache_clear())


def get_team(n_threads: int) -> Team:
    """Return the calling thread's team of that size. Ask again each time: a fork replaces it."""
    return _ALONE if n_threads <= 1 else _teams.workers(n_threads).team


# ---- Threads for Python functions that release the GIL, such as NumPy's sorts --------------------


class ThreadPool(ThreadPoolExecutor):
    """Does the work in the caller's thread when it can get no other.

    Python's pool refuses all work once the main thread has ended, which would break a fit in any
    thread that outlives it.
    """

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future:
        future: Future = Future()
        claim = threading.Lock()  # a pool that fails to start a thread has queued the work already

        def run() -> None:
            if claim.acquire(blocking=False) and future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments, **options))
                except BaseException as error:
                    future.set_exception(error)

        try:
            super().submit(run)
        except RuntimeError:
            run()
        return future


def run_until_stopped(work: Callable[[], object], n_steps: int, stop_out: Longs) -> None:
    """Run a long kernel on another thread, so that this one can see Ctrl-C and raise its flag."""
    if n_steps <= _STEPS_WITHOUT_CTRL_C:
        work()
        return
    with ThreadPool(1, "lumenboost-call") as pool:
        try:
            future = pool.submit(work)
            while not wait([future], timeout=0.1).done:  # on Windows, no signal ends a wait
                pass
        finally:
            stop_out[0] = 1
    future.result()
