"""From a log's text to its calls. A line is parsed, and never evaluated."""

import ast
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from warpfold_bench.errors import UsageError
from warpfold_bench.oplog.calls import DTYPE_OF_ABBREVIATION, Call, Tensor
from warpfold_bench.spec.views import row_major_strides

LOG_SUFFIXES = (".txt", ".log")
_MAX_FILE_BYTES, _MAX_LINE_CHARACTERS = 16 * 2**20, 2**20
_MAX_RANK, _MAX_ITEMS = 32, 2**62
_OPERATOR = re.compile(r"Operator:\s*(\w+\.\w+(?:\.\w+)?)")
_COUNT = re.compile(r"cnt:\s*([0-9]{1,15})\s*,\s*(.*)")
_NUMBERS = {"inf": math.inf, "nan": math.nan}


class _Malformed(Exception):
    pass


def read_log(path: Path) -> list[Call]:
    """Every call, of any op. Raises `UsageError` with the number of the first line that is not of the format."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UsageError(f"{path} is over 16 MiB, too large for an operator log")
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    calls, operator = [], None
    for number, line in enumerate(map(str.strip, lines), start=1):
        try:
            if heading := _OPERATOR.fullmatch(line):
                operator = heading[1]
            elif line and not line.startswith("#"):
                calls.append(_call(operator, line, number))
        except _Malformed as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    return calls


def _call(operator: str | None, line: str, number: int) -> Call:
    if len(line) > _MAX_LINE_CHARACTERS:
        raise _Malformed(f"it is over {_MAX_LINE_CHARACTERS:,} characters long")
    if not (counted := _COUNT.fullmatch(line)):
        raise _Malformed(f"expected `Operator: aten.NAME.OVERLOAD` or `cnt: CALLS, (ARGS, KWARGS)`, not {line[:40]!r}")
    if operator is None:
        raise _Malformed("no `Operator:` line comes before it")
    try:
        both = _value(ast.parse(counted[2], mode="eval").body)
    except SyntaxError as error:
        raise _Malformed(f"its arguments cannot be parsed: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):  # the parser's answers to a null byte and to deep nesting
        raise _Malformed("its arguments cannot be parsed") from None
    match both:
        case (tuple(args), dict(kwargs)):
            return Call(operator, args, kwargs, int(counted[1]), number)
    raise _Malformed("the count must be followed by a pair, ((ARGS), {KWARGS})")


def _value(node: ast.expr | None) -> Any:
    """A dtype becomes its name, as does any other bare word, such as `torch.strided`."""
    match node:
        case ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.List(items):
            return list(map(_value, items))
        case ast.Dict(keys, values) if all(isinstance(_value(key), str) for key in keys):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Name(word) | ast.Attribute(ast.Name("torch" | "th"), word):
            return _NUMBERS.get(word, DTYPE_OF_ABBREVIATION.get(word, word))
        case ast.UnaryOp(ast.USub(), ast.Name("inf")):
            return -math.inf
        case ast.Call(ast.Name("T"), args, keywords):
            return _tensor([*map(_value, args)], {each.arg: _value(each.value) for each in keywords})
        case ast.Call(ast.Name("ST"), args):
            return replace(_tensor([*map(_value, args[:2])], {}), is_sparse=True)
        case ast.Call(ast.Name("device")):
            return "device"
        case ast.Constant() | ast.UnaryOp() | ast.BinOp():
            try:
                return ast.literal_eval(node)
            except (ValueError, OverflowError):
                pass
    raise _Malformed(f"{ast.unparse(node)[:40] if node else '**'!r} is not a tensor, a dtype or a literal")


def _tensor(args: list[Any], keywords: dict[Any, Any]) -> Tensor:
    given = [*args, *keywords.values()]
    if not (2 <= len(args) <= len(given) <= 3 and keywords.keys() <= {"stride"} and isinstance(args[1], str)):
        raise _Malformed("a tensor is T(SHAPE, DTYPE) or T(SHAPE, DTYPE, stride=STRIDES)")
    shape = _extents("shape", args[0])
    if math.prod(filter(None, shape)) > _MAX_ITEMS:
        raise _Malformed("a tensor has over 2^62 items")
    strides = row_major_strides(shape) if given[2:] in ([], [None]) else _extents("strides", given[2])
    if len(strides) != len(shape):
        raise _Malformed(f"strides {strides} do not fit shape {list(shape)}")
    return Tensor(shape, DTYPE_OF_ABBREVIATION.get(args[1], args[1]), strides)


def _extents(what: str, value: Any) -> tuple[int, ...]:
    is_list = isinstance(value, list | tuple) and len(value) <= _MAX_RANK
    if not (is_list and all(type(n) is int and 0 <= n <= _MAX_ITEMS for n in value)):
        raise _Malformed(f"a tensor's {what} must be up to {_MAX_RANK} whole numbers of 0 or more")
    return tuple(value)
