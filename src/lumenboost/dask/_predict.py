"""Prediction on a cluster: lazy, partition by partition, wherever Dask has the rows."""

import math
import pickle
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import cloudpickle
import dask
import numpy as np
from distributed import Client, Future

from lumenboost._keywords import tolerates_positional
from lumenboost.config import config_context
from lumenboost.core import Booster, DMatrix
from lumenboost.dask._matrix import DaskDMatrix, blocks_of, checked_client, is_array

# Takes a partition and its base margin, which may be None.
Predict = Callable[[Any, Any], np.ndarray]


@tolerates_positional
def predict(
    client: Client | None,
    model: Booster | Mapping[str, Any] | Future,
    data: Any,
    *,
    output_margin: bool = False,
    missing: float = math.nan,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    iteration_range: tuple[int, int] = (0, 0),
    strict_shape: bool = False,
) -> Any:
    """Return what `Booster.predict` would, as a lazy Dask collection in the order of the rows.

    `model` is a Booster, what `train` returned, or a future of either. `data` is a `DaskDMatrix`,
    or a Dask array or dataframe, in which `missing` marks missing values. A dataframe gives a
    series or dataframe with its index; all else, and results of over two dimensions, an array.
    """
    checked_client(client)
    options = {
        "output_margin": output_margin,
        "pred_leaf": pred_leaf,
        "pred_contribs": pred_contribs,
        "approx_contribs": approx_contribs,
        "pred_interactions": pred_interactions,
        "validate_features": validate_features,
        "iteration_range": iteration_range,
        "strict_shape": strict_shape,
    }
    predictor = partial(_through_matrix, _booster_of(model), options)
    if isinstance(data, DaskDMatrix):
        predictor = partial(predictor, data._options())
        return map_rows(predictor, data._data, data._base_margin, keep_index=False)
    return map_rows(partial(predictor, {"missing": missing}), data, None)


@tolerates_positional
def inplace_predict(
    client: Client | None,
    model: Booster | Mapping[str, Any] | Future,
    data: Any,
    *,
    iteration_range: tuple[int, int] = (0, 0),
    predict_type: str = "value",
    missing: float = math.nan,
    validate_features: bool = True,
    base_margin: Any = None,
    strict_shape: bool = False,
) -> Any:
    """Like `predict`, with `Booster.inplace_predict`, which does not copy the partitions."""
    checked_client(client)
    options = {
        "iteration_range": iteration_range,
        "predict_type": predict_type,
        "missing": missing,
        "validate_features": validate_features,
        "strict_shape": strict_shape,
    }
    return map_rows(partial(_in_place, _booster_of(model), options), data, base_margin)


def _booster_of(model: Any) -> Booster:
    model = model.result() if isinstance(model, Future) else model
    booster = model.get("booster") if isinstance(model, Mapping) else model
    if not isinstance(booster, Booster):
        raise TypeError(
            f"model must be a Booster or the result of train, not {type(model).__name__}."
        )
    return booster


def _through_matrix(
    booster: Booster, options: dict[str, Any], reading: dict[str, Any], block: Any, margin: Any
) -> np.ndarray:
    return booster.predict(DMatrix(block, base_margin=margin, **reading), **options)


def _in_place(booster: Booster, options: dict[str, Any], block: Any, margin: Any) -> np.ndarray:
    return booster.inplace_predict(block, base_margin=margin, **options)


def map_rows(predictor: Predict, data: Any, base_margin: Any, keep_index: bool = True) -> Any:
    """Apply a predictor to each partition. It is first tried on no rows, to fail early."""
    blocks = blocks_of(data, "data")
    margins = [None] * len(blocks)
    if base_margin is not None:
        margins = blocks_of(base_margin, "base_margin", data)
    no_rows = np.empty((0, *data.shape[1:]), np.float32) if is_array(data) else data._meta
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the real rows will tell
        sample = predictor(no_rows, None)
    # One task holds the model, as it is now, and each worker fetches that once.
    shared = dask.delayed(pickle.loads, pure=False)(cloudpickle.dumps(predictor))
    as_frame = keep_index and not is_array(data) and sample.ndim <= 2
    run = dask.delayed(_predict_block, pure=False)
    results = [run(shared, *pair, as_frame) for pair in zip(blocks, margins, strict=True)]
    if as_frame:
        from dask.dataframe import from_delayed

        divisions = data.divisions if data.known_divisions else None
        return from_delayed(results, _with_index(sample, no_rows), divisions, verify_meta=False)
    from dask import array

    sizes = data.chunks[0] if is_array(data) else [math.nan] * len(blocks)
    return array.concatenate(
        [
            array.from_delayed(result, (size, *sample.shape[1:]), sample.dtype)
            for result, size in zip(results, sizes, strict=True)
        ]
    )


def _predict_block(predictor: Predict, block: Any, margin: Any, as_frame: bool) -> Any:
    with config_context(nthread=1):  # Dask runs as many partitions at once as it has threads
        values = predictor(block, margin)
    return _with_index(values, block) if as_frame else values


def _with_index(values: np.ndarray, block: Any) -> Any:
    import pandas as pd

    if values.ndim == 1:
        return pd.Series(values, block.index, name="prediction")
    return pd.DataFrame(values, block.index)
