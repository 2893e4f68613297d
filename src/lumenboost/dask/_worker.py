"""What each worker runs: ordinary `train`, on its own rows, with a communicator to its peers."""

import pickle
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import cloudpickle
from distributed import get_worker, secede

from lumenboost._runtime.communicator import using_communicator
from lumenboost.config import config_context
from lumenboost.core import DMatrix
from lumenboost.dask._collectives import PeerCommunicator
from lumenboost.dask._local_matrix import Recipe, local_matrix
from lumenboost.dask._partitions import Part
from lumenboost.dask._progress import Progress
from lumenboost.dask._transport import PeerLost, claim_mailbox
from lumenboost.training import train


@dataclass
class Order:
    """The arguments of `train`, as they are sent to every worker."""

    params: dict[str, Any]  # by canonical name
    max_bin: int
    n_rounds: int
    recipes: list[Recipe]  # the first is the training table's
    evals: list[tuple[int, str]]  # by place in `recipes`
    obj: Callable[..., Any] | None
    custom_metric: Callable[..., Any] | None
    config: dict[str, Any]
    progress: Progress


def work(job: str, pickled_order: bytes, bundles: list[list[list[Part]]]) -> bytes:
    """Train until the end or until a peer is lost, and return the progress made, pickled."""
    order: Order = pickle.loads(pickled_order)
    worker = get_worker()
    secede()  # waiting for peers must not keep their tasks, or another job's, from starting
    try:
        with closing(claim_mailbox(job, worker)) as mailbox:
            communicator = PeerCommunicator(mailbox)
            with using_communicator(communicator), config_context(**order.config):
                _train(order, bundles, worker.state.nthreads)
    except PeerLost:
        pass
    except Exception as error:
        error.add_note(f"Raised on the worker at {worker.address}, which numbers its own rows.")
        raise
    return cloudpickle.dumps(order.progress)


def _train(order: Order, bundles: list[list[list[Part]]], worker_threads: int) -> None:
    progress, n_threads = order.progress, order.params.get("nthread", order.config["nthread"])
    n_threads = n_threads if n_threads > 0 else worker_threads
    matrices: list[DMatrix] = []
    for recipe, own in zip(order.recipes, bundles, strict=True):
        parts = [part for bundle in own for part in bundle]
        training = matrices[0] if matrices else None
        matrices.append(local_matrix(recipe, parts, n_threads, order.max_bin, training))
    train(
        order.params | {"nthread": n_threads},
        matrices[0],
        order.n_rounds - progress.n_rounds,
        evals=[(matrices[index], name) for index, name in order.evals],
        obj=order.obj,
        custom_metric=order.custom_metric,
        verbose_eval=False,
        xgb_model=progress.booster,
        callbacks=[progress],
    )
