"""What each task of the barrier stage runs: an ordinary estimator's `fit`, in a collective job."""

import json
import pickle
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import BarrierTaskContext

from lumenboost import collective
from lumenboost._cluster.member import Member
from lumenboost._data.shards import placed
from lumenboost._data.tables.features import starts_from_counts
from lumenboost._errors import WorkerLostError, XGBoostError
from lumenboost._runtime.communicator import current_communicator
from lumenboost._types import Longs
from lumenboost.callback import TrainingCallback
from lumenboost.callback._callbacks import EvalsLog
from lumenboost.config import config_context
from lumenboost.core import Booster, DMatrix
from lumenboost.sklearn import XGBModel
from lumenboost.sklearn._job import Sample
from lumenboost.spark._columns import Layout, read_field
from lumenboost.tracker import RabitTracker
from lumenboost.training import train

ROW_ID = "row_id"
WRONG_SIZE = "The barrier stage does not have one task for each worker."

_OFFSET_BITS = 33  # of a `monotonically_increasing_id`; those above them are its partition
_ROWS_COUNTED_AT_ONCE = 1 << 24
_SECONDS_BETWEEN_COPIES = 10
_CHUNK_BYTES = 1 << 22


@dataclass
class Request:
    """All that a task is told."""

    estimator: XGBModel
    layout: Layout
    fields: list[str]  # the arguments, such as "label_col", whose columns follow the features
    feature_names: list[str] | None
    xgb_model: Booster | None
    verbose: bool | int | None
    n_workers: int
    connections: collective.Config
    config: dict[str, Any]
    tracker_args: dict[str, Any] | None = None  # None if the first task is to start the tracker


class Result(NamedTuple):
    booster: Booster
    history: EvalsLog
    warnings: list[str]


def start_tracker(n_workers: int, host: str | None, config: collective.Config) -> RabitTracker:
    port, timeout = config.tracker_port or 0, config.tracker_timeout or 0
    tracker = RabitTracker(n_workers, host, port, sortby="task", timeout=timeout)
    tracker.start()
    return tracker


def work(request: Request, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The first task yields the pickle of a `Result`, in chunks."""
    context = BarrierTaskContext.get()
    if len(context.getTaskInfos()) != request.n_workers:
        raise XGBoostError(WRONG_SIZE)
    with ExitStack() as stack:
        args = request.tracker_args or _tracker_on_executor(request, context, stack)
        args = request.connections.update_worker_args(request.connections.get_comm_config(args))
        with (
            collective.CommunicatorContext(**args, dmlc_task_id=str(context.partitionId())),
            config_context(**request.config),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always", UserWarning)
            booster, history = _fit(request, batches, context.cpus())
            said = current_communicator().allgather([str(own.message) for own in caught])
    if context.partitionId() == 0:
        texts = list(dict.fromkeys(text for own in said for text in own))
        pickled = pickle.dumps(Result(booster, history, texts))
        for start in range(0, len(pickled), _CHUNK_BYTES):
            yield pa.record_batch([[pickled[start : start + _CHUNK_BYTES]]], names=["chunk"])


def _tracker_on_executor(request: Request, context: Any, stack: ExitStack) -> dict[str, Any]:
    def finish(error_type: type | None, *_: object) -> None:
        tracker.free() if error_type else tracker.wait_for()

    args = {}
    if context.partitionId() == 0:
        host = context.getTaskInfos()[0].address.rpartition(":")[0].strip("[]")
        tracker = start_tracker(request.n_workers, host, request.connections)
        stack.push(finish)
        args = tracker.worker_args()
    return json.loads(context.allGather(json.dumps(args))[0])


def _fit(
    request: Request, batches: Iterator[pa.RecordBatch], n_cpus: int
) -> tuple[Booster, EvalsLog]:
    training, row_ids, validation = _read_rows(request, batches)
    row_numbers, history = _numbers_among_workers(row_ids), EvalsLog()
    estimator = request.estimator

    def train_here(settings: Any, matrix: DMatrix, n_rounds: int, **options: Any) -> Booster:
        dataset = matrix._dataset
        dataset.targets = placed(dataset.targets, row_numbers, training.qid)
        watched = [each for each, _ in options.pop("evals")]
        for each in watched if request.feature_names else ():
            each.feature_names = request.feature_names
        options["evals"] = list(zip(watched, ("training", "validation"), strict=False))
        options["callbacks"] = [*options["callbacks"], _KeepCopies()]
        options["evals_result"] = history
        return train(settings, matrix, n_rounds, **options)

    if not ("nthread" in estimator.kwargs or estimator.n_jobs):
        estimator.n_jobs = n_cpus
    estimator._train = train_here  # type: ignore[method-assign]
    try:
        evaluation = [training] if validation is None else [training, validation]
        estimator._fit(training, evaluation, request.verbose, request.xgb_model, None)
    except WorkerLostError as error:
        if error.booster is not None and collective.get_rank() < 2:  # either may be the one lost
            _hand_in(error.booster, error.history)
        raise
    return estimator.get_booster(), history


class _KeepCopies(TrainingCallback):
    """Spark may kill the survivors of a failure before they can hand in their model."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def after_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        if collective.get_rank() == 0 and time.monotonic() > self._last + _SECONDS_BETWEEN_COPIES:
            _hand_in(model, evals_log)
            self._last = time.monotonic()
        return False


def _hand_in(booster: Booster, history: EvalsLog) -> None:
    member = collective._peers()
    assert isinstance(member, Member)
    member.hand_in(booster.num_boosted_rounds(), pickle.dumps(Result(booster, history, [])))


def _read_rows(
    request: Request, batches: Iterator[pa.RecordBatch]
) -> tuple[Sample, Longs, Sample | None]:
    """Return the training rows, their ids, and the validation rows if any worker may have some."""
    layout, names, parts, tables = request.layout, [*request.fields, ROW_ID], [], []
    for batch in filter(len, batches):
        table = pa.Table.from_batches([batch])
        parts.append(layout.read(table))
        tables.append(table.select(names))
    width = max(current_communicator().allgather(parts[0].shape[1] if parts else 0))
    if parts:
        features, table = layout.join(parts), pa.concat_tables(tables)
        fields = {name: read_field(table[name], name) for name in names}
    else:
        features, fields = np.empty((0, width), np.float32), dict.fromkeys(names, np.empty(0, int))
    del parts, tables

    def sample(rows: Longs) -> Sample:
        is_whole = len(rows) == features.shape[0] and (np.diff(rows) > 0).all()
        picked = {name: own if is_whole else own[rows] for name, own in fields.items()}
        return Sample(
            features if is_whole else _take(features, rows),
            label=picked["label_col"],
            weight=picked.get("weight_col"),
            base_margin=picked.get("base_margin_col"),
            qid=picked.get("qid_col"),
        )

    rows = np.argsort(fields[ROW_ID], kind="stable")  # a shuffle has lost their order
    if "qid_col" in fields:
        rows = rows[np.argsort(fields["qid_col"][rows], kind="stable")]
    if "validation_indicator_col" not in fields:
        return sample(rows), fields[ROW_ID][rows], None
    is_held = _held_out(fields["validation_indicator_col"])[rows]
    return sample(rows[~is_held]), fields[ROW_ID][rows[~is_held]], sample(rows[is_held])


def _take(features: Any, rows: Longs) -> Any:
    return features.take(rows) if isinstance(features, pa.Table) else features[rows]


def _held_out(flags: np.ndarray) -> np.ndarray:
    if not any(current_communicator().allgather(bool(flags.any()))):
        raise XGBoostError("validation_indicator_col is false in every row.")
    return flags.astype(np.bool_)


def _numbers_among_workers(ids: Longs) -> Longs:
    """Return each id's place among those of all workers: its row's number in the training set."""
    workers = current_communicator()
    partitions, offsets = ids >> _OFFSET_BITS, ids & ((1 << _OFFSET_BITS) - 1)
    reports: Sequence[Any] = workers.allgather((len(ids), int(partitions.max(initial=0))))
    sizes = np.zeros(max(last for _, last in reports) + 1, np.int64)
    np.maximum.at(sizes, partitions, offsets + 1)
    workers.allreduce(sizes, "max")
    starts = starts_from_counts(sizes)
    places = starts[partitions] + offsets
    if sum(count for count, _ in reports) == starts[-1]:
        return places
    # Validation rows have left gaps. The workers mark their rows, a bit each, and count the marks.
    numbers, n_before = np.empty_like(places), 0
    for first in range(0, starts[-1], _ROWS_COUNTED_AT_ONCE):
        marks = np.zeros(min(starts[-1] - first, _ROWS_COUNTED_AT_ONCE), np.bool_)
        is_inside = (places >= first) & (places < first + len(marks))
        marks[places[is_inside] - first] = True
        workers.allreduce(bits := np.packbits(marks), "or")
        counts = np.cumsum(np.unpackbits(bits), dtype=np.int32)
        numbers[is_inside] = counts[places[is_inside] - first].astype(np.int64) + (n_before - 1)
        n_before += int(counts[-1])
    return numbers
