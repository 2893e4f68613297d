"""Warns of class labels that look like spellings of one another. Only the user can merge them."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import chain, combinations

from lumenboost.cli._console import counted, warning
from lumenboost.cli._tables.cells import name_key
from lumenboost.cli._tables.columns import TRUTH

_Pairs = Iterator[tuple[str, str]]

# A typo is at least this many times rarer than the label that was meant.
_RARITY = 20
_ROMAN = re.compile("[ivx]+[abc]?")  # as in the stages II and IIIa
_WORDS = re.compile(r"[A-Z]?[a-z]+|[^\W\d_]+|\S")


def warn_of_spellings(target: str, counts: Mapping[str, int]) -> None:
    if groups := find_spellings(counts):
        shown = "; ".join(
            " and ".join(f"{label!r} ({counted(counts[label], 'row')})" for label in group)
            for group in groups
        )
        warning(
            f"Some classes of {target!r} look like spellings of one another: {shown}. "
            "They are learned as different classes. If they mean the same, correct the file."
        )


def find_spellings(counts: Mapping[str, int]) -> list[list[str]]:
    """Return the groups of labels that seem to mean the same, with the commonest first."""
    labels = sorted(counts, key=lambda label: -counts[label])
    keys = {label: _key(label) for label in labels}
    leaders = {label: label for label in labels}
    pairs = chain(_restyled(keys), _truths(keys), _initials(keys), _typos(keys, counts))
    for first, second in pairs:
        old, new = leaders[second], leaders[first]
        leaders = {label: new if leader == old else leader for label, leader in leaders.items()}
    groups: dict[str, list[str]] = {}
    for label, leader in leaders.items():
        groups.setdefault(leader, []).append(label)
    return [group for group in groups.values() if len(group) > 1]


def _key(label: str) -> str:
    """Drop case, spacing, the accents of Latin letters, and a closing full stop."""
    bare = re.sub("(?<=[a-zA-Z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", label))
    return name_key(bare).removesuffix(".")


def _restyled(keys: Mapping[str, str]) -> _Pairs:
    """Such as "not sure" and "Not_Sure". In a short code such as Aa, the style is the meaning."""
    firsts: dict[str, str] = {}
    for label, key in keys.items():
        if (_is_word(key) or len(key) > 3) and firsts.setdefault(key, label) != label:
            yield firsts[key], label


def _truths(keys: Mapping[str, str]) -> _Pairs:
    """Such as Yes, Y, true and 1. Among other classes, N and F are only letters."""
    truths = {label: TRUTH[key] for label, key in keys.items() if key in TRUTH}
    if 2 * len(truths) > len(keys):
        for pair in combinations(truths, 2):
            is_plain = len(truths) == len(keys) or any(len(keys[label]) > 1 for label in pair)
            if is_plain and truths[pair[0]] == truths[pair[1]]:
                yield pair


def _initials(keys: Mapping[str, str]) -> _Pairs:
    """Such as Male and M, unless the letters are a scale of their own, as in A, B and Absent."""
    letters = [label for label, key in keys.items() if len(key) == 1 and key.isascii()]
    words = [label for label, key in keys.items() if _is_word(key)]
    pairs = []
    for letter in letters:
        meanings = [word for word in words if keys[word][0] == keys[letter]]
        if len({keys[word] for word in meanings}) == 1:
            pairs.append((meanings[0], letter))
    if 2 * len(pairs) > len(letters):
        yield from pairs


def _typos(keys: Mapping[str, str], counts: Mapping[str, int]) -> _Pairs:
    """Such as a few of "aproved". A label that is near several others is one of a series."""
    # A slip leaves the first letter, and the digits, as they were.
    alike: dict[tuple[str, ...], list[str]] = {}
    for label, key in keys.items():
        alike.setdefault((key[:1], *re.findall(r"\d+", key)), []).append(label)
    for labels in alike.values():
        for rare in labels:
            if _RARITY * counts[rare] <= counts[labels[0]]:
                near = [label for label in labels if _is_one_slip_from(keys[rare], keys[label])]
                is_rare = len(near) == 1 and _RARITY * counts[rare] <= counts[near[0]]
                if is_rare and _differ_in_a_word(near[0], rare):
                    yield near[0], rare


def _is_one_slip_from(first: str, second: str) -> bool:
    """Tell whether one letter was added, dropped, changed, or swapped with the next."""
    if abs(len(first) - len(second)) > 1:
        return False
    while first and first[0] == second[:1]:
        first, second = first[1:], second[1:]
    while first and first[-1] == second[-1:]:
        first, second = first[:-1], second[:-1]
    is_slip = max(len(first), len(second)) == 1 or (len(first) == 2 and first == second[::-1])
    return is_slip and (first + second).isalpha()


def _differ_in_a_word(common: str, rare: str) -> bool:
    """Unlike "type A" and "type B", which differ in a code, or "cat" and "cot"."""
    meant, written = (set(map(_key, _WORDS.findall(label))) for label in (common, rare))
    changed = meant - written
    return any(_is_word(word) and (len(word) > 3 or word in TRUTH) for word in changed)


def _is_word(key: str) -> bool:
    """Unlike the codes AB, AAA, Baa and XIV."""
    return key.isalpha() and len(set(key)) > 2 and not _ROMAN.fullmatch(key)
