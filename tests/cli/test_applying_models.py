"""`predict`, `evaluate`, `explain` and `inspect`, on models from anywhere."""

import io
import sys
from datetime import time, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import lumenboost
from lumenboost.cli._saved_model import SavedModel
from lumenboost.cli._tables import table
from lumenboost.interpret import reasons
from tests.support import houses

FEATURES = houses.NAMES[1:-1]


def predictions(shell, arguments):
    return shell.run(f"predict {arguments}").table()["prediction"].cast(pl.Float32).to_numpy()


def with_bands():
    return houses.frame().with_columns(houses.price_band("low", "mid", "high"))


def test_ids_are_carried_through_as_written(shell):
    shell.write("t.csv", houses.text().replace("H0", "00"))
    assert shell.run("predict model.json t.csv").out.startswith("ref,prediction\n0000,")
    assert shell.run("predict model.json t.csv --id Floor").table().columns[0] == "floor"


def test_output_forms_agree(shell):
    expected = shell.run("predict model.json houses.csv").table()
    assert pl.DataFrame(shell.run("predict model.json houses.csv --json").json()).equals(expected)
    assert shell.run("predict model.json houses.csv -o p.tsv").out == ""
    assert pl.read_csv(shell.folder / "p.tsv", separator="\t").equals(expected)


def test_standard_input(shell, monkeypatch):
    expected = shell.run("predict model.json houses.csv").out
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(houses.FORMS["gzip"]())))
    assert shell.run("predict model.json -").out == expected


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_predict_holds_one_batch_at_a_time(shell, monkeypatch, name):
    many = pl.concat([houses.frame()] * 20)
    shell.write(name, many if name == "t.csv" else houses.parquet(many))
    expected = shell.run(f"predict model.json {name} --json").out
    sizes, make_matrix = [], SavedModel.rows
    monkeypatch.setattr(SavedModel, "rows", lambda m, f: sizes.append(len(f)) or make_matrix(m, f))
    monkeypatch.setattr(table, "BATCH_BYTES", 15_000)
    monkeypatch.setattr(table, "BATCH_CELLS", 1800)
    assert shell.run(f"predict model.json {name} --json").out == expected
    assert sum(sizes) == 1200
    assert max(sizes) <= 400


def test_a_late_error_leaves_the_earlier_output_file_whole(shell, monkeypatch):
    monkeypatch.setattr(table, "BATCH_BYTES", 15_000)
    grid = houses.cells()
    shell.write("t.csv", houses.text([*grid, *grid[1:] * 10, ["x", "Oslo", "big", *grid[1][3:]]]))
    shell.write("p.csv", "before")
    shell.fails("predict model.json t.csv -o p.csv", 3, "line 662", "'big'")
    assert (shell.folder / "p.csv").read_text() == "before"


def test_unseen_categories_and_empty_columns_count_as_missing(shell):
    for name, city in (("unseen.csv", "Atlantis"), ("blank.csv", None)):
        shell.write(name, houses.frame().with_columns(pl.lit(city).alias("home city"), sold=None))
    unseen = shell.run("predict model.json unseen.csv")
    assert unseen.out == shell.run("predict model.json blank.csv").out
    assert unseen.err.count("'Atlantis'") == 1


def test_training_settles_the_date_order_and_the_unit(shell):
    shell.write("t.csv", houses.dates("%d/%m/%Y"))
    shell.run("train t.csv -t price --drop ref,listed -o m.json -n 8")
    for name, day in (("iso.csv", "2024-01-12"), ("doubtful.csv", "12/01/2024")):
        shell.write(name, houses.frame().with_columns(sold=pl.lit(day)))
    result = shell.run("predict m.json doubtful.csv")
    assert result.out == shell.run("predict m.json iso.csv").out
    assert "day-first, as in training" in result.err
    shell.fails("predict model.json doubtful.csv", 3, "line 2", "--dates")
    shell.write("t.csv", houses.FORMS["units"]())
    shell.run("train t.csv -t price --drop ref -o m.json -n 2")
    shell.write("feet.csv", houses.FORMS["units"]().replace("m²", "sqft"))
    shell.fails("predict m.json feet.csv", 3, "line 3", "is not in m²")


def test_text_that_a_spreadsheet_would_run_stays_text(shell):
    ids = ["=1+1", "+SUM(A1)", "-A1", "@A1", "-5", "a=b"]
    rows = pl.DataFrame({"=id": ids * 4, "@x": ["=a", "-b"] * 12, "y": ["=yes", "+no"] * 12})
    shell.write("t.csv", rows)
    shell.run("train t.csv -t y --id =id -o m.json -n 5")
    explained = shell.run("explain m.json t.csv").table().head(6)
    assert explained["'=id"].to_list() == ["'=1+1", "'+SUM(A1)", "'-A1", "'@A1", "-5", "a=b"]
    assert explained.select("prediction", "feature_1", "value_1").row(0) == ("'=yes", "'@x", "'=a")
    assert shell.run("predict m.json t.csv --json").json()[0]["=id"] == "=1+1"


@pytest.mark.parametrize("command", ["predict", "explain"])
def test_the_formula_guard_says_what_it_changes_and_can_be_turned_off(shell, monkeypatch, command):
    monkeypatch.setattr(table, "BATCH_BYTES", 300)
    assert "apostrophe" not in shell.run(f"{command} model.json houses.csv").err
    shell.write("t.csv", houses.text().replace("H0", "-A"))
    guarded = shell.run(f"{command} model.json t.csv")
    assert guarded.table()["ref"][0] == "'-A00"
    assert guarded.err.count("column 'ref', text such as '-A00'") == 1
    assert "--no-formula-guard" in guarded.err
    unguarded = shell.run(f"{command} model.json t.csv --no-formula-guard")
    assert unguarded.table()["ref"].to_list() == [f"-A{row:02}" for row in range(60)]
    assert "apostrophe" not in unguarded.err


@pytest.mark.parametrize("objective", ["multi:softmax", "binary:logitraw"])
def test_probabilities_are_given_wherever_the_objective_implies_them(shell, objective):
    rows = with_bands().filter(pl.col("price").ne("mid") | objective.startswith("multi"))
    shell.write("t.csv", rows)
    shell.run(f"train t.csv -t price --id ref -o m.json -n 3 --objective {objective}")
    booster = lumenboost.Booster(model_file=shell.folder / "m.json")
    margins = booster.predict(lumenboost.DMatrix(rows[FEATURES]), output_margin=True).astype(float)
    odds = np.exp(margins if margins.ndim == 2 else np.column_stack([0 * margins, margins]))
    chances, classes = odds / odds.sum(axis=1, keepdims=True), rows["price"].unique().sort()
    found = shell.run("predict m.json t.csv").table()
    assert found["prediction"].to_list() == classes.gather(chances.argmax(axis=1)).to_list()
    np.testing.assert_allclose(
        found.select(f"probability_{c}" for c in classes), chances, rtol=1e-5
    )
    assert shell.run("explain m.json t.csv").table().select(found.columns).equals(found)
    scores = shell.run("evaluate m.json t.csv --json").json()["scores"]
    loss = scores.get("mlogloss") or scores["logloss"]
    assert loss["model"] == pytest.approx(metrics.log_loss(rows["price"], chances), rel=1e-5)


def test_names_are_not_taken_for_terminal_markup(shell):
    shell.write("t.csv", houses.text().replace("area", "[/b] :smile: \x1b[2J"))
    out = shell.run("train t.csv -t price --id ref -o m.json -n 3").out
    assert "[/b] :smile: \ufffd[2J" in out


def test_a_model_from_the_command_line_loads_in_an_estimator(shell):
    shell.write("t.csv", bands := with_bands())
    shell.run("train t.csv -t price --id ref -o m.json -n 5")
    classifier = lumenboost.XGBClassifier()
    classifier.load_model(shell.folder / "m.json")
    result = shell.run("predict m.json t.csv").table()
    assert result["prediction"].to_list() == classifier.predict(bands[FEATURES]).tolist()
    probabilities = result.select(f"probability_{name}" for name in classifier.classes_)
    np.testing.assert_allclose(probabilities, classifier.predict_proba(bands[FEATURES]), rtol=1e-6)


def test_a_model_from_an_estimator_reads_its_columns_from_text(shell):
    rows = houses.frame().with_columns(
        at=pl.Series([time(hour % 24, 30) for hour in range(60)]),
        took=pl.Series([timedelta(minutes=7 * index) for index in range(60)]),
        grade=pl.Series(["a", "A", "None"] * 20),
        price=pl.col("price") + pl.Series([0, 90_000, 200_000] * 20),
    )
    features = rows.drop("ref", "price")
    regressor = lumenboost.XGBRegressor(n_estimators=200, early_stopping_rounds=2)
    regressor.fit(
        features[:45],
        rows["price"][:45],
        eval_set=[(features[45:], rows["price"][45:])],
        verbose=False,
    )
    regressor.save_model(shell.folder / "m.json")
    assert regressor.best_iteration + 1 < regressor.get_booster().num_boosted_rounds()
    shell.write(
        "t.csv", rows.with_columns(took=(pl.datetime(2000, 1, 1) + pl.col("took")).dt.time())
    )
    shell.write("t.parquet", houses.parquet(rows))
    for name in ("t.csv", "t.parquet"):
        np.testing.assert_array_equal(
            predictions(shell, f"m.json {name}"), regressor.predict(features)
        )
    shell.fails("evaluate m.json t.csv", 2, "--target")


def test_a_model_from_xgboost_without_names_takes_columns_in_order(shell):
    xgboost = pytest.importorskip("xgboost")
    rows = houses.frame().select("area", "floor", "price")
    matrix = xgboost.DMatrix(rows.drop("price").to_numpy(), rows["price"].to_numpy())
    booster = xgboost.train({"nthread": 1}, matrix, 4)
    booster.save_model(shell.folder / "m.ubj")
    shell.write("t.csv", rows)
    shell.fails("predict m.ubj t.csv", 3, "2 features", "--drop")
    np.testing.assert_allclose(
        predictions(shell, "m.ubj t.csv --drop price"), booster.predict(matrix), rtol=1e-6
    )


def test_xgboost_loads_a_model_from_the_command_line(shell):
    xgboost = pytest.importorskip("xgboost")
    shell.run("train houses.csv -t price --drop 'ref,home city,sold,listed' -o m.json -n 4")
    rows = houses.frame().select("area", "floor", "garden", "share").to_numpy().astype(float)
    theirs = xgboost.Booster(model_file=shell.folder / "m.json").inplace_predict(rows)
    np.testing.assert_allclose(predictions(shell, "m.json houses.csv"), theirs, rtol=1e-6)


def test_a_model_of_the_first_release_still_works(shell):
    folder = Path(__file__).parent / "stored"
    shell.write("m.json", (folder / "model-v1.json").read_bytes())
    shell.write("t.csv", "id;Area;sold;y\nA;30 m²;02/03/2024;low\nB;90 m²;02/03/2024;HIGH\n")
    result = shell.run("predict m.json t.csv")
    assert result.table().select("id", "prediction").rows() == [("A", "low"), ("B", "high")]
    assert "day-first, as in training" in result.err
    assert shell.run("evaluate m.json t.csv --json").json()["scores"]["accuracy"]["model"] == 1


def test_a_model_of_the_first_release_reads_years_and_padded_numbers_as_it_did(shell):
    shell.write("m.json", (Path(__file__).parent / "stored/model-v1.json").read_bytes())
    shell.write("t.csv", "id,area,sold\nA,030,14/03/62\n")
    result = shell.run("explain m.json t.csv --json")
    assert [reason["value"] for reason in result.json()[0]["reasons"]] == ["30", "2062-03-14"]
    assert "1969 to 2068" in result.err


def test_a_model_of_the_second_format_still_works(shell):
    shell.write("m.json", (Path(__file__).parent / "stored/model-v2.json").read_bytes())
    shell.write("t.csv", "zip:born:size\n2134:3/14/62:1,250\n90210:3/14/05:unknown\n")
    rows = shell.run("explain m.json t.csv --json").json()
    assert [{reason["feature"]: reason["value"] for reason in row["reasons"]} for row in rows] == [
        {"zip": "02134", "born": "1962-03-14", "size": "1.25"},
        {"zip": "90210", "born": "1905-03-14", "size": None},
    ]
    assert [row["prediction"] for row in rows] == ["east", "west"]


def test_evaluate_agrees_with_scikit_learn(shell):
    rows = houses.frame().with_columns(price=pl.col("price") > pl.col("price").median())
    shell.write("t.csv", rows)
    shell.run("train t.csv -t price --id ref --weight share -o m.json -n 2")
    chance = shell.run("predict m.json t.csv").table()["probability_true"]
    scores = shell.run("evaluate m.json t.csv --json").json()["scores"]
    truth, weights = rows["price"], {"sample_weight": rows["share"]}
    assert {name: score["model"] for name, score in scores.items()} == pytest.approx(
        {
            "logloss": metrics.log_loss(truth, chance, **weights),
            "auc": metrics.roc_auc_score(truth, chance, **weights),
            "accuracy": metrics.accuracy_score(truth, chance > 0.5, **weights),
        }
    )
    chosen = shell.run("evaluate m.json t.csv --metric aucpr,error --json").json()["scores"]
    assert list(chosen) == ["aucpr", "error"]


def test_evaluate_refuses_a_class_that_the_model_lacks(shell):
    shell.write("t.csv", with_bands())
    shell.run("train t.csv -t price --id ref -o m.json -n 2")
    shell.write("t.csv", with_bands().with_columns(pl.col("price").replace("mid", "medium")))
    shell.fails("evaluate m.json t.csv", 3, "line ", "'medium' is not one of the model's classes")


def test_reasons_are_the_largest_shap_values_and_add_up(shell):
    booster = lumenboost.Booster(model_file=shell.folder / "model.json")
    shap = booster.predict(lumenboost.DMatrix(houses.frame()[FEATURES]), pred_contribs=True)
    rows = shell.run("explain model.json houses.csv --top 2").table()
    largest = np.abs(shap[:, :-1]).argmax(axis=1)
    assert rows["feature_1"].to_list() == [FEATURES[index] for index in largest]
    np.testing.assert_allclose(rows["effect_1"], shap[np.arange(60), largest], rtol=1e-6)
    total = rows.select(pl.sum_horizontal("base", "effect_1", "effect_2", "other_effects"))
    np.testing.assert_allclose(total.to_series(), rows["prediction"], rtol=1e-5)
    second = shell.run("explain model.json houses.csv --top 0 --json").json()[1]
    values = {reason["feature"]: reason["value"] for reason in second["reasons"]}
    written = dict(zip(houses.NAMES, houses.cells()[2], strict=True))
    assert values == {name: written[name].replace("T", " ") for name in FEATURES}


@pytest.mark.parametrize("n_classes", [2, 3])
def test_reasons_are_for_the_predicted_class_or_the_one_asked_for(shell, n_classes):
    bands = with_bands()
    shell.write("t.csv", bands if n_classes == 3 else bands.filter(pl.col("price") != "mid"))
    shell.run("train t.csv -t price --id ref -o m.json -n 5")
    rows = shell.run("explain m.json t.csv").table()
    assert rows["explained"].equals(rows["prediction"], check_names=False)
    margins = []
    for name in ["high", "low", "mid"][:n_classes]:
        rows = shell.run(f"explain m.json t.csv --top 1 --of {name.upper()}").table()
        margins.append((rows["base"] + rows["effect_1"] + rows["other_effects"]).to_numpy())
    odds = np.exp(np.array(margins) / (2 if n_classes == 2 else 1))
    np.testing.assert_allclose(odds[0] / odds.sum(axis=0), rows["probability_high"], rtol=1e-4)


@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("background", ["", "--background t.csv"])
def test_reasons_in_one_direction_are_those_of_python(shell, direction, background):
    bands = with_bands().filter(pl.col("price") != "mid")
    shell.write("t.csv", bands)
    shell.run("train t.csv -t price --id ref -o m.json -n 5")
    booster, features = lumenboost.Booster(model_file=shell.folder / "m.json"), bands[FEATURES]
    options = {"top": 2, "of": "high", "X_background": features if background else None}
    expected = reasons(booster, features, direction=direction, **options)
    is_reason = expected.features != None  # noqa: E711
    assert is_reason.any() and not is_reason.all()
    command = f"explain m.json t.csv --top 2 --of high --direction {direction} {background}"
    rows = shell.run(command).table()
    for rank in (1, 2):
        assert rows[f"feature_{rank}"].to_list() == expected.features[:, rank - 1].tolist()
        empty = rows.filter(~is_reason[:, rank - 1])
        assert empty[f"value_{rank}"].is_null().all() and empty[f"effect_{rank}"].is_null().all()
    effects = pl.col("effect_1", "effect_2").cast(pl.Float64)
    total = rows.select(pl.sum_horizontal("base", effects, "other_effects")).to_series()
    np.testing.assert_allclose(1 / (1 + np.exp(-total)), rows["probability_high"], rtol=1e-5)
    listed = [row["reasons"] for row in shell.run(f"{command} --json").json()]
    names = [[name for name in row if name] for row in expected.features]
    assert [[reason["feature"] for reason in row] for row in listed] == names


def test_a_background_needs_no_ids_and_its_weights_count(shell):
    weighted = houses.frame().with_columns(count=pl.int_range(60) % 3)
    shell.write("t.csv", weighted)
    shell.run("train t.csv -t price --id ref --weight count -o m.json -n 5")
    shell.write("b.csv", weighted[:20].drop("ref", "price"))
    rows = shell.run("explain m.json t.csv --id ref --background b.csv").table()
    mean = np.average(rows["prediction"][:20], weights=weighted["count"][:20])
    np.testing.assert_allclose(rows["base"], mean, rtol=1e-5)
    shell.write("b.csv", weighted[:20].drop("count"))
    result = shell.run("explain m.json t.csv --background b.csv")
    assert "count alike" in result.err
    np.testing.assert_allclose(result.table()["base"], rows["prediction"][:20].mean(), rtol=1e-5)
    for weight, message in (
        (-1, "a weight must be"),
        (None, "a weight must be"),
        (0, "weight of 0"),
        (1e39, "count"),
    ):
        shell.write("b.csv", weighted.with_columns(count=weight))
        shell.fails("explain m.json t.csv --background b.csv", 3, "b.csv", message)


def test_a_background_for_a_model_without_names(shell):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (30, 2))
    booster = lumenboost.train({}, lumenboost.DMatrix(X, X[:, 0] * X[:, 1]), 3)
    booster.save_model(shell.folder / "m.json")
    shell.write("t.csv", pl.DataFrame(X, ["a", "b"]).with_row_index("ref").with_columns(note=1))
    shell.write("b.libsvm", "".join(f"0 0:{a} 1:{b}\n" for a, b in X[:9]))
    predicted = booster.inplace_predict(X)
    rows = shell.run("explain m.json t.csv --id ref --drop note --background t.csv").table()
    np.testing.assert_allclose(rows["base"], predicted.mean(), rtol=1e-5)
    rows = shell.run("explain m.json b.libsvm --background b.libsvm").table()
    np.testing.assert_allclose(rows["base"], predicted[:9].mean(), rtol=1e-5)


def test_mistakes_in_asking_for_reasons(shell):
    command = "explain model.json houses.csv"
    shell.fails(f"{command} --direction left", 2, "'up', 'down'")
    shell.fails(f"{command} --background absent.csv", 3, "absent.csv")
    shell.fails("explain model.json - --background -", 2, "both be standard input")
    shell.write("b.csv", houses.frame().drop(FEATURES[0]))
    shell.fails(f"{command} --background b.csv", 3, "b.csv lacks", FEATURES[0])
    shell.fails(f"{command} --background b.csv --output b.csv", 2, "would overwrite")
    shell.write("b.csv", houses.frame()[:0])
    shell.fails(f"{command} --background b.csv", 3, "b.csv")


def test_inspect(shell):
    facts = shell.run("inspect model.json --json").json()
    assert (facts["target"], facts["id"], facts["rounds"], facts["trees"]) == ("price", "ref", 8, 8)
    assert sorted(facts["features"][0]["categories"]) == sorted(houses.CITIES)
    assert sum(feature["importance"] for feature in facts["features"]) == pytest.approx(1)
    assert "Regression of 'price' from 7 columns" in shell.run("inspect model.json").out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "later lumenboost"),
        ({"units": 3}, "damaged"),
        ({"latest_years": {"sold": "soon"}}, "damaged"),
        ({"file": {"flags": {"header": "x"}}}, "damaged"),
    ],
)
def test_unknown_stored_details_are_refused(shell, change, message):
    booster = lumenboost.Booster(model_file=shell.folder / "model.json")
    booster._learner.edit(command_line=booster._model.command_line | change)
    booster.save_model(shell.folder / "m.json")
    shell.fails("inspect m.json", 4, message)
