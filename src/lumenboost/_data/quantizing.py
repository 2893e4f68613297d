"""Binning a dataset, wherever its rows are: in memory, on disk, or on several workers."""

from dataclasses import replace
from typing import TypeAlias

from lumenboost._data.binning import Binned, bin_features
from lumenboost._data.columns import Times
from lumenboost._data.cuts import Cuts
from lumenboost._data.dataset import Dataset
from lumenboost._data.page_store import PagedBins
from lumenboost._data.replay import Replay
from lumenboost._data.streamed_binning import Plan, Table, code_table, plan_bins
from lumenboost._runtime.communicator import current_communicator
from lumenboost._types import Floats

Bins: TypeAlias = Binned | PagedBins


def is_whole_in_memory(dataset: Dataset) -> bool:
    return dataset.paging is None and current_communicator().size == 1


def bin_dataset(
    dataset: Dataset, max_bin: int, weights: Floats | None, n_threads: int, cuts: Cuts | None = None
) -> Bins:
    """Bin by the cuts given, or else by those of all workers' rows."""
    if is_whole_in_memory(dataset):
        dataset.check_codes()
        is_categorical = dataset.schema.is_categorical
        return bin_features(dataset.features, is_categorical, max_bin, weights, n_threads, cuts)
    plan = _plan(dataset, max_bin, weights, n_threads, cuts)
    return code_table(_table(dataset, n_threads), plan)


def quantize(
    dataset: Dataset, max_bin: int, reference: Dataset | None = None, replay: Replay | None = None
) -> None:
    """Bin the features, with the reference's cuts or their own, and let go of the raw values.

    With `replay`, rows are coded as they arrive a second time. The raw values on disk can then be
    removed before the first page is written.
    """
    cuts = None if reference is None else _cuts_of(reference, max_bin)
    weights, n_threads = dataset.targets.row_weights(), dataset.n_threads
    if replay is None:
        binned = bin_dataset(dataset, max_bin, weights, n_threads, cuts)
    else:
        plan = _plan(dataset, max_bin, weights, n_threads, cuts)
        dataset.features = replay.table(dataset.schema, dataset.was_sparse)
        binned = code_table(_table(dataset, n_threads), plan)
        replay.finish()
    times = {i: c for i, c in dataset.provenance.exact.items() if isinstance(c, Times)}
    dataset.provenance = replace(dataset.provenance, exact=times)
    dataset.binned, dataset.features = binned, binned.decoded()


def _cuts_of(dataset: Dataset, max_bin: int) -> Cuts:
    weights = dataset.targets.row_weights()
    return (dataset.binned or bin_dataset(dataset, max_bin, weights, dataset.n_threads)).cuts


def _plan(
    dataset: Dataset, max_bin: int, weights: Floats | None, n_threads: int, cuts: Cuts | None
) -> Plan:
    dataset.check_codes()
    return plan_bins(_table(dataset, n_threads), max_bin, weights, cuts, current_communicator())


def _table(dataset: Dataset, n_threads: int) -> Table:
    return Table(dataset.features, dataset.schema.is_categorical, dataset.paging, n_threads)
