"""Reductions whose results go back into their own values. A result of the input's shape keeps its memory order."""

from typing import Any

from warpfold.backends.base import Array
from warpfold.call import run
from warpfold.families.maps.cross_entropy import CROSS_ENTROPY
from warpfold.families.maps.fixed_norm import FIXED_NORM
from warpfold.families.maps.general import REDUCE_MAP
from warpfold.families.maps.norms import NORM
from warpfold.families.maps.softmax import SOFTMAX
from warpfold.families.reductions.functions import Axes
from warpfold.map import Map


def softmax(x: Array, axis: Axes = -1, *, dtype: Any = None, out: Array | None = None) -> Array:
    """exp(x) over its sum along `axis`, which is any set of axes."""
    return run(SOFTMAX, ("softmax", axis, dtype), (x,), out)


def log_softmax(x: Array, axis: Axes = -1, *, dtype: Any = None, out: Array | None = None) -> Array:
    """x less its logsumexp along `axis`, which is any set of axes."""
    return run(SOFTMAX, ("log_softmax", axis, dtype), (x,), out)


def layer_norm(
    x: Array,
    axis: Axes = -1,
    *,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    out: Array | None = None,
) -> Array:
    """(x − mean) / sqrt(variance + eps) · weight + bias. Over other axes it is batch, group or instance norm."""
    return run(NORM, ("layer_norm", axis, eps), (x, weight, bias), out)


def rms_norm(
    x: Array, axis: Axes = -1, *, weight: Array | None = None, eps: float = 1e-6, out: Array | None = None
) -> Array:
    """x / sqrt(mean(x²) + eps) · weight."""
    return run(NORM, ("rms_norm", axis, eps), (x, weight, None), out)


def fixed_norm(
    x: Array,
    mean: Array,
    variance: Array,
    *,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    out: Array | None = None,
) -> Array:
    """layer_norm by given statistics, which broadcast to x and have no gradient: batch norm in eval mode."""
    if getattr(mean, "requires_grad", False) or getattr(variance, "requires_grad", False):
        raise ValueError("mean and variance have no gradient, so they must not require grad")
    return run(FIXED_NORM, (eps,), (x, mean, variance, weight, bias), out)


def cross_entropy(
    logits: Array,
    target: Array,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    mode: str = "raise",
) -> Array:
    """−log softmax(logits) at each target. `target` has the shape of `logits` without `axis`."""
    return run(CROSS_ENTROPY, (axis, ignore_index, label_smoothing, reduction, mode), (logits, target))


def reduce_map(
    x: Array, op: Any, after: Map | tuple[Map, ...], axis: Axes = -1, *, out: Any = None, **arrays: Array
) -> tuple[Array, ...]:
    """Reduces by `op`, then maps each element. Gives each map's result, and then each op's with its axes kept.

    A map can name `x`, each op, `count`, `position`, and `arrays`, which broadcast to x.
    """
    return run(REDUCE_MAP, (op, after, axis, tuple(arrays)), (x, *arrays.values()), out)  # type: ignore[no-any-return]
