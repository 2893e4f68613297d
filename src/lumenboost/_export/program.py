"""A model as a *program*: a list of simple steps on one row, which every exported form spells out.

A step gives a float64, where NaN (in SQL, NULL) is missing. Rounding to float32 is a step of its
own, so that each form rounds wherever the product does.

| Operation                           | Inputs        | Detail    | Gives                          |
|-------------------------------------|---------------|-----------|--------------------------------|
| constant                            |               | the value |                                |
| column                              |               | `Column`  | its cell; text, for those two: |
| code                                | a cell        | the list  | its place there, or missing    |
| text                                | a cell        | operation | a length or an n-gram score    |
| add, subtract, multiply, divide     | two           |           | by 0, anything but finite      |
| floor, exp, log, single             | one           |           | `single` rounds to float32     |
| if_less                             | a, b, yes, no |           | `no` if a or b is missing      |
| features                            | any number    |           | what trees read                |
| trees                               | start, those  | `Nodes`   | start, plus a leaf of each     |
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any, Literal, NamedTuple, TypeAlias

BEYOND_FLOAT32 = 3.5e38
_MOST_EXPONENT = 100  # beyond float32 at both ends, and well short of a database's errors


class Column(NamedTuple):
    """One of the user's columns. A time is read as seconds: a timestamp's, from `origin`."""

    name: str
    # A `number` is rounded to float32 before anything else, and a `whole` number never is.
    kind: Literal["number", "whole", "text", "timestamp", "time", "duration"]
    origin: int = 0


@dataclass(frozen=True, eq=False)
class Value:
    """A step while the program is built, which Python's operators join to others."""

    operation: str
    inputs: tuple[Value, ...] = ()
    detail: Any = None

    def _then(self, operation: str, other: Operand) -> Value:
        return apply(operation, self, other)

    __add__ = partialmethod(_then, "add")
    __sub__ = partialmethod(_then, "subtract")
    __mul__ = partialmethod(_then, "multiply")
    __truediv__ = partialmethod(_then, "divide")

    def __floordiv__(self, other: float) -> Value:
        return apply("floor", self / other)

    def __mod__(self, other: float) -> Value:
        return self - self // other * other


Operand: TypeAlias = Value | float


def apply(operation: str, *operands: Operand, detail: Any = None) -> Value:
    inputs = tuple(each if isinstance(each, Value) else constant(each) for each in operands)
    is_idle = operation in _IDENTITIES and inputs[1].detail == _IDENTITIES[operation]
    return inputs[0] if is_idle else Value(operation, inputs, detail)


_IDENTITIES = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


def constant(number: float) -> Value:
    return Value("constant", (), float(number))


def if_less(a: Operand, b: Operand, yes: Operand, no: Operand) -> Value:
    return apply("if_less", a, b, yes, no)


def single(x: Value) -> Value:
    return apply("single", x)


def at_least(x: Value, bound: Operand) -> Value:
    return if_less(x, bound, bound, x)


def at_most(x: Value, bound: Operand) -> Value:
    return if_less(bound, x, bound, x)


def exp(x: Value) -> Value:
    return apply("exp", at_most(at_least(x, -_MOST_EXPONENT), _MOST_EXPONENT))


def if_finite(x: Value) -> Value:
    return if_less(x, BEYOND_FLOAT32, if_less(-BEYOND_FLOAT32, x, x, math.nan), math.nan)


def in_pairs(join: Callable[[Any, Any], Any], items: Sequence[Any]) -> Any:
    """Like `reduce`, in few enough levels for a database."""
    half = len(items) // 2
    return join(in_pairs(join, items[:half]), in_pairs(join, items[half:])) if half else items[0]


class Step(NamedTuple):
    operation: str
    inputs: tuple[int, ...]  # earlier steps
    detail: Any


class Output(NamedTuple):
    name: str
    step: int
    labels: Sequence[Any] | None = None  # if the step gives a place among these


@dataclass(frozen=True)
class Program:
    columns: Sequence[Column]  # all of the user's, in order, whether or not a step reads them
    steps: Sequence[Step]
    outputs: Sequence[Output]
    has_names: bool  # if not, the columns are f0, f1...

    def details(self, operation: str) -> dict[int, Any]:
        return {i: step.detail for i, step in enumerate(self.steps) if step.operation == operation}


def in_order(wanted: Iterable[Value]) -> tuple[list[Step], dict[Value, int]]:
    """Return the steps that give these values, none of them twice, and where each value is."""
    steps: list[Step] = []
    places: dict[Value, int] = {}
    known: dict[tuple[Any, ...], int] = {}
    pending = [*wanted][::-1]
    while pending:
        value = pending[-1]
        if waiting := [each for each in value.inputs if each not in places]:
            pending += waiting[::-1]
            continue
        step = Step(value.operation, tuple(places[each] for each in value.inputs), value.detail)
        key = *step[:2], repr(step.detail) if value.operation == "constant" else id(step.detail)
        places[pending.pop()] = known.setdefault(key, len(steps))
        if known[key] == len(steps):
            steps.append(step)
    return steps, places


def aliases(categories: Sequence[Any]) -> dict[str, int]:
    """Return the codes of other ways to write the whole numbers and booleans among some texts."""
    others = {"True": ("true", "1"), "False": ("false", "0")}
    texts = {text: code for code, text in enumerate(categories) if isinstance(text, str)}
    return {
        alias: code
        for text, code in texts.items()
        for alias in ((f"{text}.0",) if text.lstrip("-").isdigit() else others.get(text, ()))
        if alias not in texts
    }


def codes_of(categories: Sequence[Any]) -> dict[Any, int]:
    return {category: code for code, category in enumerate(categories)} | aliases(categories)


class Spelling(NamedTuple):
    python: str
    c: str
    sql: str
    onnx: str  # with "Less" before "Where", and "Cast" there and back


SPELLINGS = {
    "add": Spelling("{} + {}", "{} + {}", "{} + {}", "Add"),
    "subtract": Spelling("{} - {}", "{} - {}", "{} - {}", "Sub"),
    "multiply": Spelling("{} * {}", "{} * {}", "{} * {}", "Mul"),
    "divide": Spelling("{} / ({} or nan)", "{} / {}", "{} / NULLIF({}, 0)", "Div"),
    "floor": Spelling("{} // 1", "floor({})", "floor({})", "Floor"),
    "exp": Spelling("math.exp({})", "exp({})", "exp({})", "Exp"),
    "log": Spelling("math.log({})", "log({})", "ln({})", "Log"),
    "if_less": Spelling(
        "{2} if {0} < {1} else {3}",
        "{} < {} ? {} : {}",
        "CASE WHEN {} < {} THEN {} ELSE {} END",
        "Where",
    ),
    # SQLite has no float32, and the others fail at its limits. Veltkamp's split rounds to 24 bits,
    # with ties to even; below 2⁻¹²⁶, adding 1.5·2⁻⁹⁷ rounds to a multiple of 2⁻¹⁴⁹.
    "single": Spelling(
        "_single({})",
        "(float){}",
        "CASE WHEN abs({0}) >= 3.4028235677973366e38 THEN sign({0}) * 1e39"
        " WHEN abs({0}) < 1.1754943508222875e-38"
        " THEN ({0} + 9.466330862652142e-30) - 9.466330862652142e-30"
        " ELSE {0} * 536870913 - ({0} * 536870913 - {0}) END",
        "Cast",
    ),
}
