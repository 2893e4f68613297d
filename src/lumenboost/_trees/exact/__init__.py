"""The exact greedy method: every gap between two values of a feature is a candidate split."""

from lumenboost._trees.exact.grower import ExactGrower

__all__ = ["ExactGrower"]
