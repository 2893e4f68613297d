"""Whole models from the GPU against the CPU's. With no GPU, its kernels are built for the host."""

import pickle
import shutil
from importlib import import_module

import numpy as np
import pytest

import lumenboost as xgb
from lumenboost._boosting import gpu_check
from lumenboost._boosting.learner import checked_gpu
from lumenboost.core import XGBoostError
from tests.support import cupy_on_host
from tests.support.big_jobs import (
    SAMPLED,
    assert_same_model,
    awkward_table,
    drifting_frame,
    sparse_table,
)
from tests.support.cupy_on_host import ORDERS, state
from tests.support.gpus import IS_REAL, a_gpu
from tests.support.matrices import Batches
from tests.support.workers import on_workers

pytestmark = [
    pytest.mark.filterwarnings("error:.*Using the CPU"),
    pytest.mark.skipif(
        not (IS_REAL or shutil.which("c++")), reason="needs a GPU or a C++ compiler"
    ),
]
on_host_only = pytest.mark.skipif(IS_REAL, reason="needs the stand-in for CuPy")

X, SIGNAL = awkward_table()
Y, CLASSES = SIGNAL > 0, np.digitize(SIGNAL, [-1, 1])
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X)) / 3
# A real device has blocks that run at once, which only many rows can put to the test.
MANY_ROWS = 2_000_000 if IS_REAL else 40_000


@pytest.fixture(scope="module", autouse=True)
def cupy():
    with a_gpu() as module:
        checked_gpu("cuda")
        yield module


@pytest.fixture(params=ORDERS[:1] if IS_REAL else ORDERS)
def order(request, monkeypatch):
    monkeypatch.setattr(state, "order", request.param)


def fit(device, params, data, n_rounds=3, kind=xgb.DMatrix, options=None, **fields):
    matrix, history = kind(data, **fields), {}
    evals = [(matrix, "train"), (xgb.DMatrix(data, **fields), "again")]
    options = {"evals": evals, "evals_result": history, "verbose_eval": False} | (options or {})
    return xgb.train(params | {"device": device}, matrix, n_rounds, **options), history


def assert_same_fit(params, data, *arguments, uses="add_leaves", **options):
    state.launched.clear()
    booster, history = fit("cuda", params, data, *arguments, **options)
    assert IS_REAL or set(uses.split()) <= state.launched
    expected, scores = fit("cpu", params, data, *arguments, **options)
    assert_same_model(booster, expected)
    assert history == scores
    np.testing.assert_array_equal(booster.inplace_predict(data), expected.inplace_predict(data))
    return booster


@pytest.mark.parametrize("method", ["uniform", "gradient_based"])
def test_many_rows_in_narrow_cells_in_any_order_of_threads(order, method):
    data, signal = awkward_table(MANY_ROWS)
    params = SAMPLED | {"sampling_method": method, "max_depth": 3}
    uses = "count_parts accumulate_narrow write_gradients sum_terms add_trees"
    assert_same_fit(params, data, 2, label=signal > 0, uses=uses)


def test_few_weighted_rows_in_wide_cells_in_any_order_of_threads(order):
    assert_same_fit(SAMPLED, X, label=Y, weight=WEIGHTS, uses="accumulate_wide")


def test_blocks_that_each_take_several_turns(order, monkeypatch):
    monkeypatch.setattr("lumenboost._cuda.programs._MOST_BLOCKS", 2)
    monkeypatch.setattr("lumenboost._cuda.grower._MOST_RUNS", 1)
    monkeypatch.setattr("lumenboost._data.tables.from_cuda._RUN_CELLS", 30_000)
    data, signal = awkward_table(12_000)
    assert_same_fit({"max_depth": 3}, data, 2, label=signal)


@pytest.mark.parametrize(
    "params",
    [
        {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0},
        {"max_leaves": 9},
        {"max_depth": 0, "min_child_weight": 3, "subsample": 1, "colsample_bytree": 1},
        {"monotone_constraints": (1, -1, 1), "interaction_constraints": [[0, 1], [2, 3, 4]]},
        {"max_bin": 4000},
        {"max_bin": 3, "reg_alpha": 2, "max_delta_step": 0.2, "gamma": 1},
        {"num_parallel_tree": 2, "extra_trees": True},
        {"rate_drop": 0.5},
        {"updater": "grow_quantile_histmaker,refresh"},
    ],
    ids=str,
)
def test_ways_of_growing(params):
    assert_same_fit(SAMPLED | {"objective": "reg:squarederror"} | params, X, 2, label=SIGNAL)


@pytest.mark.parametrize(
    ("params", "label"),
    [
        (
            {
                "objective": "binary:logistic",
                "scale_pos_weight": 3,
                "eval_metric": ["auc", "error"],
            },
            Y,
        ),
        ({"objective": "binary:hinge", "base_score": 0.1}, Y),
        ({"objective": "reg:logistic", "eval_metric": ["logloss", "mae"]}, CLASSES / 2),
        ({"objective": "multi:softprob", "num_class": 3}, CLASSES),
        ({"objective": "multi:softmax", "num_class": 3, "eval_metric": "merror"}, CLASSES),
        ({"eval_metric": ["rmse", "mphe", "mape"]}, np.c_[SIGNAL, X[:, 0]]),
        ({"objective": "reg:squaredlogerror"}, np.exp(SIGNAL / 4)),
        ({"objective": "reg:squaredlogerror"}, np.exp(SIGNAL / 4 + 5)),
        ({"objective": "count:poisson"}, CLASSES),
        (
            {"objective": "reg:gamma", "eval_metric": ["gamma-deviance", "gamma-nloglik"]},
            CLASSES + 1,
        ),
        ({"objective": "reg:tweedie"}, CLASSES),
    ],
    ids=lambda own: " ".join(map(str, own.values())) if isinstance(own, dict) else "",
)
def test_losses_and_metrics_on_the_device(params, label):
    uses = "sum_terms " + ("softmax_gradients" if "num_class" in params else "write_gradients")
    assert_same_fit(params | {"max_depth": 3}, X, 2, label=label, weight=WEIGHTS, uses=uses)


@pytest.mark.parametrize(
    "objective", ["rank:ndcg", "reg:absoluteerror", "reg:normal", "survival:cox"]
)
def test_losses_whose_gradients_come_from_the_host(objective):
    groups = {"qid": np.arange(len(X)) // 30} if objective == "rank:ndcg" else {}
    label = CLASSES if groups else np.exp(SIGNAL / 3)
    assert_same_fit({"objective": objective, "max_depth": 3}, X, 2, label=label, **groups)


@pytest.mark.filterwarnings("ignore:The model was trained with base_margin")
def test_a_custom_objective_and_metric_with_base_margins_and_a_continued_model(cupy):
    def squared(margins, matrix):
        return cupy.asarray(margins - matrix.get_label()), np.ones_like(margins)

    first, _ = fit("cpu", {"max_depth": 3}, X, label=SIGNAL, base_margin=X[:, 0])
    options = {
        "obj": squared,
        "xgb_model": first,
        "custom_metric": lambda own, _: ("m", own.mean()),
    }
    assert_same_fit({}, X, 2, options=options, label=SIGNAL, base_margin=X[:, 0])


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
def test_categories_few_and_many_with_times_and_gaps(kind):
    frame, signal = drifting_frame()
    shops = np.arange(3000) ** 2 % 1999
    frame["shop"] = [f"shop {own}" for own in shops]
    label = signal + shops % 3
    booster = assert_same_fit({"max_depth": 4}, frame, kind=kind, label=label, weight=WEIGHTS)
    assert {"town", "shop"} <= booster.get_score().keys()


def test_a_feature_with_more_codes_than_shared_memory_holds_and_many_features():
    rng = np.random.default_rng(0)
    data = np.c_[rng.integers(0, 70_000, 40_000), rng.integers(0, 3, (40_000, 40))]
    fields = {"label": data[:, 0] % 2 + data[:, 38], "feature_types": ["c"] + ["q"] * 40}
    assert_same_fit({"max_depth": 2, "min_child_weight": 0}, data, 1, **fields)


class OtherLibrary:
    def __init__(self, array):
        self._array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
@pytest.mark.parametrize("wrap", [lambda own: own, OtherLibrary], ids=["cupy", "other"])
def test_arrays_on_the_device_give_the_same_model(cupy, kind, wrap):
    table = np.asfortranarray(np.nan_to_num(X, nan=-999), np.float64)
    fields = {"missing": -999, "feature_types": [*"qqcqqqqq"]}
    expected, scores = fit("cpu", SAMPLED, table, label=Y, **fields)
    data, label = wrap(cupy.asarray(table)), wrap(cupy.asarray(Y))
    for device in ("cpu", "cuda"):
        booster, history = fit(device, SAMPLED, data, kind=kind, label=label, **fields)
        assert_same_model(booster, expected)
        assert history == scores
    found = booster.inplace_predict(data, missing=-999)
    np.testing.assert_array_equal(found.get(), expected.inplace_predict(table, missing=-999))


@on_host_only
@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
def test_a_table_on_the_device_is_not_copied_to_the_host(cupy, kind):
    rng = np.random.default_rng(0)
    table = rng.integers(0, 9, (200_000, 2)).astype(np.float32)
    data, before = cupy.asarray(table), state.bytes_to_host
    options = {"label": table[:, 0] > 3, "feature_types": ["q", "c"]}
    fit("cuda", {"max_depth": 2}, data, 2, kind, **options)
    assert state.bytes_to_host - before < table.nbytes / 100


def test_matrices_on_the_device_are_sliced_pickled_checked_and_made_from_batches(cupy):
    halves = [
        {"data": cupy.asarray(X[rows]), "label": cupy.asarray(Y[rows])}
        for rows in (slice(1000), slice(1000, None))
    ]
    params, (expected, _) = SAMPLED | {"device": "cuda"}, fit("cpu", SAMPLED, X, label=Y)
    whole = xgb.DMatrix(cupy.asarray(X), Y)
    matrices = [kind(Batches(halves)) for kind in (xgb.QuantileDMatrix, xgb.DMatrix)]
    matrices.append(whole.slice(np.arange(3000)))
    for matrix in (*matrices, pickle.loads(pickle.dumps(whole))):
        assert_same_model(booster := xgb.train(params, matrix, 3), expected)
    held = xgb.QuantileDMatrix(cupy.asarray(X * 1.1), ref=matrices[0])
    np.testing.assert_array_equal(booster.predict(held), expected.inplace_predict(X * 1.1))
    assert str(booster.explain_split(1, 0, whole)) == str(expected.explain_split(1, 0, whole))
    bad = X.copy()
    bad[7, 2] = np.inf
    with pytest.raises(XGBoostError, match="inf in column 2, row 7"):
        xgb.DMatrix(cupy.asarray(bad))
    with pytest.raises(XGBoostError, match=r"categorical column 0 holds .* in row 0"):
        xgb.QuantileDMatrix(cupy.asarray(X), feature_types=[*"cqqqqqqq"])


@pytest.mark.parametrize("params", [{"rate_drop": 0.5}, {"multi_strategy": "multi_output_tree"}])
def test_prediction_for_a_model_from_the_cpu(order, params):
    booster, _ = fit("cpu", params, X, label=np.c_[SIGNAL, Y])
    expected = booster.inplace_predict(X, iteration_range=(1, 3))
    booster.set_param("device", "cuda")
    state.launched.clear()
    np.testing.assert_array_equal(booster.inplace_predict(X, iteration_range=(1, 3)), expected)
    assert IS_REAL or state.launched == {"add_trees"}


def test_estimators_and_a_change_of_device_between_rounds(cupy):
    expected = xgb.XGBClassifier(n_estimators=3, max_depth=3).fit(X, CLASSES)
    for data, label in (X, CLASSES), (cupy.asarray(X), cupy.asarray(CLASSES)):
        model = xgb.XGBClassifier(n_estimators=3, max_depth=3, device="cuda").fit(data, label)
        np.testing.assert_array_equal(model.predict_proba(data), expected.predict_proba(X))
    booster = xgb.Booster(SAMPLED, [matrix := xgb.DMatrix(X, Y)])
    for round, device in enumerate(["cuda", "cpu", "cuda:0"]):
        booster.set_param("device", device)
        booster.update(matrix, round)
    assert_same_model(booster, fit("cpu", SAMPLED, X, label=Y)[0])
    assert xgb.build_info()["USE_CUDA"]


def test_a_gradient_that_overflows_is_named_as_on_the_cpu():
    for device in ("cpu", "cuda"):
        with pytest.raises(XGBoostError, match="not finite in float32 at row 5"):
            margins = np.where(np.arange(len(X)) == 5, 99, 0)
            fit(device, {"objective": "count:poisson"}, X, label=CLASSES, base_margin=margins)


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "approx"},
        {"booster": "gblinear"},
        {"linear_tree": True},
        {"multi_strategy": "multi_output_tree"},
        {"min_child_samples": 5},
        {"cat_smooth": 1.0},
    ],
    ids=str,
)
def test_a_setting_that_the_gpu_lacks_is_named(params):
    ((name, value),) = params.items()
    with pytest.warns(UserWarning, match=f"cannot train with {name}={value!r}. Using the CPU"):
        booster, _ = fit("cuda", params, X, 1, label=SIGNAL)
    assert booster.save_raw() == fit("cpu", params, X, 1, label=SIGNAL)[0].save_raw()


def test_sparse_data_several_workers_and_absent_devices_are_named():
    data, signal = sparse_table()
    with pytest.warns(UserWarning, match="cannot train with sparse data"):
        assert_same_model(*(fit(device, {}, data, label=signal)[0] for device in ("cuda", "cpu")))
    with pytest.warns(UserWarning, match="cannot train with several workers"):
        on_workers(lambda _: fit("cuda", {}, X, 1, label=Y), [0, 1])
    with pytest.warns(UserWarning, match="'cuda:99' asks for a GPU, but this machine has"):
        fit("cuda:99", {}, X, 1, label=Y)
    with pytest.raises(XGBoostError, match="cuda:99"):
        fit("cuda:99", {"fail_on_invalid_gpu_id": True}, X, 1, label=Y)


def test_running_out_of_memory_gives_the_size_needed(cupy, monkeypatch):
    data = np.zeros((100_000, 100), np.float32)
    if IS_REAL:
        (pool := cupy.get_default_memory_pool()).free_all_blocks()
        pool.set_limit(pool.total_bytes() + (1 << 20))
    monkeypatch.setattr(state, "most_bytes", 1 << 20)
    try:
        with pytest.raises(XGBoostError, match="100,000 rows of 100 features needs about 14 MiB"):
            fit("cuda", {}, data, label=data[:, 0])
    finally:
        if IS_REAL:
            pool.set_limit(0)


def alter_source(monkeypatch, program, old, new):
    source = program.source()
    assert old in source
    monkeypatch.setitem(vars(program), "source", lambda: source.replace(old, new, 1))
    monkeypatch.setitem(vars(program), "_modules", {})
    monkeypatch.setattr(gpu_check, "_has_passed", {})


def test_a_device_that_makes_another_model_is_refused_every_time(monkeypatch):
    program = import_module("lumenboost._cuda.grower").TREES
    alter_source(
        monkeypatch, program, "+= values[route->node]", "+= values[route->node] * 1.000001f"
    )
    for _ in range(2):
        with pytest.raises(XGBoostError, match="did not make the CPU's model"):
            fit("cuda", {}, X, label=Y)


@on_host_only
def test_a_missing_barrier_shows(monkeypatch):
    program = import_module("lumenboost._cuda.grower").TREES
    alter_source(monkeypatch, program, "__syncthreads();\n    for (int member", "for (int member")
    with pytest.raises(XGBoostError, match="did not make the CPU's model"):
        fit("cuda", {}, X, label=Y)


@on_host_only
def test_each_device_is_checked_and_used_in_its_own_context(monkeypatch):
    monkeypatch.setattr(gpu_check, "_JOBS", gpu_check._JOBS[1:])
    booster, _ = fit("cuda:1", {"objective": "multi:softprob", "num_class": 2}, X, 1, label=Y)
    assert (gpu_check._has_passed[1], cupy_on_host.cuda.runtime.getDevice()) == (True, 0)
    assert booster.num_boosted_rounds() == 1


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_every_program(architecture):
    from lumenboost._cuda import binning, grower, losses, prediction, programs
    from lumenboost._metrics import classification, regression
    from lumenboost._objectives import binary, elementary

    nvrtc = pytest.importorskip("tests.support.nvrtc", exc_type=ImportError)
    formulas = [
        ("LOSS", binary.logistic),
        ("LINK", elementary.exp),
        *(("TERM", own) for own in (classification._log_loss, regression._tweedie)),
    ]
    fixed = binning.KERNELS, grower.ROWS, grower.TREES, losses.SOFTMAX, prediction.KERNELS
    for program in (*fixed, *(losses.program_for(*own) for own in formulas)):
        ptx, binary_code = nvrtc.compile(
            program.source(), [*programs.OPTIONS, f"-arch={architecture}"]
        )
        assert binary_code.startswith(b"\x7fELF")
        assert ".entry" in ptx
        for inexact in ("fma.", ".ftz", ".approx", "div.full"):
            assert inexact not in ptx
