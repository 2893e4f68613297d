"""Lets tools that import XGBoost by name find lumenboost instead."""

import copyreg
import importlib
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

_THEIRS, _OURS = "xgboost", "lumenboost"
# Tools choose their code path by this number, so it is the release whose interface we have.
_VERSION = "3.4.1"
# MLflow's autologging replaces `train` in these modules. The values are where our callers find it.
_HOMES_OF_TRAIN = {_THEIRS: _OURS, f"{_THEIRS}.sklearn": f"{_OURS}.sklearn._base"}
# Holds XGBoost's package metadata, and a module `xgboost` that applies the patch when imported.
_SITE = str(Path(__file__).with_name("site"))
# Tools tell these classes by their `__module__`.
_RENAMED = {
    "core": ("Booster", "DMatrix", "QuantileDMatrix", "ExtMemQuantileDMatrix"),
    "sklearn": (
        *("XGBModel", "XGBClassifier", "XGBRegressor"),
        *("XGBRanker", "XGBRFClassifier", "XGBRFRegressor"),
    ),
}


def patch_xgboost(*, subprocesses: bool = False) -> None:
    """Make `import xgboost`, and imports of its submodules, give lumenboost in this process.

    Tools such as shap, Optuna and MLflow recognise a model by XGBoost's classes. Call this before
    they are imported. To convert a single model instead, use its `to_xgboost` method.

    The patch holds in the workers that multiprocessing, joblib or Dask start from here on. With
    `subprocesses`, it also holds in any Python program started from here, through `PYTHONPATH`.
    """
    if not any(isinstance(finder, _Alias) for finder in sys.meta_path):
        _patch_this_process()
    if subprocesses:
        os.environ["PYTHONPATH"] = patched_python_path()


def patched_python_path() -> str:
    """Return the `PYTHONPATH` under which a new interpreter is patched."""
    folders = [_SITE, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return os.pathsep.join(dict.fromkeys(filter(None, folders)))


def _patch_this_process() -> None:
    if _THEIRS in sys.modules:
        raise RuntimeError(
            "XGBoost is already imported, so parts of this process would keep using it. Call "
            "patch_xgboost() before anything imports xgboost, or use the model's to_xgboost()."
        )
    sys.meta_path.insert(0, _Alias())
    sys.path.insert(0, _SITE)  # which spawned workers inherit
    # Some tools only look in sys.modules, where importing XGBoost would have put all of these.
    for name in ("core", "sklearn", "training", "callback", "compat"):
        module = importlib.import_module(f"{_THEIRS}.{name}")
        for class_name in _RENAMED.get(name, ()):
            cls = getattr(module, class_name)
            cls.__module__ = module.__name__
            copyreg.pickle(cls, _reduce)


def _reduce(instance: Any) -> Any:
    """Pickle an instance under our name, so that it opens with or without the patch."""
    make, arguments, *state = instance.__reduce_ex__(2)
    # darts refuses to load classes that it does not know, so its own files name XGBoost's.
    if sys._getframe(1).f_globals.get("__name__", "").startswith("darts."):
        return make, arguments, *state
    cls = type(instance)
    return _new, (_our_name(cls.__module__), cls.__name__), *state


def _new(module: str, name: str) -> Any:
    """Stored pickles name this function, so it must stay here."""
    if _SITE in sys.path:  # a patched process's worker, where a tool may look at the class next
        importlib.import_module(_THEIRS)
    cls = getattr(importlib.import_module(module), name)
    return cls.__new__(cls)


class _AliasModule(ModuleType):
    def __reduce__(self) -> Any:
        """A function that is sent to a worker takes along the modules that it uses."""
        return importlib.import_module, (_our_name(self.__name__),)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "train" and self.__name__ in _HOMES_OF_TRAIN:
            setattr(importlib.import_module(_HOMES_OF_TRAIN[self.__name__]), name, value)


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes each `xgboost.x` a module that looks everything up in `lumenboost.x`."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] != _THEIRS:
            return None
        if importlib.util.find_spec(_our_name(fullname)) is None:
            return None
        # As a package with no folder, so that no submodule is found in an installed XGBoost.
        return ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _AliasModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        ours = importlib.import_module(_our_name(module.__name__))

        def look_up(name: str) -> Any:
            return getattr(ours, name)

        vars(module).update(__doc__=ours.__doc__, __getattr__=look_up, __dir__=lambda: dir(ours))
        if home := _HOMES_OF_TRAIN.get(module.__name__):
            # It is read past `__getattr__`, so it must really be there.
            vars(module)["train"] = importlib.import_module(home).train
        if module.__name__ == f"{_THEIRS}.core":
            # onnxmltools looks this name up, and never calls it, to rule out XGBoost 0.6.
            vars(module)["_LIB"] = SimpleNamespace(XGBoosterDumpModelEx=None)
        elif module.__name__ == _THEIRS:
            vars(module)["__version__"] = _VERSION


def _our_name(name: str) -> str:
    return _OURS + name.removeprefix(_THEIRS)
