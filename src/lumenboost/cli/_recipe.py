"""What a model remembers of the file it was trained on, so that later commands need no flags."""

from dataclasses import asdict, dataclass, field
from typing import Any

from lumenboost.cli._failures import ModelError

_KEY, _VERSION = "command_line", 1


@dataclass(frozen=True)
class Recipe:
    target: str | None = None
    weight: str | None = None
    group: str | None = None
    id: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    date_orders: dict[str, str] = field(default_factory=dict)

    def store(self, extras: dict[str, Any]) -> None:
        extras[_KEY] = {"version": _VERSION, **asdict(self)}

    @classmethod
    def stored_in(cls, extras: dict[str, Any], name: str) -> "Recipe":
        """Return an empty recipe for a model that was trained in Python."""
        match extras.get(_KEY):
            case None:
                return cls()
            case {"version": int(version)} if version > _VERSION:
                raise ModelError(f"{name} was trained by a later lumenboost: upgrade to use it.")
            case {
                "target": str(target),
                "weight": str() | None as weight,
                "group": str() | None as group,
                "id": str() | None as id,
                "units": dict(units),
                "date_orders": dict(orders),
            } if _are_units_and_orders(units, orders):
                return cls(target, weight, group, id, units, orders)
        raise ModelError(f"{name}: what it stores about its columns is damaged.")


def _are_units_and_orders(units: dict[str, Any], orders: dict[str, Any]) -> bool:
    return all(isinstance(unit, str) for unit in units.values()) and all(
        order in ("day-first", "month-first") for order in orders.values()
    )
