"""What each reduction must give, worked out plainly in long double, and how far a result may be from it."""

import ml_dtypes
import numpy as np
from arrays import FLOATS

STATISTICS = ["mean", "var", "std", "norm2", "logsumexp"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor"]
NEED_VALUES = ["max", "min", "max_abs", "argmax", "argmin"]
OPS = ["sum", "prod", *STATISTICS, *NEED_VALUES, "any", "all", "count_nonzero", *BITWISE]


def ops_for(dtype):
    return [op for op in OPS if np.dtype(dtype) not in FLOATS or op not in BITWISE]


def as_rows(x, axis):
    axes = sorted(range(x.ndim) if axis is None else [a % x.ndim for a in (axis if type(axis) is tuple else [axis])])
    kept = [a for a in range(x.ndim) if a not in axes]
    return x.transpose(kept + axes).reshape(*[x.shape[a] for a in kept], int(np.prod([x.shape[a] for a in axes])))


def exact(op, rows):
    """The result of an op that does not round."""
    plain = rows.astype("f8") if rows.dtype in FLOATS else rows
    if op == "max_abs":
        unsigned = f"u{rows.itemsize}" if rows.dtype.kind == "i" else rows.dtype
        return (
            np.abs(plain).astype(unsigned).astype("f8" if rows.dtype in FLOATS else unsigned).max(-1).astype(unsigned)
        )
    if op in BITWISE:
        return getattr(np, op).reduce(rows, -1)
    result = np.asarray(getattr(np, op)(plain, axis=-1))
    return result.astype(rows.dtype) if op in ("max", "min") else result


def rounded(op, rows, eps):
    """The true result of an op that rounds, and the error allowed before its last rounding."""
    x = rows.astype("f8").astype(np.longdouble)
    n = x.shape[-1]
    slack = (np.log2(max(n, 1)) + 16) * eps
    if op in ("sum", "mean"):
        divisor = np.longdouble(n if op == "mean" else 1)
        return x.sum(-1) / divisor, slack * np.abs(x).sum(-1) / divisor
    if op == "logsumexp":
        shift = np.nan_to_num(x.max(-1, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
        result = shift[..., 0] + np.log(np.exp(x - shift).sum(-1))
        return result, slack + 2 * eps * np.abs(result)
    if op == "prod":
        fractions, exponents = np.frexp(x)
        logs = np.log2(np.abs(fractions)).sum(-1)
        result = np.sign(x).prod(-1) * np.exp2(logs + exponents.sum(-1))
        return result, (n + 1) * eps * np.abs(result)
    if op == "norm2":
        result = np.sqrt((x * x).sum(-1))
    else:
        x = x - x[..., :1]  # so that constant values have a mean with no rounding
        deviations = x - x.sum(-1, keepdims=True) / np.longdouble(n)
        result = (deviations**2).sum(-1) / (n - 1) if n > 1 else np.full(x.shape[:-1], np.nan)
        result = np.sqrt(result) if op == "std" else result
    return result, slack * result


def assert_signs_of_zeros(op, rows, result):
    """A zero minimum is −0 if any value is; a zero maximum, or a sum of zeros, only if all are."""
    negative = np.signbit(rows).any(-1) if op == "min" else np.signbit(rows).all(-1)
    zero = result == 0 if op in ("max", "min") else (rows == 0).all(-1)
    np.testing.assert_array_equal(np.signbit(result)[zero], negative[zero], op)


def assert_reduced(op, x, axis, result):
    rows = as_rows(x, axis)
    assert result.shape == rows.shape[:-1]
    if result.size == 0:
        return
    with np.errstate(all="ignore"):
        if x.dtype in FLOATS and op in ("max", "min", "sum", "mean") and rows.size:
            assert_signs_of_zeros(op, rows.astype("f8"), result.astype("f8"))
        if op not in STATISTICS and not (op in ("sum", "prod") and x.dtype in FLOATS):
            wanted = np.asarray(exact(op, rows))
            assert result.dtype == wanted.dtype, op
            plain = "f8" if wanted.dtype in FLOATS else wanted.dtype
            np.testing.assert_array_equal(result.astype(plain), wanted.astype(plain), op)
            return
        assert result.dtype == (x.dtype if x.dtype in FLOATS else "f8"), op
        limits = ml_dtypes.finfo(result.dtype)
        wanted, slack = rounded(op, rows, np.finfo("f8" if result.itemsize == 8 else "f4").eps)
        slack = slack + np.abs(wanted) * (float(limits.eps) / 2) + float(limits.smallest_subnormal)
        got, narrowed = result.astype("f8"), np.asarray(wanted).astype("f8").astype(result.dtype).astype("f8")
        right = (
            (np.abs(got - wanted) <= slack) & np.isfinite(wanted) | (got == narrowed) | np.isnan(got) & np.isnan(wanted)
        )
        assert np.all(right), f"{op}: got {got[~right][:4]}, wanted {np.asarray(wanted)[~right][:4]}"
