"""Files that users name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lumenboost._errors import XGBoostError


class FileAccessError(XGBoostError, OSError):
    """XGBoost's users catch the first, and everyone else the second."""


@contextmanager
def accessing(path: str | os.PathLike[str], action: str) -> Iterator[Path]:
    """Yield the path with `~` expanded, and report a failure of the file system by that path."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The file name must be a string or a path, not {type(path).__name__}.")
    try:
        yield Path(path).expanduser()
    except OSError as error:
        message = f"Cannot {action} {os.fspath(path)!r}: {error.strerror or error}."
        failure = FileAccessError(message)
        failure.errno = error.errno
        raise failure from error
