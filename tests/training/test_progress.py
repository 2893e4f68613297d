import io
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import pytest

import lumenboost as xgb
from lumenboost.cli import _progress as cli_progress
from lumenboost.training import _progress
from tests.support.fits import fit, held_out, matrix


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def slow_rounds(monkeypatch):
    """Make every round take ten seconds by the bar's clock."""
    monkeypatch.setattr(_progress, "monotonic", count(step=10).__next__)
    monkeypatch.setattr("tqdm.std.time", count(step=10).__next__)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")


def drawn_on(stream, monkeypatch, call):
    monkeypatch.setattr(sys, "stderr", stream)
    call()
    assert sys.stderr is stream
    return stream.getvalue()


def watched_fit(**arguments):
    arguments.setdefault("verbose_eval", True)
    return fit(xgb, rounds=10, evals=[(held_out(xgb), "valid")], **arguments)


def test_a_long_fit_shows_its_metric_and_time_left(slow_rounds, monkeypatch, capsys):
    drawn = drawn_on(Terminal(), monkeypatch, watched_fit)
    assert re.search(r"3/10  \d\d:\d\d left, valid-rmse \d", drawn)
    # The log is not going to the terminal, and must reach its own stream whole.
    assert len(capsys.readouterr().out.splitlines()) == 10


def test_cross_validation_shows_it_too(slow_rounds, monkeypatch):
    assert "test-rmse" in drawn_on(Terminal(), monkeypatch, lambda: xgb.cv({}, matrix(xgb), 4))


def screen(output):
    """The lines that a terminal ends up showing."""
    lines = []
    for line in output.split("\n"):
        shown = ""
        for piece in line.split("\r"):
            shown = piece + shown[len(piece) :]
        lines.append(shown.rstrip())
    return lines


def test_the_bar_leaves_no_trace_among_printed_lines_even_after_an_error(slow_rounds, monkeypatch):
    def failing_fit():
        with pytest.raises(IndexError):
            watched_fit(callbacks=[xgb.callback.LearningRateScheduler([0.1] * 4)])

    outputs = []
    for stream in (Terminal(), io.StringIO()):
        monkeypatch.setattr(sys, "stdout", stream)
        outputs.append(drawn_on(stream, monkeypatch, failing_fit))
    assert "left" in outputs[0]
    assert screen(outputs[0]) == screen(outputs[1])


def in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(watched_fit).result()


@pytest.mark.parametrize(
    ("stream", "call"),
    [
        (io.StringIO, watched_fit),
        (Terminal, lambda: watched_fit(verbose_eval=False)),
        (Terminal, lambda: watched_fit(params={"verbosity": 0})),
        (Terminal, in_a_thread),
    ],
)
def test_nothing_is_drawn_where_it_is_not_wanted(stream, call, slow_rounds, monkeypatch):
    assert "left" not in drawn_on(stream(), monkeypatch, call)


def test_a_short_fit_draws_nothing(monkeypatch):
    monkeypatch.setattr(_progress, "monotonic", count(step=0.1).__next__)
    assert "left" not in drawn_on(Terminal(), monkeypatch, watched_fit)


def test_a_notebook_gets_one_line_that_is_cleared(slow_rounds, monkeypatch):
    lines = []
    handle = SimpleNamespace(update=lambda data, raw: lines.append(data["text/plain"]))
    ipython = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=object()),
        display=SimpleNamespace(display=lambda data, raw, display_id: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    watched_fit()
    assert re.search(r"3/10  \d\d:\d\d left, valid-rmse \d", "\n".join(lines))
    assert lines[-1] == ""


@pytest.mark.parametrize(
    ("stream", "rounds", "shown"),
    [
        (Terminal, 10, r"Fit: \|.{24}\| 3/10 .* left, valid-rmse \d"),
        (Terminal, None, r"Fit: round 3, valid-rmse \d"),
        (io.StringIO, 10, r"\nFit: round 3, valid rmse \d"),
    ],
)
def test_the_command_line_shows_a_bar_or_logs(stream, rounds, shown, slow_rounds, monkeypatch):
    def call():
        with cli_progress.showing_progress("Fit", rounds, quiet=False) as callbacks:
            watched_fit(verbose_eval=False, callbacks=callbacks)

    monkeypatch.setattr(cli_progress, "monotonic", count(step=10).__next__)
    assert re.search(shown, drawn_on(stream(), monkeypatch, call))
