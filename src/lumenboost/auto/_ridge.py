"""A ridge model for the trees to start from: straight lines cost trees many noisy splits."""

from typing import Protocol

import numpy as np

from lumenboost._model.tree import NO_CHILD, NODE, Tree
from lumenboost._objectives.links import IDENTITY
from lumenboost._types import Doubles, Floats
from lumenboost.auto._bagging import Bag, FoldModel
from lumenboost.auto._recipe import Deadline, linear_stride

PENALTIES = (20.0, 200.0, 2000.0)  # in rows
_ROWS_TO_SCORE = 2000
_NEWTON_STEPS = 8
_CONVERGED = 0.05
_TREND_RESTRAINT = 0.001
_LONGEST_STEP = 4.0  # in log-odds or logarithms, where a full Newton step can overshoot far
# Beyond these sizes the start would cost much and give little.
_MOST_CELLS, _MOST_PRODUCTS, _MOST_TERMS = 5e6, 5e8, 300


class Ridge:
    """Fits members of a bag to their own rows. Constrained columns are left to trees."""

    def __init__(self, bag: Bag) -> None:
        self._bag, table = bag, bag.table
        stride = 1 if table.has_trend else linear_stride(table.targets.n_rows)
        self._members = bag.members[::stride]
        columns = bag.members[-1].columns
        directions = table.constraints().get("monotone_constraints") or [0] * len(columns)
        # Any other term in the time would end at the last row, though in a fold it carries on.
        free = [i for i in range(len(columns)) if not directions[i] and i != table.clock]
        self._terms = [
            term
            for index in (free if self._is_affordable(len(free)) else ())
            for term in terms_of(index, columns[index], table.is_categorical[index])
        ]
        if not self._is_affordable(len(self._terms)):
            self._terms = []
        self._has_trend = table.has_trend
        if table.has_trend:
            assert table.clock is not None
            self._terms.insert(0, Trend(table.clock, columns[table.clock]))
        self._shared_heights = {  # only the statistics differ from member to member
            term: term.heights(columns[term.column])
            for term in self._terms
            if table.features[term.column].is_fixed
        }
        self._fits: dict[tuple[FoldModel, float], tuple[Doubles, Floats]] = {}
        self._coefficients: dict[FoldModel, Doubles] = {}

    def _is_affordable(self, n_terms: int) -> bool:
        n_cells = n_terms * self._bag.start.size
        return (
            n_terms <= _MOST_TERMS
            and n_cells <= _MOST_CELLS
            and n_terms * n_cells <= _MOST_PRODUCTS
        )

    def choose_penalty(self, deadline: Deadline) -> float | None:
        """Raise the penalty while that helps. None means that a constant does as well."""
        bag, members = self._bag, self._members
        scored = members[: 1 + _ROWS_TO_SCORE // len(members[0].checked)]
        loss = bag.loss_for(scored)
        constant = np.inf if self._has_trend else loss([bag.start] * len(scored))
        best, lowest = PENALTIES[0] if self._has_trend else None, np.inf
        for penalty in PENALTIES:
            if not self._terms or not deadline.seconds_left:
                break
            current = loss([self.margins(member, penalty) for member in scored])
            if current >= lowest:
                break
            lowest = current
            if current < constant:
                best = penalty
        return best

    def margins(self, member: FoldModel, penalty: float | None) -> Floats:
        """Return the member's start under this penalty."""
        if penalty is None or not self._terms:
            return self._bag.start
        if (member, penalty) not in self._fits:
            self._fits[member, penalty] = self._fit(member, self._design(member), penalty)
        return self._fits[member, penalty][1]

    def apply(self, penalty: float | None) -> None:
        """Start the members from their fits under this penalty."""
        if penalty is not None and self._terms:
            for member in self._members:
                member.start = self.margins(member, penalty)
                self._coefficients[member] = self._fits[member, penalty][0]
        self._fits.clear()

    def trees(self, count: int | None = None) -> list[Tree]:
        """Return the mean start of the members, or of the first `count`: a round for each term."""
        if not self._coefficients:
            return []
        members = self._bag.members[:count]
        fits = [self._coefficients[each] for each in members if each in self._coefficients]
        offsets, *slopes = np.sum(fits, axis=0).T / len(members)
        return [
            term.as_tree(slope, offset / len(slopes), self._bag.row_hessian)
            for term, each in zip(self._terms, slopes, strict=True)
            for slope, offset in zip(each, offsets, strict=True)
        ]

    def _design(self, member: FoldModel) -> Doubles:
        """Return [1 + terms, rows], with ones first for the offset."""
        shared, columns = self._shared_heights, member.columns
        heights = (shared[t] if t in shared else t.heights(columns[t.column]) for t in self._terms)
        return np.stack([np.ones(member.targets.n_rows), *heights])

    def _fit(self, member: FoldModel, design: Doubles, penalty: float) -> tuple[Doubles, Floats]:
        """Return the [outputs, 1 + terms] coefficients, and the margins that they give."""
        objective, start = self._bag.objective, self._bag.start
        is_linked = objective.link_function is not IDENTITY or len(start) > 1
        restraint = penalty * self._bag.row_hessian * np.eye(len(design))
        if self._has_trend:  # whose slope matters most where there are no rows to make up for it
            restraint[1, 1] *= _TREND_RESTRAINT
        coefficients, margins = np.zeros((len(start), len(design))), start
        gradients, hessians = np.empty_like(start), np.empty_like(start)
        for _ in range(1 if objective.has_constant_hessian else _NEWTON_STEPS):
            objective.gradients(margins, member.targets, 0, gradients, hessians, 1)
            curvatures = np.stack([(design * h) @ design.T for h in hessians]) + restraint
            slopes = gradients @ design.T + coefficients @ restraint
            step = np.linalg.solve(curvatures, slopes[..., None])[..., 0]
            if is_linked:
                step /= max(np.abs(step @ design).max() / _LONGEST_STEP, 1)
            # Rounding hides the last bits, in which linear algebra libraries differ.
            coefficients = (coefficients - step).astype(np.float32).astype(np.float64)
            margins = start + (coefficients @ design).astype(np.float32)
            if np.abs(step).max() <= _CONVERGED * np.abs(coefficients).max():
                break
        return coefficients, margins


# ---- The terms of a linear model, in forms that a tree can hold exactly --------------------------


_STEPS = 64
_TREND_STEPS, _WIDENING = 256, 1.015  # which reach 11 times the length of the history ahead
_SLIVER = 1e-6  # of a row, as the cover of a step that no row has reached
_TAIL = 0.005  # the share of rows at each end that share the outermost step


class Term(Protocol):
    column: int

    def heights(self, values: Floats) -> Doubles:
        """Return the term for each of its column's values. The mean is 0."""
        ...

    def as_tree(self, slope: float, offset: float, row_hessian: float) -> Tree:
        """Return the tree that adds `offset + slope * height`."""
        ...


class Staircase:
    """A numeric column, standardised and rounded to equal steps. Missing stands at the mean."""

    def __init__(self, column: int, values: Floats) -> None:
        self.column = column
        present = np.sort(values[~np.isnan(values)])
        tail = int(_TAIL * len(present))
        present = present.clip(present[tail], present[-1 - tail]).astype(np.float64)
        grid = np.linspace(present[0], present[-1], _STEPS, endpoint=False)
        starts = np.unique(np.searchsorted(present, grid))
        self._counts = np.diff(starts, append=len(present))
        self._thresholds = present[starts[1:]].astype(np.float32)
        means = np.add.reduceat(present, starts) / self._counts
        self._heights = (means - present.mean()) / (present.std() or 1)
        self._missing = int(np.abs(self._heights).argmin())

    def heights(self, values: Floats) -> Doubles:
        steps = np.searchsorted(self._thresholds, values, side="right")
        return self._heights[np.where(np.isnan(values), self._missing, steps)]

    def as_tree(self, slope: float, offset: float, row_hessian: float) -> Tree:
        values, covers = offset + slope * self._heights, row_hessian * self._counts
        tree, boundaries = _balanced_tree(self.column, values, covers)
        is_split = tree.nodes["left"] != NO_CHILD
        tree.nodes["threshold"][is_split] = self._thresholds[boundaries - 1]
        tree.nodes["default_left"][is_split] = self._missing < boundaries
        return tree


class Trend(Staircase):
    """A line in the time, in fine steps that go on, ever wider, long after the last row."""

    def __init__(self, column: int, values: Floats) -> None:
        self.column = column
        first, last = float(values.min()), float(values.max())
        widths = (last - first) / _TREND_STEPS * _WIDENING ** np.arange(_TREND_STEPS)
        edges = np.append(np.linspace(first, last, _TREND_STEPS + 1), last + widths.cumsum())
        edges = np.unique(edges.astype(np.float32))
        self._thresholds = edges[1:-1]
        steps = np.searchsorted(self._thresholds, values, side="right")
        self._counts = np.bincount(steps, minlength=len(edges) - 1).clip(_SLIVER)
        middles = np.convolve(edges, [0.5, 0.5], "valid")
        self._heights = (middles - middles[steps].mean()) / (middles[steps].std() or 1)
        self._missing = int(np.abs(self._heights).argmin())


class Indicator:
    """Whether a categorical column has one of its values."""

    def __init__(self, column: int, values: Floats, code: int) -> None:
        self.column, self._code = column, code
        self._counts = np.bincount(values == code, minlength=2)
        self._share = self._counts[1] / len(values)

    def heights(self, values: Floats) -> Doubles:
        return (values == self._code) - self._share

    def as_tree(self, slope: float, offset: float, row_hessian: float) -> Tree:
        values = offset + slope * (np.arange(2) - self._share)
        tree, _ = _balanced_tree(self.column, values, row_hessian * self._counts)
        tree.nodes["category_count"][0] = tree.nodes["default_left"][0] = 1
        return tree._replace(categories=np.array([self._code], np.int32))


def terms_of(column: int, values: Floats, is_categorical: bool) -> list[Term]:
    present = values[~np.isnan(values)]
    if not len(present) or present.min() == present.max():
        return []
    if is_categorical:
        return [Indicator(column, values, int(code)) for code in np.unique(present)]
    return [Staircase(column, values)]


def _balanced_tree(column: int, values: Doubles, covers: np.ndarray) -> tuple[Tree, np.ndarray]:
    """Return a tree with these leaves in order, and for each split its first leaf on the right.

    The caller fills in the splits' conditions.
    """
    spans = [(0, len(values))]
    for first, end in spans:  # breadth first: the list grows as it is read
        if end - first > 1:
            spans += (first, (first + end) // 2), ((first + end) // 2, end)
    low, high = np.array(spans).T
    weight_before, sum_before = (np.append(0, each).cumsum() for each in (covers, covers * values))
    node_covers = weight_before[high] - weight_before[low]
    means = (sum_before[high] - sum_before[low]) / node_covers
    is_split, left, nodes = high - low > 1, np.arange(1, len(spans), 2), np.zeros(len(spans), NODE)
    nodes["left"] = nodes["right"] = NO_CHILD
    nodes["left"][is_split], nodes["right"][is_split] = left, left + 1
    nodes["feature"][is_split], nodes["cover"] = column, node_covers
    pull = node_covers[left] * node_covers[left + 1] / node_covers[is_split]
    nodes["gain"][is_split] = pull * (means[left] - means[left + 1]) ** 2
    weights = means.astype(np.float32)[:, None]
    leaves = np.where(is_split[:, None], np.float32(0), weights)
    return Tree(nodes, leaves, weights, np.empty(0, np.int32)), high[left]
