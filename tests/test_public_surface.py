"""Names and signatures beside XGBoost's, docstrings, global settings, and the cost of importing."""

import importlib
import inspect
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lumenboost
from tests.support.differential import assert_same_error, assert_same_result
from tests.support.fits import fit

MODULES = (
    "callback",
    "config",
    "core",
    "export",
    "interpret",
    "objective",
    "plotting",
    "sklearn",
    "training",
)
# These hand batches to XGBoost's C library, and are public by name only.
C_PLUMBING = ("DataIter.get_callbacks", "DataIter.proxy", "DataIter.reraise")
# What XGBoost documents outside its top level, whose names are compared too.
IN_MODULES = {
    "callback": [
        *("TrainingCallback", "EarlyStopping", "EvaluationMonitor"),
        *("LearningRateScheduler", "TrainingCheckPoint", "CallbackContainer"),
    ],
    "collective": [
        *("CommunicatorContext", "Config", "Op", "allreduce", "broadcast", "communicator_print"),
        *("finalize", "get_processor_name", "get_rank", "get_world_size", "init"),
        *("is_distributed", "signal_error"),
    ],
    "tracker": ["RabitTracker", "get_family"],
    "config": ["set_config", "get_config", "config_context"],
    "core": ["Booster", "DMatrix", "QuantileDMatrix", "DataIter", "XGBoostError", "build_info"],
    "interpret": ["shap_values"],
    "objective": ["Objective", "TreeObjective"],
    "plotting": ["plot_importance", "plot_tree", "to_graphviz"],
    "sklearn": ["XGBModel", "XGBClassifier", "XGBRegressor", "XGBRanker"],
    "training": ["train", "cv", "CVPack"],
}


def with_members(path, value):
    yield path, value
    if inspect.isclass(value) and not issubclass(value, BaseException):
        for name in dir(value):
            if not name.startswith("_"):
                yield f"{path}.{name}", inspect.getattr_static(value, name)


def differences(path, ours, theirs):
    """We may add keyword arguments that have defaults, and nothing else."""
    our_arguments, their_arguments = (inspect.signature(f).parameters for f in (ours, theirs))
    positional = [
        [name for name, each in arguments.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        for arguments in (our_arguments, their_arguments)
    ]
    if positional[0] != positional[1]:
        yield f"{path} takes {positional[0]} by position, not {positional[1]}"
    for name, their in their_arguments.items():
        our = our_arguments.get(name)
        if their.kind in (their.VAR_KEYWORD, their.VAR_POSITIONAL):
            if their.kind not in [each.kind for each in our_arguments.values()]:
                yield f"{path} lacks {their}"
        elif our is None:
            yield f"{path} lacks {name}"
        elif repr(our.default) != repr(their.default) and not inspect.isfunction(their.default):
            yield f"{path}: {name} defaults to {our.default!r}, not {their.default!r}"
    for name in our_arguments.keys() - their_arguments.keys():
        our = our_arguments[name]
        if our.default is our.empty and our.kind is not our.VAR_KEYWORD:
            yield f"{path} requires {name}"


def test_names_and_signatures_are_xgboosts():
    xgboost = pytest.importorskip("xgboost")
    paths = [name for name in xgboost.__all__ if name != "collective"]
    paths += [f"{module}.{name}" for module, names in IN_MODULES.items() for name in names]
    problems = []
    for path in paths:
        ours, theirs = (dict(with_members(path, find(lib, path))) for lib in (lumenboost, xgboost))
        absent = [name for name in theirs.keys() - ours.keys() if not name.endswith(C_PLUMBING)]
        problems += [f"{name} is absent" for name in absent]
        for name in theirs.keys() & ours.keys():
            if inspect.isfunction(theirs[name]) or name == path != "interpret":
                if name != "core.XGBoostError":
                    problems += differences(name, ours[name], theirs[name])
            elif isinstance(theirs[name], property):
                assert theirs[name].fset is None or ours[name].fset is not None, name
    assert not problems, "\n".join(sorted(problems))


def find(library, path):
    module, _, name = f"{library.__name__}.{path}".rpartition(".")
    return getattr(importlib.import_module(module), name)


def run_script(source):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


def test_imports_wait_until_they_are_needed():
    run_script("""
        import sys
        import lumenboost
        assert not {"numpy", "numba", "threadpoolctl"} & set(sys.modules)
        lumenboost.train, lumenboost.DMatrix, lumenboost.callback
        heavy = {"sklearn", "pandas", "polars", "matplotlib", "rich", "xgboost", "scipy.sparse"}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
    """)


def test_patching_makes_xgboost_resolve_to_lumenboost():
    run_script("""
        import importlib.util, pickle, sys
        import lumenboost
        lumenboost.patch_xgboost()
        lumenboost.patch_xgboost()
        assert "xgboost.sklearn" in sys.modules
        import xgboost, xgboost.callback
        from xgboost.sklearn import XGBClassifier
        from xgboost import *
        assert train is lumenboost.train and XGBClassifier is lumenboost.XGBClassifier
        assert sys.modules["xgboost.core"].Booster is xgboost.Booster is lumenboost.Booster
        assert xgboost.callback.EarlyStopping is lumenboost.callback.EarlyStopping
        assert pickle.loads(b"cxgboost.core\\nBooster\\n.") is lumenboost.Booster
        assert xgboost.__version__ == "3.4.1" != lumenboost.__version__
        assert pickle.loads(pickle.dumps(xgboost.callback)) is lumenboost.callback
        assert xgboost.collective.init is lumenboost.collective.init
        assert importlib.util.find_spec("xgboost.federated") is None
    """)


def test_the_patch_has_xgboosts_metadata_and_class_names():
    run_script("""
        from importlib import metadata
        import lumenboost
        lumenboost.patch_xgboost()
        import xgboost
        from xgboost.compat import lazy_isinstance
        assert metadata.version("xgboost") == xgboost.__version__
        assert metadata.distribution("xgboost").name == "xgboost"
        assert "xgboost" in metadata.packages_distributions()["xgboost"]
        assert lazy_isinstance(xgboost.Booster(), "xgboost.core", "Booster")
        assert lazy_isinstance(xgboost.XGBRanker(), "xgboost.sklearn", "XGBRanker")
    """)


def test_compat_behaves_as_xgboosts():
    theirs = pytest.importorskip("xgboost.compat")
    ours, rows = lumenboost.compat, np.arange(6.0).reshape(3, 2)
    assert set(ours.__all__) <= set(dir(theirs))
    for kind in (np.array, pd.DataFrame, sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix):
        found, expected = (module.concat([kind(rows), kind(-rows)]) for module in (ours, theirs))
        assert type(found) is type(expected)
        assert (found != expected).sum().sum() == 0
        assert ours.is_dataframe(found) == theirs.is_dataframe(expected)
    with pytest.raises(TypeError, match="not list"):
        ours.concat([[1], [2]])


def test_patching_too_late_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", object())
    with pytest.raises(RuntimeError, match="already imported"):
        lumenboost.patch_xgboost()


def test_global_settings_behave_as_xgboosts():
    def settings_seen(library):
        # XGBoost's train changes these for good, so start from known ones.
        with library.config_context(verbosity=1, nthread=0):
            seen = [library.get_config()]
            with pytest.raises(KeyError), library.config_context(verbosity=0, use_rmm=True):
                library.set_config(verbosity=2, nthread=None)
                seen.append(library.get_config())
                with ThreadPoolExecutor(1) as pool:
                    seen.append(pool.submit(library.get_config).result())
                raise KeyError
            return [*seen, library.get_config()]

    assert_same_result(settings_seen)
    for settings in ({"verbosity": 9}, {"verbosity": "loud"}, {"eta": 1}):
        assert_same_error(lambda library, settings=settings: library.set_config(**settings))


def test_global_settings_are_defaults_that_a_booster_follows():
    booster, pinned = fit(lumenboost, {"nthread": None}), fit(lumenboost, {"nthread": 2})
    with lumenboost.config_context(nthread=1):
        assert booster._learner.configure().params.nthread == 1
        assert pinned._learner.configure().params.nthread == 2
    assert booster._learner.configure().params.nthread == 0


def test_build_info_answers_the_question_about_gpus():
    info = lumenboost.build_info()
    assert info["USE_CUDA"] is False
    assert info["LUMENBOOST_VERSION"] == lumenboost.__version__
