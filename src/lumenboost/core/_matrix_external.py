"""ExtMemQuantileDMatrix: a matrix whose bins are kept on disk."""

from functools import partial

from lumenboost._data.quantizing import quantize
from lumenboost._data.replay import Replay
from lumenboost._data.spill import spill_batches
from lumenboost._errors import XGBoostError
from lumenboost._keywords import tolerates_positional
from lumenboost.core._data_iter import DataIter, cache_for, each_batch
from lumenboost.core._matrix import DMatrix
from lumenboost.core._matrix_quantile import QuantileDMatrix


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A `QuantileDMatrix` for a table larger than memory. It gives the very same model.

    The iterator is read twice. Pages of bins are kept in a new folder at its `cache_prefix`, or
    else among the system's temporary files, and are removed along with the matrix.

    Parameters
    ----------
    data
        A `DataIter`, which passes labels, weights and the like with each batch.
    cache_host_ratio
        Must be None: it divides a GPU's cache.

    The others are those of `QuantileDMatrix`.
    """

    @tolerates_positional
    def __init__(
        self,
        data: DataIter,
        *,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
    ) -> None:
        if not isinstance(data, DataIter):
            raise TypeError(f"data must be a DataIter, not {type(data).__name__}.")
        if cache_host_ratio is not None:
            raise XGBoostError("cache_host_ratio divides a GPU's cache. Leave it at None.")
        self._keep_settings(missing, nthread, silent=False)
        n_bins = self._keep_binning(max_bin, ref, max_quantile_batches)
        reading = self._reading(None, None, enable_categorical)
        replay = Replay(partial(each_batch, data, reading))
        with cache_for(data) as (folder, page_bytes):
            self._dataset = spill_batches(replay.record(), reading, folder, page_bytes)
            quantize(self._dataset, n_bins, None if ref is None else ref._dataset, replay)
