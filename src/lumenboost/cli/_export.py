"""`export`: a model as a program in another language."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lumenboost._errors import XGBoostError
from lumenboost.cli._console import note, say
from lumenboost.cli._failures import OutputError, UsageError
from lumenboost.cli._output import check_destination
from lumenboost.cli._saved_model import SavedModel
from lumenboost.export import export_model


def run_export(model: SavedModel, path: Path, options: Mapping[str, Any]) -> None:
    check_destination(path, "export", Path(model.name))
    # As in `predict`, a comma parts names, unless it is in one.
    given = options["keep"] or ()
    keep = [
        each
        for name in given
        for each in ([name] if name in model.feature_names else name.split(","))
    ]
    try:
        export_model(model.booster, path, **{**options, "keep": keep})
    except XGBoostError as error:
        raise (OutputError if isinstance(error, OSError) else UsageError)(str(error)) from error
    say(f"Wrote {path}.")
    if model.recipe.target is not None and (model.schema.encoded or model.recipe.units):
        note(
            "Unlike `predict`, it does not tidy cells: give it plain numbers, ISO dates, and "
            "categories spelt as in training. Any other category counts as missing."
        )
