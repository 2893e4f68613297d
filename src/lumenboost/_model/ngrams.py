"""Free text as sets of word and character n-grams, each known by a 32-bit hash.

Text is first brought to Unicode's NFKC form and case-folded. A *word* is then a run of letters,
marks and digits. Any other sign is a word by itself, and so is each character of a script that is
written without spaces.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.tables.categories import text_of
from lumenboost._data.tables.columns import Levels
from lumenboost._data.tables.features import starts_from_counts
from lumenboost._types import Longs

Unit: TypeAlias = Literal["words", "characters"]
Keys: TypeAlias = NDArray[np.uint32]
_Hashes: TypeAlias = NDArray[np.uint64]

# These decide the keys, and so are part of the file format.
LENGTHS: dict[Unit, range] = {"words": range(1, 3), "characters": range(2, 5)}
BASE, MIXER = np.uint64(0x100000001B3), np.uint64(0x9E3779B97F4A7C15)
# Thai and Lao, Myanmar, Khmer, kana, and Chinese characters.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
)

_SPACE, _SIGN, _LETTER = range(3)
_CHARACTERS_AT_ONCE = 1 << 20


class Ngrams(NamedTuple):
    """Text i has the distinct keys from `starts[i]` to `starts[i + 1]`, in ascending order."""

    starts: Longs
    keys: Keys


class Texts:
    """A column of text. Each distinct text is read once, however many rows hold it."""

    def __init__(self, column: Levels) -> None:
        self.is_present = column.codes >= 0
        used, self.codes = np.unique(column.codes[self.is_present], return_inverse=True)
        self._levels = column.levels[used].tolist()
        self._ngrams: dict[Unit, Ngrams] = {}

    @cached_property
    def distinct(self) -> list[str]:
        folded = (unicodedata.normalize("NFKC", text_of(each)).casefold() for each in self._levels)
        return [" ".join(text.split()) for text in folded]

    @cached_property
    def lengths(self) -> Longs:
        return np.array([len(text) for text in self.distinct], np.int64)

    def ngrams(self, unit: Unit) -> Ngrams:
        if unit not in self._ngrams:
            parts = [_ngrams_of(self.distinct[run], unit) for run in self._runs()]
            counts, keys = map(np.concatenate, zip(*parts, strict=True))
            self._ngrams[unit] = Ngrams(starts_from_counts(counts), keys)
        return self._ngrams[unit]

    def by_row(self, by_text: np.ndarray) -> NDArray[np.float32]:
        """Give each row its text's number, or NaN if it has no text."""
        values = np.full(len(self.is_present), np.nan, np.float32)
        values[self.is_present] = by_text[self.codes]
        return values

    def _runs(self) -> Iterator[slice]:
        ends = np.flatnonzero(np.diff(self.lengths.cumsum() // _CHARACTERS_AT_ONCE)) + 1
        return (slice(*each) for each in pairwise([0, *ends.tolist(), len(self.lengths)]))


def is_prose(texts: Sequence[str]) -> bool:
    """Tell whether most of these distinct texts have several words."""
    sample = texts[:: 1 + len(texts) // 200]
    return sum(" " in text or bool(UNSPACED.search(text)) for text in sample) > len(sample) / 2


def _ngrams_of(texts: Sequence[str], unit: Unit) -> tuple[Longs, Keys]:
    """Return how many distinct n-grams each text has, and their keys."""
    joined = "".join(f" {text} " for text in texts)  # the spaces mark where a word starts and ends
    symbols = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.uint64)
    owners = np.repeat(np.arange(len(texts), dtype=np.uint64), [len(text) + 2 for text in texts])
    if unit == "words":
        firsts, symbols = _words(symbols)
        owners = owners[firsts]
    found, hashes = [], np.zeros(len(symbols) + 1, np.uint64)
    for length in range(1, LENGTHS[unit].stop):
        hashes = (hashes[:-1] + symbols[length - 1 :]) * MIXER
        if length in LENGTHS[unit]:
            own = owners[: len(hashes)]
            found.append((own << 32 | hashes >> 32)[own == owners[length - 1 :]])
    entries = np.sort(np.concatenate(found))
    entries = entries[np.diff(entries, prepend=entries[:1] + 1) != 0]
    counts = np.bincount((entries >> 32).astype(np.int64), minlength=len(texts))
    return counts, entries.astype(np.uint32)


def _words(characters: _Hashes) -> tuple[Longs, _Hashes]:
    """Return where each word starts, and its hash: a polynomial in its characters."""
    codes = characters.astype(np.int64)
    kind_by_code = np.bincount(codes)
    for code in np.flatnonzero(kind_by_code).tolist():
        kind_by_code[code] = _kind_of(chr(code))
    kinds = kind_by_code[codes]
    goes_on = (kinds == _LETTER) & (np.roll(kinds, 1) == _LETTER)
    firsts = np.flatnonzero(~goes_on)
    offsets = np.arange(len(codes)) - np.repeat(firsts, np.diff(firsts, append=len(codes)))
    powers = np.full(offsets.max(initial=0) + 1, BASE).cumprod()
    hashes = np.add.reduceat(characters * powers[offsets], firsts)
    is_word = kinds[firsts] != _SPACE
    return firsts[is_word], hashes[is_word]


def _kind_of(character: str) -> int:
    if character == " ":
        return _SPACE
    is_letter = unicodedata.category(character)[0] in "LMN" and not UNSPACED.match(character)
    return _LETTER if is_letter else _SIGN
