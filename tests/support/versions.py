"""For tests that must run on the lowest versions of our dependencies, as well as the newest."""

from importlib import metadata

import pytest
from packaging.version import Version


def has(package, version):
    return Version(metadata.version(package)) >= Version(version)


def needs(package, version, feature):
    """Skip a test of a feature that older versions of the package lack."""
    reason = f"needs {package} {version}, for {feature}"
    return pytest.mark.skipif(not has(package, version), reason=reason)


POLARS_READS_ANY_DICTIONARY = needs("polars", "1.25", "Arrow dictionaries of numbers")


def parametrize_with_checks(estimators, expected_failed_checks):
    """Do as scikit-learn's does. Before 1.6, it took the expected failures only from tags."""
    from sklearn.utils import estimator_checks

    if has("scikit-learn", "1.6"):
        return estimator_checks.parametrize_with_checks(
            estimators, expected_failed_checks=expected_failed_checks
        )
    mark, cases = estimator_checks.parametrize_with_checks(estimators), []
    for estimator, check in mark.args[1]:
        name = check.func.__name__
        if (name, check.keywords.get("kind")) == ("check_sample_weights_invariance", "zeros"):
            name = "check_sample_weight_equivalence_on_dense_data"  # its successor
        reason = expected_failed_checks(estimator).get(name)
        marks = [pytest.mark.xfail(reason=reason)] if reason else []
        cases.append(pytest.param(estimator, check, marks=marks))
    return pytest.mark.parametrize("estimator, check", cases, **mark.kwargs)
