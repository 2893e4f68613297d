"""Models to and from bytes and files, in XGBoost's JSON and UBJSON formats.

    bytes  <->  nested dicts, lists and arrays  <->  Model
      json_text, ubjson                reader, writer; trees, categories

Reading trusts nothing: `section` checks each field's kind and size, and `trees` each tree's shape.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from lumenboost._errors import XGBoostError, warn
from lumenboost._model.files import json_text, reader, ubjson, writer
from lumenboost._model.model import Model
from lumenboost._paths import accessing
from lumenboost._runtime.files import write_atomically

_ENCODERS = {"json": json_text.encode, "ubj": ubjson.encode}

# The format is told from the content, whatever the file is called.
_HEAD_SIZE = 4096
_UBJSON_START = re.compile(rb"\{[iUIlL#]")
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_OTHER_FORMATS = {
    rb"\Z": "it is empty",
    rb"\x80[\x02-\x05]": "it is a pickle, which can run code; use pickle.load if you trust it",
    rb"\x1f\x8b|PK\x03\x04|BZh|\x28\xb5\x2f\xfd": "it is compressed; unpack it first",
    rb"booster\[0\]|\[\s*\{ \"(nodeid|bias)\"": "it is a dump, not a file from save_model",
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the file itself",
    rb"binf|[\s\S]{0,200}gb(tree|linear)|[\s\S]{0,200}\0dart": (
        "it has XGBoost's old binary format; load it in XGBoost 3.0 or earlier and save it as JSON"
    ),
}


def to_bytes(model: Model, raw_format: str = "ubj") -> bytes:
    if raw_format not in _ENCODERS:
        raise XGBoostError(f"raw_format must be 'json' or 'ubj', not {raw_format!r}.")
    return _ENCODERS[raw_format](writer.write_model(model))


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write JSON or UBJSON, as the suffix says. A failure leaves any previous file whole."""
    with accessing(path, "save the model to") as target:
        raw_format = target.suffix.lower().removeprefix(".")
        if raw_format not in _ENCODERS:
            warn(f"Saving {target.name!r} as UBJSON. End the name in .json or .ubj to choose.")
            raw_format = "ubj"
        write_atomically(target, to_bytes(model, raw_format))


def from_bytes(data: bytes | bytearray | memoryview) -> Model:
    """Return a model that is safe to hand to any kernel, or raise an error that names the fault."""
    with _loading("the model"):
        return _decode(bytes(data))


def load(path: str | os.PathLike[str]) -> Model:
    with (
        accessing(path, "load the model from") as source,
        source.open("rb") as stream,
        _loading(f"the model from {os.fspath(path)!r}"),
    ):
        head = stream.read(_HEAD_SIZE)
        _refuse_other_formats(head)  # before reading what may be a huge file of something else
        return _decode(head + stream.read())


@contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        yield
    except XGBoostError as error:
        raise XGBoostError(f"Cannot load {what}: {str(error).removesuffix('.')}.") from None
    except MemoryError:
        raise XGBoostError(f"Cannot load {what}: it does not fit in memory.") from None


def _decode(data: bytes) -> Model:
    _refuse_other_formats(data[:_HEAD_SIZE])
    decode = ubjson.decode if _UBJSON_START.match(data) else json_text.decode
    return reader.read_model(decode(data))


def _refuse_other_formats(head: bytes) -> None:
    if not _JSON_START.match(head):
        known = (problem for start, problem in _OTHER_FORMATS.items() if re.match(start, head))
        raise XGBoostError(next(known, "it is neither JSON nor UBJSON"))
