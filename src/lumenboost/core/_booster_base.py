"""The part of Booster that the others share: its state, parameters and attributes."""

from collections.abc import Sequence
from typing import Any

from lumenboost._boosting.learner import Learner
from lumenboost._data.dataset import Dataset
from lumenboost._data.schema import Schema
from lumenboost._errors import XGBoostError
from lumenboost._model.layout import EXTRAS_ATTRIBUTE
from lumenboost._model.model import Model
from lumenboost._params import Params, Settings
from lumenboost.core._matrix import DMatrix
from lumenboost.core._matrix_categories import Categories


def dataset_of(matrix: Any, argument: str) -> Dataset:
    if not isinstance(matrix, DMatrix):
        raise TypeError(f"{argument} must be a DMatrix, not {type(matrix).__name__}.")
    return matrix._dataset


class BoosterBase:
    _learner: Learner

    @property
    def _model(self) -> Model:
        return self._learner.model

    @property
    def _params(self) -> Params:
        return self._learner.params

    def _configured_model(self) -> Model:
        """Return the model, in line with the latest parameters. Refuse if there is none yet."""
        self._learner.configure()
        return self._learner.model

    def set_param(self, params: Settings | str, value: Any = None) -> None:
        """Set parameters from a dict, from (name, value) pairs, or from one name and its value.

        They apply from the next round on. Names in `eval_metric` are added to the earlier ones.
        """
        if isinstance(params, str):
            if value is None:
                raise ValueError(f"set_param was given the name {params!r} but no value.")
            params = [(params, value)]
        self._learner.set_params(params)

    def save_config(self) -> str:
        """Return all parameters as JSON text, in XGBoost's layout."""
        from lumenboost._boosting.configuration import write_configuration

        return write_configuration(self._model, self._learner.configure(), self._params)

    def load_config(self, config: str) -> None:
        """Replace the parameters with those in the text of `save_config`, ours or XGBoost's."""
        from lumenboost._boosting.configuration import read_configuration

        self._learner.replace_params(read_configuration(config, self._params))

    def attr(self, key: str) -> str | None:
        """Return one attribute, or None if it is not set."""
        return self._model.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        """Return all attributes: text that is saved with the model."""
        return dict(sorted(self._model.attributes.items()))

    def set_attr(self, **kwargs: Any) -> None:
        """Set attributes, which are stored as text. None removes one."""
        if EXTRAS_ATTRIBUTE in kwargs:
            raise XGBoostError(f"The attribute name {EXTRAS_ATTRIBUTE!r} is reserved.")
        attributes = self._learner.model.attributes
        for key, value in kwargs.items():
            if value is None:
                attributes.pop(key, None)
            else:
                attributes[key] = str(value)

    @property
    def best_iteration(self) -> int:
        """The round, counted from 0, that early stopping found best."""
        return int(self._from_early_stopping("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        """The score of `best_iteration`."""
        return float(self._from_early_stopping("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    def _from_early_stopping(self, key: str) -> str:
        if (value := self.attr(key)) is None:
            raise AttributeError(f"`{key}` exists only after training with early stopping.")
        return value

    @property
    def feature_names(self) -> list[str] | None:
        """The name of each feature, or None."""
        return list(self._model.schema.names or ()) or None

    @feature_names.setter
    def feature_names(self, features: Sequence[str] | None) -> None:
        self._model.schema = self._schema_for(features).with_names(_none_if_empty(features))

    @property
    def feature_types(self) -> list[str] | None:
        """The type of each feature ("c" for categorical), or None."""
        return list(self._model.schema.types or ()) or None

    @feature_types.setter
    def feature_types(self, features: Sequence[str] | None) -> None:
        self._model.schema = self._schema_for(features).with_types(_none_if_empty(features))

    def _schema_for(self, features: Sequence[str] | None) -> Schema:
        schema = self._model.schema
        return schema if schema.n_features or features is None else Schema(len(features))

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """Return the categories seen in training. `export_to_arrow` allows `to_arrow()` on them."""
        return Categories(self._model.schema, export_to_arrow)

    def num_boosted_rounds(self) -> int:
        """Return the number of rounds. A round holds a tree for each output, or several."""
        return self._configured_model().n_rounds

    def num_features(self) -> int:
        """Return the number of features that the model takes."""
        return self._configured_model().n_features


def _none_if_empty(features: Sequence[str] | None) -> Sequence[str] | None:
    return None if isinstance(features, list | tuple) and not features else features
