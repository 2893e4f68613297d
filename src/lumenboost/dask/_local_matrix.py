"""On a worker: from its parts of a table to an ordinary matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lumenboost._data.batches import join_batches, read_batch
from lumenboost._data.dataset import Dataset
from lumenboost._data.quantizing import quantize
from lumenboost._data.sparse import starts_from_counts
from lumenboost._data.targets import Targets
from lumenboost._data.workers import agree_on_columns
from lumenboost._runtime.communicator import current_communicator
from lumenboost.core import DMatrix
from lumenboost.dask._partitions import Part


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to know of a table, apart from its own rows."""

    options: dict[str, Any]  # for `DMatrix`
    feature_weights: Any
    sizes: list[int]  # of each partition
    template: Part
    is_quantile: bool
    max_bin: int | None


def local_matrix(
    recipe: Recipe, parts: Sequence[Part], n_threads: int, max_bin: int, training: DMatrix | None
) -> DMatrix:
    """Make the training matrix or, given that, an evaluation matrix. All workers do so together."""
    options, matrix = recipe.options, DMatrix.__new__(DMatrix)
    matrix._keep_settings(options["missing"], n_threads, silent=True)
    reading = matrix._reading(
        options["feature_names"], options["feature_types"], options["enable_categorical"]
    )
    reference = None if training is None else training._dataset
    is_binned = recipe.is_quantile and (reference is None or reference.binned is not None)
    if is_binned and reference is not None:
        reading = replace(reading, reference=reference.schema)
    parts = sorted(parts, key=lambda part: part.partition) or [recipe.template]
    batches = [
        read_batch(
            part.data,
            part.fields | {"feature_weights": recipe.feature_weights},
            reading,
            copy=not isinstance(part.data, np.ndarray),  # Dask's partitions never change
        )
        for part in parts
    ]
    dataset: Dataset = join_batches(batches, reading)
    del batches
    dataset = matrix._dataset = agree_on_columns(dataset, current_communicator())
    dataset.targets = _placed(dataset.targets, parts, recipe.sizes)
    if is_binned:
        quantize(dataset, recipe.max_bin or max_bin, reference)
    return matrix


def _placed(targets: Targets, parts: Sequence[Part], sizes: Sequence[int]) -> Targets:
    """Note where each row and query group stands in the whole table, which decides sampling."""
    firsts = starts_from_counts(np.array(sizes))
    rows = [
        firsts[part.partition]
        + (np.arange(part.n_rows) if part.positions is None else part.positions)
        for part in parts
    ]
    targets = replace(targets, row_numbers=np.concatenate(rows))
    if "qid" not in parts[0].fields:
        return targets
    filled = [part for part in parts if part.n_rows] or parts
    own = np.unique(np.concatenate([part.fields["qid"] for part in filled]))
    if (
        targets.weights is not None
        and targets.group_rows is not None
        and len(own) == targets.n_rows
    ):
        # With one row in every group, the rows' weights have been taken for the groups'.
        targets = replace(targets, weights=targets.weights[targets.group_rows])
    counted = own if targets.weights is None else own[targets.weights > 0]
    everyone = [ids for ids in current_communicator().allgather(counted) if len(ids)]
    numbers = np.searchsorted(np.sort(np.concatenate(everyone or [counted])), own)
    starts = np.zeros(1, np.int64) if targets.group_starts is None else targets.group_starts
    return replace(targets, group_starts=starts, group_numbers=numbers.astype(np.int64))
