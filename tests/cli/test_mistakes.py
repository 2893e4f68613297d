"""A mistake ends with a message that helps, its own exit code, and nothing overwritten."""

import pytest

from tests.support.houses import NAMES, with_cell, with_header
from tests.support.versions import needs

TRAIN = "train houses.csv --output model.json"
PRICE = f"{TRAIN} --target price --id ref"


@pytest.mark.parametrize(
    ("command", "code", "mentions"),
    [
        ("trian", 2, ["No such command"]),
        pytest.param("trian", 2, ["train"], marks=needs("typer", "0.20", "suggestions")),
        (TRAIN, 2, ["--target", "'home city'"]),
        (f"{TRAIN} --target prize", 2, ["Did you mean 'price'?"]),
        (f"{TRAIN} --target zzz", 2, ["'ref', 'home city'", "--header"]),
        (f"{PRICE} --drop aera", 2, ["--drop", "Did you mean 'area'?"]),
        (f"{PRICE} --drop price", 2, ["both name"]),
        (f"{PRICE} --weight price", 2, ["both name"]),
        (f"{PRICE} --max-dept 3", 2, ["--max-depth"]),
        (f"{PRICE} --max-cat-treshold 3", 2, ["--max-cat-threshold"]),
        (f"{PRICE} --max-depth deep", 2, ["max_depth must be", "'deep'"]),
        (f"{PRICE} --objective reg:squareerror", 2, ["Did you mean 'reg:squarederror'?"]),
        (f"{PRICE} --eval-metric rsme", 2, ["Did you mean 'rmse'?"]),
        (f"{PRICE} --device tpu", 2, ["device must be"]),
        (f"{PRICE} --monotone-constraints aera=1", 2, ["Did you mean 'area'?"]),
        (f"{PRICE} --task ranking", 2, ["--group"]),
        (f"{PRICE} --task ranking --objective reg:gamma", 2, ["does not go with"]),
        (f"{PRICE} --objective survival:aft", 2, ["survival:cox"]),
        (f"{PRICE} --holdout 20", 2, ["--holdout"]),
        (f"{PRICE} --holdout 0 --report r.html", 2, ["--report needs"]),
        (
            f"{PRICE} --early-stopping-rounds 3 --disable-default-eval-metric 1",
            2,
            ["--eval-metric"],
        ),
        ("evaluate model.json houses.csv --group floor", 2, ["ranking"]),
        (f"{PRICE} --rounds 0", 2, ["--rounds"]),
        (f"{PRICE} --skip-lines last", 2, ["--skip-lines"]),
        (f"{PRICE} --encoding klingon", 2, ["'klingon'"]),
        (f"{PRICE} --latest-year 30", 2, ["--latest-year"]),
        (f"{PRICE} --numeric floor --categorical floor", 2, ["both name"]),
        (f"{PRICE} --separator ::", 2, ["--separator"]),
        (f"{PRICE} --config none.toml", 2, ["none.toml"]),
        (f"{PRICE} --config houses.csv", 2, ["not TOML"]),
        (f"{PRICE} --report houses.csv", 2, ["overwrite"]),
        (f"{TRAIN} --target 'home city' --objective binary:logistic", 2, ["4 classes"]),
        (f"{TRAIN} --target ref", 3, ["too many to be classes"]),
        (f"{TRAIN} --target sold", 3, ["dates"]),
        (f"{TRAIN} --target share --task classification", 3, ["fractions"]),
        (f"{TRAIN} --target floor --objective reg:gamma", 3, ["houses.csv, line ", "above 0"]),
        (f"{PRICE} --weight floor", 3, ["line ", "a weight must be"]),
        (f"{PRICE} --group 'home city'", 3, ["line 2", "group is missing"]),
        (f"{PRICE} --drop {','.join(NAMES[1:-1])!r}", 3, ["no column left"]),
        ("train house.csv -t price -o model.json", 3, ["Did you mean 'houses.csv'?"]),
        ("train houses.csv -t price -o houses.csv", 2, ["overwrite"]),
        ("train houses.csv -t price -o none/model.json", 5, ["no folder none"]),
        ("train houses.csv -t price -o .", 5, ["is a folder"]),
        ("cv houses.csv -t price --folds 61", 3, ["too few"]),
        ("predict modle.json houses.csv", 4, ["Did you mean 'model.json'?"]),
        ("predict houses.csv model.json", 4, ["houses.csv"]),
        ("predict model.json houses.csv --id reff", 2, ["Did you mean 'ref'?"]),
        ("predict model.json houses.csv -o model.json", 2, ["overwrite"]),
        ("predict model.json houses.csv -o p.xlsx", 2, [".xlsx"]),
        ("evaluate model.json houses.csv --metric mea", 2, ["Did you mean"]),
        ("evaluate model.json houses.csv --target area", 2, ["one of the model's features"]),
        ("explain model.json houses.csv --of high", 2, ["--of"]),
    ],
)
def test_a_mistake(shell, command, code, mentions):
    before = {path: path.read_bytes() for path in shell.folder.iterdir()}
    assert shell.fails(command, code, *mentions).out == ""
    assert {path: path.read_bytes() for path in shell.folder.iterdir()} == before


def test_a_misspelt_key_in_a_config_file(shell):
    shell.write("job.toml", "[params]\nlearning_rat = 0.1\n")
    shell.fails(f"{PRICE} --config job.toml", 2, "job.toml", "Did you mean 'learning_rate'?")


def test_absent_features_are_all_named(shell):
    shell.write(
        "t.csv", with_header([name.replace("area", "aera").replace("sold", "x") for name in NAMES])
    )
    shell.fails("predict model.json t.csv", 3, "'area'", "'sold'", "Did you mean 'aera'?")


def test_a_word_in_a_numeric_target_is_not_a_class(shell):
    shell.write("t.csv", with_cell(3, "price", "ask"))
    shell.fails("train t.csv -t price -o m.json", 3, "line 4", "'ask' is not a number")


def test_a_truncated_model(shell):
    shell.write("m.json", (shell.folder / "model.json").read_bytes()[:-50])
    shell.fails("predict m.json houses.csv", 4, "m.json")


def test_an_interrupt_saves_nothing(shell, monkeypatch):
    def interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr("lumenboost.cli._fitting.train", interrupt)
    shell.fails("train houses.csv -t price -o m.json", 130)
    assert not (shell.folder / "m.json").exists()
