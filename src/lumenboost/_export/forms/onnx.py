"""A program as an ONNX graph, in which each step gives a vector with an entry for each row."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lumenboost._errors import XGBoostError
from lumenboost._export.forms.checks import refuse_free_text
from lumenboost._export.nodes import Nodes
from lumenboost._export.program import SPELLINGS, Column, Output, Program, codes_of
from lumenboost._version import __version__

_ML = "ai.onnx.ml"
_OPSETS, _IR_VERSION = {"": 17, _ML: 3}, 8
_FLOAT, _DOUBLE, _INTEGER = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64
_INPUT_TYPES = {"number": _FLOAT, "text": TensorProto.STRING}  # the others are doubles
_MATRIX = "X"  # the one input of a model that has no names for its columns
_MOST_BYTES, _MOST_LINEAR_NODES = 2**31, 2**24


def write(program: Program) -> bytes:
    refuse_free_text(program, "ONNX")
    graph = _Graph(program)
    proto = helper.make_graph(graph.nodes, "lumenboost", graph.inputs, graph.outputs, graph.tensors)
    model = helper.make_model(
        proto,
        opset_imports=[helper.make_opsetid(*each) for each in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="lumenboost",
        producer_version=__version__,
    )
    if model.ByteSize() >= _MOST_BYTES:
        raise XGBoostError("The model takes over 2 GB, which an ONNX file cannot hold.")
    return model.SerializeToString()


class _Graph:
    def __init__(self, program: Program) -> None:
        self.nodes: list[Any] = []
        self.tensors: list[Any] = []
        is_plain = not program.has_names and all(each.kind == "number" for each in program.columns)
        self._places = {each.name: i for i, each in enumerate(program.columns)} if is_plain else {}
        types = {each.name: _INPUT_TYPES.get(each.kind, _DOUBLE) for each in program.columns}
        shape = ["rows", len(types)] if is_plain else ["rows"]
        types = {_MATRIX: _FLOAT} if is_plain else types
        for name in types:
            if not name or any(name == output.name for output in program.outputs):
                raise XGBoostError(f"An ONNX input cannot be named {name!r}. Rename that column.")
        self.inputs = [helper.make_tensor_value_info(*each, shape) for each in types.items()]
        self._names = (name for i in count() if (name := f"_{i}") not in types)
        self._shape = self._add("Shape", next(iter(types)), end=1)
        known: list[str] = []
        for operation, inputs, detail in program.steps:
            known.append(self._step(operation, [known[each] for each in inputs], detail))
        self.outputs = [self._output(output, known[output.step]) for output in program.outputs]

    def _add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs that are not names become constants."""
        names = [each if isinstance(each, str) else self._tensor(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [next(self._names)], **attributes))
        return self.nodes[-1].output[0]

    def _tensor(self, values: Any) -> str:
        self.tensors.append(numpy_helper.from_array(np.asarray(values), next(self._names)))
        return self.tensors[-1].name

    def _cast(self, name: str, *types: int) -> str:
        for each in types:
            name = self._add("Cast", name, to=each)
        return name

    def _by_row(self, name: str) -> str:
        """Repeat a value that may be a constant."""
        return self._add("Expand", name, self._shape)

    def _step(self, operation: str, inputs: list[str], detail: Any) -> str:
        match operation:
            case "constant":
                return self._tensor(detail)
            case "column":
                return self._read(detail)
            case "code":
                return self._cast(self._code(*inputs, categories=detail), _DOUBLE)
            case "single":
                return self._cast(inputs[0], _FLOAT, _DOUBLE)
            case "if_less":
                return self._add("Where", self._add("Less", *inputs[:2]), *inputs[2:])
            case "features":
                columns = (self._add("Unsqueeze", self._by_row(x), [1]) for x in inputs)
                return self._cast(self._add("Concat", *columns, axis=1), _FLOAT)
            case "trees":
                return self._add("Add", inputs[0], self._trees(inputs[1], detail))
        return self._add(SPELLINGS[operation].onnx, *inputs)

    def _read(self, column: Column) -> str:
        name = column.name
        if self._places:
            name = self._add("Gather", _MATRIX, np.int64(self._places[name]), axis=1)
        if column.kind == "number":
            return self._cast(name, _DOUBLE)
        return self._add("Sub", name, float(column.origin)) if column.origin else name

    def _code(self, cell: str, *, categories: Sequence[Any]) -> str:
        listed = codes_of(categories)
        codes = {"values_floats": [*map(float, listed.values())], "default_float": math.nan}
        if isinstance(categories[0], str):
            return self._add("LabelEncoder", cell, domain=_ML, keys_strings=[*listed], **codes)
        # NaN and fractions are no category, whatever a cast would make of them.
        is_whole = self._add("Equal", self._add("Floor", cell), cell)
        whole = self._cast(self._add("Where", is_whole, cell, 2.0**53), _INTEGER)
        keys = [*map(int, categories)]
        return self._add("LabelEncoder", whole, domain=_ML, keys_int64s=keys, **codes)

    def _trees(self, features: str, nodes: Nodes) -> str:
        """Each leaf's own value is added in float32. Its terms need to know which leaf it is."""
        parts = [self._add("TreeEnsembleRegressor", features, **_ensemble(nodes, False))]
        if nodes.terms:
            if len(nodes.values) > _MOST_LINEAR_NODES:
                raise XGBoostError("ONNX cannot number over 16 million nodes with linear leaves.")
            leaves = self._add("TreeEnsembleRegressor", features, **_ensemble(nodes, True))
            parts.append(self._terms(features, self._cast(leaves, _INTEGER), nodes))
        joined = self._cast(self._add("Concat", *parts, axis=1), _DOUBLE)
        return self._add("ReduceSum", joined, [1], keepdims=0)

    def _terms(self, features: str, leaves: str, nodes: Nodes) -> str:
        """Return [rows, any number] of slope · (x − centre), for [rows, trees] leaves."""
        table = np.zeros((3, len(nodes.values), max(map(len, nodes.terms.values()))), np.float32)
        for node, terms in nodes.terms.items():
            table[:, node, : len(terms)] = np.transpose(terms)
        places, centres, slopes = (
            self._add("Flatten", self._add("Gather", each, leaves)) for each in table
        )
        values = self._add("GatherElements", features, self._cast(places, _INTEGER), axis=1)
        offsets = self._add("Sub", values, centres)
        is_finite = self._add("Less", self._add("Abs", offsets), np.float32(np.inf))
        return self._add("Mul", slopes, self._add("Where", is_finite, offsets, np.float32(0)))

    def _output(self, output: Output, name: str) -> Any:
        name, kind = self._by_row(name), _DOUBLE
        if output.labels is not None:
            labels = np.array(output.labels, object if isinstance(output.labels[0], str) else None)
            name = self._add("Gather", labels, self._cast(name, _INTEGER))
            kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
        self.nodes.append(helper.make_node("Identity", [name], [output.name]))
        return helper.make_tensor_value_info(output.name, kind, ["rows"])


def _ensemble(nodes: Nodes, gives_leaves: bool) -> dict[str, Any]:
    """Return the attributes of an operator that sums the trees, or else tells each one's leaf.

    It has no test of membership, so a categorical split is a chain of tests of its run ends.
    """
    rows: list[tuple[Any, ...]] = []
    targets: defaultdict[str, list[Any]] = defaultdict(list)
    spare = count(len(nodes.values))
    trees = np.searchsorted(nodes.roots, np.arange(len(nodes.values)), side="right") - 1
    fields = trees, nodes.is_leaf, nodes.features, nodes.left, nodes.is_missing_right
    for node, (tree, is_leaf, feature, left, is_missing_right) in enumerate(
        zip(*(each.tolist() for each in fields), strict=True)
    ):
        if is_leaf:
            rows.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
            weight = float(node if gives_leaves else nodes.values[node])
            entry = {
                "treeids": tree,
                "nodeids": node,
                "ids": tree * gives_leaves,
                "weights": weight,
            }
            for key, value in entry.items():
                targets[f"target_{key}"].append(value)
        elif ends := nodes.run_ends.get(node):
            tests = [(-math.inf, left + is_missing_right)]  # which only a missing value passes
            tests += [(float(end), left + index % 2) for index, end in enumerate(ends)]
            ids = [node, *(next(spare) for _ in ends), left]
            for index, (end, below) in enumerate(tests):
                rows.append((tree, ids[index], "BRANCH_LT", feature, end, below, ids[index + 1], 1))
        else:
            threshold, children = float(nodes.thresholds[node]), (left, left + 1)
            rows.append(
                (tree, node, "BRANCH_LT", feature, threshold, *children, 1 - is_missing_right)
            )
    keys = "treeids nodeids modes featureids values truenodeids falsenodeids"
    titles = (f"nodes_{key}" for key in (*keys.split(), "missing_value_tracks_true"))
    described = dict(zip(titles, zip(*rows, strict=True), strict=True))
    return {
        "domain": _ML,
        "n_targets": len(nodes.roots) if gives_leaves else 1,
        **described,
        **targets,
    }
