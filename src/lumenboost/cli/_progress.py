"""Shows how training is going: a live bar on a terminal, and a line now and then in a log."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from lumenboost.callback import TrainingCallback
from lumenboost.cli._console import console, format_value
from lumenboost.training._progress import Draw, can_draw, latest_score, open_bar

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def showing_progress(
    stage: str, rounds: int | None, quiet: bool
) -> Iterator[list[TrainingCallback]]:
    """Yield the callbacks to train with. `rounds` is None if early stopping will decide."""
    if quiet:
        yield []
    elif can_draw():
        with open_bar(rounds, label=f"{stage}: ") as draw:
            yield [_Reporter(draw)]
    else:
        yield [_Reporter(_log_lines(stage))]


class _Reporter(TrainingCallback):
    def __init__(self, draw: Draw) -> None:
        self._draw = draw

    def after_iteration(self, model: Any, epoch: int, evals_log: TrainingCallback.EvalsLog) -> bool:
        self._draw(epoch + 1, evals_log)
        return False


def _log_lines(stage: str) -> Draw:
    last_line = monotonic()

    def draw(done: int, history: TrainingCallback.EvalsLog) -> None:
        nonlocal last_line
        if monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line, line = monotonic(), f"{stage}: round {done}"
            if history:
                name, metric, score = latest_score(history)
                line += f", {name} {metric} {format_value(score)}"
            console(stderr=True).print(line, soft_wrap=True)

    return draw
