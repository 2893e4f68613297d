"""`Params`: the value of every parameter, read from what the user gave."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from lumenboost._errors import XGBoostError, warn
from lumenboost._params.combinations import check_combinations, warn_of_unused
from lumenboost._params.constraints import directions_by_index, groups_by_index
from lumenboost._params.kinds import Real
from lumenboost._params.table import (
    BY_ANY_NAME,
    DART,
    GROWERS,
    PARAMETERS,
    SAMPLING,
    TREES,
    Parameter,
    Table,
)

Settings: TypeAlias = Mapping[str, Any] | Iterable[tuple[str, Any]] | None

_UPDATERS = {
    "exact": ("grow_colmaker", "prune"),
    "approx": ("grow_histmaker",),
    "hist": ("grow_quantile_histmaker",),
}
# XGBoost holds these as float32, and the same last bit gives the same ties between splits.
_SINGLE_PRECISION = frozenset(
    name
    for name, row in PARAMETERS.items()
    if isinstance(row.kind, Real) and row.group in (TREES, SAMPLING, DART)
)


def _rounded(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: float(np.float32(value)) if name in _SINGLE_PRECISION else value
        for name, value in values.items()
    }


_DEFAULTS = _rounded({name: row.default for name, row in PARAMETERS.items()})


class Params(Table):
    """An immutable set of parameters, with one attribute for each canonical name.

    Defaults that depend on other parameters are resolved: `tree_method` is never "auto",
    `booster` is never "dart", and `updater` is never empty. Constraints that name features are
    empty until `for_features` is called.
    """

    given: Mapping[str, Any]  # what the user set, by canonical name, in a form JSON can hold
    unknown: tuple[str, ...]  # the names they set that are not parameters
    uses_dart: bool

    def __init__(self, given: Mapping[str, Any], unknown: tuple[str, ...] = ()) -> None:
        values = vars(self)
        values.update(_DEFAULTS, given=MappingProxyType(dict(given)), unknown=unknown)
        values.update(_rounded(_dependent_defaults(given) | dict(given)))
        values.update(_derived(values))

    @classmethod
    def parse(cls, settings: Settings = None) -> Self:
        """Read a mapping or pairs. Refuse bad values and combinations; warn of unused names."""
        return cls({}).updated(settings)

    def updated(self, settings: Settings) -> Self:
        """Return these parameters with some changed, checked as `parse` does."""
        pairs = as_pairs(settings)
        params = self.merged(pairs)
        params.check(name for name, _ in pairs)
        return params

    def merged(self, settings: Settings) -> Self:
        """Like `updated`, but check single values only: more settings may be about to follow."""
        changes, unknown = _read(as_pairs(settings))
        if "eval_metric" in changes:
            # A metric that is named again takes its new place: early stopping watches the last.
            latest_first = reversed(self.eval_metric + changes["eval_metric"])
            changes["eval_metric"] = tuple(dict.fromkeys(latest_first))[::-1]
        given = {**self.given, **changes}
        if given.get("device", "cpu") != "cpu":
            _fall_back_to_cpu(given)
        return type(self)(given, tuple(dict.fromkeys(self.unknown + unknown)))

    def without(self, names: Iterable[str]) -> Self:
        """Return these parameters with some back at their defaults."""
        unset = set(names)
        kept = {name: value for name, value in self.given.items() if name not in unset}
        return type(self)(kept, self.unknown)

    def check(self, new_names: Iterable[str] = ()) -> None:
        """Refuse unsupported combinations, and warn if any of `new_names` has no effect."""
        check_combinations(self)
        if self.validate_parameters and self.verbosity > 0:
            warn_of_unused(self, new_names)

    def for_features(self, names: Sequence[str] | None, n_features: int) -> Self:
        """Resolve the constraints to feature indices: one direction per feature, or none at all."""
        directions = self.given.get("monotone_constraints", ())
        groups = self.given.get("interaction_constraints", ())
        if not directions and not groups:
            return self
        params = type(self)(self.given, self.unknown)
        vars(params).update(
            monotone_constraints=directions_by_index(directions, names, n_features),
            interaction_constraints=groups_by_index(groups, names, n_features),
        )
        return params

    def as_text(self, name: str) -> str:
        """Write one parameter as it was given or, failing that, its default."""
        default = "auto" if name == "tree_method" else getattr(self, name)
        value = self.given.get(name, default)
        return "" if value is None else PARAMETERS[name].kind.to_text(value)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("Params is immutable: use updated().")

    def __reduce__(self) -> tuple[Any, ...]:
        constraints = ("monotone_constraints", "interaction_constraints")
        state = {name: getattr(self, name) for name in constraints}
        return type(self), (dict(self.given), self.unknown), state

    def __repr__(self) -> str:
        return f"Params({dict(self.given)})"


def as_pairs(settings: Settings) -> list[tuple[str, Any]]:
    """Return the (name, value) pairs that set something: a value of None does not."""
    if settings is None:
        return []
    try:
        pairs = list(settings.items() if isinstance(settings, Mapping) else settings)
        return [(name, value) for name, value in pairs if value is not None]
    except (TypeError, ValueError):
        raise TypeError(
            f"params must be a dict or a list of (name, value) pairs, not {settings!r}."
        ) from None


def _read(pairs: list[tuple[str, Any]]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Split pairs into parsed values by canonical name, and unknown names."""
    values: dict[str, Any] = {}
    by_alias: dict[str, Any] = {}
    unknown = []
    for name, value in pairs:
        row = BY_ANY_NAME.get(name)
        if row is None:
            _refuse_impossible_name(name)
            unknown.append(name)
        elif name == "eval_metric":
            values[name] = values.get(name, ()) + _parse(row, name, value)
        else:
            (values if name == row.name else by_alias)[row.name] = _parse(row, name, value)
    return by_alias | values, tuple(unknown)


def _parse(row: Parameter, name: str, value: Any) -> Any:
    try:
        return row.kind.parse(value)
    except (TypeError, ValueError, OverflowError, RecursionError):
        on_gpu = isinstance(value, str) and value.startswith(("cuda", "gpu"))
        hint = " This release runs on CPUs only." if on_gpu else row.kind.hint(value)
        raise XGBoostError(f"{name} must be {row.kind.description}, not {value!r}.{hint}") from None


def _fall_back_to_cpu(given: dict[str, Any]) -> None:
    """Do as XGBoost does on a machine with no GPU, so that scripts written for one run."""
    from lumenboost._params.ambient import AMBIENT

    asked, given["device"] = given["device"], "cpu"
    if given.get("verbosity", AMBIENT.get()["verbosity"]) > 0:
        warn(f"device={asked!r} asks for a GPU, but lumenboost has no GPU code. Using the CPU.")


def _refuse_impossible_name(name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"A parameter's name must be a string, not {name!r}.")
    if name == "gpu_id":
        raise XGBoostError("gpu_id is not supported: this release runs on CPUs only.")
    if name.split() != [name]:
        raise XGBoostError(f"The parameter name {name!r} is empty or contains white space.")


def _dependent_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    if given.get("booster") == "gblinear":
        defaults.update(learning_rate=0.5, reg_lambda=0.0, updater=("shotgun",))
    if given.get("num_class", 0) > 1:
        defaults["objective"] = "multi:softmax"
    if given.get("objective") == "count:poisson":
        defaults["max_delta_step"] = 0.7
    if given.get("lambdarank_pair_method") == "mean":
        defaults["lambdarank_num_pair_per_sample"] = 1
    return defaults


def _derived(values: Mapping[str, Any]) -> dict[str, Any]:
    method = "hist" if values["tree_method"] == "auto" else values["tree_method"]
    updater = values["updater"] or _UPDATERS[method]
    has_trees = values["booster"] != "gblinear"
    drops = bool(values["rate_drop"] or values["skip_drop"] or values["one_drop"])
    directions, groups = values["monotone_constraints"], values["interaction_constraints"]
    by_position = all(isinstance(direction, int) for direction in directions)
    by_index = all(isinstance(feature, int) for group in groups for feature in group)
    return {
        "booster": "gbtree" if has_trees else "gblinear",
        "tree_method": GROWERS.get(updater[0], method),
        "updater": updater,
        "uses_dart": has_trees and drops,
        "boost_from_average": values["boost_from_average"] and values["base_score"] is None,
        "monotone_constraints": directions if by_position and any(directions) else (),
        "interaction_constraints": groups if by_index else (),
    }
