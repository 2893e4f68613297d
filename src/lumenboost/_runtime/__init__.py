"""Compiled kernels and the threads that run them. Numba's private hooks are used only here."""

from lumenboost._runtime.cores import resolve_threads
from lumenboost._runtime.kernels import (
    brief_kernel,
    by_first_argument,
    inline_kernel,
    kernel,
    loop_kernel,
)
from lumenboost._runtime.loops import brief_parallel, parallel
from lumenboost._runtime.structs import Struct
from lumenboost._runtime.team import Team, get_team, team_size
from lumenboost._runtime.unrolling import unrolled_up_to

__all__ = [
    "Struct",
    "Team",
    "brief_kernel",
    "brief_parallel",
    "by_first_argument",
    "get_team",
    "inline_kernel",
    "kernel",
    "loop_kernel",
    "parallel",
    "resolve_threads",
    "team_size",
    "unrolled_up_to",
]
