"""The scikit-learn estimators, for Dask collections."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
from distributed import Client

from lumenboost._data.tables.fields import as_array, encode_labels
from lumenboost._errors import XGBoostError
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Params
from lumenboost._types import Doubles
from lumenboost.collective import Config
from lumenboost.core import Booster
from lumenboost.dask._matrix import DaskDMatrix, DaskQuantileDMatrix, blocks_of, checked_client
from lumenboost.dask._predict import map_rows
from lumenboost.dask._train import train
from lumenboost.sklearn import (
    XGBClassifier,
    XGBModel,
    XGBRanker,
    XGBRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
    _classes,
)
from lumenboost.sklearn._job import Job, Sample

Rounds = tuple[int, int] | None


class _ClusterJob(Job):
    client: Client

    def matrices(
        self, validation_fraction: float | None, feature_weights: Any, **options: Any
    ) -> tuple[Any, list[Any]]:
        if validation_fraction is not None:
            raise XGBoostError("validation_fraction is not available with Dask: pass eval_set.")
        needs_only_bins = self._needs_only_bins(Params.parse(self.settings))
        kind = DaskQuantileDMatrix if needs_only_bins else DaskDMatrix
        arguments = self.training._asdict() | options
        training = kind(self.client, **arguments, feature_weights=feature_weights)
        return training, [
            training
            if sample.is_same(self.training)
            else DaskDMatrix(self.client, **sample._asdict(), **options)
            for sample in self.evaluation
        ]


class OnCluster(XGBModel):
    """Makes an estimator train on the workers, and predict lazily, as a Dask array."""

    _job_type = _ClusterJob
    _client: Client | None = None

    def __init__(self, *, coll_cfg: Config | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.coll_cfg = coll_cfg

    @property
    def client(self) -> Client:
        """The `distributed.Client` to use: the current one, unless another has been assigned."""
        return checked_client(self._client)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def _prepare(self, job: Job) -> None:
        assert isinstance(job, _ClusterJob)
        job.client = self.client
        self._prepare_samples(job)

    def _prepare_samples(self, job: Job) -> None:
        super()._prepare(job)

    def _train(self, *arguments: Any, **options: Any) -> Booster:
        history = options.pop("evals_result")
        trained = train(self.client, *arguments, **options, coll_cfg=self.coll_cfg)
        history.update(trained["history"])
        return trained["booster"]

    @tolerates_positional
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> Any:
        """Return a Dask array of what the estimator would predict for each partition."""
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._map("predict", X, base_margin, output_margin=output_margin, **options)

    def apply(self, X: Any, iteration_range: Rounds = None) -> Any:
        """Return a Dask array of the leaf that each row reaches in each tree."""
        return self._map("apply", X, None, iteration_range=iteration_range)

    def _map(self, method: str, X: Any, base_margin: Any, **options: Any) -> Any:
        self.get_booster()
        plain = next(c for c in type(self).__mro__ if c.__module__ == XGBModel.__module__)
        twin: Any = object.__new__(plain)
        vars(twin).update(vars(self), _client=None, callbacks=None)
        predictor = partial(_call, partial(getattr(twin, method), **options))
        return map_rows(predictor, X, base_margin, keep_index=False)


def _call(method: Callable[..., np.ndarray], block: Any, margin: Any) -> np.ndarray:
    return method(block) if margin is None else method(block, base_margin=margin)


class DaskXGBRegressor(OnCluster, XGBRegressor):
    """`XGBRegressor` for Dask arrays and dataframes."""

    def predict_quantiles(
        self,
        X: Any,
        quantiles: float | Sequence[float],
        *,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> Any:
        """Return a Dask array of each row's quantiles, under `objective="reg:normal"`."""
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._map("predict_quantiles", X, base_margin, quantiles=quantiles, **options)


class DaskXGBClassifier(OnCluster, XGBClassifier):
    """`XGBClassifier` for Dask arrays and dataframes."""

    def _prepare_samples(self, job: Job) -> None:
        y, weights = job.training.label, job.training.weight
        found, totals = _tally_labels(
            self.client, y, None if self.class_weight is None else weights
        )
        codes, classes = self._settle_classes(job, found)
        encode = partial(_encode, classes)

        def encoded(sample: Sample, is_training: bool) -> Sample:
            return sample._replace(label=_map_labels(encode, sample.label))

        if codes.ndim == 1:
            job.change_samples(encoded)
        if self.class_weight is not None:
            by_class = _classes.class_weights(self.class_weight, classes, codes, totals)
            weights = _map_labels(partial(_weigh, classes, by_class), y, weights)
            job.training = job.training._replace(weight=weights)

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> Any:
        """Return a Dask array of probabilities, with a column for each of `classes_`."""
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._map("predict_proba", X, base_margin, **options)


def _encode(classes: np.ndarray, y: Any, _: None) -> np.ndarray:
    return encode_labels(y, classes)[0]


def _weigh(classes: np.ndarray, by_class: Doubles, y: Any, weights: Any) -> Doubles:
    given = 1 if weights is None else as_array(weights, "sample_weight").astype(np.float32)
    return by_class[encode_labels(y, classes)[0]] * given


class DaskXGBRanker(OnCluster, XGBRanker):
    """`XGBRanker` for Dask arrays and dataframes. Groups come from `qid`, and weights are by row.

    A group that spans partitions is always put together, so `allow_group_split` must be False.
    """

    def __init__(self, *, allow_group_split: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.allow_group_split = allow_group_split

    def _prepare_samples(self, job: Job) -> None:
        if self.allow_group_split:
            self._note("allow_group_split is not used: query groups are always kept whole.")
        super()._prepare_samples(job)


class DaskXGBRFRegressor(XGBRFRegressor, DaskXGBRegressor):
    """`XGBRFRegressor` for Dask arrays and dataframes."""


class DaskXGBRFClassifier(XGBRFClassifier, DaskXGBClassifier):
    """`XGBRFClassifier` for Dask arrays and dataframes."""


# ---- Class labels on a cluster: found from each partition's tally, and encoded where they are ----


def _tally_labels(client: Any, y: Any, weights: Any) -> tuple[np.ndarray, Doubles]:
    """Return the labels (or rows of a multi-label y) seen in each partition, and their weights."""
    return _classes.join_tallies(client.compute(_by_block(_classes.tally, y, weights), sync=True))


def _map_labels(function: Callable[[Any, Any], np.ndarray], y: Any, weights: Any = None) -> Any:
    """Return a collection of `function(labels, weights)`, partitioned as y is."""
    from dask import array

    sizes = getattr(y, "chunks", [[math.nan] * y.npartitions])[0]
    pairs = zip(_by_block(function, y, weights), sizes, strict=True)
    return array.concatenate([array.from_delayed(own, (size,), np.float64) for own, size in pairs])


def _by_block(function: Callable[[Any, Any], Any], y: Any, weights: Any) -> list[Any]:
    labels = blocks_of(y, "y")
    beside = [None] * len(labels) if weights is None else blocks_of(weights, "sample_weight", y)
    return [dask.delayed(function)(*pair) for pair in zip(labels, beside, strict=True)]
