"""`Booster`: XGBoost's native interface to a model. It only translates arguments.

What few programs need is imported by the method that needs it, to keep `import` quick.
"""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from types import EllipsisType
from typing import IO, TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from lumenboost._boosting import saved_params
from lumenboost._boosting.dart import draw_dropout
from lumenboost._boosting.learner import Learner
from lumenboost._data.dataset import Dataset
from lumenboost._data.shards import as_shard
from lumenboost._data.tables.from_cuda import is_on_device, to_device
from lumenboost._data.tables.schema import Schema
from lumenboost._errors import XGBoostError, warn
from lumenboost._inference.predictor import Predictor, Rows
from lumenboost._keywords import tolerates_positional
from lumenboost._model import files
from lumenboost._model.forest import Forest
from lumenboost._model.layout import EXTRAS_ATTRIBUTE
from lumenboost._model.model import LinearModel, Model
from lumenboost._params import Params, Settings
from lumenboost._params.table import BEYOND_XGBOOST
from lumenboost._runtime.communicator import refuse_workers
from lumenboost._types import Floats
from lumenboost.core._iterator import Categories, DataIter
from lumenboost.core._matrix import DMatrix, read_missing
from lumenboost.core._objective import custom_scores, differentiate_with
from lumenboost.core._self_check import IS_TESTED, check_platform

if TYPE_CHECKING:
    from lumenboost._trees.explanation import SplitExplanation

PathLike: TypeAlias = str | os.PathLike[str]
Evals: TypeAlias = Sequence[tuple[DMatrix, str]]
# By the name of the evaluation set and of the metric.
Scores: TypeAlias = dict[tuple[str, str], Any]
# What later rounds may overwrite: a whole linear model, or DART's factor on each tree.
RevisableWeights: TypeAlias = LinearModel | list[float] | None

# A pickle is plain data under this key, so that no private class can ever be needed to read it.
_PICKLE_KEY, _PICKLE_VERSION = "lumenboost_booster", 1


class Booster:
    """A boosted model: what `train` returns, and what loads a model file.

    `booster[a:b]` is a booster of those rounds, and iterating yields one for each round. Boosters
    can be copied and pickled.

    Parameters
    ----------
    params
        Training parameters, as a dict or as (name, value) pairs.
    cache
        The matrices that it will be trained and scored on. The first gives it its features.
    model_file
        A model to start from: a path, saved bytes, or another Booster.
    """

    _learner: Learner

    def __init__(
        self,
        params: Settings = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: PathLike | bytearray | Booster | None = None,
    ) -> None:
        if not IS_TESTED:
            check_platform()
        datasets = [dataset_of(matrix, "Each item of cache") for matrix in cache or ()]
        if isinstance(model_file, Booster):
            self._learner = model_file._learner.copy()
        else:
            self._learner = Learner()
            if model_file is not None:
                self.load_model(model_file)
        self._learner.set_params(params)
        if datasets:
            self._learner.meet(as_shard(datasets[0]))

    def __getitem__(self, val: int | np.integer | slice | tuple[slice] | EllipsisType) -> Self:
        """Return a booster of some of the rounds, without `best_iteration` and `best_score`."""
        forest = self._configured_model().booster
        if not isinstance(forest, Forest):
            raise XGBoostError("A gblinear model keeps no separate rounds, so it cannot be sliced.")
        part = self._with_learner(self._learner.copy(forest.sliced(_rounds(val, forest.n_rounds))))
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def __iter__(self) -> Iterator[Self]:
        """Yield a booster for each round."""
        return (self[index] for index in range(self.num_boosted_rounds()))

    def __repr__(self) -> str:
        model, name = self._model, type(self).__name__
        if not model.n_features:
            return f"<{name}: no model yet>"
        objective = self._params.objective
        return f"<{name}: {objective}, {model.n_rounds:,} rounds, {model.n_features:,} features>"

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

    # ---- Parameters and attributes ---------------------------------------------------------------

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
        task = self._learner.configure()
        return saved_params.write_configuration(self._model, task, self._params)

    def load_config(self, config: str) -> None:
        """Replace the parameters with those in the text of `save_config`, ours or XGBoost's."""
        self._learner.replace_params(saved_params.read_configuration(config, self._params))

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
        attributes = {**self._model.attributes, **kwargs}
        self._learner.edit(attributes={k: str(v) for k, v in attributes.items() if v is not None})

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
        self._learner.edit(schema=self._schema_for(features).with_names(_none_if_empty(features)))

    @property
    def feature_types(self) -> list[str] | None:
        """The type of each feature ("c" for categorical), or None."""
        return list(self._model.schema.types or ()) or None

    @feature_types.setter
    def feature_types(self, features: Sequence[str] | None) -> None:
        self._learner.edit(schema=self._schema_for(features).with_types(_none_if_empty(features)))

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

    # ---- Training and scoring --------------------------------------------------------------------

    def update(
        self, dtrain: DMatrix, iteration: int, fobj: Callable[..., Any] | None = None
    ) -> None:
        """Add one round. If it fails or is interrupted, the model keeps only its earlier rounds.

        `fobj` is a custom objective, as `obj` is for `train`. `iteration` is only passed on to it:
        sampling follows the number of rounds that the model has.
        """
        custom = None if fobj is None else differentiate_with(fobj, dtrain, iteration)
        self._learner.boost(dataset_of(dtrain, "dtrain"), custom)

    @tolerates_positional
    def boost(
        self,
        dtrain: DMatrix,
        iteration: int,
        *,
        grad: Any = None,
        hess: Any = None,
        fobj: Callable[..., Any] | None = None,
    ) -> None:
        """Add one round on `dtrain`, from the derivatives `grad` and `hess` or else from `fobj`.

        `iteration` and `fobj` are as for `update`.
        """
        n_derivatives = (grad is not None) + (hess is not None)
        if n_derivatives != (2 if fobj is None else 0):
            raise ValueError("boost needs either both grad and hess, or fobj.")
        self.update(dtrain, iteration, (lambda *_: (grad, hess)) if fobj is None else fobj)

    def eval_set(
        self,
        evals: Evals,
        iteration: int = 0,
        feval: Callable[..., Any] | None = None,
        output_margin: bool = True,
    ) -> str:
        """Score (data, name) pairs, and return a line such as `[3]\\tvalid-rmse:0.52`.

        `evals` lists the pairs, and `iteration` is the number that opens the line. `feval` is a
        custom metric, as `custom_metric` is for `train`. It gets margins if `output_margin` is
        set, and predictions otherwise.
        """
        scores = self._scores(checked_evals(evals), feval, output_margin)
        built_in = {metric.name for metric in self._learner.configure().metrics}
        return f"[{iteration}]" + "".join(
            f"\t{name}-{metric}:{score:.{17 if metric in built_in else 6}f}"
            for (name, metric), score in scores.items()
        )

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        """Score `data` under `name`, as `eval_set` does for round `iteration`."""
        return self.eval_set([(data, name)], iteration)

    def reset(self) -> Self:
        """Free the memory held for training and scoring, and return this booster."""
        self._learner.release()
        return self

    def _scores(
        self, evals: Evals, custom_metric: Callable[..., Any] | None, output_margin: bool
    ) -> Scores:
        learner = self._learner
        scores: Scores = {}
        for data, name in evals:
            for metric, score in learner.evaluate(data._dataset):
                scores[name, metric] = score
        if custom_metric is not None:
            for data, name in evals:
                margins = learner.margins_by_row(as_shard(data._dataset))
                given = shaped(margins if output_margin else self._predictor().link(margins))
                for metric, score in custom_scores(custom_metric, given, data):
                    # Last, even if it replaces a built-in metric: early stopping watches the last.
                    scores.pop((name, metric), None)
                    scores[name, metric] = score
        return scores

    def _next_round(self) -> int:
        return self._learner.next_round

    @property
    def _overwrites_rounds(self) -> bool:
        """Whether the model of an earlier round is more than a slice of this one."""
        booster = self._model.booster
        return not isinstance(booster, Forest) or booster.tree_weights is not None

    def _revisable_weights(self) -> RevisableWeights:
        booster = self._model.booster
        return booster if isinstance(booster, LinearModel) else booster.tree_weights

    def _rewind(self, n_rounds: int, weights: RevisableWeights) -> None:
        """Go back to when there were this many rounds, and `_revisable_weights` gave these."""
        booster = self.reset()._model.booster
        if isinstance(weights, LinearModel):
            self._learner.edit(booster=weights)
        elif isinstance(booster, Forest):
            self._learner.edit(booster=booster.sliced(range(n_rounds)).reweighted(weights))

    # ---- Prediction, which any number of threads may do at once ----------------------------------

    @tolerates_positional
    def predict(
        self,
        data: DMatrix,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Return float32 predictions: [rows], or [rows, outputs] if there are several outputs.

        Parameters
        ----------
        data
            The rows to predict for. Use `inplace_predict` for an array or a dataframe.
        output_margin
            Return margins, before the objective turns them into probabilities or the like.
        pred_leaf
            Return the id of the leaf that each row reaches in each tree: [rows, trees].
        pred_contribs
            Return SHAP values, [rows, features + 1], which sum to the margin. The last column is
            the expected margin. Several outputs add an axis after the rows.
        approx_contribs
            Estimate those by crediting each split on a row's path with its change in the mean.
        pred_interactions
            Return SHAP interaction values: [rows, features + 1, features + 1].
        validate_features
            Match columns to the model's by name. If False, they are taken in order.
        training
            Leave out the trees that DART will drop in the next round.
        iteration_range
            Use only the rounds in [start, stop). A stop of 0 means the last round, even after
            early stopping: pass `(0, best_iteration + 1)` for the best model.
        strict_shape
            Keep every axis, even of length 1. Leaves are then [rows, rounds, outputs, parallel
            trees].
        """
        if not isinstance(data, DMatrix):
            raise TypeError(
                f"data must be a DMatrix, not {type(data).__name__}. "
                "inplace_predict takes arrays and dataframes."
            )
        if sum(map(bool, (output_margin, pred_leaf, pred_contribs, pred_interactions))) > 1:
            raise ValueError(
                "Choose one of output_margin, pred_leaf, pred_contribs and pred_interactions."
            )
        learner = self._learner  # read once, as another thread may load a new model meanwhile
        predictor = learner.predictor(iteration_range)
        rows = predictor.align(data._dataset, by_name=bool(validate_features))
        if pred_leaf:
            leaves = predictor.leaves(rows)
            return _leaves_by_round(leaves, predictor) if strict_shape else shaped(leaves)
        if pred_contribs or pred_interactions:
            values = predictor.contributions(rows, approx_contribs, pred_interactions)
            return shaped(values, strict_shape)
        margins = None
        if training and predictor.params.uses_dart:
            predictor = _with_dropout(predictor)
        elif len(predictor.rounds) == predictor.model.n_rounds and validate_features:
            # A hand-written loop, or a callback, predicts for the same data after every round.
            margins = learner.cached_margins_by_row(data._dataset)
        margins = predictor.margins(rows) if margins is None else margins
        return shaped(margins if output_margin else predictor.link(margins), strict_shape)

    @tolerates_positional
    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Predict straight from an array, a sparse matrix or a dataframe, with no DMatrix.

        `predict_type` is "value" or "margin". `missing` and `base_margin` are as for DMatrix, and
        the other arguments as for `predict`. On a GPU, an array there gives a CuPy array.
        """
        if predict_type not in ("value", "margin"):
            raise ValueError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        predictor = self._learner.predictor(iteration_range)
        margins = predictor.margins(data, read_missing(missing), validate_features, base_margin)
        found = shaped(
            predictor.link(margins) if predict_type == "value" else margins, strict_shape
        )
        return (
            to_device(found) if predictor.params.device != "cpu" and is_on_device(data) else found
        )

    def _predictor(self, iteration_range: Any = None) -> Predictor:
        return self._learner.predictor((0, 0) if iteration_range is None else iteration_range)

    # ---- Saving, loading and copying -------------------------------------------------------------

    def save_model(self, fname: PathLike) -> None:
        """Write the model, with its training parameters, to a file that XGBoost can load too.

        A name ending in `.json` gives JSON, and `.ubj` the smaller and faster UBJSON. If writing
        fails, a previous file of that name stays whole.
        """
        files.save(saved_params.with_params(self._configured_model(), self._params), fname)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """Return the bytes that `save_model` would write, as "ubj" or "json"."""
        model = saved_params.with_params(self._configured_model(), self._params)
        return bytearray(files.to_bytes(model, raw_format))

    def load_model(self, fname: PathLike | bytearray) -> None:
        """Replace the model with one from a path or from bytes, written by us or by XGBoost.

        The training parameters in our own files come with it. Loading never runs code, and if it
        fails this booster stays as it was.
        """
        model = _read(fname)
        brings_params = model.params is not None
        learner = Learner(saved_params.params_of(model), replace(model, params=None))
        learner.configure()  # so that a damaged objective is refused now
        learner.metrics_are_inherited = True
        own = self._params.without(saved_params.OF_THE_MODEL).given
        if self._model.n_rounds:  # then its parameters were meant for the model being replaced
            of_objective = learner.model.objective_fields
            own = {
                name: value
                for name, value in own.items()
                if name in saved_params.OF_THE_PROCESS
                or not (brings_params or name in of_objective)
            }
        learner.set_params(own)
        self._learner = learner

    @classmethod
    def _holding(cls, model: Model) -> Self:
        booster = cls()
        booster._learner = Learner(saved_params.params_of(model), model)
        return booster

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
        has_model = self._model.n_features > 0
        state = {
            "version": _PICKLE_VERSION,
            "model": files.to_bytes(self._configured_model(), "ubj") if has_model else None,
            "attributes": self.attributes(),
            "params": json.dumps(dict(self._params.given), sort_keys=True),
        }
        return {**self._users_fields(), _PICKLE_KEY: state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not IS_TESTED:
            check_platform()
        fields = dict(state)
        if _PICKLE_KEY in fields:
            self._learner = _unpickled(fields.pop(_PICKLE_KEY))
        else:  # XGBoost's own pickle, which reaches this class after `patch_xgboost`
            self._learner = _from_snapshot(fields.pop("handle"))
        vars(self).update(fields)

    def to_xgboost(self) -> Any:
        """Return this model as an `xgboost.Booster`, for tools that insist on that class."""
        import xgboost

        model = self._configured_model()
        require_constant_leaves(model)
        for index, clock in model.schema.clocks.items():
            if clock.kind == "datetime":
                warn(
                    f"XGBoost cannot read the timestamps of {model.schema.describe(index)}. Give "
                    f"it their seconds since 1970 (UTC), less {clock.origin}, as "
                    "interpret.xgboost_frame does."
                )
        if model.unsorted_quantiles:
            warn(
                "This model comes from XGBoost 3.3 or earlier, and its quantiles may cross. The "
                "converted one has ascending levels, and XGBoost 3.4 sorts each row's predictions."
            )
            model = saved_params.with_ascending_quantiles(model)
        raw = files.to_bytes(saved_params.with_params(model, self._params))
        converted = xgboost.Booster(model_file=bytearray(raw))
        # XGBoost reads constraints only by position.
        params = self._params.without([*saved_params.OF_THE_MODEL, *BEYOND_XGBOOST])
        by_index = params.for_features(model.schema.names, model.n_features)
        constraints = {
            name: getattr(by_index, name) for name in params.given if name.endswith("_constraints")
        }
        params = params.merged(constraints)
        settings = [(name, params.as_text(name)) for name in params.given if name != "eval_metric"]
        converted.set_param([*settings, *(("eval_metric", name) for name in params.eval_metric)])
        return converted

    # ---- Looking inside --------------------------------------------------------------------------

    def get_dump(
        self, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Return each tree as "text", "json" or "dot". A dump is for reading, not for loading.

        `with_stats` adds gains and covers. `fmap` is the path of a feature map: a file with a
        line "index name type" for each feature.
        """
        from lumenboost._export.dumps import dump

        return dump(self._configured_model(), fmap, with_stats, dump_format)

    def dump_model(
        self,
        fout: PathLike | IO[Any],
        fmap: PathLike = "",
        with_stats: bool = False,
        dump_format: str = "text",
    ) -> None:
        """Write to `fout`, a path or an open file, what `get_dump` makes of the other arguments."""
        from lumenboost._export.dumps import write_dump

        write_dump(self._configured_model(), fout, fmap, with_stats, dump_format)

    def trees_to_dataframe(self, fmap: PathLike = "") -> Any:
        """Return a pandas table with a row for each node of each tree."""
        from lumenboost._export.dumps import trees_to_dataframe

        return trees_to_dataframe(self._configured_model(), fmap)

    def get_score(self, fmap: PathLike = "", importance_type: str = "weight") -> dict[str, Any]:
        """Return the importance of each feature that has a split, by name.

        "weight" counts its splits. "total_gain" and "total_cover" add up their gains and their
        sums of hessians, and "gain" and "cover" average them. For gblinear, "weight" gives the
        coefficients. These are the values of `importance_type`; `fmap` is as for `get_dump`.
        """
        from lumenboost._export.importance import feature_scores

        return feature_scores(self._configured_model(), importance_type, fmap)

    def get_fscore(self, fmap: PathLike = "") -> dict[str, Any]:
        """Return the number of splits on each feature that has any."""
        return self.get_score(fmap, importance_type="weight")

    def get_split_value_histogram(
        self, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """Count a feature's thresholds in at most `bins` bins; by default, one for each value.

        The columns are each bin's upper edge and its count, in a pandas table if `as_pandas` is
        set and pandas is installed, and in an array otherwise.
        """
        from lumenboost._export.importance import split_value_histogram

        return split_value_histogram(self._configured_model(), feature, fmap, bins, as_pandas)

    def explain_split(
        self, tree: int, node: int, data: DMatrix, *, obj: Callable[..., Any] | None = None
    ) -> SplitExplanation:
        """Say why a node splits as it does, given the training data. Print the result to read it.

        It shows G, H and the weight of the node and of both children, the gain against `gamma`,
        and the best rival split on each other feature. `tree` and `node` are numbered as in
        `get_dump`. `obj` is the custom objective, if the model was trained with one.
        """
        from lumenboost._trees.explanation import explain_split, round_of

        refuse_workers("explain_split", "it needs all the rows in one place")
        model, dataset = self._configured_model(), dataset_of(data, "data")
        round = round_of(model, tree, node)
        if obj is None and model.training.custom_objective:
            raise XGBoostError("The model was trained with a custom objective: pass it as obj.")
        custom = None if obj is None else differentiate_with(obj, data, round)
        gradients, hessians, *_ = self._learner.derivatives_before(round, dataset, custom)
        params = self._learner.configure().params.for_features(model.schema.names, model.n_features)
        features = dataset.features_for(model.schema, True)
        return explain_split(model, tree, node, dataset, features, gradients, hessians, params)


def dataset_of(matrix: Any, argument: str) -> Dataset:
    if not isinstance(matrix, DMatrix):
        raise TypeError(f"{argument} must be a DMatrix, not {type(matrix).__name__}.")
    return matrix._dataset


def require_constant_leaves(model: Model) -> None:
    if model.has_linear_leaves:
        raise XGBoostError("XGBoost has no linear leaves, so it cannot hold this model.")


def checked_evals(evals: Iterable[Any]) -> list[tuple[DMatrix, str]]:
    by_name: dict[str, DMatrix] = {}
    for pair in evals:
        match pair:
            case (DMatrix() as data, str(name)):
                if by_name.setdefault(name, data) is not data:
                    raise ValueError(f"Two evaluation sets are both named {name!r}.")
            case _:
                raise TypeError("evals must be a list of (DMatrix, name) pairs.")
    return [(data, name) for name, data in by_name.items()]


def booster_of(model: Any) -> Booster | None:
    """Return the booster of an estimator, or the booster itself. None for anything else."""
    # Told by its method, since importing the estimators would import all of scikit-learn.
    booster = model.get_booster() if callable(getattr(model, "get_booster", None)) else model
    return booster if isinstance(booster, Booster) else None


def predictor_of(model: Any, iteration_range: Any = None) -> Predictor:
    """Return what answers the `predict` of a booster or an estimator."""
    return (model if hasattr(model, "_predictor") else model.get_booster())._predictor(
        iteration_range
    )


def rows_of(
    model: Any, predictor: Predictor, X: Any, missing: float | None = None, by_name: bool = True
) -> Rows:
    """Read a matrix or a table as the `predict` of a booster or an estimator would."""
    missing = read_missing(getattr(model, "missing", None) if missing is None else missing)
    if isinstance(X, str | os.PathLike | DataIter):
        X = DMatrix(X, missing=missing, nthread=predictor.n_threads)
    if isinstance(X, DMatrix):
        return predictor.align(X._dataset, by_name=by_name)
    table = model._features(X) if hasattr(model, "_features") else X
    return predictor.align(table, missing, by_name)


def shaped(values: np.ndarray, strict_shape: bool = False) -> np.ndarray:
    """Drop the axis of outputs, if there is only one."""
    return values if strict_shape or values.shape[1] != 1 else values[:, 0]


def _leaves_by_round(leaves: Floats, predictor: Predictor) -> Floats:
    model, forest = predictor.model, predictor.model.booster
    assert isinstance(forest, Forest)
    shape = (len(predictor.rounds), model.n_outputs, forest.num_parallel_tree)
    if (np.diff(forest.round_starts[: shape[0] + 1]) != shape[1] * shape[2]).any():
        raise XGBoostError(
            "pred_leaf with strict_shape needs the same number of trees for every output and "
            "round, which vector leaves and a changed num_parallel_tree do not give."
        )
    return leaves.reshape(len(leaves), *shape)


def _with_dropout(predictor: Predictor) -> Predictor:
    model, params = predictor.model, predictor.params
    if isinstance(model.booster, Forest) and (dropout := draw_dropout(model.booster, params)):
        model = replace(model, booster=model.booster.reweighted(dropout.remaining_weights))
    return Predictor(model, params, predictor.rounds)


def _rounds(index: object, n_rounds: int) -> range:
    match index:
        case (only,) if isinstance(index, tuple):
            return _rounds(only, n_rounds)
        case tuple():
            raise ValueError("A booster has one axis to slice: its rounds.")
        case int() | np.integer():
            rounds = range(index, index + 1)
        case slice():
            rounds = range(index.start or 0, index.stop or n_rounds, index.step or 1)
        case EllipsisType():
            rounds = range(n_rounds)
        case _:
            raise TypeError(f"Index a booster by an integer or a slice, not {index!r}.")
    if max(rounds.start, rounds.stop) > n_rounds:
        raise IndexError(f"{index} is out of range: the booster has {n_rounds} rounds.")
    if rounds.start < 0 or rounds.step < 0 or not rounds:
        raise XGBoostError(f"{index} must select at least one round, counting upward from 0.")
    return rounds


def _none_if_empty(features: Sequence[str] | None) -> Sequence[str] | None:
    return None if isinstance(features, list | tuple) and not features else features


def _read(source: Any) -> Model:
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
    learner = Learner(Params.parse(json.loads(state["params"])), model)
    learner.edit(attributes=dict(state["attributes"]))
    return learner


def _from_snapshot(snapshot: bytearray) -> Learner:
    from lumenboost._model.files import ubjson

    model = _read(snapshot)
    configuration = json.dumps(ubjson.decode(bytes(snapshot)).get("Config"), default=list)
    params = saved_params.read_configuration(configuration, saved_params.params_of(model))
    return Learner(params, replace(model, params=None))
