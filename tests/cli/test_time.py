"""With `--time`, a model is checked only on rows later than those it learned from."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from lumenboost._boosting.folds import cut_in_time
from lumenboost.auto import _training
from lumenboost.cli import _fitting
from lumenboost.cli._examples import Examples
from lumenboost.cli._tables import paged
from tests.support import houses

RNG = np.random.default_rng(0)
DAYS = RNG.permutation(200) // 4
SALES = pl.DataFrame(
    {
        "Sold On": [date(2024, 1, 1) + timedelta(int(day)) for day in DAYS],
        "x": RNG.normal(size=200).round(3),
        "y": DAYS + 0.5,  # so that the labels tell which days a part has
    }
)
TRAIN = "train t.csv -t y --time sold_on -o m.json --nthread 1"


def span(examples):
    return int(examples.labels.min()), int(examples.labels.max())


@pytest.fixture
def fits(monkeypatch):
    """The first and last day that trained each fit, and that chose its rounds."""
    found, boost = [], _fitting.Learner._boost

    def recording(self, examples, stage, rounds, traced=None, validation=None):
        found.append((span(examples), validation and span(validation)))
        return boost(self, examples, stage, min(rounds, 2), traced, validation)

    monkeypatch.setattr(_fitting.Learner, "_boost", recording)
    return found


@pytest.mark.parametrize("flags", ["", "--drop sold_on", "--id sold_on", "--categorical sold_on"])
def test_the_latest_rows_score_the_model_and_the_next_latest_stop_it(shell, fits, flags):
    shell.write("t.csv", SALES.write_csv(date_format="%d/%m/%Y"))
    trained = shell.run(f"{TRAIN} {flags} --json").json()
    assert fits == [((0, 33), (34, 39)), ((0, 49), None)]
    assert trained["held_out_rows"] == 40
    is_feature = "Sold On" in [feature["name"] for feature in trained["features"]]
    assert is_feature == (not flags.startswith(("--drop", "--id")))
    assert shell.run("inspect m.json --json").json()["time"] == "Sold On"


def test_a_table_on_disk_is_split_alike(shell, fits, monkeypatch):
    monkeypatch.setattr(paged, "_COPIES_IN_MEMORY", 10**9)
    shell.write("t.csv", SALES.with_columns(copy="y"))
    result = shell.run(f"{TRAIN} --drop sold_on --memory-limit 1GB")
    assert fits[0] == ((0, 33), (34, 39))
    assert "kept on disk" in result.err
    assert "--drop copy" in result.err
    assert "latest by 'Sold On'" in result.out


def test_folds_chain_forward(shell, fits):
    shell.write("t.csv", SALES)
    shell.run("cv t.csv -t y --time sold_on --folds 4 -n 2")
    assert fits == [((0, last), None) for last in (9, 19, 29, 39)]


def test_a_fold_of_one_time_gets_fixed_rounds(shell, fits):
    shell.write("t.csv", SALES.with_columns(month=pl.format("2024-0{}", pl.Series(1 + DAYS // 10))))
    result = shell.run("cv t.csv -t y --time month --folds 4")
    assert fits[:2] == [((0, 9), None), ((0, 9), (10, 19))]
    assert "Fold 1 of 4: no later rows" in result.err
    shell.fails("cv t.csv -t y --time month --folds 4 --auto", 3, "one 'month'", "fewer --folds")
    shell.fails("cv t.csv -t y --time month", 3, "5 different values of 'month'", "need 6")


@pytest.mark.parametrize(
    ("command", "last_days"),
    [
        (TRAIN, [49]),
        (f"{TRAIN} --no-refit", [39]),
        ("cv t.csv -t y --time sold_on --folds 2 --nthread 1", [16, 32]),
    ],
)
def test_autoboost_is_given_the_times(shell, monkeypatch, command, last_days):
    given, fit = [], _training.train_automatically

    def recording(*arguments):
        given.append(arguments[-1].time.max())
        return fit(*arguments)

    monkeypatch.setattr(_training, "train_automatically", recording)
    shell.write("t.csv", SALES)
    shell.run(f"{command} --auto")
    assert given == [np.datetime64("2024-01-01") + np.timedelta64(day, "D") for day in last_days]


@pytest.mark.parametrize("flags", ["", "--drop when"])
@pytest.mark.parametrize(
    ("cells", "mention"),
    [
        (["1", "2", "", "4"], "line 4, column 'when': the time is missing"),
        (["NA"] * 4, "line 2, column 'when': the time is missing"),
        (["", "spring", "autumn", "winter"], "line 3, column 'when': 'spring' is not a date"),
        (["1", "2", "3", "soon"], "line 5, column 'when': 'soon' is not a number"),
        (["7"] * 4, "'when' is the same in every row"),
    ],
)
def test_times_that_give_no_order_are_refused(shell, flags, cells, mention):
    shell.write("t.csv", "x,when,y\n" + "".join(f"{i},{c},{i}.5\n" for i, c in enumerate(cells)))
    shell.fails(f"train t.csv -t y --time when -o m.json {flags}", 3, mention)


def test_a_class_that_only_later_rows_have_is_named(shell):
    shell.write("t.csv", SALES.with_columns(y=np.where(DAYS < 45, DAYS % 2, 2)))
    assert (
        "Training: the earlier rows, which it learns from, lack 2."
        in shell.run(f"{TRAIN} -n 1").err
    )


def test_a_time_that_cannot_help_is_not_passed_over(shell):
    shell.write("t.parquet", houses.parquet(houses.frame()))
    command = "train t.parquet -t price -o m.json -n 1"
    assert "--time has no effect" in shell.run(f"{command} --time sold --holdout 0").err
    shell.fails(f"{command} --time price", 2, "--time and --target")
    shell.fails(f"{command} --time garden", 3, "row 1, column 'garden'", "not a date")


@pytest.mark.parametrize(
    "groups", [np.arange(200) % 10, (DAYS + DAYS % 7) // 3], ids=["panel", "visits"]
)
def test_held_out_rows_are_both_later_and_of_other_groups(groups):
    examples = Examples("regression", SALES, DAYS + 0.5, np.arange(200), None, groups, DAYS)
    for kept, held in [examples.hold_out(0.2, seed=0), *examples.folds(3, seed=0)]:
        assert kept.times.max() < held.times.min()
        assert not set(kept.groups) & set(held.groups)


@pytest.mark.parametrize(
    ("sizes", "periods"),
    [
        ([2, 2, 2, 2, 2, 2], [0, 0, 1, 1, 2, 2]),
        ([90, 1, 1, 1], [0, 1, 2, 2]),
        ([1, 1, 1, 90], [0, 0, 1, 2]),
    ],
)
def test_periods_part_no_time_and_are_never_empty(sizes, periods):
    times = np.repeat(np.arange(len(sizes)), sizes)[::-1]
    np.testing.assert_array_equal(cut_in_time(times, [1 / 3, 2 / 3]), np.array(periods)[times])
