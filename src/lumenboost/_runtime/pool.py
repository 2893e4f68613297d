"""Threads for Python functions that release the GIL, such as NumPy's sorts."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from lumenboost._types import Longs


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


def run_until_stopped(work: Callable[[], object], stop_out: Longs) -> None:
    """Run a long kernel on another thread, so that this one can see Ctrl-C and raise its flag."""
    with ThreadPool(1, "lumenboost-call") as pool:
        try:
            future = pool.submit(work)
            while not wait([future], timeout=0.1).done:  # on Windows, no signal ends a wait
                pass
        finally:
            stop_out[0] = 1
    future.result()
