"""Workers that are threads of this process, to test what must not depend on their number."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lumenboost._runtime.communicator import Communicator, using_communicator


class ThreadCommunicator(Communicator):
    def __init__(self, rank, slots, barrier):
        self.rank, self.size = rank, len(slots)
        self._slots, self._barrier = slots, barrier

    def allgather(self, item):
        self._slots[self.rank] = item
        self._barrier.wait()
        items = list(self._slots)
        self._barrier.wait()
        return items

    def allreduce(self, array, reduction):
        array[...] = getattr(np, reduction)(self.allgather(array.copy()), axis=0)


def on_workers(work, shards):
    """Return `work(shard)` for each shard, run side by side. A failure releases the others."""
    slots, barrier = [None] * len(shards), threading.Barrier(len(shards), timeout=120)

    def run(rank):
        try:
            with using_communicator(ThreadCommunicator(rank, slots, barrier)):
                return work(shards[rank])
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(len(shards)) as pool:
        futures = [pool.submit(run, rank) for rank in range(len(shards))]
    futures_by_blame = sorted(
        futures, key=lambda future: isinstance(future.exception(), threading.BrokenBarrierError)
    )
    for future in futures_by_blame:
        future.result()
    return [future.result() for future in futures]
