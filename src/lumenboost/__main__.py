"""`python -m lumenboost`."""

from lumenboost.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
