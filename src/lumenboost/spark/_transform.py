"""`transform`: a vectorised function that adds a model's answers to each row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lumenboost._inference.predictor import Predictor
from lumenboost.core._matrix import read_missing
from lumenboost.sklearn import XGBModel
from lumenboost.spark._columns import Layout, choose_features, field_column, read_field
from lumenboost.spark._params import SparkParams

_ANSWERS = "lumenboost_answers"
_VECTOR = "array<double>"  # until Spark makes one of it


@dataclass
class _Scorer:
    estimator: XGBModel
    layout: Layout
    missing: float
    iteration_range: tuple[int, int] | None
    n_jobs: int | None
    device: str | None
    outputs: list[str]  # the arguments, such as "prediction_col", whose columns are wanted

    def types(self) -> dict[str, str]:
        """Return the SQL type of each output."""
        predictor = self.estimator._predictor(self.iteration_range)
        if self.estimator._kind == "classifier":
            is_text = predictor.model.class_labels().dtype.kind not in "biuf"
            single, is_single = "string" if is_text else "double", predictor.model.num_target == 1
        else:
            single, is_single = "double", predictor.link(predictor.baseline()).size == 1
        is_flat = self.estimator._kind != "classifier" and predictor.model.n_outputs == 1
        every = {
            "raw_prediction_col": _VECTOR,
            "prediction_col": single if is_single else _VECTOR,
            "probability_col": _VECTOR,
            "pred_contrib_col": _VECTOR if is_flat else "array<array<double>>",
        }
        return {name: every[name] for name in self.outputs}

    def score(self, batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        n_threads = self.n_jobs or TaskContext.get().cpus()
        self.estimator.get_booster().set_param({"nthread": n_threads, "device": self.device})
        predictor, kinds = self.estimator._predictor(self.iteration_range), self.types()
        for batch in batches:
            table = pa.Table.from_pandas(batch, preserve_index=False)
            answers = self._answers(predictor, table)
            yield pd.DataFrame({name: _as(kind, answers[name]) for name, kind in kinds.items()})

    def _answers(self, predictor: Predictor, table: pa.Table) -> dict[str, np.ndarray]:
        has_margin = "base_margin_col" in table.column_names
        base_margin = (
            read_field(table["base_margin_col"], "base_margin_col") if has_margin else None
        )
        rows = predictor.align(self.layout.read(table), self.missing, False, base_margin)
        margins, answers = predictor.margins(rows), {}
        if "pred_contrib_col" in self.outputs:
            answers["pred_contrib_col"] = predictor.contributions(rows)
        if self.estimator._kind != "classifier":
            return answers | {"prediction_col": predictor.link(margins)}
        raw = np.hstack([-margins, margins]) if margins.shape[1] == 1 else margins.copy()
        probabilities = predictor.probabilities(margins)
        return answers | {
            "raw_prediction_col": raw,
            "prediction_col": predictor.model.class_labels()[predictor.class_codes(probabilities)],
            "probability_col": probabilities,
        }


def _as(kind: str, values: np.ndarray) -> Any:
    if kind == "string":
        return values.astype(str).astype(object)
    values = values.astype(np.float64)
    if kind == "double":
        return values.reshape(-1)
    return list(values.reshape(len(values), -1)) if kind == _VECTOR else values.tolist()


def transform(params: SparkParams, estimator: XGBModel, dataset: DataFrame) -> DataFrame:
    value = params._value
    features = value("features_cols")
    # A model trained on a list of columns also takes them as one vector.
    if not features or (
        value("features_col") in dataset.columns and set(features) - {*dataset.columns}
    ):
        features = value("features_col")
    layout, columns = choose_features(dataset, features, value("enable_sparse_data_optim"))
    inputs = [column.alias(f"feature_{index}") for index, column in enumerate(columns)]
    if name := value("base_margin_col"):
        inputs.append(field_column(dataset, name, "base_margin_col").alias("base_margin_col"))
    wanted = ("raw_prediction_col", "prediction_col", "probability_col", "pred_contrib_col")
    scorer = _Scorer(
        estimator,
        layout,
        read_missing(value("missing") if params.isSet("missing") else estimator.missing),
        value("iteration_range"),
        value("n_jobs"),
        value("device"),
        [name for name in wanted if value(name)],
    )
    if not (kinds := scorer.types()):
        return dataset

    def score(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        return scorer.score(batches)

    schema = ", ".join(f"{name} {kind}" for name, kind in kinds.items())
    dataset = dataset.withColumn(_ANSWERS, F.pandas_udf(score, schema)(F.struct(*inputs)))
    for name, kind in kinds.items():
        answer = F.col(_ANSWERS)[name]
        dataset = dataset.withColumn(
            value(name), array_to_vector(answer) if kind == _VECTOR else answer
        )
    return dataset.drop(_ANSWERS)
