"""Models that we trained, saved and loaded again, by us and by XGBoost."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

import lumenboost
from lumenboost._data.tables.schema import Schema
from lumenboost._model import files
from lumenboost._model.layout import EXTRAS_ATTRIBUTE
from lumenboost._model.model import TrainingData
from lumenboost.core import XGBoostError
from tests.support import tables
from tests.support.model_files import FIXTURES, booster_of, chain, model_of, stump

pytestmark = [
    pytest.mark.parametrize("raw_format", ["json", "ubj"]),
    pytest.mark.filterwarnings("ignore:.*deprecated"),
]

X, Y = tables.regression()
CLASSES = tables.classification(3)[1]
FRAME = tables.as_frame(
    np.where(np.abs(X) > 1.6, np.nan, X),
    town=pd.Categorical(np.array(["Köln", "Lund", "Ås", "b", "温泉"])[(Y * 2).astype(int) % 5]),
    grade=pd.Categorical(np.array([70, -3, 5])[CLASSES]),
)
NUMBERS = FRAME.iloc[:, :4]
MULTICLASS = {"objective": "multi:softprob", "num_class": 3}
VECTOR = {"multi_strategy": "multi_output_tree"}
JOBS = {
    "categories": ({}, FRAME, Y),
    "pruned": ({"tree_method": "exact", "gamma": 20}, NUMBERS, Y),
    "missing against present": ({"tree_method": "exact"}, NUMBERS, NUMBERS.isna().sum(axis=1)),
    "dart": ({"rate_drop": 0.5, "one_drop": True}, FRAME, Y),
    "multiclass forest": ({**MULTICLASS, "num_parallel_tree": 2, "subsample": 0.7}, FRAME, CLASSES),
    "softmax": ({**MULTICLASS, "objective": "multi:softmax"}, FRAME, CLASSES),
    "two targets": ({}, FRAME, np.c_[Y, Y**2]),
    "vector leaves": (VECTOR, FRAME, np.c_[Y, Y**2]),
    "vector classes": ({**VECTOR, **MULTICLASS}, FRAME, CLASSES),
    "linear": ({"booster": "gblinear"}, NUMBERS, Y),
    "linear targets": ({"booster": "gblinear"}, NUMBERS, np.c_[Y, Y**2]),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, FRAME, Y),
    "expectiles": ({"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.9]}, FRAME, Y),
    "unbiased": ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, FRAME, CLASSES),
    **{
        name: ({"objective": name}, FRAME, CLASSES > 0)
        for name in ("binary:logistic", "binary:logitraw", "binary:hinge", "rank:map")
    },
    **{
        name: ({"objective": name}, FRAME, CLASSES + 1)
        for name in (
            *("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
            *("reg:pseudohubererror", "reg:absoluteerror", "reg:squaredlogerror"),
        )
    },
}


@cache
def trained(job):
    params, data, labels = JOBS[job]
    bounds = {"label_lower_bound": CLASSES + 1, "label_upper_bound": CLASSES + 2}
    return lumenboost.train(params, lumenboost.DMatrix(data, labels, **bounds), 4), data


@pytest.mark.parametrize("job", JOBS)
def test_saving_and_loading_changes_nothing(job, raw_format, tmp_path):
    booster, data = trained(job)
    booster.save_model(tmp_path / f"model.{raw_format}")
    loaded = lumenboost.Booster(model_file=tmp_path / f"model.{raw_format}")
    np.testing.assert_array_equal(loaded.inplace_predict(data), booster.inplace_predict(data))
    assert loaded.get_dump(with_stats=True) == booster.get_dump(with_stats=True)
    assert loaded.save_raw() == booster.save_raw()


@pytest.mark.parametrize("job", JOBS)
def test_xgboost_predicts_as_we_do_and_hands_the_model_back(job, raw_format):
    xgboost = pytest.importorskip("xgboost")
    booster, data = trained(job)
    theirs = xgboost.Booster(model_file=booster.save_raw(raw_format))
    # Categories in another order make XGBoost use the stored values and their sorted index.
    reordered = data.apply(
        lambda x: x.cat.reorder_categories(x.cat.categories[::-1]) if x.dtype == "category" else x
    )
    ours = booster.inplace_predict(data)
    # The float32 sums are taken in a different order.
    np.testing.assert_allclose(theirs.predict(xgboost.DMatrix(reordered)), ours, 1e-5, 1e-5)
    returned = lumenboost.Booster(model_file=theirs.save_raw(raw_format))
    np.testing.assert_array_equal(returned.inplace_predict(data), ours)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8"])
def test_integer_categories_keep_their_whole_range(dtype, raw_format):
    xgboost = pytest.importorskip("xgboost")
    values = np.array([np.iinfo(dtype).max, np.iinfo(dtype).min, 1], dtype)
    schema = Schema.from_stored(1, ["kind"], ["c"], [values])
    raw = bytearray(files.to_bytes(model_of(stump(codes=[0]), schema=schema), raw_format))
    (loaded,) = files.from_bytes(raw).schema.categories
    assert (loaded.dtype, loaded.tolist()) == (values.dtype, values.tolist())
    frame = pd.DataFrame({"kind": pd.Categorical(values)})
    assert xgboost.Booster(model_file=raw).inplace_predict(frame).tolist() == [1, -1, -1]


def test_xgboost_reads_extreme_thresholds_and_odd_names(raw_format):
    xgboost = pytest.importorskip("xgboost")
    thresholds = [-np.inf, np.inf, 1e-45, -3.4028235e38]
    trees = [
        stump(each, leaves=(0, 2**index), gain=np.inf) for index, each in enumerate(thresholds)
    ]
    name = 'a "b" \\u0041 [c] <\n\t温'
    booster = booster_of(*trees, schema=Schema(1, (name,)), attributes={"note": "\b\f\1"})
    theirs = xgboost.Booster(model_file=booster.save_raw(raw_format))
    rows = np.float32([[np.nan], [0], [1], [-3e38]])
    assert theirs.inplace_predict(rows).tolist() == booster.inplace_predict(rows).tolist()
    assert theirs.feature_names == [name]


def test_many_deep_and_mixed_trees_come_back_in_order(raw_format):
    vector = stump(leaves=([1, 2], [3, 4]))
    trees = [
        chain(9000),
        stump(),
        vector,
        vector,
        chain(9000),
        stump(codes=[1, 2**24 - 1]),
        stump(),
    ]
    raw = files.to_bytes(model_of(*trees, num_target=2), raw_format)
    for loaded, tree in zip(files.from_bytes(raw).booster.trees, trees, strict=True):
        for field in "left", "right", "category_count":
            np.testing.assert_array_equal(loaded.nodes[field], tree.nodes[field])
        np.testing.assert_array_equal(loaded.values, tree.values)
        np.testing.assert_array_equal(loaded.categories, tree.categories)
        assert all(array.flags.c_contiguous and array.flags.writeable for array in loaded)


def test_extras_come_back_and_stay_out_of_the_attributes(raw_format):
    training, later = TrainingData(missing=-np.inf), {"note": ['é"\\\1', 2**70, None]}
    model = model_of(stump(), training=training, later_extras=later, attributes={"owner": "qa"})
    loaded = files.from_bytes(files.to_bytes(model, raw_format))
    assert (loaded.training, loaded.later_extras) == (training, later)
    assert loaded.attributes == {"owner": "qa"}
    with pytest.raises(XGBoostError, match="reserved"):
        files.to_bytes(model_of(attributes={EXTRAS_ATTRIBUTE: "mine"}), raw_format)


def test_a_file_of_our_first_version_still_loads(raw_format):
    expected = json.loads((FIXTURES / "lumenboost-1.expected.json").read_bytes())
    frame = pd.DataFrame(expected["columns"]).astype({"seen": "datetime64[s]"})
    model = lumenboost.XGBClassifier()
    model.load_model(FIXTURES / f"lumenboost-1.{raw_format}")
    assert model.predict(frame).tolist() == expected["labels"]
    np.testing.assert_allclose(model.predict_proba(frame), expected["probabilities"], rtol=1e-6)
    assert (model.missing, model.max_depth) == (-999, 3)
    assert model.get_booster().attr("owner") == "quality"
