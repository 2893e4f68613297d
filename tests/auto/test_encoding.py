"""Folds and target statistics never let a label reach the row that it belongs to."""

import numpy as np
import pandas as pd
import pytest

from lumenboost.auto._features import _SMOOTHING, Grouping, GroupMean, Original
from lumenboost.auto._folds import Fold, plan_validation
from lumenboost.auto._recipe import Deadline
from lumenboost.auto._text import NgramRidge
from tests.support.auto import problem_of

N_ROWS, N_SLOTS = 150, 12
RNG = np.random.default_rng(0)
SLOTS, LABELS = RNG.integers(N_SLOTS, size=N_ROWS), RNG.normal(size=N_ROWS)
WEIGHTS = RNG.random(N_ROWS).astype(np.float32) + 0.5
GROUPS, TIMES = RNG.integers(40, size=(2, N_ROWS))
WAYS = {
    "rows": {},
    "groups": {"groups": GROUPS},
    "time": {"time": TIMES},
    "both": {"groups": GROUPS, "time": TIMES},
}
X = pd.DataFrame({"text": [f"word{slot} and word{slot % 5}" for slot in SLOTS]})


def statistic(problem, labels):
    grouping = Grouping(problem, Original(problem, 0))
    return GroupMean("target", labels, grouping, WEIGHTS, problem.blocks).values


def text_score(problem, labels):
    model = NgramRidge(problem, Original(problem, 0).raw, "words", [labels], Deadline())
    model._penalty = 2.0  # one of four, which all rows choose, as they do the rounds
    return lambda training: model.scores(training)[0]


@pytest.mark.parametrize("way", WAYS)
def test_statistics_equal_a_naive_smoothed_mean(way):
    problem = problem_of(X, LABELS, **WAYS[way])
    periods, parts = problem.blocks.periods, problem.blocks.parts
    training = problem.validation.folds[-1].training
    for row, found in enumerate(statistic(problem, LABELS)(training)):
        known = training & (periods < periods[row] if "time" in WAYS[way] else True)
        known &= parts != parts[row] if way != "time" else True
        same = known & (SLOTS[row] == SLOTS)
        mean = np.average(LABELS[known], weights=WEIGHTS[known]) if known.any() else 0
        expected = (WEIGHTS * (LABELS - mean))[same].sum() / (WEIGHTS[same].sum() + _SMOOTHING)
        assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("feature", [statistic, text_score])
@pytest.mark.parametrize("way", WAYS)
def test_a_feature_ignores_its_own_label_and_those_of_its_group_or_future(way, feature):
    problem = problem_of(X, LABELS, **WAYS[way])
    for fold in problem.validation.folds[-1], Fold.whole(N_ROWS):
        before = feature(problem, LABELS)(fold.training)
        assert np.ptp(before) > 0
        for row in range(0, N_ROWS, 30):
            secret = np.arange(N_ROWS) == row
            secret |= (GROUPS[row] == GROUPS) & ("groups" in WAYS[way])
            secret |= (TIMES[row] <= TIMES) & ("time" in WAYS[way])
            assert feature(problem, LABELS + 100 * secret)(fold.training)[row] == before[row]


@pytest.mark.parametrize("feature", [statistic, text_score])
@pytest.mark.parametrize("way", WAYS)
def test_no_feature_knows_the_labels_that_check_its_fold(way, feature):
    problem = problem_of(X, LABELS, **WAYS[way])
    for training, checking in problem.validation.folds[:3]:
        changed = feature(problem, LABELS + 100 * checking)(training)
        assert np.array_equal(changed, feature(problem, LABELS)(training))


@pytest.mark.parametrize("way", ["groups", "time", "both"])
def test_folds_train_only_on_other_groups_and_on_the_past(way):
    folds = problem_of(X, LABELS, **WAYS[way]).validation.folds
    assert len(folds) == (15 if way == "groups" else 3)
    for training, checking in folds:
        assert way == "time" or not set(GROUPS[training]) & set(GROUPS[checking])
        assert way == "groups" or TIMES[training].max() < TIMES[checking].min()
    checks = sum(fold.checking for fold in folds)
    assert (checks.min(), checks.max()) == (way == "groups", 1)


def test_a_rare_class_is_spread_over_the_folds():
    labels = np.arange(N_ROWS) % 30 == 0
    validation = plan_validation(labels, None, None, None, seed=3)
    for folds in validation.few_folds, validation.folds:
        counts = [labels[fold.checking].sum() for fold in folds]
        assert sorted(counts) == [0] * (len(folds) - 5) + [1] * 5


@pytest.mark.parametrize("n_ids", [50, 500, 5000])
def test_random_ids_are_seldom_taken_for_informative_and_real_ones_are(n_ids):
    def is_informative(ids, labels):
        problem = problem_of(ids[:, None], labels)
        grouping = Grouping(problem, Original(problem, 0))
        return GroupMean("", labels, grouping, problem.weights, problem.blocks).is_informative()

    rng, n_fooled = np.random.default_rng(n_ids), 0
    for _ in range(40):
        labels, ids = rng.normal(size=3000), rng.integers(n_ids, size=3000)
        n_fooled += is_informative(ids, labels)
    assert n_fooled <= 2
    assert is_informative(ids, labels + np.sin(ids * 7.0))
