"""What `Booster.explain_split` returns, and how it prints."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

# A number, or for a tree with vector leaves, one for each output.
PerOutput: TypeAlias = float | tuple[float, ...]

_MOST_RIVALS_SHOWN = 20
_MOST_CATEGORIES_SHOWN = 6


@dataclass(frozen=True)
class NodeSums:
    """The rows on one side of a split, or on both."""

    rows: int
    gradient: PerOutput  # G
    hessian: PerOutput  # H
    weight: PerOutput  # w*, before the learning rate


@dataclass(frozen=True)
class Split:
    """One way to divide a node's rows."""

    feature: str
    threshold: float | None  # values below it go left; -inf parts missing from present values
    categories: tuple[str | int, ...] | None  # these go right
    default_left: bool  # where a missing value goes
    gain: float
    left: NodeSums
    right: NodeSums

    @property
    def rule(self) -> str:
        """Which rows go left, in words."""
        if self.categories is not None:
            shown = [str(category) for category in self.categories[:_MOST_CATEGORIES_SHOWN]]
            n_hidden = len(self.categories) - len(shown)
            listed = ", ".join([*shown, f"and {n_hidden} more"] if n_hidden else shown)
            test = f"{self.feature} not in {{{listed}}}"
        elif self.threshold == -math.inf and self.default_left:
            return f"{self.feature} is missing"
        else:
            test = f"{self.feature} < {self.threshold:.7g}"
        return f"{test} or missing" if self.default_left else test


@dataclass(frozen=True, repr=False)
class SplitExplanation:
    """Why a node splits as it does. Every number but `stored_gain` is computed from the data."""

    tree: int
    node: int
    parent: NodeSums
    split: Split
    rivals: tuple[Split, ...]  # the best allowed split on each other feature, best first
    barred: tuple[str, ...]  # the features that interaction constraints keep from this node
    gamma: float
    stored_gain: float  # what training found, on the rows that it sampled

    def __repr__(self) -> str:
        split = self.split
        sides = {"node": self.parent, "left": split.left, "right": split.right}
        sums = [
            [name, f"{side.rows:,}", *map(_number, (side.gradient, side.hessian, side.weight))]
            for name, side in sides.items()
        ]
        verdict = "reaches" if split.gain >= self.gamma else "is below"
        blocks = [
            f"Tree {self.tree}, node {self.node}: rows go left if {split.rule}",
            _table(["", "rows", "G", "H", "weight"], sums),
            f"The gain of {_number(split.gain)} {verdict} gamma = {_number(self.gamma)}.",
            self._rival_table(),
            "\n".join(self._remarks()),
        ]
        return "\n\n".join(filter(None, blocks))

    def _rival_table(self) -> str:
        if not self.rivals:
            return "No other feature has an allowed split."
        rows = [
            [rival.rule, _number(rival.gain), f"{rival.left.rows:,}", f"{rival.right.rows:,}"]
            for rival in self.rivals[:_MOST_RIVALS_SHOWN]
        ]
        n_hidden = len(self.rivals) - len(rows)
        table = _table(["best rival on each feature", "gain", "rows left", "rows right"], rows)
        return f"{table}\n... and {n_hidden:,} more in .rivals" if n_hidden else table

    def _remarks(self) -> list[str]:
        remarks, gain = [], self.split.gain
        if self.barred:
            remarks.append(f"Interaction constraints bar {len(self.barred):,} feature(s) here.")
        if max(gain, self.stored_gain) < self.gamma:
            remarks.append("Pruning keeps a weak split that leads to a strong one.")
        if not math.isclose(gain, self.stored_gain, rel_tol=1e-2):
            remarks.append(
                f"Training found a gain of {_number(self.stored_gain)}: it sampled rows or dropped "
                "trees, or had other data or parameters."
            )
        elif self.rivals and self.rivals[0].gain > gain * 1.01:
            remarks.append("A rival gains more: training may have sampled other columns here.")
        return remarks


def _number(value: PerOutput) -> str:
    return f"[{', '.join(map(_number, value))}]" if isinstance(value, tuple) else f"{value:.6g}"


def _table(header: list[str], rows: Sequence[list[str]]) -> str:
    """Align the first column left and the others right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "   ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in lines
    )
