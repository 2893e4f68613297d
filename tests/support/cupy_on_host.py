"""A stand-in for the little of CuPy that we use. Kernels are built by the host's C++ compiler.

It is as strict as CuPy, or more: its arrays never mix with NumPy's or turn into them unasked, new
memory holds rubbish, and a launch checks the type and layout of every argument.
"""

import ctypes
import itertools
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

HEADER = Path(__file__).with_name("cuda_on_host.h")
ORDERS = ("ascending", "descending", "shuffled")

# What tests set and read.
state = SimpleNamespace(
    order="shuffled", most_bytes=1 << 40, bytes_to_host=0, launched=set(), device=0
)


class OutOfMemoryError(MemoryError):
    pass


def _inner(value):
    if isinstance(value, tuple):
        return tuple(map(_inner, value))
    return value._array if isinstance(value, ndarray) else value


def _operand(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return _inner(value)


def _method(name):
    return lambda self, *args, **options: ndarray(getattr(self._array, name)(*args, **options))


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, array):
        self._array, self.device = np.asarray(array), Device(state.device)
        self.shape, self.ndim, self.size = self._array.shape, self._array.ndim, self._array.size
        self.dtype, self.itemsize = self._array.dtype, self._array.itemsize
        if self._array.nbytes > state.most_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {self._array.nbytes:,} bytes")

    any, argmax, astype, copy, cumsum = map(_method, ("any", "argmax", "astype", "copy", "cumsum"))
    T = property(lambda self: ndarray(self._array.T))
    __cuda_array_interface__ = property(lambda self: self._array.__array_interface__)

    def get(self, order="C", out=None):
        state.bytes_to_host += self._array.nbytes
        if out is None:
            return np.array(self._array, order=order)
        assert (out.shape, out.dtype, out.flags.c_contiguous) == (self.shape, self.dtype, True)
        out[...] = self._array
        return out

    def fill(self, value):
        self._array.fill(value)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *operands, out=None):
        with np.errstate(all="ignore"):
            return ndarray(ufunc(*map(_operand, operands), out=_inner(out)))

    def __getitem__(self, key):
        return ndarray(self._array[_inner(key)])

    def __setitem__(self, key, value):
        self._array[_inner(key)] = _operand(value)

    def __len__(self):
        return len(self._array)

    def __bool__(self):
        return bool(self._array)

    def __int__(self):
        return int(self._array)

    def __str__(self):
        return str(self._array)


def empty(shape, dtype):
    array = np.empty(shape, dtype)
    array.view(np.uint8).fill(1 if dtype is np.bool_ else 0x7B)
    return ndarray(array)


def zeros(shape, dtype=float):
    return ndarray(np.zeros(shape, dtype))


def asarray(data, dtype=None, order=None):
    if isinstance(data, np.ndarray):
        assert data.dtype.kind in "fiub"
        return ndarray(np.array(data, dtype, order=order or "K"))
    if not isinstance(data, ndarray):
        data = ndarray(SimpleNamespace(__array_interface__=data.__cuda_array_interface__))
    with np.errstate(over="ignore"):
        return ndarray(np.asarray(data._array, dtype, order))


def sort(array):
    assert array.dtype.kind == "i"
    return ndarray(np.sort(_operand(array)))


def where(*operands):
    return ndarray(np.where(*map(_operand, operands)))


def empty_pinned(shape, dtype):
    return np.empty(shape, dtype)


class Device:
    mem_info = (1 << 30, 1 << 31)

    def __init__(self, id):
        self.id = id

    def __enter__(self):
        self._outer, state.device = state.device, self.id
        return self

    def __exit__(self, *_):
        state.device = self._outer


class Module:
    def load(self, binary):
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(binary)
            file.flush()
            self._library = ctypes.CDLL(file.name)
        self._library.launch.restype = ctypes.c_bool
        self._device = state.device

    def get_function(self, name):
        spell = getattr(self._library, f"{name}_parameter")
        spell.restype = ctypes.c_char_p
        kinds = list(itertools.takewhile(bool, (spell(i).decode() for i in itertools.count())))

        def launch(grid, block, arguments):
            assert self._device == state.device
            assert all(type(size) is int and size > 0 for size in grid)
            assert max(grid[1:], default=0) < 1 << 16
            values = list(itertools.starmap(_argument, zip(kinds, arguments, strict=True)))
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            sizes = (ctypes.c_uint * 3)(*(*grid, 1, 1)[:3])
            body, order = getattr(self._library, f"{name}_body"), ORDERS.index(state.order)
            state.launched.add(name)
            if not self._library.launch(body, pointers, sizes, *block, order):
                raise RuntimeError(f"In {name}, only some threads reached a barrier.")

        return launch


def _argument(kind, value):
    if kind in ("int", "float"):
        assert type(value).__name__ == kind, (kind, value)
        return {"int": ctypes.c_longlong, "float": ctypes.c_double}[kind](value)
    if value is None:
        return ctypes.c_void_p()
    assert kind in ("any", value.dtype.name), (kind, value.dtype)
    assert value._array.flags.c_contiguous
    return ctypes.c_void_p(value._array.ctypes.data)


def compile_using_nvrtc(source, options):
    """Like NVRTC with our options, the host must not fuse a multiplication with an addition."""
    assert "--fmad=false" in options
    expanded = _run("c++", "-E", "-P", "-x", "c++", "-", text=source)
    kernels = re.findall(r"__launch_bounds__\(\d+\)\s+(\w+)", expanded)
    exports = "".join(f"EXPORT({name})\n" for name in kernels)
    with tempfile.TemporaryDirectory() as folder:
        flags = "-std=c++17", "-O1", "-ffp-contract=off", "-fno-gnu-unique", "-shared", "-fPIC"
        path = Path(folder, "kernels.so")
        _run("c++", *flags, "-include", HEADER, "-x", "c++", "-", "-o", path, text=source + exports)
        return path.read_bytes(), None


def _run(*command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


cuda = SimpleNamespace(
    Device=Device,
    Module=Module,
    compiler=SimpleNamespace(compile_using_nvrtc=compile_using_nvrtc),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(getDevice=lambda: state.device, getDeviceCount=lambda: 2),
)
