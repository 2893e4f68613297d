"""What must not matter: threads, workers, row order, rows of no weight, and the weights' unit."""

from dataclasses import replace

import numpy as np
import pytest

from lumenboost._errors import XGBoostError
from lumenboost._objectives.targets import quantiles
from tests.support.losses import ALL_OBJECTIVES, gradients_of, make_case
from tests.support.workers import on_workers

every_objective = pytest.mark.parametrize("name", ALL_OBJECTIVES)
MORE_METRICS = {"logistic": ["auc", "aucpr"], "softprob": ["auc", "merror"], "MAP": ["auc", "pre"]}


def outcome(name, case, margins, n_threads=1):
    """Return the intercept and learnt state; the derivatives; and some metrics."""
    objective, targets = case.objective(), case.targets()
    intercept = objective.estimate_base_score(targets, n_threads)
    derivatives = np.array(gradients_of(objective, margins, targets, n_threads))
    names = [objective.default_metric, *MORE_METRICS.get(name, [])]
    scores = [case.metric(metric, margins, n_threads) for metric in names]
    return np.concatenate([intercept, *objective.state.values()]), derivatives, scores


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual[0], expected[0])
    np.testing.assert_array_equal(actual[1], expected[1])
    np.testing.assert_allclose(actual[2], expected[2], rtol=1e-12)  # floating-point sums


def rows_of(case, units):
    """Return the rows of some units, which are groups if there are any and otherwise rows."""
    starts = np.cumsum([0, *case.info.get("group", np.ones(len(case.features), int))])
    return np.array([row for unit in units for row in range(*starts[unit : unit + 2])], int)


def count_units(case):
    return len(case.info.get("group", case.features))


@every_objective
def test_thread_count_does_not_matter(name):
    case = make_case(*ALL_OBJECTIVES[name], n_rows=9000, weighted=True)
    margins = case.margins()
    assert_same(outcome(name, case, margins, n_threads=3), outcome(name, case, margins))


@pytest.mark.parametrize("name", [name for name in ALL_OBJECTIVES if "Cox" not in name])
@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
def test_worker_count_does_not_matter(name, weighted):
    case = make_case(*ALL_OBJECTIVES[name], weighted=weighted)
    margins, n_units = case.margins(), count_units(case)
    expected = outcome(name, case, margins)

    def work(units):
        rows = rows_of(case, units)
        return outcome(name, case.take(rows, units), margins.take(rows, 1))

    shards = np.split(np.arange(n_units), [n_units // 3] * 2)  # the second worker has no rows
    results = on_workers(work, shards)
    derivatives = np.concatenate([result[1] for result in results], axis=2)
    for learnt, _, scores in results:
        assert_same((learnt, derivatives, scores), expected)


def test_random_pairs_follow_groups_that_are_dealt_out_to_workers():
    case = make_case(*ALL_OBJECTIVES["NDCG, random"], weighted=True)
    margins, shards = case.margins(), [np.arange(first, count_units(case), 2) for first in (0, 1)]

    def work(units):
        rows = rows_of(case, units)
        targets = replace(case.take(rows, units).targets(), group_numbers=units)
        return gradients_of(case.objective(), margins.take(rows, 1), targets)

    expected = np.array(case.gradients(margins))
    for units, derivatives in zip(shards, on_workers(work, shards), strict=True):
        np.testing.assert_array_equal(derivatives, expected[..., rows_of(case, units)])


def test_what_needs_all_rows_in_one_place_is_refused_across_workers():
    cox, ranking = make_case(*ALL_OBJECTIVES["Cox"]), make_case(*ALL_OBJECTIVES["MAP"])
    del ranking.info["group"]
    for work in (
        lambda _: cox.gradients(cox.margins()),
        lambda _: cox.metric("cox-nloglik", cox.margins()),
        lambda _: ranking.gradients(ranking.margins()),
        lambda _: ranking.metric("ams@0.1", ranking.margins()),
    ):
        with pytest.raises(XGBoostError, match="cannot be computed across workers"):
            on_workers(work, [0, 1])


@pytest.mark.parametrize("name", [name for name in ALL_OBJECTIVES if "random" not in name])
def test_order_of_rows_or_groups_does_not_matter(name):
    case = make_case(*ALL_OBJECTIVES[name], n_rows=1000, weighted=True)
    margins, units = case.margins(), np.random.default_rng(0).permutation(count_units(case))
    rows = rows_of(case, units)
    learnt, derivatives, scores = outcome(name, case, margins)
    shuffled = outcome(name, case.take(rows, units), margins.take(rows, 1))
    assert_same(shuffled, (learnt, derivatives[..., rows], scores))


@every_objective
def test_rows_of_zero_weight_have_no_effect(name):
    case = make_case(*ALL_OBJECTIVES[name], n_rows=400, weighted=True)
    case.info["weight"][::3] = 0
    units = np.flatnonzero(case.info["weight"])
    rows, margins = rows_of(case, units), case.margins()
    is_junk = ~np.isin(np.arange(400), rows)
    margins[:, is_junk] *= 1e30
    if ALL_OBJECTIVES[name][1] in ("real", "two reals", "positive", "count", "time"):
        case.info["label"][is_junk] *= 1e30
    learnt, derivatives, scores = outcome(name, case, margins)
    assert not derivatives[..., is_junk].any()
    without = outcome(name, case.take(rows, units), margins.take(rows, 1))
    assert_same((learnt, derivatives[..., rows], scores), without)


@every_objective
@pytest.mark.parametrize("unit", [2.0**-60, 2.0**60], ids=["tiny", "huge"])
@pytest.mark.filterwarnings("ignore:The weights sum to only")
def test_unit_of_the_weights_only_scales_the_derivatives(name, unit):
    case = make_case(*ALL_OBJECTIVES[name], weighted=True)
    margins = case.margins()
    rescaled = replace(case, info={**case.info, "weight": case.info["weight"] * unit})
    learnt, derivatives, scores = outcome(name, rescaled, margins)
    expected = outcome(name, case, margins)
    factor = 1 if "group" in case.info or name == "normal" else unit  # their weights are relative
    np.testing.assert_array_equal(learnt, expected[0])
    np.testing.assert_allclose(derivatives / factor, expected[1], rtol=1e-6, atol=1e-30)
    np.testing.assert_allclose(scores, expected[2], rtol=1e-12)


@pytest.mark.parametrize("n_rows", [1, 2, 7, 500])
def test_quantiles_equal_numpy(n_rows):
    levels = [0, 0.01, 0.25, 0.5, 0.9, 1]
    case = make_case({}, "real", n_rows)
    labels = case.info["label"].round(1) * np.float32(1e30)
    expected = np.quantile(labels.astype(float), levels, method="weibull")
    np.testing.assert_allclose(quantiles(labels, levels, case.targets()), expected, rtol=1e-12)
    weights = case.info["weight"] = np.resize([2, 0, 1, 1], n_rows)
    expected = np.quantile(np.repeat(labels, weights), levels, method="inverted_cdf")
    np.testing.assert_array_equal(quantiles(labels, levels, case.targets()), expected)
