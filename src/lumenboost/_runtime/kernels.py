"""The decorators that mark Python functions as kernels, which run as machine code.

A kernel releases the GIL, takes positional arguments, and cannot allocate, recurse or nest a
function. Its computed indices do not wrap around. Its arithmetic is strict IEEE, so every CPU
gives the same bits.

A decorator only records what was asked for. When Python first calls a kernel with arguments of some
kinds, the declared signature that takes them is looked up, and its machine code comes from the
wheel's library or, in a checkout, from the compiler.
"""

import hashlib
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, update_wrapper, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, Concatenate, Literal, ParamSpec, TypeAlias, TypeVar, cast

from lumenboost._runtime import library, signatures
from lumenboost._runtime.signatures import Kind, Signature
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
        self.py_func, self.name = function, signatures.name_of(function)
        if library.IS_CHECKOUT:
            # Read the sources now: an upgrade may replace them before the first call.
            source_digest(Path(function.__code__.co_filename))

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.py_func.__name__} can be called only from a kernel.")


class Kernel(Callee):
    """A function that Python can call too. Of the package's own, only declared signatures run."""

    # Each instance has its own, so that a call reaches machine code through no Python frame.
    __slots__ = ("__call__",)

    def __init__(self, function: Any, inlining: _Inlining = None, keeps_gil: bool = False) -> None:
        super().__init__(function)
        self.inlining, self.keeps_gil = inlining, keeps_gil
        self.must_be_declared = function.__module__.startswith("lumenboost.")
        self.__call__ = self._link_and_call  # type: ignore[method-assign]

    def kinds_for(self, arguments: tuple[Any, ...]) -> tuple[Kind, ...]:
        """Return the kinds that machine code for these arguments should take."""
        return tuple(map(signatures.kind_of, arguments))

    def address_of(self, signature: Signature) -> int:
        """Return where the machine code is, loading or compiling it if need be."""
        if not library.IS_CHECKOUT:
            return library.address_of(signature)
        with _loading:
            return load_compiler().address_of(self, signature)

    def _link_and_call(self, *arguments: Any) -> Any:
        """The end of a chain of entry points, each of which passes on the calls it cannot take."""
        with _loading:
            address = self.address_of(self._signature(self.kinds_for(arguments)))
            entry = library.entry_point(address, arguments, self.__call__)
            self.__call__ = entry  # type: ignore[method-assign]
        return entry(*arguments)

    def _signature(self, kinds: tuple[Kind, ...]) -> Signature:
        if not self.must_be_declared:
            return signatures.new_signature(self.name, kinds)
        if (declared := signatures.declared_for(self.name, kinds)) is not None:
            return declared
        may_declare = signatures.IS_DECLARING and library.IS_CHECKOUT
        signature = signatures.new_signature(self.name, kinds, may_declare)
        if not may_declare:
            raise TypeError(
                f"The kernel {self.name} is not declared for ({signature.spelling}). This is a "
                "fault in lumenboost. In a checkout, LUMENBOOST_DECLARE=1 declares it."
            )
        return signature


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


def kernel_factory(make: Function) -> Function:
    """Mark a function that builds a kernel around others. Each mix of them is built once."""

    @cache
    @wraps(make)
    def made(*parts: Callee) -> Callee:
        built = make(*parts)
        built.name = f"{signatures.name_of(make)}({', '.join(part.name for part in parts)})"
        return built

    return cast(Function, made)


def declared_entries() -> list[tuple[Kernel, Signature]]:
    """Import every kernel that Python calls, and return it with each of its signatures."""
    entries = []
    for name in signatures.declared_kernels():
        found, *parts = map(signatures.named, re.findall(r"[\w.]+", name))
        built = found(*parts) if parts else found
        entries += [(built, signature) for signature in signatures.declared_signatures(name)]
    return entries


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

if hasattr(os, "register_at_fork"):
    # A child would otherwise wait for ever on a thread that it does not have.
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


@cache
def load_compiler() -> Any:
    """Return `_compiler.jit`. An import that was cut short could not be tried again."""
    with _loading, holding_interrupts():
        try:
            from lumenboost._compiler import jit
        except ModuleNotFoundError as error:
            error.add_note(
                'A checkout compiles its kernels, and needs: pip install -e ".[compile]"'
            )
            raise
    return jit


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
