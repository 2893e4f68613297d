"""The `lumenboost` command."""

from collections.abc import Sequence

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line on `arguments` (by default `sys.argv[1:]`) and return its exit code."""
    from lumenboost.cli._app import run

    return run(arguments)
