"""Numbers for free text: ridge regressions of the labels on its n-grams, fitted out of fold."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

from lumenboost._model.ngrams import Texts, Unit
from lumenboost._model.operations import Operation, TextScore, places_in
from lumenboost._types import Doubles, Flags, Floats
from lumenboost.auto._features import Derived, Original
from lumenboost.auto._folds import FEW_FOLDS
from lumenboost.auto._problem import Problem
from lumenboost.auto._recipe import Deadline

_MOST_NGRAMS = 30_000  # the commonest, of those that several texts share
_MOST_CHARACTERS = 5_000_000  # beyond these, only words are read
_PENALTIES = (0.5, 2.0, 8.0, 32.0)  # in rows
_MOST_STEPS, _TOLERANCE = 20, 0.02
_STANDARD_ERRORS = 3.5
_LEAST_SHARE_KEPT = 0.7


def text_scores(
    problem: Problem, column: Original, aims: Mapping[str, Doubles], deadline: Deadline
) -> list["TextFeature"]:
    """Return a score of the column's words, and one of its characters, for each aim they help."""
    texts: Texts = column.raw
    is_short = texts.lengths.sum() <= _MOST_CHARACTERS
    units: Sequence[Unit] = ("words", "characters") if is_short else ("words",)
    models = [NgramRidge(problem, texts, unit, list(aims.values()), deadline) for unit in units]
    return [
        TextFeature(f"{aim} by {model.unit} of {column.name}", column, model, output)
        for model in models
        if model.is_informative()
        for output, aim in enumerate(aims)
    ]


class NgramRidge:
    """Fits all aims at once, to any subsets of the rows, and remembers the fits' scores."""

    def __init__(
        self,
        problem: Problem,
        texts: Texts,
        unit: Unit,
        aims: Sequence[Doubles],
        deadline: Deadline,
    ) -> None:
        self.unit, self._texts, self._deadline = unit, texts, deadline
        self._aims, self._weights = np.column_stack(aims), problem.weights * texts.is_present
        self._all_rows = problem.all_rows
        blocks = self._blocks = problem.blocks
        # Fewer parts let folds share their fits.
        self._parts = blocks.parts % FEW_FOLDS
        self._scores: dict[bytes, Floats] = {}  # [aims, rows], by the rows fitted
        self._final: Doubles | None = None

        starts, keys = texts.ngrams(unit)
        found, counts = np.unique(keys, return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min((counts > 1).sum(), _MOST_NGRAMS)])
        self.keys = found[kept]
        if len(kept):
            rarity = np.log((len(starts)) / counts[kept]) + 1
            self._scales = rarity / np.sqrt(np.average(rarity**2, weights=counts[kept]))
            lengths, places = np.diff(starts), places_in(self.keys, keys)
            values = np.append(self._scales, 0)[places] / np.repeat(np.sqrt(lengths), lengths)
            self._design = csr_array((values, places, starts), (len(lengths), len(kept) + 1))[
                :, :-1
            ]
            self._penalty = self._choose_penalty()

    def _choose_penalty(self) -> float:
        held = (
            self._parts == 0
            if not self._blocks.is_ordered
            else self._blocks.periods >= np.quantile(self._blocks.periods, 0.8)
        )
        fits = self._solve([~held] * len(_PENALTIES), _PENALTIES)
        errors = []
        for fit in fits:
            scores = np.nan_to_num(self._score(fit)).T[held]
            deviations = self._aims[held] - self._aims[held].mean(axis=0)
            errors.append((self._weights[held] @ (deviations - scores) ** 2).sum())
        return _PENALTIES[int(np.argmin(errors))]

    def is_informative(self) -> bool:
        """Tell whether the scores go with the labels of texts that they were not fitted to.

        Only texts seen once count: what repeats is known well enough as a category.
        """
        if not len(self.keys):
            return False
        scores = np.nan_to_num(self.scores(self._all_rows)).T
        weights = self._weights * (self._texts.by_row(np.bincount(self._texts.codes)) == 1)
        deviations = self._aims - np.average(self._aims, axis=0, weights=weights)
        products = weights * ((scores - np.average(scores, 0, weights)) * deviations).sum(axis=1)
        return bool(products.sum() > _STANDARD_ERRORS * np.sqrt(np.square(products).sum()) > 0)

    def scores(self, training: Flags) -> Floats:
        """Return [aims, rows], each from a fit to the training rows that its block may know."""
        blocks, parts = self._blocks, self._parts
        if not blocks.is_ordered:
            in_whole_parts = ~np.isin(parts, parts[~training])
            if in_whole_parts.sum() >= _LEAST_SHARE_KEPT * training.sum():
                training = in_whole_parts
        cells = blocks.periods * FEW_FOLDS + parts
        readers = [cells == cell for cell in np.unique(cells)]
        known = []
        for rows in readers:
            first = rows.argmax()
            visible = (
                training & (blocks.periods < blocks.periods[first])
                if blocks.is_ordered
                else training
            )
            known.append(visible & (parts != parts[first]) if blocks.shape[1] > 1 else visible)
        names = [np.packbits(rows).tobytes() for rows in known]
        new = {
            name: rows for name, rows in zip(names, known, strict=True) if name not in self._scores
        }
        if new:
            fits = self._solve(list(new.values()), [self._penalty] * len(new))
            self._scores |= zip(new, map(self._score, fits), strict=True)
        scores = np.empty(self._aims.T.shape, np.float32)
        for name, rows in zip(names, readers, strict=True):
            scores[:, rows] = self._scores[name][:, rows]
        return scores

    def weights(self) -> Doubles:
        """Return the [n-grams, aims] weights from all rows."""
        if self._final is None:
            self._final = self._solve([self._all_rows], [self._penalty])[0]
        return self._final * self._scales[:, None]

    def _score(self, coefficients: Doubles) -> Floats:
        return np.stack([self._texts.by_row(each) for each in (self._design @ coefficients).T])

    def _solve(self, subsets: Sequence[Flags], penalties: Sequence[float]) -> list[Doubles]:
        """Return [n-grams, aims] coefficients for each subset, by conjugate gradients."""
        design, texts, n_aims = self._design, self._texts, self._aims.shape[1]
        masses, pulls = [], []
        for rows in subsets:
            weights = (self._weights * rows)[texts.is_present].astype(np.float64)
            for aim in self._aims[texts.is_present].T:
                excess = weights * (aim - (weights * aim).sum() / (weights.sum() or 1))
                masses.append(np.bincount(texts.codes, weights, design.shape[0]))
                pulls.append(np.bincount(texts.codes, excess, design.shape[0]))
        mass, penalty = np.column_stack(masses), np.repeat(penalties, n_aims)
        diagonal = design.power(2).T @ mass + penalty
        residual = design.T @ np.column_stack(pulls)
        solution, direction = np.zeros_like(residual), residual / diagonal
        size = first_size = (residual * direction).sum(axis=0)
        for _ in range(_MOST_STEPS):
            # Each stops by itself, so that a fit is the same whichever others are made with it.
            is_active = size > _TOLERANCE**2 * first_size
            bent = design.T @ (mass * (design @ direction)) + penalty * direction
            step = np.divide(size, (direction * bent).sum(axis=0), out=0 * size, where=is_active)
            solution += step * direction
            residual -= step * bent
            if not is_active.any() or not self._deadline.seconds_left:
                break
            scaled, before = residual / diagonal, size
            size = (residual * scaled).sum(axis=0)
            direction = scaled + np.divide(size, before, out=0 * size, where=is_active) * direction
        return np.split(solution, len(subsets), axis=1)


class TextFeature(Derived):
    is_fixed = False

    def __init__(self, name: str, column: Original, model: NgramRidge, output: int) -> None:
        self.name, self.inputs, self._model, self._output = name, (column,), model, output

    def values(self, training: Flags) -> Floats:
        return self._model.scores(training)[self._output]

    def operation(self) -> Operation:
        weights = self._model.weights()[:, self._output].astype(np.float32)
        return TextScore(self._model.unit, self._model.keys, weights)
