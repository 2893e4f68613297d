"""Shows how training is going: a live bar on a terminal, and a line now and then in a log."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from lumenboost.callback import TrainingCallback
from lumenboost.cli._console import console, format_value

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def showing_progress(
    stage: str, rounds: int | None, quiet: bool
) -> Iterator[list[TrainingCallback]]:
    """Yield the callbacks to train with. `rounds` is None if early stopping will decide."""
    if quiet:
        yield []
        return
    with Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[status]}"),
        TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        disable=not console(stderr=True).is_interactive,
    ) as bar:
        yield [_Reporter(bar, stage, rounds)]


class _Reporter(TrainingCallback):
    def __init__(self, bar: Progress, stage: str, rounds: int | None) -> None:
        self._bar, self._stage = bar, stage
        self._task = bar.add_task(stage, total=rounds, status="")
        self._next_line = monotonic() + _SECONDS_BETWEEN_LINES

    def after_iteration(self, model: Any, epoch: int, evals_log: TrainingCallback.EvalsLog) -> bool:
        status = f"round {epoch + 1}"
        if evals_log:
            name, metrics = list(evals_log.items())[-1]
            metric, scores = list(metrics.items())[-1]
            status += f", {name} {metric} {format_value(scores[-1])}"
        self._bar.update(self._task, completed=epoch + 1, status=status)
        if self._bar.disable and monotonic() >= self._next_line:
            self._next_line = monotonic() + _SECONDS_BETWEEN_LINES
            self._bar.console.print(f"{self._stage}: {status}", soft_wrap=True)
        return False
