"""Whether early stopping looks for a metric's highest score or its lowest, if nobody has said."""

import re
from functools import lru_cache
from typing import NamedTuple

from lumenboost._metrics import built_in_metric

# Programs count on a custom metric being maximised if its name starts like these. But so do
# prediction_error and auction_loss, so the name's whole words have to bear that out.
_MAXIMISED_STARTS = ("auc", "pre", "map", "ndcg", "interval-regression-accuracy")
_NAMED_FOR_BUILT_IN = re.compile(
    r"(auc(pr|roc|mu)?|ndcg[a-z]*|prec(ision)?(at)?k?)\b"
    r"|(pre|map)(at)?k?( (at|k|score|custom|metric|eval))*$"  # these two are also plain English
)
_SCORE_WORD = re.compile(
    r"\b(auc(pr|roc)?|ndcg|map|precision|recall|acc(uracy)?|score|gain|profit|corr(elation)?)\b"
)
_LOSS_WORD = re.compile(
    r"\b([a-z]*(loss|error)(es|s)?|err|cost|gap|regret|deviance|distance|neg(ative|ated)?|minus"
    r"|r?msl?e|mae|[sw]?mape|nll)\b"
)


class Direction(NamedTuple):
    maximize: bool
    is_doubtful: bool  # a guess, or not what XGBoost would do: the user should be told


@lru_cache(maxsize=256)
def direction_of(name: str) -> Direction:
    """A built-in metric states its direction. A custom one is minimised, unless named for one."""
    if (metric := built_in_metric(name)) is not None:
        return Direction(metric.maximize, False)
    words = " ".join(re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    is_loss, is_score = bool(_LOSS_WORD.search(words)), bool(_SCORE_WORD.search(words))
    if not name.startswith(_MAXIMISED_STARTS):
        return Direction(False, name.endswith("_score") or (is_score and not is_loss))
    if is_loss:
        return Direction(False, True)
    if _NAMED_FOR_BUILT_IN.match(words):
        return Direction(True, False)
    return Direction(is_score or words.startswith("pre "), True)
