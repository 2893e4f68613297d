"""NVIDIA's run-time compiler, from its wheel. It needs no GPU."""

import ctypes
from pathlib import Path

from nvidia import cuda_nvrtc

_FOLDER = Path(cuda_nvrtc.__path__[0], "lib")
ctypes.CDLL(next(_FOLDER.glob("libnvrtc-builtins.so.*")))
_LIBRARY = ctypes.CDLL(next(_FOLDER.glob("libnvrtc.so.*")))


def compile(source, options):
    """Return the PTX and the machine code. A warning is an error."""
    program = ctypes.c_void_p()
    _LIBRARY.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"k.cu", 0, None, None)

    def fetch(kind):
        size = ctypes.c_size_t()
        getattr(_LIBRARY, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
        getattr(_LIBRARY, f"nvrtcGet{kind}")(
            program, buffer := ctypes.create_string_buffer(size.value)
        )
        return buffer.raw

    try:
        words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
        status = _LIBRARY.nvrtcCompileProgram(program, len(options), words)
        log = fetch("ProgramLog").rstrip(b"\0").decode()
        assert status == 0 and not log, log
        return fetch("PTX").decode(), fetch("CUBIN")
    finally:
        _LIBRARY.nvrtcDestroyProgram(ctypes.byref(program))
