"""Kernels, and the threads that run them. Machine code is loaded when a kernel is first called."""

from lumenboost._runtime.cores import resolve_threads
from lumenboost._runtime.kernels import (
    brief_kernel,
    brief_parallel,
    by_first_argument,
    inline_kernel,
    kernel,
    kernel_factory,
    loop_kernel,
    parallel,
    unrolled_up_to,
)
from lumenboost._runtime.structs import Struct
from lumenboost._runtime.threads import Team, get_team, team_size

__all__ = [
    "Struct",
    "Team",
    "brief_kernel",
    "brief_parallel",
    "by_first_argument",
    "get_team",
    "inline_kernel",
    "kernel",
    "kernel_factory",
    "loop_kernel",
    "parallel",
    "resolve_threads",
    "team_size",
    "unrolled_up_to",
]
