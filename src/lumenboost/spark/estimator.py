"""The estimators and their models. Saved pipelines name this module, as XGBoost's name theirs."""

from __future__ import annotations

from inspect import signature
from typing import Any, ClassVar

from pyspark.ml import Estimator, Model
from pyspark.ml.param.shared import HasProbabilityCol, HasRawPredictionCol
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from lumenboost._errors import XGBoostError
from lumenboost.collective import Config
from lumenboost.core import Booster
from lumenboost.sklearn import XGBClassifier, XGBModel, XGBRanker, XGBRegressor
from lumenboost.spark._fit import fit
from lumenboost.spark._params import SparkParams
from lumenboost.spark._storage import Reader, Writer
from lumenboost.spark._transform import transform
from lumenboost.spark.summary import XGBoostTrainingSummary


class _Stage(SparkParams, MLReadable, MLWritable):
    def write(self) -> MLWriter:
        """Return a writer, whose `save(path)` stores this stage."""
        return Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        """Return a reader, whose `load(path)` opens a stage that lumenboost or XGBoost saved."""
        return Reader(cls)


class _Model(Model, _Stage):
    def __init__(
        self,
        xgb_sklearn_model: XGBModel | None = None,
        training_summary: XGBoostTrainingSummary | None = None,
    ) -> None:
        super().__init__()
        self._xgb_sklearn_model = xgb_sklearn_model
        self.training_summary = training_summary

    def get_booster(self) -> Booster:
        """Return the trained `Booster`, which needs no Spark."""
        return self._estimator().get_booster()

    def get_feature_importances(self, importance_type: str = "weight") -> dict[str, Any]:
        """Return `Booster.get_score`: the importance of each feature that the trees use."""
        return self.get_booster().get_score(importance_type=importance_type)

    def _estimator(self) -> XGBModel:
        if self._xgb_sklearn_model is None:
            raise XGBoostError(
                f"This {type(self).__name__} is empty: fit an estimator, or load one."
            )
        return self._xgb_sklearn_model

    def _adopt(self, saved: bytearray) -> None:
        estimator = self._local()
        estimator.load_model(saved)
        self._xgb_sklearn_model = estimator

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return transform(self, self._estimator(), dataset)


class _Estimator(Estimator, _Stage):
    _model_type: ClassVar[type[_Model]]

    def _keep(self, arguments: dict[str, Any], constructor: Any) -> None:
        """Set a constructor's arguments. Those at their defaults stay unset, as Spark expects."""
        declared = signature(constructor).parameters
        chosen = {name: arguments[name] for name in declared.keys() - {"self", "kwargs"}}
        changed = {name: own for name, own in chosen.items() if own != declared[name].default}
        self.setParams(**changed, **arguments["kwargs"])

    def _fit(self, dataset: DataFrame) -> _Model:
        booster, history, _ = fit(self, dataset)
        booster.set_param("nthread", 0)  # and no longer a worker's number
        estimator = self._local(missing=self._value("missing"))
        estimator._adopt(booster, history)
        model = self._model_type(estimator, XGBoostTrainingSummary.from_metrics(history))
        return self._copyValues(model._resetUid(self.uid))


class SparkXGBRegressorModel(_Model):
    """What `SparkXGBRegressor.fit` returns. `transform` adds each row's prediction.

    With several outputs that is a vector. SHAP values, if `pred_contrib_col` is set, are a vector
    with the bias last, or an array of them for several outputs. To apply a model that was fitted
    elsewhere, pass the `XGBRegressor` as `xgb_sklearn_model`.
    """

    _local = XGBRegressor


class SparkXGBRegressor(_Estimator):
    """`XGBRegressor` as a Spark ML estimator. Its arguments go in `**kwargs`, each a `Param` too.

    So do `verbose` and `xgb_model`, of its `fit`, and `iteration_range`, of its `predict`. Each
    worker uses `spark.task.cpus` threads, unless `n_jobs` is set.

    Parameters
    ----------
    features_col
        A column of vectors or of arrays; or a list of columns of numbers, text or times.
    label_col, weight_col, base_margin_col
        The columns of labels, of weights and of starting margins.
    validation_indicator_col
        A boolean column. Its true rows are not trained on, but scored after each round.
    prediction_col, pred_contrib_col
        The columns that `transform` adds: predictions and, if named, SHAP values.
    num_workers
        How many tasks train together. Spark must be able to run them all at once.
    force_repartition
        Deal out the rows anew, even if there is one partition for each worker already.
    repartition_random_shuffle
        Rows are always dealt out at random, so either value gives that.
    enable_sparse_data_optim
        Keep sparse vectors sparse. It needs `missing=0.0`.
    launch_tracker_on_driver
        If False, the first worker runs the tracker. That is the default with Spark Connect.
    coll_cfg
        Ports and time limits, as a `lumenboost.collective.Config`.
    """

    _local, _model_type = XGBRegressor, SparkXGBRegressorModel

    def __init__(
        self,
        *,
        features_col: str | list[str] = "features",
        label_col: str = "label",
        prediction_col: str = "prediction",
        pred_contrib_col: str | None = None,
        validation_indicator_col: str | None = None,
        weight_col: str | None = None,
        base_margin_col: str | None = None,
        num_workers: int = 1,
        device: str | None = None,
        force_repartition: bool = False,
        repartition_random_shuffle: bool = False,
        enable_sparse_data_optim: bool = False,
        launch_tracker_on_driver: bool | None = None,
        coll_cfg: Config | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._keep(locals(), SparkXGBRegressor.__init__)


class SparkXGBClassifierModel(_Model, HasProbabilityCol, HasRawPredictionCol):
    """What `SparkXGBClassifier.fit` returns. `transform` adds three columns.

    They are each row's likeliest label, and vectors of its probabilities and of its margins, in
    the order of the sorted labels. SHAP values are an array for each output, with the bias last.
    """

    _local = XGBClassifier


class SparkXGBClassifier(_Estimator, HasProbabilityCol, HasRawPredictionCol):
    """`XGBClassifier` as a Spark ML estimator. Labels may be any numbers, or text.

    It takes the arguments of `SparkXGBRegressor`, and:

    Parameters
    ----------
    probability_col, raw_prediction_col
        The columns of probabilities and of margins that `transform` adds; "" leaves one out.
    """

    _local, _model_type = XGBClassifier, SparkXGBClassifierModel

    def __init__(
        self,
        *,
        features_col: str | list[str] = "features",
        label_col: str = "label",
        prediction_col: str = "prediction",
        probability_col: str = "probability",
        raw_prediction_col: str = "rawPrediction",
        pred_contrib_col: str | None = None,
        validation_indicator_col: str | None = None,
        weight_col: str | None = None,
        base_margin_col: str | None = None,
        num_workers: int = 1,
        device: str | None = None,
        force_repartition: bool = False,
        repartition_random_shuffle: bool = False,
        enable_sparse_data_optim: bool = False,
        launch_tracker_on_driver: bool | None = None,
        coll_cfg: Config | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._keep(locals(), SparkXGBClassifier.__init__)


class SparkXGBRankerModel(_Model):
    """What `SparkXGBRanker.fit` returns. `transform` adds each row's score."""

    _local = XGBRanker


class SparkXGBRanker(_Estimator):
    """`XGBRanker` as a Spark ML estimator. It takes the arguments of `SparkXGBRegressor`, and:

    Parameters
    ----------
    qid_col
        The column of query ids, in any order. The rows of a query must have the same weight.
    """

    _local, _model_type = XGBRanker, SparkXGBRankerModel

    def __init__(
        self,
        *,
        features_col: str | list[str] = "features",
        label_col: str = "label",
        prediction_col: str = "prediction",
        pred_contrib_col: str | None = None,
        validation_indicator_col: str | None = None,
        weight_col: str | None = None,
        base_margin_col: str | None = None,
        qid_col: str | None = None,
        num_workers: int = 1,
        device: str | None = None,
        force_repartition: bool = False,
        repartition_random_shuffle: bool = False,
        enable_sparse_data_optim: bool = False,
        launch_tracker_on_driver: bool | None = None,
        coll_cfg: Config | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._keep(locals(), SparkXGBRanker.__init__)
