import numpy as np
import pytest

import lumenboost as xgb
from lumenboost._boosting import dart
from lumenboost._boosting.dart import draw_dropout
from lumenboost._model.forest import Forest, Round
from lumenboost._model.tree import NODE, Tree
from lumenboost._params import Params
from tests.support.fits import TWO_TARGETS, X, Y, fit, fresh_margins, matrix, squared_error

WEIGHTS = [0.5, 0.5, 1.0, 2.0]
LEAF = Tree(np.zeros(1, NODE), *np.zeros((2, 1, 1), np.float32), np.empty(0, np.int32))


def drop_rates(**settings):
    forest = Forest([Round([LEAF] * 4, [0] * 4)], WEIGHTS)
    draws = [draw_dropout(forest, Params.parse({**settings, "seed": s})) for s in range(1500)]
    return np.mean([[False] * 4 if each is None else each.is_dropped for each in draws], axis=0)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"rate_drop": 0.3}, [0.3] * 4),
        ({"rate_drop": 0.8, "skip_drop": 0.5}, [0.4] * 4),
        ({"rate_drop": 0.2, "sample_type": "weighted"}, [0.1, 0.1, 0.2, 0.4]),
        ({"one_drop": True}, [0.25] * 4),
        ({"one_drop": True, "sample_type": "weighted"}, [0.125, 0.125, 0.25, 0.5]),
    ],
)
def test_trees_are_dropped_at_the_stated_rates(settings, expected):
    # Four standard errors of 1,500 draws.
    np.testing.assert_allclose(drop_rates(**settings), expected, atol=0.052)


def test_dropping_nothing_gives_the_ordinary_model():
    skipping = fit(xgb, {"booster": "dart", "rate_drop": 0.5, "skip_drop": 1})
    np.testing.assert_array_equal(fresh_margins(skipping), fresh_margins(fit(xgb)))


def test_training_predictions_are_what_the_next_round_fits():
    data, seen = matrix(xgb), []
    booster = fit(xgb, {"rate_drop": 0.5, "one_drop": True}, data=data)
    with_dropout = booster.predict(data, training=True)
    assert np.abs(with_dropout - booster.predict(data)).max() > 0.01
    booster.update(data, 4, lambda m, d: seen.append(m) or squared_error(m, d))
    np.testing.assert_array_equal(seen[0], with_dropout)


def test_the_seed_decides_and_the_model_learns():
    margins = [fresh_margins(fit(xgb, {"rate_drop": 0.1, "seed": s}, 30)) for s in (1, 1, 2)]
    assert (margins[0] == margins[1]).all()
    assert (margins[0] != margins[2]).any()
    assert np.mean((margins[0] - Y) ** 2) < 0.1 * Y.var()


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_the_room_for_stored_leaves_changes_nothing(strategy, monkeypatch):
    results = []
    for n_terms in (0, 7, 1000):
        monkeypatch.setattr(dart, "_MAX_TERMS", n_terms)
        log, evals = {}, [(xgb.DMatrix(X[:50], TWO_TARGETS[:50]), "valid")]
        params = {"rate_drop": 0.3, "multi_strategy": strategy}
        booster = fit(xgb, params, 12, TWO_TARGETS, evals=evals, evals_result=log)
        results.append((booster.save_raw(), log))
    assert results[0] == results[1] == results[2]
