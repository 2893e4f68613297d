from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

from lumenboost.dask._communicator import PeerCommunicator


class QueuePost:
    def __init__(self, rank, queues):
        self.rank, self.size, self.queues, self.n_bytes = rank, len(queues), queues, 0

    def send(self, peer, message):
        self.n_bytes += len(message)
        self.queues[self.rank][peer].put(message)

    def receive(self, peer):
        return self.queues[peer][self.rank].get(timeout=60)


def on_peers(size, work):
    queues = [[SimpleQueue() for _ in range(size)] for _ in range(size)]
    posts = [QueuePost(rank, queues) for rank in range(size)]
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, map(PeerCommunicator, posts))), posts


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 13])
def test_allgather_lists_every_item_by_rank(size):
    results, _ = on_peers(size, lambda communicator: communicator.allgather([communicator.rank]))
    assert results == [[[rank] for rank in range(size)]] * size


@pytest.mark.parametrize("size", [1, 2, 3, 7])
@pytest.mark.parametrize("length", [0, 3, 20_001])
@pytest.mark.parametrize("reduction", ["sum", "max", "min"])
def test_allreduce_equals_numpy_and_sends_under_twice_a_large_array(size, length, reduction):
    arrays = np.random.default_rng(0).integers(-(2**40), 2**40, (size, length, 2))
    expected = getattr(np, reduction)(arrays, axis=0)
    _, posts = on_peers(size, lambda own: own.allreduce(arrays[own.rank], reduction))
    for array in arrays:
        np.testing.assert_array_equal(array, expected)
    if length > 3:
        assert max(post.n_bytes for post in posts) <= 2.02 * (size - 1) / size * expected.nbytes
