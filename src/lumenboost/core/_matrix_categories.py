"""The categories of a matrix or a model, as users see them."""

from typing import Any

from lumenboost._data.schema import Schema
from lumenboost._errors import XGBoostError


class Categories:
    """The categories of each feature, from `DMatrix.get_categories` or `Booster.get_categories`.

    Pass it as the `feature_types` of a new matrix to give that matrix the same category codes.
    """

    def __init__(self, schema: Schema, export_to_arrow: bool = False) -> None:
        self._schema = schema
        self._export_to_arrow = export_to_arrow

    def empty(self) -> bool:
        """Tell whether no feature has stored categories."""
        return all(values is None for values in self._schema.categories)

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Return each feature's name with a PyArrow array of its categories, or None."""
        if not self._export_to_arrow:
            raise XGBoostError("to_arrow needs get_categories(export_to_arrow=True).")
        import pyarrow as pa

        names = self._schema.names or map(str, range(self._schema.n_features))
        return [
            (name, None if values is None else pa.array(values))
            for name, values in zip(names, self._schema.categories, strict=True)
        ]
