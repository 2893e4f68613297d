"""A Dask cluster whose two workers are threads of this process."""

from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from lumenboost import dask as dxgb


@contextmanager
def cluster_client(**options):
    options |= {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def halved_matrix(client, data, label):
    """With half of the rows on each worker."""

    def halves(values):
        pairs = zip(np.split(values, 2), client.nthreads(), strict=True)
        futures = [client.scatter(half, workers=[at], hash=False) for half, at in pairs]
        shape = (len(values) // 2, *values.shape[1:])
        return da.concatenate([da.from_delayed(half, shape, values.dtype) for half in futures])

    return dxgb.DaskDMatrix(client, halves(data), halves(label))
