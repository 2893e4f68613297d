"""Files that XGBoost 1.6 to 3.4 wrote; see fixtures/make_xgboost_models.py."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import lumenboost
from lumenboost._model import files
from lumenboost._model.files import json_text, ubjson
from lumenboost._model.files.writer import write_model
from tests.support.model_files import RELEASES, expected, model_of, stored, stump

CASES = [(release, kind) for release in RELEASES for kind in expected(release)["margins"]]
pytestmark = pytest.mark.filterwarnings("ignore:.*(cut short|deprecated)")


def margins(library, raw, rows):
    booster = library.Booster(model_file=bytearray(raw))
    return booster.predict(library.DMatrix(rows), output_margin=True, validate_features=False)


@pytest.mark.parametrize(("release", "kind"), CASES)
def test_margins_are_those_of_the_release_that_wrote_the_file(release, kind):
    truth = expected(release)
    from_json, from_ubj = (
        files.from_bytes(stored(f"{kind}.{x}", release)) for x in ("json", "ubj")
    )
    assert files.to_bytes(from_json) == files.to_bytes(from_ubj)
    assert from_ubj.n_rounds == truth["rounds"]
    actual = margins(lumenboost, stored(f"{kind}.ubj", release), np.array(truth["rows"]))
    # Releases differ in the order of float32 additions, and in the last bit of the link.
    np.testing.assert_allclose(actual, truth["margins"][kind], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("release", RELEASES)
def test_xgboost_loads_old_models_as_we_save_them(release, raw_format):
    xgboost = pytest.importorskip("xgboost")
    truth = expected(release)
    for kind, wanted in truth["margins"].items():
        raw = files.to_bytes(files.from_bytes(stored(f"{kind}.ubj", release)), raw_format)
        actual = margins(xgboost, raw, np.array(truth["rows"]))
        np.testing.assert_allclose(actual, wanted, rtol=1e-6, atol=1e-6, err_msg=kind)


# We write DART in the layout that more releases read, and clear the stale fields of pruned nodes.
@pytest.mark.parametrize("kind", sorted(set(expected()["margins"]) - {"dart", "pruned"}))
@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_we_write_the_very_bytes_that_xgboost_wrote(kind, raw_format):
    raw, codec = stored(f"{kind}.{raw_format}"), {"json": json_text, "ubj": ubjson}[raw_format]
    model = files.from_bytes(raw)
    assert codec.encode(write_model(model)) == files.to_bytes(model, raw_format)
    # Undo the two differences that are there for older releases.
    ours, theirs = write_model(model), json.loads(stored(f"{kind}.json"))["learner"]
    sizes = ours["learner"]["learner_model_param"]
    assert sizes["base_score"].strip("[]") in theirs["learner_model_param"]["base_score"]
    sizes["base_score"] = theirs["learner_model_param"]["base_score"]
    for tree in ours["learner"]["gradient_booster"]["model"].get("trees", ()):
        tree["tree_param"]["num_deleted"] = tree["tree_param"]["num_deleted"].split()[0]
    assert codec.encode(ours) == raw


def written(model):
    return json.loads(files.to_bytes(model, "json"))["learner"]


@pytest.mark.parametrize(
    ("scores", "text", "count"),
    [
        ([0.25], "2.5E-1", "0"),
        ([3, 3], "3E0", "0"),
        ([3, 0.25], "[3E0,2.5E-1]", "0 (this model needs XGBoost 3.1 or later)"),
    ],
)
def test_releases_before_3_1_get_a_base_score_that_they_read_or_a_file_that_they_refuse(
    scores, text, count
):
    model = model_of(stump(), num_target=len(scores))
    model.base_score[:] = scores
    learner = written(model)
    assert learner["learner_model_param"]["base_score"] == text
    assert learner["gradient_booster"]["model"]["trees"][0]["tree_param"]["num_deleted"] == count
    booster = lumenboost.Booster(model_file=bytearray(files.to_bytes(model)))
    config = json.loads(booster.save_config())
    assert json.loads(config["learner"]["learner_model_param"]["base_score"]) == scores


def test_a_linear_model_is_written_with_the_one_base_score_that_it_uses():
    model = files.from_bytes(stored("linear.ubj"))
    assert len(set(model.base_score)) > 1
    assert np.float32(written(model)["learner_model_param"]["base_score"]) == model.base_score[0]


def test_vector_leaves_are_also_written_where_releases_before_3_2_look():
    tree = stump(leaves=([1, 2], [3, 4]))
    tree.base_weights[:] = 9
    (fields,) = written(model_of(tree, num_target=2))["gradient_booster"]["model"]["trees"]
    assert fields["base_weights"] == [9, 9, 1, 2, 3, 4]
    assert (tree.base_weights == 9).all()


def test_dart_with_vector_leaves_is_closed_to_releases_before_3_3():
    model = model_of(stump(leaves=([1, 2], [3, 4])), num_target=2)
    model = replace(model, booster=model.booster.reweighted([0.5]))
    assert "needs XGBoost 3.3" in written(model)["gradient_booster"]["gbtree"]["name"]
    for library in lumenboost, pytest.importorskip("xgboost"):
        assert margins(library, files.to_bytes(model), np.ones((1, 1))).tolist() == [[1.5, 2]]


@pytest.mark.parametrize("release", RELEASES[2:])
def test_only_the_quantiles_of_3_4_are_sorted(release):
    document = json.loads(stored("quantiles.json", release))
    document["learner"]["learner_model_param"]["base_score"] = "[9,-9]"
    booster = lumenboost.Booster(model_file=bytearray(json.dumps(document).encode()))
    low, high = booster.inplace_predict(np.zeros((1, 4)))[0]
    assert (low < high) == (release == "3.4")


@pytest.mark.parametrize("release", ["3.1", "3.2", "3.3", "3.4"])
def test_stored_categories_are_matched_by_value(release):
    truth = expected(release)
    rows = np.array(truth["rows"])
    codes = np.nan_to_num(rows[:, 2:], nan=-1).astype(int)
    woods = ["ash", "birch", "cedar", "elm", "fir", "oak"]
    name = pd.Categorical.from_codes(codes[:, 0], woods).reorder_categories(woods[::-1])
    grade = pd.Categorical.from_codes(codes[:, 1], [-3, 5, 70]).reorder_categories([70, -3, 5])
    frame = pd.DataFrame({"a": rows[:, 0], "b": rows[:, 1], "name": name, "grade": grade})
    booster = lumenboost.Booster(model_file=bytearray(stored("categories.ubj", release)))
    wanted = truth["margins"]["categories"]
    np.testing.assert_allclose(booster.inplace_predict(frame), wanted, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("release", ["3.1", "3.2"])
def test_category_names_that_xgboost_cut_short_are_restored_or_reported(release):
    with pytest.warns(UserWarning, match="the last 1 of 6 are lost"):
        model = files.from_bytes(stored("non_ascii_categories.json", release))
    assert list(model.schema.categories[2][:5]) == ["Köln", "Lund", "Malmö", "Oslo", "Turku"]


def test_fields_that_releases_before_1_6_lack_take_their_defaults():
    document = json.loads(stored("regression.json", "1.6"))
    learner = document["learner"]
    forest = learner["gradient_booster"]["model"]
    del learner["feature_names"], learner["feature_types"]
    del learner["learner_model_param"]["num_target"]
    del forest["gbtree_model_param"]["num_parallel_tree"]
    for tree in forest["trees"]:
        del tree["split_type"], tree["categories"]
        tree["default_left"] = [bool(flag) for flag in tree["default_left"]]
    older = files.from_bytes(json.dumps(document, indent=2).encode())
    assert files.to_bytes(older) == files.to_bytes(
        files.from_bytes(stored("regression.ubj", "1.6"))
    )


def test_a_file_from_a_later_xgboost_loads_with_a_warning():
    raw = stored("regression.json").replace(b"[3,4,1]", b"[3,5,0]")
    with pytest.warns(UserWarning, match=r"XGBoost 3\.5"):
        assert files.from_bytes(raw).n_rounds == 3
