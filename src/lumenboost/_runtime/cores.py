"""How many threads to use."""

import math
import os
from functools import cache
from pathlib import Path


def resolve_threads(requested: int | None) -> int:
    """Turn `nthread` into a count. More threads than cores would give the same model, later."""
    cores = available_cores()
    if requested is None or requested <= 0:
        # joblib and cluster schedulers share out a machine through this variable.
        allowed = os.environ.get("OMP_NUM_THREADS", "")
        requested = int(allowed) if allowed.isdecimal() and int(allowed) > 0 else cores
    return min(requested, cores)


def available_cores() -> int:
    """Count the cores that this process may use, by its affinity and its container's quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min(cores, _container_quota(Path("/sys/fs/cgroup")) or cores)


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
