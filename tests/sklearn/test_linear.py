"""`coef_` and `intercept_` of `gblinear` mean what they do in scikit-learn."""

import numpy as np
import pytest

from lumenboost import XGBClassifier, XGBRegressor

X = np.random.default_rng(0).normal(size=(150, 3))
Y = X @ [1, -2, 0.5]


@pytest.mark.parametrize(
    ("estimator", "params", "y", "shape"),
    [
        (XGBRegressor, {}, Y + 40, (3,)),
        (XGBRegressor, {"base_score": 7}, Y, (3,)),
        (XGBRegressor, {"objective": "count:poisson"}, np.exp(2 + Y / 9), (3,)),
        (XGBRegressor, {}, np.column_stack([Y + 40, -Y - 3]), (2, 3)),
        (XGBClassifier, {}, Y > 2, (3,)),
        (XGBClassifier, {}, np.searchsorted([-3, 0, 1], Y), (4, 3)),
        (XGBClassifier, {}, np.column_stack([Y > 2, Y < 1]), (2, 3)),
    ],
)
def test_they_give_the_margin(estimator, params, y, shape):
    fitted = estimator(booster="gblinear", n_estimators=5, n_jobs=1, **params).fit(X, y)
    loaded = estimator()
    loaded.load_model(fitted.get_booster().save_raw())
    for model in fitted, loaded:
        assert (model.coef_.shape, model.intercept_.shape) == (shape, shape[:-1] or (1,))
        margins = model.predict(X, output_margin=True)
        np.testing.assert_allclose(X @ model.coef_.T + model.intercept_, margins, atol=2e-5)
