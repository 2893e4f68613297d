"""What a model remembers of the file it was trained on, so that later commands need no flags."""

from dataclasses import asdict, dataclass, field
from typing import Any

from lumenboost.cli._failures import ModelError, UsageError
from lumenboost.cli._read_options import LATEST_YEARS, ReadOptions, TrainingFile

_KEY, _VERSION = "command_line", 2
_ADDED_IN_2 = {"latest_years": {}, "codes": [], "file": asdict(TrainingFile())}
_FLAG_TYPES = {
    **dict.fromkeys(("header", "latest_year"), int),
    **dict.fromkeys(("na_value", "not_na"), list),
    "case_sensitive": bool,
}


@dataclass(frozen=True)
class Recipe:
    target: str | None = None
    weight: str | None = None
    group: str | None = None
    id: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    date_orders: dict[str, str] = field(default_factory=dict)
    latest_years: dict[str, int] = field(default_factory=dict)
    """For each column of dates, the last year that two digits can mean."""
    codes: list[str] = field(default_factory=list)
    """The columns of categories that have leading zeros, which a later file may have lost."""
    file: TrainingFile = field(default_factory=TrainingFile)

    def store(self, extras: dict[str, Any]) -> None:
        extras[_KEY] = {"version": _VERSION, **asdict(self)}

    @classmethod
    def stored_in(cls, extras: dict[str, Any], name: str) -> "Recipe":
        """Return an empty recipe for a model that was trained in Python."""
        stored = extras.get(_KEY)
        match stored:
            case None:
                return cls()
            case {"version": int(version)} if version > _VERSION:
                raise ModelError(f"{name} was trained by a later lumenboost: upgrade to use it.")
            case {"version": 1}:
                stored = stored | _ADDED_IN_2
        match stored:
            case {
                "target": str(target),
                "weight": str() | None as weight,
                "group": str() | None as group,
                "id": str() | None as id,
                "units": dict(units),
                "date_orders": dict(orders),
                "latest_years": dict(years),
                "codes": list(codes),
            } if (
                all(isinstance(text, str) for text in (*units.values(), *codes))
                and all(order in ("day-first", "month-first") for order in orders.values())
                and all(type(year) is int and year in LATEST_YEARS for year in years.values())
                and (file := _training_file(stored.get("file")))
            ):
                return cls(target, weight, group, id, units, orders, years, codes, file)
        raise ModelError(f"{name}: what it stores about its columns is damaged.")


def _training_file(stored: Any) -> TrainingFile | None:
    match stored:
        case {
            "flags": dict(flags),
            "separator": str() | None as separator,
            "n_columns": int() | None as n_columns,
            "digest": str() | None as digest,
        } if all(map(_is_flag, flags, flags.values())):
            try:
                ReadOptions(separator=separator)
                return TrainingFile(ReadOptions(**flags), separator, n_columns, digest)
            except (TypeError, ValueError, UsageError):
                pass
    return None


def _is_flag(name: str, value: Any) -> bool:
    if name == "decimal":
        return value in (None, "point", "comma")
    if isinstance(value, list) and not all(isinstance(text, str) for text in value):
        return False
    return value is None or isinstance(value, _FLAG_TYPES.get(name, str))
