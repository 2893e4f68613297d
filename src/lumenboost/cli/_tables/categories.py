"""Gives each category one spelling, whatever its case, padding or accents' encoding."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import polars as pl

from lumenboost.cli._console import listed, note
from lumenboost.cli._tables.table import Table
from lumenboost.cli._tables.text import category_key, tidy


def _unpadded(code: str) -> str:
    return re.sub("^0+(?=.)", "", code)


class Speller:
    def __init__(self, table: Table, known: Sequence[str] | None, are_codes: bool) -> None:
        self._table = table
        self._known = None if known is None else set(known)
        self._by_key = {self._key(spelling): spelling for spelling in known or ()}
        codes = [code for code in known or () if are_codes and code.isdecimal()]
        counts = Counter(map(_unpadded, codes))
        self._padded = {_unpadded(code): code for code in codes if counts[_unpadded(code)] == 1}
        self._has_noted_zeros = False

    def respell(self, text: pl.Series) -> pl.Series:
        """Spell `text` as the model does; with no model yet, as the column itself mostly does."""
        if self._known is None:
            return self._learn(text)
        # A model trained in Python may have both "a" and "A": an exact match comes first.
        others = [cell for cell in text.drop_nulls().unique() if cell not in self._known]
        return text.replace({cell: self._known_as(cell, text.name) for cell in others})

    def _known_as(self, cell: str, column: str) -> str:
        key = self._key(cell)
        if key in self._by_key or key not in self._padded:
            return self._by_key.get(key, cell)
        if not self._has_noted_zeros:
            self._has_noted_zeros = True
            note(
                f"{self._table.name}: column {column!r} has lost its leading zeros, so codes such "
                f"as {cell!r} are read as {self._padded[key]!r}."
            )
        return self._padded[key]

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
        return category_key(text, bool(self._table.options.case_sensitive))

    def _note_merges(self, column: str, groups: list[list[str]]) -> None:
        for cells in groups:
            if len(cells) > 1 and len({category_key(cell, True) for cell in cells}) > 1:
                note(
                    f"{self._table.name}: in column {column!r}, spellings such as "
                    f"{listed(map(tidy, cells))} are one category. --case-sensitive parts them."
                )
                return
