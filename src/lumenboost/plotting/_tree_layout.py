"""Where the boxes of a tree go. "Across" runs along a level, and "down" from root to leaves."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from lumenboost._model.outline import Entry

Pair = tuple[float, float]


def place_boxes(entries: Sequence[Entry], sizes: Mapping[int, Pair], gaps: Pair) -> dict[int, Pair]:
    """Return each node's centre, given its size and the gaps to keep, all as (across, down)."""
    spreads = _spreads(entries, sizes, gaps[0])
    thickness = [0.0] * (max(entry.depth for entry in entries) + 1)
    for entry in entries:
        thickness[entry.depth] = max(thickness[entry.depth], sizes[entry.node][1])
    level_starts = list(accumulate((each + gaps[1] for each in thickness), initial=0.0))
    across, centres = {0: 0.0}, {}
    for entry in entries:
        node = entry.node
        centres[node] = across[node], level_starts[entry.depth] + sizes[node][1] / 2
        for child, side in zip(_yes_first(entry), (-1, 1), strict=False):
            across[child] = across[node] + side * spreads[node]
    return centres


def _yes_first(entry: Entry) -> tuple[int, ...]:
    return () if entry.question is None else (entry.question.yes, entry.question.no)


def _spreads(entries: Sequence[Entry], sizes: Mapping[int, Pair], gap: float) -> dict[int, float]:
    """Return how far each split's children lie to either side of it.

    A subtree's outline is its lowest and highest position on each level. Two siblings are pushed
    together until their outlines are `gap` apart on some level (Reingold and Tilford's method).
    """
    outlines: dict[int, list[Pair]] = {}
    spreads = {}
    for entry in reversed(entries):
        half = sizes[entry.node][0] / 2
        outline = [(-half, half)]
        if entry.children:
            left, right = (outlines.pop(child) for child in _yes_first(entry))
            overlap = max(a[1] - b[0] for a, b in zip(left, right, strict=False))
            spread = spreads[entry.node] = (overlap + gap) / 2
            left = [(low - spread, high - spread) for low, high in left]
            right = [(low + spread, high + spread) for low, high in right]
            outline += [(a[0], b[1]) for a, b in zip(left, right, strict=False)]
            outline += left[len(right) :] + right[len(left) :]
        outlines[entry.node] = outline
    return spreads
