"""Compiled kernels on disk.

Each entry is one file, written atomically, so that concurrent first runs cannot collide. It opens
with a checksum of its contents and of every source file the kernel may draw on: a damaged or
stale entry is simply compiled again.
"""

import hashlib
import os
import pickle
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from lumenboost._errors import warn
from lumenboost._runtime.files import atomic_writer
from lumenboost._runtime.intrinsics import PORTABLE
from lumenboost._runtime.pipeline import CHECK_BOUNDS, holding_interrupts

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"^from (lumenboost[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):
    """Takes the place of Numba's cache in a dispatcher."""

    def __init__(self, function: Any) -> None:
        self._function = function
        # Read the sources as they are imported: an upgrade may replace them before the first call.
        _source_digest(Path(function.__code__.co_filename))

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
        digests = [_source_digest(path) for path in sorted(_defining_files(self._function))]
        return hashlib.sha256(b"".join([*digests, payload])).digest()


def cache_folders() -> list[Path]:
    """Return the folders to read from; the first that can be written takes new entries."""
    chosen = os.environ.get("LUMENBOOST_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR")
    if chosen:
        return [Path(chosen)]
    user = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    # Unlike Path.expanduser, this does not raise where the user has no home.
    user_folder = Path(os.path.expanduser(user), "lumenboost")  # noqa: PTH111
    return [_PACKAGE / "__pycache__", *([user_folder] if user_folder.is_absolute() else [])]


def _defining_files(function: Any) -> set[Path]:
    """Return the file of a function and those of the functions that it closes over."""
    function = getattr(function, "py_func", function)
    if not hasattr(function, "__code__"):
        return set()
    captured = (_defining_files(cell.cell_contents) for cell in function.__closure__ or ())
    return {Path(function.__code__.co_filename)}.union(*captured)


@cache
def _source_digest(path: Path) -> bytes:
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
        base = _PACKAGE.parent.joinpath(*module.decode().split("."))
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
