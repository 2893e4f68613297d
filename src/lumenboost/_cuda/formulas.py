"""A kernel's formula as CUDA C++, so that no loss, link or metric is written twice.

A formula is straight-line code: assignments, arithmetic, conditional expressions and calls of other
formulas. Each becomes a function template. C++ then gives every value the type that Numba does,
provided that no Python integer meets a float32, which Numba would widen and C++ would not.
"""

import ast
import inspect
import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from lumenboost._runtime.kernels import Intrinsic, Kernel

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.USub: "-",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.RShift: ">>",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_BUILT_IN: dict[Any, str] = {
    np.float32: "float",
    np.float64: "double",
    np.int32: "int",
    np.int64: "i64",
    np.uint64: "u64",
    abs: "magnitude",
    math.sqrt: "square_root",
}


def translate(formulas: Mapping[str, Any]) -> str:
    """Return the formulas and their callees, with a macro for each under the name given.

    A macro takes any number of arguments, and passes on as many as its formula has.
    """
    definitions: dict[str, str] = {}
    macros = []
    for macro, formula in formulas.items():
        name = _define(formula, definitions)
        listed = ", ".join(inspect.signature(formula.py_func).parameters)
        macros.append(f"#define {macro}({listed}, ...) {name}({listed})")
    return "\n".join([*definitions.values(), *macros, ""])


def _define(formula: Kernel, definitions: dict[str, str]) -> str:
    name = "_".join(part.strip("_") for part in formula.name.split(".")[-2:])
    if name not in definitions:
        definitions[name] = _Function(formula.py_func, definitions).source(name)
    return name


class _Function:
    def __init__(self, function: Any, definitions: dict[str, str]) -> None:
        self._function, self._definitions = function, definitions
        self._versions = dict.fromkeys(inspect.signature(function).parameters, 0)

    def source(self, name: str) -> str:
        types = ", ".join(f"class T{index}" for index in range(len(self._versions)))
        arguments = ", ".join(f"T{i} {own}_0" for i, own in enumerate(self._versions))
        (tree,) = ast.parse(textwrap.dedent(inspect.getsource(self._function))).body
        assert isinstance(tree, ast.FunctionDef)
        body = "".join(f"  {line}\n" for node in tree.body for line in self._statement(node))
        return f"template <{types}>\n__device__ auto {name}({arguments}) {{\n{body}}}"

    def _statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Expr(ast.Constant()):  # a docstring
                return []
            case ast.Return(ast.expr() as value):
                return [f"return {self._expression(value)};"]
            case ast.Assign([ast.Name() as target], value):
                return self._assign([target], [value])
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                return self._assign(targets, values)
        raise self._refusal(node)

    def _assign(self, targets: list[Any], values: list[ast.expr]) -> list[str]:
        """Each assignment makes a new variable, since it may change the type."""
        lines = []
        for target, text in zip(targets, list(map(self._expression, values)), strict=True):
            version = self._versions[target.id] = self._versions.get(target.id, -1) + 1
            lines.append(f"const auto {target.id}_{version} = {text};")
        return lines

    def _expression(self, node: ast.expr) -> str:
        text = self._expression
        names = {own.id for own in ast.walk(node) if isinstance(own, ast.Name)}
        match node:
            case ast.Tuple([first, second]):
                return f"Pair{{double({text(first)}), double({text(second)})}}"
            case _ if names.isdisjoint(self._versions):
                return _literal(self._value(node))
            case ast.Name(name):
                return f"{name}_{self._versions[name]}"
            case ast.UnaryOp(operator, value) if type(operator) in _OPERATORS:
                return f"({_OPERATORS[type(operator)]}{text(value)})"
            case ast.BinOp(left, ast.LShift(), right):
                return f"i64(u64({text(left)}) << {text(right)})"  # signed, it must not overflow
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATORS
            ):
                return f"({text(left)} {_OPERATORS[type(op)]} {text(right)})"
            case ast.IfExp(test, chosen, other):
                return f"({text(test)} ? {text(chosen)} : {text(other)})"
            case ast.Call(callee, arguments, []):
                return f"{self._callee(callee)}({', '.join(map(text, arguments))})"
        raise self._refusal(node)

    def _callee(self, node: ast.expr) -> str:
        callee = self._value(node)
        if isinstance(callee, Kernel):
            return _define(callee, self._definitions)
        if isinstance(callee, Intrinsic):
            return callee.py_func.__name__  # the prelude has those that formulas use
        if callee not in _BUILT_IN:
            raise self._refusal(node)
        return _BUILT_IN[callee]

    def _value(self, node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), "<formula>", "eval"), self._function.__globals__)

    def _refusal(self, node: ast.AST) -> NotImplementedError:
        return NotImplementedError(f"{self._function.__name__} has `{ast.unparse(node)}`.")


def _literal(value: Any) -> str:
    if isinstance(value, np.uint64):
        return f"{value}ULL"
    if isinstance(value, int | np.integer):
        return f"({int(value)}LL)"
    if math.isfinite(value):
        text = float(value).hex()
    else:
        text = f"bits_double({np.float64(value).view(np.int64)}LL)"
    return f"{'float' if isinstance(value, np.float32) else 'double'}({text})"
