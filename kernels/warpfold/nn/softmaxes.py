"""softmax, log_softmax and cross_entropy."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from warpfold.backends.tensors import HALVES
from warpfold.families.maps import functions as maps
from warpfold.families.reductions import functions as reductions
from warpfold.nn.checks import mode_for, refuse


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None) -> Tensor:
    return _over(maps.softmax, input, dim, _stacklevel, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    return _over(maps.log_softmax, input, dim, _stacklevel, dtype)


def _over(function: Callable[..., Tensor], x: Tensor, dim: int | None, level: int, dtype: torch.dtype | None) -> Tensor:
    if dim is None:
        warnings.warn("the implicit choice of a dimension is deprecated; pass dim=", stacklevel=level)
        dim = 0 if x.ndim in (0, 1, 3) else 1
    if dtype is not None and not (x.is_floating_point() and dtype.itemsize > x.dtype.itemsize):
        x = x.to(dtype)  # PyTorch rounds first
    return function(x, dim, dtype=dtype).contiguous()


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    refuse("cross_entropy", size_average=size_average is not None, reduce=reduce is not None)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction: {reduction!r} is not one of mean, sum, none")
    axis = min(input.ndim - 1, 1)
    if weight is not None and weight.shape != (input.shape[axis],):
        raise ValueError(f"weight must have a value for each of {input.shape[axis]} classes, not {tuple(weight.shape)}")
    if target.is_floating_point():
        if target.shape != input.shape or ignore_index >= 0:
            raise ValueError("a target of probabilities must have the shape of input, and takes no ignore_index")
        loss = _of_probabilities(input, target, axis, weight, reduction, label_smoothing)
    else:
        target = target.squeeze(0) if input.ndim == target.ndim == 1 else target
        mode = mode_for(target, input.shape[axis], ignore_index)
        if weight is None:
            loss = maps.cross_entropy(
                input,
                target,
                axis,
                ignore_index=ignore_index,
                label_smoothing=label_smoothing,
                reduction=reduction,
                mode=mode,
            )
        else:
            loss = _weighted(input, target, axis, weight, ignore_index, reduction, label_smoothing, mode)
    # The loss of halves is float32, as it is in PyTorch under autocast alone.
    return loss.to(input.dtype) if input.dtype in HALVES and not _is_autocast(input) else loss


def _is_autocast(x: Tensor) -> bool:
    return bool(not x.is_meta and torch.is_autocast_enabled(x.device.type))


def _weighted_surprise(logits: Tensor, axis: int, shares: Tensor | None, weight: Tensor | None) -> Tensor:
    """−Σ share · weight · log p, over the classes."""
    terms = maps.log_softmax(logits, axis, dtype=torch.promote_types(logits.dtype, torch.float32))
    if weight is not None:
        terms = terms * weight.reshape(-1, *[1] * (logits.ndim - axis - 1))
    return -reductions.sum(terms if shares is None else terms * shares, axis)


def _of_probabilities(
    logits: Tensor, shares: Tensor, axis: int, weight: Tensor | None, reduction: str, smoothing: float
) -> Tensor:
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {smoothing}")
    if smoothing:
        shares = shares * (1 - smoothing) + smoothing / logits.shape[axis]
    losses = _weighted_surprise(logits, axis, shares, weight)
    return losses if reduction == "none" else reductions.reduce(losses, reduction)


def _weighted(
    logits: Tensor, target: Tensor, axis: int, weight: Tensor, ignored: int, reduction: str, smoothing: float, mode: str
) -> Tensor:
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {smoothing}")
    losses = maps.cross_entropy(logits, target, axis, ignore_index=ignored, reduction="none", mode=mode)
    counts = target != ignored
    weights = torch.take(weight, target.long() * counts) * counts
    losses = losses * weights
    if smoothing:
        spread = torch.where(counts, _weighted_surprise(logits, axis, None, weight), 0)
        losses = losses * (1 - smoothing) + spread * (smoothing / logits.shape[axis])
    if reduction == "none":
        return losses
    return reductions.sum(losses) / (reductions.sum(weights, dtype=losses.dtype) if reduction == "mean" else 1)
