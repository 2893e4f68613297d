"""The GPU that tests use: a real one with LUMENBOOST_TEST_GPU=1, and otherwise the stand-in."""

import os
import sys
from contextlib import contextmanager
from importlib import import_module
from unittest import mock

from lumenboost._runtime.gpus import gpu_problem
from tests.support import cupy_on_host

IS_REAL = os.environ.get("LUMENBOOST_TEST_GPU") == "1"


@contextmanager
def cupy_as(module):
    """Unlike `patch.dict`, this keeps the modules that are imported meanwhile."""
    before = {name: sys.modules.get(name, mock.DEFAULT) for name in ("cupy", "cupyx")}
    sys.modules.update(dict.fromkeys(before, module))
    gpu_problem.cache_clear()
    try:
        yield module
    finally:
        for name, original in before.items():
            sys.modules.pop(name) if original is mock.DEFAULT else sys.modules.update(
                {name: original}
            )
        gpu_problem.cache_clear()


@contextmanager
def a_gpu():
    if IS_REAL:
        assert gpu_problem("cuda") is None, gpu_problem("cuda")
        yield import_module("cupy")
    else:
        with cupy_as(cupy_on_host):
            yield cupy_on_host
