"""`train --report`: one page, with no script and nothing to fetch.

Each panel chooses what to draw from the trained model, and what to say about it.
"""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl

from lumenboost._params import Params
from lumenboost._types import Doubles, Floats, Longs
from lumenboost._version import __version__
from lumenboost.cli._console import Remark, counted, format_value, listed
from lumenboost.cli._examples import Examples
from lumenboost.cli._fitting import VALIDATION
from lumenboost.cli._inspect import describe_features, parameters_of, summarise
from lumenboost.cli._outcome import Outcome, Trial
from lumenboost.cli._report import charts
from lumenboost.cli._report.charts import element
from lumenboost.cli._saved_model import SavedModel
from lumenboost.cli._scores import Score, describe_baseline
from lumenboost.cli._tables.paged import PagedFrame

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

_MOST_FEATURES, _MOST_CLASSES, _MOST_POSITIONS = 12, 12, 20
_SHAP_ROWS, _SHAP_VALUES, _SCATTER_ROWS = 600, 20_000_000, 2500
_COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def render_report(outcome: Outcome, remarks: Sequence[Remark]) -> str:
    model, trial = outcome.saved, outcome.trial
    assert trial is not None
    title = f"Predicting {model.recipe.target}"
    panels = [
        _importance_panel(model),
        _shap_panel(model, trial.held_out),
        *_fit_panels(trial),
        _learning_panel(outcome),
        _settings_panel(outcome),
    ]
    body = [
        element("header", _text("h1", title) + _text("p", summarise(model))),
        _scores(trial),
        _remarks_panel(remarks),
        element("div", "\n".join(panels), class_="panels"),
        _columns_panel(outcome),
        _text("footer", f"Made by lumenboost {__version__}"),
    ]
    style = files(__name__).joinpath("style.css").read_text(encoding="utf-8")
    head = element("head", _HEAD + _text("title", title) + element("style", style))
    page = head + element("body", element("main", "\n".join(body)))
    return f"<!doctype html>\n{element('html', page, lang='en')}\n"


def _scores(trial: Trial) -> str:
    cards = "".join(_score_card(name, score) for name, score in trial.scores.items())
    caption = (
        f"On {counted(len(trial.held_out), 'row')}. {trial.describe()} "
        f"The baseline {describe_baseline(trial.model)}."
    )
    return _panel("Held-out scores", caption, element("div", cards, class_="cards"))


def _score_card(name: str, score: Score) -> str:
    direction = _text("small", "higher is better" if score.higher_is_better else "lower is better")
    parts = [
        element("h3", _text("span", name) + direction),
        _text("strong", format_value(score.model)),
        _text("span", f"baseline {format_value(score.baseline)}"),
        _text("em", score.verdict(), class_="good" if score.gain > 0 else "bad"),
    ]
    return element("div", "".join(parts), class_="card")


def _remarks_panel(remarks: Sequence[Remark]) -> str:
    if not remarks:
        return ""
    ordered = sorted(dict.fromkeys(remarks), key=lambda remark: remark.label != "warning")
    items = "".join(
        element("li", _text("span", f"{label}: ", class_=label) + escape(message))
        for label, message in ordered
    )
    caption = "What was said while the files were read and the model was fitted."
    return _panel("Notes and warnings", caption, element("ul", items, class_="remarks"))


def _importance_panel(model: SavedModel) -> str:
    shares = dict(list(model.importances().items())[:_MOST_FEATURES])
    if not shares:
        return _panel("Importance", "The model uses no column.", "")
    caption = "How much of the fall in training loss came from splits on each column."
    if model.is_linear:
        caption = "The size of each column's weights, which depends on the column's units."
    title = "% of the weights" if model.is_linear else "% of the total gain"
    return _panel("Importance", caption, charts.importance_bars(shares, title))


def _shap_panel(model: SavedModel, examples: Examples) -> str:
    if model.predictor.model.has_linear_leaves:
        return _panel("SHAP values", "These are not available for linear leaves.", "")
    width = model.n_outputs * (model.schema.n_features + 1)
    sample = examples.take(_sample(examples, min(_SHAP_ROWS, max(1, _SHAP_VALUES // width))))
    values = model.predictor.contributions(model.rows(sample.features))[:, :, :-1]
    # Of several classes or outputs, show the one that the columns move most.
    output = int(np.abs(values).sum(axis=(0, 2)).argmax())
    if model.objective.predicts_distribution:  # whose outputs have no common unit
        output = 0
    effects = values[:, output].T.astype(np.float64)
    shown = np.argsort(-np.abs(effects).mean(axis=1), kind="stable")[:_MOST_FEATURES].tolist()
    shades = np.array([_shades(sample.features, index) for index in shown])
    names = [model.feature_names[index] for index in shown]
    caption = (
        f"One dot for each of {counted(len(sample), 'row')}: how far, in the saved model, the "
        f"column moved the {model.objective.margin_name}"
    )
    if len(model.output_names) > 1:
        caption += f", for {model.output_names[output if model.n_outputs > 1 else 1]!r}"
    key = [("shade0", "low value"), (f"shade{charts.N_SHADES - 1}", "high value")]
    chart = charts.beeswarm(names, effects[shown], shades, "effect on the row")
    return _panel(
        "SHAP values", f"{caption}.", chart + _legend([*key, ("shade-1", "text or missing")])
    )


def _sample(examples: Examples, size: int) -> Longs:
    return np.sort(np.random.default_rng(0).permutation(len(examples))[:size])


def _shades(features: Any, index: int) -> np.ndarray:
    """Shade each row by the rank of its value; -1 where values have no order or are missing."""
    if isinstance(features, pl.DataFrame | PagedFrame):
        column = features.to_series(index)
    else:
        column = pl.Series(features[:, [index]].toarray().ravel()).replace(0, None)
    if column.dtype in (pl.String, pl.Enum):
        return np.full(len(column), -1)
    ranks = column.to_physical().cast(pl.Float64).rank().to_numpy()
    low, high = np.nanmin(ranks, initial=len(ranks)), np.nanmax(ranks, initial=0)
    shades = np.rint((charts.N_SHADES - 1) * (ranks - low) / max(high - low, 1))
    return np.nan_to_num(shades, nan=-1).astype(np.int64)


def _fit_panels(trial: Trial) -> Iterator[str]:
    """Yield what compares the held-out predictions with the truth, as suits the task."""
    model = trial.model
    size = _SCATTER_ROWS if model.task == "regression" else len(trial.held_out)
    chosen = _sample(trial.held_out, size)
    rows, predictions = trial.held_out.take(chosen), model.answers(trial.margins[chosen])
    if model.task == "ranking":
        yield _ranking_panel(model, rows, predictions[:, 0])
    elif model.task == "classification":
        if model.objective.estimates_probabilities:
            yield _calibration_panel(model, rows, predictions.astype(np.float64))
        yield _confusion_panel(model, rows, model.predictor.class_codes(predictions))
    elif model.objective.predicts_labels:
        yield from _residual_panels(model, rows, predictions.astype(np.float64))
        if model.objective.predicts_distribution:
            yield _coverage_panel(model, rows, predictions)


def _residual_panels(model: SavedModel, rows: Examples, predictions: Doubles) -> Iterator[str]:
    output = 0 if model.objective.predicts_distribution else model.n_outputs // 2
    predicted, target = predictions[:, output], model.recipe.target
    title = f"predicted {target}" + (f" ({model.output_names[output]})" if output else "")
    chart = charts.agreement(predicted, rows.labels, (title, f"actual {target}"), joined=False)
    caption = (
        f"{counted(len(rows), 'held-out row')}. A perfect model would keep to the dashed line."
    )
    yield _panel("Predicted and actual", caption, chart)
    caption = "The errors in the same rows. A slope or a curve here is something the model missed."
    yield _panel("Residuals", caption, charts.residuals(predicted, rows.labels, title))


def _coverage_panel(model: SavedModel, rows: Examples, predictions: Floats) -> str:
    claimed, labels = np.array(_COVERAGES), rows.labels[:, None]
    low, high = (
        model.objective.quantiles(predictions, levels.tolist())
        for levels in ((1 - claimed) / 2, (1 + claimed) / 2)
    )
    observed = np.average((low <= labels) & (labels <= high), axis=0, weights=rows.weights)
    titles = ("coverage of the predicted interval", "share observed")
    caption = "On the dashed line, the central 90% intervals hold 90% of the held-out rows."
    return _panel("Intervals", caption, charts.agreement(claimed, observed, titles, joined=True))


def _calibration_panel(model: SavedModel, rows: Examples, probabilities: Doubles) -> str:
    is_binary = probabilities.shape[1] == 2
    claimed = np.ones(len(rows), np.int64) if is_binary else probabilities.argmax(axis=1)
    confidence, is_right = probabilities[np.arange(len(rows)), claimed], rows.labels == claimed
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    bands = np.array_split(np.argsort(confidence), int(np.clip(len(rows) // 20, 1, 10)))
    predicted, observed = (
        np.array([np.average(values[band], weights=weights[band]) for band in bands])
        for values in (confidence, is_right)
    )
    subject = repr(model.output_names[1]) if is_binary else "the predicted class"
    titles = (f"predicted probability of {subject}", "share observed")
    caption = (
        f"Held-out rows in {counted(len(bands), 'equal band')}. On the dashed line, what is "
        "given a 70% chance happens 70% of the time."
    )
    return _panel(
        "Calibration", caption, charts.agreement(predicted, observed, titles, joined=True)
    )


def _confusion_panel(model: SavedModel, rows: Examples, chosen: np.ndarray) -> str:
    names = model.output_names
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, (rows.labels.astype(np.int64), chosen), 1)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_CLASSES])
    caption = "Held-out rows by their actual class (rows) and predicted class (columns)."
    if len(shown) < len(names):
        caption += f" Only the {len(shown)} commonest classes are shown."
    names, totals = [names[index] for index in shown], counts.sum(axis=1)[shown]
    return _panel(
        "Confusion", caption, charts.confusion(names, counts[np.ix_(shown, shown)], totals)
    )


def _ranking_panel(model: SavedModel, rows: Examples, scores: np.ndarray) -> str:
    frame = pl.DataFrame({"query": rows.groups, "score": scores, "label": rows.labels})
    position = pl.col("score").rank("random", descending=True, seed=0).over("query")
    means = frame.group_by(position=position).agg(pl.mean("label")).sort("position")["label"]
    chart = charts.relevance_by_position(
        means.head(_MOST_POSITIONS).to_numpy(), f"mean {model.recipe.target}"
    )
    caption = "What the model puts at each position in the held-out queries. Steeper is better."
    return _panel("Relevance by position", caption, chart)


def _learning_panel(outcome: Outcome) -> str:
    fit = outcome.fit
    if fit.model.choices:
        return ""  # an average of several models has no one curve
    if not fit.curves:
        return _panel("Learning curves", "Training ran with no metric.", "")
    metric = list(next(iter(fit.curves.values())))[-1]
    curves = {name: scores[metric] for name, scores in fit.curves.items()}
    caption = "The score after each round. A widening gap means that the model is memorising."
    if fit.model is not outcome.saved:
        caption += " The curves are of the first fit, which had fewer rows."
    if fit.stopped_early:
        caption += f" The {VALIDATION} rows chose round {fit.model.n_rounds:,} (dashed)."
    chart = charts.learning_curves(
        curves, metric, fit.model.n_rounds if fit.stopped_early else None
    )
    key = _legend((name.replace(" ", "-"), name) for name in curves)
    return _panel("Learning curves", caption, chart + key)


def _settings_panel(outcome: Outcome) -> str:
    model, recipe = outcome.saved, outcome.saved.recipe
    settings = {"file": outcome.table.name, "objective": model.objective.name}
    roles = {"weights": recipe.weight, "groups": recipe.group, "time": recipe.time, "id": recipe.id}
    defaults = Params.parse({"objective": model.objective.name})
    names = () if model.is_linear else _MAIN_PARAMETERS
    main = {name: f"{getattr(defaults, name):g}" for name in names}
    rows = (settings | roles | main | parameters_of(model)).items()
    shown = [(name, str(value)) for name, value in rows if value is not None]
    caption = f"{outcome.describe_fit()}. Other parameters have their defaults."
    return _panel("The saved model", caption, _table(("setting", "value"), shown))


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
    return _panel("Columns", caption, _table(("name", "read as", "importance", "categories"), rows))


# Every argument below is text and is escaped, but for those named `markup`.
def _text(tag: str, content: str, **attributes: object) -> str:
    return element(tag, escape(content), **attributes)


def _panel(title: str, caption: str, markup: str) -> str:
    return element(
        "section", _text("h2", title) + _text("p", caption) + element("div", markup), class_="panel"
    )


def _legend(entries: Iterable[tuple[str, str]]) -> str:
    """Return a key, from pairs of a style and its meaning."""
    items = (element("li", element("i", class_=style) + escape(name)) for style, name in entries)
    return element("ul", "".join(items), class_="legend")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head = element("tr", "".join(_text("th", name, scope="col") for name in header))
    body = "".join(
        element("tr", "".join(_text("td", format_value(c)) for c in row)) for row in rows
    )
    content = element("thead", head) + element("tbody", body)
    return element("div", element("table", content), class_="scrolls")
