"""Whether a GPU can be used."""

from functools import cache
from importlib import import_module


def ordinal_of(device: str) -> int:
    """Return the number of "cuda:N", or of CuPy's current device for plain "cuda"."""
    _, _, number = device.partition(":")
    return int(number) if number else import_module("cupy").cuda.runtime.getDevice()


@cache
def gpu_problem(device: str) -> str | None:
    """Return why a device cannot be used, or None if it can."""
    try:
        cupy = import_module("cupy")
        if (ordinal := ordinal_of(device)) >= (count := cupy.cuda.runtime.getDeviceCount()):
            return f"this machine has {count}"
        with cupy.cuda.Device(ordinal):
            (cupy.zeros(1) + 1).get()  # needs the driver and the compiler
    except ModuleNotFoundError:
        return 'CuPy is not installed (pip install "lumenboost[cuda]")'
    except Exception as error:  # each library that may be absent has errors of its own
        return f"CuPy cannot use one ({str(error).strip().partition(chr(10))[0]})"
    return None
