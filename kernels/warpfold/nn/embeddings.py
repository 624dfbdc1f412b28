"""embedding and embedding_bag."""

import torch
from torch import Tensor

from warpfold.call import run
from warpfold.families.indexing.family import OPS
from warpfold.families.indexing.functions import gather, index_select
from warpfold.families.indexing.problem import Request
from warpfold.families.segments.functions import segment_reduce
from warpfold.nn import checks


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    checks.refuse("embedding", scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    padding = _prepared(weight, input, padding_idx, max_norm, norm_type)
    request = Request(
        "index_select",
        axis=0,
        mode=checks.mode_for(input, weight.shape[0]),
        wrap_negative_indices=False,
        deterministic=torch.are_deterministic_algorithms_enabled(),
        padding=padding,
    )
    return run(OPS["index_select"], tuple(request)[1:], (weight, input))


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    checks.refuse("embedding_bag", scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode: {mode!r} is not one of sum, mean, max")
    if per_sample_weights is not None and (mode != "sum" or per_sample_weights.shape != input.shape):
        raise ValueError('per_sample_weights must have the shape of input, and needs mode="sum"')
    cuts, index = _cuts(input, offsets, include_last_offset), input.reshape(-1)
    padding = _prepared(weight, index, padding_idx, max_norm, norm_type)
    range_mode = "raise"
    if padding is not None or checks.checks_on_device(index):
        checks.assert_in_range(index, weight.shape[0])
        checks.assert_rising(cuts, index.shape[0])
        range_mode, index = "drop", index if padding is None else index.masked_fill(index == padding, -1)

    def bags(table: Tensor, op: str, empty: int) -> Tensor:
        weights = None if per_sample_weights is None else per_sample_weights.reshape(-1)
        return segment_reduce(
            table, cuts, op, index=index, weights=weights, empty=empty, mode=range_mode, wrap_negative_indices=False
        )

    if mode != "max" or not (weight.requires_grad and torch.is_grad_enabled()):
        return bags(weight, mode, 0).contiguous()
    # The gradient goes to the first of equal rows. An empty bag's position, −1, leads to row −1 and so to 0.
    places = bags(weight.detach(), "argmax", -1)
    rows = index_select(index + 1, places, mode="drop", wrap_negative_indices=False) - 1
    return gather(weight, rows, 0, mode="drop", wrap_negative_indices=False)


def _cuts(index: Tensor, offsets: Tensor | None, has_last: bool) -> Tensor:
    """The bags' offsets, with the end of the last."""
    if index.is_nested:
        raise ValueError("warpfold.nn.embedding_bag takes no nested input; pass its values and offsets")
    if index.ndim == 2 and offsets is None:
        return torch.arange(index.shape[0] + 1, device=index.device) * index.shape[1]
    if index.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError("input must be 2-D with no offsets, or 1-D with 1-D offsets")
    return offsets if has_last else torch.cat([offsets, offsets.new_full((1,), index.shape[0])])


def _prepared(weight: Tensor, index: Tensor, padding: int | None, max_norm: float | None, order: float) -> int | None:
    """Checks the table, shortens its rows to `max_norm`, and gives the padding's row."""
    if weight.ndim != 2:
        raise ValueError(f"weight must be 2-D, but has shape {tuple(weight.shape)}")
    if padding is not None and not -weight.shape[0] <= padding < weight.shape[0]:
        raise ValueError(f"padding_idx: {padding} is not one of weight's {weight.shape[0]} rows")
    if max_norm is not None:
        torch.embedding_renorm_(weight.detach(), index.contiguous(), max_norm, order)
    return None if padding is None else padding % weight.shape[0]
