"""`lumenboost inspect`, and the descriptions of a model that other commands share."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from lumenboost._model.forest import Forest
from lumenboost.cli._console import counted, listed, say, show_json, show_table
from lumenboost.cli._saved_model import SavedModel

_MOST_SHOWN = 50
_BAR_WIDTH = 24
_KIND_NAMES = {"number": "numeric", "category": "categorical", "datetime": "date"}


def run_inspect(model: SavedModel, as_json: bool) -> None:
    recipe, forest = model.recipe, model.booster._model.booster
    roles = {
        "target": recipe.target,
        "weight": recipe.weight,
        "group": recipe.group,
        "id": recipe.id,
        "time": recipe.time,
    }
    facts: dict[str, Any] = {"task": model.task, "objective": model.objective.name, **roles}
    facts |= {"classes": model.classes, "rounds": model.n_rounds}
    facts["trees"] = len(forest.trees) if isinstance(forest, Forest) else 0
    reading = {
        name: value for name, value in asdict(recipe.file.flags).items() if value or value == 0
    }
    if as_json:
        facts["reading"] = reading
        details = {"parameters": parameters_of(model), "attributes": model.booster.attributes()}
        show_json(facts | details | {"features": describe_features(model)})
        return
    say(summarise(model))
    facts["classes"] = model.classes and listed(model.classes, 20)
    show_table(model.name, ("", ""), [(k, str(v)) for k, v in facts.items() if v is not None])
    if parameters := parameters_of(model):
        show_table("Parameters", ("", ""), [(k, str(v)) for k, v in parameters.items()])
    if reading:
        flags = [(f"--{name.replace('_', '-')}", str(value)) for name, value in reading.items()]
        show_table("How its training file was read", ("", ""), flags)
    features = sorted(describe_features(model), key=lambda feature: -feature["importance"])
    rows = [
        (f["name"], f["kind"], f"{f['importance']:6.1%}", listed(f.get("categories", ()), 4))
        for f in features[:_MOST_SHOWN]
    ]
    show_table("Features", ("name", "kind", "importance", "categories"), rows)
    if len(features) > len(rows):
        say(f"  and {len(features) - len(rows):,} more, which --json lists.", "dim")


def parameters_of(model: SavedModel) -> dict[str, Any]:
    """Return the parameters that were set in training, as far as the file keeps them."""
    given = model.booster._params.given
    shown = {name: given[name] for name in given if name not in ("nthread", "objective")}
    return shown | model.choices


def describe_features(model: SavedModel) -> list[dict[str, Any]]:
    importances = model.importances()
    features = []
    for index, name in enumerate(model.feature_names):
        type = model.column_type(index)
        feature = {"name": name, "kind": type.kind, "importance": importances.get(name, 0.0)}
        features.append(
            feature | ({} if type.categories is None else {"categories": type.categories})
        )
    return features


def summarise(model: SavedModel) -> str:
    """Say in one sentence what the model predicts, and from what."""
    kinds = Counter(model.column_type(index).kind for index in range(model.schema.n_features))
    makeup = ", ".join(f"{count:,} {_KIND_NAMES.get(kind, kind)}" for kind, count in kinds.items())
    target = repr(model.recipe.target) if model.recipe.target else model.objective.name
    if model.classes is not None:
        target += f" ({listed(model.classes, 4)})"
    columns = counted(model.schema.n_features, "column")
    return f"{model.task.capitalize()} of {target} from {columns}: {makeup}."


def show_importances(model: SavedModel, limit: int) -> None:
    shares = list(model.importances().items())[:limit]
    if not shares:
        say("\nThe model uses no column: it predicts the same for every row.")
        return
    rows = [
        (name, f"{share:6.1%}", "#" * round(_BAR_WIDTH * share / (shares[0][1] or 1)))
        for name, share in shares
    ]
    show_table("Columns that matter most", ("", "", ""), rows)
