"""Warnings of a column that gives the target away, and of labels that are spelt in two ways."""

import numpy as np
import polars as pl
import pytest

from lumenboost.cli._examples import Examples
from lumenboost.cli._leakage import find_leaks
from lumenboost.cli._spellings import find_spellings

N = 600
RNG = np.random.default_rng(0)
NOISE, AMOUNT = RNG.normal(size=(2, N))
IS_HIGH, BAND = AMOUNT > 0, np.digitize(AMOUNT, [-0.5, 0.5])
IS_RARE = np.argsort(np.argsort(AMOUNT)) < 25
NAMES = np.array([f"n{index}" for index in RNG.permutation(N)])


def unless(is_missing, values):
    return pl.Series(values).scatter(np.flatnonzero(is_missing), None)


def leaks(column, labels, groups=None):
    task = "regression" if labels.dtype.kind == "f" else "classification"
    features = pl.DataFrame({"noise": NOISE[: len(labels)], "suspect": column})
    lines = np.arange(len(labels))
    return find_leaks(Examples(task, features, labels.astype(float), lines, groups=groups))


LEAKS = {
    "a copy": (AMOUNT, AMOUNT),
    "a falling function": (np.exp(-3 * AMOUNT), AMOUNT),
    "a copy with gaps": (unless(NOISE > 1, AMOUNT), AMOUNT),
    "a category with one amount": (NAMES[BAND], np.array([5.0, -1, 2])[BAND]),
    "missing where the amount is zero": (unless(~IS_HIGH, NAMES), IS_HIGH * 2.5),
    "what the classes were cut from": (AMOUNT, BAND),
    "a copy with a mistake": (IS_HIGH ^ (np.arange(N) == 9), IS_HIGH),
    "categories within classes": (NAMES[BAND + 3 * (NOISE > 0)], BAND),
    "codes within classes": (BAND + 3 * RNG.integers(0, 10, N), BAND),
    "missing in one class": (unless(IS_HIGH, NOISE), IS_HIGH),
    "filled in for a rare class": (unless(~IS_RARE, NAMES), IS_RARE),
}
INNOCENTS = {
    "a strong number": (AMOUNT + 0.1 * NOISE, AMOUNT),
    "a strong sign of the class": (AMOUNT + 0.1 * NOISE, IS_HIGH),
    "a smooth curve": (AMOUNT, np.sin(3 * AMOUNT)),
    "a sign of one class in three": (BAND == 0, BAND),
    "names": (NAMES, IS_HIGH),
    "names of repeated rows": (NAMES[: N // 3].repeat(3), IS_HIGH[: N // 3].repeat(3)),
    "the row numbers of sorted classes": (np.arange(N), np.sort(BAND)),
    "the row numbers of sorted amounts": (np.arange(N), np.sort(AMOUNT)),
    "a constant beside a rare class": (np.ones(N), IS_RARE),
    "a class of three rows": (AMOUNT, np.sort(AMOUNT)[-4] < AMOUNT),
    "a constant target": (np.ones(N), np.ones(N)),
    "a tiny table": (AMOUNT[:30], AMOUNT[:30]),
}


@pytest.mark.parametrize("case", LEAKS)
def test_a_leak_is_found(case):
    assert leaks(*LEAKS[case]) == ["suspect"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", INNOCENTS)
def test_an_honest_column_is_not_suspected(case):
    assert leaks(*INNOCENTS[case]) == []


def test_rows_of_one_group_do_not_vouch_for_each_other():
    patients = np.arange(N) // 20
    assert leaks(NAMES[patients], IS_HIGH[patients]) == ["suspect"]
    assert leaks(NAMES[patients], IS_HIGH[patients], patients) == []
    assert leaks(IS_HIGH[patients], IS_HIGH[patients], patients) == ["suspect"]


@pytest.mark.parametrize("command", ["train -o m.json", "cv --folds 2"])
def test_the_commands_warn_and_change_nothing(shell, command):
    labels = np.array(["No", "Yes", "Y"])[BAND]
    shell.write("t.csv", pl.DataFrame({"x": NOISE, "paid out": NAMES[BAND], "y": labels}))
    result = shell.run(f"{command} t.csv -t y -n 1")
    assert "warning: Column 'paid out' alone predicts 'y'" in result.err
    assert "--drop 'paid out'" in result.err
    assert f"'Yes' ({sum(BAND == 1)} rows) and 'Y' ({sum(BAND == 2)} rows)" in result.err
    assert "('No', 'Y', 'Yes') from 2 columns" in result.out
    assert "alone" not in shell.run(f"{command} t.csv -t y -n 1 --drop paid_out").err


def test_a_leak_in_a_sparse_file(shell):
    rows = (
        f"{y:d} 1:{x:.3f}{' 900:1' * y}\n" for x, y in zip(NOISE, IS_HIGH.tolist(), strict=True)
    )
    shell.write("t.svm", "".join(rows))
    assert "Column 'f900' alone" in shell.run("train t.svm -o m.json -n 1").err


def counts_of(labels):
    """A star marks a rare label."""
    return {label.rstrip("*"): 2 if label.endswith("*") else 100 for label in labels.split(",")}


@pytest.mark.parametrize(
    ("labels", "groups"),
    [
        ("Yes,No,Y,N,yes", [["Yes", "Y", "yes"], ["No", "N"]]),
        ("true,T,1,false", [["true", "T", "1"]]),
        ("Male,Female,M,F,U", [["Male", "M"], ["Female", "F"]]),
        ("<=50K,>50K,>50K.", [[">50K", ">50K."]]),
        ("not sure,Not_Sure,café,cafe", [["not sure", "Not_Sure"], ["café", "cafe"]]),
        ("approved,refused,aproved*,refsued*", [["approved", "aproved"], ["refused", "refsued"]]),
        ("Yes,No,Yse*", [["Yes", "Yse"]]),
    ],
)
def test_spellings_are_grouped(labels, groups):
    assert find_spellings(counts_of(labels)) == groups


@pytest.mark.parametrize(
    "labels",
    [
        *("A,B,C*", "A,AA,AAA*,AAAA*", "A+,A-*,A", "A,B,AB*,O", "AA,Aa,aa*", "B,Ba,Baa,Caa*,C"),
        *("class1,class2*", "I,II,III*,IV,X,XIV", "Stage II,Stage III*", "type A,type B*"),
        *("typeA,typeB*", "groupa,groupb,groupc*", "1-2,12,-1,1", "Yes,No", "M,F,N", "S,M,L,XL"),
        *("A,B,Absent", "typical,atypical*", "male,female*", "Iran,Iraq", "cat,cot*"),
        ",".join("ABCDEFGHIJKLMNOPQRSTUVWXYZ01"),
    ],
)
def test_distinct_classes_are_not(labels):
    assert find_spellings(counts_of(labels)) == []
