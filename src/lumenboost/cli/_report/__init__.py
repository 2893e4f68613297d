"""`train --report`: one page, with no script and nothing to fetch."""

from importlib.resources import files

from lumenboost._params import PARAMETERS
from lumenboost._version import __version__
from lumenboost.cli._console import counted, format_value, listed
from lumenboost.cli._inspect import describe_features, parameters_of, summarise
from lumenboost.cli._outcome import Outcome, Trial
from lumenboost.cli._report.markup import panel, table, text
from lumenboost.cli._report.panels import fit_panels, importance_panel, learning_panel, shap_panel
from lumenboost.cli._report.svg import element
from lumenboost.cli._scores import Score, describe_baseline

_MOST_COLUMNS = 100
_MAIN_PARAMETERS = (
    "learning_rate",
    "max_depth",
    "min_child_weight",
    "subsample",
    "reg_lambda",
    "seed",
)
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def render_report(outcome: Outcome) -> str:
    model, trial = outcome.saved, outcome.trial
    assert trial is not None
    title = f"Predicting {model.recipe.target}"
    panels = [
        importance_panel(model),
        shap_panel(model, trial.held_out),
        *fit_panels(trial),
        learning_panel(outcome),
        _settings_panel(outcome),
    ]
    body = [
        element("header", text("h1", title) + text("p", summarise(model))),
        _scores(trial),
        element("div", "\n".join(panels), class_="panels"),
        _columns_panel(outcome),
        text("footer", f"Made by lumenboost {__version__}"),
    ]
    style = files(__name__).joinpath("style.css").read_text(encoding="utf-8")
    head = element("head", _HEAD + text("title", title) + element("style", style))
    page = head + element("body", element("main", "\n".join(body)))
    return f"<!doctype html>\n{element('html', page, lang='en')}\n"


def _scores(trial: Trial) -> str:
    cards = "".join(_score_card(name, score) for name, score in trial.scores.items())
    caption = (
        f"On {counted(len(trial.held_out), 'row')}. {trial.describe()} "
        f"The baseline {describe_baseline(trial.model)}."
    )
    return panel("Held-out scores", caption, element("div", cards, class_="cards"))


def _score_card(name: str, score: Score) -> str:
    direction = text("small", "higher is better" if score.higher_is_better else "lower is better")
    parts = [
        element("h3", text("span", name) + direction),
        text("strong", format_value(score.model)),
        text("span", f"baseline {format_value(score.baseline)}"),
        text("em", score.verdict(), class_="good" if score.gain > 0 else "bad"),
    ]
    return element("div", "".join(parts), class_="card")


def _settings_panel(outcome: Outcome) -> str:
    model, recipe = outcome.saved, outcome.saved.recipe
    settings = {"file": outcome.table.name, "objective": model.objective.name}
    roles = {"weights": recipe.weight, "groups": recipe.group, "id": recipe.id}
    main = {} if model.is_linear else {name: PARAMETERS[name].default for name in _MAIN_PARAMETERS}
    rows = (settings | roles | main | parameters_of(model)).items()
    shown = [(name, str(value)) for name, value in rows if value is not None]
    caption = f"{outcome.describe_fit()}. Other parameters have their defaults."
    return panel("The saved model", caption, table(("setting", "value"), shown))


def _columns_panel(outcome: Outcome) -> str:
    features = sorted(describe_features(outcome.saved), key=lambda feature: -feature["importance"])
    rows = [
        (f["name"], f["kind"], f"{f['importance']:.1%}", listed(f.get("categories", ()), 8))
        for f in features[:_MOST_COLUMNS]
    ]
    caption = "How each column was read."
    if len(features) > len(rows):
        caption += f" These are the {len(rows)} most important of {len(features):,}."
    if outcome.table.left_out:
        caption += f" Left out: {listed(outcome.table.left_out, 20)}."
    return panel("Columns", caption, table(("name", "read as", "importance", "categories"), rows))
