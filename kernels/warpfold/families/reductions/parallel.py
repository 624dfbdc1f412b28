"""Plans the parallel traversal, for a reduced inner axis: lanes fold into one output."""

from collections.abc import Mapping

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import tuning
from warpfold.families.reductions.layout import INPUT, POSITION, Layout, positions_ascend
from warpfold.families.reductions.tuning import THREADS, VECTOR_BYTES
from warpfold.family import Choice
from warpfold.program import COUNTER_WORDS, WARP, Program
from warpfold.space import Axis, Space, ceil_div, ceil_power_of_two, clamp, common_width, floor_power_of_two
from warpfold.variant import DoesNotFit, Variant

# Peeling reads up to two vectors' worth of a run one element at a time, which pays from this many vectors on.
PEEL_FROM_VECTORS = 16
# One block of 1024 threads reads this much in two batches: sooner than parts could be fused, and without scratch.
MAX_UNSPLIT_BATCHES = 8


def aligned_width(layout: Layout, limit: int) -> int:
    """The widest vector, up to `limit`, that every run of the inner reduced axis starts and ends on."""
    inner = layout.reduced.inner
    if inner.strides[INPUT] != 1:
        return 1
    outer_strides = [*layout.kept.strides_of(INPUT), *layout.reduced.strides_of(INPUT)[:-1]]
    return common_width(limit, inner.size, layout.first_element, *outer_strides)


def plan_parallel(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    kept, inner = layout.kept, layout.reduced.inner
    full_width = min(VECTOR_BYTES // layout.itemsize, knobs.get("v", VECTOR_BYTES))
    width = aligned_width(layout, full_width)
    peels = width < full_width and inner.strides[INPUT] == 1 and inner.size >= PEEL_FROM_VECTORS * full_width
    width = full_width if peels else width
    vectors, edges = _peel(layout.reduced, width) if peels else (layout.reduced.in_vectors(width), Space.of((), 3))
    vector_bytes = width * layout.itemsize
    loads = knobs.get("u", clamp(tuning.BYTES_IN_FLIGHT // vector_bytes, 4, 16 if width == 1 else 8))
    lanes = knobs.get("l") or _lanes(layout, spec, vectors, loads, vector_bytes)

    per_sm = tuning.blocks_per_sm(2 * layout.accumulator_bytes)
    limit = layout.scratch_limit // (kept.size * layout.accumulator_bytes) if 2 * kept.size <= COUNTER_WORDS else 1
    splits = knobs.get("s", 1)
    batches, can_widen = ceil_div(vectors.size, lanes * loads), "l" not in knobs and per_sm == tuning.BLOCKS_PER_SM
    if "s" not in knobs and lanes == THREADS and not (can_widen and batches <= MAX_UNSPLIT_BATCHES):
        machine = tuning.Machine.of(spec, per_sm, loads * tuning.fetched_bytes(vectors, width, layout.itemsize))
        splits = machine.best_splits(kept.size, batches, limit)
        # Blocks with next to nothing to read spend their time fusing, the more so with a large accumulator.
        is_crowded = batches == splits and kept.size * splits >= 3 * spec.sm_count
        if splits >= WARP and (is_crowded or (layout.accumulator_bytes > 16 and batches < 4 * splits)):
            splits = ceil_div(splits, 2)
    if splits > max(limit, 1):
        raise DoesNotFit(f"variant: {kept.size} outputs are too many to split {splits} ways")
    if splits > 1:
        lanes = max(lanes, WARP)
    elif can_widen and lanes == THREADS:
        lanes = _widen_block(layout, vectors.size // loads, spec)
    threads = lanes if splits > 1 else max(lanes, min(THREADS, max(WARP, ceil_power_of_two(kept.size) * lanes)))

    # With fewer batches than this, all of them are under way before a decision could arrive.
    shares = layout.operation.stops_early and vectors.size >= 3 * lanes * loads * splits
    shares = shares and lanes > 1 and 2 * kept.size <= COUNTER_WORDS
    launch = tuning.reduction_launch(
        "parallel",
        layout,
        {"WIDTH": width, "LOADS": loads, "PEELS": peels, "ASCENDING": positions_ascend(layout.reduced)},
        {
            "kept": kept,
            "reduced": vectors,
            "edges": edges,
            "position_step": inner.strides[POSITION],
            "log2_lanes": lanes.bit_length() - 1,
            "shares_decisions": shares,
        },
        grid=(ceil_div(kept.size, threads // lanes), splits),
        threads=threads,
        per_sm=per_sm,
    )
    reasons = [
        f"the inner axis is reduced: lanes fold into each output in groups of {lanes}",
        f"each lane has {loads} loads of {vector_bytes} bytes in flight"
        + (", between scalar heads and tails, as runs are not aligned" if peels else ""),
    ]
    if splits > 1:
        reasons.append(f"too few outputs fill the device: {splits} blocks share each, and the last fuses their parts")
    scratch = kept.size * splits * layout.accumulator_bytes if splits > 1 else 0
    program = Program((launch,), scratch, 2 * kept.size if splits > 1 or shares else 0)
    return Choice(Variant.of("parallel", v=width, u=loads, l=lanes, s=splits), program, tuple(reasons))


def _peel(reduced: Space, width: int) -> tuple[Space, Space]:
    """The aligned vectors that every run holds wherever it starts, and the elements that are left of it."""
    inner = reduced.inner
    body = (inner.size - (width - 1)) // width
    edges = reduced.with_inner(Axis(inner.size - body * width, inner.strides))
    return reduced.with_inner(inner.every(width, body)), edges.with_operand([0] * (len(edges.axes) - 1) + [1])


def _lanes(layout: Layout, spec: DeviceSpec, vectors: Space, loads: int, vector_bytes: int) -> int:
    outputs = layout.kept.size
    # Fusing across lanes costs more the larger the accumulator, so each lane must first read more.
    batches = 1 if layout.accumulator_bytes <= 8 else 2 if layout.accumulator_bytes <= 16 else 4
    if layout.operation.stops_early and vectors.size >= 4 * WARP * loads:
        batches = 4  # leaves something to skip
    lanes = floor_power_of_two(vectors.size // (loads * batches))
    # A few neighbouring lanes are needed to use whole sectors in each load.
    lanes = max(lanes, min(4, floor_power_of_two(vectors.size // loads)))
    run_bytes = vectors.inner.size * vector_bytes
    if len(vectors.axes) > 1 and run_bytes < tuning.LINE_BYTES and outputs > 1:
        lanes = min(lanes, ceil_power_of_two(vectors.inner.size))  # the next output's run is the next in memory
    idle_lanes = spec.sm_count * tuning.BLOCKS_PER_SM * THREADS // outputs
    return min(THREADS, max(lanes, min(floor_power_of_two(idle_lanes), ceil_power_of_two(vectors.size // 4))))


def _widen_block(layout: Layout, lane_batches: int, spec: DeviceSpec) -> int:
    """Unsplit rows take larger blocks when SMs would be short of threads, or a last wave would run long."""
    wanted = spec.sm_count * tuning.BLOCKS_PER_SM * THREADS // layout.kept.size
    if lane_batches >= 8 * THREADS and layout.accumulator_bytes <= 16:
        wanted = max(wanted, 2 * THREADS)
    return clamp(floor_power_of_two(min(wanted, lane_batches)), THREADS, 1024)
