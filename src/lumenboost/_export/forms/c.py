"""A program as C99. Its trees are tables, which compile far sooner than code would."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import accumulate
from typing import Any

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._export.forms.arrays import TreeArrays, tree_arrays, wrapped
from lumenboost._export.forms.checks import refuse_free_text, refuse_null_characters
from lumenboost._export.program import SPELLINGS, Program, codes_of

_MOST_FEATURES = 16_384  # each takes 8 bytes of the stack
_HEAD = """\
/* A model exported by lumenboost: C99, with libm. It allocates nothing, and threads may share it.
 *
 *     int {name}_predict(const double *numbers, const char *const *texts, double *outputs);
 *
 * Column i of a row is numbers[i] (NAN if missing) or texts[i] (UTF-8; NULL if missing), as
 * {name}_kinds[i] says: 'n' for a number, and 't' for text or an ISO 8601 date. An array that no
 * column uses may be NULL. It writes {name}_n_outputs numbers, and returns 0; or i + 1, if column i
 * is no date. A label is written as its place in {name}_labels.
 */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Missing values are NaN, which -ffast-math assumes away."
#endif
"""
_SIGNATURE = "int {}_predict(const double *numbers, const char *const *texts, double *outputs)"


def write(program: Program, prefix: str = "lumenboost") -> bytes:
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII):
        raise XGBoostError(f"prefix must be a name in C, such as 'churn', not {prefix!r}.")
    refuse_free_text(program, "C")
    refuse_null_characters(program, "C")
    trees, lists = tree_arrays(program), program.details("code")
    kinds = {column.kind for column in program.details("column").values()}
    key_types = {type(categories[0]) for categories in lists.values()}
    sections = {
        "TEXT_CODES": str in key_types,
        "WHOLE_CODES": float in key_types,
        "TIMESTAMPS": "timestamp" in kinds,
        "TREES": trees.roots,
        "CATEGORY_SPLITS": trees.run_ends,
        "TERMS": trees.terms,
    }
    types, _, functions = (
        files(__package__).joinpath("c_prelude.c").read_text("utf-8").partition("/* TABLES */")
    )
    lines = [
        _HEAD.format(name=prefix),
        *(f"#define HAS_{name} {int(bool(is_used))}" for name, is_used in sections.items()),
        "",
        *_descriptions(program, prefix),
        f"{_SIGNATURE.format(prefix)};\n",
        types,
        *_tree_tables(trees),
        *(line for index, listed in lists.items() for line in _category_tables(index, listed)),
        functions,
        f"{_SIGNATURE.format(prefix)}\n{{\n    (void)numbers, (void)texts;",
        *(f"    {line}" for line in _statements(program, trees)),
        "    return 0;\n}\n",
    ]
    return "\n".join(lines).encode()


def _descriptions(program: Program, prefix: str) -> Iterator[str]:
    labels = [str(label) for output in program.outputs for label in output.labels or ()]
    names = {
        "columns": [column.name for column in program.columns],
        "outputs": [output.name for output in program.outputs],
        **({"labels": labels} if labels else {}),
    }
    for title, texts in names.items():
        yield f"const int {prefix}_n_{title} = {len(texts)};"
        yield f"const char *const {prefix}_{title}[] = {{{wrapped(map(_text, texts), 4)}}};"
    kinds = ("'t'" if each.kind in ("text", "timestamp") else "'n'" for each in program.columns)
    yield f"const char {prefix}_kinds[] = {{{wrapped(kinds, 16)}}};"


def _tree_tables(trees: TreeArrays) -> Iterator[str]:
    def firsts(lists: Mapping[int, Sequence[Any]]) -> Iterable[int]:
        return accumulate((len(lists.get(i, ())) for i in range(len(trees.slots))), initial=0)

    if trees.roots:
        fields = zip(map(_float, trees.numbers), trees.slots, trees.children, strict=True)
        yield _table("node", "nodes", (f"{{{a},{b},{c}}}" for a, b, c in fields), 4)
        yield _table("uint32_t", "roots", trees.roots)
        yield _table("uint32_t", "depths", trees.depths, 24)
    if trees.run_ends:
        ends = (_float(end) for _, own in sorted(trees.run_ends.items()) for end in own)
        yield _table("float", "run_ends", ends)
        yield _table("uint32_t", "first_ends", firsts(trees.run_ends))
    if trees.terms:
        terms = (term for _, own in sorted(trees.terms.items()) for term in own)
        texts = (f"{{{slot},{_float(centre)},{_float(slope)}}}" for slot, centre, slope in terms)
        yield _table("term", "terms", texts, 3)
        yield _table("uint32_t", "first_terms", firsts(trees.terms))


def _category_tables(index: int, categories: Sequence[Any]) -> Iterator[str]:
    """The order of code points is that of their UTF-8 bytes, which `strcmp` goes by."""
    keys, codes = zip(*sorted(codes_of(categories).items()), strict=True)
    kind, spell = ("char *const", _text) if isinstance(categories[0], str) else ("double", repr)
    yield _table(kind, f"keys_{index}", map(spell, keys), 4)
    yield _table("uint32_t", f"codes_{index}", codes)


def _table(kind: str, name: str, items: Iterable[object], per_line: int = 12) -> str:
    return f"static const {kind} {name}[] = {{{wrapped(items, per_line)}}};"


def _statements(program: Program, trees: TreeArrays) -> Iterator[str]:
    places = {column.name: index for index, column in enumerate(program.columns)}
    for index, (operation, numbers, detail) in enumerate(program.steps):
        name, inputs = f"v{index}", [f"v{each}" for each in numbers]
        match operation:
            case "column" if detail.kind == "text":
                yield f"const char *const {name} = texts[{places[detail.name]}];"
                continue
            case "column" if detail.kind == "timestamp":
                at = places[detail.name]
                yield f"double {name};"
                reading = f"read_timestamp(texts[{at}], {detail.origin}.0, &{name})"
                yield f"if (!{reading}) return {at + 1};"
                continue
            case "features":
                if len(inputs) > _MOST_FEATURES:
                    raise XGBoostError(
                        f"The model reads {len(inputs):,} features, and C's stack is given room "
                        f"for {_MOST_FEATURES:,}."
                    )
                yield f"float {name}[{2 * len(inputs) + 1}];"
                yield f"{name}[0] = NAN;"
                yield from (f"put({name}, {at}, {each});" for at, each in enumerate(inputs))
                continue
            case "column":
                value = f"numbers[{places[detail.name]}]"
            case "constant":
                value = _special(detail) or repr(detail)
            case "code":
                function = "code_of_text" if isinstance(detail[0], str) else "code_of_whole"
                value = (
                    f"{function}({inputs[0]}, keys_{index}, codes_{index}, {len(codes_of(detail))})"
                )
            case "trees":
                value = "add_trees({}, {}, {}, {})".format(*inputs, *trees.spans[index])
            case _:
                value = SPELLINGS[operation].c.format(*inputs)
        yield f"const double {name} = {value};"
    yield from (f"outputs[{i}] = v{output.step};" for i, output in enumerate(program.outputs))


def _special(number: float) -> str | None:
    if math.isfinite(number):
        return None
    return "NAN" if math.isnan(number) else "-INFINITY" if number < 0 else "INFINITY"


def _float(number: Any) -> str:
    return _special(number) or f"{np.float32(number)!s}f"


def _text(text: str) -> str:
    """Octal escapes leave no way to end the string, or to make a trigraph."""
    plain = re.sub(rb"[^\w .,:+-]", lambda byte: b"\\%03o" % byte[0][0], text.encode())
    return f'"{plain.decode()}"'
