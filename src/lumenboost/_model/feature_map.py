"""The names and types under which features are shown: the model's own, or those of a map file."""

import os
from typing import NamedTuple

from lumenboost._data.schema import FEATURE_TYPES, Schema
from lumenboost._errors import XGBoostError
from lumenboost._paths import accessing

MapPath = str | os.PathLike[str] | None

# A map file's "i": a feature that is 1 or absent. A schema's "i" is a boolean column, whose
# False is a value like any other.
PRESENCE = "presence"


class FeatureMap(NamedTuple):
    names: tuple[str, ...] | None
    types: tuple[str, ...] | None

    def name(self, feature: int) -> str:
        return f"f{feature}" if self.names is None else self.names[feature]

    def type(self, feature: int) -> str:
        return "q" if self.types is None else self.types[feature]


def feature_map(schema: Schema, fmap: MapPath = "") -> FeatureMap:
    """Read `fmap`, whose lines give an index, a name and a type. Without one, use the schema."""
    if not fmap:
        return FeatureMap(schema.names, schema.types)
    with accessing(fmap, "read the feature map") as path:
        lines = path.read_bytes().decode("utf-8-sig", errors="replace").split("\n")
    names: list[str] = []
    types: list[str] = []
    for number, line in enumerate(lines, 1):
        words = line.split()
        if not words:
            continue
        if len(words) < 3 or words[0] != str(len(names)) or words[-1] not in FEATURE_TYPES:
            raise XGBoostError(
                f"Line {number} of the feature map {str(path)!r} must hold the index {len(names)},"
                f" a name and a type ({', '.join(FEATURE_TYPES)}), but is {line!r:.80}."
            )
        names.append(line.strip().removeprefix(words[0]).removesuffix(words[-1]).strip())
        types.append(PRESENCE if words[-1] == "i" else words[-1])
    if len(names) != schema.n_features:
        raise XGBoostError(
            f"The feature map {str(path)!r} lists {len(names)} features,"
            f" but the model has {schema.n_features}."
        )
    return FeatureMap(schema.with_names(names).names, tuple(types))
