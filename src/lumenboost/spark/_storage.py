"""Saving and loading, in the folders that Spark ML uses. XGBoost's have the same layout.

metadata/   Spark's JSON of the class and its parameters, with our own fields under "lumenboost"
model/      for a model, its file as JSON text, cut into lines
"""

import base64
import json
import pickle
from dataclasses import asdict
from typing import Any

from pyspark import cloudpickle
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader, MLWriter

from lumenboost._errors import XGBoostError, warn
from lumenboost.collective import Config
from lumenboost.core import Booster
from lumenboost.spark._columns import is_connect
from lumenboost.spark.summary import XGBoostTrainingSummary

_VERSION = 1
_LINE_LENGTH = 1 << 22


def _context(session: Any) -> Any:
    return session if is_connect(session) else session.sparkContext


class Writer(MLWriter):
    def __init__(self, instance: Any) -> None:
        super().__init__()
        self._instance = instance

    def saveImpl(self, path: str) -> None:
        instance, plain, pickled = self._instance, {}, {}
        for param, value in instance._paramMap.items():
            # JSON has no functions or objects, and would turn the labels of `class_weight` to text.
            if repr(json.loads(json.dumps(value, default=str, skipkeys=True))) == repr(value):
                plain[param.name] = value
            else:
                pickled[param.name] = base64.b64encode(cloudpickle.dumps(value)).decode()
        ours: dict[str, Any] = {"version": _VERSION, "pickled": pickled}
        if (summary := getattr(instance, "training_summary", None)) is not None:
            ours["training_summary"] = asdict(summary)
        context = _context(self.sparkSession)
        DefaultParamsWriter.saveMetadata(instance, path, context, {"lumenboost": ours}, plain)
        if hasattr(instance, "get_booster"):
            text = instance.get_booster().save_raw("json").decode()
            lines = [(text[at : at + _LINE_LENGTH],) for at in range(0, len(text), _LINE_LENGTH)]
            frame = self.sparkSession.createDataFrame(lines, "value string")
            frame.coalesce(1).write.text(f"{path}/model")


class Reader(MLReader):
    def __init__(self, cls: type) -> None:
        super().__init__()
        self._cls = cls

    def load(self, path: str) -> Any:
        metadata = DefaultParamsReader.loadMetadata(path, _context(self.sparkSession))
        ours, instance = metadata.get("lumenboost", {}), self._cls()
        if metadata["class"].rpartition(".")[2] != self._cls.__name__:
            raise XGBoostError(f"{path} holds a {metadata['class']}, not a {self._cls.__name__}.")
        if ours.get("version", _VERSION) > _VERSION:
            raise XGBoostError(f"A later release of lumenboost saved {path}. Upgrade to load it.")
        instance._resetUid(metadata["uid"])
        values = metadata["paramMap"] | _unpickled(ours.get("pickled", {}))
        for name, value in (values | self._xgboosts_extras(path, metadata)).items():
            if instance.hasParam(name):
                instance._set(**{name: value})
            elif value:
                warn(f"The saved parameter {name}={value!r} does not exist here, and is left out.")
        if hasattr(instance, "get_booster"):
            (row,) = self.sparkSession.read.text(f"{path}/model", wholetext=True).collect()
            instance._adopt(bytearray(row.value.replace("\n", ""), "utf-8"))
            if "training_summary" in ours:
                instance.training_summary = XGBoostTrainingSummary(**ours["training_summary"])
        return instance

    def _xgboosts_extras(self, path: str, metadata: dict[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        if "coll_cfg" in metadata:
            values["coll_cfg"] = Config(**metadata["coll_cfg"])
        if "init_booster" in metadata:
            (row,) = self.sparkSession.read.parquet(f"{path}/{metadata['init_booster']}").collect()
            values["xgb_model"] = Booster(model_file=bytearray(row.init_booster, "utf-8"))
        if "serialized_callbacks" in metadata:
            warn("The callbacks that XGBoost saved are left out. Set them again before a fit.")
        return values


def _unpickled(texts: dict[str, str]) -> dict[str, Any]:
    """A model must still predict where the class of a callback cannot be imported."""
    values = {}
    for name, text in texts.items():
        try:
            values[name] = pickle.loads(base64.b64decode(text))
        except (ImportError, AttributeError, TypeError) as error:
            warn(f"The saved {name} cannot be loaded, and is left out: {error}")
    return values
