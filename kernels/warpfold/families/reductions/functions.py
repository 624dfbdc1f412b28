"""The reduction functions. Each returns the kind of array that it was given."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from warpfold.backends.base import Array
from warpfold.call import run
from warpfold.families.reductions.family import REDUCE, REDUCE_TO, TRACE

Axes: TypeAlias = int | tuple[int, ...] | None
Function = TypeVar("Function", bound=Callable[..., Any])


class Reduction(Protocol):
    def __call__(self, x: Array, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Any: ...


class Arithmetic(Protocol):
    def __call__(
        self, x: Array, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False, out: Any = None
    ) -> Any: ...


class Spread(Protocol):
    def __call__(
        self, x: Array, axis: Axes = None, *, correction: float = 1, keepdims: bool = False, out: Any = None
    ) -> Any: ...


def _named(function: Function, name: str, doc: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _reduction(name: str, doc: str, op: tuple[str, ...] | None = None) -> Reduction:
    def function(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Any:
        return run(REDUCE, (op or name, axis, keepdims), (x,), out)

    return _named(function, name, doc)


def _arithmetic(name: str, doc: str) -> Arithmetic:
    def function(x: Array, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False, out: Any = None) -> Any:
        return run(REDUCE, (name, axis, keepdims, dtype), (x,), out)

    return _named(function, name, doc)


def _spread(name: str, doc: str, op: tuple[str, ...] | None = None) -> Spread:
    def function(x: Array, axis: Axes = None, *, correction: float = 1, keepdims: bool = False, out: Any = None) -> Any:
        return run(REDUCE, (op or name, axis, keepdims, None, correction), (x,), out)

    return _named(function, name, doc)


sum = _arithmetic("sum", "The sum. Integers widen to 64 bits and wrap, unless `dtype` names the result's type.")
prod = _arithmetic("prod", "The product. Integers widen to 64 bits and wrap, unless `dtype` names the result's type.")
var = _spread("var", "The sum of squared deviations over count − correction. The default is the sample variance.")
std = _spread("std", "The square root of `var`.")
var_mean = _spread("var_mean", "(var, mean) from one read.", ("var", "mean"))
min_max = _reduction("min_max", "(min, max) from one read.", ("min", "max"))
mean = _reduction("mean", "The mean. It does not overflow on the way; integers give float64.")
max = _reduction("max", "The largest value, or NaN if there is one.")
min = _reduction("min", "The smallest value, or NaN if there is one.")
max_abs = _reduction("max_abs", "The largest magnitude, without its sign. Signed integers give unsigned ones.")
norm2 = _reduction("norm2", "The Euclidean norm. It neither overflows nor underflows on the way.")
logsumexp = _reduction("logsumexp", "log(sum(exp(x))), without overflow.")
argmax = _reduction(
    "argmax", "The row-major position, among the reduced axes, of the first NaN, else of the first maximum."
)
argmin = _reduction(
    "argmin", "The row-major position, among the reduced axes, of the first NaN, else of the first minimum."
)
any = _reduction("any", "Whether any value is nonzero. It stops reading once that is known.")
all = _reduction("all", "Whether every value is nonzero. It stops reading once that is known.")
count_nonzero = _reduction("count_nonzero", "How many values are nonzero. NaNs and subnormals count.")
bitwise_and = _reduction("bitwise_and", "The AND of integers or booleans.")
bitwise_or = _reduction("bitwise_or", "The OR of integers or booleans.")
bitwise_xor = _reduction("bitwise_xor", "The exclusive OR of integers or booleans.")


def reduce(
    x: Array, op: Any, axis: Axes = None, *, correction: float = 1, keepdims: bool = False, out: Any = None
) -> Any:
    """Reduces by `op`: a name, an enum member or an Instruction. A tuple of them gives a tuple, from one read."""
    return run(REDUCE, (op, axis, keepdims, None, correction), (x,), out)


def reduce_to(x: Array, shape: Sequence[int], op: Any = "sum", *, out: Any = None) -> Any:
    """Undoes a broadcast from `shape`, by sum, max, min or prod."""
    return run(REDUCE_TO, (op, tuple(shape) if isinstance(shape, list) else shape), (x,), out)


def trace(m: Array, *, keepdims: bool = False, out: Any = None) -> Any:
    """The sum of the diagonal of each square matrix in the last two axes."""
    return run(TRACE, (keepdims,), (m,), out)
