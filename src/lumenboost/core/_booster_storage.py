"""Booster's methods for saving, loading, pickling and copying."""

import copy
import json
import os
from typing import Any, Self

from lumenboost._boosting import stored
from lumenboost._boosting.learner import Learner
from lumenboost._errors import XGBoostError, warn
from lumenboost._model.model import Model
from lumenboost._params import Params
from lumenboost.core._booster_base import BoosterBase

# A pickle is plain data under this key, so that no private class can ever be needed to read it.
_PICKLE_KEY = "lumenboost_booster"
_PICKLE_VERSION = 1


class BoosterStorage(BoosterBase):
    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write the model, with its training parameters, to a file that XGBoost can load too.

        A name ending in `.json` gives JSON, and `.ubj` the smaller and faster UBJSON. If writing
        fails, a previous file of that name stays whole.
        """
        from lumenboost._model import files

        files.save(stored.with_params(self._configured_model(), self._params), fname)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """Return the bytes that `save_model` would write, as "ubj" or "json"."""
        from lumenboost._model import files

        model = stored.with_params(self._configured_model(), self._params)
        return bytearray(files.to_bytes(model, raw_format))

    def load_model(self, fname: str | os.PathLike[str] | bytearray) -> None:
        """Replace the model with one from a path or from bytes, written by us or by XGBoost.

        The training parameters in our own files come with it. Loading never runs code, and if it
        fails this booster stays as it was.
        """
        model = _read(fname)
        brings_params = "params" in model.extras
        learner = Learner(stored.take_params(model), model)
        learner.configure()  # so that a damaged objective is refused now
        learner.metrics_are_inherited = True
        own = self._params.without(stored.OF_THE_MODEL).given
        if self._model.n_rounds:  # then its parameters were meant for the model being replaced
            of_objective = learner.model.objective_params
            own = {
                name: value
                for name, value in own.items()
                if name in stored.OF_THE_PROCESS or not (brings_params or name in of_objective)
            }
        learner.set_params(own)
        self._learner = learner

    def copy(self) -> Self:
        """Return an independent booster with the same model and parameters."""
        return self._with_learner(self._learner.copy())

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = self._with_learner(self._learner.copy())
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(self._users_fields(), memo))
        return twin

    def _with_learner(self, learner: Learner) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _learner=learner)
        return twin

    def _users_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_learner"}

    def __getstate__(self) -> dict[str, Any]:
        from lumenboost._model import files

        has_model = self._model.n_features > 0
        state = {
            "version": _PICKLE_VERSION,
            "model": files.to_bytes(self._configured_model(), "ubj") if has_model else None,
            "attributes": self.attributes(),
            "params": json.dumps(dict(self._params.given), sort_keys=True),
        }
        return {**self._users_fields(), _PICKLE_KEY: state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        if _PICKLE_KEY in fields:
            self._learner = _unpickled(fields.pop(_PICKLE_KEY))
        else:  # XGBoost's own pickle, which reaches this class after `patch_xgboost`
            self._learner = _from_snapshot(fields.pop("handle"))
        vars(self).update(fields)

    def to_xgboost(self) -> Any:
        """Return this model as an `xgboost.Booster`, for tools that insist on that class."""
        import xgboost

        from lumenboost._model import files

        model = self._configured_model()
        for index, clock in model.schema.clocks.items():
            if clock.kind == "datetime":
                warn(
                    f"XGBoost cannot read the timestamps of {model.schema.describe(index)}. Give "
                    f"it their seconds since 1970 (UTC), less {clock.origin}."
                )
        if model.unsorted_quantiles:
            warn(
                "This model comes from XGBoost 3.3 or earlier, and its quantiles may cross. The "
                "converted one has ascending levels, and XGBoost 3.4 sorts each row's predictions."
            )
            model = stored.with_ascending_quantiles(model)
        raw = files.to_bytes(stored.with_params(model, self._params))
        converted = xgboost.Booster(model_file=bytearray(raw))
        # XGBoost reads constraints only by position.
        params = self._params.without(stored.OF_THE_MODEL)
        by_index = params.for_features(model.schema.names, model.n_features)
        constraints = {
            name: getattr(by_index, name) for name in params.given if name.endswith("_constraints")
        }
        params = params.merged(constraints)
        settings = [(name, params.as_text(name)) for name in params.given if name != "eval_metric"]
        converted.set_param([*settings, *(("eval_metric", name) for name in params.eval_metric)])
        return converted


def _read(source: Any) -> Model:
    from lumenboost._model import files

    if isinstance(source, bytearray | bytes | memoryview):
        return files.from_bytes(source)
    if isinstance(source, str | os.PathLike):
        return files.load(source)
    raise TypeError(f"A model must be a path or a bytearray, not {type(source).__name__}.")


def _unpickled(state: dict[str, Any]) -> Learner:
    if state["version"] > _PICKLE_VERSION:
        raise XGBoostError(
            "A later release of lumenboost pickled this Booster. Upgrade to load it."
        )
    model = None if state["model"] is None else _read(state["model"])
    learner = Learner(Params({}).merged(json.loads(state["params"])), model)
    learner.model.attributes = dict(state["attributes"])
    return learner


def _from_snapshot(snapshot: bytearray) -> Learner:
    from lumenboost._boosting.configuration import read_configuration
    from lumenboost._model.files import ubjson

    model = _read(snapshot)
    configuration = json.dumps(ubjson.decode(bytes(snapshot)).get("Config"), default=list)
    params = read_configuration(configuration, stored.take_params(model))
    return Learner(params, model)
