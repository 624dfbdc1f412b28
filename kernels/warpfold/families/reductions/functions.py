"""The reduction functions. Each returns the kind of array that it was given."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from warpfold.backends.base import Array
from warpfold.call import run
from warpfold.families.reductions.family import AVERAGE, REDUCE, REDUCE_TO, TRACE, VECDOT
from warpfold.families.reductions.problem import SKIP_NAN
from warpfold.map import Map

Axes: TypeAlias = int | tuple[int, ...] | None
Function = TypeVar("Function", bound=Callable[..., Any])


class Reduction(Protocol):
    def __call__(
        self, x: Array, axis: Axes = None, *, where: Array = None, keepdims: bool = False, out: Any = None
    ) -> Any: ...


class Arithmetic(Protocol):
    def __call__(
        self,
        x: Array,
        axis: Axes = None,
        *,
        where: Array = None,
        dtype: Any = None,
        keepdims: bool = False,
        out: Any = None,
    ) -> Any: ...


class Spread(Protocol):
    def __call__(
        self,
        x: Array,
        axis: Axes = None,
        *,
        correction: float = 1,
        where: Array = None,
        dtype: Any = None,
        keepdims: bool = False,
        out: Any = None,
    ) -> Any: ...


def _named(function: Function, name: str, doc: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


# A plain call hands `run` as few settings as it can, since each is hashed on every call.


def _reduction(name: str, doc: str, op: str | None = None, before: Map | None = None) -> Reduction:
    def function(x: Array, axis: Axes = None, *, where: Array = None, keepdims: bool = False, out: Any = None) -> Any:
        if where is not None:
            return run(REDUCE, (op or name, axis, keepdims, None, 1, before, True), (x, where), out)
        return run(REDUCE, (op, axis, keepdims, None, 1, before) if before else (name, axis, keepdims), (x,), out)

    return _named(function, name, doc)


def _arithmetic(name: str, doc: str, op: str | tuple[str, ...] | None = None, before: Map | None = None) -> Arithmetic:
    op = op or name

    def function(
        x: Array, axis: Axes = None, *, where: Array = None, dtype: Any = None, keepdims: bool = False, out: Any = None
    ) -> Any:
        if where is not None:
            return run(REDUCE, (op, axis, keepdims, dtype, 1, before, True), (x, where), out)
        return run(REDUCE, (op, axis, keepdims, dtype, 1, before) if before else (op, axis, keepdims, dtype), (x,), out)

    return _named(function, name, doc)


def _spread(name: str, doc: str, op: str | tuple[str, ...] | None = None, before: Map | None = None) -> Spread:
    op = op or name

    def function(
        x: Array,
        axis: Axes = None,
        *,
        correction: float = 1,
        where: Array = None,
        dtype: Any = None,
        keepdims: bool = False,
        out: Any = None,
    ) -> Any:
        if where is None and before is None:
            return run(REDUCE, (op, axis, keepdims, dtype, correction), (x,), out)
        settings = (op, axis, keepdims, dtype, correction, before, where is not None)
        return run(REDUCE, settings, (x,) if where is None else (x, where), out)

    return _named(function, name, doc)


sum = _arithmetic("sum", "The sum. Integers widen to 64 bits and wrap, unless `dtype` names the result's type.")
prod = _arithmetic("prod", "The product. Integers widen to 64 bits and wrap, unless `dtype` names the result's type.")
var = _spread("var", "The sum of squared deviations over count − correction. The default is the sample variance.")
std = _spread("std", "The square root of `var`.")
var_mean = _spread("var_mean", "(var, mean) from one read.", ("var", "mean"))
min_max = _arithmetic("min_max", "(min, max) from one read.", ("min", "max"))
mean = _arithmetic("mean", "The mean. It does not overflow on the way; integers give float64.")
max = _arithmetic("max", "The largest value, or NaN if there is one.")
min = _arithmetic("min", "The smallest value, or NaN if there is one.")
max_abs = _arithmetic("max_abs", "The largest magnitude, without its sign. Signed integers give unsigned ones.")
norm2 = _arithmetic("norm2", "The Euclidean norm. It neither overflows nor underflows on the way.")
logsumexp = _arithmetic("logsumexp", "log(sum(exp(x))), without overflow.")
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

nansum = _arithmetic("nansum", "`sum` of the values that are not NaN; 0 if there are none.", "sum", SKIP_NAN)
nanprod = _arithmetic("nanprod", "`prod` of the values that are not NaN; 1 if there are none.", "prod", SKIP_NAN)
nanmean = _arithmetic("nanmean", "`mean` of the values that are not NaN; NaN if there are none.", "mean", SKIP_NAN)
nanmax = _arithmetic("nanmax", "`max` of the values that are not NaN; NaN if there are none.", "max", SKIP_NAN)
nanmin = _arithmetic("nanmin", "`min` of the values that are not NaN; NaN if there are none.", "min", SKIP_NAN)
nanvar = _spread("nanvar", "`var` of the values that are not NaN. The default is the sample variance.", "var", SKIP_NAN)
nanstd = _spread("nanstd", "The square root of `nanvar`.", "std", SKIP_NAN)
nanargmax = _reduction("nanargmax", "The position of the first maximum, NaN apart; else −1.", "argmax", SKIP_NAN)
nanargmin = _reduction("nanargmin", "The position of the first minimum, NaN apart; else −1.", "argmin", SKIP_NAN)


def reduce(
    x: Array,
    op: Any,
    axis: Axes = None,
    *,
    before: Map | None = None,
    where: Array = None,
    dtype: Any = None,
    correction: float = 1,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """Reduces by `op`: a name, an enum member or an Instruction. A tuple of them gives a tuple, from one read.

    With `before`, the values are that Map's, and `x` may be a tuple of arrays that broadcast: one for each operand.
    """
    if where is None and before is None:
        return run(REDUCE, (op, axis, keepdims, dtype, correction), (x,), out)
    arrays = x if before is not None and type(x) is tuple and x else (x,)
    settings = (op, axis, keepdims, dtype, correction, before, where is not None)
    return run(REDUCE, settings, arrays if where is None else (*arrays, where), out)


def vecdot(
    a: Array,
    b: Array,
    axis: Axes = -1,
    *,
    where: Array = None,
    dtype: Any = None,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The sum of conj(a) · b. The two broadcast, and `axis` counts along the shape that they broadcast to."""
    return run(VECDOT, (axis, keepdims, dtype, where is not None), (a, b) if where is None else (a, b, where), out)


def average(
    x: Array,
    axis: Axes = None,
    weights: Array = None,
    *,
    where: Array = None,
    dtype: Any = None,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The sum of x · weights over the sum of the weights; NaN where that is zero. Without weights it is `mean`."""
    mask = () if where is None else (where,)
    if weights is None:
        return run(REDUCE, ("mean", axis, keepdims, dtype, 1, None, bool(mask)), (x, *mask), out)
    return run(AVERAGE, (axis, keepdims, dtype, bool(mask)), (x, weights, *mask), out)


def reduce_to(
    x: Array, shape: Sequence[int], op: Any = "sum", *, where: Array = None, dtype: Any = None, out: Any = None
) -> Any:
    """Undoes a broadcast from `shape`, by sum, max, min or prod."""
    settings = (op, tuple(shape) if isinstance(shape, list) else shape, dtype, where is not None)
    return run(REDUCE_TO, settings, (x,) if where is None else (x, where), out)


def trace(m: Array, *, where: Array = None, dtype: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """The sum of the diagonal of each square matrix in the last two axes."""
    return run(TRACE, (keepdims, dtype, where is not None), (m,) if where is None else (m, where), out)
