"""The parameters of the estimators and their models, as Spark's `Param`s under XGBoost's names."""

from typing import Any, ClassVar, Self

import numpy as np
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import (
    HasFeaturesCol,
    HasLabelCol,
    HasPredictionCol,
    HasValidationIndicatorCol,
    HasWeightCol,
)

from lumenboost._errors import XGBoostError
from lumenboost.collective import Config
from lumenboost.sklearn import XGBModel

# Spark's own parameters, by the names of the arguments that set them.
_SPARK_NAMES = {
    "features_col": "featuresCol",
    "label_col": "labelCol",
    "weight_col": "weightCol",
    "prediction_col": "predictionCol",
    "probability_col": "probabilityCol",
    "raw_prediction_col": "rawPredictionCol",
    "validation_indicator_col": "validationIndicatorCol",
}
# Arguments that hold or pick rows elsewhere, and the column that takes the place of each.
_COLUMN_FOR = {
    **dict.fromkeys(("sample_weight", "sample_weight_eval_set"), "weight_col"),
    **dict.fromkeys(("base_margin", "base_margin_eval_set"), "base_margin_col"),
    **dict.fromkeys(("group", "qid", "eval_group", "eval_qid"), "qid_col"),
    **dict.fromkeys(("eval_set", "evals", "validation_fraction"), "validation_indicator_col"),
}
_ELSEWHERE = ("evals_result", "output_margin", "validate_features", "arbitrary_params_dict")


def _plain(value: Any) -> Any:
    """A grid made with NumPy has scalars that JSON cannot save."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _param(name: str, doc: str, converter: Any = _plain) -> Any:
    return Param(Params._dummy(), name, doc, converter)


class SparkParams(
    HasFeaturesCol, HasLabelCol, HasWeightCol, HasPredictionCol, HasValidationIndicatorCol
):
    _local: ClassVar[type[XGBModel]]  # the estimator that each worker fits
    _local_defaults: ClassVar[dict[str, Any]] = {}

    features_cols = _param(
        "features_cols", "the features, if each is a column", TypeConverters.toListString
    )
    feature_names = _param("feature_names", "a name for each feature", TypeConverters.toListString)
    base_margin_col = _param("base_margin_col", "the column of starting margins")
    qid_col = _param("qid_col", "the column of query ids")
    pred_contrib_col = _param("pred_contrib_col", "the column to write SHAP values to")
    enable_sparse_data_optim = _param("enable_sparse_data_optim", "whether vectors stay sparse")
    num_workers = _param("num_workers", "how many tasks train together", TypeConverters.toInt)
    force_repartition = _param("force_repartition", "whether rows are always dealt out anew")
    repartition_random_shuffle = _param("repartition_random_shuffle", "the deal is always random")
    launch_tracker_on_driver = _param("launch_tracker_on_driver", "or else on the first worker")
    coll_cfg = _param("coll_cfg", "a lumenboost.collective.Config")
    verbose = _param("verbose", "print the scores each round, or every so many rounds")
    xgb_model = _param("xgb_model", "a Booster to continue from")
    iteration_range = _param("iteration_range", "the rounds to predict with")
    arbitrary_params_dict = _param("arbitrary_params_dict", "training parameters with no Param")

    def __init_subclass__(cls, **options: Any) -> None:
        """Declare a `Param` for each argument of the local estimator, so that grids can name it."""
        super().__init_subclass__(**options)
        if "_local" in vars(cls):
            defaults = cls._local().get_params() | {"n_estimators": 100}
            cls._local_defaults = {k: v for k, v in defaults.items() if k not in _COLUMN_FOR}
            for name in cls._local_defaults:
                setattr(cls, name, _param(name, f"as for {cls._local.__name__}"))

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(
            **self._local_defaults,
            features_cols=[],
            feature_names=None,
            enable_sparse_data_optim=False,
            num_workers=1,
            force_repartition=False,
            repartition_random_shuffle=False,
            verbose=True,
            xgb_model=None,
            iteration_range=None,
            arbitrary_params_dict={},
        )

    def setParams(self, **kwargs: Any) -> Self:
        """Change any of the constructor's arguments."""
        others = dict(self._value("arbitrary_params_dict"))
        for name, value in kwargs.items():
            if name in _COLUMN_FOR:
                raise XGBoostError(f"On Spark there is no {name}: set {_COLUMN_FOR[name]}.")
            if name == "features_col" and isinstance(value, list | tuple):
                self._set(features_cols=list(value))
            elif name == "features_col":
                self._set(featuresCol=value, features_cols=[])
            elif name in _ELSEWHERE or (name in _SPARK_NAMES and not self._has(name)):
                raise XGBoostError(f"{type(self).__name__} takes no {name}.")
            elif self._has(name):
                self._set(**{_SPARK_NAMES.get(name, name): value})
            else:
                others[name] = _plain(value)
        return self._set(arbitrary_params_dict=others)

    def set_coll_cfg(self, value: Config) -> Self:
        """Set `coll_cfg`, and return this object."""
        return self._set(coll_cfg=Config._checked(value))

    def set_device(self, value: str) -> Self:
        """Set `device`, and return this object."""
        return self._set(device=value)

    def _has(self, name: str) -> bool:
        return self.hasParam(_SPARK_NAMES.get(name, name))

    def _value(self, name: str) -> Any:
        """Return an argument's value, or None if it has none."""
        name = _SPARK_NAMES.get(name, name)
        return self.getOrDefault(name) if self.hasParam(name) and self.isDefined(name) else None

    def _local_params(self) -> dict[str, Any]:
        own = {name: self._value(name) for name in self._local_defaults}
        return own | self._value("arbitrary_params_dict")
