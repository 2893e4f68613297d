"""Machine code as Python calls it: the wheel's library, the processor level, and entry points.

An *entry point* is a C function `(state, arguments)` for one signature of one kernel. Its state is
a tuple that `entry_point` makes and `_compiler.entries` reads. It first checks that the arguments
are of the same types as in an example, and otherwise passes the call on.
"""

import ctypes
import json
import os
import pickle
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._runtime.signatures import DECLARATIONS, Signature
from lumenboost._runtime.structs import Struct
from lumenboost._version import __version__

FOLDER = Path(__file__).parent.with_name("_kernels")
DESCRIPTION = "library.json"
IS_CHECKOUT = not FOLDER.exists() and FOLDER.with_name("_compiler").joinpath("jit.py").exists()

# Processor levels, in ascending order. NumPy finds each under one of these sets of names.
LEVELS: dict[str, list[set[str]]] = {
    "baseline": [set()],
    "avx2": [{"X86_V3"}, {"AVX2", "FMA3"}],
    "avx512": [{"X86_V4"}, {"AVX512_SKX"}],
}
# The places in an entry point's state.
GUARDS, OTHERWISE, RAISE, ADDRESS_NAME, NONE = range(5)
_METH_VARARGS = 1


@cache
def processor_level() -> str:
    """Return the highest level that this processor has and `LUMENBOOST_CPU` allows."""
    highest = os.environ.get("LUMENBOOST_CPU", "").strip().lower() or list(LEVELS)[-1]
    if highest not in LEVELS:
        raise XGBoostError(f"LUMENBOOST_CPU must be one of {', '.join(LEVELS)}, not {highest!r}.")
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    present = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    allowed = list(LEVELS)[: list(LEVELS).index(highest) + 1]
    return [level for level in allowed if any(names <= present for names in LEVELS[level])][-1]


def address_of(signature: Signature) -> int:
    function = _load()[0][f"{processor_level()}_{signature.symbol}"]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def describe() -> dict[str, Any]:
    """Return what the kernels were compiled with, and for."""
    return {**_load()[1]["compiler"], "CPU": processor_level()}


def fingerprint(library: Path) -> dict[str, Any]:
    """Return what must be as it was at the build, for this library to serve this package."""
    return {
        "version": __version__,
        "signatures": zlib.crc32(DECLARATIONS.read_text(encoding="utf-8").encode()),
        "library": zlib.crc32(library.read_bytes()),
    }


@cache
def _load() -> tuple[ctypes.CDLL, dict[str, Any]]:
    try:
        description = json.loads((FOLDER / DESCRIPTION).read_bytes())
        path, built = FOLDER / description["file"], description["fingerprint"]
        found = fingerprint(path)
        if found["library"] != built["library"]:
            _refuse(f"{path} is damaged")
        if found != built:
            _refuse(f"{path} belongs to another build, of version {built['version']}")
        return ctypes.CDLL(str(path)), description
    except FileNotFoundError as error:
        _refuse(f"{error.filename} is missing")
    except OSError as error:
        _refuse(f"they may be for another system ({error})")
    except (LookupError, TypeError, ValueError):
        _refuse(f"{FOLDER / DESCRIPTION} is damaged")


def _refuse(problem: str) -> NoReturn:
    raise ImportError(
        f"Cannot load lumenboost's compiled kernels: {problem}. Reinstall it on this machine: "
        "repeat your pip install command with --force-reinstall --no-deps --no-cache-dir."
    ) from None


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def entry_point(
    address: int, example: tuple[Any, ...], otherwise: Callable[..., Any]
) -> Callable[..., Any]:
    """Return a built-in function that runs this machine code on arguments like the example's."""
    guards = list(_guards(example))
    words = np.array([each if type(each) is int else id(each) for each in guards], np.uint64)
    definition = _MethodDefinition(b"kernel", address, _METH_VARARGS, None)
    # The last two are there only to be kept alive.
    state = words.tobytes(), otherwise, _raise, "_address", None, guards, definition
    return _new_function(definition, state, None)


def _guards(value: Any) -> Iterator[Any]:
    """Yield what an entry point compares, in its order."""
    yield type(value)
    if isinstance(value, np.ndarray):
        yield from (value.dtype, int(value.flags.c_contiguous))
    elif isinstance(value, Struct):
        yield value._kind
    elif isinstance(value, tuple):
        for item in value:
            yield from _guards(item)


def _raise(address: int, size: int) -> NoReturn:
    """Raise what a kernel did. Numba keeps an exception as a pickle among the machine code."""
    kind, arguments, _ = pickle.loads(ctypes.string_at(address, size))
    raise kind(*arguments or ())
