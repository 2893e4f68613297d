"""Compile every declared signature, and link the library that a wheel holds.

python -m lumenboost._compiler.build TRIPLE ZIG_TARGET FOLDER
"""

import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import repeat
from pathlib import Path

from lumenboost._compiler.cache import object_code
from lumenboost._compiler.jit import describe
from lumenboost._compiler.targets import CHECK_BOUNDS, Target, levels_of
from lumenboost._runtime import library, resolve_threads
from lumenboost._runtime.kernels import declared_entries

_ZIG = [sys.executable, "-m", "ziglang"]
_MOST_WORKERS = 8  # each takes about half a gigabyte
_entries = cache(declared_entries)


def build(triple: str, zig_target: str, folder: Path) -> None:
    if CHECK_BOUNDS:
        raise SystemExit("Unset LUMENBOOST_BOUNDSCHECK: such a library would be slow.")
    suffix = "dll" if "windows" in triple else "dylib" if "apple" in triple else "so"
    path = folder / f"kernels.{suffix}"
    with tempfile.TemporaryDirectory() as scratch:
        jobs = range(len(_entries()))
        with ProcessPoolExecutor(min(resolve_threads(0), _MOST_WORKERS)) as pool:
            list(pool.map(_compile, jobs, repeat(triple), repeat(Path(scratch))))
        _link(Path(scratch), zig_target, path)
    description = {
        "file": path.name,
        "fingerprint": library.fingerprint(path),
        "compiler": describe(),
    }
    (folder / library.DESCRIPTION).write_text(json.dumps(description), encoding="utf-8")


def _compile(index: int, triple: str, scratch: Path) -> None:
    kernel, signature = _entries()[index]
    for target in (Target(triple, level) for level in levels_of(triple)):
        code = object_code(kernel, signature, target)
        (scratch / f"{target.symbol(signature)}.o").write_bytes(code)


def _link(scratch: Path, zig_target: str, path: Path) -> None:
    """Python's own functions are left for the process to supply, as in an extension module."""
    objects, options = sorted(scratch.glob("*.o")), ["-shared", "-s", "-target", zig_target]
    if "windows" in zig_target:
        calls = (re.findall(rb"\bPy[A-Za-z]*_[A-Za-z_]+", each.read_bytes()) for each in objects)
        names = sorted({name for found in calls for name in found})
        (scratch / "python3.def").write_bytes(
            b"\n".join([b"LIBRARY python3.dll", b"EXPORTS", *names])
        )
        tool = ["dlltool", "-m", "i386:x86-64", "-d", "python3.def", "-l", "python3.lib"]
        subprocess.run([*_ZIG, *tool], cwd=scratch, check=True)
        options.append("python3.lib")
    elif "macos" in zig_target:
        options += ["-undefined", "dynamic_lookup"]
    # In a file, since Windows limits the length of a command.
    (scratch / "objects").write_text("\n".join(each.name for each in objects), encoding="utf-8")
    subprocess.run([*_ZIG, "cc", *options, "@objects", "-o", path.name], cwd=scratch, check=True)
    path.write_bytes((scratch / path.name).read_bytes())


if __name__ == "__main__":
    build(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
