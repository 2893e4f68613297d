"""`Params`: the value of every parameter, read from what the user gave."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from lumenboost._errors import XGBoostError, did_you_mean, warn
from lumenboost._params.kinds import Real
from lumenboost._params.table import (
    BY_ANY_NAME,
    DART,
    DEPENDENT_DEFAULTS,
    GROWERS,
    PARAMETERS,
    SAMPLING,
    TREES,
    Parameter,
    Table,
)
from lumenboost._runtime.gpus import gpu_problem

Settings: TypeAlias = Mapping[str, Any] | Iterable[tuple[str, Any]] | None

_UPDATERS = {
    "exact": ("grow_colmaker", "prune"),
    "approx": ("grow_histmaker",),
    "hist": ("grow_quantile_histmaker",),
}
_LOCAL = ("nthread", "device", "verbosity", "validate_parameters")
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
        """Read a mapping or pairs, refusing bad values."""
        return cls({}).merged(settings)

    def merged(self, settings: Settings) -> Self:
        """Return these parameters with some changed.

        Each value is checked alone, as more may follow. `_boosting.checks` takes them together.
        """
        changes, unknown = _read(as_pairs(settings))
        if "eval_metric" in changes:
            # A metric that is named again takes its new place: early stopping watches the last.
            latest_first = reversed(self.eval_metric + changes["eval_metric"])
            changes["eval_metric"] = tuple(dict.fromkeys(latest_first))[::-1]
        given = {**self.given, **changes}
        if given.get("device", "cpu") != "cpu" and (problem := gpu_problem(given["device"])):
            _fall_back_to_cpu(given, problem)
        return type(self)(given, tuple(dict.fromkeys(self.unknown + unknown)))

    def without(self, names: Iterable[str]) -> Self:
        """Return these parameters with some back at their defaults."""
        unset = set(names)
        kept = {name: value for name, value in self.given.items() if name not in unset}
        return type(self)(kept, self.unknown)

    def for_features(self, names: Sequence[str] | None, n_features: int) -> Self:
        """Resolve the constraints to feature indices: one direction per feature, or none at all."""
        directions = self.given.get("monotone_constraints", ())
        groups = self.given.get("interaction_constraints", ())
        tests_significance = self.objective == "reg:normal" and "min_split_loss" not in self.given
        if not (directions or groups or tests_significance):
            return self
        params = type(self)(self.given, self.unknown)
        vars(params).update(
            monotone_constraints=_directions_by_index(directions, names, n_features),
            interaction_constraints=_groups_by_index(groups, names, n_features),
        )
        if tests_significance:  # among p features of noise, the best gain grows as 2·ln p
            least = max(self.min_split_loss, 2 * math.log(max(n_features, 1)))
            vars(params).update(_rounded({"min_split_loss": least}))
        return params

    def deciding(self) -> dict[str, Any]:
        """Return the values that shape the model or its scores, which all workers must share."""
        values = {name: getattr(self, name) for name in PARAMETERS if name not in _LOCAL}
        by_name = ("monotone_constraints", "interaction_constraints")  # see `for_features`
        return values | {name: self.given.get(name, ()) for name in by_name}

    def as_text(self, name: str) -> str:
        """Write one parameter as it was given or, failing that, its default."""
        default = "auto" if name == "tree_method" else getattr(self, name)
        value = self.given.get(name, default)
        return "" if value is None else PARAMETERS[name].kind.to_text(value)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("Params is immutable: use merged().")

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
        is_old = name == "tree_method" and value == "gpu_hist"
        hint = " For a GPU, set device='cuda'." if is_old else row.kind.hint(value)
        raise XGBoostError(f"{name} must be {row.kind.description}, not {value!r}.{hint}") from None


def _fall_back_to_cpu(given: dict[str, Any], problem: str) -> None:
    """Do as XGBoost does on a machine with no GPU, so that scripts written for one run."""
    message = f"device={given['device']!r} asks for a GPU, but {problem}."
    if given.get("fail_on_invalid_gpu_id") and gpu_problem("cuda") is None:
        raise XGBoostError(message)
    given["device"] = "cpu"
    if given.get("verbosity", AMBIENT.get()["verbosity"]) > 0:
        warn(f"{message} Using the CPU.")


def _refuse_impossible_name(name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"A parameter's name must be a string, not {name!r}.")
    if name == "gpu_id":
        raise XGBoostError("gpu_id is not supported: set device='cuda:N' instead.")
    if name.split() != [name]:
        raise XGBoostError(f"The parameter name {name!r} is empty or contains white space.")


def _dependent_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for name, applies, values in DEPENDENT_DEFAULTS:
        if name in given and applies(given[name]):
            defaults |= values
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


# ---- The settings of `set_config`, which apply where a booster's own parameters are silent -------


_AMBIENT_DEFAULTS = MappingProxyType(
    {
        name: PARAMETERS[name].default
        for name in ("nthread", "use_cuda_async_pool", "use_rmm", "verbosity")
    }
)
# Each thread has its own, so that one thread's `config_context` cannot disturb another.
AMBIENT: ContextVar[Mapping[str, Any]] = ContextVar("lumenboost_config", default=_AMBIENT_DEFAULTS)


def with_ambient_defaults(params: Params, ambient: Mapping[str, Any]) -> Params:
    changed = {name: value for name, value in ambient.items() if value != _AMBIENT_DEFAULTS[name]}
    return Params({**changed, **params.given}) if changed else params


# ---- Turns the feature names in constraints into column indices ----------------------------------


def _directions_by_index(
    directions: tuple[Any, ...], names: Sequence[str] | None, n_features: int
) -> tuple[int, ...]:
    """Return one monotone direction per feature, or () if no feature is constrained."""
    signs = [0] * n_features
    if directions and isinstance(directions[0], tuple):
        for feature, sign in directions:
            signs[_index("monotone_constraints", feature, names, n_features)] = sign
    elif len(directions) > n_features:
        raise XGBoostError(
            f"monotone_constraints has {len(directions)} entries, "
            f"but the data has {n_features} features."
        )
    else:
        signs[: len(directions)] = directions
    return tuple(signs) if any(signs) else ()


def _groups_by_index(
    groups: tuple[tuple[int | str, ...], ...], names: Sequence[str] | None, n_features: int
) -> tuple[tuple[int, ...], ...]:
    """Return the groups of features that may interact."""
    return tuple(
        tuple(_index("interaction_constraints", feature, names, n_features) for feature in group)
        for group in groups
    )


def _index(parameter: str, feature: int | str, names: Sequence[str] | None, n_features: int) -> int:
    if isinstance(feature, int):
        if not 0 <= feature < n_features:
            raise XGBoostError(
                f"{parameter} refers to feature {feature}, but the data has {n_features} features."
            )
        return feature
    if not names:
        raise XGBoostError(f"{parameter} names {feature!r}, but the data has no feature names.")
    if feature not in names:
        raise XGBoostError(
            f"{parameter} names {feature!r}, which is not a feature.{did_you_mean(feature, names)}"
        )
    return names.index(feature)
