"""Arrays kept on disk for as long as something refers to them, and mapped into memory when read."""

import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.checksums import checksum
from lumenboost._errors import XGBoostError
from lumenboost._paths import accessing
from lumenboost._runtime.arrays import CACHE_LINE

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

# A file is checked when first read, whenever the system says that it changed, and this often.
_READS_PER_CHECK = 128


class CacheFolder:
    """A new folder whose path begins with `prefix`. It is removed when dropped, or at exit."""

    def __init__(self, prefix: str | os.PathLike[str] | None) -> None:
        prefix = Path(tempfile.gettempdir(), "lumenboost") if prefix is None else prefix
        with accessing(prefix, "make a cache folder at cache_prefix") as path:
            parent, name = (path, "cache") if path.is_dir() else (path.parent, path.name)
            self.path = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent)).absolute()
        self.remove = _when_dropped(self, shutil.rmtree, self.path, ignore_errors=True)
        self._numbers = count()

    def new_path(self, suffix: str) -> Path:
        return self.path / f"{next(self._numbers)}.{suffix}"


class CacheFile:
    """C-contiguous arrays by name. The file holds their bytes alone, each on a cache line."""

    def __init__(self, folder: CacheFolder, suffix: str, arrays: Arrays) -> None:
        self._folder = folder  # which must outlive its files
        self._path = folder.new_path(suffix)
        self._checksum = checksum(*arrays.values())
        self._checked_state: tuple[int, ...] = ()
        self._n_reads = 0
        self._layout = {}
        _when_dropped(self, _remove_file, self._path)
        with accessing(self._path, "write the cache file") as path, path.open("xb") as file:
            for name, array in arrays.items():
                self._layout[name] = array.shape, array.dtype, file.tell()
                file.write(array.reshape(-1).data)
                file.write(bytes(CACHE_LINE - array.nbytes % CACHE_LINE))
            self._size = file.tell()

    def read(self) -> Arrays:
        """Map the arrays. They take memory only where they are touched, and until dropped."""
        with accessing(self._path, "read the cache file") as path, path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size != self._size:
                raise self._damage(f"it has {status.st_size:,} bytes instead of {self._size:,}")
            # Writeable, though never written, so that kernels are not compiled a second time.
            memory = mmap.mmap(file.fileno(), self._size, access=mmap.ACCESS_COPY)
        arrays = {
            name: np.ndarray(shape, dtype, memory, offset)
            for name, (shape, dtype, offset) in self._layout.items()
        }
        state = _state_of(status)
        if state != self._checked_state or self._is_due:
            self._checked_state, self._n_reads = (), 0
            if checksum(*arrays.values()) != self._checksum:
                raise self._damage("its bytes are not those that were written")
        self._checked_state = state
        self._n_reads += 1
        return arrays

    def is_unchanged(self) -> bool:
        """Tell whether arrays from the last `read` may be used again."""
        self._n_reads += 1
        try:
            return _state_of(self._path.stat()) == self._checked_state and not self._is_due
        except OSError:
            return False

    @property
    def _is_due(self) -> bool:
        return self._n_reads >= _READS_PER_CHECK

    def _damage(self, reason: str) -> XGBoostError:
        return XGBoostError(
            f"The cache file {str(self._path)!r} is damaged: {reason}. Build the matrix again."
        )


def _state_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _when_dropped(
    owner: object, clean_up: Callable[..., None], *arguments: Any, **options: Any
) -> Callable[[], None]:
    """Arrange a clean-up, and return a way to run it early. Forked processes leave it alone."""
    process = os.getpid()

    def run() -> None:
        if os.getpid() == process:
            clean_up(*arguments, **options)

    return weakref.finalize(owner, run)


def _remove_file(path: Path) -> None:
    # Windows refuses while the file is mapped; it then goes with its folder.
    with suppress(OSError):
        path.unlink()
