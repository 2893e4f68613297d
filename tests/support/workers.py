"""Workers that are threads of this process, to test what must not depend on their number."""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from lumenboost._cluster.exchange import PeerCommunicator, Peers
from lumenboost._cluster.links import Message
from lumenboost._errors import WorkerLostError
from lumenboost._runtime.communicator import using_communicator


class QueuePeers(Peers):
    def __init__(self, rank, queues):
        self.rank, self.size, self._queues = rank, len(queues), queues
        self.n_messages = self.n_bytes = 0

    def swap(self, label, payload, target, source):
        if target is not None:
            self.n_messages, self.n_bytes = self.n_messages + 1, self.n_bytes + len(payload)
            self._queues[self.rank][target].put(Message(label, memoryview(bytes(payload))))
        if source is None:
            return None
        if (message := self._queues[source][self.rank].get(timeout=120)) is None:
            raise WorkerLostError(f"Worker {source} has left.")
        return message

    def abandon(self, reason):
        for queue in self._queues[self.rank]:
            queue.put(None)


def on_workers(work, shards):
    """Return `work(shard)` for each shard, run side by side. A failure releases the others."""
    queues = [[SimpleQueue() for _ in shards] for _ in shards]

    def run(rank):
        peers = QueuePeers(rank, queues)
        try:
            with using_communicator(PeerCommunicator(peers)):
                return work(shards[rank])
        finally:
            peers.abandon("")

    with ThreadPoolExecutor(len(shards)) as pool:
        futures = [pool.submit(run, rank) for rank in range(len(shards))]
    for future in sorted(futures, key=lambda own: isinstance(own.exception(), WorkerLostError)):
        future.result()
    return [future.result() for future in futures]
