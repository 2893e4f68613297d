"""The estimators' parameters: how they are held, changed, shown and handed to the engine."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from lumenboost._params import BY_ANY_NAME
from lumenboost.sklearn._callables import split_metrics

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from lumenboost.callback import TrainingCallback

DEFAULT_N_ESTIMATORS = 100


def parameter_defaults(estimator_class: type) -> dict[str, Any]:
    """Return the named arguments of the class's constructor and of those it inherits."""
    defaults = {}
    for base in reversed(estimator_class.__mro__):
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            defaults.update(_named_arguments(constructor))
    return defaults


@functools.lru_cache
def _named_arguments(method: Callable[..., Any]) -> dict[str, Any]:
    _, *arguments = inspect.signature(method).parameters.values()
    return {a.name: a.default for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)}


class Hyperparameters(BaseEstimator):
    """Holds the constructor's arguments as given. They are checked by `fit`."""

    # Always there, since onnxmltools asks `get_xgb_params` only of estimators that have it.
    kwargs: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        learning_rate: float | None = None,
        n_estimators: int | None = None,
        verbosity: int | None = None,
        objective: str | Callable[..., Any] | None = None,
        booster: str | None = None,
        tree_method: str | None = None,
        n_jobs: int | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: float | Sequence[float] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        missing: float = np.nan,
        num_parallel_tree: int | None = None,
        monotone_constraints: Mapping[str, int] | Sequence[int] | str | None = None,
        interaction_constraints: Sequence[Sequence[str | int]] | str | None = None,
        importance_type: str | None = None,
        device: str | None = None,
        validate_parameters: bool | None = None,
        enable_categorical: bool = True,
        feature_types: Sequence[str] | None = None,
        feature_weights: ArrayLike | None = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        multi_strategy: str | None = None,
        eval_metric: str
        | Callable[..., float]
        | Sequence[str | Callable[..., float]]
        | None = None,
        early_stopping_rounds: int | None = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        validation_fraction: float | None = None,
        **kwargs: Any,
    ) -> None:
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.max_bin = max_bin
        self.grow_policy = grow_policy
        self.learning_rate = learning_rate
        self.n_estimators = n_estimators
        self.verbosity = verbosity
        self.objective = objective
        self.booster = booster
        self.tree_method = tree_method
        self.n_jobs = n_jobs
        self.gamma = gamma
        self.min_child_weight = min_child_weight
        self.max_delta_step = max_delta_step
        self.subsample = subsample
        self.sampling_method = sampling_method
        self.colsample_bytree = colsample_bytree
        self.colsample_bylevel = colsample_bylevel
        self.colsample_bynode = colsample_bynode
        self.reg_alpha = reg_alpha
        self.reg_lambda = reg_lambda
        self.scale_pos_weight = scale_pos_weight
        self.base_score = base_score
        self.random_state = random_state
        self.missing = missing
        self.num_parallel_tree = num_parallel_tree
        self.monotone_constraints = monotone_constraints
        self.interaction_constraints = interaction_constraints
        self.importance_type = importance_type
        self.device = device
        self.validate_parameters = validate_parameters
        self.enable_categorical = enable_categorical
        self.feature_types = feature_types
        self.feature_weights = feature_weights
        self.max_cat_to_onehot = max_cat_to_onehot
        self.max_cat_threshold = max_cat_threshold
        self.multi_strategy = multi_strategy
        self.eval_metric = eval_metric
        self.early_stopping_rounds = early_stopping_rounds
        self.callbacks = callbacks
        self.validation_fraction = validation_fraction
        # scikit-learn allows a constructor no attribute that is not one of its parameters.
        if kwargs:
            self.kwargs = kwargs

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return sorted(parameter_defaults(cls))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return every constructor argument by name, those given through `**kwargs` included."""
        return {**super().get_params(deep), **self.kwargs}

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next `fit`. Any name that `**kwargs` takes is allowed."""
        declared = parameter_defaults(type(self))
        named = {key: params.pop(key) for key in list(params) if key.split("__")[0] in declared}
        super().set_params(**named)
        if params:
            self.kwargs = {**self.kwargs, **params}
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that `lumenboost.train` takes. None stands for the default."""
        # Unknown names among the kwargs go through, so that the engine warns of a misspelling.
        params = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if (name in BY_ANY_NAME or name in self.kwargs) and not callable(value)
        }
        metric_names, metric_functions = split_metrics(params.get("eval_metric"))
        if metric_functions:
            params["eval_metric"] = metric_names or None
        params["random_state"] = as_seed(params.get("random_state"))
        return params

    def get_num_boosting_rounds(self) -> int:
        """Return the number of rounds that `fit` runs, unless it stops early."""
        return self._n_estimators()

    def _n_estimators(self) -> int:
        return DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators

    def _changed_params(self) -> dict[str, Any]:
        defaults = parameter_defaults(type(self))
        return {
            name: value
            for name, value in self.get_params(deep=False).items()
            # Values may be arrays or NaN, which == cannot compare.
            if name not in defaults or repr(value) != repr(defaults[name])
        }

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        # scikit-learn's own takes inherited defaults for changes, and lists forty Nones.
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._changed_params().items())
        if len(arguments) > N_CHAR_MAX:
            arguments = arguments[:N_CHAR_MAX] + "..."
        return f"{type(self).__name__}({arguments})"


def as_seed(random_state: Any) -> Any:
    """Draw a seed from a generator. Anything else is left for the engine to check."""
    bound = np.iinfo(np.int32).max
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(bound))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(bound))
    return random_state
