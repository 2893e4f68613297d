"""Every kind of date and time, over its whole range: as categories, in batches, arriving late."""

import datetime as dt
import pickle
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lumenboost as xgb
from lumenboost._data.tables.schema import Schema
from lumenboost.core import XGBoostError
from tests.support.matrices import Batches, cells_of, read_under, schema_of

pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan
PARIS = ZoneInfo("Europe/Paris")
EAST = dt.timezone(dt.timedelta(hours=5, minutes=30))
ROUTES = ("in place", "matrix")
AGES = ["0001-01-01", "1969-12-31", "9999-12-31"]


def objects(*values):
    return pd.Series(values, dtype=object)


def periods(frequency, *texts):
    return pd.Series(pd.PeriodIndex(texts, freq=frequency))


def in_arrow(values, kind):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


# Three ascending values each.
COLUMNS = {
    **{unit: pd.Series(np.array(AGES, f"M8[{unit}]")) for unit in ("s", "ms", "us")},
    "ns": pd.Series(np.array([-(2**62), 1, 2**62 + 1], "M8[ns]")),
    "beyond Python": pd.Series(np.array(["-0044-03-15", "2000-01-01", "12000-01-01"], "M8[s]")),
    "UTC": pd.Series(np.array(AGES, "M8[s]")).dt.tz_localize("UTC"),
    "Paris": pd.Series(pd.to_datetime(["1900-01-01", "2031-01-05", "2031-07-05"])).dt.tz_localize(
        PARIS
    ),
    "offset": pd.Series(pd.date_range("2031-05-05", periods=3, tz=EAST)),
    "dates": objects(dt.date.min, dt.date(2031, 5, 5), dt.date.max),
    "datetimes": objects(dt.datetime.min, dt.datetime(2031, 5, 5, 1, 2, 3, 4), dt.datetime.max),
    "times": objects(dt.time.min, dt.time(12, 0, 0, 500), dt.time.max),
    "durations": pd.Series(pd.to_timedelta(["-1h", "1ns", "400 days 1s"])),
    "long durations": pd.Series(np.array([-(10**12), 5, 10**12], "m8[s]")),
    "years": periods("Y", "1700", "2031", "9999"),
    "fiscal quarters": periods("Q-MAR", "2031Q1", "2031Q2", "2032Q1"),
    "months": periods("M", "1500-01", "2031-05", "9999-12"),
    "first months": pd.Series([pd.Period(ordinal=n, freq="M") for n in (-23628, -23000, 0)]),
    "weeks": periods("W", "2031-05-05", "2031-05-12", "2031-05-19"),
    "days": periods("D", "1500-01-01", "2031-05-05", "9999-12-31"),
    "hours": periods("h", "2031-05-05 00:00", "2031-05-05 01:00", "2031-05-05 02:00"),
    "Arrow dates": in_arrow([dt.date.min, dt.date(2031, 5, 5), dt.date.max], pa.date32()),
    "Arrow times": in_arrow([dt.time.min, dt.time(1), dt.time(23, 59, 59)], pa.time32("s")),
    "Arrow zone": in_arrow([0, 10**9, 2 * 10**9], pa.timestamp("s", "+05:30")),
    "Arrow durations": in_arrow([-1, 10**3, 10**12], pa.duration("ms")),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", COLUMNS)
def test_categories_and_plain_times_stand_for_each_other(kind, route):
    plain = pd.DataFrame({"when": COLUMNS[kind].reindex([2, 0, 3, 1] * 3)})
    declared = plain.astype("category")
    assert_array_equal(read_under(schema_of(declared), plain, route)[:, 0], [2, 0, NAN, 1] * 3)
    assert_array_equal(read_under(schema_of(declared), plain[:1], route), [[2]])
    expected = cells_of(xgb.DMatrix(plain))
    assert_array_equal(read_under(schema_of(plain), declared, route), expected)


@pytest.mark.parametrize("frequency", ["Y-JAN", "Q-AUG", "W-SAT", "h", "15min", "s", "ms", "ns"])
def test_periods_are_stored_alike_by_every_pandas(frequency):
    offset = pd.offsets.YearEnd(month=1) if frequency == "Y-JAN" else frequency
    periods = pd.period_range("2031-05-05", periods=3, freq=offset)
    clock = schema_of(pd.DataFrame({"when": periods})).clocks[0]
    assert (clock.period, clock.origin) == (frequency, periods[1].start_time.value // 10**9)


def test_periods_survive_pickling_and_storage():
    plain = pd.DataFrame({"when": COLUMNS["fiscal quarters"]})
    matrix = pickle.loads(pickle.dumps(xgb.DMatrix(plain)))
    codes = matrix._dataset.features_for(schema_of(plain.astype("category")))
    assert codes.rows(0, 3)[:, 0].tolist() == [0, 1, 2]
    schema = schema_of(plain)
    assert Schema.from_stored(1, extras=schema.extras()).clocks == schema.clocks


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("library", [pl.DataFrame, pa.table, dict])
@pytest.mark.parametrize(
    ("stored", "value"),
    [
        ("2031-05-05 00:00:00", dt.date(2031, 5, 5)),
        ("0001-01-01", dt.datetime.min),
        ("9999-12-31 23:59:59.999999", dt.datetime.max),
        ("2031-05-05 00:00:00+05:30", dt.datetime(2031, 5, 4, 20, 30, tzinfo=PARIS)),
        ("2031-05-05 00:00:00-03:00", dt.datetime(2031, 5, 5, 3, tzinfo=dt.UTC)),
        ("09:30:00", dt.time(9, 30)),
        ("-1 days +23:00:00", dt.timedelta(hours=-1)),
        ("1 day, 0:00:00.500000", dt.timedelta(1, 0.5)),
    ],
)
def test_the_text_in_a_model_file_is_matched_from_any_library(stored, value, library, route):
    categories = [np.array(["other", stored], dtype=object)]
    schema = Schema.from_stored(1, ["when"], ["c"], categories)
    assert read_under(schema, library({"when": [value]}), route).tolist() == [[1]]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", [pa.timestamp("s"), pa.duration("s"), pa.time64("ns")])
def test_arrow_dictionaries_of_times_that_python_cannot_hold(kind, route):
    plain = pa.array([8 * 10**13 + 1, 10**12 + 1, 8 * 10**13 + 1], kind)
    schema = schema_of(pa.table({"when": plain.dictionary_encode()}))
    assert read_under(schema, pa.table({"when": plain}), route)[:, 0].tolist() == [0, 1, 0]


def test_time_categories_report_unseen_times_and_lost_zones():
    local = pd.DataFrame({"when": pd.date_range("2031-05-05", periods=4, freq="h", tz=PARIS)})
    schema = schema_of(local.astype("category"))
    with pytest.warns(UserWarning, match="unseen.*2031-05-05T22"):
        assert np.isnan(read_under(schema, local[:1] + pd.Timedelta("1D"), "in place")).all()
    with pytest.warns(UserWarning, match=r"no time zone.*\+02:00"):
        read_under(schema, pd.DataFrame({"when": [dt.datetime(2031, 5, 5)]}), "in place")


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        ([dt.datetime.min.replace(tzinfo=EAST), dt.datetime.min.replace(tzinfo=dt.UTC)], 19_800),
        ([pd.Timestamp(1, unit="ns"), dt.datetime(9999, 1, 1)], 253_370_764_800),
        ([dt.timedelta(0), dt.timedelta.max], 86_400 * 10**9),
        ([pd.Period("2031-01", "M"), pd.Period("2031-02", "M")], 86_400 * 31),
    ],
)
def test_python_objects_at_the_ends_of_their_range(values, seconds):
    first, second = cells_of(xgb.DMatrix([{"when": value} for value in values]))[:, 0]
    assert_allclose(second - first, seconds, rtol=1e-6)


@pytest.mark.parametrize("unit", ["Y", "W", "D", "h", "15m", "s", "ms", "10us"])
def test_numpy_units_survive_pickling(unit):
    column = np.array(AGES, f"M8[{unit}]")[:, None]
    matrix = pickle.loads(pickle.dumps(xgb.DMatrix(column)))
    assert_array_equal(matrix._dataset.provenance.exact[0].values, column[:, 0])


def test_one_polars_row_beyond_the_calendar_of_python():
    frame = pl.DataFrame({"day": pl.Series([4_000_000]).cast(pl.Date), "x": [1.0]})
    assert cells_of(xgb.DMatrix(frame)).tolist() == [[4_000_000, 1]]


def test_batches_may_differ_in_their_unit_of_time():
    parts = [np.array([text], f"M8[{u}]") for text, u in zip(AGES, ("D", "ns", "s"), strict=True)]
    matrix = xgb.DMatrix(Batches([{"data": {"when": part}} for part in parts]))
    assert_array_equal(cells_of(matrix), cells_of(xgb.DMatrix({"when": np.array(AGES, "M8[s]")})))


EMPTY = ["float64", "object", "str", "category", "M8[ns]", "m8[s]", "datetime64[s, UTC]"]
LATE = {
    "timestamps": pd.date_range("2031-01-01", periods=40, freq="s"),
    "dates": [dt.date(9999, 1, 1) + dt.timedelta(day) for day in range(40)],
    "durations": pd.to_timedelta(np.arange(40), "m"),
    "periods": pd.period_range("2031-01", periods=40, freq="M"),
    "text": ["air"] * 20 + ["sea"] * 20,
    "numbers": np.arange(40.0),
}
Y = np.repeat([0.0, 10.0], 20)
PARAMS = {"nthread": 1, "eta": 1, "lambda": 0}


def early_and_late(empty, kind):
    early = pd.DataFrame({"size": 1.0, "shipped": pd.Series([None] * 40, dtype=empty)})
    return early, early.assign(shipped=LATE[kind])


@pytest.mark.parametrize("kind", LATE)
@pytest.mark.parametrize("empty", EMPTY)
def test_a_column_that_is_empty_in_one_batch_takes_its_type_from_the_others(empty, kind):
    early, late = early_and_late(empty, kind)
    matrix, expected = xgb.DMatrix(Batches([{"data": early}, {"data": late}])), xgb.DMatrix(late)
    assert_array_equal(cells_of(matrix)[:, 1], [*[NAN] * 40, *cells_of(expected)[:, 1]])
    assert matrix.feature_types == expected.feature_types


@pytest.mark.parametrize("kind", LATE)
@pytest.mark.parametrize("empty", EMPTY)
def test_continued_training_uses_a_column_that_was_empty(empty, kind):
    early, late = early_and_late(empty, kind)
    first = xgb.train(PARAMS, xgb.DMatrix(early, Y), 1)
    before = first.save_raw()
    matrix = xgb.QuantileDMatrix(late[["shipped", "size"]], Y)
    saved = xgb.train(PARAMS, matrix, 1, xgb_model=first).save_raw()
    assert_allclose(xgb.Booster(model_file=saved).inplace_predict(late), Y, atol=1e-5)
    assert first.save_raw() == before


def test_updating_by_hand_uses_a_column_that_was_empty():
    early, late = early_and_late("float64", "timestamps")
    booster = xgb.train(PARAMS, xgb.DMatrix(early, Y), 1)
    booster.update(xgb.DMatrix(early, Y), 1)
    before = booster.save_raw()
    with pytest.raises(XGBoostError, match="label"):
        booster.update(xgb.DMatrix(late), 2)
    assert booster.save_raw() == before
    booster.update(xgb.DMatrix(late, Y), 2)
    assert_allclose(booster.inplace_predict(late), Y, atol=1e-5)


def test_a_column_that_has_since_held_numbers_keeps_that_type():
    early, late = early_and_late("float64", "timestamps")
    numbers = xgb.DMatrix(np.c_[np.ones(40), Y], Y, feature_names=["size", "shipped"])
    booster = xgb.train(PARAMS, xgb.DMatrix(early, Y), 1)
    booster = xgb.train(PARAMS, numbers, 1, xgb_model=booster)
    with pytest.raises(XGBoostError, match="'shipped' holds datetime values"):
        xgb.train(PARAMS, xgb.DMatrix(late, Y), 1, xgb_model=booster)


def test_times_that_a_reference_cannot_read_are_reported():
    early, late = early_and_late("float64", "dates")
    with pytest.warns(UserWarning, match="'shipped' was empty"):
        xgb.QuantileDMatrix(late, ref=xgb.QuantileDMatrix(early))
