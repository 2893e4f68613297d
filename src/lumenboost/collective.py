"""Training by several processes together, each on its own rows, and messages between them.

Inside a `CommunicatorContext`, `train` and the estimators give every worker the model that one
machine would make from all the rows, in the order of the ranks. Outside one, the functions here act
as for a single worker. A context belongs to the thread that entered it.
"""

import logging
import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum, unique
from numbers import Integral, Real
from types import TracebackType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lumenboost._cluster.exchange import PeerCommunicator, Peers, describe
from lumenboost._cluster.links import time_limit
from lumenboost._cluster.member import Member
from lumenboost._errors import WorkerLostError, XGBoostError, did_you_mean, warn
from lumenboost._runtime.communicator import ALONE, CURRENT, Reduction, current_communicator

__all__ = [
    "CommunicatorContext",
    "Config",
    "Op",
    "WorkerLostError",
    "allreduce",
    "broadcast",
    "communicator_print",
    "finalize",
    "get_processor_name",
    "get_rank",
    "get_world_size",
    "init",
    "is_distributed",
    "signal_error",
]

LOGGER = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_Value: TypeAlias = int | str | None

_ARGUMENTS = (
    *("dmlc_tracker_uri", "dmlc_tracker_port", "dmlc_secret", "dmlc_task_id", "dmlc_worker_port"),
    *("dmlc_timeout", "dmlc_retry", "dmlc_communicator", "dmlc_nccl_path", "n_workers"),
)
_DEFAULT_RETRIES = 3
_PORTS = 1 << 16


@dataclass
class Config:
    """Settings for the connections that Dask and Spark jobs make: their `coll_cfg`.

    Attributes
    ----------
    retry, timeout
        As `dmlc_retry` and `dmlc_timeout` are for `init`.
    tracker_host_ip, tracker_port, tracker_timeout
        As `host_ip`, `port` and `timeout` are for `RabitTracker`.
    worker_port
        The port at which each worker meets its neighbours, or a function that each calls for one.
    """

    retry: int | None = None
    timeout: int | None = None
    tracker_host_ip: str | None = None
    tracker_port: int | None = None
    tracker_timeout: int | None = None
    worker_port: Callable[[], int] | int | None = None

    @classmethod
    def _checked(cls, config: "Config | None") -> "Config":
        if not isinstance(config, Config | None):
            raise TypeError(f"coll_cfg must be a lumenboost.collective.Config, not {config!r}.")
        given = {f"coll_cfg.{name}": value for name, value in vars(config or cls()).items()}
        for name, value in given.items():
            is_number = not (value is None or callable(value) or name.endswith("host_ip"))
            bound = _PORTS if name.endswith("port") else np.inf
            if is_number and not (isinstance(value, Real) and 0 <= float(value) < bound):
                raise _not_in_range(name, value, bound)
        return config or cls()

    def update_worker_args(self, args: dict[str, Any]) -> dict[str, Any]:
        """Add this worker's port to arguments for `init`, and return them."""
        if (port := self.worker_port) is not None:
            args["dmlc_worker_port"] = port() if callable(port) else port
        return args

    def get_comm_config(self, args: dict[str, Any]) -> dict[str, Any]:
        """Add `retry` and `timeout` to arguments for `init`, and return them."""
        chosen = {"dmlc_retry": self.retry, "dmlc_timeout": self.timeout}
        args.update((name, value) for name, value in chosen.items() if value is not None)
        return args


@unique
class Op(IntEnum):
    """How `allreduce` combines the workers' values."""

    MAX = 0
    MIN = 1
    SUM = 2
    BITWISE_AND = 3
    BITWISE_OR = 4
    BITWISE_XOR = 5


_REDUCTIONS: tuple[Reduction, ...] = ("max", "min", "sum", "and", "or", "xor")


class CommunicatorContext:
    """Calls `init` on entry and `finalize` on exit. An error inside fails the job on all workers.

    It takes the arguments of `init`, and gives them back on entry.
    """

    def __init__(self, **args: _Value) -> None:
        self.args = args

    def __enter__(self) -> dict[str, _Value]:
        init(**self.args)
        if not is_distributed():
            raise XGBoostError("CommunicatorContext needs the worker_args() of a RabitTracker.")
        return self.args

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        is_clean = error is None or (isinstance(error, SystemExit) and not error.code)
        if error is not None and not is_clean and (peers := _peers()):
            peers.abandon(describe(error))
        finalize()


def init(**args: _Value) -> None:
    """Join a job, and return once all its workers have. With no tracker, stay a lone worker.

    An argument that is left out is read from the environment variable of its name in capitals.

    Parameters
    ----------
    dmlc_tracker_uri, dmlc_tracker_port, dmlc_secret
        From `RabitTracker.worker_args`.
    dmlc_task_id
        This worker's name, in errors and for the order of ranks.
    dmlc_timeout
        The seconds that it waits for another worker, or 0 for no limit. By default that is 1,800
        for one that is slow, and 60 for one whose heartbeats have stopped.
    dmlc_retry
        How many more times it tries to reach the tracker; 3 by default.
    dmlc_worker_port
        The port at which its neighbours call it. By default it is any free one.
    dmlc_communicator
        Must be "rabit".
    n_workers
        If given, the size that the job must have.
    """
    if is_distributed():
        raise XGBoostError("This thread is a worker of a job already: call finalize() first.")
    given = _with_environment(args)
    if given.get("dmlc_communicator", "rabit") != "rabit":
        raise XGBoostError(
            f"dmlc_communicator must be 'rabit', not {given['dmlc_communicator']!r}: there is no "
            "federated or in-memory one."
        )
    if "dmlc_nccl_path" in given:
        warn("dmlc_nccl_path has no effect: workers exchange their sums over sockets.")
    if not given.keys() & {"dmlc_tracker_uri", "dmlc_tracker_port"}:
        return
    for name in _ARGUMENTS[:3]:
        if name not in given:
            raise XGBoostError(f"{name} is missing. Pass all of the tracker's worker_args().")
    n_workers = _number(given, "n_workers", int)
    timeout = _number(given, "dmlc_timeout", float)
    n_retries = _number(given, "dmlc_retry", int)
    member = Member.join(
        (str(given["dmlc_tracker_uri"]), _number(given, "dmlc_tracker_port", int, _PORTS)),
        str(given["dmlc_secret"]),
        str(given.get("dmlc_task_id", "")),
        _number(given, "dmlc_worker_port", int, _PORTS) or 0,
        None if timeout is None else time_limit(timeout),
        _DEFAULT_RETRIES if n_retries is None else n_retries,
    )
    if n_workers not in (None, member.size):
        member.abandon(problem := f"n_workers is {n_workers}, but the tracker has {member.size}.")
        member.close()
        raise XGBoostError(problem)
    CURRENT.set(PeerCommunicator(member))
    LOGGER.debug("Joined a job as worker %d of %d.", member.rank, member.size)


def _with_environment(args: Mapping[str, _Value]) -> dict[str, _Value]:
    given = {name.lower(): value for name, value in args.items() if value is not None}
    for name in given.keys() - _ARGUMENTS:
        warn(f"init has no argument {name!r}, so it is not used.{did_you_mean(name, _ARGUMENTS)}")
    inherited = {name: os.environ.get(name.upper()) for name in _ARGUMENTS if name != "n_workers"}
    return {**{name: value for name, value in inherited.items() if value}, **given}


def _number(given: Mapping[str, Any], name: str, kind: type, bound: float = np.inf) -> Any:
    if name not in given:
        return None
    try:
        if 0 <= (number := kind(given[name])) < bound:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise _not_in_range(name, given[name], bound)


def _not_in_range(name: str, value: object, bound: float) -> XGBoostError:
    below = f" and below {bound}" if bound < np.inf else ""
    return XGBoostError(f"{name} must be a number, 0 or more{below}, not {value!r}.")


def finalize() -> None:
    """Leave the job, and close this worker's connections."""
    if isinstance(member := _peers(), Member):
        CURRENT.set(ALONE)
        member.close()


def _peers() -> Peers | None:
    communicator = current_communicator()
    return communicator.peers if isinstance(communicator, PeerCommunicator) else None


def is_distributed() -> bool:
    """Tell whether this thread is a worker of a job, even the only one."""
    return _peers() is not None


def get_rank() -> int:
    """Return this worker's number, from 0."""
    return current_communicator().rank


def get_world_size() -> int:
    """Return the number of workers."""
    return current_communicator().size


def get_processor_name() -> str:
    """Return this machine's host name."""
    return socket.gethostname()


def communicator_print(msg: Any) -> None:
    """Print a line in the tracker's process, or here if there is no tracker."""
    current_communicator().print(str(msg).strip())


def broadcast(data: _Item, root: int) -> _Item:
    """Return, on every worker, the `data` of rank `root`, which may pickle to 1 GiB at most."""
    if not isinstance(root, Integral) or not 0 <= root < get_world_size():
        raise XGBoostError(f"root must be a rank from 0 to {get_world_size() - 1}, not {root!r}.")
    return current_communicator().broadcast(data, int(root))


def allreduce(data: np.ndarray, op: Op) -> np.ndarray:
    """Return a new array that combines every worker's `data`, element by element.

    All must give numbers of one type and size. All get the same result, to the last bit.
    """
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "iuf":
        found = f"an array of {data.dtype}" if isinstance(data, np.ndarray) else type(data).__name__
        raise TypeError(f"data must be a NumPy array of integers or floats, not {found}.")
    if Op(op) >= Op.BITWISE_AND and data.dtype.kind == "f":
        raise XGBoostError(f"op={Op(op).name} needs integers, but data holds {data.dtype}.")
    result = np.array(data, data.dtype.newbyteorder("="), order="C")
    current_communicator().allreduce(result, _REDUCTIONS[op])
    return result


def signal_error() -> None:
    """Fail the job on every worker, and raise `WorkerLostError` on this one."""
    if peers := _peers():
        peers.abandon("It called signal_error().")
    raise WorkerLostError(f"Worker {get_rank()} called signal_error().")
