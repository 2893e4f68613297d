"""What each worker runs: ordinary `train`, on its own rows, with a communicator to its peers.

After every round it keeps a checkpoint, from which another set of workers can go on.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
from distributed import get_worker, secede

from lumenboost._data.batches import join_batches, read_batch
from lumenboost._data.dataset import quantize
from lumenboost._data.shards import as_shard, placed
from lumenboost._data.tables.features import starts_from_counts
from lumenboost._data.tables.targets import Targets
from lumenboost._errors import WorkerLostError
from lumenboost._runtime.communicator import using_communicator
from lumenboost.callback import CallbackContainer, TrainingCallback
from lumenboost.callback._callbacks import EvalsLog
from lumenboost.collective import Config
from lumenboost.config import config_context
from lumenboost.core import Booster, DMatrix
from lumenboost.dask._communicator import claim_mailbox
from lumenboost.dask._matrix import MatrixSpec, Part
from lumenboost.training import train


class Checkpoint(TrainingCallback):
    """Runs the real callbacks. They see one unbroken fit, however many attempts it takes."""

    def __init__(self, booster: Booster | None, callbacks: Sequence[TrainingCallback]) -> None:
        self.booster = booster  # after the last whole round
        self.n_rounds = 0
        self.is_finished = self.has_timed_out = False
        self._callbacks = CallbackContainer(callbacks)
        self._is_stopping = False

    @property
    def history(self) -> EvalsLog:
        return self._callbacks.history

    def before_training(self, model: Booster) -> Booster:
        if self.booster is None or self.n_rounds == 0:
            return self._callbacks.before_training(model)
        model.set_attr(**self.booster.attributes())  # `train` forgets the best round
        return model

    def before_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        if self._is_stopping:
            return True
        no_data: Any = None
        return self._callbacks.before_iteration(model, self.n_rounds, no_data, None)

    def after_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        for name, metrics in evals_log.items():
            for metric, scores in metrics.items():
                self.history.setdefault(name, {}).setdefault(metric, []).append(scores[-1])
        no_data: Any = None
        self._is_stopping = self._callbacks.after_iteration(model, self.n_rounds, no_data, None)
        self.booster, self.n_rounds = model.copy(), self.n_rounds + 1
        return self._is_stopping

    def after_training(self, model: Booster) -> Booster:
        self.booster, self.is_finished = self._callbacks.after_training(model), True
        return self.booster


@dataclass
class Request:
    """The arguments of `train`, as they are sent to every worker."""

    params: dict[str, Any]  # by canonical name
    max_bin: int
    n_rounds: int
    specs: list[MatrixSpec]  # the first is the training table's
    evals: list[tuple[int, str]]  # by place in `specs`
    obj: Callable[..., Any] | None
    custom_metric: Callable[..., Any] | None
    config: dict[str, Any]
    connections: Config
    checkpoint: Checkpoint


def work(
    job: str, pickled_request: bytes, bundles: list[list[list[Part]]], may_use_sockets: bool
) -> bytes:
    """Train until the end or until a peer is lost, and return the last checkpoint, pickled."""
    request: Request = pickle.loads(pickled_request)
    worker, mailbox = get_worker(), None
    secede()  # waiting for peers must not keep their tasks, or another job's, from starting
    try:
        mailbox = claim_mailbox(job, worker)
        port = request.connections.update_worker_args({}).get("dmlc_worker_port", 0)
        with (
            mailbox.communicator(port, may_use_sockets) as communicator,
            using_communicator(communicator),
            config_context(**request.config),
        ):
            _train(request, bundles, worker.state.nthreads)
    except WorkerLostError:
        request.checkpoint.has_timed_out = mailbox is not None and mailbox.has_timed_out
    except Exception as error:
        error.add_note(f"Raised on the worker at {worker.address}, which numbers its own rows.")
        raise
    return cloudpickle.dumps(request.checkpoint)


def _train(request: Request, bundles: list[list[list[Part]]], worker_threads: int) -> None:
    checkpoint = request.checkpoint
    n_threads = request.params.get("nthread", request.config["nthread"])
    n_threads = n_threads if n_threads > 0 else worker_threads
    matrices: list[DMatrix] = []
    for spec, own in zip(request.specs, bundles, strict=True):
        parts = [part for bundle in own for part in bundle]
        training = matrices[0] if matrices else None
        matrices.append(_local_matrix(spec, parts, n_threads, request.max_bin, training))
    train(
        request.params | {"nthread": n_threads},
        matrices[0],
        request.n_rounds - checkpoint.n_rounds,
        evals=[(matrices[index], name) for index, name in request.evals],
        obj=request.obj,
        custom_metric=request.custom_metric,
        verbose_eval=False,
        xgb_model=checkpoint.booster,
        callbacks=[checkpoint],
    )


def _local_matrix(
    spec: MatrixSpec, parts: Sequence[Part], n_threads: int, max_bin: int, training: DMatrix | None
) -> DMatrix:
    """Make the training matrix or, given that, an evaluation matrix. All workers do so together."""
    options, matrix = spec.options, DMatrix.__new__(DMatrix)
    matrix._keep_settings(options["missing"], n_threads, silent=True)
    reading = matrix._reading(
        options["feature_names"], options["feature_types"], options["enable_categorical"]
    )
    reference = None if training is None else training._dataset
    is_binned = spec.is_quantile and (reference is None or reference.binned is not None)
    if is_binned and reference is not None:
        reading = replace(reading, reference=reference.schema)
    parts = sorted(parts, key=lambda part: part.partition) or [spec.template]
    batches = [
        read_batch(
            _aligned(part.data),
            part.fields | {"feature_weights": spec.feature_weights},
            reading,
            copy=not isinstance(part.data, np.ndarray),  # Dask's partitions never change
        )
        for part in parts
    ]
    dataset = matrix._dataset = as_shard(join_batches(batches, reading))
    del batches
    dataset.targets = _placed(dataset.targets, parts, spec.sizes)
    if is_binned:
        quantize(dataset, spec.max_bin or max_bin, reference)
    return matrix


def _aligned(data: Any) -> Any:
    """An array that Dask has received may lie at an odd address, which the kernels refuse."""
    return np.require(data, requirements="A") if isinstance(data, np.ndarray) else data


def _placed(targets: Targets, parts: Sequence[Part], sizes: Sequence[int]) -> Targets:
    firsts = starts_from_counts(np.array(sizes))
    rows = [
        firsts[part.partition]
        + (np.arange(part.n_rows) if part.positions is None else part.positions)
        for part in parts
    ]
    filled = [part for part in parts if part.n_rows] or parts
    qid = (
        np.concatenate([own.fields["qid"] for own in filled]) if "qid" in parts[0].fields else None
    )
    return placed(targets, np.concatenate(rows), qid)
