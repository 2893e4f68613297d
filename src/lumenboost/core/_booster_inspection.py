"""Booster's methods for looking inside the model."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from lumenboost._errors import XGBoostError
from lumenboost.core._booster_base import BoosterBase, dataset_of
from lumenboost.core._booster_training import differentiate_with
from lumenboost.core._matrix import DMatrix

if TYPE_CHECKING:
    from lumenboost._trees.explanation import SplitExplanation

PathLike: TypeAlias = str | os.PathLike[str]


class BoosterInspection(BoosterBase):
    def get_dump(
        self, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Return each tree as "text", "json" or "dot". A dump is for reading, not for loading.

        `with_stats` adds gains and covers. `fmap` is the path of a feature map: a file with a
        line "index name type" for each feature.
        """
        from lumenboost._export.dumps import dump

        return dump(self._configured_model(), fmap, with_stats, dump_format)

    def dump_model(
        self,
        fout: PathLike | IO[Any],
        fmap: PathLike = "",
        with_stats: bool = False,
        dump_format: str = "text",
    ) -> None:
        """Write what `get_dump` returns to a path or an open file."""
        from lumenboost._export.dumps import write_dump

        write_dump(self._configured_model(), fout, fmap, with_stats, dump_format)

    def trees_to_dataframe(self, fmap: PathLike = "") -> Any:
        """Return a pandas table with a row for each node of each tree."""
        from lumenboost._export.dumps import trees_to_dataframe

        return trees_to_dataframe(self._configured_model(), fmap)

    def get_score(self, fmap: PathLike = "", importance_type: str = "weight") -> dict[str, Any]:
        """Return the importance of each feature that has a split, by name.

        "weight" counts its splits. "total_gain" and "total_cover" add up their gains and their
        sums of hessians, and "gain" and "cover" average them. For gblinear, "weight" gives the
        coefficients.
        """
        from lumenboost._export.importance import feature_scores

        return feature_scores(self._configured_model(), importance_type, fmap)

    def get_fscore(self, fmap: PathLike = "") -> dict[str, Any]:
        """Return the number of splits on each feature that has any."""
        return self.get_score(fmap, importance_type="weight")

    def get_split_value_histogram(
        self, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """Count a feature's thresholds in at most `bins` bins; by default, one for each value.

        The columns are each bin's upper edge and its count, in a pandas table if `as_pandas` is
        set and pandas is installed, and in an array otherwise.
        """
        from lumenboost._export.importance import split_value_histogram

        return split_value_histogram(self._configured_model(), feature, fmap, bins, as_pandas)

    def explain_split(
        self, tree: int, node: int, data: DMatrix, *, obj: Callable[..., Any] | None = None
    ) -> SplitExplanation:
        """Say why a node splits as it does, given the training data. Print the result to read it.

        It shows G, H and the weight of the node and of both children, the gain against `gamma`,
        and the best rival split on each other feature. `tree` and `node` are numbered as in
        `get_dump`. `obj` is the custom objective, if the model was trained with one.
        """
        from lumenboost._trees.explanation import explain_split, round_of

        model, dataset = self._configured_model(), dataset_of(data, "data")
        round = round_of(model, tree, node)
        if obj is None and model.extras.get("custom_objective"):
            raise XGBoostError("The model was trained with a custom objective: pass it as obj.")
        custom = None if obj is None else differentiate_with(obj, data, round)
        gradients, hessians, _ = self._learner.derivatives_before(round, dataset, custom)
        params = self._learner.configure().params.for_features(model.schema.names, model.n_features)
        features = dataset.features_for(model.schema, True)
        return explain_split(model, tree, node, dataset, features, gradients, hessians, params)
