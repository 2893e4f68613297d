"""Ranking gradients against a reference that really swaps each pair and recomputes the metric."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit

from tests.support.losses import ALL_OBJECTIVES, OBJECTIVES, gradients_of, make_case

RANKING = [name for name, (_, kind) in ALL_OBJECTIVES.items() if kind in ("grade", "click")]


def swap_changes(labels, params):
    """Return Δ for each pair of ranks, given the labels by rank."""
    ranks = np.arange(len(labels))
    gains = 2.0**labels - 1 if params.ndcg_exp_gain else labels
    k = params.lambdarank_num_pair_per_sample if params.lambdarank_pair_method == "topk" else None
    ideal = (np.sort(gains)[::-1] / np.log2(ranks + 2))[:k].sum()

    def metric(order):
        if params.objective == "rank:map":
            return labels[order] @ (np.cumsum(labels[order]) / (ranks + 1)) / labels.sum()
        return gains[order] @ (1 / np.log2(ranks + 2)) / ideal

    changes = {}
    for i, j in combinations(ranks, 2):
        if labels[i] != labels[j]:
            swapped = ranks.copy()
            swapped[[i, j]] = j, i
            is_flat = params.objective == "rank:pairwise"
            changes[i, j] = 1 if is_flat else abs(metric(swapped) - metric(ranks))
    return changes


def reference(scores, labels, params):
    """Return a group's g and h; for random pairs, their expectations."""
    order = np.argsort(-scores, kind="stable")
    scores, labels = scores[order].astype(float), labels[order].astype(float)
    g, h, pull = np.zeros(len(scores)), np.zeros(len(scores)), 0
    is_random = params.lambdarank_pair_method == "mean"
    for (i, j), delta in swap_changes(labels, params).items():
        if is_random:
            delta *= 1 / np.sum(labels != labels[i]) + 1 / np.sum(labels != labels[j])
        elif i >= params.lambdarank_num_pair_per_sample:
            continue
        if params.lambdarank_score_normalization and np.ptp(scores) > 0:
            delta /= abs(scores[i] - scores[j]) + 0.01
        better, worse = (i, j) if labels[i] > labels[j] else (j, i)
        p = expit(scores[better] - scores[worse])
        g[[better, worse]] += np.array([p - 1, 1 - p]) * delta
        h[[better, worse]] += 2 * p * (1 - p) * delta
        pull += 2 * (1 - p) * delta
    damps = params.lambdarank_normalization and not is_random and pull > 0
    return np.array([g, h])[:, np.argsort(order)] * (np.log2(1 + pull) / pull if damps else 1)


def reference_for(case, margins):
    ends, weights = np.cumsum(case.info["group"])[:-1], case.info["weight"]
    groups = zip(np.split(margins[0], ends), np.split(case.info["label"], ends), strict=True)
    unweighted = np.hstack([reference(*group, case.params) for group in groups])
    return unweighted * np.repeat(weights / weights.mean(), case.info["group"])


@pytest.mark.parametrize(
    "name", [name for name in RANKING if "random" not in name and "debiased" not in name]
)
@pytest.mark.parametrize("spread", [0, 1, 100], ids=["equal scores", "ordinary", "far apart"])
def test_top_pairs_equal_the_reference(name, spread):
    case = make_case(*OBJECTIVES[name], n_rows=125, weighted=True)
    margins = spread * case.margins().round(1)
    expected = reference_for(case, margins)
    np.testing.assert_allclose(np.vstack(case.gradients(margins)), expected, rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("name", ["pairwise", "NDCG", "MAP"])
def test_random_pairs_have_the_expected_gradients(name):
    settings, kind = OBJECTIVES[name]
    random = {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 20_000}
    case = make_case({**settings, **random}, kind, n_rows=30, weighted=True)
    margins = case.margins()
    expected = reference_for(case, margins)
    np.testing.assert_allclose(
        np.vstack(case.gradients(margins)), expected, atol=0.02 * np.abs(expected).max()
    )


def test_random_pairs_follow_the_seed_and_the_round():
    case = make_case(*ALL_OBJECTIVES["NDCG, random"])
    reseeded, margins = replace(case, settings={**case.settings, "seed": 1}), case.margins()
    first = case.gradients(margins)
    assert np.array_equal(case.gradients(margins), first)
    assert not np.array_equal(case.gradients(margins, round=1), first)
    assert not np.array_equal(reseeded.gradients(margins), first)


@pytest.mark.parametrize("name", RANKING)
def test_groups_may_be_scattered_over_the_rows(name):
    case = make_case(*ALL_OBJECTIVES[name], weighted=True)
    margins, targets = case.margins().round(1), case.targets()
    shuffle = np.random.default_rng(0).permutation(targets.n_rows)
    scattered = replace(
        targets, labels=targets.labels.take(shuffle, 1), group_rows=shuffle.argsort()
    )
    derivatives = gradients_of(case.objective(), margins.take(shuffle, 1), scattered)
    np.testing.assert_array_equal(derivatives, np.take(case.gradients(margins), shuffle, 2))


def test_without_groups_all_rows_form_one():
    case = make_case(*OBJECTIVES["NDCG"])
    case.info["group"] = [len(case.features)]
    ungrouped = replace(case, info={"label": case.info["label"]})
    margins = case.margins()
    np.testing.assert_array_equal(ungrouped.gradients(margins), case.gradients(margins))


@pytest.mark.parametrize("bias_norm", [0.5, 1])
def test_position_bias_evolves_as_the_oracle_does(bias_norm):
    xgboost = pytest.importorskip("xgboost")
    settings, kind = OBJECTIVES["NDCG, debiased"]
    case = make_case({**settings, "lambdarank_bias_norm": bias_norm}, kind, 600, weighted=True)
    margins, objective = case.margins(), case.objective()
    matrix = case.matrix(xgboost, base_margin=margins[0])
    booster = xgboost.train({**case.settings, "eta": 0, "nthread": 1}, matrix, 3)
    for round in range(3):
        gradients_of(objective, margins, case.targets(), round=round)
    expected = json.loads(booster.save_raw("json"))["learner"]["objective"]
    for name in ("ti+", "tj-"):
        np.testing.assert_allclose(objective.state[name], expected[name], rtol=1e-5)
