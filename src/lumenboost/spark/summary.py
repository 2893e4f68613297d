"""The scores of a fit on Spark."""

from dataclasses import dataclass, field

__all__ = ["XGBoostTrainingSummary"]


@dataclass
class XGBoostTrainingSummary:
    """A model's `training_summary`.

    Attributes
    ----------
    train_objective_history, validation_objective_history
        For each metric, its score after every round: on the training rows, and on those that
        `validation_indicator_col` marks.
    """

    train_objective_history: dict[str, list[float]] = field(default_factory=dict)
    validation_objective_history: dict[str, list[float]] = field(default_factory=dict)

    @staticmethod
    def from_metrics(metrics: dict[str, dict[str, list[float]]]) -> "XGBoostTrainingSummary":
        """Make one from the `evals_result` of sets named "training" and "validation"."""
        scores = (dict(metrics.get(name, {})) for name in ("training", "validation"))
        return XGBoostTrainingSummary(*scores)
