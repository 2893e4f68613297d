"""A team of threads that share out the tasks of a loop, all in compiled code.

The caller posts a loop in a mailbox and works on it too. Tasks are numbered by tickets, which
count on from loop to loop, so a slow worker can never mistake one loop for the next:

    tickets   ... earlier loops ... | FIRST ....... NEXT ....... | END
                                      claimed       unclaimed

The caller waits only for tasks that were claimed, never for a worker, so a sleeping or descheduled
thread delays nothing. Idle workers spin briefly, then yield, then sleep on a lock.
"""

import ctypes
import os
import threading
import weakref
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from lumenboost._runtime.atomics import (
    acquire_lock,
    atomic_add,
    atomic_load,
    call_task,
    compare_and_swap,
    release_lock,
    spin_hint,
    yield_core,
)
from lumenboost._runtime.kernels import kernel
from lumenboost._types import Longs

Team: TypeAlias = Longs

# The mailbox. Cells that different threads write lie 128 bytes apart.
_FUNCTION, _ARGUMENTS, _FIRST, _END, _NEXT, _FAILED, _DISMISSED = range(7)
_DONE = 16
_SEATS = 32  # then a seat for each thread:
_ASLEEP, _LOCK = range(2)
_SEAT_SIZE = 2

# Together about half a millisecond: longer than the gaps between the loops of a fit.
_SPINS = 500
_YIELDS = 1000

_TEAMS_KEPT = 4


@kernel
def team_size(team: Team) -> int:
    return (len(team) - _SEATS) // _SEAT_SIZE


@kernel
def run_loop(team: Team, n_tasks: int, function: int, arguments: int) -> bool:
    """Run every task, and return whether one failed."""
    n_helpers = min(team_size(team), n_tasks) - 1
    if n_helpers <= 0:
        failures = 0
        for task in range(n_tasks):
            failures += call_task(function, arguments, task, 0)
        return failures > 0
    team[_FUNCTION] = function
    team[_ARGUMENTS] = arguments
    team[_FAILED] = 0
    team[_FIRST] = team[_END]
    end = atomic_add(team, _END, n_tasks) + n_tasks
    _wake(team, n_helpers)
    _claim_tasks(team, 0)
    waited = 0
    while atomic_load(team, _DONE) != end:
        _wait(waited)
        waited += 1
    return team[_FAILED] > 0


@kernel
def _claim_tasks(team: Team, thread: int) -> None:
    while True:
        ticket = atomic_load(team, _NEXT)
        if ticket >= atomic_load(team, _END):
            return
        if compare_and_swap(team, _NEXT, ticket, ticket + 1):
            if call_task(team[_FUNCTION], team[_ARGUMENTS], ticket - team[_FIRST], thread):
                team[_FAILED] = 1
            atomic_add(team, _DONE, 1)


@kernel
def _wait(waited: int) -> None:
    if waited < _SPINS:
        spin_hint()
    else:
        yield_core()


@kernel
def _wake(team: Team, n_workers: int) -> None:
    for seat in range(_SEATS + _SEAT_SIZE, _SEATS + (n_workers + 1) * _SEAT_SIZE, _SEAT_SIZE):
        if atomic_load(team, seat + _ASLEEP) and compare_and_swap(team, seat + _ASLEEP, 1, 0):
            release_lock(team[seat + _LOCK])


@kernel
def _is_wanted(team: Team) -> bool:
    return atomic_load(team, _NEXT) < atomic_load(team, _END) or atomic_load(team, _DISMISSED) > 0


@kernel
def _serve(team: Team, thread: int) -> None:
    """A worker's whole life. Thread 0, the caller, comes here only to end it."""
    if thread == 0:
        atomic_add(team, _DISMISSED, 1)
        _wake(team, team_size(team) - 1)
    seat = _SEATS + thread * _SEAT_SIZE
    waited = 0
    while not atomic_load(team, _DISMISSED):
        if _is_wanted(team):
            _claim_tasks(team, thread)
            waited = 0
        elif waited < _SPINS + _YIELDS:
            _wait(waited)
            waited += 1
        else:
            # Whoever clears the flag owes the lock a release, unless it is the worker itself.
            atomic_add(team, seat + _ASLEEP, 1)
            if not (_is_wanted(team) and compare_and_swap(team, seat + _ASLEEP, 1, 0)):
                acquire_lock(team[seat + _LOCK])
            waited = 0


def _new_mailbox(n_threads: int) -> Team:
    return np.zeros(_SEATS + n_threads * _SEAT_SIZE, np.int64)


_ALONE = _new_mailbox(1)

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_take_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))


class _Workers:
    """The threads behind one mailbox. They end when this is dropped, or at exit."""

    def __init__(self, n_threads: int) -> None:
        _serve(_new_mailbox(1), 0)  # compile here, where an error or Ctrl-C can surface
        self.team = _new_mailbox(n_threads)
        running: list[threading.Lock] = []
        weakref.finalize(self, _dismiss, self.team, running, os.getpid())
        for index in range(1, n_threads):
            alarm = self.team[_SEATS + index * _SEAT_SIZE + _LOCK] = _new_lock()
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
        for alarm in team[_SEATS + _LOCK :: _SEAT_SIZE].tolist():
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
