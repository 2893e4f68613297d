"""The decorators that mark Python functions as kernels, which run as machine code.

A kernel releases the GIL, takes positional arguments, and cannot allocate, recurse or nest a
function. Its computed indices do not wrap around. Its arithmetic is strict IEEE, so every CPU
gives the same bits.

A decorator only records what was asked for. Machine code comes from `load_compiler()`, when Python
first calls the kernel; nothing else here knows how it is made.
"""

import hashlib
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, update_wrapper
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Concatenate, Literal, ParamSpec, TypeAlias, TypeVar, cast

from lumenboost._runtime.arrays import Kind
from lumenboost._types import Longs

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = ParamSpec("Arguments")
_Inlining: TypeAlias = Literal["always", "never"] | None
_Body: TypeAlias = Callable[Concatenate[int, int, Arguments], None]


class Callee:
    """A function that kernels can call."""

    def __init__(self, function: Any) -> None:
        _name_after_closure(function)
        update_wrapper(self, function)
        self.py_func = function
        # Read the sources as they are imported: an upgrade may replace them before the first call.
        source_digest(Path(function.__code__.co_filename))

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.py_func.__name__} can be called only from a kernel.")


class Kernel(Callee):
    """A function that Python can call too."""

    # Each instance has its own, so that a call reaches machine code through no Python frame.
    __slots__ = ("__call__",)

    def __init__(self, function: Any, inlining: _Inlining = None, keeps_gil: bool = False) -> None:
        super().__init__(function)
        self.inlining, self.keeps_gil = inlining, keeps_gil
        self.__call__ = self._call_first  # type: ignore[method-assign]

    def specialise(self, *kinds: Kind) -> Callable[..., Any]:
        """Return the machine code for arguments of these kinds. It checks none of them."""
        return self._load().specialise(kinds)

    def _call_first(self, *arguments: Any) -> Any:
        return self._load()(*arguments)

    def _load(self) -> Any:
        with _loading:
            if self.__call__ == self._call_first:
                self.__call__ = load_compiler().Entry(self)  # type: ignore[method-assign]
        return self.__call__


class Loop(Kernel):
    """The body of a parallel loop, which is called as the whole loop."""


class Intrinsic(Callee):
    """A machine operation. Its annotations are its signature, and the compiler has its body."""


class Unrolled(Callee):
    def __init__(self, body: Any, most: int) -> None:
        super().__init__(body)
        self.most = most


class Choice(Callee):
    def __init__(self, by_class: dict[type, Any]) -> None:
        super().__init__(by_first_argument)
        self.by_class = by_class


def kernel(function: Function) -> Function:
    """Run `function` as machine code."""
    return cast(Function, Kernel(function))


def brief_kernel(function: Function) -> Function:
    """Like `kernel`, but keeps the GIL: winning it back from another thread would take longer."""
    return cast(Function, Kernel(function, keeps_gil=True))


def inline_kernel(function: Function) -> Function:
    """Like `kernel`, but always inlined: for a formula inside a loop that must vectorise."""
    return cast(Function, Kernel(function, "always"))


def loop_kernel(function: Function) -> Function:
    """Like `kernel`, but never inlined: for a hot loop, which needs the registers to itself."""
    return cast(Function, Kernel(function, "never"))


def parallel(body: _Body[Arguments]) -> Callable[Concatenate[Longs, int, Arguments], None]:
    """Turn the body of a loop into the loop, whose tasks a team of threads shares out.

        @parallel
        def scale(task, thread, values, factor): ...

        scale(team, n_tasks, values, factor)     # from Python or from a kernel

    `thread` is below `team_size(team)` and indexes per-thread scratch. Loops do not nest.
    """
    return cast(Callable[..., None], Loop(body))


def brief_parallel(body: _Body[Arguments]) -> Callable[Concatenate[Longs, int, Arguments], None]:
    """Like `parallel`, for tasks of microseconds. A lone task is run as a `brief_kernel`."""
    return cast(Callable[..., None], Loop(body, keeps_gil=True))


def unrolled_up_to(most: int) -> Callable[[Function], Function]:
    """Mark a hot loop whose inner loop is short, but of any length. Only kernels can call it.

    The body is inlined once for each value of its first argument, from 1 to `most`. In each copy
    that value is a constant, so the loops that it bounds are unrolled.
    """
    return lambda body: cast(Any, Unrolled(body, most))


def by_first_argument(implementations: dict[type, Callable[..., Any]]) -> Callable[..., Any]:
    """Make a callee that picks a kernel, at compile time, by the class of its first argument."""
    return Choice(implementations)


def intrinsic(declaration: Function) -> Function:
    """Declare a machine operation. Only kernels can call it."""
    return cast(Function, Intrinsic(declaration))


def _name_after_closure(function: FunctionType) -> None:
    """Tell apart the kernels that one factory makes: their symbols and cache files need it."""
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    names = [
        f"{value.__module__}.{value.__qualname__}" if callable(value) else repr(value)
        for value in captured
    ]
    if names:
        function.__qualname__ += f"[{','.join(names)}]"


# ---- Loading the compiler ------------------------------------------------------------------------

_loading = threading.RLock()

# A fork waits for these, or its child would wait for ever on a thread that it does not have.
# The compiler adds its own, and a fork that is waiting for the first lock then sees that one too.
FORK_LOCKS: list[Any] = [_loading]


def _before_fork() -> None:
    for lock in FORK_LOCKS:
        lock.acquire()


def _after_fork() -> None:
    for lock in reversed(FORK_LOCKS):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


@cache
def load_compiler() -> ModuleType:
    """Import what supplies machine code. An import that was cut short could not be tried again."""
    with _loading, holding_interrupts():
        from lumenboost import _compiler

    return _compiler


@contextmanager
def holding_interrupts() -> Iterator[None]:
    """Put off Ctrl-C until the block has ended."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


# ---- The sources of a kernel, by which stale machine code is known -------------------------------

PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"^from (lumenboost[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def source_digest(path: Path) -> bytes:
    """Hash a file and all of ours that it imports, directly or not."""
    found, pending = {path}, [path]
    while pending:
        new = _imported_files(pending.pop()) - found
        found |= new
        pending += new
    return hashlib.sha256(b"".join(_source(file) for file in sorted(found))).digest()


@cache
def _imported_files(path: Path) -> frozenset[Path]:
    files = []
    for module, names in _IMPORT.findall(_source(path)):
        base = PACKAGE.parent.joinpath(*module.decode().split("."))
        if base.is_dir():
            submodules = re.findall(r"\w+", names.decode())
            files += [base / f"{name}.py" for name in ["__init__", *submodules]]
        else:
            files.append(base.with_suffix(".py"))
    return frozenset(file for file in files if _source(file))


@cache
def _source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
