"""At prediction, columns are found by name and categories by value."""

import datetime as dt
import json
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from lumenboost import DMatrix
from lumenboost._data.tables.adapters import adapt
from lumenboost._data.tables.schema import Clock, Schema
from lumenboost.core import XGBoostError
from tests.support.matrices import FRAME_LIBRARIES, cells_of, read_under, schema_of

pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan


@pytest.fixture(params=["in place", "matrix"])
def read(request):
    return partial(read_under, route=request.param)


@pytest.fixture
def schema():
    return schema_of(pd.DataFrame({"wood": ["oak", "ash", "fir"], "age": [1.0, 2.0, 3.0]}))


@pytest.mark.parametrize("library", FRAME_LIBRARIES)
def test_columns_are_reordered_and_extra_ones_ignored(schema, read, library):
    frame = FRAME_LIBRARIES[library]({"id": [8, 9], "age": [5, 6], "wood": ["oak", "fir"]})
    assert_array_equal(read(schema, frame), [[2, 5], [1, 6]])


def test_columns_of_one_dtype_are_reordered_too(read):
    frame = pd.DataFrame([[1.0, 2.0]], columns=["b", "a"])
    assert_array_equal(read(Schema(2, ("a", "b")), frame), [[2, 1]])


def test_without_validation_columns_go_by_position_and_categories_still_by_value(schema):
    frame = pd.DataFrame({"x": ["oak"], "y": [4]})
    assert_array_equal(adapt(frame, schema=schema, validate=False)[0].rows(0, 1), [[2, 4]])
    assert_array_equal(DMatrix(frame)._dataset.features_for(schema, False).rows(0, 1), [[2, 4]])


def test_an_absent_column_is_named(schema, read):
    with pytest.raises(XGBoostError, match=r"lack a column.*'age'\. Did you mean 'Age'"):
        read(schema, pd.DataFrame({"wood": ["oak"], "Age": [1]}))


@pytest.mark.parametrize(
    ("width", "words"), [(1, "too few columns: 1"), (3, "too many columns: 3")]
)
def test_the_wrong_number_of_columns_is_refused(read, width, words):
    with pytest.raises(XGBoostError, match=words):
        read(Schema(2), np.ones((1, width)))


@pytest.mark.parametrize("n_rows", [1, 10])
def test_unseen_categories_are_missing_and_reported_once(schema, read, n_rows):
    wood = pd.Categorical(["elm", "oak"] * n_rows, ["yew", "oak", "elm"])
    frame = pd.DataFrame({"wood": wood, "age": 1.0})
    with pytest.warns(UserWarning, match=r"column 'wood' has 'elm'\.") as caught:
        first = read(schema, frame)
    assert len(caught) == 1
    assert_array_equal(first, [[NAN, 1], [2, 1]] * n_rows)
    assert_array_equal(read(schema, frame), first)


def test_ever_new_categories_go_quiet(schema, read):
    with pytest.warns(UserWarning, match="and 195 more"):
        read(schema, pd.DataFrame({"wood": [f"a{i}" for i in range(200)], "age": 1}))
    assert np.isnan(read(schema, pd.DataFrame({"wood": ["another"], "age": 1}))[0, 0])


@pytest.mark.parametrize("dtype", [object, float, "string", "category", "Int64", "M8[s]"])
def test_a_column_of_nulls_is_missing_whatever_its_type(read, dtype):
    training = pd.DataFrame({"c": ["a"], "n": [1.0], "t": [dt.datetime(2025, 1, 1)]})
    nulls = pd.DataFrame({name: pd.Series([None] * 12, dtype=dtype) for name in training})
    assert np.isnan(read(schema_of(training), nulls)).all()


def test_a_column_that_was_null_in_training_may_hold_anything_later(read):
    schema = schema_of(pd.DataFrame({"note": [NAN, NAN], "age": [1, 2]}))
    with pytest.warns(UserWarning, match="'note' has 'late'"):
        assert_array_equal(read(schema, pd.DataFrame({"note": ["late"], "age": 3})), [[NAN, 3]])


@pytest.mark.parametrize("dtype", ["int64", "uint32", "float64", "category", "str", "object"])
def test_integer_categories_match_in_any_type(read, dtype):
    codes = [90_000_001, 90_000_000]
    schema = schema_of(pd.DataFrame({"zip": pd.Categorical(codes, [7, *codes])}))
    frame = pd.DataFrame({"zip": pd.Series([90_000_001, 7]).astype(dtype)})
    assert_array_equal(read(schema, frame), [[1], [0]])


def test_a_categorical_type_put_on_numbers_is_seen_through(read):
    schema = schema_of(pd.DataFrame({"rooms": [1, 2]}))
    frame = pd.DataFrame({"rooms": pd.Categorical([5, None, 3])})
    assert_array_equal(read(schema, frame), [[5], [NAN], [3]])


def test_a_model_of_bare_codes_takes_declared_categories_but_not_text(read):
    schema = schema_of(np.zeros((1, 1)), feature_types=["c"])
    assert read(schema, pd.DataFrame({"x": pd.Categorical(["b"], ["a", "b"])})) == 1
    with pytest.raises(XGBoostError, match="held category codes"):
        read(schema, pd.DataFrame({"x": ["b"]}))


def test_arrays_give_codes_or_values(schema):
    assert_array_equal(read_under(schema, [[2, 5]], "in place"), [[2, 5]])
    assert_array_equal(read_under(schema, [["oak", 5], [None, 6]], "in place"), [[2, 5], [NAN, 6]])


@pytest.mark.parametrize(
    ("trained", "given", "words"),
    [
        (1.0, "tall", r"'x' holds text or categories \('tall' in row 0\).*held numbers"),
        (dt.date(2025, 1, 1), 3.0, "holds numbers.*held date values"),
        (dt.date(2025, 1, 1), dt.timedelta(1), "holds duration values"),
        (1.0, dt.date(2025, 1, 1), "holds date values"),
    ],
)
def test_a_column_that_changed_type_is_refused(read, trained, given, words):
    with pytest.raises(XGBoostError, match=words):
        read(schema_of(pd.DataFrame({"x": [trained]})), pd.DataFrame({"x": [given]}))


def test_dates_and_timestamps_stand_for_each_other(read):
    day, noon = dt.date(1970, 1, 3), dt.datetime(1970, 1, 3, 12)
    assert read(schema_of(pd.DataFrame({"x": [day]})), pd.DataFrame({"x": [noon]})) == 2.5
    assert read(schema_of(pd.DataFrame({"x": [noon]})), pd.DataFrame({"x": [day]})) == -43_200


def test_bare_numbers_cannot_stand_for_timestamps():
    schema = schema_of(pd.DataFrame({"at": [dt.datetime(2025, 1, 1)]}))
    with pytest.raises(XGBoostError, match="'at' held timestamps"):
        adapt(np.array([[1.7e9]]), schema=schema)


def test_slices_are_matched_from_their_exact_times():
    stamps = np.array([0, 10**8, 2 * 10**9 + 1], dtype="M8[s]")
    part = DMatrix(pd.DataFrame({"at": stamps})).slice([2])
    schema = schema_of(pd.DataFrame({"at": stamps[2:] - np.timedelta64(1, "s")}))
    assert part._dataset.features_for(schema).rows(0, 1) == 1


def test_a_matrix_that_already_agrees_is_used_as_it_is(schema):
    dataset = DMatrix(pd.DataFrame({"wood": ["ash", "fir", "oak"], "age": 0}))._dataset
    assert dataset.aligned_with(schema) is dataset


def test_matching_follows_later_changes_to_the_matrix():
    schema = Schema(2, ("a", "b"))
    matrix = DMatrix([[1.0, 2.0]], feature_names=["b", "a"], feature_weights=[3, 4])
    assert matrix._dataset.aligned_with(schema).targets.feature_weights.tolist() == [4, 3]
    matrix.set_label([7])
    assert matrix._dataset.aligned_with(schema).targets.labels == 7
    matrix.feature_names = ["a", "b"]
    assert_array_equal(matrix._dataset.features_for(schema).rows(0, 1), [[1, 2]])


def test_categories_can_be_handed_to_another_matrix():
    first = DMatrix(pd.DataFrame({"wood": ["oak", "ash"]}))
    second = DMatrix(pd.DataFrame({"wood": ["oak"]}), feature_types=first.get_categories())
    assert cells_of(second) == 1


def test_a_schema_survives_storage():
    schema = schema_of(pd.DataFrame({"at": [dt.datetime(2025, 1, 1)], "no": [None], "c": ["a"]}))
    extras = json.loads(json.dumps(schema.extras()))
    stored = Schema.from_stored(3, schema.names, schema.types, schema.categories, extras)
    assert (stored.clocks, stored.blank) == ({0: Clock("datetime", 1_735_689_600)}, {1})
    assert schema_of(pd.DataFrame({"n": [1], "c": ["a"]})).extras() == {}


@pytest.mark.parametrize(
    "extras",
    [
        [],
        {"blank": [1]},
        {"blank": [[0]]},
        {"clocks": 3},
        {"clocks": [{"feature": 0, "kind": "era", "origin": 0}]},
        {"clocks": [{"feature": 0, "kind": "datetime", "origin": 2**70}]},
    ],
)
def test_a_damaged_schema_is_refused(extras):
    with pytest.raises(XGBoostError, match="damaged"):
        Schema.from_stored(1, extras=extras)


@pytest.mark.parametrize("library", [*FRAME_LIBRARIES, "objects"])
def test_local_time_against_time_without_a_zone_is_reported(library, read):
    def table(zone):
        stamps = [dt.datetime(2024, 1, day, tzinfo=zone and ZoneInfo(zone)) for day in (1, 2)]
        if library == "objects":
            return pd.DataFrame({"at": stamps}, dtype=object)
        if library == "polars" and zone:  # the first releases would convert them to UTC
            return pl.Series("at", stamps).dt.convert_time_zone(zone).to_frame()
        return FRAME_LIBRARIES[library]({"at": stamps})

    def stored(zone):
        schema = DMatrix(table(zone))._dataset.schema
        return Schema.from_stored(1, schema.names, schema.types, extras=schema.extras())

    for trained, given in (("Asia/Tokyo", None), (None, "Asia/Tokyo")):
        with pytest.warns(UserWarning, match="'at' has .*Asia/Tokyo"):
            read(stored(trained), table(given))
    for trained, given in (("Asia/Tokyo", "UTC"), ("UTC", None), (None, "UTC"), (None, None)):
        read(stored(trained), table(given))


@pytest.mark.parametrize("library", FRAME_LIBRARIES)
@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ([f"{n * 1.5}" for n in range(30)] + ["?"], r"numbers \(but for values such as '\?'\)"),
        ([f"${n},200.50" for n in range(1, 30)], "numbers"),
        ([f"2024-03-{n:02} 10:00" for n in range(1, 30)], "dates"),
        ([f"{n}/3/2024" for n in range(1, 30)], "dates"),
    ],
)
def test_numbers_and_dates_left_as_text_are_reported(library, texts, words):
    with pytest.warns(UserWarning, match=f"'x' is text that looks like {words}"):
        DMatrix(FRAME_LIBRARIES[library]({"x": texts}))
    DMatrix(pd.DataFrame({"x": texts}, dtype="category"))


@pytest.mark.parametrize(("form", "count"), [("{}", 10), ("{:05}", 500), ("A{}", 500)])
def test_codes_and_short_scales_are_fine_as_text(form, count):
    matrix = DMatrix(pd.DataFrame({"x": [form.format(n) for n in range(count)]}))
    assert matrix.feature_types == ["c"]
