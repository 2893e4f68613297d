"""The kinds of value a parameter can hold: how each is read, described and written as text.

Every kind reads text as well as Python values, because command lines and saved configurations
hold nothing else. `parse` raises ValueError or TypeError; the caller adds the parameter's name.
"""

import json
import math
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from lumenboost._errors import did_you_mean

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_INT32_MAX = 2**31 - 1


class Kind(ABC):
    """A set of allowed values."""

    description: str  # completes "must be ..."

    @abstractmethod
    def parse(self, value: Any) -> Any:
        """Return the value in its one canonical form, which is safe to share and to store."""

    def to_text(self, value: Any) -> str:
        """Write a canonical value as XGBoost's configuration does."""
        return str(value)

    def hint(self, value: Any) -> str:
        """Return a sentence to append to the error about a refused value, or ""."""
        return ""


class Real(Kind):
    """A finite number between two bounds."""

    def __init__(self, low: float = -math.inf, high: float = math.inf, *, ends: str = "[]") -> None:
        self.low, self.high, self.ends = low, high, ends
        if high < math.inf:
            self.description = f"a number in {ends[0]}{low:g}, {high:g}{ends[1]}"
        elif low > -math.inf:
            self.description = f"a number {'>=' if ends[0] == '[' else '>'} {low:g}"
        else:
            self.description = "a number"

    def parse(self, value: Any) -> float:
        number = float(value)
        above = number >= self.low if self.ends[0] == "[" else number > self.low
        below = number <= self.high if self.ends[1] == "]" else number < self.high
        if not (above and below and abs(number) <= _FLOAT32_MAX):
            raise ValueError
        return number

    def to_text(self, value: float) -> str:
        return f"{float(np.float32(value)):.9g}"


class NonZero(Real):
    """A finite number that can be divided by."""

    def __init__(self) -> None:
        super().__init__()
        self.description = "a number other than 0"

    def parse(self, value: Any) -> float:
        number = super().parse(value)
        if np.float32(number) == 0:
            raise ValueError
        return number


class Integer(Kind):
    """A whole number. Search libraries often hand over 3.0 for 3, so that is read too."""

    def __init__(self, low: int | None = None, high: int = _INT32_MAX) -> None:
        self.low, self.high = -high - 1 if low is None else low, high
        if low is None:
            self.description = "an integer"
        elif high < _INT32_MAX:
            self.description = f"an integer in [{low}, {high}]"
        else:
            self.description = f"an integer >= {low}"

    def parse(self, value: Any) -> int:
        number = _whole_number(value)
        if not self.low <= number <= self.high:
            raise ValueError
        return number


class Flag(Kind):
    """True or false."""

    description = "true or false"

    def parse(self, value: Any) -> bool:
        text = str(value).strip().lower()
        if text not in ("1", "true", "0", "false"):
            raise ValueError
        return text in ("1", "true")

    def to_text(self, value: bool) -> str:
        return str(int(value))


class Choice(Kind):
    """One of a few words. `synonyms` are older spellings of them."""

    def __init__(self, *choices: str, synonyms: Mapping[str, str] | None = None) -> None:
        self.choices, self.synonyms = choices, synonyms or {}
        self.description = f"one of {', '.join(choices)}" if len(choices) > 1 else choices[0]

    def parse(self, value: Any) -> str:
        word = self.synonyms.get(value, value)
        if word not in self.choices:
            raise ValueError
        return str(word)

    def hint(self, value: Any) -> str:
        return did_you_mean(value, self.choices) if isinstance(value, str) else ""


class Device(Kind):
    """The CPU, or a GPU with an optional ordinal."""

    description = "cpu, cuda, gpu, cuda:N or gpu:N"

    def parse(self, value: Any) -> str:
        if not re.fullmatch("cpu|(cuda|gpu)(:[0-9]+)?", value):
            raise ValueError
        return str(value)


class Words(Kind):
    """Several words, as a list or separated by commas."""

    def __init__(self, description: str, *choices: str) -> None:
        self.description, self.choices = description, choices

    def parse(self, value: Any) -> tuple[str, ...]:
        items = value.split(",") if isinstance(value, str) else value
        words = tuple(str.strip(item) for item in items)
        if not all(word in self.choices if self.choices else word for word in words):
            raise ValueError
        return words

    def to_text(self, value: tuple[str, ...]) -> str:
        return ",".join(value)


class Reals(Kind):
    """One number or several."""

    def __init__(self, item: Real, *, ascending: bool = False) -> None:
        self.item, self.ascending = item, ascending
        self.description = f"{item.description}, or {'an ascending' if ascending else 'a'} list"

    def parse(self, value: Any) -> tuple[float, ...]:
        numbers = tuple(self.item.parse(item) for item in _flat_items(value))
        if not numbers or (self.ascending and any(a > b for a, b in pairwise(numbers))):
            raise ValueError
        return numbers

    def to_text(self, value: tuple[float, ...]) -> str:
        return f"[{','.join(self.item.to_text(number) for number in value)}]"


class Directions(Kind):
    """Monotone constraints: by position, or as (feature, direction) pairs."""

    description = "-1, 0 or 1 for each feature, as a sequence or a dict by feature name"

    def parse(self, value: Any) -> tuple[int, ...] | tuple[tuple[int | str, int], ...]:
        if isinstance(value, str) and value.lstrip().startswith(("{", "[[")):
            value = json.loads(value)
        if isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple):
            value = dict(value)
        direction = Integer(-1, 1).parse
        if isinstance(value, Mapping):
            return tuple((_feature(name), direction(sign)) for name, sign in value.items())
        return tuple(direction(sign) for sign in _flat_items(value))

    def to_text(self, value: tuple[Any, ...]) -> str:
        if value and isinstance(value[0], tuple):
            return json.dumps(value)
        return f"({','.join(map(str, value))})"


class FeatureGroups(Kind):
    """Interaction constraints."""

    description = "a list of lists of feature names or indices"

    def parse(self, value: Any) -> tuple[tuple[int | str, ...], ...]:
        groups = list(json.loads(value.strip() or "[]") if isinstance(value, str) else value)
        if any(isinstance(group, str) for group in groups):
            raise ValueError
        return tuple(tuple(_feature(feature) for feature in group) for group in groups)

    def to_text(self, value: tuple[tuple[int | str, ...], ...]) -> str:
        return json.dumps(value) if value else ""


def _whole_number(value: Any) -> int:
    try:
        return int(value) if isinstance(value, str) else int(operator.index(value))
    except (TypeError, ValueError):
        if not float(value).is_integer():
            raise
        return int(float(value))


def _feature(name_or_index: Any) -> int | str:
    return str(name_or_index) if isinstance(name_or_index, str) else _whole_number(name_or_index)


def _flat_items(value: Any) -> Iterable[Any]:
    if isinstance(value, str):
        return [item for item in value.strip("()[] \n").split(",") if item.strip()]
    return np.ravel(value).tolist()
