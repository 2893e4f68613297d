import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest

from lumenboost import DMatrix, train
from lumenboost._data.tables.schema import Clock, Schema
from lumenboost.core import XGBoostError
from lumenboost.plotting import plot_tree, to_graphviz
from tests.support.model_files import booster_of, stored_booster, stump

pytestmark = pytest.mark.filterwarnings("ignore:.*gblinear.*deprecated")


def words(ax):
    return [" ".join(text.get_text().split()) for text in ax.texts]


@pytest.mark.parametrize("rankdir", ["TB", "LR", "BT", "RL"])
@pytest.mark.parametrize("inches", [None, (7, 5)])
def test_every_node_is_drawn_and_no_text_overlaps(rankdir, inches):
    booster = stored_booster("categories")
    ax = plt.subplots(figsize=inches, dpi=200)[1] if inches else None
    ax = plot_tree(booster, rankdir=rankdir, ax=ax, with_stats=rankdir[0] in "LB")
    ax.figure.canvas.draw()
    n_nodes = len(booster.get_dump()[0].splitlines())
    assert len(ax.texts) == 2 * n_nodes - 1
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_each_answer_is_written_on_the_way_to_its_leaf():
    schema = Schema.from_stored(1, ["wood"], ["c"], [np.array(["ash", "elm", "oak"], object)])
    ax = plot_tree(booster_of(stump(codes=[0, 2], default_left=True), schema=schema))
    side = {word: np.sign(x.get_position()[0]) for word, x in zip(words(ax), ax.texts, strict=True)}
    assert side == {"wood in {ash, oak}": 0, "yes": -1, "+1": -1, "no, missing": 1, "-1": 1}


@pytest.mark.parametrize(
    ("tree", "schema", "question"),
    [
        (stump(0.1), Schema(1), "f0 < 0.1"),
        (stump(1234567.5), Schema(1, (r"$\nothing$",)), r"$\nothing$ < 1234567.5"),
        (stump(-np.inf, default_left=True), Schema(1), "f0 is missing"),
        (stump(np.inf), Schema(1), "f0 is present"),
        (stump(1), Schema(1, ("paid",), ("i",)), "paid = False"),
        (stump(codes=[7]), Schema(1), "f0 = 7"),
        (stump(codes=range(9)), Schema(1), "f0 in {0, 1, 2, 3, 5 more}"),
        (stump(365), Schema(1, clocks={0: Clock("date")}), "f0 < 1971-01-01"),
        (stump(-1), Schema(1, clocks={0: Clock("datetime", 86400)}), "f0 < 1970-01-01 23:59:59"),
    ],
)
def test_questions_are_put_in_the_terms_of_the_data(tree, schema, question):
    ax = plot_tree(booster_of(tree, schema=schema))
    ax.figure.canvas.draw()
    assert words(ax)[0] == question


def test_the_title_tells_which_output_and_weight_the_leaves_have():
    assert plot_tree(stored_booster("forest"), tree_idx=-1).get_title() == "Tree 17, output 2"
    assert "leaves times 0." in plot_tree(stored_booster("dart"), tree_idx=2).get_title()


def test_graphviz_options_are_used_or_reported():
    with pytest.warns(UserWarning, match=r"\['shape', 'size'\]"):
        leaves = {"fillcolor": "#00ff00", "shape": "box"}
        ax = plot_tree(booster_of(stump()), leaf_node_params=leaves, size="3,3")
    assert ax.collections[0].get_facecolor().tolist().count([0, 1, 0, 1]) == 2


@pytest.mark.parametrize("draw", [plot_tree, to_graphviz])
def test_a_tree_that_is_not_there_is_refused(draw):
    booster = stored_booster("regression")
    with pytest.raises(IndexError, match="has 3 trees"):
        draw(booster, tree_idx=3)
    with pytest.warns(FutureWarning, match="tree_idx"), pytest.raises(ValueError, match="only one"):
        draw(booster, num_trees=1, tree_idx=2)
    with pytest.raises(XGBoostError, match="gblinear"):
        draw(stored_booster("linear"))
    with pytest.raises(ValueError, match="Booster or estimator, not str"):
        draw("model.json")


def test_graphviz_source_is_xgboosts():
    xgboost = pytest.importorskip("xgboost")
    options = {"tree_idx": 1, "with_stats": True, "rankdir": "LR", "size": "3,3"}
    options |= {"condition_node_params": {"shape": "box"}, "leaf_node_params": {"color": "red"}}
    theirs = xgboost.to_graphviz(stored_booster("categories", xgboost), **options)
    assert to_graphviz(stored_booster("categories"), **options).source == theirs.source


def test_graphviz_colours_follow_the_answers_and_text_stays_text():
    booster = booster_of(stump(), schema=Schema(1, ('{a|b}" URL="x',)))
    splits = {"shape": "record", "tooltip": 'say "hi"\\'}
    source = to_graphviz(booster, yes_color="green", condition_node_params=splits).source
    assert '0 -> 1 [label="yes" color="green"]' in source
    assert r'[ label="\{a\|b\}\" URL=\"x\<0.5" shape="record" tooltip="say \"hi\"\\" ]' in source


def test_a_linear_leaf_shows_its_slopes():
    matrix = DMatrix(np.arange(8.0)[:, None], 2 * np.arange(8.0), feature_names=["day"])
    params = {"linear_tree": True, "max_depth": 1, "eta": 1, "lambda": 0, "base_score": 0}
    assert {"3 +2*(day-1.5)", "11 +2*(day-5.5)"} <= set(words(plot_tree(train(params, matrix, 1))))
