"""`lumenboost evaluate`."""

from collections.abc import Sequence
from pathlib import Path

from lumenboost.cli._console import counted, say, show_json
from lumenboost.cli._model_table import read_examples
from lumenboost.cli._options import TargetColumns
from lumenboost.cli._read_options import ReadOptions
from lumenboost.cli._saved_model import SavedModel
from lumenboost.cli._scores import describe_baseline, score, scores_as_json, show_scores


def run_evaluate(
    model: SavedModel,
    file: Path,
    reading: ReadOptions,
    columns: TargetColumns,
    metrics: Sequence[str],
    as_json: bool,
) -> None:
    examples, roles = read_examples(model, file, reading, columns)
    scores = score(model, examples, metrics)
    if as_json:
        about = {"task": model.task, "target": roles.target, "weight": roles.weight}
        show_json(about | {"rows": len(examples), "scores": scores_as_json(scores)})
        return
    weighting = f", weighted by {roles.weight!r}" if roles.weight else ""
    show_scores(f"{roles.target!r} in {counted(len(examples), 'row')}{weighting}", scores)
    say(f"\nThe baseline {describe_baseline(model)}.", "dim")
