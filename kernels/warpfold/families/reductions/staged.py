"""Plans the staged traversal: tiles of short rows or small slabs, reduced from shared memory."""

from collections.abc import Mapping
from itertools import accumulate, product
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.reductions import policy
from warpfold.families.reductions.columns import SHIFTED, is_dear_to_fuse
from warpfold.families.reductions.launch import Vectors, reduction_launch
from warpfold.families.reductions.layout import INPUT, OUTPUT, POSITION, Layout, positions_ascend
from warpfold.families.reductions.parallel import (
    Reading,
    aligned_width,
    has_padded_runs,
    longest_head,
    peel,
    peeled_width,
)
from warpfold.family import Choice
from warpfold.policy import (
    BANK_BYTES,
    LINE_BYTES,
    SECTOR_BYTES,
    THREADS,
    VECTOR_BYTES,
    bank_passes,
    blocks_for_state,
    filling_blocks,
)
from warpfold.program import WARP, Offsets, Program
from warpfold.space import Axis, Space, ceil_div, ceil_power_of_two, clamp, common_width, round_up
from warpfold.variant import DoesNotFit, Variant


class Slabs(NamedTuple):
    """A kept axis cuts the input into slabs, each of which holds whole outputs, or one layer of them."""

    outer: Space
    axis: Axis
    inner: Space  # the kept axes within a slab
    reduced: Space  # the reduced ones
    layers: Space  # the reduced axes outside a slab
    span: int  # elements from a slab's first to its last

    @property
    def pitch(self) -> int:
        return self.axis.strides[INPUT]

    @property
    def is_dense(self) -> bool:
        return self.pitch < 2 * self.inner.size * self.reduced.size


class Copied(NamedTuple):
    """How one input's slabs lie; all zero if it is not staged."""

    pitch: int = 0
    span: int = 0
    itemsize: int = 0

    def tile_bytes(self, slabs: int) -> int:
        return ((slabs - 1) * self.pitch + self.span) * self.itemsize + VECTOR_BYTES * bool(self.span)


def _copied(layout: Layout, slabs: Slabs) -> list[Copied]:
    """Another input is staged too if it runs forwards through the tile, and is no more spread out than the leader."""
    copies = [Copied(slabs.pitch, slabs.span, layout.itemsize)]
    for k, itemsize, _ in layout.others:
        own = Copied(slabs.axis.strides[k], 1 + slabs.inner.reach(k) + slabs.reduced.reach(k), itemsize)
        is_forward = min([*slabs.inner.strides_of(k), *slabs.reduced.strides_of(k)], default=0) >= 0
        room = policy.MAX_TILE_BYTES - sum(one.tile_bytes(1) for one in (*copies, own))
        fits = is_forward and 0 < own.pitch <= slabs.pitch and own.span <= slabs.span and room >= 0
        copies.append(own if fits else Copied())
    return copies


def slabs_of(layout: Layout, layered: bool = False) -> Slabs | None:
    """Slabs hold all reduced axes, or if `layered`, those that no kept axis parts from the innermost."""
    pitch = min((at for at in layout.kept.strides_of(INPUT) if at > layout.reduced.inner.strides[INPUT]), default=0)
    outside = sum(not 0 < stride < pitch for stride in layout.reduced.strides_of(INPUT))
    layers, reduced = (
        Space.of(axes, layout.operands)
        for axes in (layout.reduced.axes[: outside * layered], layout.reduced.axes[outside * layered :])
    )
    top = max(reduced.strides_of(INPUT), default=0)
    cut = sum(not 0 < stride <= top for stride in layout.kept.strides_of(INPUT))
    if cut == 0 or layout.reduced.size == 0 or (layered and not reduced.axes):
        return None
    axes = layout.kept.axes
    # A short axis would make tiny tiles, so it goes into the slabs of the next.
    while cut > 1 and top and layout.is_large and _continues_short_axis(layout, *axes[cut - 2 : cut]):
        cut -= 1
    inner = Space.of(axes[cut:], layout.operands)
    span = 1 + inner.reach(INPUT) + reduced.reach(INPUT)
    slabs = Slabs(layout.kept.with_axes(axes[: cut - 1]), axes[cut - 1], inner, reduced, layers, span)
    return slabs if slabs.pitch and max(span, slabs.pitch) * layout.itemsize <= policy.MAX_SLAB_BYTES else None


def _continues_short_axis(layout: Layout, outer: Axis, inner: Axis) -> bool:
    span = inner.size * inner.strides[INPUT]
    return span * layout.itemsize < policy.LEAST_TILE_BYTES and outer.strides[INPUT] == span


def plan_staged(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    slabs = slabs_of(layout) or slabs_of(layout, layered=True)
    if slabs is None:
        raise DoesNotFit(f"variant: staged needs a kept outer axis with slabs of at most {policy.MAX_SLAB_BYTES} bytes")
    if _shifts(layout, slabs, knobs):
        runs = slabs.reduced.with_inner()
        lanes = min(knobs.get("l") or _lanes(layout, slabs, runs, 1), ceil_power_of_two(runs.size))
        reading = Reading(BANK_BYTES // layout.itemsize, policy.BATCH_VALUES, runs, None)
        return _build(layout, slabs, reading, lanes, _choose_slabs_per_tile(layout, spec, knobs, slabs, lanes), True)
    limit = min(VECTOR_BYTES // layout.itemsize, knobs.get("v", VECTOR_BYTES))
    peeled = peeled_width(layout, limit) if slabs.reduced.size > policy.MAX_STAGED_EXACT_LOADS else 0
    width = peeled or aligned_width(layout, limit)
    head = longest_head(layout, width)
    vectors, edges = peel(slabs.reduced, width, head) if peeled else (slabs.reduced.in_vectors(width), None)
    lanes = knobs.get("l") or _lanes(layout, slabs, vectors, width, edges)
    per_tile = _choose_slabs_per_tile(layout, spec, knobs, slabs, lanes)
    return _build(layout, slabs, Reading(width, max(policy.BATCH_VALUES // width, 2), vectors, edges), lanes, per_tile)


def _shifts(layout: Layout, slabs: Slabs, knobs: Mapping[str, int]) -> bool:
    """Whether a lane takes short unaligned runs whole, in words that it shifts. Much of them would be peeled."""
    run, itemsize = slabs.reduced.inner, layout.itemsize
    if run.strides[INPUT] != 1 or itemsize >= BANK_BYTES or layout.others:
        return False
    if knobs:
        return knobs.get("a") == SHIFTED
    is_unaligned = aligned_width(layout, VECTOR_BYTES) * itemsize < BANK_BYTES
    is_short = 2 < run.size * itemsize <= policy.MAX_SHIFTED_RUN_BYTES
    starts = slabs.inner.with_axes((slabs.axis, *slabs.inner.axes)).first_offsets(INPUT, WARP)
    passes = bank_passes(starts, itemsize) if len(slabs.reduced.axes) == 1 else 1
    # Where sets meet in the banks, a word takes as many passes as an item would.
    few = policy.MAX_PASSES_PER_LINE // 2
    saves_passes = few <= passes <= 2 * few and 2 * BANK_BYTES < run.size <= SECTOR_BYTES // itemsize
    is_worth = saves_passes or (slabs.reduced.size > policy.MAX_STAGED_EXACT_LOADS and passes <= few)
    return is_unaligned and is_short and is_worth and layout.input_bytes >= policy.MIN_REALIGNED_BYTES


def _lanes(layout: Layout, slabs: Slabs, vectors: Space, width: int, edges: Space | None = None) -> int:
    """Enough to share a long set, and then more while neighbouring sets would queue at the same banks."""
    lane_bytes = policy.LARGE_LANE_BYTES if layout.is_large else policy.LANE_BYTES
    lane_bytes = policy.HEAVY_LANE_BYTES if is_dear_to_fuse(layout) else lane_bytes
    most = min(WARP, ceil_power_of_two(vectors.size // 2))
    lanes = min(most, ceil_power_of_two(ceil_div(slabs.pitch * layout.itemsize, slabs.inner.size * lane_bytes)))
    sets = slabs.inner.with_axes((slabs.axis, *slabs.inner.axes))
    counts_edges = has_padded_runs(layout) and slabs.reduced.size > WARP  # a shorter set would not repay more lanes

    def passes(lanes: int, loads: Space, width: int) -> int:
        starts = product(sets.first_offsets(INPUT, WARP // lanes), loads.first_offsets(INPUT, lanes))
        return bank_passes(map(sum, starts), layout.itemsize, width) * loads.size

    def passes_per_line(lanes: int) -> float:
        of_edges = passes(lanes, edges, 1) if edges and counts_edges else 0
        per_item = (passes(lanes, vectors, width) + of_edges) * slabs.inner.size / slabs.pitch
        return per_item * LINE_BYTES / (WARP * layout.itemsize)

    while lanes < most and policy.MAX_PASSES_PER_LINE < passes_per_line(lanes) > passes_per_line(2 * lanes):
        lanes *= 2
    return lanes


def _choose_slabs_per_tile(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], slabs: Slabs, lanes: int) -> int:
    """Whole passes of the block over the tile's outputs, and enough tiles to occupy every SM."""
    copies, groups = _copied(layout, slabs), THREADS // lanes
    slab_bytes = sum(one.pitch * one.itemsize for one in copies)
    per_pass = max(1, groups // slabs.inner.size)
    passes = min(policy.TILE_BYTES // (per_pass * slab_bytes), layout.kept.size // (groups * filling_blocks(spec)))
    fits = 1 + (policy.MAX_TILE_BYTES - sum(one.span * one.itemsize for one in copies)) // slab_bytes
    wanted = knobs.get("r", per_pass * (1 if slabs.layers.axes else max(passes, 1)))
    per_tile = clamp(wanted, 1, min(fits, slabs.axis.size))
    tiles = ceil_div(slabs.axis.size, per_tile)
    # A last sliver takes as long as a full tile.
    return ceil_div(slabs.axis.size, tiles) if tiles <= policy.EVEN_BLOCKS_UP_TO and "r" not in knobs else per_tile


def _together(layout: Layout, slabs: Slabs, per_tile: int) -> int:
    """How many rows a thread takes as one vector. They must be dense, as must their results, and start aligned."""
    run = slabs.reduced.only(INPUT).merged()
    is_dense = run.axes == (Axis(slabs.pitch, (1,)),) and not slabs.inner.axes and slabs.axis.strides[OUTPUT] == 1
    if layout.source or layout.itemsize >= BANK_BYTES or not is_dense or slabs.layers.axes:
        return 1
    most = min(BANK_BYTES, VECTOR_BYTES // layout.output_itemsize)
    rows = common_width(most, per_tile, slabs.axis.size, layout.first_element, *slabs.outer.strides_of(INPUT))
    return rows if rows * layout.itemsize >= BANK_BYTES and slabs.pitch % 2 else 1


def _build(layout: Layout, slabs: Slabs, reading: Reading, lanes: int, per_tile: int, shifts: bool = False) -> Choice:
    itemsize, outputs_per_slab, layered = layout.itemsize, slabs.inner.size, bool(slabs.layers.axes)
    width, loads, vectors, edges = reading
    per_lane = ceil_div(vectors.size, lanes)
    most_loads = policy.MAX_STAGED_EXACT_LOADS * (2 if layout.is_large and itemsize == 1 else 1)
    is_short = per_lane <= most_loads and per_lane * width <= 2 * policy.BATCH_VALUES
    exact = is_short and vectors.size % lanes == 0 and not edges and not shifts
    run = slabs.reduced.inner.size
    origin = (0, layout.reduced.origin[POSITION], *[0] * len(layout.others))
    together = _together(layout, slabs, per_tile) if exact and width == lanes == 1 else 1
    threads = min(THREADS, round_up(per_tile * outputs_per_slab * lanes, WARP))
    tile_axis = slabs.axis.every(per_tile, ceil_div(slabs.axis.size, per_tile))
    tiles = slabs.outer.with_axes((*slabs.outer.axes, tile_axis)).with_operand([0] * len(slabs.outer.axes) + [per_tile])
    # The tile starts at the lowest address, so the reduced axes' own origin moves to it.
    moved = tuple(0 if k == POSITION else at for k, at in enumerate(layout.reduced.origin))
    tiles = tiles.moved(Axis(1, (*moved, 0)), 1)
    copies = _copied(layout, slabs)
    starts = (0, *accumulate(round_up(one.tile_bytes(per_tile), VECTOR_BYTES) for one in copies[:-1]))
    launch = reduction_launch(
        "staged",
        layout,
        {
            "WIDTH": width,
            "LOADS": loads if shifts else per_lane if exact else min(loads, ceil_power_of_two(per_lane)),
            "LOG2_LANES": lanes.bit_length() - 1 if exact else 0,
            "PEELS": edges is not None,
            "SHIFTS": shifts,
            "ONE_RUN": shifts and vectors.size == 1,
            "HEAD": (run - 1) % loads + 1 if shifts else 0,
            "EXACT": exact,
            "TOGETHER": together,
            "LAYERED": layered,
            "STAGED": sum(bool(one.span) << k for k, one in enumerate(copies)),
            "ASCENDING": positions_ascend(layout.reduced),
        },
        {
            "tiles": tiles,
            "kept": slabs.inner.with_axes((slabs.axis, *slabs.inner.axes)),
            "reduced": vectors._replace(origin=origin),
            "edges": Space(edges.axes if edges else (), (*origin, 0)),
            "run": run,
            "layers": slabs.layers,
            "slabs": slabs.axis.size,
            "slabs_per_tile": per_tile,
            "slab_pitches": Offsets(tuple(one.pitch for one in copies)),
            "slab_spans": Offsets(tuple(one.span for one in copies)),
            "passes": ceil_div(per_tile * outputs_per_slab * lanes, threads),
            "outputs_per_slab": outputs_per_slab,
            "position_step": layout.reduced.inner.strides[POSITION],
            "log2_lanes": lanes.bit_length() - 1,
            "tile_offsets": Offsets(starts),
        },
        grid=(tiles.size, 1),
        threads=threads,
        # Fusing holds two accumulators, and a batch of wide values takes as much room again.
        per_sm=blocks_for_state(layout.accumulator_bytes * (1 if exact and not layered and itemsize <= 2 else 2)),
        shared_bytes=starts[-1] + copies[-1].tile_bytes(per_tile) + 2 * BANK_BYTES * shifts,
        vectors=Vectors(width, layout.reduced, layout.kept, peeled=edges is not None),
    )
    reasons = (
        f"slabs of {slabs.pitch * itemsize} bytes would need narrow loads or idle lanes if read in place",
        f"a block copies {per_tile} of them to shared memory in 16-byte pieces, and reduces there in groups of {lanes}",
    )
    variant = Variant.of("staged", v=width, l=lanes, r=per_tile, **({"a": SHIFTED} if shifts else {}))
    return Choice(variant, Program((launch,)), reasons)
