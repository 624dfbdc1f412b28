"""The norms. Each result is laid out as PyTorch's is, since a caller may go on to `view` it."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from warpfold.call import run
from warpfold.families.maps.fixed_norm import FIXED_NORM
from warpfold.families.maps.norms import NORM

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    axis = _last_axes(input, tuple(normalized_shape), weight, bias)
    return run(NORM, ("layer_norm", axis, eps), (input, weight, bias)).contiguous()


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    axis = _last_axes(input, tuple(normalized_shape), weight, None)
    eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps if eps is None else eps
    return run(NORM, ("rms_norm", axis, eps), (input, weight, None)).contiguous()


def _last_axes(x: Tensor, shape: tuple[int, ...], weight: Tensor | None, bias: Tensor | None) -> int | tuple[int, ...]:
    if not shape or tuple(x.shape)[-len(shape) :] != shape:
        raise ValueError(f"normalized_shape must be the end of input's shape {tuple(x.shape)}, not {shape}")
    if (weight is not None and weight.shape != shape) or (bias is not None and bias.shape != shape):
        raise ValueError(f"weight and bias must have the normalized_shape, {shape}")
    return -1 if len(shape) == 1 else tuple(range(-len(shape), 0))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    axes, by_channel = (0, *range(2, input.ndim)), (*input.shape[1:2], *[1] * (input.ndim - 2))
    affine = _by_channel(input, by_channel, weight=weight, bias=bias)
    running = _by_channel(input, by_channel, running_mean=running_mean, running_var=running_var)
    if any(one is not None and one.requires_grad for one in running):
        raise ValueError("running_mean and running_var have no gradient, so they must not require grad")
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError("running_mean and running_var must both be given, or in training, neither")
    if not training:
        return _laid_out(run(FIXED_NORM, (eps,), (input, *running, *affine)))
    if prod([input.shape[axis] for axis in axes]) == 1:
        raise ValueError(f"training needs more than 1 value per channel, but input has shape {tuple(input.shape)}")
    if eps <= 0:
        raise ValueError(f"eps must be positive in training, not {eps}")
    if running_mean is None or running_var is None or input.numel() == 0:
        return _laid_out(run(NORM, ("layer_norm", axes, eps, input.dtype), (input, *affine)))
    y, mean, variance = run(NORM, ("batch_norm", axes, eps), (input, *affine))
    for average, latest in ((running_mean, mean), (running_var, variance)):
        average.lerp_(latest.detach().reshape(-1).to(average.dtype), momentum)
    return _laid_out(y)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    if input.ndim < 2 or num_groups < 1 or input.shape[1] % num_groups:
        raise ValueError(f"input of shape {tuple(input.shape)} does not have {num_groups} equal groups of channels")
    groups = (num_groups, input.shape[1] // num_groups)
    affine = _by_channel(input, (*groups, *[1] * (input.ndim - 2)), weight=weight, bias=bias)
    y = run(NORM, ("layer_norm", tuple(range(2, input.ndim + 1)), eps), (input.unflatten(1, groups), *affine))
    return _laid_out(y.flatten(1, 2))


def _by_channel(x: Tensor, shape: tuple[int, ...], **arrays: Tensor | None) -> list[Tensor | None]:
    if x.ndim < 2:
        raise ValueError(f"input must have a batch and a channel dimension, but has shape {tuple(x.shape)}")
    for name, array in arrays.items():
        if array is not None and array.numel() != x.shape[1]:
            raise ValueError(f"{name} must have a value for each of {x.shape[1]} channels, not {array.numel()}")
    return [None if array is None else array.reshape(shape) for array in arrays.values()]


def _laid_out(y: Tensor) -> Tensor:
    keeps_channels_last = y.ndim in _CHANNELS_LAST and y.is_contiguous(memory_format=_CHANNELS_LAST[y.ndim])
    return y if keeps_channels_last else y.contiguous()
