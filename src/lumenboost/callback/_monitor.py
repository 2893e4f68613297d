"""Prints the scores as training goes."""

from collections.abc import Callable
from typing import Any

from lumenboost._runtime.communicator import current_communicator
from lumenboost.callback._base import EvalsLog, Score, TrainingCallback


def _print_line(line: str) -> None:
    print(line.rstrip("\n"), flush=True)


class EvaluationMonitor(TrainingCallback):
    """Hand `logger` a line of scores every `period` rounds, and for the last round.

    Only the worker numbered `rank` does so. `show_stdv` adds the spread over the folds, in `cv`.
    """

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] = _print_line,
    ) -> None:
        if period < 1:
            raise ValueError(f"The period between printed rounds must be at least 1, not {period}.")
        self.printer_rank = rank
        self.period = period
        self.show_stdv = show_stdv
        # None for the default, so that a pickle does not refer to a private function.
        self._logger = None if logger is _print_line else logger
        self._unprinted: tuple[int, EvalsLog] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Print this round's scores if they are due."""
        if evals_log:
            self._unprinted = epoch, evals_log
            if epoch % self.period == 0:
                self._print()
        return False

    def after_training(self, model: Any) -> Any:
        """Print the last round's scores if they were not due."""
        self._print()
        return model

    def _print(self) -> None:
        if self._unprinted is None or current_communicator().rank != self.printer_rank:
            return
        (epoch, evals_log), self._unprinted = self._unprinted, None
        fields = "".join(
            f"\t{name}-{metric}:{self._format(scores[-1])}"
            for name, metrics in evals_log.items()
            for metric, scores in metrics.items()
        )
        (self._logger or _print_line)(f"[{epoch}]{fields}\n")

    def _format(self, score: Score) -> str:
        if not isinstance(score, tuple):
            return f"{score:.5f}"
        mean, deviation = score
        return f"{mean:.5f}+{deviation:.5f}" if self.show_stdv else f"{mean:.5f}"
