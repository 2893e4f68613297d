"""The progress bar. It appears only where somebody is watching, and leaves no trace."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from time import monotonic
from types import SimpleNamespace
from typing import Any, TextIO

from lumenboost._runtime.communicator import current_communicator
from lumenboost.callback._callbacks import EvalsLog, central_value

_QUIET_SECONDS = 2.0
_WITH_TOTAL = "{desc}|{bar:24}| {n}/{total}  {remaining} left{postfix}"
_WITHOUT_TOTAL = "{desc}round {n}{postfix}"

# Takes the number of rounds done, and the scores so far.
Draw = Callable[[int, EvalsLog], None]


@contextmanager
def progress_bar(n_rounds: int, history: EvalsLog, wanted: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of rounds done. A bar opens if the fit runs long."""
    if not (wanted and can_draw()):
        yield lambda done: None
        return
    start = first_round_end = monotonic()
    draw: Draw | None = None

    def advance(done: int) -> None:
        nonlocal draw, first_round_end
        now = monotonic()
        if draw is not None:
            draw(done, history)
        elif done == 1:  # this round also binned the data, so it says nothing about the pace
            first_round_end = now
        elif now - start >= _QUIET_SECONDS:
            seconds_left = (now - first_round_end) / (done - 1) * (n_rounds - done)
            if seconds_left >= _QUIET_SECONDS / 2:
                draw = cleanup.enter_context(open_bar(n_rounds, done))

    with ExitStack() as cleanup:
        yield advance


def can_draw() -> bool:
    """Tell whether anybody is watching. Fits that run side by side would draw over one another."""
    processes = sys.modules.get("multiprocessing")
    if (
        threading.current_thread() is not threading.main_thread()
        or (processes is not None and processes.parent_process() is not None)
        or current_communicator().size > 1
    ):
        return False
    is_watched = _in_notebook() or (_is_terminal(sys.stderr) and os.environ.get("TERM") != "dumb")
    return is_watched and find_spec("tqdm") is not None  # which the slim install lacks


@contextmanager
def open_bar(n_rounds: int | None, done: int = 0, label: str = "") -> Iterator[Draw]:
    """Show a bar at once. `n_rounds` is None if early stopping will decide."""
    from tqdm import tqdm

    def draw(done: int, history: EvalsLog) -> None:
        if history:
            name, metric, score = latest_score(history)
            bar.set_postfix_str(f"{name}-{metric} {score:.5g}", refresh=False)
        bar.update(done - bar.n)

    layout = {"bar_format": _WITH_TOTAL if n_rounds else _WITHOUT_TOTAL, "dynamic_ncols": True}
    with (
        _notebook_line() if _in_notebook() else _terminal_line() as line,
        tqdm(desc=label, total=n_rounds, initial=done, file=line, leave=False, **layout) as bar,
    ):
        yield draw


def latest_score(history: EvalsLog) -> tuple[str, str, float]:
    """Return the data set and the metric that early stopping would watch, and their last score."""
    name, metrics = list(history.items())[-1]
    metric, scores = list(metrics.items())[-1]
    return name, metric, central_value(scores[-1])


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty()
    except (AttributeError, ValueError):  # replaced by something simpler, or closed
        return False


@contextmanager
def _terminal_line() -> Iterator[Any]:
    """Yield the terminal, on which whatever is printed meanwhile goes above the bar."""
    from tqdm.contrib import DummyTqdmFile

    terminal, above = sys.stderr, DummyTqdmFile(sys.stderr)
    with redirect_stdout(above if _is_terminal(sys.stdout) else sys.stdout), redirect_stderr(above):
        yield terminal


@contextmanager
def _notebook_line() -> Iterator[Any]:
    """Yield a stream that shows only its latest line. tqdm's notebook bar would need ipywidgets."""
    handle = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)
    yield SimpleNamespace(
        write=lambda text: handle.update({"text/plain": text.strip()}, raw=True), encoding="utf-8"
    )
