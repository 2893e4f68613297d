"""Stored model files, and small models put together by hand."""

import json
import zipfile
from functools import cache
from pathlib import Path

import numpy as np

import lumenboost
from lumenboost._data.tables.schema import Schema
from lumenboost._model import files
from lumenboost._model.forest import Forest, Round
from lumenboost._model.model import Model
from lumenboost._model.tree import NO_CHILD, NODE, Tree

FIXTURES = Path(__file__).parent.parent / "model" / "fixtures"
RELEASES = ["1.6", "1.7", "2.0", "2.1", "3.0", "3.1", "3.2", "3.3", "3.4"]


@cache
def stored(name, release="3.4"):
    """Return a file that this release of XGBoost wrote."""
    with zipfile.ZipFile(FIXTURES / f"xgboost-{release}.zip") as archive:
        return archive.read(name)


def expected(release="3.4"):
    return json.loads(stored("expected.json", release))


def stored_booster(kind, library=lumenboost):
    return library.Booster(model_file=bytearray(stored(f"{kind}.ubj")))


def stump(threshold=0.5, default_left=False, leaves=(-1.0, 1.0), feature=0, codes=(), gain=1.0):
    nodes = np.zeros(3, NODE)
    nodes["left"] = nodes["right"] = NO_CHILD
    nodes["cover"] = 1
    nodes[0] = (1, 2, feature, threshold, gain, 2, 0, len(codes), default_left, False)
    values = np.array([np.zeros_like(leaves[0]), *leaves], np.float32).reshape(3, -1)
    return Tree(nodes, values, values.copy(), np.array(codes, np.int32))


def chain(depth):
    """Return a tree whose split at each depth d sends values below d to a leaf of value d."""
    nodes = np.zeros(2 * depth + 1, NODE)
    nodes["left"] = nodes["right"] = NO_CHILD
    splits = nodes[:-1:2]
    splits["left"], splits["right"] = np.arange(1, 2 * depth + 1).reshape(-1, 2).T
    splits["threshold"] = np.arange(depth)
    nodes["cover"] = 1
    values = np.where(nodes["left"] == NO_CHILD, np.arange(len(nodes)) // 2, 0)
    values = values.astype(np.float32)[:, None]
    return Tree(nodes, values, values.copy(), np.empty(0, np.int32))


def model_of(*trees, schema=None, **fields):
    """Return a model with a round for each tree, and a base score of zero."""
    forest = Forest(Round([tree], [0]) for tree in trees)
    base_score = np.zeros(fields.get("num_target", 1), np.float32)
    return Model(forest, schema or Schema(1), base_score, **fields)


def booster_of(*trees, **fields):
    return lumenboost.Booster(model_file=bytearray(files.to_bytes(model_of(*trees, **fields))))
