"""A ridge model for the trees to start from: straight lines cost trees many noisy splits."""

import numpy as np

from lumenboost._model.tree import Tree
from lumenboost._objectives.links import IDENTITY
from lumenboost._types import Doubles, Floats
from lumenboost.auto._committee import Committee, Member
from lumenboost.auto._deadline import Deadline
from lumenboost.auto._recipe import linear_stride
from lumenboost.auto._terms import terms_of

_PENALTIES = (20.0, 200.0, 2000.0)  # in rows
_ROWS_TO_JUDGE = 2000
_NEWTON_STEPS = 8
_CONVERGED = 0.05
_LONGEST_STEP = 4.0  # in log-odds or logarithms, where a full Newton step can overshoot far
# Beyond these sizes the start would cost much and give little.
_MOST_CELLS, _MOST_PRODUCTS, _MOST_TERMS = 5e6, 5e8, 300


class Ridge:
    """Fits members of a committee to their own rows. Constrained columns are left to trees."""

    def __init__(self, committee: Committee) -> None:
        self._committee, table = committee, committee.table
        self._members = committee.members[:: linear_stride(table.targets.n_rows)]
        columns = committee.members[-1].columns
        directions = table.constraints().get("monotone_constraints") or [0] * len(columns)
        free = [i for i, direction in enumerate(directions) if not direction]
        self._terms = [
            term
            for index in (free if self._is_affordable(len(free)) else ())
            for term in terms_of(index, columns[index], table.is_categorical[index])
        ]
        if not self._is_affordable(len(self._terms)):
            self._terms = []
        self._shared_heights = {  # only the statistics differ from member to member
            term: term.heights(columns[term.column])
            for term in self._terms
            if table.is_original[term.column]
        }
        self._fits: dict[tuple[Member, float], tuple[Doubles, Floats]] = {}
        self._coefficients: list[Doubles] = []

    def _is_affordable(self, n_terms: int) -> bool:
        n_cells = n_terms * self._committee.start.size
        return (
            n_terms <= _MOST_TERMS
            and n_cells <= _MOST_CELLS
            and n_terms * n_cells <= _MOST_PRODUCTS
        )

    def choose_penalty(self, deadline: Deadline) -> float | None:
        """Raise the penalty while that helps. None means that a constant does as well."""
        committee, members = self._committee, self._members
        judges = members[: 1 + _ROWS_TO_JUDGE // len(members[0].checked)]
        loss = committee.judge(judges)
        constant, best, lowest = loss([committee.start] * len(judges)), None, np.inf
        for penalty in _PENALTIES:
            if not self._terms or not deadline.seconds_left:
                break
            current = loss([self.margins(member, penalty) for member in judges])
            if current >= lowest:
                break
            lowest = current
            if current < constant:
                best = penalty
        return best

    def margins(self, member: Member, penalty: float | None) -> Floats:
        """Return the member's start under this penalty."""
        if penalty is None or not self._terms:
            return self._committee.start
        if (member, penalty) not in self._fits:
            self._fits[member, penalty] = self._fit(member, self._design(member), penalty)
        return self._fits[member, penalty][1]

    def apply(self, penalty: float | None) -> None:
        """Start the members from their fits under this penalty."""
        if penalty is not None and self._terms:
            for member in self._members:
                member.start = self.margins(member, penalty)
                self._coefficients.append(self._fits[member, penalty][0])
        self._fits.clear()

    def trees(self) -> list[Tree]:
        """Return the members' mean start: a round for each term, and in it a tree per output."""
        if not self._coefficients:
            return []
        offsets, *slopes = np.sum(self._coefficients, axis=0).T / len(self._committee.members)
        return [
            term.as_tree(slope, offset / len(slopes), self._committee.row_hessian)
            for term, each in zip(self._terms, slopes, strict=True)
            for slope, offset in zip(each, offsets, strict=True)
        ]

    def _design(self, member: Member) -> Doubles:
        """Return [1 + terms, rows], with ones first for the offset."""
        shared, columns = self._shared_heights, member.columns
        heights = (shared[t] if t in shared else t.heights(columns[t.column]) for t in self._terms)
        return np.stack([np.ones(member.targets.n_rows), *heights])

    def _fit(self, member: Member, design: Doubles, penalty: float) -> tuple[Doubles, Floats]:
        """Return the [outputs, 1 + terms] coefficients, and the margins that they give."""
        objective, start = self._committee.objective, self._committee.start
        is_linked = objective.link_function is not IDENTITY or len(start) > 1
        restraint = penalty * self._committee.row_hessian * np.eye(len(design))
        coefficients, margins = np.zeros((len(start), len(design))), start
        gradients, hessians = np.empty_like(start), np.empty_like(start)
        for _ in range(1 if objective.name == "reg:squarederror" else _NEWTON_STEPS):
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
