"""The functions of torch_scatter. A set with nothing in it gives 0, or 1 for a product."""

import torch
from torch import Tensor

from warpfold.arguments import checked_axis
from warpfold.families.indexing import functions as indexing
from warpfold.families.segments.functions import group_reduce, segment_reduce
from warpfold.nn.checks import mode_for, offsets_mode


class _Groups:
    """Where `index` sends each element of `src`."""

    def __init__(self, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> None:
        self.dim, self.line = checked_axis(dim, src.ndim), index if index.ndim == 1 else None
        if out is not None:
            dim_size = out.shape[self.dim]
        elif dim_size is None:  # this waits for a GPU, as the original does
            dim_size = int(index.max()) + 1 if index.numel() else 0
        self.size, self.mode = dim_size, mode_for(index, dim_size)
        self.shape = (*src.shape[: self.dim], dim_size, *src.shape[self.dim + 1 :])
        leading = self.dim if index.ndim == 1 else 0
        self.compact = index.reshape(*[1] * leading, *index.shape, *[1] * (src.ndim - leading - index.ndim))
        self.index = self.compact.expand(src.shape)

    def combine(self, table: Tensor, values: Tensor | int, reduction: str, include_self: bool = True) -> Tensor:
        return self._scatter(table, self.index, values, reduction, include_self)

    def counts(self) -> Tensor:
        """At least 1, in a shape that broadcasts to the result's."""
        shape = list(self.compact.shape)
        shape[self.dim] = self.index.shape[self.dim]
        index = self.compact.expand(shape)
        shape[self.dim] = self.size
        return self._scatter(index.new_zeros(shape, dtype=torch.int64), index, 1, "add", True).clamp(min=1)

    def spread(self, table: Tensor) -> Tensor:
        return indexing.gather(table, self.index, self.dim, mode="drop")

    def _scatter(self, table: Tensor, index: Tensor, values: Tensor | int, reduction: str, own: bool) -> Tensor:
        return indexing.scatter(
            table,
            index,
            values,
            self.dim,
            reduction=reduction,
            include_self=own,
            mode=self.mode,
            wrap_negative_indices=False,
            deterministic=torch.are_deterministic_algorithms_enabled(),
        )


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    if reduce in ("max", "min"):
        return _extremes(src, index, dim, out, dim_size, reduce)[0]
    if reduce not in ("sum", "add", "mul", "mean"):
        raise ValueError(f"reduce: {reduce!r} is not one of sum, add, mul, mean, min, max")
    groups = _Groups(src, index, dim, out, dim_size)
    table = src.new_full(groups.shape, int(reduce == "mul")) if out is None else out
    groups.combine(table, src, "prod" if reduce == "mul" else "add")
    if reduce == "mean":
        table.div_(groups.counts(), rounding_mode=None if table.is_floating_point() else "floor")
    return table


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return _extremes(src, index, dim, out, dim_size, "max")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return _extremes(src, index, dim, out, dim_size, "min")


def _extremes(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, op: str
) -> tuple[Tensor, Tensor]:
    """The values, and their first positions: the length of `src` where it gave none. Only those get a gradient."""
    groups, plain = _Groups(src, index, dim, out, dim_size), src.detach()
    dim, length = groups.dim, src.shape[groups.dim]
    if groups.line is not None and groups.line.shape[0] == length:
        places = group_reduce(plain, groups.line, groups.size, f"arg{op}", dim, mode=groups.mode).contiguous()
        places = places.masked_fill(places < 0, length)
    else:
        best = groups.spread(groups.combine(plain.new_zeros(groups.shape), plain, op, include_self=False))
        positions = torch.arange(length, device=src.device).reshape(-1, *[1] * (src.ndim - dim - 1))
        candidates = torch.where((plain == best) | (plain != plain), positions, length)
        places = groups.combine(positions.new_full(groups.shape, length), candidates, "min")
    values = indexing.gather(src, places, dim, mode="drop")
    if out is None:
        return values, places
    stays = (places == length) | (out >= values if op == "max" else out <= values) | (out != out)
    return out.copy_(torch.where(stays, out, values)), places.masked_fill(stays, length)


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    if not src.is_floating_point():
        raise ValueError(f"src must have a float dtype for a softmax, not {src.dtype}")
    groups, wide = _Groups(src, index, dim, None, dim_size), src.to(torch.promote_types(src.dtype, torch.float32))
    peaks = groups.combine(wide.new_full(groups.shape, -torch.inf), wide.detach(), "max")
    terms = torch.exp(wide - groups.spread(peaks))
    return (terms / groups.spread(groups.combine(wide.new_zeros(groups.shape), terms, "add"))).to(src.dtype)


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    if reduce not in ("sum", "add", "mean", "min", "max"):
        raise ValueError(f"reduce: {reduce!r} is not one of sum, add, mean, min, max")
    if not indptr.ndim or indptr.numel() != indptr.shape[-1]:
        raise ValueError(f"warpfold.nn.segment_csr takes one row of indptr, not a shape of {tuple(indptr.shape)}")
    offsets, dim = indptr.reshape(-1), checked_axis(indptr.ndim - 1, src.ndim)
    mode = offsets_mode(offsets, src.shape[dim])
    if reduce in ("min", "max") and src.requires_grad:  # the gradient goes to the first of equals
        places = segment_reduce(src.detach(), offsets, f"arg{reduce}", dim, mode=mode)
        result = indexing.gather(src, places, dim, mode="drop", wrap_negative_indices=False)
    elif reduce == "mean" and not src.is_floating_point():
        counts = offsets.diff().clamp(min=1).reshape(-1, *[1] * (src.ndim - dim - 1))
        result = segment_reduce(src, offsets, "sum", dim, mode=mode).div(counts, rounding_mode="trunc")
    else:
        result = segment_reduce(src, offsets, "sum" if reduce == "add" else reduce, dim, empty=0, mode=mode)
    if out is not None and out.shape != result.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(result.shape)}")
    return result.to(src.dtype).contiguous() if out is None else out.copy_(result)
