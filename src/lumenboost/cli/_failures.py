"""Mistakes that a user can put right. Each kind ends the command with its own exit code."""

from collections.abc import Iterator
from contextlib import contextmanager

from lumenboost._errors import XGBoostError


class CommandError(Exception):
    """Shown as its message alone, with no traceback."""

    exit_code: int


class UsageError(CommandError):
    """A flag, parameter or column name is wrong."""

    exit_code = 2


class DataError(CommandError):
    """A table cannot be read, is ambiguous, or does not suit the model."""

    exit_code = 3


class ModelError(CommandError):
    """A model file cannot be read."""

    exit_code = 4


class OutputError(CommandError):
    """A result cannot be written."""

    exit_code = 5


@contextmanager
def blame(kind: type[CommandError], subject: object = None) -> Iterator[None]:
    """Turn the library's and the system's complaints about `subject` into a `kind` of error."""
    prefix = "" if subject is None else f"{subject}: "
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise kind(f"{prefix}{error.strerror or error}.") from error
    except XGBoostError as error:
        raise kind(f"{prefix}{error}") from error
