"""Compiled kernels on disk.

Each entry is one file, written atomically, so that concurrent first runs cannot collide. It opens
with a checksum of its contents, of the compiler, and of every source file the kernel may draw on:
a damaged or stale entry is simply compiled again.
"""

import hashlib
import os
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from lumenboost._compiler.pipeline import CHECK_BOUNDS, PORTABLE
from lumenboost._errors import warn
from lumenboost._runtime.files import atomic_writer
from lumenboost._runtime.kernels import PACKAGE, holding_interrupts, source_digest

_COMPILER_DIGEST = source_digest(Path(__file__).with_name("__init__.py"))
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):
    """Takes the place of Numba's cache in a dispatcher."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context.codegen())
        for folder in cache_folders():
            try:
                stored = (folder / name).read_bytes()
            except OSError:
                continue
            payload = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == self._checksum(payload):
                with holding_interrupts():
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        _announce_compilation()
        context.refresh()  # imports most of Numba, which a run that only loads is spared
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # holds addresses that die with this process
            return
        payload = serialize.dumps(result._reduce())
        name = self._file_name(signature, result.codegen)
        for folder in cache_folders():
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with atomic_writer(folder / name, durable=False) as stream:
                    stream.write(self._checksum(payload) + payload)
            except OSError:
                continue
            return
        _warn_of_no_cache()

    def _file_name(self, signature: Any, codegen: Any) -> str:
        function = self._function
        build = (numba.__version__, sys.version, codegen.magic_tuple(), CHECK_BOUNDS, PORTABLE)
        identity = repr((function.__module__, function.__qualname__, str(signature), build))
        return f"{function.__name__}-{hashlib.sha256(identity.encode()).hexdigest()[:24]}.kernel"

    def _checksum(self, payload: bytes) -> bytes:
        digests = [source_digest(path) for path in sorted(_defining_files(self._function))]
        return hashlib.sha256(b"".join([_COMPILER_DIGEST, *digests, payload])).digest()


def cache_folders() -> list[Path]:
    """Return the folders to read from; the first that can be written takes new entries."""
    chosen = os.environ.get("LUMENBOOST_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR")
    if chosen:
        return [Path(chosen)]
    folders = [PACKAGE / "__pycache__"]
    with suppress(RuntimeError):  # the user has no home, as in many containers
        folders.append(platformdirs.user_cache_path("lumenboost", appauthor=False))
    return [folder for folder in folders if folder.is_absolute()]


def _defining_files(function: Any) -> set[Path]:
    """Return the file of a function and those of the functions that it closes over."""
    function = getattr(function, "py_func", function)
    if not hasattr(function, "__code__"):
        return set()
    captured = (_defining_files(cell.cell_contents) for cell in function.__closure__ or ())
    return {Path(function.__code__.co_filename)}.union(*captured)


@cache
def _announce_compilation() -> None:
    if sys.stderr is not None:
        print("lumenboost: compiling for this machine; later runs reuse it.", file=sys.stderr)


@cache
def _warn_of_no_cache() -> None:
    folders = " or ".join(map(str, cache_folders()))
    warn(
        f"Cannot write compiled code to {folders}, so every run will compile again. "
        "Set LUMENBOOST_CACHE_DIR to a writable folder."
    )
