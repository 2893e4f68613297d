"""Everything known about the rows besides their features: labels, weights, margins, groups."""

from dataclasses import dataclass, replace

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._types import Floats, Longs


@dataclass(frozen=True, eq=False)
class Targets:
    """Replaced whole on any change, so `is` tells whether something made from it is stale.

    The arrays are C-contiguous private copies. `fields.py` makes them from what
    users pass.
    """

    n_rows: int
    labels: Floats | None = None  # [n_targets, n_rows]
    weights: Floats | None = None  # one per group if there are groups, else one per row
    base_margin: Floats | None = None  # [n_outputs, n_rows]
    group_starts: Longs | None = None  # [n_groups + 1], from 0 to n_rows
    group_rows: Longs | None = None  # the rows in group order; None if they already are
    lower_bounds: Floats | None = None
    upper_bounds: Floats | None = None
    feature_weights: Floats | None = None
    # On a worker, where each row stands among those of all workers, and each group among all their
    # groups of positive weight. Without these, workers' rows follow each other by rank.
    row_numbers: Longs | None = None
    group_numbers: Longs | None = None

    def row_weights(self) -> Floats | None:
        """Return one weight per row, each row of a group taking the group's."""
        if self.weights is None or self.group_starts is None:
            return self.weights
        return self.spread_over_rows(self.weights)

    def spread_over_rows(self, per_group: np.ndarray) -> np.ndarray:
        """Give each row its group's value."""
        assert self.group_starts is not None
        in_group_order = np.repeat(per_group, np.diff(self.group_starts))
        if self.group_rows is None:
            return in_group_order
        per_row = np.empty_like(in_group_order)
        per_row[self.group_rows] = in_group_order
        return per_row

    def settled(self) -> "Targets":
        """Return these targets as the engine needs them: weights that fit, and no empty group.

        Weights and groups may be set in either order, so they are compared only on first use.
        """
        if self.group_starts is None:
            if self.weights is not None and len(self.weights) != self.n_rows:
                raise XGBoostError(
                    f"weight has {len(self.weights)} values, but the data has {self.n_rows} rows."
                )
            return self
        occupied = np.diff(self.group_starts) > 0
        weights = self.weights
        if weights is not None and len(weights) == len(occupied):
            weights = weights[occupied]
        elif weights is not None:
            weights = self._group_weights_from_rows(weights, self.group_starts[:-1][occupied])
        return replace(self, weights=weights, group_starts=np.unique(self.group_starts))

    def _group_weights_from_rows(self, weights: Floats, starts: Longs) -> Floats:
        if len(weights) == self.n_rows:
            ordered = weights if self.group_rows is None else weights[self.group_rows]
            per_group = ordered[starts]
            if np.array_equal(np.repeat(per_group, np.diff(starts, append=self.n_rows)), ordered):
                return per_group
        raise XGBoostError(
            f"weight has {len(weights)} values, but there are {len(starts)} query groups. Give one "
            "weight per group, or one per row that is the same throughout each group."
        )

    def take(self, rows: Longs) -> "Targets":
        """Return the targets of some rows. Groups are dropped, and their weights with them."""

        def pick(values: Floats | None) -> Floats | None:
            return None if values is None else np.take(values, rows, axis=-1)

        self.settled()
        n_groups = -1 if self.group_starts is None else len(self.group_starts) - 1
        is_per_row = self.weights is not None and len(self.weights) != n_groups
        return Targets(
            n_rows=len(rows),
            labels=pick(self.labels),
            weights=pick(self.weights) if is_per_row else None,
            base_margin=pick(self.base_margin),
            lower_bounds=pick(self.lower_bounds),
            upper_bounds=pick(self.upper_bounds),
            feature_weights=self.feature_weights,
        )
