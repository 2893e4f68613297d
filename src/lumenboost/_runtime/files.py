"""Atomic writes: a kill or a full disk leaves the previous file whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_writer(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once the block has ended well.

    Unless `durable`, a power cut may still leave the new file incomplete.
    """
    target = Path(path)
    if target.exists() and not target.is_file():  # a pipe or device must not be replaced
        with target.open("wb") as stream:
            yield stream
        return
    target = target.resolve()  # write through a link, not over it
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: str | os.PathLike[str], data: bytes | bytearray) -> None:
    with atomic_writer(path) as stream:
        stream.write(data)
