"""The limits on threads that are set from outside: by OpenMP's variables, and by threadpoolctl.

We use no OpenMP, but these are how joblib, scikit-learn and cluster schedulers share out a machine.
"""

import os
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from lumenboost._version import __version__

# What threadpoolctl has set. As in OpenMP, each thread has its own.
POOL_LIMIT: ContextVar[int | None] = ContextVar("lumenboost_pool_limit", default=None)


def count_in(variable: str) -> int | None:
    """Read a positive count from the environment. Of a list, the first is the outermost level's."""
    first = os.environ.get(variable, "").partition(",")[0].strip()
    return (int(first) or None) if first.isdecimal() else None


def join_threadpoolctl() -> None:
    """Register now or, since importing it would slow our own import by half, when it is imported.

    The first fit would be too late: `threadpool_limits` tells only the libraries it knows on entry.
    """
    if "threadpoolctl" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _RegisterOnImport())


class _RegisterOnImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "threadpoolctl" else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # a zip file has one loader for all its modules
                    _register()

            vars(spec.loader)["exec_module"] = execute_and_register
        return spec


class _Default(int):
    """A count that was reported while no limit was set. To restore it is to lift the limit."""


def _register() -> None:
    import threadpoolctl

    class Controller(threadpoolctl.LibController):
        user_api, internal_api = "openmp", "lumenboost"
        # A controller must belong to a loaded library. We have none, so this names the C library.
        filename_prefixes = ("libc.so", "libc-2", "ld-musl", "libsystem.b", "ucrtbase")

        def get_num_threads(self) -> int:
            return POOL_LIMIT.get() or _Default(count_in("OMP_NUM_THREADS") or os.cpu_count() or 1)

        def set_num_threads(self, num_threads: int) -> None:
            POOL_LIMIT.set(None if isinstance(num_threads, _Default) else max(int(num_threads), 1))

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)
