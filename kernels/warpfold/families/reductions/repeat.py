"""Outputs along a broadcast axis are all equal, so one of each is reduced and a last launch repeats it."""

from warpfold.families.reductions import policy
from warpfold.families.reductions.launch import covering, reduction_launch
from warpfold.families.reductions.layout import INPUT, OUTPUT, Layout
from warpfold.policy import BLOCKS_PER_SM, THREADS, VECTOR_BYTES
from warpfold.program import WARP, Divisor, Launch
from warpfold.space import Axis, Space, ceil_div, common_width, floor_power_of_two


def _is_repeated(layout: Layout, axis: Axis) -> bool:
    return not any(axis.strides[k] for k in (INPUT, *(other.operand for other in layout.others)))


def without_repeated_outputs(layout: Layout) -> Layout:
    """The layout itself, unless reading each set again costs more than a launch and reading its result back."""
    once = layout._replace(kept=layout.kept.with_axes(a for a in layout.kept.axes if not _is_repeated(layout, a)))
    result_bytes = once.kept.size * sum(dtype.itemsize for dtype in layout.operation.output_dtypes)
    saved_bytes = layout.input_bytes - once.input_bytes
    return once if saved_bytes > max(result_bytes, policy.LEAST_SAVED_BYTES) else layout


def repeating_launch(layout: Layout) -> Launch:
    axes = [
        Axis(a.size, (a.strides[OUTPUT], a.strides[OUTPUT] * (not _is_repeated(layout, a)))) for a in layout.kept.axes
    ]
    targets = Space(tuple(axes), (layout.kept.origin[OUTPUT],) * 2).in_memory_order(0).merged()
    inner = targets.inner
    fills = inner.strides[1] == 0  # then a vector takes one load
    most_loaded = VECTOR_BYTES if fills else policy.MOST_VECTOR_LOADS
    width = min(VECTOR_BYTES // layout.output_itemsize, most_loaded, floor_power_of_two(inner.size // 2))
    # The ends of a short unaligned run are most of it, and would be stored an element at a time, a vector apart.
    is_ragged = inner.size % width and inner.size < WARP
    width = width if inner.strides[0] == 1 and not is_ragged else 1
    # A thread takes several copies only of what is too far apart for a warp to write as one run.
    repeated = [axis for axis in targets.axes[:-1] if axis.strides[1] == 0]
    far = [axis for axis in repeated if axis.strides[0] >= WARP * width]
    # Else, along a long enough axis, it takes copies that are a warp of them apart.
    near = [axis for axis in repeated[-1:] if axis.size >= WARP * policy.COPIES_PER_THREAD and len(targets.axes) == 2]
    copies = max(far or near, default=Axis(1, (0, 0)))
    vectors = covering(targets.with_axes(axis for axis in targets.axes if axis is not copies), width)
    period = WARP if near and not far else width // common_width(width, copies.strides[0])
    groups = min(copies.size, period * ceil_div(copies.size, period * policy.COPIES_PER_THREAD))
    return reduction_launch(
        "repeat",
        layout,
        {"WIDTH": width, "COPIES": policy.COPIES_PER_THREAD, "FILLS": fills},
        {
            "vectors": vectors,
            "per_group": Divisor(vectors.size),
            "run": inner.size,
            "from_step": inner.strides[1],
            "copies": copies.size,
            "copy_step": copies.strides[0],
            "period": Divisor(period),
        },
        grid=(ceil_div(vectors.size * groups, THREADS), 1),
        threads=THREADS,
        per_sm=BLOCKS_PER_SM,
    )
