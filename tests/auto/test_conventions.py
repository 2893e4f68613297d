"""The estimators follow scikit-learn's rules, and their manual's examples run."""

import re
from pathlib import Path

from sklearn.utils.estimator_checks import parametrize_with_checks

from lumenboost import AutoBoostClassifier, AutoBoostRegressor

PAGE = Path(__file__).parents[2] / "docs/autoboost.md"


def known_exceptions(_):
    reason = "a row of weight 2 falls in one fold, and two copies of it may fall in two"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [AutoBoostClassifier(n_jobs=1), AutoBoostRegressor(n_jobs=1)],
    expected_failed_checks=known_exceptions,
)
def test_estimator_checks(estimator, check, few_rounds, few_folds):
    check(estimator)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)), names)
    assert names["model"].score(names["X_test"], names["y_test"]) > 0.3
