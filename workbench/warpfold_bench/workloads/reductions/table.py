"""The built-in reductions. A new one is a row of `REDUCTIONS`, with its oracle and its peers' spellings beside it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from warpfold_bench.arrays import Array, bits
from warpfold_bench.check.arithmetic import complex_product_of, finite_or, pairwise, product_of, reduce_rows
from warpfold_bench.errors import Unsupported
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import DTYPES, PLAIN_KINDS, Kind, is_complex, is_float
from warpfold_bench.workloads.op import axis_argument
from warpfold_bench.workloads.reductions.rows import Answer, Rows, as_rows, set_length

REAL_KINDS: tuple[Kind, ...] = (*PLAIN_KINDS, "fp8")
_TAKE_COMPLEX = ("sum", "mean", "prod", "var", "std", "norm2", "any", "all", "count_nonzero")

Step = Callable[[Array], Array]
Spelling = Callable[[Any, str, Case], Step]
"""From a peer's module, the reduction's name and a case, the peer's function of the input."""


def _same_name(xp: Any, name: str, case: Case) -> Step:
    return partial(getattr(xp, name), axis=axis_argument(case))


def _same_method(torch: Any, name: str, case: Case) -> Step:
    dim = axis_argument(case)
    return lambda x: getattr(x, name)(*([] if dim is None else [dim]))


@dataclass(frozen=True)
class Reduction:
    name: str
    summary: str
    result_dtype: Callable[[str], str]
    oracle: Callable[[Rows], Answer]
    of_nothing: float | None
    """Its result over an empty set; None where that is an error."""
    numpy: Spelling = _same_name
    """CuPy's too."""
    torch: Spelling = _same_method
    jax: Spelling | None = None
    """Where it is not NumPy's."""
    kinds: tuple[Kind, ...] = REAL_KINDS
    usual_values: str | None = None
    """The draw that tells most, if not `normal`: on that `any` stops at once and `prod` underflows."""
    second_values: str | None = None
    """For one whose usual values give a constant, which a kernel could return without looking."""


def _kept(dtype: str) -> str:
    return dtype


def _widened(dtype: str) -> str:
    return _floating(dtype) if is_float(dtype) else "uint64" if dtype.startswith("uint") else "int64"


def _floating(dtype: str) -> str:
    return "float32" if DTYPES[dtype].kind == "fp8" else dtype if is_float(dtype) else "float64"


def _real(dtype: str) -> str:
    return f"float{4 * DTYPES[dtype].size}" if is_complex(dtype) else _floating(dtype)


def _squared(values: Array) -> Array:
    return (values * values.conj()).real if is_complex(values.dtype.name) else values * values


def _magnitude(dtype: str) -> str:
    return f"u{dtype}" if dtype.startswith("int") else dtype


def _always(result: str) -> Callable[[str], str]:
    return lambda dtype: result


def _sum(rows: Rows) -> Answer:
    return _mean(rows, 1) if rows.is_float else (pairwise(rows.xp.add, rows.only(rows.native.astype("uint64"))), None)


def _mean(rows: Rows, count: int | None = None) -> Answer:
    bound = rows.gamma * pairwise(rows.xp.add, rows.only(rows.xp.abs(rows.scaled)))
    return rows.unscale(rows.total(rows.scaled) / (count or rows.count), bound / (count or rows.count))


def _prod(rows: Rows) -> Answer:
    xp = rows.xp
    if not rows.is_float:
        return pairwise(xp.multiply, rows.only(rows.native.astype("uint64"), 1)), None
    factors = rows.only(rows.exact, 1)
    # A complex product rounds several times.
    product, roundings = (complex_product_of, 4) if is_complex(rows.dtype) else (product_of, 1)
    value = product(factors, reduce_rows)
    return value, xp.abs(value) * pairwise(xp.add, (factors * factors != 1).astype("int64")) * roundings * rows.eps


def _extreme(ufunc: str, rows: Rows) -> Answer:
    return rows.selected(pairwise(getattr(rows.xp, ufunc), rows.exact))


def _max_abs(rows: Rows) -> Answer:
    magnitudes = rows.xp.abs(rows.exact)
    return rows.selected(pairwise(rows.xp.maximum, bits(magnitudes) if rows.dtype.startswith("int") else magnitudes))


def _position(ufunc: str, rows: Rows) -> Answer:
    xp, values = rows.xp, rows.exact
    found = (values == pairwise(getattr(xp, ufunc), values)[:, None]) | (values != values)
    return pairwise(xp.minimum, xp.where(rows.only(found), xp.arange(rows.length), rows.length)), None


def _scaled_variance(rows: Rows) -> tuple[Array, Array]:
    freedom, mean = rows.count - 1, rows.total(rows.scaled) / rows.count  # one value alone gives 0 / 0
    squares = rows.total(_squared(rows.deviations))
    # Chan, Golub and LeVeque: each level of pairwise merging can cost half an ε of sqrt(Σx² · Σ(x − mean)²).
    raw_squares = squares + _squared(mean) * rows.count
    merging = math.log2(rows.length) * rows.eps / 2 * rows.xp.sqrt(squares * raw_squares)
    return squares / freedom, (rows.gamma * squares + merging + rows.gamma**2 * raw_squares) / freedom


def _var(rows: Rows) -> Answer:
    return rows.unscale(*_scaled_variance(rows), power=2)


def _std(rows: Rows) -> Answer:
    xp, (variance, bound) = rows.xp, _scaled_variance(rows)
    deviation = xp.sqrt(variance)
    return rows.unscale(deviation, xp.minimum(finite_or(bound / deviation, math.inf), xp.sqrt(bound)))


def _norm2(rows: Rows) -> Answer:
    norm = rows.xp.sqrt(rows.total(_squared(rows.scaled)))
    return rows.unscale(norm, rows.gamma * norm)


def _logsumexp(rows: Rows) -> Answer:
    xp = rows.xp
    shift = finite_or(pairwise(xp.maximum, rows.wide), 0.0)
    value = shift + xp.log(rows.total(xp.exp(rows.wide - shift[:, None])))
    return value, rows.gamma + 4 * rows.eps * (xp.abs(shift) + xp.abs(value))


def _of_nonzero(ufunc: str, dtype: str, rows: Rows) -> Answer:
    return pairwise(
        getattr(rows.xp, ufunc), rows.only(rows.exact != 0, ufunc == "logical_and").astype(dtype, copy=False)
    ), None


def _as_float(x: Array) -> Array:
    return x if is_float(x.dtype.name) else x.astype("float64")


def _numpy_spread(xp: Any, name: str, case: Case) -> Step:
    return partial(getattr(xp, name), axis=axis_argument(case), ddof=1)


def _numpy_position(xp: Any, name: str, case: Case) -> Step:
    axis = axis_argument(case)
    if isinstance(axis, tuple) and (xp.__name__ != "cupy" or not axis):
        return lambda x: getattr(xp, name)(as_rows(xp, case, x), axis=-1)
    return _same_name(xp, name, case)


def _numpy_max_abs(xp: Any, name: str, case: Case) -> Step:
    unsigned, axis = _magnitude(case.dtype), axis_argument(case)
    return lambda x: xp.max(xp.abs(x).view(unsigned) if unsigned != case.dtype else xp.abs(x), axis=axis)


def _numpy_norm2(xp: Any, name: str, case: Case) -> Step:
    axis = axis_argument(case)
    if case.dtype != "bfloat16" and not isinstance(axis, tuple):
        return partial(xp.linalg.norm, axis=axis)
    return lambda x: xp.sqrt(xp.sum(_squared(_as_float(x)), axis=axis))


def _numpy_logsumexp(xp: Any, name: str, case: Case) -> Step:
    """SciPy's method, without needing SciPy."""
    axis = axis_argument(case)

    def logsumexp(x: Array) -> Array:
        x = _as_float(x)
        largest = xp.max(x, axis=axis, keepdims=True)
        shift = xp.where(xp.isfinite(largest), largest, xp.zeros_like(largest))
        shift = shift.astype(x.dtype, copy=False)  # CuPy's `where` widens bfloat16, and all the rest would follow
        return xp.log(xp.sum(xp.exp(x - shift), axis=axis)) + xp.squeeze(shift, axis=axis)

    return logsumexp


def float_tensor(x: Any) -> Any:
    return x if x.is_floating_point() or x.is_complex() else x.double()


def _torch_of_floats(torch: Any, name: str, case: Case) -> Step:
    return lambda x: getattr(float_tensor(x), name)(case.axes)


def _torch_on_one_axis(torch: Any, name: str, case: Case) -> Step:
    if isinstance(axis_argument(case), tuple):
        return lambda x: getattr(as_rows(torch, case, x), name)(-1)
    return _same_method(torch, name, case)


def _torch_position(torch: Any, name: str, case: Case) -> Step:
    step = _torch_on_one_axis(torch, name, case)
    return (lambda x: step(x.view(torch.uint8))) if case.dtype == "bool" else step


def _torch_extreme(torch: Any, name: str, case: Case) -> Step:
    return partial(getattr(torch, f"a{name}"), dim=case.axes)


def _torch_max_abs(torch: Any, name: str, case: Case) -> Step:
    if is_float(case.dtype):
        return partial(torch.linalg.vector_norm, ord=math.inf, dim=axis_argument(case))
    return lambda x: x.abs().amax(case.axes)


def _torch_mean(torch: Any, name: str, case: Case) -> Step:
    return partial(torch.mean, dim=axis_argument(case), dtype=getattr(torch, _floating(case.dtype)))


def _torch_norm2(torch: Any, name: str, case: Case) -> Step:
    dim = axis_argument(case)
    return lambda x: torch.linalg.vector_norm(float_tensor(x), dim=dim)


def _torch_bitwise(torch: Any, name: str, case: Case) -> Step:
    raise Unsupported("PyTorch has no bitwise reductions")


# JAX counts in 32 bits by default. Other cases need its 64-bit mode, which must not slow these.
def _jax_position(jax: Any, name: str, case: Case) -> Step:
    if not 0 < set_length(case) < 2**31:
        return _numpy_position(jax.numpy, name, case)
    if len(case.axes) == 1:
        return lambda x: getattr(jax.lax, name)(x, case.axes[0], "int32").astype("int64")
    last = len(case.shape) - len(case.axes)
    return lambda x: getattr(jax.lax, name)(as_rows(jax.numpy, case, x), last, "int32").astype("int64")


def _jax_count(jax: Any, name: str, case: Case) -> Step:
    counter = "int32" if set_length(case) < 2**31 else "int64"
    return lambda x: jax.numpy.sum(x != 0, axis=case.axes, dtype=counter).astype("int64")


def _arg(name: str, ufunc: str, what: str) -> Reduction:
    summary, oracle = f"position of the first {what} value", partial(_position, ufunc)
    return Reduction(name, summary, _always("int64"), oracle, None, _numpy_position, _torch_position, _jax_position)


def _truth(name: str, summary: str, ufunc: str, of_nothing: int) -> Reduction:
    row = Reduction(name, summary, _always("bool"), partial(_of_nonzero, ufunc, "bool"), of_nothing)
    return replace(row, usual_values="undecided", second_values="sparse")


def _bitwise(gate: str, of_nothing: int, usual_values: str | None) -> Reduction:
    return Reduction(
        f"bitwise_{gate}",
        f"{gate.upper()} of the bits",
        _kept,
        lambda rows: (
            pairwise(getattr(rows.xp, f"bitwise_{gate}"), rows.only(rows.native) if gate == "xor" else rows.native),
            None,
        ),
        of_nothing,
        numpy=lambda xp, name, case: partial(getattr(xp, name).reduce, axis=axis_argument(case)),
        torch=_torch_bitwise,
        jax=lambda jax, name, case: partial(getattr(jax.lax, f"reduce_{gate}"), axes=case.axes),
        kinds=("int", "uint", "bool"),
        usual_values=usual_values,
    )


REDUCTIONS = {
    row.name: replace(row, kinds=(*row.kinds, "complex")) if row.name in _TAKE_COMPLEX else row
    for row in (
        Reduction("sum", "sum", _widened, _sum, 0),
        Reduction("mean", "arithmetic mean", _floating, _mean, math.nan, torch=_torch_mean),
        Reduction("prod", "product", _widened, _prod, 1, torch=_torch_on_one_axis, usual_values="near-one"),
        Reduction("max", "largest value", _kept, partial(_extreme, "maximum"), None, torch=_torch_extreme),
        Reduction("min", "smallest value", _kept, partial(_extreme, "minimum"), None, torch=_torch_extreme),
        Reduction("max_abs", "largest magnitude", _magnitude, _max_abs, None, _numpy_max_abs, _torch_max_abs),
        Reduction("var", "variance, with correction 1", _real, _var, math.nan, _numpy_spread, _torch_of_floats),
        Reduction(
            "std", "standard deviation, with correction 1", _real, _std, math.nan, _numpy_spread, _torch_of_floats
        ),
        Reduction("norm2", "Euclidean norm", _real, _norm2, 0, _numpy_norm2, _torch_norm2),
        Reduction(
            "logsumexp",
            "log of the sum of exponentials",
            _floating,
            _logsumexp,
            -math.inf,
            _numpy_logsumexp,
            _torch_of_floats,
            jax=lambda jax, name, case: _same_name(jax.nn, name, case),
        ),
        _arg("argmax", "maximum", "largest"),
        _arg("argmin", "minimum", "smallest"),
        _truth("any", "whether any value is non-zero", "logical_or", 0),
        _truth("all", "whether every value is non-zero", "logical_and", 1),
        Reduction(
            "count_nonzero",
            "number of non-zero values",
            _always("int64"),
            partial(_of_nonzero, "add", "int64"),
            0,
            jax=_jax_count,
            second_values="sparse",
        ),
        _bitwise("and", -1, "sparse"),
        _bitwise("or", 0, "sparse"),
        _bitwise("xor", 0, None),
    )
}
