"""Plans the parallel traversal, for a reduced inner axis: lanes share one output."""

from collections.abc import Mapping
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import policy
from warpfold.families.reductions.launch import Vectors, fetched_bytes, loads_for, reduction_launch
from warpfold.families.reductions.layout import INPUT, POSITION, Layout, Other, positions_ascend
from warpfold.family import Choice
from warpfold.policy import (
    BLOCKS_PER_SM,
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    MAX_THREADS,
    SECTOR_BYTES,
    THREADS,
    VECTOR_BYTES,
    Machine,
    blocks_for_state,
    filling_blocks,
)
from warpfold.program import COUNTER_WORDS, WARP, Program
from warpfold.space import Axis, Space, ceil_div, ceil_power_of_two, clamp, common_width, floor_power_of_two
from warpfold.variant import DoesNotFit, Variant, powers_of_two


class Reading(NamedTuple):
    """How a set is loaded."""

    width: int
    loads: int
    vectors: Space
    edges: Space | None  # the scalar heads and tails of runs that are not aligned


def aligned_width(layout: Layout, limit: int) -> int:
    """The widest vector, up to `limit`, that every run of the inner reduced axis starts and ends on."""
    inner = layout.reduced.inner
    if inner.strides[INPUT] != 1:
        return 1
    return common_width(_start_step(layout, limit), inner.size, layout.first_element)


def _start_step(layout: Layout, limit: int) -> int:
    """The widest vector, up to `limit`, in which all runs start at the same place."""
    return common_width(limit, *layout.kept.strides_of(INPUT), *layout.reduced.strides_of(INPUT)[:-1])


def has_padded_runs(layout: Layout) -> bool:
    """Whether a large input's runs are not whole vectors, yet lie whole sectors apart, as those of `x[:, 1:]` may."""
    vector, sector = VECTOR_BYTES // layout.itemsize, SECTOR_BYTES // layout.itemsize
    return layout.is_large and aligned_width(layout, vector) < vector and _start_step(layout, sector) == sector


def plan_parallel(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    limit = min(VECTOR_BYTES // layout.itemsize, knobs.get("v", VECTOR_BYTES))
    width, inner = aligned_width(layout, limit), layout.reduced.inner
    peels = width < limit and inner.strides[INPUT] == 1 and inner.size >= policy.PEEL_FROM_VECTORS * limit
    # The ends of short runs lie in most sectors, and are read last: only a small set is still in the cache by then.
    if not peels and layout.reduced.size * layout.itemsize <= policy.MAX_REVISITED_SET_BYTES:
        limit = peeled_width(layout, limit)
        peels = limit > 0
    reading = _choose_reading(layout, knobs, limit if peels else width, peels)
    lanes, splits = _choose_sharing(layout, spec, knobs, reading)
    if splits > max(_most_splits(layout), 1):
        raise DoesNotFit(f"variant: {layout.kept.size} outputs are too many to split {splits} ways")
    return _build(layout, reading, lanes, splits)


def _choose_reading(layout: Layout, knobs: Mapping[str, int], width: int, peels: bool) -> Reading:
    inner = layout.reduced.inner
    if layout.others and "v" not in knobs and _scatters_loads(layout, width, peels):
        width = policy.SCATTERING_WIDTH
    most_loads = policy.MOST_LOADS if width == 1 else policy.MOST_VECTOR_LOADS
    loads = knobs.get("u", clamp(BYTES_IN_FLIGHT // (width * layout.itemsize), policy.LEAST_LOADS, most_loads))
    if layout.others and "u" not in knobs:
        # A shared input comes from the cache, so it does nothing to keep memory busy.
        own = layout._replace(others=tuple(other for other in layout.others if not _is_shared(layout, other)))
        is_crowded = width * layout.itemsize == VECTOR_BYTES and layout.itemsize < 4  # widened, they would spill
        loads = min(loads, loads_for((layout if is_crowded else own).vector_bytes(inner, width)))
    if peels:
        return Reading(width, loads, *peel(layout.reduced, width, longest_head(layout, width)))
    return Reading(width, loads, layout.reduced.in_vectors(width), None)


def _is_shared(layout: Layout, other: Other) -> bool:
    """Whether neighbouring outputs read the same run of it, as they do of weights."""
    return layout.kept.size > 1 and not layout.kept.inner.strides[other.operand]


def _scatters_loads(layout: Layout, width: int, peels: bool) -> bool:
    """An input that is misaligned otherwise than the leader is read an element at a time, each a vector apart."""
    vectors = Vectors(width, layout.reduced, layout.kept, peels)
    is_wide = (other for other in layout.others if width * other.itemsize >= VECTOR_BYTES)
    return width > policy.SCATTERING_WIDTH and any(vectors.piece(layout, other) == 1 for other in is_wide)


def longest_head(layout: Layout, width: int) -> int:
    """The most elements that a run has before its first aligned vector."""
    step = _start_step(layout, width)
    return width - step + -layout.first_element % step


def peel(reduced: Space, width: int, head: int) -> tuple[Space, Space]:
    """The aligned vectors that every run holds after at most `head` elements, and the elements that are left of it."""
    inner = reduced.inner
    body = (inner.size - head) // width
    edges = reduced.with_inner(Axis(inner.size - body * width, inner.strides))
    return reduced.with_inner(inner.every(width, body)), edges.with_operand([0] * (len(edges.axes) - 1) + [1])


def peeled_width(layout: Layout, limit: int) -> int:
    """The vector, up to `limit`, that reads an unaligned run in the fewest steps; 0 if peeling would not pay."""
    inner, aligned = layout.reduced.inner, aligned_width(layout, limit)
    is_padded = has_padded_runs(layout)
    if inner.strides[INPUT] != 1 or (aligned * layout.itemsize >= policy.CRAWLING_LOAD_BYTES and not is_padded):
        return 0

    def steps(width: int) -> int:
        body = (inner.size - longest_head(layout, width)) // width
        return body + policy.EDGE_STEPS * (inner.size - body * width)

    widths = [width for width in powers_of_two(2 * aligned, limit) if 2 * width <= inner.size]
    best = min(reversed(widths) if is_padded else widths, key=steps, default=0)  # padded runs share no sector
    return best if best and steps(best) < inner.size // aligned * policy.PEELED_STEPS_SHARE else 0


def _choose_sharing(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], reading: Reading) -> tuple[int, int]:
    """The lanes of a block, and the blocks, that share an output."""
    lanes = knobs.get("l") or _lanes(layout, spec, reading)
    batches = ceil_div(reading.vectors.size, lanes * reading.loads)
    can_widen = "l" not in knobs and _blocks_per_sm(layout) == BLOCKS_PER_SM
    splits = knobs.get("s", 1)
    if "s" not in knobs and lanes == THREADS:
        traffic = layout.kept.size * reading.vectors.size * fetched_bytes(layout, reading.vectors, reading.width)
        blocks = min(spec.sm_count // layout.kept.size, _most_splits(layout))
        if traffic <= policy.SHORT_LAUNCH_BYTES and blocks >= policy.LEAST_SHORT_SPLITS and "l" not in knobs:
            return _short_launch(layout, batches, blocks)
        if not (can_widen and batches <= policy.MAX_UNSPLIT_BATCHES):
            splits = _splits(layout, spec, reading, batches)
    if splits > 1:
        return max(lanes, WARP), splits
    if can_widen and lanes == THREADS:
        return _widen_block(layout, reading.vectors.size // reading.loads, spec), 1
    return lanes, 1


def _blocks_per_sm(layout: Layout) -> int:
    return blocks_for_state(2 * layout.accumulator_bytes)  # fusing holds two accumulators


def _has_counters(layout: Layout) -> bool:
    return 2 * layout.kept.size <= COUNTER_WORDS  # an output takes one for arrivals and one for a decision


def _most_splits(layout: Layout) -> int:
    return layout.scratch_limit // (layout.kept.size * layout.accumulator_bytes) if _has_counters(layout) else 1


def _lanes(layout: Layout, spec: DeviceSpec, reading: Reading) -> int:
    outputs, (width, loads, vectors, _) = layout.kept.size, reading
    # Fusing across lanes costs more the larger the accumulator, so each lane must first read more.
    batches = policy.LANE_BATCHES
    if not (layout.operation.stops_early and vectors.size >= batches * WARP * loads):
        size = layout.accumulator_bytes
        batches = (
            1 if size <= policy.SMALL_ACCUMULATOR_BYTES else 2 if size <= policy.MEDIUM_ACCUMULATOR_BYTES else batches
        )
    if layout.is_large and width * layout.itemsize == 1:
        batches = policy.LANE_BATCHES  # a batch of single bytes is little to read
    if layout.source and vectors.size >= 2 * batches * policy.SECTOR_LANES * loads:
        batches *= 2  # a map leaves fewer instructions to spare
    lanes = floor_power_of_two(vectors.size // (loads * batches))
    if any(_is_shared(layout, other) for other in layout.others):
        lanes = min(lanes, WARP)  # the outputs of one block find it in L1
    lanes = max(lanes, min(policy.SECTOR_LANES, floor_power_of_two(vectors.size // loads)))
    interleaves = len(vectors.axes) > 1 and 0 < layout.kept.inner.strides[INPUT] < vectors.axes[-2].strides[INPUT]
    if interleaves and vectors.inner.size * width * layout.itemsize < LINE_BYTES:
        lanes = min(lanes, ceil_power_of_two(vectors.inner.size))  # the next output's run is the next in memory
    idle_lanes = floor_power_of_two(filling_blocks(spec) * THREADS // outputs)
    return min(THREADS, max(lanes, min(idle_lanes, ceil_power_of_two(vectors.size // policy.LEAST_LOADS))))


def _splits(layout: Layout, spec: DeviceSpec, reading: Reading, batches: int) -> int:
    in_flight = reading.loads * fetched_bytes(layout, reading.vectors, reading.width)
    machine = Machine.of(spec, _blocks_per_sm(layout), in_flight)
    return machine.best_splits(layout.kept.size, batches, _most_splits(layout))


def _short_launch(layout: Layout, batches: int, blocks: int) -> tuple[int, int]:
    """Latency bounds it, so a lane reads one batch if it can. Arrivals queue at its end, so an SM has one block."""
    widest = _blocks_per_sm(layout)
    blocks = 1 if batches <= widest else blocks
    wider = min(ceil_power_of_two(ceil_div(batches, blocks)), widest)
    return THREADS * wider, min(blocks, ceil_div(batches, wider))


def _widen_block(layout: Layout, lane_batches: int, spec: DeviceSpec) -> int:
    """Unsplit rows take larger blocks when SMs would be short of threads, or a last wave would run long."""
    wanted = filling_blocks(spec) * THREADS // layout.kept.size
    if (
        lane_batches >= policy.LONG_ROW_BATCHES * THREADS
        and layout.accumulator_bytes <= policy.MEDIUM_ACCUMULATOR_BYTES
    ):
        wanted = max(wanted, 2 * THREADS)
    return clamp(min(floor_power_of_two(wanted), ceil_power_of_two(lane_batches)), THREADS, MAX_THREADS)


def _build(layout: Layout, reading: Reading, lanes: int, splits: int) -> Choice:
    kept, (width, loads, vectors, edges) = layout.kept, reading
    threads = lanes if splits > 1 else max(lanes, min(THREADS, max(WARP, ceil_power_of_two(kept.size) * lanes)))
    is_long = vectors.size >= policy.SHARED_DECISION_BATCHES * lanes * loads * splits
    shares = layout.operation.stops_early and is_long and lanes > 1 and _has_counters(layout)
    # Atomics queue at a cache line, so where there is room, each counter has its own.
    counter_step = clamp(COUNTER_WORDS // (2 * kept.size), 1, LINE_BYTES // 4) if splits > 1 else 1
    launch = reduction_launch(
        "parallel",
        layout,
        {"WIDTH": width, "LOADS": loads, "PEELS": edges is not None, "ASCENDING": positions_ascend(layout.reduced)}
        | {"SPLITS": splits > 1}
        | ({"MAX_THREADS": threads} if THREADS < threads == THREADS * _blocks_per_sm(layout) else {}),
        {
            "kept": kept,
            "reduced": vectors,
            "edges": edges or Space.of((), layout.operands + 1),
            "position_step": layout.reduced.inner.strides[POSITION],
            "log2_lanes": lanes.bit_length() - 1,
            "shares_decisions": shares,
            "counter_step": counter_step,
        },
        grid=(ceil_div(kept.size, threads // lanes), splits),
        threads=threads,
        per_sm=_blocks_per_sm(layout),
        vectors=Vectors(width, layout.reduced, kept, peeled=edges is not None),
    )
    reasons = [
        f"the inner axis is reduced: {lanes} lanes share each output",
        f"each lane has {loads} loads of {width * layout.itemsize} bytes in flight"
        + (", between scalar heads and tails, as runs are not aligned" if edges else ""),
    ]
    if splits > 1:
        reasons.append(f"too few outputs fill the device: {splits} blocks share each, and the last fuses their parts")
    scratch = kept.size * splits * layout.accumulator_bytes if splits > 1 else 0
    program = Program((launch,), scratch, 2 * kept.size * counter_step if splits > 1 or shares else 0)
    return Choice(Variant.of("parallel", v=width, u=loads, l=lanes, s=splits), program, tuple(reasons))
