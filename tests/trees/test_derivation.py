"""docs/derivation.md: its links lead to functions, and its numbers are the library's."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

PAGE = Path(__file__).parents[2] / "docs" / "derivation.md"
TEXT = PAGE.read_text(encoding="utf-8")
EXAMPLE = TEXT.partition("## A worked example")[2]
LINK = r"\[`(\w+)`\]\((\.\./src/[^)]+)\)"


def table(first_heading):
    """Return the rows of the example's table that starts with this heading."""
    lines = re.search(rf"^\| {first_heading} \|.*\n(?:\|.*\n)+", EXAMPLE, re.MULTILINE)[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines.splitlines()[2:]]


def fenced(language):
    return re.search(rf"```{language}\n(.*?)```", EXAMPLE, re.DOTALL)[1]


def test_every_equation_links_to_a_function():
    after_equations = re.findall(r"^\$\$.*\$\$\n\n(.*)", TEXT, re.MULTILINE)
    assert len(after_equations) == TEXT.count("$$") // 2 > 0
    for line in after_equations:
        assert re.fullmatch(rf"Implemented by {LINK}\.", line)


@pytest.mark.parametrize(("name", "path"), sorted(set(re.findall(LINK, TEXT))))
def test_linked_function_exists(name, path):
    module = ast.parse((PAGE.parent / path).read_text(encoding="utf-8"))
    assert name in {node.name for node in ast.walk(module) if isinstance(node, ast.FunctionDef)}


def test_candidate_table_follows_from_the_houses():
    rooms, garden, y, g = np.array(table("rooms"), float).T
    np.testing.assert_array_equal(g, 4 - y)
    root = g.sum() ** 2 / (len(g) + 1)
    assert f"G = {g.sum():.0f} and H = {len(g)}, so its score is 36 / 7 = {root:.3f}" in EXAMPLE
    expected = []
    for name, column in {"rooms": rooms, "garden": garden}.items():
        for threshold in np.unique(column)[1:] - 0.5:
            sides = [g[column < threshold], g[column >= threshold]]
            scores = [side.sum() ** 2 / (len(side) + 1) for side in sides]
            sums = [f"{total:g}" for side in sides for total in (side.sum(), len(side))]
            rounded = [f"{number:.3f}" for number in (*scores, sum(scores) - root)]
            expected.append([name, f"{threshold:g}", *sums, *rounded])
    assert table("feature") == expected


def test_example_code_prints_the_text_shown_and_fits_the_leaves_shown(capsys):
    names = {}
    exec(fenced("python"), names)
    assert capsys.readouterr().out == fenced("text")
    booster, houses = names["booster"], names["houses"]
    listed = np.array(table("rooms"), float)
    np.testing.assert_array_equal(np.column_stack([names["X"], houses.get_label()]), listed[:, :3])
    weights, steps, margins = np.array([row[1:] for row in table("leaf")], float).T
    split = booster.explain_split(0, 0, houses).split
    np.testing.assert_array_equal(weights, [split.left.weight, split.right.weight])
    np.testing.assert_array_equal(steps, weights / 2)
    np.testing.assert_array_equal(booster.predict(houses), np.repeat(margins, 3))
