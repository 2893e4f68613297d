"""The kinds of argument that kernels take, and the signatures that are declared for each.

A wheel holds machine code for the signatures in `signatures.txt`. A checkout refuses any other, so
that tests which pass prove the wheel complete. With `LUMENBOOST_DECLARE=1` it adds them instead.

A line there is `kernel: kind, kind, ...`, or `name = kind` for a kind that is long. Kinds are
Python expressions in the few words of `_Vocabulary`.
"""

import os
import zlib
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# All that machine code depends on in an argument. A number's kind is a class, and so is None's.
Kind: TypeAlias = "type | ArrayKind | TupleKind | StructKind"

DECLARATIONS = Path(__file__).with_name("signatures.txt")
IS_DECLARING = os.environ.get("LUMENBOOST_DECLARE") == "1"


class ArrayKind(NamedTuple):
    dtype: np.dtype
    ndim: int
    is_contiguous: bool


class TupleKind(NamedTuple):
    instance_class: type
    items: tuple[Kind, ...]


class StructKind(NamedTuple):
    instance_class: type
    fields: tuple[tuple[str, Kind], ...]


class Signature(NamedTuple):
    kernel: str
    spelling: str
    kinds: tuple[Kind, ...]

    @property
    def symbol(self) -> str:
        """Its name in machine code, by which a profiler shows it."""
        line = f"{self.kernel}: {self.spelling}".encode()
        return f"{self.kernel.partition('(')[0].replace('.', '_')}_{zlib.crc32(line):08x}"


def kind_of(value: Any) -> Kind:
    if isinstance(value, np.ndarray):
        return ArrayKind(value.dtype, value.ndim, value.flags.c_contiguous)
    if isinstance(value, tuple):
        return TupleKind(type(value), tuple(map(kind_of, value)))
    if isinstance(value, bool | np.bool_):
        return bool
    if isinstance(value, int | np.integer) and not isinstance(value, np.uint64):
        return int
    return float if isinstance(value, float) else getattr(value, "_kind", type(value))


def accepts(declared: Kind, given: Kind) -> bool:
    """Code for floats takes integers too, and code for any strides takes contiguous arrays."""
    match declared, given:
        case ArrayKind(is_contiguous=False), ArrayKind() as array:
            return declared == array._replace(is_contiguous=False)
        case TupleKind(ours, wanted), TupleKind(theirs, items):
            return ours is theirs and len(wanted) == len(items) and all(map(accepts, wanted, items))
    return (declared is float and given is int) or declared == given


def declared_for(kernel: str, kinds: tuple[Kind, ...]) -> Signature | None:
    """Return the declared signature that serves these arguments best, if any does."""
    given, signatures = TupleKind(tuple, kinds), declared_signatures(kernel)
    serving = [each for each in signatures if accepts(TupleKind(tuple, each.kinds), given)]
    return min(serving, key=lambda each: each.kinds != kinds, default=None)


def declared_signatures(kernel: str) -> list[Signature]:
    spellings, vocabulary = _declarations()
    return [
        Signature(kernel, each, tuple(eval(f"[{each}]", {}, vocabulary)))
        for each in spellings.get(kernel, ())
    ]


def declared_kernels() -> list[str]:
    return list(_declarations()[0])


def new_signature(kernel: str, kinds: tuple[Kind, ...], declare: bool = False) -> Signature:
    lines: list[str] = []
    signature = Signature(kernel, ", ".join(_spell(kind, lines) for kind in kinds), kinds)
    if declare:
        with DECLARATIONS.open("a", encoding="utf-8") as file:  # other processes may be adding too
            file.write("".join(f"{line}\n" for line in [*lines, f"{kernel}: {signature.spelling}"]))
        _declarations.cache_clear()
    return signature


def name_of(thing: Any) -> str:
    return f"{thing.__module__}.{thing.__qualname__}".removeprefix("lumenboost.")


def named(name: str) -> Any:
    """Undo `name_of`."""
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(f"lumenboost.{module}"), attribute)


def _spell(kind: Kind, definitions: list[str]) -> str:
    def defined(title: str, text: str) -> str:
        name = f"{title}_{zlib.crc32(text.encode()):08x}"
        definitions.append(f"{name} = {text}")
        return name

    match kind:
        case ArrayKind(dtype, ndim, is_contiguous):
            item = dtype.name if dtype.names is None else defined("record", repr(dtype))
            return f"{'array' if is_contiguous else 'strided'}({item}, {ndim})"
        case TupleKind(cls, items):
            spelt = [_spell(item, definitions) for item in items]
            if cls is tuple:
                return f"items({', '.join(spelt)})"
            return defined(cls.__name__, f"items({', '.join(spelt)}, of={name_of(cls)!r})")
        case StructKind(cls, fields):
            spelt = [f"{name}={_spell(field, definitions)}" for name, field in fields]
            return defined(cls.__name__, f"struct({name_of(cls)!r}, {', '.join(spelt)})")
    return kind.__name__


class _Vocabulary(dict[str, Any]):
    """The words of a kind. A definition is worked out when it is first used."""

    def __init__(self, definitions: dict[str, str]) -> None:
        super().__init__(
            {"int": int, "float": float, "bool": bool, "NoneType": type(None)},
            array=lambda item, ndim: ArrayKind(np.dtype(item), ndim, True),
            strided=lambda item, ndim: ArrayKind(np.dtype(item), ndim, False),
            items=lambda *items, of=None: TupleKind(named(of) if of else tuple, items),
            struct=lambda name, /, **fields: StructKind(named(name), tuple(fields.items())),
        )
        self._definitions = definitions

    def __missing__(self, word: str) -> Any:
        text = self._definitions.get(word)
        self[word] = getattr(np, word) if text is None else eval(text, {}, self)
        return self[word]


@cache
def _declarations() -> tuple[dict[str, list[str]], _Vocabulary]:
    spellings: dict[str, list[str]] = {}
    definitions = {}
    for line in sorted(set(DECLARATIONS.read_text(encoding="utf-8").splitlines())):
        name, is_definition, text = line.partition(" = ")
        if is_definition:
            definitions[name] = text
        else:
            name, _, text = line.partition(":")
            spellings.setdefault(name, []).append(text.strip())
    return spellings, _Vocabulary(definitions)
