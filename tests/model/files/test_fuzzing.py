"""Seeded damage to real files: each is refused with our own error, or is safe to use.

Set LUMENBOOST_FUZZ_ROUNDS for a longer run.
"""

import json
import os
import random

import numpy as np
import pytest

import lumenboost
from lumenboost._model.files import ubjson
from lumenboost._model.files.section import Table
from lumenboost._model.forest import Forest
from lumenboost.core import XGBoostError
from tests.support.model_files import FIXTURES, stored

ROUNDS = int(os.environ.get("LUMENBOOST_FUZZ_ROUNDS", "200"))
KINDS = ["categories", "vector_leaves", "pruned", "dart", "linear", "forest", "quantiles"]
NUMBERS = [-(2**63), -2, -1, 0, 1, 2, 3, 7, 2**24, 2**31 - 1, 2**31, 2**32, 2**63 - 1]
ODD_VALUES = [*NUMBERS, *map(str, NUMBERS[:8]), 0.5, 1e38, np.nan, np.inf, "", "٣", [], {}, [[1]]]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")


def originals(raw_format):
    ours = (FIXTURES / f"lumenboost-1.{raw_format}").read_bytes()
    old = [stored(f"{kind}.{raw_format}", "2.0") for kind in ("vector_leaves", "categories")]
    return [ours, *old, *(stored(f"{kind}.{raw_format}") for kind in KINDS)]


def damage_bytes(raw, rng):
    data = bytearray(raw)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other, length = rng.randrange(len(data)), rng.randrange(len(data)), rng.randint(1, 9)
        match rng.randrange(5):
            case 0:
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                data[at] = rng.choice(b'\0\xff\x7f[]{}$#LlSdZ",-.E0129\\')
            case 2:
                del data[at : at + length]
            case 3:
                data[at:at] = data[other : other + length]
            case 4:
                data[at : at + length] = data[other : other + length]
    return data


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damage_document(document, rng):
    """Keep the syntax whole, so that the damage reaches the checks behind the parser."""
    holder, key = rng.choice(list(places(document)))
    if key == "lumenboost_extras":
        holder[key] = json.dumps(damage_document(json.loads(holder[key]), rng))
    elif rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = rng.choice(NUMBERS if rng.random() < 0.5 else ODD_VALUES)
    return document


def assert_safe_to_walk(model):
    """Check a node at a time, apart from the loader's own whole-array checks."""
    forest = model.booster
    for tree, output in zip(forest.trees, forest.tree_outputs, strict=True):
        assert 0 <= output <= model.n_outputs - tree.values.shape[1]
        assert len(tree.values) == len(tree.nodes) and np.isfinite(tree.values).all()
        waiting, seen = [0], set()
        while waiting:
            index = waiting.pop()
            assert 0 <= index < len(tree.nodes) and index not in seen
            seen.add(index)
            left, right, feature, _, _, _, start, count, _, _ = tree.nodes[index].item()
            if left != -1:
                assert 0 <= feature < model.n_features
                assert 0 <= start <= start + count <= len(tree.categories)
                waiting += left, right
        assert seen == set(np.flatnonzero(~tree.nodes["pruned"]))


def is_accepted(raw):
    try:
        booster = lumenboost.Booster(model_file=bytearray(raw))
    except XGBoostError:
        return False
    model = booster._model
    if isinstance(model.booster, Forest):
        assert_safe_to_walk(model)
    if model.n_features * model.n_outputs < 1000:
        rows = np.tile(np.float32([[0], [3], [np.nan], [-1e30]]), model.n_features)
        if not model.schema.clocks:
            margins = booster.inplace_predict(rows, predict_type="margin", strict_shape=True)
            assert margins.shape == (4, model.n_outputs)
        assert lumenboost.Booster(model_file=booster.save_raw()).get_dump() == booster.get_dump()
    return True


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_damaged_bytes(raw_format):
    rng, sources = random.Random(raw_format), originals(raw_format)
    accepted = [is_accepted(damage_bytes(rng.choice(sources), rng)) for _ in range(ROUNDS)]
    assert 0 < sum(accepted) < ROUNDS


@pytest.mark.parametrize("encode", [lambda doc: json.dumps(doc).encode(), ubjson.encode])
def test_damaged_fields(encode):
    rng, sources = random.Random(0), originals("json")
    documents = (damage_document(json.loads(rng.choice(sources)), rng) for _ in range(ROUNDS))
    accepted = [is_accepted(encode(document)) for document in documents]
    assert 0 < sum(accepted) < ROUNDS


@pytest.mark.parametrize("kind", ["categories", "vector_leaves", "pruned", "forest"])
def test_trees_read_as_a_table_are_the_trees_read_one_by_one(monkeypatch, kind):
    def read(raw, fewest_rows):
        monkeypatch.setattr(ubjson, "_FEWEST_TABLE_ROWS", fewest_rows)
        try:
            return lumenboost.Booster(model_file=bytearray(raw)).save_raw()
        except XGBoostError as error:
            return str(error)

    rng, raw = random.Random(kind), stored(f"{kind}.ubj")
    assert read(raw, 10**9) == read(raw, 1)
    assert isinstance(ubjson.decode(raw)["learner"]["gradient_booster"]["model"]["trees"], Table)
    for _ in range(ROUNDS):
        damaged = damage_bytes(raw, rng)
        assert read(damaged, 10**9) == read(damaged, 1)
