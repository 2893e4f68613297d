import numpy as np

from lumenboost._model.forest import Forest
from tests.support.model_files import model_of, stump


def test_slices_keep_outputs_and_weights_with_their_trees():
    forest, trees = Forest(), [stump(threshold) for threshold in range(6)]
    forest.add_round(trees[:2], [0, 1])
    forest.add_round(trees[2:4], [0, 1], [0.5, 0.25])
    forest.add_round(trees[4:], [0, 1])
    part = forest.sliced(range(1, 3))
    assert [tree.nodes["threshold"][0] for tree in part.trees] == [2, 3, 4, 5]
    assert (part.tree_outputs, part.round_starts) == ([0, 1, 0, 1], [0, 2, 4])
    assert part.tree_weights == [0.5, 0.25, 1, 1]
    assert forest.tree_range(range(1, 2)) == range(2, 4)


def test_any_change_empties_the_cache():
    forest = Forest()
    for change in lambda: forest.add_round([stump()], [0]), lambda: forest.set_tree_weights([0.1]):
        forest.cache["packed"] = True
        change()
        assert not forest.cache
    assert forest.tree_weights == [float(np.float32(0.1))]


def test_a_copy_is_independent():
    model = model_of(stump(), extras={"classes": ["a"]})
    twin = model.copy()
    twin.booster.add_round([stump()], [0])
    twin.extras["classes"].append("b")
    twin.attributes["note"], twin.base_score[0] = "x", 3
    assert (model.n_rounds, model.extras, model.attributes) == (1, {"classes": ["a"]}, {})
    assert model.base_score[0] == 0
