"""What several forms cannot express."""

from collections.abc import Iterable

from lumenboost._errors import XGBoostError
from lumenboost._export.program import Program


def refuse_free_text(program: Program, form: str) -> None:
    for index in program.details("text"):
        column = program.steps[program.steps[index].inputs[0]].detail
        raise XGBoostError(
            f"The model reads the words of column {column.name!r}, which needs Unicode tables "
            f"that {form} lacks. Export it as .py, or fit with derive_columns=False."
        )


def refuse_null_characters(program: Program, form: str, others: Iterable[str] = ()) -> None:
    names = [column.name for column in program.columns]
    lists = [*program.details("code").values(), *(out.labels or () for out in program.outputs)]
    for texts in names, [output.name for output in program.outputs], others, *lists:
        for text in texts:
            if isinstance(text, str) and "\0" in text:
                raise XGBoostError(f"{text!r} holds a null character, which {form} cannot.")
