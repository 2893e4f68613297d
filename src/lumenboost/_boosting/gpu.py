"""What a `Learner` uses in place of its own parts on a GPU, and when it cannot."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import cupy
import numpy as np

from lumenboost._boosting.margins import Margins
from lumenboost._boosting.trainer import Derivatives, Trainer
from lumenboost._cuda import losses, prediction
from lumenboost._cuda.binning import bin_on_device
from lumenboost._cuda.grower import CudaGrower
from lumenboost._cuda.programs import DeviceArray
from lumenboost._data.bins.binning import Bins
from lumenboost._data.bins.cuts import Cuts
from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.features import DenseFeatures, Features
from lumenboost._data.tables.from_cuda import DeviceFeatures
from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._inference.margins import prepare
from lumenboost._inference.packing import pack_trees
from lumenboost._inference.predictor import Predictor
from lumenboost._metrics import Metric
from lumenboost._model.forest import Forest
from lumenboost._model.model import LinearModel, Model
from lumenboost._objectives import Objective
from lumenboost._params import Params
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.gpus import ordinal_of
from lumenboost._trees.grower import Grower
from lumenboost._types import Floats

_FEWEST_ROWS_TO_SEND = 1024  # the CPU predicts for fewer in the time that a launch takes
_MIB = 1 << 20


def obstacle(params: Params, dataset: Dataset) -> str | None:
    """Name what keeps a fit on the CPU, if anything does."""
    settings = {
        "booster": params.booster == "gblinear",
        "tree_method": params.tree_method != "hist",
        "process_type": params.process_type == "update",
        "multi_strategy": params.multi_strategy == "multi_output_tree",
        "linear_tree": params.linear_tree,
        "min_child_samples": params.min_child_samples > 1,
        "min_data_per_group": params.min_data_per_group > 1,
        "cat_smooth": params.cat_smooth > 0,
    }
    found = {f"{name}={getattr(params, name)!r}": holds for name, holds in settings.items()} | {
        "sparse data": not isinstance(dataset.features, DenseFeatures),
        "external memory": dataset.paging is not None,
        "several workers": current_communicator().size > 1,
    }
    return next((name for name, holds in found.items() if holds), None)


def keeps_margins(params: Params, objective: Objective, model: Model, dataset: Dataset) -> bool:
    """Whether a table's margins stay on the device. If not, they visit it for each tree."""
    forest = model.booster
    is_plain = isinstance(forest, Forest) and not (forest.tree_weights or forest.has_linear_leaves)
    revises = params.uses_dart or "refresh" in params.updater
    fits = obstacle(params, dataset) is None
    return fits and is_plain and not revises and losses.has_gradients(objective)


@contextmanager
def working_on(device: str, table: Features, n_outputs: int = 1) -> Iterator[None]:
    """Make a device the current one, and say how much memory was needed if it runs out."""
    with cupy.cuda.Device(ordinal_of(device)) as current:
        try:
            yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            # Codes; rows, cells, labels and weights; margins, gradients and hessians.
            needed = table.n_rows * (table.n_columns + 32 + 12 * n_outputs)
            free, total = current.mem_info
            raise XGBoostError(
                f"The GPU has run out of memory. Training on {table.n_rows:,} rows of "
                f"{table.n_columns:,} features needs about {-(-needed // _MIB):,} MiB, besides "
                f"any tables that are on it, and {free // _MIB:,} of its {total // _MIB:,} MiB are "
                f"free. Free some, or use device='cpu'. CuPy says: {error}"
            ) from None


def bin_on(device: str, dataset: Dataset, max_bin: int, cuts: Cuts | None) -> Bins:
    with working_on(device, dataset.features):
        return bin_on_device(dataset, max_bin, cuts)


class DeviceMargins(Margins):
    def after(self, booster: Forest | LinearModel, n_threads: int) -> DeviceArray:
        assert isinstance(booster, Forest)
        assert isinstance(self.features, DenseFeatures)
        if booster is not (known := self._booster):
            self._booster = None
            rounds = booster.rounds_since(known) if isinstance(known, Forest) else None
            features = self.features if rounds is None else self._resident
            if rounds is None:
                self._values, rounds = cupy.asarray(self._starting().T, order="C"), booster.rounds
            if trees := [tree for round in rounds for tree in round.trees]:
                outputs = [output for round in rounds for output in round.outputs]
                prediction.add_trees(pack_trees(trees, outputs, None), features, self._values)
            self._booster = booster
        return self._values

    @cached_property
    def _resident(self) -> DenseFeatures:
        assert isinstance(self.features, DenseFeatures)
        return prediction.resident(self.features)

    def on_host(self, values: DeviceArray) -> Floats:
        return values.get()

    def score(
        self, metric: Metric, objective: Objective, targets: Targets, n_threads: int
    ) -> float:
        return losses.evaluate(metric, self._values, objective, targets, n_threads)


class DeviceTrainer(Trainer):
    def derivatives(
        self, objective: Objective, margins: DeviceArray, round: int, n_threads: int
    ) -> Derivatives:
        if isinstance(margins, np.ndarray):
            return super().derivatives(objective, margins, round, n_threads)
        if (buffers := self._buffers) is None:
            buffers = self._buffers = Derivatives(*cupy.empty((2, *margins.shape), np.float32))
        losses.write_gradients(objective, margins, self._targets, *buffers[:2])
        return buffers

    def _new_grower(self, leaf_size: int, params: Params) -> Grower:
        return CudaGrower(self._dataset, params)


class DevicePredictor(Predictor):
    """Walks trees on the device. Few rows, sparse rows and linear models stay on the CPU."""

    def _sums(self, features: Features, base_margin: Floats | None) -> Floats:
        forest = self.model.booster
        trees = prepare(forest, self.rounds) if isinstance(forest, Forest) else None
        is_worth_it = (
            isinstance(features, DeviceFeatures) or features.n_rows >= _FEWEST_ROWS_TO_SEND
        )
        if not (
            trees and trees.linear is None and is_worth_it and isinstance(features, DenseFeatures)
        ):
            return super()._sums(features, base_margin)
        with working_on(self.params.device, features, self.model.n_outputs):
            start = self._starting_margins(base_margin, features.n_rows)
            prediction.add_trees(
                trees.packed, features, margins := cupy.asarray(start.T, order="C")
            )
            return margins.T.get(order="C")
