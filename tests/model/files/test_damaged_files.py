"""A damaged file gets a quick error that names the fault, and never reaches a kernel."""

import gzip
import json
import pickle
import struct
import subprocess
import sys
from functools import reduce
from operator import getitem

import pytest

import lumenboost
from lumenboost._model import files
from lumenboost._model.files import json_text, ubjson
from lumenboost.core import XGBoostError
from tests.support.model_files import stored, stored_booster

SIZES = "learner/learner_model_param"
FOREST = "learner/gradient_booster/model"
TREE = f"{FOREST}/trees/1"
EXTRAS = "learner/attributes/lumenboost_extras"

FAULTS = [
    ("regression", f"{TREE}/left_children/0", 99, "node 0 of tree 1 has left child 99.*range"),
    ("regression", f"{TREE}/right_children/1", -1, "node 1 of tree 1 has right child -1.*range"),
    ("regression", f"{TREE}/left_children/0", 2**32 + 1, "out of range"),
    ("regression", f"{TREE}/left_children/1", 0, "cycle"),
    ("regression", f"{TREE}/left_children/1", 1, "cycle"),
    ("regression", f"{TREE}/left_children/1", 5, "node 5 of tree 1 is a child 2 times"),
    ("regression", f"{TREE}/left_children/1", -1, "right child but no left"),
    ("regression", f"{TREE}/left_children/0", 1.5, "left_children must be a list of integers"),
    ("regression", f"{TREE}/parents/3", 2, "names 2 as its parent"),
    ("regression", f"{TREE}/split_indices/0", 4, "feature 4, out of range"),
    ("regression", f"{TREE}/split_indices/0", -1, "feature -1, out of range"),
    ("regression", f"{TREE}/split_indices/6", 2**31 - 1, "marked as deleted"),
    ("regression", f"{TREE}/split_conditions/0", float("nan"), "NaN for its threshold"),
    ("regression", f"{TREE}/split_conditions/6", float("inf"), "leaf value that is not finite"),
    ("regression", f"{TREE}/split_type/0", 1, "categories_nodes"),
    ("regression", f"{TREE}/sum_hessian", [1.0], "sum_hessian has 1 entries, where 7"),
    ("regression", f"{TREE}/default_left", "yes", "default_left must be a list"),
    ("regression", f"{TREE}/id", 0, "id must be the tree's position"),
    ("regression", f"{TREE}/tree_param/num_nodes", "2000000000", "where 2,000,000,000"),
    ("regression", f"{TREE}/tree_param/num_nodes", "0", "at least its root"),
    ("regression", f"{TREE}/tree_param/num_nodes", "-7", "whole number"),
    ("regression", f"{TREE}/tree_param/size_leaf_vector", "3", "size_leaf_vector is 3"),
    ("regression", TREE, [], r"trees\[1\] must be an object"),
    ("regression", f"{FOREST}/tree_info/2", 1, "tree 2 output 1, out of range"),
    ("regression", f"{FOREST}/iteration_indptr", [0, 2, 1, 3], "must ascend"),
    ("regression", f"{FOREST}/iteration_indptr", [0, 9], "must ascend"),
    ("regression", f"{FOREST}/gbtree_model_param/num_trees", "9", "but 3 trees follow"),
    ("regression", f"{SIZES}/num_feature", "2000000000", "num_feature must be .* to 67,108,864"),
    ("regression", f"{SIZES}/num_feature", "1", "out of range in a model of 1 features"),
    ("regression", f"{SIZES}/num_class", "2000000000", "num_class must be"),
    ("regression", f"{SIZES}/base_score", "[1,2]", "2 entries for 1 outputs"),
    ("regression", f"{SIZES}/base_score", "[1e60]", "base_score must be finite"),
    ("regression", f"{SIZES}/base_score", "half", "base_score must be a number"),
    ("regression", "learner/feature_names", ["a"], "feature_names has 1 entries"),
    ("regression", "learner/feature_names", ["a"] * 4, "unique"),
    ("regression", "learner/gradient_booster/name", "forest", "not gbtree"),
    ("regression", "learner/objective/name", "reg:nothing", "reg:nothing"),
    ("regression", "learner/attributes/note", 3, "note must be a string"),
    ("regression", EXTRAS, "{", "lumenboost_extras is damaged"),
    ("regression", EXTRAS, "[" * 5000, "nested"),
    ("regression", EXTRAS, '{"version":2}', "later release of lumenboost"),
    ("forest", "learner/objective/softmax_multiclass_param/num_class", "4", "disagrees"),
    ("forest", f"{SIZES}/num_target", "2", "cannot both"),
    ("dart", f"{FOREST}/weight_drop", [1.0], "weight_drop has 1 entries"),
    ("linear", f"{FOREST}/weights", [1.0], "weights has 1 entries, where 15"),
    ("linear", f"{FOREST}/weights/0", float("nan"), "not a finite"),
    ("vector_leaves", f"{TREE}/right_children/6", 4, "row for each leaf"),
    ("vector_leaves", f"{FOREST}/tree_info/0", 1, "out of range"),
    ("categories", f"{TREE}/categories/0", -1, "code outside"),
    ("categories", f"{TREE}/categories/-1", 2**24, "code outside"),
    ("categories", f"{TREE}/categories_nodes/0", 999, "categories_nodes"),
    ("categories", f"{TREE}/categories_sizes/0", 2**40, "categories_sizes"),
    ("categories", f"{TREE}/categories_segments/0", 50, "categories_segments"),
    ("categories", f"{FOREST}/cats/enc", [{}], "1 entries for 4 features"),
    ("categories", f"{FOREST}/cats/enc/2/offsets/1", 999, "offsets must ascend"),
    ("categories", f"{FOREST}/cats/enc/2/values/0", -1, "not UTF-8"),
    ("categories", f"{FOREST}/cats/enc/3/type", 3, "integer types"),
    ("categories", f"{FOREST}/cats/enc/3/values/0", 5, "category twice"),
    ("categories", f"{FOREST}/cats/feature_segments", [0, 9], "feature_segments has 2 .* where 5"),
    ("categories", f"{FOREST}/cats/feature_segments/3", 5, "feature_segments disagrees"),
    ("categories", f"{FOREST}/cats/sorted_idx", [0], "sorted_idx has 1 entries, where 9"),
    ("categories", f"{FOREST}/cats/sorted_idx/-1", 3, "sorted_idx holds a code"),
    ("categories", f"{FOREST}/cats/enc", [], "feature_segments disagrees"),
    ("regression", f"{FOREST}/cats/sorted_idx", [0], "sorted_idx has 1 entries, where 0"),
    ("regression", f"{TREE}/categories", [1], "categories_sizes"),
    ("regression", f"{TREE}/categories_sizes", [1], "categories_sizes has 1 entries, where 0"),
    ("regression", f"{TREE}/categories_segments", 7, "categories_segments must be a list"),
    ("vector_leaves", f"{TREE}/leaf_weights", [1.0] * 10, "row for each leaf"),
    ("vector_leaves", f"{TREE}/right_children/6", 0, "row for each leaf"),
    ("ranking", "learner/objective/ti+", [1.0], "tj- is missing"),
]


def edited(kind, path, value):
    document = json.loads(stored(f"{kind}.json"))
    *parents, last = (int(key) if key.lstrip("-").isdigit() else key for key in path.split("/"))
    reduce(getitem, parents, document)[last] = value
    return document


@pytest.mark.parametrize(("kind", "path", "value", "message"), FAULTS, ids=lambda x: str(x)[-24:])
def test_each_fault_is_named(kind, path, value, message):
    document = edited(kind, path, value)
    for raw in json.dumps(document).encode(), ubjson.encode(document):
        with pytest.raises(XGBoostError, match=message):
            lumenboost.Booster(model_file=bytearray(raw))


def test_categorical_splits_that_lost_their_type_are_not_read_as_numerical():
    document = json.loads(stored("categories.json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        tree["split_type"] = [0] * len(tree["split_type"])
    with pytest.raises(XGBoostError, match="split_type calls numerical"):
        files.from_bytes(json_text.encode(document))


def test_position_biases_of_unequal_length_are_refused():
    document = edited("ranking", "learner/objective/ti+", [1.0, 0.5])
    document["learner"]["objective"]["tj-"] = [1.0]
    with pytest.raises(XGBoostError, match="tj- has 1 entries, where 2"):
        files.from_bytes(json_text.encode(document))


def test_a_subtree_cut_loose_from_the_root_is_refused():
    document = edited("regression", f"{TREE}/left_children/1", -1)
    document["learner"]["gradient_booster"]["model"]["trees"][1]["right_children"][1] = -1
    with pytest.raises(XGBoostError, match="node 3 of tree 1 cannot be reached"):
        files.from_bytes(json_text.encode(document))


@pytest.mark.parametrize("name", ["categories.json", "categories.ubj"])
def test_a_file_cut_anywhere_is_reported_as_cut_short(name):
    raw = stored(name)
    for length in [*range(1, len(raw), 23), len(raw) - 1]:
        with pytest.raises(XGBoostError, match="cut short"):
            files.from_bytes(raw[:length])
    with pytest.raises(XGBoostError, match=r"other data follows|Extra data"):
        files.from_bytes(raw + raw)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n", "neither JSON nor UBJSON"),
        (gzip.compress(b"{}"), "compressed"),
        (b"booster[0]:\n0:leaf=1\n", "dump"),
        (b"binf" + bytes(200), "old binary format"),
        (b"{}", "learner is missing"),
        (b'{"a":' + b"1" * 9000 + b"}", "thousands of digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kinds_of_file_are_recognised(tmp_path, content, message):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(XGBoostError, match=rf"model\.json.*{message}"):
        files.load(tmp_path / "model.json")


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_a_pickle_is_refused_without_being_run(tmp_path):
    with pytest.raises(XGBoostError, match="pickle"):
        files.from_bytes(pickle.dumps(MakesFolder(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


def test_a_failed_load_leaves_the_booster_as_it_was():
    booster = stored_booster("forest")
    before = booster.save_raw()
    with pytest.raises(XGBoostError):
        booster.load_model(bytearray(stored("regression.ubj")[:-9]))
    assert booster.save_raw() == before


UNDER_A_MEMORY_CAP = """
import resource, sys, threading
from pathlib import Path
from lumenboost._model import files
from lumenboost._errors import XGBoostError

def load_all():
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**27, in_use + 2**27))
    for path in sys.argv[1:]:
        try:
            files.load(path)
        except XGBoostError as error:
            print(error)

sys.setrecursionlimit(10**6)
threading.stack_size(2**18)
threading.Thread(target=load_all).start()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an enforced memory limit")
def test_huge_claims_and_deep_nesting_are_refused_in_little_memory_and_stack(tmp_path):
    key, huge = b"{L" + struct.pack(">q", 1) + b"a", struct.pack(">q", 2**40)
    cases = [
        (key + b"[$d#L" + huge, "announces 1,099,511,627,776 items"),
        (key + b"[#L" + huge, "announces"),
        (key + b"SL" + struct.pack(">q", -1), "announces -1 items"),
        (key + b"[$Z#L" + huge, "not a run of numbers"),
        (key + b"[" * 500_000, "nested more than 32"),
        (b'{"a":' + b"[" * 500_000, "nested more than 32"),
        (b'{"a":' * 500_000, "nested more than 32"),
        (json_text.encode(edited("forest", f"{TREE}/tree_param/num_nodes", "2000000000")), "where"),
        (json_text.encode(edited("linear", f"{SIZES}/num_feature", "60000000")), "where"),
        (json_text.encode(edited("forest", f"{SIZES}/num_feature", "60000000")), "fit in memory"),
        (b'{"a":[' + b"{}," * 4_000_000 + b"{}]}", "fit in memory"),
    ]
    paths = [tmp_path / str(index) for index in range(len(cases))]
    for path, (content, _) in zip(paths, cases, strict=True):
        path.write_bytes(content)
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, *paths]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, len(cases)), done.stderr
    for line, (_, message) in zip(done.stdout.splitlines(), cases, strict=True):
        assert message in line
