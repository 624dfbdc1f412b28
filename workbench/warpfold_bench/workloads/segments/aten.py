"""aten's bags and segments as cases. A log has no offsets, so a case has only the nearest whole mean length."""

from typing import Any

from warpfold_bench.oplog.calls import Reader, Tensor, refuse_if
from warpfold_bench.spec.case import Case

_BAG_MODES = ("sum", "mean", "max")


def _bags(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Case:
    refuse_if(_BAG_MODES[mode] == "max", "no workload has a bag's max")
    case = table.case(f"bag_{_BAG_MODES[mode]}", [0], index_shape=(indices.size,), index_dtype=indices.dtype)
    length = _mean_length(indices.size, offsets.size - include_last_offset)
    return case.with_params(length=length, weighted=per_sample_weights is not None)


def _segments(
    x: Tensor, reduce: str, *, lengths: Any = None, offsets: Any = None, axis: int = 0, **others: Any
) -> Case:
    cuts: Tensor = lengths or offsets
    refuse_if(len(cuts.shape) > 1, "each row has its own segments")
    refuse_if(reduce not in ("sum", "mean", "max"), f"no workload has a segment's {reduce}")
    case = x.case(f"segment_{reduce}", [x.axis(axis)], index_dtype=cuts.dtype)
    return case.with_params(length=_mean_length(x.shape[axis], cuts.size - (lengths is None)))


def _mean_length(items: int, sets: int) -> int:
    return max(1, round(items / max(1, sets)))


READERS: dict[str, Reader] = {
    "_embedding_bag": _bags,
    "_embedding_bag_forward_only": _bags,
    "segment_reduce": _segments,
}
