"""`train` and `cv`: the task, the roles of columns, the parameters, and honest scores."""

import gzip
import re

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import lumenboost
from lumenboost._params import PARAMETERS
from lumenboost.cli._examples import Examples
from tests.support import houses

TRAIN = "train houses.csv --target price --id ref --output other.json -q"


def survey(count=400, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, count)).round(3)
    y = 2 * a - b + rng.normal(scale=0.3, size=count)
    return pl.DataFrame({"a": a, "b": b, "y": y.round(3)})


def parameters(shell, model="other.json"):
    return shell.run(f"inspect {model} --json").json()["parameters"]


def test_the_saved_model_is_the_one_that_python_trains_on_all_rows(shell):
    table = survey().with_columns(w=pl.int_range(400) % 3)
    shell.write("t.csv", table)
    shell.run("train t.csv -t y --weight w -o m.ubj -n 7 --eta 0.2 --max_depth 3 --lambda=2")
    matrix = lumenboost.DMatrix(table.select("a", "b"), table["y"], weight=table["w"])
    booster = lumenboost.train({"eta": 0.2, "max_depth": 3, "lambda": 2}, matrix, 7)
    predictions = shell.run("predict m.ubj t.csv").table()["prediction"]
    np.testing.assert_array_equal(predictions.cast(pl.Float32), booster.predict(matrix))


@pytest.mark.parametrize(
    ("values", "flags", "objective", "classes"),
    [
        (["no", " Yes", "yes", "Yes", "Yes"], "", "binary:logistic", ["Yes", "no"]),
        (["TRUE", "false"], "", "binary:logistic", [False, True]),
        (["-1", "1.0"], "", "binary:logistic", [-1, 1]),
        (["none", "mild", "severe"], "", "multi:softprob", ["mild", "none", "severe"]),
        (["1", "2", "3"], "", "multi:softprob", [1, 2, 3]),
        (["1", "2", "3"], "--task regression", "reg:squarederror", None),
        (["0", "1", "2"], "--objective count:poisson", "count:poisson", None),
        (["10", "25", "70"], "", "reg:squarederror", None),
        (["10", "25", "70"], "--task classification", "multi:softprob", [10, 25, 70]),
        (
            ["1", "2", "3", "4", "5", "6+"],
            "--task classification",
            "multi:softprob",
            [*"12345", "6+"],
        ),
        (["10", "25", "70"], "--categorical y", "multi:softprob", [10, 25, 70]),
        (["0.5", "1"], "", "reg:squarederror", None),
    ],
)
def test_the_task_follows_the_target_and_labels_come_back(shell, values, flags, objective, classes):
    codes = np.arange(120) % len(values)
    shell.write("t.csv", pl.DataFrame({"x": codes, "y": pl.Series(values).gather(codes)}))
    result = shell.run(f"train t.csv -t y -o m.json -n 12 --json {flags}").json()
    assert (result["objective"], result["classes"]) == (objective, classes)
    if classes:
        predicted = {row["prediction"] for row in shell.run("predict m.json t.csv --json").json()}
        assert predicted == set(classes)
        assert shell.run("evaluate m.json t.csv --json").json()["scores"]["accuracy"]["model"] == 1


def test_held_out_scores_do_not_reward_memorising(shell):
    noise = survey().with_columns(y=pl.col("y").reverse())
    shell.write("t.csv", noise)
    result = shell.run("train t.csv -t y -o m.json -n 40 --json").json()
    held_out, fitted = result["scores"]["rmse"], shell.run("evaluate m.json t.csv --json").json()
    assert result["held_out_rows"] == 80
    assert held_out["model"] > held_out["baseline"] > 1.5 * fitted["scores"]["rmse"]["model"]


def test_early_stopping_chooses_the_rounds_unless_they_are_given(shell):
    shell.write("t.csv", survey().with_columns(y=pl.col("y").reverse()))
    result = shell.run("train t.csv -t y -o m.json")
    assert "chosen by early stopping, fitted to all 400 rows" in result.out
    assert "Training: " in result.err
    assert shell.run("inspect m.json --json").json()["rounds"] < 10
    assert "part of the 400 rows" in shell.run("train t.csv -t y -o m.json --no-refit").out
    assert shell.run("train t.csv -t y -o m.json -n 30 --json").json()["rounds"] == 30


@pytest.mark.parametrize(
    ("flags", "scored"),
    [("", "first fit"), ("--no-refit", "saved model"), ("--test t.csv", "saved model")],
)
def test_one_count_of_rounds_is_shown_and_the_scored_model_is_named(shell, flags, scored):
    shell.write("t.csv", survey())
    result = shell.run(f"train t.csv -t y -o m.json --report r.html {flags}")
    page = (shell.folder / "r.html").read_text("utf-8")
    rounds = shell.run("inspect m.json --json").json()["rounds"]
    assert set(re.findall(r"(\d+) rounds?", result.out + result.err + page)) == {str(rounds)}
    assert all(re.search(f"These are of (a|the) {scored}", shown) for shown in (result.out, page))


def test_a_test_file_scores_the_saved_model(shell):
    shell.write("t.csv", survey())
    shell.write("later.csv", later := survey(100, seed=1))
    scores = shell.run("train t.csv -t y -o m.json --test later.csv --json").json()["scores"]
    predictions = shell.run("predict m.json later.csv").table()["prediction"]
    assert scores["mae"]["model"] == pytest.approx(
        metrics.mean_absolute_error(later["y"], predictions)
    )
    baseline = (later["y"] - survey()["y"].mean()).abs().mean()
    assert scores["mae"]["baseline"] == pytest.approx(baseline)


def test_columns_take_their_roles(shell):
    flags = "--drop 'SOLD,listed' --drop garden --categorical floor --weight share"
    result = shell.run(f"{TRAIN} -n 2 --json {flags}").json()
    kinds = {feature["name"]: feature["kind"] for feature in result["features"]}
    assert kinds == {"home city": "category", "area": "number", "floor": "category"}
    assert result["left_out"] == ["sold", "listed", "garden"]


def test_useless_columns_and_unlabelled_rows_are_left_out_with_a_note(shell):
    grid = [[*row, "empty" if index == 0 else ""] for index, row in enumerate(houses.cells())]
    grid[4][8] = "NA"
    shell.write("t.csv", houses.text(grid))
    result = shell.run("train t.csv -t price -o m.json -n 2 --json")
    assert (result.json()["left_out"], result.json()["rows"]) == (["ref", "empty"], 59)
    assert all(word in result.err for word in ("--id 'ref'", "'empty'", "line 5"))


def test_a_config_file_sets_parameters_and_flags_and_flags_win(shell):
    shell.write(
        "job.toml",
        'target = "price"\ndrop = ["ref"]\nnum_boost_round = 3\nrefit = false\n'
        '[params]\neta = 0.1\nmax-depth = 2\neval_metric = ["mae", "mape"]\n'
        'monotone_constraints = {AREA = 1}\ninteraction_constraints = [["area", "floor"]]\n',
    )
    result = shell.run("train houses.csv -o other.json --config job.toml --max-depth 4 --json")
    assert result.json()["rounds"] == 3
    assert list(result.json()["scores"]) == ["mae", "mape", "rmse"]
    assert parameters(shell) == {
        "eval_metric": ["mae", "mape"],
        "interaction_constraints": [["area", "floor"]],
        "learning_rate": 0.1,
        "max_depth": 4,
        "monotone_constraints": [["area", 1]],
    }


def test_constraints_by_flag(shell):
    shell.run(f"{TRAIN} -n 2 --monotone-constraints area=1,Floor=-1")
    assert parameters(shell) == {"monotone_constraints": [["area", 1], ["floor", -1]]}


def test_every_parameter_is_listed_and_is_a_flag(shell):
    listing = shell.run("parameters --json").json()
    assert [row["name"] for row in listing] == list(PARAMETERS)
    assert "--max-cat-threshold" in shell.run("parameters").out
    flags = " ".join(f"{flag} 0" for row in listing for flag in row["flags"])
    shell.fails(f"{TRAIN} {flags}", 2, "booster must be")


@pytest.mark.parametrize(
    "flags",
    [
        "--booster gblinear",
        "--rate-drop 0.2",
        "--tree-method exact",
        "--objective reg:quantileerror --quantile-alpha 0.1,0.5,0.9",
        "--objective survival:cox",
    ],
)
def test_other_learners_train_report_and_explain(shell, flags):
    shell.write("t.csv", survey())
    result = shell.run(f"train t.csv -t y -o m.json --report r.html -n 10 --json {flags}").json()
    first = next(iter(result["scores"].values()))
    assert first["model"] < first["baseline"]
    assert shell.run("explain m.json t.csv").table().height == 400


@pytest.mark.parametrize("flags", ["--booster gblinear", "--rate-drop 0.2"])
def test_learners_that_revise_their_rounds_stop_early_when_asked(shell, flags):
    shell.write("t.csv", survey())
    shell.run(f"train t.csv -t y -o m.json -n 400 --early-stopping-rounds 2 {flags}")
    assert 0 < shell.run("inspect m.json --json").json()["rounds"] < 400


def libsvm(table):
    rows = table.iter_rows(named=True)
    qid = lambda row: f" qid:{row['q']}" if "q" in row else ""  # noqa: E731
    return "".join(f"{r['y']}{qid(r)} 1:{r['a']} 4:{r['b']}  # a row\n" for r in rows)


def queries():
    return survey().with_columns(y=pl.col("y").clip(0, 3).cast(int), q=pl.int_range(400) % 40)


def test_libsvm_gives_what_the_same_table_gives(shell):
    shell.write("t.csv", survey())
    shell.write("t.txt.gz", gzip.compress(("# made by hand\n\n" + libsvm(survey())).encode()))
    shell.run("train t.csv -t y -o dense.json -n 5")
    shell.run("train t.txt.gz -o sparse.json -n 5")
    expected = shell.run("predict dense.json t.csv").out
    assert shell.run("predict sparse.json t.txt.gz").out == expected
    dense, sparse = (
        shell.run(f"explain {source}").table()
        for source in ("dense.json t.csv", "sparse.json t.txt.gz")
    )
    assert sparse.select("value_1", "effect_1").equals(dense.select("value_1", "effect_1"))
    assert set(sparse["feature_1"]) == {"f1", "f4"}
    shell.write("wide.txt", libsvm(survey()).replace("  #", " 9:1 #"))
    result = shell.run("predict sparse.json wide.txt")
    assert result.out == expected
    assert "indices up to 9" in result.err
    shell.write("bad.txt", "1 1:2\n\n0 1:x\n")
    shell.fails("predict sparse.json bad.txt", 3, "line 3")


def test_ranking_from_unsorted_queries(shell):
    shell.write("t.csv", queries())
    shell.write("t.txt", libsvm(queries()))
    for source in ("t.csv -t y --group q --task ranking", "t.txt"):
        result = shell.run(f"train {source} -o m.json -n 5 --report r.html --json").json()
        assert (result["objective"], result["held_out_rows"]) == ("rank:ndcg", 80)
        assert result["scores"]["ndcg@10"]["model"] > 0.9 > result["scores"]["ndcg@10"]["baseline"]
        assert "ndcg@10" in shell.run(f"evaluate m.json {source.split()[0]}").out


def test_groups_keep_repeated_rows_from_leaking_into_the_score(shell):
    noise = survey(60).with_columns(y=pl.col("y").shuffle(seed=1), person=pl.int_range(60))
    shell.write("t.csv", pl.concat([noise] * 5))
    leaky, honest = (
        shell.run(f"cv t.csv -t y -n 30 --folds 3 --json {flag} person").json()["scores"]["rmse"]
        for flag in ("--drop", "--group")
    )
    assert leaky["model"] < 0.5 * leaky["baseline"] < honest["baseline"] < honest["model"]


def test_cv_reports_each_fold(shell):
    shell.write("t.csv", survey().with_columns(y=pl.col("y") > 0))
    result = shell.run("cv t.csv -t y --folds 4 -n 5 --json").json()
    auc = result["scores"]["auc"]
    assert result["rounds"] == [5] * 4
    assert (auc["model"], auc["std"]) == pytest.approx(
        (np.mean(auc["folds"]), np.std(auc["folds"]))
    )
    assert auc["model"] > 0.9
    assert auc["baseline"] == 0.5
    assert "Means over 5 folds of 400 rows" in shell.run("cv t.csv -t y -n 2").out


@pytest.mark.parametrize("seed", range(5))
def test_parts_are_stratified_disjoint_and_complete(seed):
    labels = np.random.default_rng(seed).permutation(np.repeat([0.0, 1, 2], [80, 19, 1]))
    examples = Examples("classification", np.zeros((100, 1)), labels, np.arange(100))
    kept, held = examples.hold_out(0.2, seed)
    assert np.bincount(held.labels.astype(int), minlength=3).tolist() == [16, 4, 0]
    assert sorted([*kept.lines, *held.lines]) == list(range(100))
    folds = [held for _, held in examples.folds(4, seed)]
    assert sorted(np.concatenate([fold.lines for fold in folds])) == list(range(100))
    assert {int((fold.labels == 0).sum()) for fold in folds} == {20}
