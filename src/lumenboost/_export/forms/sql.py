"""A program as one SELECT.

SQL has no variables, so a step that is used twice is a column of a *stage*: a named subquery, which
later stages read. Users' text appears only in quoted names and strings, and never in a comment.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lumenboost._errors import XGBoostError, did_you_mean
from lumenboost._export.forms.checks import refuse_free_text, refuse_null_characters
from lumenboost._export.forms.sql_dialects import DIALECTS, Dialect
from lumenboost._export.nodes import Nodes
from lumenboost._export.program import BEYOND_FLOAT32, SPELLINGS, Column, Output, Program, aliases

# Before 3.46, SQLite's parser has a stack of 100, and each nested CASE takes up to 7.
_MOST_NESTED_SPLITS, _MOST_NESTED_STEPS = 7, 4
_LOPSIDED = 8  # times as many leaves on one side as on the other
_MANY_THRESHOLDS = 1000
_TERMS_A_SUM = 8  # an expression may be only 1,000 deep, and DuckDB plans deep ones slowly


def write(
    program: Program,
    dialect: str = "sqlite",
    table: str | Sequence[str] = "data",
    keep: Sequence[str] = (),
) -> bytes:
    if dialect not in DIALECTS:
        advice = did_you_mean(str(dialect), DIALECTS)
        raise XGBoostError(
            f"dialect must be one of {', '.join(DIALECTS)}, not {dialect!r}.{advice}"
        )
    refuse_free_text(program, "SQL")
    parts = table.split(".") if isinstance(table, str) else [*table]
    refuse_null_characters(program, "SQL", [*parts, *keep])
    read = [column.name for column in program.details("column").values()]
    for names in dict.fromkeys([*read, *keep]), [*keep, *(each.name for each in program.outputs)]:
        _check_names(names, DIALECTS[dialect])
    return _Query(program, DIALECTS[dialect], keep).text(".".join(map(_name, parts))).encode()


def _check_names(names: Iterable[str], dialect: Dialect) -> None:
    seen: dict[Any, str] = {}
    for name in names:
        if (key := dialect.name_key(name)) in seen:
            raise XGBoostError(
                f"{dialect.title} cannot tell the column {name!r} from {seen[key]!r}. Rename one."
            )
        seen[key] = name


def _name(name: str) -> str:
    if not isinstance(name, str) or not name:
        raise XGBoostError(f"SQL cannot have a table or a column named {name!r}.")
    return '"' + name.replace('"', '""') + '"'


class _Expression(NamedTuple):
    text: str
    reads: frozenset[str] = frozenset()  # columns of earlier stages
    nesting: int = 0


class _Query:
    def __init__(self, program: Program, dialect: Dialect, keep: Sequence[str]) -> None:
        self._dialect = dialect
        self._stages: list[dict[str, _Expression]] = [{}]
        self._stage_of: dict[str, int] = {}
        self._selected = {
            name: self._as_column(f"k{index}", _Expression(f"t.{_name(name)}"))
            for index, name in enumerate(keep)
        }
        steps, uses = program.steps, Counter(output.step for output in program.outputs)
        for operation, inputs, _ in steps:
            is_repeated = operation in ("features", "single", "code")
            uses.update(inputs * (2 if is_repeated else 1))
        known: list[Any] = []
        for index, (operation, inputs, detail) in enumerate(steps):
            found = self._expression(operation, [known[each] for each in inputs], detail)
            if operation not in ("constant", "features") and (
                operation in ("column", "trees", "single")
                or uses[index] > 1
                or found.nesting >= _MOST_NESTED_STEPS
            ):
                found = self._as_column(f"v{index}", found)
            known.append(found)
        self._selected |= {out.name: self._output(out, known[out.step]) for out in program.outputs}

    def text(self, table: str) -> str:
        """Go from the last stage to the first, each of which hands on what later ones read."""
        needed = frozenset().union(*(each.reads for each in self._selected.values()))
        lines = [f"{each.text} AS {_name(name)}" for name, each in self._selected.items()]
        stages, last = [], self._select(lines, f"lumenboost_{len(self._stages)}")
        for number, made in reversed([*enumerate(self._stages, 1)]):
            handed_on = sorted(needed.difference(made))
            lines = [f"{each.text} AS {name}" for name, each in made.items()]
            lines += [", ".join(handed_on)] * bool(handed_on)
            self._check_width(len(made) + len(handed_on))
            source = f"lumenboost_{number - 1}" if number > 1 else f"{table} AS t"
            body = self._select(lines or ["0 AS nothing_read"], source) + self._dialect.fence
            stages.append(f"lumenboost_{number} AS (\n{body}\n)")
            needed = frozenset(handed_on).union(*(each.reads for each in made.values()))
        self._check_width(len(self._selected))
        return "WITH " + ",\n".join(reversed(stages)) + f"\n{last}\n"

    @staticmethod
    def _select(lines: Sequence[str], source: str) -> str:
        return "SELECT\n  " + ",\n  ".join(lines) + f"\nFROM {source}"

    def _check_width(self, count: int) -> None:
        if count > self._dialect.most_columns:
            raise XGBoostError(
                f"The query needs {count:,} columns at once, and {self._dialect.title} allows "
                f"{self._dialect.most_columns:,}. DuckDB has no such limit."
            )

    def _as_column(self, name: str, expression: _Expression) -> _Expression:
        stage = max((self._stage_of[each] + 1 for each in expression.reads), default=0)
        self._stages += [{}] * (stage == len(self._stages))
        self._stages[stage][name], self._stage_of[name] = expression, stage
        return _Expression(name, frozenset([name]))

    def _expression(self, operation: str, inputs: list[Any], detail: Any) -> Any:
        match operation:
            case "constant":
                return _Expression(self._dialect.number(detail))
            case "features":
                return inputs
            case "column":
                return _Expression(self._read(detail))
            case "trees":
                start, features = inputs
                trees = _Trees(detail, [each.text for each in features], self._dialect)
                text = _sum([start.text, *map(trees.tree, detail.roots.tolist())], "\n    ")
                inputs = [start, *features]
            case "code":
                text = f"({self._code(inputs[0].text, detail)})"
            case _:
                text = "(" + SPELLINGS[operation].sql.format(*(each.text for each in inputs)) + ")"
        reads = frozenset().union(*(each.reads for each in inputs))
        return _Expression(text, reads, 1 + max(each.nesting for each in inputs))

    def _read(self, column: Column) -> str:
        cell = f"t.{_name(column.name)}"  # SQLite takes a bare name that it lacks for a string
        return self._dialect.readers[column.kind].format(
            cell, column.origin, self._dialect.text(column.name)
        )

    def _code(self, cell: str, categories: Sequence[Any]) -> str:
        spell: Any = self._dialect.text if isinstance(categories[0], str) else self._dialect.number
        listed = list(map(spell, categories))
        cases = {self._dialect.text(alias): code for alias, code in aliases(categories).items()}
        other = "NULL"
        if self._dialect.place_in_list is None:
            cases |= {text: code for code, text in enumerate(listed)}
        else:
            cell = f"CAST({cell} AS TEXT)" if isinstance(categories[0], str) else cell
            other = self._dialect.place_in_list.format(cell, ", ".join(listed)) + " - 1"
        whens = "".join(f" WHEN {text} THEN {code}" for text, code in cases.items())
        return f"CASE {cell}{whens} ELSE {other} END" if cases else other

    def _output(self, output: Output, value: _Expression) -> _Expression:
        if output.labels is None:
            return value
        labels = (
            self._dialect.text(x) if isinstance(x, str) else str(x).upper() for x in output.labels
        )
        whens = "".join(f" WHEN {code} THEN {label}" for code, label in enumerate(labels))
        return value._replace(text=f"CASE {value.text}{whens} END")


def _sum(terms: Sequence[str], space: str = " ") -> str:
    if len(terms) <= _TERMS_A_SUM:
        return f"{space}+ ".join(terms)
    firsts = range(0, len(terms), _TERMS_A_SUM)
    return _sum([f"({_sum(terms[i : i + _TERMS_A_SUM], space)})" for i in firsts], space)


class _Trees:
    """A tree is a CASE. Larger branches go on as further WHENs, so few CASEs are nested."""

    def __init__(self, nodes: Nodes, features: Sequence[str], dialect: Dialect) -> None:
        self._nodes, self._features, self._number = nodes, features, dialect.number
        self._left = np.where(nodes.is_leaf, 0, nodes.left).tolist()
        self._sizes = [1] * len(self._left)
        for node, left in reversed([*enumerate(self._left)]):
            if left:
                self._sizes[node] = self._sizes[left] + self._sizes[left + 1]
        # Features are float32 by now, so any number in the gap below a threshold serves for it.
        # One from the middle still does if an engine reads its last digit wrongly.
        upper = nodes.thresholds.astype(np.float64).clip(-1e39, BEYOND_FLOAT32)
        lower = np.nextafter(nodes.thresholds, np.float32(-np.inf)).astype(np.float64)
        self._thresholds = (upper + lower.clip(-BEYOND_FLOAT32)) / 2
        are_many = len(np.unique(self._thresholds)) > _MANY_THRESHOLDS
        self._threshold = dialect.one_of_many if are_many else "{threshold}"

    def tree(self, node: int, nesting: int = 1) -> str:
        if not self._left[node]:
            return self._leaf(node)
        whens: list[str] = []
        last = self._add_whens(node, [], nesting, whens)
        return f"CASE{''.join(whens)} ELSE {self._leaf(last)} END"

    def _add_whens(self, node: int, conditions: list[str], nesting: int, whens: list[str]) -> int:
        """Give one branch of each split its WHENs, and return the leaf that is left."""
        while left := self._left[node]:
            is_right = self._takes_when(node, left)
            own, branch = [*conditions, self._goes(node, is_right)], left + is_right
            if nesting >= _MOST_NESTED_SPLITS:
                branch = self._add_whens(branch, own, nesting, whens)
            whens.append(f" WHEN {' AND '.join(own)} THEN {self.tree(branch, nesting + 1)}")
            node = left + (not is_right)
        return node

    def _takes_when(self, node: int, left: int) -> bool:
        """Tell whether the right branch does. That without missing values has the simpler test."""
        is_right = not self._nodes.is_missing_right[node]
        is_small = self._sizes[left + is_right] <= _LOPSIDED * self._sizes[left + (not is_right)]
        return is_right == is_small

    def _goes(self, node: int, is_right: bool) -> str:
        x = self._features[self._nodes.features[node]]
        takes_missing = self._nodes.is_missing_right[node] == is_right
        if ends := self._nodes.run_ends.get(node):
            test = _is_among(x, ends) if is_right else f"NOT ({_is_among(x, ends)})"
        else:
            threshold = self._threshold.format(threshold=f"{self._thresholds[node]:.8e}", x=x)
            test = f"{x} {'>=' if is_right else '<'} {threshold}"
        return f"({x} IS NULL OR {test})" if takes_missing else test

    def _leaf(self, node: int) -> str:
        terms = (
            f"CASE WHEN abs({self._features[feature]}) < {BEYOND_FLOAT32} THEN "
            f"{self._number(slope)} * ({self._features[feature]} - {self._number(centre)}) "
            "ELSE 0 END"
            for feature, centre, slope in self._nodes.terms.get(node, ())
        )
        return _sum([self._number(float(self._nodes.values[node])), *terms])


def _is_among(code: str, ends: Sequence[int]) -> str:
    """List the codes of these runs, or the gaps between them if those are fewer."""
    n_inside = sum(ends[1::2]) - sum(ends[::2])
    if 2 * n_inside <= ends[-1] - ends[0]:
        return f"{code} IN ({_listed(ends)})"
    within = f"{code} BETWEEN {ends[0]} AND {ends[-1] - 1}"
    return f"{within} AND {code} NOT IN ({_listed(ends[1:-1])})" if len(ends) > 2 else within


def _listed(ends: Sequence[int]) -> str:
    runs = map(range, ends[::2], ends[1::2])
    return ", ".join(str(code) for run in runs for code in run)
