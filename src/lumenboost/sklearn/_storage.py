"""Estimators in model files, in pickles, and as XGBoost's own objects."""

from __future__ import annotations

import inspect
import json
import os
from typing import Any, ClassVar

from lumenboost._errors import XGBoostError
from lumenboost._params import BY_ANY_NAME, PARAMETERS
from lumenboost._version import __version__
from lumenboost.core import Booster
from lumenboost.sklearn._fitted import RUNTIME_PARAMS, FittedState, runtime_settings
from lumenboost.sklearn._hyperparameters import parameter_defaults

# XGBoost's way to mark a file as a classifier's, a regressor's or a ranker's.
_KIND_ATTRIBUTE, _KIND_KEY = "scikit_learn", "_estimator_type"

_PICKLE_VERSION_KEY, _PICKLE_VERSION = "_lumenboost_pickle_version", 1

# These follow from the data, or from other parameters.
_DERIVED_PARAMS = ("num_class", "num_target", "boost_from_average")


class Storage(FittedState):
    """Saving, loading, pickling and export."""

    _kind: ClassVar[str | None] = None

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write the model in XGBoost's format: JSON for a `.json` name, UBJSON for `.ubj`.

        The file keeps class labels, categories, the best round and the training parameters.
        """
        booster = self.get_booster().copy()
        booster.set_attr(**{_KIND_ATTRIBUTE: json.dumps({_KIND_KEY: self._kind})})
        booster.save_model(fname)

    def load_model(self, fname: str | os.PathLike[str] | bytearray) -> None:
        """Read a model that lumenboost or XGBoost wrote, from a file or from its bytes.

        Parameters that have not been set take the values that the model was trained with.
        """
        booster = Booster(model_file=fname)
        kind = _saved_kind(booster)
        if None not in (kind, self._kind) and kind != self._kind:
            raise TypeError(f"The model is a {kind}, which {type(self).__name__} cannot load.")
        booster.set_attr(**{_KIND_ATTRIBUTE: None})
        booster.set_param(runtime_settings(self._changed_params()))
        self._check_loaded(booster)
        self._forget_inherited_params()
        self._inherit_params(booster)
        self._adopt(booster, {})

    def _check_loaded(self, booster: Booster) -> None:
        """Raise if the booster cannot be this estimator's. Nothing has been changed yet."""

    def _saved_params(self, booster: Booster) -> dict[str, Any]:
        """Return what a loaded booster knows of its training, under the constructor's names."""
        model, declared = booster._model, parameter_defaults(type(self))
        params = {
            next((alias for alias in PARAMETERS[name].aliases if alias in declared), name): value
            for name, value in booster._params.given.items()
            if name not in RUNTIME_PARAMS + _DERIVED_PARAMS
        }
        params["booster"] = booster._params.booster
        if not model.boost_from_average:
            scores = model.base_score.tolist()
            params["base_score"] = scores if len(set(scores)) > 1 else scores[0]
        if isinstance(missing := model.extras.get("missing"), float):  # only our files have it
            params |= {"missing": missing, "n_estimators": model.n_rounds}
        return params

    def _forget_inherited_params(self) -> None:
        """Unset what an earlier file supplied, since that was not the user's choice."""
        defaults, current = parameter_defaults(type(self)), self.get_params(deep=False)
        for name, value in getattr(self, "_inherited", {}).items():
            if repr(current.get(name)) != repr(value):
                continue
            if name in defaults:
                setattr(self, name, defaults[name])
            else:
                self.kwargs = {key: v for key, v in self.kwargs.items() if key != name}

    def _inherit_params(self, booster: Booster) -> None:
        chosen = {_canonical(name) for name in self._changed_params()}
        self._inherited = {
            name: value
            for name, value in self._saved_params(booster).items()
            if _canonical(name) not in chosen
        }
        self.set_params(**self._inherited)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {_PICKLE_VERSION_KEY: _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop(_PICKLE_VERSION_KEY, _PICKLE_VERSION) > _PICKLE_VERSION:
            raise XGBoostError(
                f"This estimator was pickled by a later lumenboost than {__version__}: upgrade."
            )
        # Parameters that were added after the pickle was made take their defaults.
        defaults = parameter_defaults(type(self)).items()
        added = {name: value for name, value in defaults if value is not inspect.Parameter.empty}
        super().__setstate__(added | state)

    def to_xgboost(self) -> Any:
        """Return XGBoost's estimator of the same name, with this one's parameters and model.

        This is for tools that accept only XGBoost's classes. XGBoost must be installed.
        """
        import xgboost

        name = next(c.__name__ for c in type(self).__mro__ if c.__module__ == "lumenboost.sklearn")
        twin = getattr(xgboost, name)()
        params = self.get_params(deep=False) | self.get_xgb_params()
        known = (twin.get_params().keys() | self.kwargs.keys()) - {"callbacks"}
        twin.set_params(**{name: value for name, value in params.items() if name in known})
        if self.__sklearn_is_fitted__():
            twin.load_model(self.get_booster().save_raw())
            if hasattr(self, "evals_result_"):
                twin.evals_result_ = self.evals_result_
        return twin


def _canonical(name: str) -> str:
    return BY_ANY_NAME[name].name if name in BY_ANY_NAME else name


def _saved_kind(booster: Booster) -> str | None:
    try:
        return json.loads(booster.attr(_KIND_ATTRIBUTE) or "{}").get(_KIND_KEY)
    except (ValueError, AttributeError, RecursionError):
        raise XGBoostError(f"The model's {_KIND_ATTRIBUTE} attribute is damaged.") from None
