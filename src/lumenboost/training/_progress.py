"""A progress bar for long fits. It appears only where somebody is watching, and leaves no trace."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from time import monotonic
from typing import Any, TextIO

from lumenboost._runtime.communicator import current_communicator
from lumenboost.callback._callbacks import EvalsLog, central_value

_QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.2
_WIDTH = 24

Draw = Callable[[str], None]


@contextmanager
def progress_bar(n_rounds: int, history: EvalsLog, wanted: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of rounds done."""
    surface = _surface() if wanted else None
    if surface is None:
        yield lambda done: None
        return
    with ExitStack() as cleanup:
        yield _Bar(n_rounds, history, lambda: cleanup.enter_context(contextmanager(surface)())).tick


class _Bar:
    def __init__(self, n_rounds: int, history: EvalsLog, open_surface: Callable[[], Draw]) -> None:
        self._n_rounds, self._history, self._open_surface = n_rounds, history, open_surface
        self._draw: Draw | None = None
        self._first_round_end = 0.0
        self._next_draw = monotonic() + _QUIET_SECONDS

    def tick(self, done: int) -> None:
        now = monotonic()
        if done == 1:  # this round also binned the data, so it says nothing about the pace
            self._first_round_end = now
        elif now >= self._next_draw:
            self._next_draw = now + _REDRAW_SECONDS
            seconds_left = (now - self._first_round_end) / (done - 1) * (self._n_rounds - done)
            if self._draw is None and seconds_left >= _QUIET_SECONDS / 2:
                self._draw = self._open_surface()
            if self._draw is not None:
                self._draw(self._line(done, round(seconds_left)))

    def _line(self, done: int, seconds_left: int) -> str:
        filled = "#" * (_WIDTH * done // self._n_rounds)
        minutes, seconds = divmod(seconds_left, 60)
        line = f"[{filled:.<{_WIDTH}}] {done}/{self._n_rounds}  {minutes}:{seconds:02d} left"
        if not self._history:
            return line
        name, metrics = list(self._history.items())[-1]
        metric, scores = list(metrics.items())[-1]
        return f"{line}  {name}-{metric} {central_value(scores[-1]):.5g}"


def _surface() -> Callable[[], Iterator[Draw]] | None:
    """Choose where to draw. Fits that run side by side would draw over one another."""
    processes = sys.modules.get("multiprocessing")
    if (
        threading.current_thread() is not threading.main_thread()
        or (processes is not None and processes.parent_process() is not None)
        or current_communicator().size > 1
    ):
        return None
    ipython = sys.modules.get("IPython")
    if ipython is not None and hasattr(ipython.get_ipython(), "kernel"):
        return _notebook_line
    if _is_terminal(sys.stderr) and os.environ.get("TERM") != "dumb":
        return _terminal_line
    return None


def _is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty()
    except (AttributeError, ValueError):  # replaced by something simpler, or closed
        return False


class _LastLine:
    """The bottom line of a terminal, which steps aside for whatever is printed.

    Rich's `Live` does this too, but takes longer to print a line than a small round takes to train.
    """

    def __init__(self, terminal: TextIO) -> None:
        self._terminal, self._text, self._shown = terminal, "", 0
        self._mid_line = False  # somebody else's line is unfinished

    def draw(self, text: str) -> None:
        self._text = text[: shutil.get_terminal_size().columns - 1]
        self._show(self._text)

    def write(self, stream: TextIO, text: str) -> int:
        if text:
            self._show("")
            stream.write(text)
            stream.flush()
            self._mid_line = not text.endswith("\n")
            self._show(self._text)
        return len(text)

    def _show(self, text: str) -> None:
        if not self._mid_line and (text or self._shown):
            self._terminal.write(f"\r{text:<{self._shown}}\r")
            self._terminal.flush()
            self._shown = len(text)


class _Detour:
    """A stream whose writes go by way of the bottom line."""

    def __init__(self, stream: TextIO, line: _LastLine) -> None:
        self._stream, self.write = stream, partial(line.write, stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _terminal_line() -> Iterator[Draw]:
    line = _LastLine(sys.stderr)
    stdout: Any = _Detour(sys.stdout, line) if _is_terminal(sys.stdout) else sys.stdout
    stderr: Any = _Detour(sys.stderr, line)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield line.draw
        finally:
            line.draw("")


def _notebook_line() -> Iterator[Draw]:
    handle = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)
    try:
        yield lambda line: handle.update({"text/plain": line}, raw=True)
    finally:
        handle.update({"text/plain": ""}, raw=True)
