import numpy as np

from lumenboost._model.forest import Forest, Round
from tests.support.model_files import stump

TREES = [stump(threshold) for threshold in range(6)]
ROUNDS = [Round(TREES[start : start + 2], [0, 1]) for start in (0, 2, 4)]


def thresholds(forest):
    return [tree.nodes["threshold"][0] for tree in forest.trees]


def test_slices_keep_outputs_and_weights_with_their_trees():
    forest = Forest(ROUNDS[:1]).with_round(ROUNDS[1], 1, [0.5, 0.1]).with_round(ROUNDS[2], 1)
    part = forest.sliced(range(1, 3))
    assert thresholds(part) == [2, 3, 4, 5]
    assert (part.tree_outputs, part.round_starts) == ([0, 1, 0, 1], [0, 2, 4])
    assert part.tree_weights == [0.5, float(np.float32(0.1)), 1, 1]
    assert forest.tree_range(range(1, 2)) == range(2, 4)


def test_forests_grown_from_one_leave_it_and_each_other_alone():
    start = Forest(ROUNDS[:1])
    first, second = start.with_round(ROUNDS[1], 1), start.with_round(ROUNDS[2], 1)
    assert [thresholds(each) for each in (start, first, second)] == [
        [0, 1],
        [0, 1, 2, 3],
        [0, 1, 4, 5],
    ]
    assert second.rounds_since(first) is None


def test_new_rounds_are_told_only_if_nothing_else_has_changed():
    start = Forest(ROUNDS[:1], [0.5, 1])
    grown = start.with_round(ROUNDS[1], 1, [0.25, 1])
    assert grown.rounds_since(start) == [ROUNDS[1]]
    assert start.rounds_since(grown) is None
    assert grown.reweighted([1, 1, 0.25, 1]).rounds_since(start) is None
