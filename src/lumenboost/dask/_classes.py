"""Class labels on a cluster: found from each partition's tally, and encoded where they are."""

import math
from collections.abc import Callable
from typing import Any

import dask
import numpy as np

from lumenboost._data.fields import as_array
from lumenboost._data.labels import encode_labels
from lumenboost._types import Doubles
from lumenboost.dask._matrix import blocks_of


def tally_labels(client: Any, y: Any, weights: Any) -> tuple[np.ndarray, Doubles]:
    """Return the labels (or rows of a multi-label y) seen in each partition, and their weights."""
    tallies = client.compute(_by_block(_tally, y, weights), sync=True)
    labels, totals = zip(*([own for own in tallies if len(own[0])] or tallies), strict=True)
    return np.concatenate(labels), np.concatenate(totals)


def map_labels(function: Callable[[Any, Any], np.ndarray], y: Any, weights: Any = None) -> Any:
    """Return a collection of `function(labels, weights)`, partitioned as y is."""
    from dask import array

    sizes = getattr(y, "chunks", [[math.nan] * y.npartitions])[0]
    pairs = zip(_by_block(function, y, weights), sizes, strict=True)
    return array.concatenate([array.from_delayed(own, (size,), np.float64) for own, size in pairs])


def _by_block(function: Callable[[Any, Any], Any], y: Any, weights: Any) -> list[Any]:
    labels = blocks_of(y, "y")
    beside = [None] * len(labels) if weights is None else blocks_of(weights, "sample_weight", y)
    return [dask.delayed(function)(*pair) for pair in zip(labels, beside, strict=True)]


def _tally(y: Any, weights: Any) -> tuple[np.ndarray, Doubles]:
    labels = as_array(y, "y")
    codes: np.ndarray
    if labels.ndim == 2 and labels.shape[1] > 1:
        found, codes = np.unique(labels, axis=0, return_inverse=True)
    else:
        codes, found = encode_labels(labels)
    weights = None if weights is None else as_array(weights, "sample_weight").astype(np.float32)
    return found, np.bincount(codes.ravel(), weights, len(found)).astype(np.float64)
