"""Interleaved timing: a noisy machine slows all contenders alike, and the ratio survives."""

import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

_SETTLE_SECONDS = 0.05  # lets the previous contender's threads stop spinning


class Timing(NamedTuple):
    seconds: float  # the median
    result: Any  # of the last call


def interleave(contenders: Mapping[str, Callable[[], Any]], repeats: int = 3) -> dict[str, Timing]:
    """Call each contender in turn, `repeats` times over."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results = {}
    for _ in range(repeats):
        for name, run in contenders.items():
            time.sleep(_SETTLE_SECONDS)
            start = time.perf_counter()
            results[name] = run()
            seconds[name].append(time.perf_counter() - start)
    return {name: Timing(statistics.median(seconds[name]), results[name]) for name in contenders}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    vectors = "with" if any("avx512f" in line for line in lines) else "without"
    processor = next(names, platform.processor())
    return f"{processor}, {vectors} AVX-512, Python {platform.python_version()}"
