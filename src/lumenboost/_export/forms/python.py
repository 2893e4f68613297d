"""A program as a Python module: the prelude, the model's tables, and `predict`."""

from importlib.resources import files
from typing import Any

from lumenboost._export.forms.arrays import TreeArrays, tree_arrays, wrapped
from lumenboost._export.program import SPELLINGS, Program, Step, codes_of
from lumenboost._model import ngrams
from lumenboost._model.operations import TextScore

_TEXT_SECTION = "\n\n# ---- Free text"


def write(program: Program) -> bytes:
    prelude = files(__package__).joinpath("python_prelude.py").read_text("utf-8")
    trees, tables = tree_arrays(program), _tables(program)
    lines = [
        prelude if program.details("text") else prelude.partition(_TEXT_SECTION)[0],
        "",
        f"COLUMNS = ({wrapped(ascii(column.name) for column in program.columns)})",
        f"OUTPUTS = ({wrapped(ascii(output.name) for output in program.outputs)})",
        "\n",
        "def predict(row: Mapping[str, Any]) -> Any:",
        "    if not isinstance(row, Mapping) or (row and _KNOWN.isdisjoint(row)):",
        '        raise ValueError(f"Expected a dict with keys like {COLUMNS[0]!r}, not {row!r}.")',
        *(f"    v{i} = {_spelt(i, step, trees)}" for i, step in enumerate(program.steps)),
        f"    return {_answer(program)}",
        "\n",
        "_KNOWN = frozenset(COLUMNS)",
        *(f"_TABLE_{index} = {table}" for index, table in tables.items()),
        f"_ROOTS = [{wrapped(trees.roots)}]",
        f"_TREES = [{wrapped(trees.slots, 16)}], array('f', [{wrapped(trees.numbers)}]), [",
        f"{wrapped(trees.children, 12)}], {_dict(trees.run_ends)}, {_dict(trees.terms)}",
    ]
    return ("\n".join(lines) + "\n").encode()


def _tables(program: Program) -> dict[int, str]:
    tables = {
        index: _dict({text: float(code) for text, code in codes_of(categories).items()})
        for index, categories in program.details("code").items()
    }
    for index, score in program.details("text").items():
        if isinstance(score, TextScore):
            tables[index] = _dict(
                dict(zip(score.keys.tolist(), score.weights.tolist(), strict=True))
            )
    return tables


def _dict(entries: dict[Any, Any]) -> str:
    return "{" + wrapped((f"{key!a}: {value}" for key, value in entries.items()), 3) + "}"


def _spelt(index: int, step: Step, trees: TreeArrays) -> str:
    inputs, detail = [f"v{each}" for each in step.inputs], step.detail
    match step.operation:
        case "constant":
            return repr(detail)
        case "column":
            return f"_read(row, {detail.name!a}, {detail.kind!r}, {detail.origin})"
        case "code":
            return f"_TABLE_{index}.get({inputs[0]}, nan)"
        case "features":
            return f"_slots({', '.join(inputs)})"
        case "trees":
            first, stop = trees.spans[index]
            return f"_add_trees({', '.join(inputs)}, _ROOTS[{first}:{stop}], _TREES)"
        case "text" if isinstance(detail, TextScore):
            words = f", {ngrams.UNSPACED.pattern!a}, {ngrams.BASE}" * (detail.unit == "words")
            lengths = ngrams.LENGTHS[detail.unit]
            return f"_text_score({inputs[0]}, {lengths}, _TABLE_{index}, {ngrams.MIXER}{words})"
        case "text":
            return f"nan if {inputs[0]} is None else len(_folded({inputs[0]}))"
    return SPELLINGS[step.operation].python.format(*inputs)


def _answer(program: Program) -> str:
    values = [
        f"v{step}" if labels is None else f"{[*labels]!a}[int(v{step})]"
        for _, step, labels in program.outputs
    ]
    return values[0] if len(values) == 1 else f"[{', '.join(values)}]"
