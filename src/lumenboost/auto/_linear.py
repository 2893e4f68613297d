"""A ridge model for the trees to start from: straight lines cost trees many noisy splits."""

import numpy as np

from lumenboost._model.tree import Tree
from lumenboost._objectives.links import IDENTITY
from lumenboost._types import Doubles, Floats
from lumenboost.auto._committee import Committee, Member
from lumenboost.auto._deadline import Deadline
from lumenboost.auto._terms import terms_of

_PENALTIES = (20.0, 200.0, 2000.0)  # in rows
_NEWTON_STEPS = 8
_CONVERGED = 0.05
_LONGEST_STEP = 4.0  # in log-odds or logarithms, where a full Newton step can overshoot far
# Beyond these sizes the start would cost much and give little.
_MOST_CELLS, _MOST_PRODUCTS, _MOST_TERMS = 5e6, 5e8, 300


class Ridge:
    """Fits each member of a committee to its own rows. Constrained columns are left to trees."""

    def __init__(self, committee: Committee) -> None:
        self._committee, table = committee, committee.table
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
        committee, members = self._committee, self._committee.members
        loss = committee.judge(members)
        constant, best, lowest = loss([committee.start] * len(members)), None, np.inf
        designs = [self._design(member) for member in members]
        for penalty in _PENALTIES:
            if not self._terms or not deadline.seconds_left:
                break
            fits = [self._fit(m, d, penalty) for m, d in zip(members, designs, strict=True)]
            current = loss([margins for _, margins in fits])
            if current >= lowest:
                break
            lowest = current
            if current < constant:
                best = penalty
                self._adopt(fits)
        return best

    def apply(self, penalty: float | None) -> None:
        """Start the members from fits with a penalty that was chosen elsewhere."""
        if penalty is not None and self._terms:
            self._adopt([self._fit(m, self._design(m), penalty) for m in self._committee.members])

    def withdraw(self) -> None:
        """Start the members from a constant after all."""
        self._coefficients = []
        for member in self._committee.members:
            member.start = self._committee.start

    def trees(self) -> list[Tree]:
        """Return the members' mean start: a round for each term, and in it a tree per output."""
        if not self._coefficients:
            return []
        offsets, *slopes = np.mean(self._coefficients, axis=0).T
        return [
            term.as_tree(slope, offset / len(slopes), self._committee.row_hessian)
            for term, each in zip(self._terms, slopes, strict=True)
            for slope, offset in zip(each, offsets, strict=True)
        ]

    def _adopt(self, fits: list[tuple[Doubles, Floats]]) -> None:
        self._coefficients = [coefficients for coefficients, _ in fits]
        for member, (_, margins) in zip(self._committee.members, fits, strict=True):
            member.start = margins

    def _design(self, member: Member) -> Doubles:
        """Return [1 + terms, rows], with ones first for the offset."""
        heights = (term.heights(member.columns[term.column]) for term in self._terms)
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
