"""Compiled kernels and the threads that run them. Numba's private hooks are used only here."""

from lumenboost._runtime.cores import resolve_threads
from lumenboost._runtime.kernels import inline_kernel, kernel
from lumenboost._runtime.loops import parallel
from lumenboost._runtime.team import Team, get_team, team_size

__all__ = [
    "Team",
    "get_team",
    "inline_kernel",
    "kernel",
    "parallel",
    "resolve_threads",
    "team_size",
]
