"""Folds and target statistics never let a label reach the row that it belongs to."""

import numpy as np
import pytest

from lumenboost.auto._folds import divide
from lumenboost.auto._table import _SMOOTHING, TargetEncoder

N_ROWS, N_SLOTS = 150, 12
RNG = np.random.default_rng(0)
SLOTS, LABELS = RNG.integers(N_SLOTS, size=N_ROWS), RNG.normal(size=N_ROWS)
WEIGHTS = RNG.random(N_ROWS).astype(np.float32) + 0.5
KEYS = RNG.integers(40, size=N_ROWS)
WAYS = {"rows": (None, None), "groups": (KEYS, None), "time": (None, KEYS)}


def encode(labels, blocks, fold):
    return TargetEncoder(SLOTS, N_SLOTS, labels, WEIGHTS, blocks).column(blocks.visible_to(fold))


@pytest.mark.parametrize("way", WAYS)
def test_statistics_equal_a_naive_smoothed_mean(way):
    blocks = divide(LABELS, *WAYS[way], seed=1)
    fold = blocks.folds()[-1]
    for row, found in enumerate(encode(LABELS, blocks, fold)):
        known = blocks.visible_to(fold)[blocks.of_row[row]][blocks.of_row]
        same = known & (SLOTS[row] == SLOTS)
        mean = np.average(LABELS[known], weights=WEIGHTS[known]) if known.any() else 0
        expected = (WEIGHTS * (LABELS - mean))[same].sum() / (WEIGHTS[same].sum() + _SMOOTHING)
        assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("way", WAYS)
def test_a_statistic_ignores_its_own_label_and_those_of_its_group_or_future(way):
    blocks = divide(LABELS, *WAYS[way], seed=1)
    for fold in [*blocks.folds(), blocks.whole()]:
        before = encode(LABELS, blocks, fold)
        for row in range(0, N_ROWS, 15):
            secret = {
                "rows": np.arange(N_ROWS) == row,
                "groups": KEYS[row] == KEYS,
                "time": KEYS[row] <= KEYS,
            }[way]
            assert encode(LABELS + 100 * secret, blocks, fold)[row] == before[row]


@pytest.mark.parametrize("way", WAYS)
def test_no_statistic_knows_the_labels_that_check_its_fold(way):
    blocks = divide(LABELS, *WAYS[way], seed=1)
    for fold in blocks.folds():
        changed = LABELS + 100 * fold.checking[blocks.of_row]
        assert np.array_equal(encode(changed, blocks, fold), encode(LABELS, blocks, fold))


def test_groups_stay_whole_and_each_row_is_checked_once():
    blocks = divide(LABELS, KEYS, None, seed=0)
    for fold in blocks.folds():
        trained, checked = KEYS[fold.training[blocks.of_row]], KEYS[fold.checking[blocks.of_row]]
        assert not set(trained) & set(checked)
    assert (sum(fold.checking for fold in blocks.folds()) == 1).all()


def test_time_ordered_folds_train_only_on_the_past():
    blocks = divide(LABELS, None, KEYS, seed=0)
    assert len(blocks.folds()) == 3
    for fold in blocks.folds():
        assert KEYS[fold.training[blocks.of_row]].max() < KEYS[fold.checking[blocks.of_row]].min()


def test_a_rare_class_is_spread_over_the_folds():
    labels = np.arange(N_ROWS) % 30 == 0
    blocks = divide(labels, None, None, seed=3)
    for n_folds in 5, 15:
        counts = [labels[fold.checking[blocks.of_row]].sum() for fold in blocks.folds(n_folds)]
        assert sorted(counts) == [0] * (n_folds - 5) + [1] * 5


@pytest.mark.parametrize("n_ids", [50, 500, 5000])
def test_random_ids_are_seldom_taken_for_informative_and_real_ones_are(n_ids):
    rng, ones, n_fooled = np.random.default_rng(n_ids), np.ones(3000, np.float32), 0
    for _ in range(40):
        labels, ids = rng.normal(size=3000), rng.integers(n_ids, size=3000)
        blocks = divide(labels, None, None, seed=0)
        n_fooled += TargetEncoder(ids, n_ids, labels, ones, blocks).is_informative()
    assert n_fooled <= 2
    assert TargetEncoder(ids, n_ids, labels + np.sin(ids * 7.0), ones, blocks).is_informative()
