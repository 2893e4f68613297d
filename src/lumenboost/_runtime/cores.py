"""How many threads to use."""

import math
import os
from functools import cache
from pathlib import Path

from lumenboost._thread_limits import POOL_LIMIT, count_in

_CGROUP = Path("/sys/fs/cgroup")


def resolve_threads(requested: int | None) -> int:
    """Turn `nthread` into a count. More threads than cores would give the same model, later."""
    cores, limit = available_cores(), POOL_LIMIT.get()
    if requested is None or requested <= 0:
        requested = limit or count_in("OMP_NUM_THREADS") or cores
    return min(requested, cores, limit or cores, count_in("OMP_THREAD_LIMIT") or cores)


def available_cores() -> int:
    """Count the cores that this process may use, by its affinity and its container's quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min(cores, _container_quota(_CGROUP) or cores)


# joblib.cpu_count reads these files too, but takes a tenth of a second to import.
@cache
def _container_quota(cgroup: Path) -> int | None:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, v1
        try:
            words = " ".join((cgroup / name).read_text() for name in names).split()
            quota, period = map(int, words)
        except (OSError, ValueError):  # absent, or "max"
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
