"""On a real local Spark, with two task slots."""

import inspect
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import lumenboost
from lumenboost import spark as sxgb
from lumenboost.callback import EarlyStopping, TrainingCallback
from lumenboost.collective import Config, WorkerLostError
from lumenboost.core import XGBoostError
from lumenboost.spark import _worker
from tests.support.big_jobs import awkward_table, drifting_frame, sparse_table
from tests.support.guides import blocks, write_examples_files
from tests.support.workers import on_workers

X, SIGNAL = awkward_table()
NAMES = [f"x{index}" for index in range(X.shape[1])]
SAMPLED = {"n_estimators": 4, "subsample": 0.7, "colsample_bytree": 0.8, "random_state": 3}
ON_SPARK = SAMPLED | {"num_workers": 2, "verbose": False}
FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    options = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.session.timeZone": "Europe/London",
        "spark.sql.execution.arrow.maxRecordsPerBatch": 400,
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # starts sooner
    }
    session = SparkSession.builder.master("local[2]").config(map=options).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="module")
def table(spark):
    """In two partitions, with the features both as columns and as vectors."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(X.astype(float), columns=NAMES).assign(
        label=(SIGNAL > 0) * 1.0,
        signal=SIGNAL,
        grade=np.digitize(SIGNAL, [-1, 0, 1]),
        weight=rng.integers(0, 4, len(X)) / 3,
        margin=X[:, 0].astype(float),
        held=rng.random(len(X)) < 0.3,
        qid=rng.permutation(len(X)) // 23,
        row=np.arange(len(X)),
    )
    rows = spark.sparkContext.parallelize(frame.astype(object).values.tolist(), 2)
    assembler = VectorAssembler(inputCols=NAMES, outputCol="features", handleInvalid="keep")
    table = assembler.transform(rows.toDF(list(frame.columns))).cache()
    return table, frame


def columns(frame, *names):
    rows = frame.select(*names).collect()
    return [
        np.array([getattr(own, "values", own) for own in column])
        for column in zip(*rows, strict=True)
    ]


def assert_same_trees(model, expected):
    found, expected = model.get_booster(), expected.get_booster()
    assert len(expected.get_dump()[0].splitlines()) > 3
    assert found.get_dump(with_stats=True) == expected.get_dump(with_stats=True)


def test_the_classifier_on_vectors_gives_the_model_and_answers_of_one_machine(table):
    table, frame = table
    model = sxgb.SparkXGBClassifier(**ON_SPARK, weight_col="weight", pred_contrib_col="shap")
    model = model.fit(table)
    expected = lumenboost.XGBClassifier(**SAMPLED).fit(X, frame.label, sample_weight=frame.weight)
    assert_same_trees(model, expected)
    outputs = "prediction", "probability", "rawPrediction", "shap"
    labels, probabilities, raw, shap = columns(model.transform(table), *outputs)
    np.testing.assert_array_equal(labels, expected.predict(X))
    np.testing.assert_array_equal(probabilities, expected.predict_proba(X))
    np.testing.assert_array_equal(raw, np.outer(expected.predict(X, output_margin=True), [-1, 1]))
    effects = expected.get_booster().predict(lumenboost.DMatrix(X), pred_contribs=True)
    np.testing.assert_array_equal(shap[:, 0], effects)
    assert model.get_feature_importances("gain") == expected.get_booster().get_score("", "gain")


@pytest.mark.parametrize(
    "options",
    [{"force_repartition": True, "launch_tracker_on_driver": False}, {"num_workers": 1}],
    ids=str,
)
def test_shuffled_rows_with_validation_and_base_margins(table, options):
    (table, frame), settings = table, SAMPLED | {"n_estimators": 30, "learning_rate": 1}
    model = sxgb.SparkXGBRegressor(
        **ON_SPARK | settings | options,
        features_col=NAMES,
        label_col="signal",
        base_margin_col="margin",
        validation_indicator_col="held",
        pred_contrib_col="shap",
        callbacks=[EarlyStopping(rounds=2, data_name="validation")],
    ).fit(table)
    kept, held = frame[~frame.held], frame[frame.held]
    expected = lumenboost.XGBRegressor(**settings, early_stopping_rounds=2).fit(
        kept[NAMES],
        kept.signal,
        base_margin=kept.margin,
        eval_set=[(held[NAMES], held.signal)],
        base_margin_eval_set=[held.margin],
        verbose=False,
    )
    assert_same_trees(model, expected)
    assert model.get_booster().best_iteration == expected.best_iteration < 20
    scores = model.training_summary.validation_objective_history["rmse"]
    assert scores == pytest.approx(expected.evals_result()["validation_0"]["rmse"], rel=1e-12)
    predictions, shap = columns(model.transform(table), "prediction", "shap")
    wanted = expected.predict(frame[NAMES], base_margin=frame.margin)
    np.testing.assert_array_equal(predictions, wanted)
    np.testing.assert_allclose(shap.sum(axis=1), wanted, atol=1e-4)


def test_text_and_times_as_features_and_text_as_labels(spark):
    frame, signal = drifting_frame()
    frame = frame.rename(columns={"size": "a.size"}).assign(
        sold=frame.sold.dt.tz_localize("UTC"), day=frame.sold.dt.date, is_late=frame.late == "a"
    )
    labels = np.array(["low", "middle", "high"])[np.digitize(signal, [-1, 1])]
    rows = frame.assign(label=labels.tolist()).astype(object).replace({np.nan: None})
    rows = [
        [size, town, sold.to_pydatetime(), late and str(late), *rest]
        for size, town, sold, late, *rest in rows.values.tolist()
    ]
    schema = "`a.size` double, town string, sold timestamp, late string, day date, "
    table = spark.createDataFrame(rows, schema + "is_late boolean, label string")
    settings = {"class_weight": "balanced", "features_col": list(frame.columns)}
    model = sxgb.SparkXGBClassifier(**ON_SPARK, **settings).fit(table)
    expected = lumenboost.XGBClassifier(**SAMPLED, class_weight="balanced").fit(frame, labels)
    assert_same_trees(model, expected)
    found, probabilities = columns(model.transform(table), "prediction", "probability")
    np.testing.assert_array_equal(found, expected.predict(frame))
    np.testing.assert_array_equal(probabilities, expected.predict_proba(frame))


@pytest.mark.parametrize("stays_sparse", [False, True])
def test_sparse_and_dense_vectors_in_one_column(spark, stays_sparse):
    data, signal = sparse_table(600)
    vectors = [
        Vectors.sparse(30, row.indices, row.data) if index % 3 else Vectors.dense(row.toarray()[0])
        for index, row in enumerate(data)
    ]
    table = spark.createDataFrame(zip(vectors, signal.tolist(), strict=True), ["features", "label"])
    missing = {"missing": 0.0} if stays_sparse else {}
    model = sxgb.SparkXGBRegressor(**ON_SPARK, **missing, enable_sparse_data_optim=stays_sparse)
    model, data = model.fit(table), data if stays_sparse else data.toarray()
    expected = lumenboost.XGBRegressor(**SAMPLED, **missing).fit(data, signal)
    assert_same_trees(model, expected)
    (found,) = columns(model.transform(table), "prediction")
    np.testing.assert_array_equal(found, expected.predict(data))


def test_the_ranker_on_arrays_with_scattered_queries(table):
    (table, frame), settings = table, {"lambdarank_pair_method": "mean"}
    table = table.withColumns({"cells": F.array(*NAMES), "weight": F.col("qid") % 4 / 2})
    columns_named = {"features_col": "cells", "label_col": "grade", "weight_col": "weight"}
    model = sxgb.SparkXGBRanker(**ON_SPARK, **settings, **columns_named, qid_col="qid").fit(table)
    expected = lumenboost.XGBRanker(**SAMPLED, **settings)
    expected.fit(X, frame.grade, qid=frame.qid, sample_weight=frame.qid % 4 / 2)
    assert_same_trees(model, expected)
    (found,) = columns(model.transform(table), "prediction")
    np.testing.assert_array_equal(found, expected.predict(X))


@pytest.mark.parametrize("features", ["features", NAMES], ids=["vectors", "columns"])
def test_an_empty_partition(table, features):
    (table, frame), types = table, {"feature_types": ["q"] * 8}
    rows = table.where("row >= 1500")
    assert rows.rdd.glom().map(len).collect() == [0, 1500]
    settings = {"label_col": "grade", "features_col": features, "feature_names": NAMES}
    model = sxgb.SparkXGBClassifier(**ON_SPARK, **settings, **types).fit(rows)
    expected = lumenboost.XGBClassifier(**SAMPLED, **types)
    assert_same_trees(model, expected.fit(frame[NAMES][1500:], frame.grade[1500:]))
    assert model.transform(rows).count() == 1500


def test_a_union_which_a_barrier_stage_cannot_read_is_shuffled(table):
    table, frame = table
    union = table.where("row < 700").coalesce(1).union(table.where("row >= 700").coalesce(1))
    model = sxgb.SparkXGBClassifier(**ON_SPARK).fit(union)
    assert_same_trees(model, lumenboost.XGBClassifier(**SAMPLED).fit(X, frame.label))


def test_cross_validation_of_a_pipeline_is_saved_and_loaded(table, tmp_path):
    table, estimator = table[0].drop("features"), sxgb.SparkXGBClassifier(**ON_SPARK)
    estimator.setParams(coll_cfg=Config(timeout=100), lambdarank_normalization=False, verbosity=0)
    estimator.setParams(class_weight={0: 1, 1: 2})
    assembler = VectorAssembler(inputCols=NAMES, outputCol="features", handleInvalid="keep")
    search = CrossValidator(
        estimator=Pipeline(stages=[assembler, estimator]),
        estimatorParamMaps=ParamGridBuilder().addGrid(estimator.max_depth, [1, 5]).build(),
        evaluator=BinaryClassificationEvaluator(),
        numFolds=2,
    ).fit(table)
    assert search.avgMetrics[0] < search.avgMetrics[1]
    search.save(path := str(tmp_path / "search"))
    loaded = CrossValidatorModel.load(path)
    model, again = (own.bestModel.stages[-1] for own in (search, loaded))
    assert again.getOrDefault("max_depth") == 5
    assert again.training_summary == model.training_summary
    saved_estimator = loaded.getEstimator().getStages()[-1]
    assert saved_estimator.getOrDefault("coll_cfg") == Config(timeout=100)
    assert saved_estimator._local_params()["lambdarank_normalization"] is False
    assert saved_estimator.getOrDefault("class_weight") == {0: 1, 1: 2}
    found, expected = (columns(own.transform(table), "probability") for own in (loaded, search))
    np.testing.assert_array_equal(found, expected)


def test_a_pipeline_saved_in_the_first_format_opens(spark):
    model = PipelineModel.load(str(FIXTURES / "pipeline-1"))
    rows = spark.createDataFrame([(1.0, "York"), (9.0, "Bath")], "size double, town string")
    labels, probabilities = columns(model.transform(rows), "prediction", "probability")
    assert labels.tolist() == ["cheap", "dear"]
    assert probabilities[:, 1] == pytest.approx([0.2354, 0.7646], abs=1e-4)
    assert model.stages[0].getOrDefault("callbacks")[0].rounds == 5


def test_a_model_that_xgboost_saved_gives_xgboosts_columns(table, tmp_path):
    theirs, table = pytest.importorskip("xgboost.spark"), table[0].where("row % 10 = 0")
    options = {
        "label_col": "grade",
        "pred_contrib_col": "shap",
        "n_estimators": 3,
        "verbose": False,
    }
    expected = theirs.SparkXGBClassifier(**options).fit(table)
    expected.save(path := str(tmp_path / "model"))
    found, expected = (
        own.transform(table) for own in (sxgb.SparkXGBClassifierModel.load(path), expected)
    )
    assert found.dtypes == expected.dtypes
    outputs = "rawPrediction", "prediction", "probability", "shap"
    for pair in zip(columns(found, *outputs), columns(expected, *outputs), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)
    with pytest.raises(XGBoostError, match="not a SparkXGBRankerModel"):
        sxgb.SparkXGBRankerModel.load(path)


@pytest.mark.parametrize("name", ["Classifier", "Regressor", "Ranker"])
def test_arguments_and_params_are_xgboosts(name):
    theirs = pytest.importorskip("xgboost.spark")
    ours, theirs = (getattr(library, f"SparkXGB{name}") for library in (sxgb, theirs))

    def defaults(kind):
        return {key: own.default for key, own in inspect.signature(kind).parameters.items()}

    assert defaults(ours) == defaults(theirs)
    assert {own.name for own in theirs().params} <= {own.name for own in ours().params}


def test_mistakes_are_named_before_any_task_runs(table):
    for options, message in (
        ({"label_col": "lable"}, "label_col names 'lable'.*Did you mean 'label'"),
        ({"features_col": ["x0", "features"]}, "'features' has the type vector"),
        ({"early_stopping_rounds": 3}, "needs validation_indicator_col"),
        ({"enable_sparse_data_optim": True}, "missing=0.0"),
        ({"qid_col": "qid"}, "take none"),
        ({"num_workers": 0}, "num_workers"),
        ({"max_depth": -3}, "max_depth"),
        ({"sample_weight": [1]}, "set weight_col"),
        ({"probability_col": "p"}, "takes no probability_col"),
        ({"coll_cfg": Config(worker_port=70_000)}, "coll_cfg.worker_port"),
    ):
        with pytest.raises(XGBoostError, match=message):
            sxgb.SparkXGBRegressor(**options).fit(table[0])
    with pytest.raises(TypeError, match="must be boolean"):
        sxgb.SparkXGBRegressor(validation_indicator_col="label").fit(table[0])


def test_a_workers_error_and_its_warnings_reach_the_driver(table, capsys):
    rows = table[0].withColumn("label", F.when(F.col("row") < 2999, F.col("label")))
    with pytest.raises(XGBoostError, match=r"worker 1 .* label_col is null"):
        sxgb.SparkXGBClassifier(**ON_SPARK).fit(rows)
    with pytest.warns(UserWarning, match="max_dept"):
        sxgb.SparkXGBClassifier(**ON_SPARK | {"verbose": True}, max_dept=2).fit(table[0])
    assert capsys.readouterr().out.count("training-logloss") == 4


@pytest.mark.parametrize("fault", ["dies", "hangs"])
def test_a_lost_worker_is_named_and_the_model_so_far_is_kept(table, fault):
    class Fault(TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 3 and lumenboost.collective.get_rank() == 1:
                os._exit(9) if fault == "dies" else time.sleep(60)

    def ports():
        return {own.laddr for own in psutil.Process().net_connections() if own.status == "LISTEN"}

    (table, frame), before = table, ports()
    options = {"callbacks": [Fault()], "coll_cfg": Config(timeout=None if fault == "dies" else 4)}
    with pytest.raises(WorkerLostError, match=r"(Lost|4 s for) worker 1 .* 3 whole rounds") as lost:
        sxgb.SparkXGBClassifier(**ON_SPARK, **options).fit(table)
    assert ports() == before
    rest = ON_SPARK | {"n_estimators": 1, "xgb_model": lost.value.booster}
    resumed = sxgb.SparkXGBClassifier(**rest).fit(table)
    assert_same_trees(resumed, lumenboost.XGBClassifier(**SAMPLED).fit(X, frame.label))


def test_the_example_in_the_guide(spark, tmp_path):
    write_examples_files(tmp_path)
    names, folder = {}, tmp_path.as_posix()
    (script,) = [block for block in blocks("clusters.md", "python") if "pyspark" in block]
    for name in ("sales", "price-model"):  # Java has a working directory of its own
        script = script.replace(f'"{name}"', f'"{folder}/{name}"')
    exec(script, names)
    prices, predictions = columns(names["scored"], "price", "prediction")
    assert np.corrcoef(prices, predictions)[0, 1] > 0.9


def test_row_numbers_are_ranks_among_all_workers_ids(monkeypatch):
    monkeypatch.setattr(_worker, "_ROWS_COUNTED_AT_ONCE", 100)
    rng = np.random.default_rng(0)
    for share_kept in (1, 0.6):
        ids = np.concatenate(
            [(at << 33) + np.arange(size) for at, size in enumerate((0, 333, 0, 70))]
        )
        ids = ids[rng.random(len(ids)) < share_kept]
        shards = np.split(rng.permutation(len(ids)), [0, 50])
        found = on_workers(_worker._numbers_among_workers, [ids[own] for own in shards])
        np.testing.assert_array_equal(np.concatenate(found), np.concatenate(shards))
