"""The estimators follow scikit-learn's rules."""

from lumenboost import AutoBoostClassifier, AutoBoostRegressor
from tests.support.versions import parametrize_with_checks


def known_exceptions(_):
    reason = "a row of weight 2 falls in one fold, and two copies of it may fall in two"
    return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}


@parametrize_with_checks(
    [AutoBoostClassifier(n_jobs=1), AutoBoostRegressor(n_jobs=1)],
    expected_failed_checks=known_exceptions,
)
def test_estimator_checks(estimator, check, few_rounds, few_folds):
    check(estimator)
