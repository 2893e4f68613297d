"""The tracker, at which the workers of a job meet. `lumenboost.collective` is their side."""

import socket
import weakref
from numbers import Integral, Real
from typing import Any

from lumenboost._cluster.links import FOREVER, Address, Listener, new_secret
from lumenboost._cluster.roster import Roster
from lumenboost._errors import WorkerLostError, XGBoostError
from lumenboost._keywords import tolerates_positional

__all__ = ["RabitTracker", "get_family"]

_SHORTEST_SECRET = 16


def get_family(addr: str) -> int:
    """Return the address family of a host: `socket.AF_INET` or `socket.AF_INET6`."""
    return socket.getaddrinfo(addr, None)[0][0]


class RabitTracker:
    """Gives the workers of one job their ranks, and fails them all, by name, if one is lost.

    Call `start`, hand `worker_args()` to each worker's `CommunicatorContext`, and then `wait_for`.
    The tracker is a thread of this process. It stops if this object is dropped.

    Parameters
    ----------
    n_workers
        How many workers the job has.
    host_ip
        The only address at which it listens. None is the address of this machine's host name.
    port
        The port, or 0 for any that is free.
    sortby
        Ranks follow each worker's `dmlc_task_id` ("task"), or its address first ("host"). Ids are
        compared as numbers if all of them are.
    timeout
        The seconds that the workers have to arrive, from `start` on; 0 sets no limit.
    secret
        What every connection must prove. By default a new one is made. Give one, of 16 characters
        or more, if workers cannot be handed `worker_args()` and read `DMLC_SECRET` instead.
    """

    _secret: str
    _address: Address
    _roster: Roster
    _stop: weakref.finalize

    @tolerates_positional
    def __init__(
        self,
        n_workers: int,
        host_ip: str | None,
        port: int = 0,
        *,
        sortby: str = "host",
        timeout: int = 0,
        secret: str | None = None,
    ) -> None:
        if not isinstance(n_workers, Integral) or n_workers < 1:
            raise XGBoostError(f"n_workers must be a whole number from 1, not {n_workers!r}.")
        if not isinstance(port, Integral) or not 0 <= port < 1 << 16:
            raise XGBoostError(f"port must be a whole number from 0 to 65535, not {port!r}.")
        if sortby not in ("host", "task"):
            raise XGBoostError(f"sortby must be 'host' or 'task', not {sortby!r}.")
        if secret is not None and not (isinstance(secret, str) and len(secret) >= _SHORTEST_SECRET):
            raise XGBoostError(f"secret must be text of {_SHORTEST_SECRET} characters or more.")
        seconds, host = _seconds(timeout), host_ip or socket.gethostname()
        self._secret = secret or new_secret()
        try:
            listener = Listener(host, int(port), self._secret)
        except OSError as error:
            error.add_note(f"The tracker cannot listen at host_ip={host!r}, port={port}.")
            raise
        self._address = listener.address
        self._roster = Roster(listener, int(n_workers), sortby == "task", seconds)
        self._stop = weakref.finalize(self, self._roster.stop)

    def start(self) -> None:
        """Begin to let workers in."""
        if self._roster.thread.ident is not None or not self._stop.alive:
            raise XGBoostError("A tracker serves one job, and can be started only once.")
        self._roster.thread.start()

    def worker_args(self) -> dict[str, Any]:
        """Return the arguments of `CommunicatorContext`. They hold the secret: do not log them."""
        host, port = self._address
        return {"dmlc_tracker_uri": host, "dmlc_tracker_port": port, "dmlc_secret": self._secret}

    def wait_for(self, timeout: int | None = None) -> None:
        """Wait until every worker has left, and raise `WorkerLostError` if the job failed.

        After `timeout` seconds, if given, the job is stopped, and that is an error too.
        """
        thread, seconds = self._roster.thread, _seconds(timeout)
        if thread.ident is None:
            raise XGBoostError("The tracker has not been started: call start() first.")
        thread.join(seconds or None)
        if thread.is_alive() and self._roster.verdict is None:
            self.free()
            raise XGBoostError(
                f"Timeout: the job had not ended after {seconds:g} s, so it was stopped."
            )
        self.free()
        if self._roster.verdict is not None:
            raise WorkerLostError(self._roster.verdict)

    def free(self) -> None:
        """Stop now, and release the port. Workers that are still at work fail."""
        self._stop()
        if self._roster.thread.is_alive():
            self._roster.thread.join()


def _seconds(timeout: Any) -> float:
    if not (timeout is None or (isinstance(timeout, Real) and float(timeout) >= 0)):
        raise XGBoostError(f"timeout must be a number of seconds, 0 or more, not {timeout!r}.")
    return min(float(timeout or 0), FOREVER)
