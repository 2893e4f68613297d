import io
import itertools
import json
import math
import re
from functools import lru_cache

import numpy as np
import pandas as pd
import pytest

from lumenboost._data.tables.schema import Schema
from lumenboost._model.model import TrainingData
from lumenboost.core import XGBoostError
from tests.support.model_files import booster_of, chain, expected, stored_booster, stump

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")
TREE_KINDS = sorted(set(expected()["margins"]) - {"linear"})
ODD_NAMES = ['3" <b>&amp;', "in\\out\\", "two\nlines\u2028", "温度 °C", "a<1] yes=9", "\\N{x}"]


@pytest.mark.parametrize("kind", [*TREE_KINDS, "linear"])
def test_dumps_are_xgboosts(kind, tmp_path):
    ours, theirs = stored_booster(kind), stored_booster(kind, pytest.importorskip("xgboost"))
    formats = ["text", "json"] + ["dot"] * (kind != "linear")
    for options in itertools.product([""], [False, True], formats):
        assert ours.get_dump(*options) == theirs.get_dump(*options)
        ours.dump_model(tmp_path / "ours", *options)
        theirs.dump_model(tmp_path / "theirs", *options)
        assert (tmp_path / "ours").read_text() == (tmp_path / "theirs").read_text()


@pytest.mark.parametrize("kind", TREE_KINDS)
def test_the_table_is_xgboosts(kind):
    theirs = stored_booster(kind, pytest.importorskip("xgboost")).trees_to_dataframe()
    pd.testing.assert_frame_equal(
        stored_booster(kind).trees_to_dataframe(), theirs, check_exact=True
    )


def leaf_by_json(booster, value):
    """Follow a stump's dump as a reader would. Without a condition, "yes" means "is set"."""
    root = json.loads(booster.get_dump(dump_format="json")[0], parse_constant=pytest.fail)
    if "split_condition" not in root:
        child = root["yes" if value == 1 else "no"]
    elif math.isnan(value):
        child = root["missing"]
    else:
        child = root["yes" if value < np.float32(root["split_condition"]) else "no"]
    return root["children"][child - 1]["leaf"]


def leaf_by_text(booster, value):
    pattern = r"0:\[f0(?:<(.*))?\] yes=(\d),no=(\d)(?:,missing=(\d))?"
    threshold, yes, no, missing = re.match(pattern, booster.get_dump()[0]).groups()
    is_yes = value == 1 if threshold is None else value < np.float32(threshold)
    return {"1": -1, "2": 1}[missing if missing and math.isnan(value) else yes if is_yes else no]


@lru_cache(maxsize=1)
def rows_by_id(booster):
    return {row["ID"]: row for row in booster.trees_to_dataframe().to_dict("records")}


def leaf_by_table(booster, value):
    rows = rows_by_id(booster)
    root = rows["0-0"]
    is_yes = value == 1 if pd.isna(root["Split"]) else value < np.float32(root["Split"])
    return rows[root["Missing" if math.isnan(value) else "Yes" if is_yes else "No"]]["Gain"]


@pytest.mark.parametrize(
    ("feature_type", "values"),
    [
        ("float", [0, 1e-45, 0.1, 1, -3e38, 3e38]),
        ("int", [-3, -2, 0, 1, 4, 5, 2**24, 2**31, 5e9, -5e9, 1e19]),
        ("i", [0, 1]),
    ],
)
def test_following_a_dump_gives_the_prediction(feature_type, values):
    values = np.float32([*values, np.nan])
    thresholds = [-np.inf, -5e9, -2.5, 0, 1e-45, 0.1, 1, 2.00001, 4.5, 2**31, 5e9, 3e38, np.inf]
    for threshold, default_left in itertools.product(thresholds, [False, True]):
        booster = booster_of(
            stump(threshold, default_left), schema=Schema(1, None, (feature_type,))
        )
        predictions = booster.inplace_predict(values[:, None]).tolist()
        for follow in leaf_by_json, leaf_by_text, leaf_by_table:
            assert [follow(booster, value) for value in values] == predictions, booster.get_dump()


@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_name_stays_whole_and_breaks_nothing(name):
    booster = booster_of(stump(), schema=Schema(1, (name,)))
    assert json.loads(booster.get_dump(dump_format="json")[0])["split"] == name
    assert booster.trees_to_dataframe()["Feature"][0] == name
    assert list(booster.get_score()) == [name]
    first, _, _ = booster.get_dump()[0].splitlines()
    assert json.loads(f'"{first.removeprefix("0:[").rpartition("<0.5]")[0]}"') == name
    label = re.search(
        r' 0 \[ label="((?:[^"\\]|\\["\\])*)" \]\n', booster.get_dump("", 0, "dot")[0]
    )
    shown = re.sub(r"\\(.)", r"\1", label[1]).replace("&amp;", "&")
    assert shown == name.replace("\n", r"\n").replace("\u2028", r"\u2028") + "<0.5"


def test_names_are_escaped_as_in_xgboosts_text_dumps():
    booster = booster_of(stump(), schema=Schema(1, ('a "b"\tc\\d\n温',)))
    theirs = pytest.importorskip("xgboost").Booster(model_file=booster.save_raw())
    assert booster.get_dump() == theirs.get_dump()


@pytest.mark.parametrize("default_left", [False, True])
def test_the_table_has_no_split_value_for_a_flag(default_left):
    booster = booster_of(stump(1, default_left), schema=Schema(1, None, ("i",)))
    root = rows_by_id(booster)["0-0"]
    assert pd.isna(root["Split"])
    assert (root["Yes"], root["No"], root["Missing"]) == ("0-2", "0-1", f"0-{2 - default_left}")


def test_the_table_has_no_split_value_for_a_flag_that_is_1_or_absent():
    schema = Schema(1, None, ("i",))
    booster = booster_of(stump(-np.inf, True), schema=schema, training=TrainingData(sparse=True))
    root = rows_by_id(booster)["0-0"]
    assert pd.isna(root["Split"])
    assert (root["Yes"], root["No"], root["Missing"]) == ("0-2", "0-1", "0-1")


def test_a_tree_deeper_than_pythons_stack_is_dumped():
    booster = booster_of(chain(1500))
    assert len(booster.get_dump()[0].splitlines()) == len(booster.trees_to_dataframe()) == 3001
    assert booster.get_dump(dump_format="json")[0].count("]}") == 1500


def test_a_feature_map_gives_names_and_types(tmp_path):
    fmap = tmp_path / "features.txt"
    fmap.write_bytes("0\todour=none\ti\r\n1 ring count int\n\n2\tgröße\tq\n".encode())
    trees = stump(2.00001), stump(1.5, feature=1), stump(0.25, feature=2)
    booster = booster_of(*trees, schema=Schema(3))
    assert [tree.splitlines()[0] for tree in booster.get_dump(fmap)] == [
        "0:[odour=none] yes=1,no=2",
        "0:[ring count<2] yes=1,no=2,missing=2",
        "0:[größe<0.25] yes=1,no=2,missing=2",
    ]
    assert list(booster.get_score(fmap)) == ["odour=none", "ring count", "größe"]
    assert booster.trees_to_dataframe(fmap)["Split"][3] == 2
    assert booster.get_split_value_histogram("ring count", fmap).to_numpy().tolist() == [[2.5, 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0 a q\n2 b q\n", "Line 2 .* index 1"),
        ("0 a real\n", "Line 1"),
        ("0 a q\n", "lists 1 features, but the model has 2"),
        ("0 a q\n1 a q\n", "unique"),
    ],
)
def test_a_wrong_feature_map_is_refused(tmp_path, content, message):
    (tmp_path / "map").write_text(content)
    with pytest.raises(XGBoostError, match=message):
        booster_of(stump(), schema=Schema(2)).get_dump(tmp_path / "map")


def test_a_dump_goes_to_text_and_binary_streams():
    booster, text, binary = stored_booster("forest"), io.StringIO(), io.BytesIO()
    for stream in text, binary:
        booster.dump_model(stream, dump_format="json")
    assert len(json.loads(text.getvalue())) == 18
    assert binary.getvalue().decode() == text.getvalue()


def test_formats_that_do_not_apply_are_refused():
    for dump_format in "xml", "dot:{", 'dot:{"colour":1}':
        with pytest.raises(XGBoostError, match="dump_format"):
            stored_booster("regression").get_dump(dump_format=dump_format)
    with pytest.raises(XGBoostError, match="gblinear"):
        stored_booster("linear").get_dump(dump_format="dot")
    with pytest.raises(XGBoostError, match="gblinear"):
        stored_booster("linear").trees_to_dataframe()
