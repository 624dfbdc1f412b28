"""Plans the small launch that fuses the parts which a perpendicular traversal leaves."""

from math import prod

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import policy
from warpfold.families.reductions.folding import Folding, with_folded
from warpfold.families.reductions.launch import reduction_launch
from warpfold.families.reductions.layout import Layout
from warpfold.policy import THREADS
from warpfold.program import Launch
from warpfold.space import Axis, Space, ceil_div, ceil_power_of_two, floor_power_of_two, row_major_strides


def part_steps(columns: int, splits: int) -> tuple[int, int]:
    """Between the parts of neighbouring splits, and of neighbouring columns. With few columns, the lanes that finish
    one take neighbouring splits, so those lie together."""
    return (1, splits) if columns <= splits else (columns, 1)


def finishing_launch(layout: Layout, spec: DeviceSpec, folding: Folding | None, splits: int) -> Launch:
    axes, place = with_folded(layout.kept, folding) if folding else (list(layout.kept.axes), None)
    split_step, column_step = part_steps(prod(axis.size for axis in axes), splits)
    part_strides = list(row_major_strides([axis.size for axis in axes], column_step))
    parts = [Axis(splits, (split_step,))]
    if place is not None:
        parts.append(Axis(axes[place].size, (part_strides.pop(place),)))
    kept, parts_space = layout.kept.with_operand(part_strides), Space(tuple(parts), (0,)).in_memory_order(0)
    # The launch is short and bound by latency, so it takes as many lanes as the device has idle.
    idle_lanes = floor_power_of_two(spec.sm_count * policy.FINISH_BLOCKS_PER_SM * THREADS // kept.size)
    lanes = min(THREADS, ceil_power_of_two(ceil_div(parts_space.size, 2)), max(idle_lanes, 1))
    row = layout.reduced.inner
    loose_rows = folding.loose_rows if folding else 0
    return reduction_launch(
        "finish",
        layout,
        {"FOLDS": folding is not None},
        {
            "kept": kept,
            "parts": parts_space,
            "log2_lanes": lanes.bit_length() - 1,
            "loose_rows": layout.reduced.with_axes([Axis(loose_rows, row.strides)]),
            "rows_before": folding.rows_before if folding else 0,
            "rows_folded": row.size - loose_rows,
        },
        grid=(ceil_div(kept.size * lanes, THREADS), 1),
        threads=THREADS,
        per_sm=1,
    )
