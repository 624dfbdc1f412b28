"""Maps that are written once, as a Python expression from which the CUDA follows. The built-in ops compose these."""

import ast
from functools import cache
from typing import Any

import numpy as np

from warpfold.map import Map

# What an expression can name besides its operands.
_IN_NUMPY: dict[str, Any] = {
    **{
        name: getattr(np, name)
        for name in ("exp", "fabs", "fmax", "inf", "isnan", "log", "log1p", "nan", "sqrt", "where")
    },
    "near_exp": np.exp,
    "fma": lambda a, b, c: a * b + c,
}
_IN_CUDA = {"where": "warpfold::where", "inf": "Format<F>::infinity()", "nan": "(Format<F>::infinity() * 0)"}
_OPERATORS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.BitAnd: "&", ast.BitOr: "|", ast.USub: "-",
    ast.Invert: "!", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip


@cache
def formula(name: str, expression: str, dtype: Any = None) -> Map:
    """`expression` is always the library's own text, never a caller's. `&`, `|` and `~` are logical."""
    tree = ast.parse(expression, mode="eval").body
    operands = dict.fromkeys(
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id not in _IN_NUMPY
    )
    reference = eval(f"lambda {', '.join(operands)}: {expression}", dict(_IN_NUMPY))
    return Map(name, _cuda(tree), reference, dtype=dtype)


def _cuda(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return _IN_CUDA.get(name, name)
        case ast.Constant(value):
            return repr(value) if isinstance(value, int) else f"F({value!r})"
        case ast.UnaryOp(operator, operand):
            return f"({_OPERATORS[type(operator)]}{_cuda(operand)})"
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            return f"({_cuda(left)} {_OPERATORS[type(operator)]} {_cuda(right)})"
        case ast.Call(function, arguments):
            return f"{_cuda(function)}({', '.join(map(_cuda, arguments))})"
    raise SyntaxError(f"a formula cannot hold {ast.unparse(node)}")
