"""The bins that a tree grows on: the matrix's own, those kept from an earlier fit, or new ones."""

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._data.pages import Coding
from lumenboost._data.quantizing import Bins, bin_dataset, is_whole_in_memory
from lumenboost._data.reweighting import reweighted_cuts
from lumenboost._data.sorted_columns import sort_columns
from lumenboost._errors import XGBoostError, warn
from lumenboost._params import Params
from lumenboost._runtime.communicator import current_communicator
from lumenboost._trees.row_sampling import RowSample

_COSTLY_CODES = 1 << 20


def bins_for(dataset: Dataset, sample: RowSample, params: Params, n_threads: int) -> Bins:
    max_bin = params.max_bin
    if dataset.binned is not None:
        _check_prebinned(dataset.binned, params)
        return dataset.binned
    if renews_cuts(params):
        return _bin_by_hessians(dataset, sample, max_bin, n_threads)
    made_for, binned = dataset.cache.get("binned", (None, None))
    if made_for is None or made_for[0] != max_bin or made_for[1] is not dataset.targets.weights:
        binned = bin_dataset(dataset, max_bin, dataset.targets.row_weights(), n_threads)
        dataset.cache["binned"] = (max_bin, dataset.targets.weights), binned
    return binned


def _bin_by_hessians(dataset: Dataset, sample: RowSample, max_bin: int, n_threads: int) -> Bins:
    weights = np.maximum(sample.hessians[0], 0)
    if len(sample.kept):
        weights *= sample.kept
    if not is_whole_in_memory(dataset):
        return bin_dataset(dataset, max_bin, weights, n_threads)
    dataset.check_codes()
    if "sorted columns" not in dataset.cache:
        dataset.cache["sorted columns"] = sort_columns(dataset.features, n_threads)
    columns, kind = dataset.cache["sorted columns"], dataset.schema.is_categorical
    cuts = reweighted_cuts(columns, weights, kind, max_bin, n_threads)
    return bin_dataset(dataset, max_bin, None, n_threads, cuts)


def renews_cuts(params: Params) -> bool:
    """Whether cuts follow the hessians. Those of squared error are the weights: they stay."""
    return params.tree_method == "approx" and params.objective != "reg:squarederror"


def warn_of_unused_codes(coding: Coding, dataset: Dataset) -> None:
    n_codes = coding.features["n_codes"] * coding.features["is_categorical"]
    if n_codes.max() > max(_COSTLY_CODES, dataset.n_rows * current_communicator().size):
        warn(
            f"The categorical {dataset.schema.describe(int(n_codes.argmax()))} has codes up to "
            f"about {n_codes.max():,}, more than there are rows. Every code below the largest "
            "takes time and memory, used or not: number the categories from 0 without gaps."
        )


def _check_prebinned(binned: Bins, params: Params) -> None:
    if params.tree_method == "approx":
        raise XGBoostError(
            "tree_method='approx' needs a DMatrix: a QuantileDMatrix is cut for good."
        )
    if "max_bin" in params.given and params.max_bin != binned.cuts.max_bin:
        raise XGBoostError(
            f"max_bin is {params.max_bin}, but the QuantileDMatrix was built with "
            f"max_bin={binned.cuts.max_bin}. Give both the same value."
        )
