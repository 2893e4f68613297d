"""Gives each category one spelling, whatever its case, padding or accents' encoding."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from lumenboost.cli._console import listed, note
from lumenboost.cli._tables.table import Table
from lumenboost.cli._tables.text import category_key, tidy


class Speller:
    def __init__(self, table: Table, known: Sequence[str] | None) -> None:
        self._table = table
        self._known = None if known is None else set(known)
        self._by_key = {self._key(spelling): spelling for spelling in known or ()}

    def respell(self, text: pl.Series) -> pl.Series:
        """Spell `text` as the model does; with no model yet, as the column itself mostly does."""
        if self._known is None:
            return self._learn(text)
        # A model trained in Python may have both "a" and "A": an exact match comes first.
        others = [cell for cell in text.drop_nulls().unique() if cell not in self._known]
        return text.replace({cell: self._by_key.get(self._key(cell), cell) for cell in others})

    def _learn(self, text: pl.Series) -> pl.Series:
        counts = text.drop_nulls().rename("cell").value_counts()
        variants = defaultdict(list)
        for cell in counts.sort("count", "cell", descending=[True, False])["cell"]:
            variants[self._key(cell)].append(cell)
        spellings = {key: category_key(variants[key][0], True) for key in sorted(variants)}
        self._note_merges(text.name, list(variants.values()))
        mapping = {cell: spellings[key] for key, cells in variants.items() for cell in cells}
        # Ordered by key, the codes and so the trees do not depend on the spelling.
        codes = pl.Enum(list(spellings.values()))
        return text.replace_strict(mapping, return_dtype=pl.String).cast(codes)

    def _key(self, text: str) -> str:
        return category_key(text, self._table.options.case_sensitive)

    def _note_merges(self, column: str, groups: list[list[str]]) -> None:
        for cells in groups:
            if len(cells) > 1 and len({category_key(cell, True) for cell in cells}) > 1:
                note(
                    f"{self._table.name}: in column {column!r}, spellings such as "
                    f"{listed(map(tidy, cells))} are one category. --case-sensitive parts them."
                )
                return
