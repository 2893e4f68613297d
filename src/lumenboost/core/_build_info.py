"""What this installation runs on."""

import platform
from typing import Any

import numpy as np

from lumenboost._runtime import library
from lumenboost._runtime.gpus import gpu_problem
from lumenboost._runtime.kernels import load_compiler
from lumenboost._version import __version__

_XGBOOST_BUILD_FLAGS = (
    *("DEBUG", "USE_CUDA", "USE_DLOPEN_NCCL", "USE_FEDERATED"),
    *("USE_NCCL", "USE_OPENMP", "USE_RMM"),
)


def build_info() -> dict[str, Any]:
    """Return the versions and the processor level of the kernels, for bug reports.

    XGBoost's build flags, which scripts use to look for GPU support, are present. "USE_CUDA"
    tells whether a GPU can be used here, and the others are False.
    """
    return {
        **dict.fromkeys(_XGBOOST_BUILD_FLAGS, False),
        "USE_CUDA": gpu_problem("cuda") is None,
        **(load_compiler() if library.IS_CHECKOUT else library).describe(),
        "PRECOMPILED": not library.IS_CHECKOUT,
        "LUMENBOOST_VERSION": __version__,
        "NUMPY_VERSION": np.__version__,
        "PYTHON_VERSION": platform.python_version(),
    }
