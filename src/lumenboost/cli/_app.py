"""The commands' flags and help. Each imports its work when called, so that help is quick."""

import io
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer

from lumenboost._errors import XGBoostError
from lumenboost._inference.reasons import Direction
from lumenboost._version import __version__
from lumenboost.cli import _console
from lumenboost.cli._console import console, say
from lumenboost.cli._failures import CommandError, DataError
from lumenboost.cli._options import (
    AsJson,
    Checking,
    Config,
    FormulaGuard,
    MemoryLimit,
    ModelFile,
    Quiet,
    Rounds,
    RowColumns,
    RowsOutput,
    TableFile,
    TargetColumns,
    Threads,
    TrainingColumns,
    bytes_in,
    with_flag_groups,
)
from lumenboost.cli._parameters import given_parameters, list_parameters
from lumenboost.cli._read_options import ReadOptions, one_of

app = typer.Typer(
    help="Gradient-boosted trees, from a spreadsheet to predictions. Try: lumenboost demo",
    epilog="Exit codes: 0 done, 2 wrong flag or parameter, 3 unusable data, 4 unreadable model, "
    "5 output not written, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={
        "help_option_names": ["--help", "-h"],
        "token_normalize_func": lambda flag: flag.replace("_", "-"),
    },
)


def _command(function: Callable[..., None]) -> Callable[..., None]:
    return app.command()(with_flag_groups(function))


def _show_version(wanted: bool) -> None:
    if wanted:
        _console.say(f"lumenboost {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


@_command
def train(
    file: TableFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save: .json or .ubj.")
    ],
    columns: TrainingColumns,
    checking: Checking,
    rounds: Rounds,
    reading: ReadOptions,
    report: Annotated[
        Path | None, typer.Option(metavar="HTML", help="Write a page of scores and charts.")
    ] = None,
    memory_limit: MemoryLimit = None,
    config: Config = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
    **parameters: Any,
) -> None:
    """Train a model on a table, score it on held-out rows, and save it.

    lumenboost train houses.csv --target price --output model.json

    Every training parameter is a flag: `lumenboost parameters` lists them all.
    """
    from lumenboost.cli._fitting import Job
    from lumenboost.cli._train import run_train

    job = Job(
        file, reading, columns, given_parameters(parameters), rounds, quiet, bytes_in(memory_limit)
    )
    run_train(job, checking, output, report, as_json)


@_command
def predict(
    model: ModelFile,
    file: TableFile,
    columns: RowColumns,
    reading: ReadOptions,
    interval: Annotated[
        float | None,
        typer.Option(
            metavar="COVERAGE",
            help="Add lower and upper bounds, such as 0.9 for 90%. For --auto and reg:normal.",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="P", help="Of two classes, predict the second if its probability is P or more."
        ),
    ] = None,
    output: RowsOutput = None,
    formula_guard: FormulaGuard = True,
    as_json: AsJson = False,
    nthread: Threads = 0,
) -> None:
    """Predict each row of a table, as CSV. Memory does not grow with the file.

    lumenboost predict model.json new.csv --id address > prices.csv
    """
    from lumenboost.cli._apply import run_predict
    from lumenboost.cli._predictions import Predictions
    from lumenboost.cli._saved_model import SavedModel

    predictions = Predictions(SavedModel.load(model, nthread), interval, threshold)
    run_predict(predictions, file, reading, columns, output, as_json, formula_guard)


@_command
def evaluate(
    model: ModelFile,
    file: TableFile,
    columns: TargetColumns,
    reading: ReadOptions,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            "--metric", "--eval-metric", metavar="NAME", help="Such as auc or mae. Repeatable."
        ),
    ] = None,
    as_json: AsJson = False,
    nthread: Threads = 0,
) -> None:
    """Score a model on a table with known answers, beside a trivial baseline.

    lumenboost evaluate model.json test.csv
    """
    from lumenboost.cli._apply import run_evaluate
    from lumenboost.cli._saved_model import SavedModel

    metrics = given_parameters({"eval_metric": metric}).get("eval_metric", ())
    run_evaluate(SavedModel.load(model, nthread), file, reading, columns, metrics, as_json)


@_command
def cv(
    file: TableFile,
    columns: TrainingColumns,
    rounds: Rounds,
    reading: ReadOptions,
    folds: Annotated[
        int, typer.Option("--folds", "--nfold", metavar="N", min=2, help="How many folds.")
    ] = 5,
    config: Config = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
    **parameters: Any,
) -> None:
    """Cross-validate: score what `train` would do, on every row in turn.

    lumenboost cv houses.csv --target price --max-depth 4

    Every training parameter is a flag: `lumenboost parameters` lists them all.
    """
    from lumenboost.cli._fitting import Job
    from lumenboost.cli._train import run_cv

    run_cv(Job(file, reading, columns, given_parameters(parameters), rounds, quiet), folds, as_json)


@_command
def explain(
    model: ModelFile,
    file: TableFile,
    columns: RowColumns,
    reading: ReadOptions,
    top: Annotated[
        int, typer.Option(metavar="N", min=0, help="Reasons for each row; 0 gives them all.")
    ] = 3,
    of: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The class to explain, or the output counted from 1."),
    ] = None,
    direction: Annotated[
        Direction | None,
        typer.Option(
            metavar="up|down",
            parser=one_of(Direction),
            help="Give only the reasons that raised, or that lowered, what is explained.",
        ),
    ] = None,
    background: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Explain how each row differs from this table's rows."),
    ] = None,
    output: RowsOutput = None,
    formula_guard: FormulaGuard = True,
    as_json: AsJson = False,
    nthread: Threads = 0,
) -> None:
    """Give the reasons for each row's prediction (exact SHAP values), as CSV.

    lumenboost explain model.json new.csv --top 5

    lumenboost explain loans.json refused.csv --of default --direction up --background approved.csv
    """
    from lumenboost.cli._apply import Explainer, run_explain
    from lumenboost.cli._saved_model import SavedModel

    explainer = Explainer(SavedModel.load(model, nthread), top, of, direction)
    run_explain(explainer, file, background, reading, columns, output, as_json, formula_guard)


@_command
def export(
    model: ModelFile,
    path: Annotated[Path, typer.Argument(help="The file to write: .sql, .py, .c or .onnx.")],
    label: Annotated[bool, typer.Option("--label", help="Also give the likeliest class.")] = False,
    interval: Annotated[
        float | None, typer.Option(metavar="COVERAGE", help="Also give lower and upper bounds.")
    ] = None,
    base_margin: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Where each row's base margin is. Repeatable."),
    ] = None,
    dialect: Annotated[
        str | None, typer.Option(metavar="sqlite|duckdb|postgresql", help="For SQL.")
    ] = None,
    table: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The table that SQL reads: data unless given."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="A column that SQL gives too, such as an id. Repeatable."
        ),
    ] = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="NAME", help="What the names in C start with.")
    ] = None,
) -> None:
    """Write a model as SQL, Python, C or ONNX, which scores rows with nothing else installed.

    lumenboost export model.json score.sql --dialect duckdb --table houses --keep address
    """
    from lumenboost.cli._export import run_export
    from lumenboost.cli._saved_model import SavedModel

    answers = {"label": label, "interval": interval, "base_margin": base_margin}
    spelling = {"dialect": dialect, "table": table, "keep": keep, "prefix": prefix}
    run_export(SavedModel.load(model), path, answers | spelling)


@_command
def inspect(model: ModelFile, as_json: AsJson = False) -> None:
    """Describe a model: what it predicts, from which columns, and how it was trained."""
    from lumenboost.cli._inspect import run_inspect
    from lumenboost.cli._saved_model import SavedModel

    run_inspect(SavedModel.load(model), as_json)


@_command
def parameters(as_json: AsJson = False) -> None:
    """List every training parameter."""
    list_parameters(as_json)


@_command
def demo(
    keep: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Leave the tables, the model and a report here."),
    ] = None,
) -> None:
    """Train on 54,000 diamonds and predict their prices. Leaves no files behind."""
    from lumenboost.cli._demo import run_demo

    run_demo(_invoke, keep)


@_command
def warmup(quiet: Quiet = False) -> None:
    """Load every kernel, to check an install. A checkout compiles them, so that no run has to."""
    from rich.progress import track

    from lumenboost._runtime.kernels import declared_entries

    started, screen = monotonic(), console(stderr=True)
    hidden = quiet or not screen.is_interactive
    entries = track(declared_entries(), "Loading", console=screen, transient=True, disable=hidden)
    for kernel, signature in entries:
        kernel.address_of(signature)
    if not quiet:
        say(f"Everything is compiled, after {monotonic() - started:.0f} s.")


@cache
def _parser() -> Any:
    return typer.main.get_command(app)


def _invoke(arguments: Sequence[str]) -> None:
    _parser().main(arguments, prog_name="lumenboost", standalone_mode=False)


def run(arguments: Sequence[str] | None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            _show_warnings_once()
            # On Windows, Click would turn one 'pattern*' of files into several arguments.
            _parser().main(arguments, prog_name="lumenboost", windows_expand_args=False)
    except SystemExit as exit:
        return int(exit.code or 0)
    except (CommandError, XGBoostError, ImportError) as error:
        _console.error(str(error))
        return getattr(error, "exit_code", DataError.exit_code)
    except MemoryError:
        _console.error("There is not enough memory for this table.")
        return DataError.exit_code
    return 0


def _show_warnings_once() -> None:
    """Show the library's warnings as remarks, without the file and line that Python adds."""
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            _console.warning(str(message))

    warnings.simplefilter("always", UserWarning)
    warnings.showwarning = show
