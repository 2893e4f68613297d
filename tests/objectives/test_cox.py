"""Cox's loss with ties, weights and far-flung margins, against its definition."""

import numpy as np
import pytest
from scipy import special

import lumenboost as xgb
from lumenboost._objectives import cox
from tests.support.losses import OBJECTIVES, Case, make_case

COX = {"objective": "survival:cox", "max_depth": 3, "nthread": 1}


def breslow(case, margins):
    """Return g, h and the metric, by comparing every event with every row."""
    labels, m = case.info["label"], margins[0].astype(float)
    w = np.asarray(case.info.get("weight", np.ones(len(m))), float)
    events = labels > 0
    log_hazards = np.where(np.abs(labels) >= labels[events, None], m + np.log(w), -np.inf)
    shares = special.softmax(log_hazards, axis=1)
    losses = special.logsumexp(log_hazards, axis=1) - np.log(w.mean()) - m[events]
    return (
        w[events] @ shares - w * events,
        w[events] @ (shares * (1 - shares)),
        np.average(losses, weights=w[events]),
    )


def fit(case, rounds, **params):
    data, log = case.matrix(xgb), {}
    evals = [(data, "train")]
    booster = xgb.train(
        COX | params, data, rounds, evals=evals, evals_result=log, verbose_eval=False
    )
    margins = booster.predict(data, output_margin=True)
    return booster, margins, np.array(log["train"]["cox-nloglik"])


@pytest.mark.parametrize("name", ["Cox", "Cox, tied"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("noise", "slope"), [(1, 0), (40, 0), (1, 40), (1, 2000), (500, -500)])
@pytest.mark.filterwarnings("ignore:The margins of survival")
def test_derivatives_and_metric_are_breslows(name, weighted, noise, slope):
    case = make_case(*OBJECTIVES[name], weighted=weighted)
    margins = noise * case.margins() - slope * np.log(np.abs(case.info["label"]))
    g, h, loss = breslow(case, margins)
    np.testing.assert_allclose(case.gradients(margins), [[g], [h]], rtol=2e-7, atol=1e-11)
    assert case.metric("cox-nloglik", margins) == pytest.approx(loss, rel=1e-9)


def test_a_row_censored_at_the_time_of_an_event_is_at_risk_for_it():
    case = Case(COX, np.zeros((4, 1)), {"label": [-2, 2, -1, 2]})
    g, h = case.gradients(np.zeros((1, 4), np.float32))
    np.testing.assert_allclose(g, [[2 / 3, -1 / 3, 0, -1 / 3]], rtol=1e-6)
    np.testing.assert_allclose(h, [[4 / 9, 4 / 9, 0, 4 / 9]], rtol=1e-6)


def test_a_weight_of_two_gives_the_gradient_of_two_rows():
    case = make_case(*OBJECTIVES["Cox, tied"])
    counts, margins = np.resize([1, 2, 3], 200), case.margins()
    rows = np.repeat(np.arange(200), counts)
    repeated = case.take(rows).gradients(margins.take(rows, 1))[0][0]
    case.info["weight"] = counts
    np.testing.assert_allclose(case.gradients(margins)[0][0], np.bincount(rows, repeated), 1e-6)


def test_identical_arms_have_the_same_hazard():
    outcomes = np.repeat([1.0, -1.0, 2.0, 4.0, -4.0], [25, 5, 15, 10, 25])
    case = Case(COX, np.repeat([[0.0], [1.0]], 80, axis=0), {"label": np.tile(outcomes, 2)})
    np.testing.assert_allclose(fit(case, 30)[1], 0, atol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_order_of_tied_rows_does_not_change_the_model(weighted):
    case = make_case(*OBJECTIVES["Cox, tied"], n_rows=600, weighted=weighted)
    shuffled = case.take(np.random.default_rng(1).permutation(600))
    assert fit(shuffled, 40)[0].save_raw() == fit(case, 40)[0].save_raw()


@pytest.mark.parametrize("labels", [[-1, -2, -2], [0, 0, 0], [5]])
def test_nothing_is_learned_where_no_event_has_a_rival(labels):
    case = Case(COX, np.arange(len(labels))[:, None], {"label": labels})
    np.testing.assert_allclose(fit(case, 3)[1], 0, atol=1e-12)


def test_a_long_fit_on_tied_times_does_not_drift():
    case = make_case(*OBJECTIVES["Cox, tied"], weighted=True)
    case.features = case.features[:, :1].round()
    _, margins, losses = fit(case, 1000)
    np.testing.assert_allclose(margins, fit(case, 300)[1], atol=0.01)
    assert np.abs(margins).max() < 10
    assert losses[-1] < losses[0]


def test_a_long_fit_on_perfectly_ordered_times_keeps_improving_and_warns_of_overflow():
    times = np.arange(1.0, 201)
    case = Case(COX, times[:, None], {"label": times})
    with pytest.warns(UserWarning, match="output_margin=True") as caught:
        _, margins, losses = fit(case, 1500, max_depth=6, eta=1, min_child_weight=0, reg_lambda=0.1)
    assert len(caught) == 1
    assert np.ptp(margins) > 300
    assert (np.diff(margins) < 0).all()
    assert (np.diff(losses[::50]) < 0).all()
    assert losses[-1] == pytest.approx(breslow(case, margins[None])[2], rel=1e-8)


@pytest.mark.parametrize("name", ["Cox", "Cox, tied"])
@pytest.mark.parametrize(("noise", "slope"), [(1, 0), (40, 0), (1, 2000), (500, -500)])
@pytest.mark.parametrize("span", [1, 7])
@pytest.mark.filterwarnings("ignore:The margins of survival")
def test_sums_carry_from_span_to_span(monkeypatch, name, noise, slope, span):
    monkeypatch.setattr(cox, "_SPAN", span)
    test_derivatives_and_metric_are_breslows(name, True, noise, slope)


def test_many_spans_give_one_model_on_any_number_of_threads():
    case = make_case(*OBJECTIVES["Cox"], n_rows=9000, weighted=True)
    assert len({bytes(fit(case, 5, nthread=n)[0].save_raw()) for n in (1, 2, 5)}) == 1
