"""Tests that could crash or hang run in an interpreter of their own."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATIENCE = 300  # seconds; only a hang takes this long, even when every kernel must be compiled

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or /proc")


def start_python(code, folder=ROOT, **environment):
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", code],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Wait for a clean exit, and return what went to standard output and standard error."""
    with process:
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    return output, errors


def isolated(test):
    """Run a test's body in a new process, as if on many cores. Its arguments must be literals."""

    @functools.wraps(test)
    def run(**arguments):
        code = (
            "from lumenboost._runtime import cores; cores.available_cores = lambda: 64\n"
            f"from {test.__module__} import {test.__name__} as test\n"
            f"test.__wrapped__(**{arguments!r})"
        )
        _, errors = finish(start_python(code))
        assert "Traceback" not in errors, errors  # from another thread, or at exit

    return run


def memory_in_use(kind="VmRSS"):
    """Return bytes: VmRSS are resident now, VmHWM were at most, VmPeak were ever reserved."""
    fields = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[kind].split()[0]) * 1024
