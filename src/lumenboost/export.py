"""A model as SQL, Python, C or ONNX, to score raw rows where lumenboost is not installed."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from lumenboost._errors import XGBoostError
from lumenboost._export.stages import Request, describe
from lumenboost._inference.predictor import Predictor
from lumenboost._paths import accessing
from lumenboost._runtime.files import write_atomically
from lumenboost.core import Booster
from lumenboost.core._booster import booster_of, predictor_of
from lumenboost.core._matrix import read_missing

__all__ = ["export_model"]

# By suffix, the module that writes a form, and the options that only it takes.
_FORMS = {
    ".sql": ("sql", ("dialect", "table", "keep")),
    ".py": ("python", ()),
    ".c": ("c", ("prefix",)),
    ".onnx": ("onnx", ()),
}


def export_model(
    model: object,
    path: str | os.PathLike[str],
    *,
    label: bool = False,
    interval: float | None = None,
    base_margin: str | Sequence[str] | None = None,
    missing: float | None = None,
    iteration_range: tuple[int, int] | None = None,
    dialect: str | None = None,
    table: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    prefix: str | None = None,
) -> None:
    """Write a model as a program that scores raw rows: strings, dates and gaps as they come.

    It gives `prediction`, which for two classes is the second's probability. With more classes or
    outputs there is a `prediction_<name>` for each. What a form cannot express is refused before
    anything is written, and a failed export leaves any file at `path` as it was.

    Parameters
    ----------
    model : Booster, fitted estimator, or the path of a model file
    path : str or path
        Its suffix chooses the form: `.sql`, `.py`, `.c`, or `.onnx`, which needs the `onnx` extra.
    label : bool
        Also give `label`, the likeliest class.
    interval : float
        Also give `lower` and `upper` for this coverage. For AutoBoost and `reg:normal`.
    base_margin : str or list of str
        The column that holds each row's base margin, or one for each output. A model that was
        trained with one needs it.
    missing : float
        The number that stands for missing; by default, the one that did in training.
    iteration_range : (start, end)
        The rounds to export. By default a `Booster` gives all, and an estimator or a file that
        stopped early gives those up to the best.
    dialect : "sqlite", "duckdb" or "postgresql"
        For SQL; by default, SQLite's.
    table : str or list of str
        The table that SQL reads; by default, "data". Dots part it from its schema, unless the parts
        are given as a list.
    keep : str or list of str
        Columns of that table to give before the predictions, such as an id.
    prefix : str
        What the names in C start with; by default, "lumenboost".
    """
    with accessing(path, "export the model to") as target:
        suffix = target.suffix.lower()
    if suffix not in _FORMS:
        raise XGBoostError(f"{os.fspath(path)!r} must end in one of {', '.join(_FORMS)}.")
    module, own = _FORMS[suffix]
    given = {"dialect": dialect, "table": table, "keep": _names(keep) or None, "prefix": prefix}
    options = {name: value for name, value in given.items() if value is not None}
    if strays := [name for name in options if name not in own]:
        raise XGBoostError(f"{strays[0]} does not apply to a {suffix} file.")
    try:
        form = import_module(f"lumenboost._export.forms.{module}")
    except ModuleNotFoundError as error:
        raise ImportError("ONNX needs a package: pip install 'lumenboost[onnx]'") from error

    predictor = _predictor(model, iteration_range)
    if missing is None:
        missing = getattr(model, "missing", predictor.model.training.missing)
    request = Request(read_missing(missing), _names(base_margin), label, interval)
    try:
        written = form.write(describe(predictor, request), **options)
    except UnicodeEncodeError as error:
        text = error.object[max(error.start - 20, 0) : error.end + 20]
        raise XGBoostError(f"A name or a category is not valid Unicode: {text!a}.") from None
    with accessing(path, "export the model to") as target:
        write_atomically(target, written)


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else [*(() if given is None else given)]


def _predictor(model: Any, iteration_range: Any) -> Predictor:
    is_file = isinstance(model, str | os.PathLike)
    booster = Booster(model_file=model) if is_file else booster_of(model)
    if booster is None:
        raise TypeError(
            "model must be a lumenboost Booster, a fitted estimator or the path of a model file, "
            f"not {type(model).__module__}.{type(model).__name__}."
        )
    if booster._model.summary is not None or "auto" in booster._model.later_extras:
        if iteration_range is not None:
            raise XGBoostError("iteration_range does not apply to AutoBoost, which averages folds.")
        return booster._learner.predictor(derives=True)
    if is_file:
        return booster._learner.predictor(iteration_range or (0, 0), stops_at_best=True)
    return predictor_of(model, iteration_range)
