"""Estimators in model files, in pickles, and as XGBoost's own objects."""

from __future__ import annotations

import inspect
import os
from typing import Any, ClassVar, Self

import numpy as np

from lumenboost._data.adapters import is_sparse
from lumenboost._errors import XGBoostError, warn
from lumenboost._params import BY_ANY_NAME, PARAMETERS
from lumenboost._version import __version__
from lumenboost.core import Booster
from lumenboost.sklearn._fitted import RUNTIME_PARAMS, FittedState, runtime_settings
from lumenboost.sklearn._hyperparameters import parameter_defaults
from lumenboost.sklearn._metadata import take_metadata, write_metadata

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
        write_metadata(booster, self._kind)
        booster.save_model(fname)

    def load_model(self, fname: str | os.PathLike[str] | bytearray) -> None:
        """Read a model that lumenboost or XGBoost wrote, from a file or from its bytes.

        Parameters that have not been set take the values that the model was trained with.
        """
        booster = Booster(model_file=fname)
        kind, params, history = take_metadata(booster)
        if None not in (kind, self._kind) and kind != self._kind:
            raise TypeError(f"The model is a {kind}, which {type(self).__name__} cannot load.")
        booster.set_param(runtime_settings(self._changed_params()))
        self._check_loaded(booster)
        self._forget_inherited_params()
        self._inherit_params(self._saved_params(booster) | params)
        self._adopt(booster, history)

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
        if booster.feature_types is not None:
            params["feature_types"] = booster.feature_types
        if isinstance(missing := model.extras.get("missing"), float):  # XGBoost 2 and later lack it
            params |= {"missing": missing, "n_estimators": model.n_rounds}
        return params

    def _forget_inherited_params(self) -> None:
        """Unset what an earlier file supplied, since that was not the user's choice."""
        defaults = parameter_defaults(type(self))
        for name in self._still_inherited():
            if name in defaults:
                setattr(self, name, defaults[name])
            else:
                self.kwargs = {key: v for key, v in self.kwargs.items() if key != name}

    def _still_inherited(self) -> list[str]:
        """Return the names of the parameters that a file supplied, and nobody has set since."""
        inherited, current = getattr(self, "_inherited", {}), self.get_params(deep=False)
        return [name for name, value in inherited.items() if repr(current.get(name)) == repr(value)]

    def _inherit_params(self, saved: dict[str, Any]) -> None:
        chosen = {_canonical(name) for name in self._changed_params()}
        self._inherited = {
            name: value for name, value in saved.items() if _canonical(name) not in chosen
        }
        self.set_params(**self._inherited)

    def _types_for(self, X: Any) -> Any:
        """Return `feature_types` for a fit. A file's describe its own columns, and so are used only
        for an array of the same width, which cannot describe itself."""
        if "feature_types" not in self._still_inherited():
            return self.feature_types
        is_bare = isinstance(X, np.ndarray) or is_sparse(X)
        fits = is_bare and X.shape[1:] == (len(self._inherited["feature_types"]),)
        return self.feature_types if fits else None

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if "feature_types" in self._still_inherited():
            twin._inherited = {"feature_types": twin.feature_types}
        return twin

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
        `interpret.xgboost_frame` turns a table with text or dates into one that it reads.
        """
        import xgboost

        name = next(c.__name__ for c in type(self).__mro__ if c.__module__ == "lumenboost.sklearn")
        twin = getattr(xgboost, name)()
        params = self.get_params(deep=False) | self.get_xgb_params()
        known = (twin.get_params().keys() | self.kwargs.keys()) - {"callbacks"}
        twin.set_params(**{name: value for name, value in params.items() if name in known})
        if self.__sklearn_is_fitted__():
            self._warn_if_codes_go_missing()
            twin.load_model(self.get_booster().save_raw())
            if hasattr(self, "evals_result_"):
                twin.evals_result_ = self.evals_result_
        return twin

    def _warn_if_codes_go_missing(self) -> None:
        """We look for `missing` among numbers only, and XGBoost among codes and times too."""
        schema = self._model.schema
        for index in sorted(schema.encoded):
            categories = schema.categories[index]
            if self.missing in range(1 if categories is None else len(categories)):
                warn(
                    f"With missing={self.missing:g}, XGBoost takes some values of "
                    f"{schema.describe(index)} for missing. Use get_booster().to_xgboost(), "
                    "with interpret.xgboost_frame(estimator, X)."
                )
                return


def _canonical(name: str) -> str:
    return BY_ANY_NAME[name].name if name in BY_ANY_NAME else name
