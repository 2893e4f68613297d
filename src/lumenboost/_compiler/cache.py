"""Compiled kernels on disk.

Each entry is one file, written atomically, so that concurrent first runs cannot collide. It opens
with a checksum of its contents, of the compiler, and of every source file the kernel may draw on:
a damaged or stale entry is simply compiled again.
"""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import platformdirs

from lumenboost._compiler.targets import CHECK_BOUNDS, Target, assemble
from lumenboost._errors import warn
from lumenboost._runtime.files import atomic_writer
from lumenboost._runtime.kernels import PACKAGE, Kernel, holding_interrupts, source_digest
from lumenboost._runtime.signatures import Signature

_COMPILER_DIGEST = source_digest(Path(__file__).with_name("entries.py"))
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def object_code(kernel: Kernel, signature: Signature, target: Target) -> bytes:
    """Return an object file that defines the entry point `target.symbol(signature)`."""

    def translate() -> bytes:
        with holding_interrupts():  # an import that was cut short could not be tried again
            from lumenboost._compiler.entries import bitcode_of  # which loads Numba

        return bitcode_of(kernel, signature)

    def compile() -> bytes:
        _announce_compilation()
        return assemble(_cached(kernel, signature, "bitcode", translate), signature, target)

    return _cached(kernel, signature, target, compile)


def _cached(kernel: Kernel, signature: Signature, form: object, make: Callable[[], bytes]) -> bytes:
    identity = repr(
        (signature.kernel, signature.spelling, form, llvmlite.__version__, CHECK_BOUNDS)
    )
    name = f"{kernel.py_func.__name__}-{hashlib.sha256(identity.encode()).hexdigest()[:24]}.kernel"
    sources = b"".join([_COMPILER_DIGEST, *map(source_digest, sorted(_defining_files(kernel)))])
    for folder in cache_folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(sources + payload).digest():
                return payload
    payload = make()
    for folder in cache_folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_writer(folder / name, durable=False) as stream:
                stream.write(hashlib.sha256(sources + payload).digest() + payload)
            return payload
    _warn_of_no_cache()
    return payload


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
