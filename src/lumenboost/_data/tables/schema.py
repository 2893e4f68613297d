"""What the columns of a table are (names, types, categories, units of time), and its limits."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lumenboost._errors import XGBoostError, warn
from lumenboost._types import Flags

MAX_ROWS = 2**31 - 1  # kernels number rows in 32 bits
MAX_COLUMNS = 2**26  # a schema takes 8 bytes for each


FEATURE_TYPES = ("int", "float", "i", "q", "c")
TIME_KINDS = ("date", "datetime", "time", "duration")


class Clock(NamedTuple):
    """How a column of times becomes numbers: days for a date, otherwise seconds, from `origin`."""

    kind: str  # one of TIME_KINDS
    origin: int = 0  # seconds since 1970 (UTC) for a datetime; 0 for the other kinds
    zone: str = ""  # of the training timestamps, if they had one; it changes no number
    period: str = ""  # their frequency, if they were pandas' periods; nor does this


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns that a matrix holds, or that a model was trained on."""

    n_features: int
    names: tuple[str, ...] | None = None
    types: tuple[str, ...] | None = None
    # Per feature, None or the values in code order: integers, or strings in an object array.
    categories: tuple[np.ndarray | None, ...] = ()
    clocks: Mapping[int, Clock] = field(default_factory=dict)
    # Dataframe columns that held no value at all, so that their true type is unknown.
    blank: frozenset[int] = frozenset()
    # Columns of free text or identifiers, which are missing to the trees whatever they hold.
    unread: frozenset[int] = frozenset()

    def __post_init__(self) -> None:
        if not self.categories:
            object.__setattr__(self, "categories", (None,) * self.n_features)

    @classmethod
    def from_stored(
        cls,
        n_features: int,
        names: Sequence[str] | None = None,
        types: Sequence[str] | None = None,
        categories: Sequence[np.ndarray | None] | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> "Schema":
        """Rebuild a schema from a file, trusting nothing. Empty sequences stand for None."""
        if categories and len(categories) != n_features:
            raise XGBoostError(
                f"Categories are stored for {len(categories)} features, but there are {n_features}."
            )
        parsed = _parse_extras({} if extras is None else extras, n_features)
        schema = cls(n_features, None, None, tuple(categories or ()), *parsed)
        return schema.with_names(names or None).with_types(types or None)

    def extras(self) -> dict[str, Any]:
        """Return what XGBoost's fields cannot hold, ready for JSON."""
        clocks = [{"feature": index, **clock._asdict()} for index, clock in self.clocks.items()]
        for entry in clocks:
            if not entry["period"]:
                del entry["period"]
        extras = {"clocks": clocks, "blank": sorted(self.blank), "unread": sorted(self.unread)}
        return {key: entries for key, entries in extras.items() if entries}

    def with_names(self, names: Iterable[str] | None) -> "Schema":
        """Return this schema under other feature names, which are checked."""
        if names is None:
            return replace(self, names=None)
        checked = _one_string_per_feature(names, self.n_features, "feature_names")
        if len(set(checked)) < len(checked):
            repeated = [name for name, count in Counter(checked).items() if count > 1]
            raise XGBoostError(f"feature_names must be unique, but these repeat: {repeated}.")
        return replace(self, names=checked)

    def with_types(self, types: Iterable[str] | None) -> "Schema":
        """Return this schema with other feature types. A single string applies to all."""
        if types is None:
            return replace(self, types=None)
        if isinstance(types, str):
            types = [types] * self.n_features
        checked = _one_string_per_feature(types, self.n_features, "feature_types")
        for index, name in enumerate(checked):
            if name not in FEATURE_TYPES:
                raise XGBoostError(
                    f"feature_types gives {name!r} for {self.describe(index)}; "
                    f"the choices are {', '.join(FEATURE_TYPES)}."
                )
        return replace(self, types=checked)

    def filled_from(self, other: "Schema", places: Mapping[int, int]) -> "Schema":
        """Give some blank columns the types that they have at `places` in another schema."""
        types, categories = list(self.types or ["float"] * self.n_features), list(self.categories)
        clocks = {index: clock for index, clock in self.clocks.items() if index not in places}
        for index, at in places.items():
            types[index] = other.types[at] if other.types else "float"
            categories[index] = other.categories[at]
            if at in other.clocks:
                clocks[index] = other.clocks[at]
        return replace(
            self,
            types=tuple(types),
            categories=tuple(categories),
            clocks=dict(sorted(clocks.items())),
            blank=self.blank.difference(places),
        )

    def describe(self, index: int) -> str:
        """Name a column for a message."""
        return f"column {self.names[index]!r}" if self.names else f"column {index}"

    @cached_property
    def is_categorical(self) -> Flags:
        if self.types is None:
            return np.zeros(self.n_features, dtype=np.bool_)
        return np.array([name == "c" for name in self.types], dtype=np.bool_)

    @cached_property
    def encoded(self) -> frozenset[int]:
        """The features whose numbers mean something only under this schema: codes and times."""
        return self.texts.union(self.clocks)

    @cached_property
    def texts(self) -> frozenset[int]:
        """The features whose values are known by their text: listed categories, and `unread`."""
        return self.unread.union(
            i for i, values in enumerate(self.categories) if values is not None
        )

    @cached_property
    def dates(self) -> tuple[int, ...]:
        """The features that are points in time: dates and timestamps."""
        return tuple(i for i, clock in self.clocks.items() if clock.kind in ("date", "datetime"))

    @cached_property
    def renumbered(self) -> tuple[int, ...]:
        """The features whose categories are integers other than their own codes."""
        return tuple(
            index
            for index, values in enumerate(self.categories)
            if values is not None
            and values.dtype.kind in "iu"
            and not np.array_equal(values, np.arange(len(values)))
        )

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """Look-up tables made from this schema, and the unseen categories reported so far."""
        return {}

    def warn_once(self, message: str) -> None:
        """Warn about data that is given to this schema's model, but not at every prediction."""
        if message not in self.cache:
            self.cache[message] = True
            warn(message)

    def encodes_like(self, index: int, other: "Schema", other_index: int) -> bool:
        """Tell whether a value gets the same number in our column as in the other schema's."""
        ours, theirs = self.categories[index], other.categories[other_index]
        if (index in self.unread) != (other_index in other.unread):
            return False
        if ours is None or theirs is None:
            return ours is theirs and self.clocks.get(index) == other.clocks.get(other_index)
        return ours is theirs or ours.tolist() == theirs.tolist()


def _one_string_per_feature(values: Iterable[str], count: int, argument: str) -> tuple[str, ...]:
    if isinstance(values, bytes | set | frozenset) or not isinstance(values, Iterable):
        raise TypeError(f"{argument} must be a sequence of strings, not {type(values).__name__}.")
    items = tuple(values)
    if len(items) != count:
        raise XGBoostError(f"{argument} has {len(items)} entries, but there are {count} columns.")
    for item in items:
        if not isinstance(item, str):
            raise XGBoostError(f"{argument} must hold only strings, but holds {item!r}.")
    return tuple(map(str, items))


def _parse_extras(
    extras: Any, n_features: int
) -> tuple[dict[int, Clock], frozenset[int], frozenset[int]]:
    try:
        clocks = {
            entry["feature"]: Clock(
                entry["kind"], entry["origin"], entry.get("zone", ""), entry.get("period", "")
            )
            for entry in extras.get("clocks", ())
        }
        blank, unread = (frozenset(extras.get(key, ())) for key in ("blank", "unread"))
        if all(type(i) is int and 0 <= i < n_features for i in (*clocks, *blank, *unread)) and all(
            kind in TIME_KINDS
            and type(origin) is int
            and abs(origin) < 2**63
            and type(zone) is type(period) is str
            for kind, origin, zone, period in clocks.values()
        ):
            return clocks, blank, unread
    except (AttributeError, LookupError, TypeError):
        pass
    raise XGBoostError("The stored description of the columns is damaged.")


def check_size(n_rows: int, n_columns: int = 0, subject: str = "data") -> None:
    """Call this before reading any value: a view or a sparse matrix may claim any shape."""
    if n_rows > MAX_ROWS:
        raise XGBoostError(f"{subject} has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    if n_columns > MAX_COLUMNS:
        raise XGBoostError(f"{subject} has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
