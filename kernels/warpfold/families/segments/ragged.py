"""Plans the ragged traversal: chunks of the path, and the tiles that they go through."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.segments import policy
from warpfold.families.segments.layout import OUTPUT, Layout, filling_blocks, warps_for
from warpfold.families.segments.strips import FLAT, WHOLE_WORDS, Strips, strips_of, vector_width
from warpfold.family import Choice
from warpfold.policy import SECTOR_BYTES, VECTOR_BYTES, shared_room
from warpfold.program import WARP, Arena, Divisor, Field, Launch, Program
from warpfold.space import ceil_div, ceil_power_of_two, clamp, common_width, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Variant

_RECORD_WORDS = 4  # of a Cut, in path.cuh
_ROOM_PADDING = 64  # bytes between the members of a Room, in tile.cuh


class Tile(NamedTuple):
    rows: int
    pitch: int  # elements from row to row
    most_pitch: int  # of any problem that shares its kernel
    run: int  # rows that a lane loads at once
    batch: int  # rows that the instruction takes at once
    most_short: int  # the same, for a segment that one team takes whole
    window: int  # offsets
    room: int  # bytes of shared memory


def plan_ragged(
    layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], arena: Arena | None = None, sorted_groups: bool = False
) -> Choice:
    """With `sorted_groups`, a sort has made the offsets and any index, and has checked the groups."""
    problem, arena, strips = layout.problem, arena or Arena(), strips_of(layout, knobs)
    tile = _tile(layout, strips, spec, knobs)
    per_sm = warps_for(strips.width * layout.accumulator_bytes, policy.TILE_WARPS_BY_STATE)
    cost = _segment_cost(layout, strips)
    tiles = ceil_div(problem.items + problem.sets * cost, tile.rows)
    resident = filling_blocks(spec, per_sm, tile.room, WARP)
    chunks = (
        1 if tiles <= policy.LONE_CHUNK_TILES else clamp(resident // strips.count, 1, tiles * policy.CHUNKS_PER_TILE)
    )
    chunks = min(knobs.get("s", chunks), max(problem.items + problem.sets, 1))

    (first_byte, end_byte), itemsize = problem.x.span(), problem.x.dtype.itemsize
    is_cut, tasks = chunks > 1, chunks * strips.count
    fields: dict[str, Field] = {
        "lines": strips.lines,
        "row": strips.row,
        "strips": Divisor(strips.count),
        "strips_per_line": Divisor(strips.per_line),
        "chunks": Divisor(chunks),
        "segment_cost": cost,
        "pitch": tile.pitch,
        "lowest": first_byte // itemsize,
        "span": (end_byte - first_byte) // itemsize,
        "uncut_items": min(tile.rows - tile.run, problem.items // chunks // policy.UNCUT_SHARE + tile.batch),
        "first_stride": is_cut * WARP ** (max(problem.sets.bit_length() - 1, 0) // 5),
        "records_at": _take(arena, is_cut * chunks * _RECORD_WORDS * layout.index_bytes),
        "counts_at": _take(arena, is_cut * 2 * chunks * layout.index_bytes),
        "parts_at": _take(arena, is_cut * 2 * tasks * strips.columns * round_up(layout.accumulator_bytes, 4)),
        **({"checked_before": True} if sorted_groups else {}),
    }
    lanes = {
        "WIDTH": strips.width,
        "INTERLEAVED": strips.is_interleaved,
        "LOG2_DOWN": (WARP // strips.across).bit_length() - 1,
    }
    tiling = {
        **lanes,
        "ROWS": tile.rows,
        "PITCH": tile.pitch
        * (tile.pitch == tile.most_pitch and (strips.copying != WHOLE_WORDS or bool(problem.picks))),
        "MOST_PITCH": tile.most_pitch,
        "COPYING": strips.copying,
        "COPY": strips.copy,
        "RUN": tile.run,
        "FEW": policy.FEW,
        "EDGE": max(tile.batch // 2, tile.run, policy.FEW),
        "PACKED_SEGMENTS": layout.output_stride == strips.columns,
        "PASSING_ITEM_BYTES": _passing_itemsize(layout, strips),
        "MOST_PUT_OFF": policy.MOST_PUT_OFF,
        "BATCH": tile.batch,
        "MOST_SHORT": tile.most_short,
        "WINDOW": tile.window,
        "ROOM_BYTES": tile.room,
        "PACKED_RESULTS": _packs_results(layout, strips),
        **layout.listing(sorted_groups),
    }
    with_tiles = partial(layout.launch, blocks=tasks, threads=WARP, shared_bytes=tile.room, warps_per_sm=per_sm)
    launches = [with_tiles("ragged", tiling, fields)]
    if is_cut:
        launches.append(_finish(layout, strips, chunks, lanes, fields))
    if is_cut and problem.normalises:
        launches.append(with_tiles("spread", tiling, fields))
    columns = min(strips.columns, strips.row.size)
    reasons = (
        f"items and segments are cut into {chunks} equal chunks, and the columns into {strips.count} strips",
        f"a warp stages {tile.rows} rows of {columns} columns, and shares out their segments",
    )
    checks = () if sorted_groups else layout.checks_before(spec)
    variant = Variant.of("ragged", v=strips.width, x=strips.across, r=tile.rows, s=chunks)
    return Choice(variant, Program((*checks, *launches), arena.size), reasons)


def _tile(layout: Layout, strips: Strips, spec: DeviceSpec, knobs: Mapping[str, int]) -> Tile:
    problem, itemsize, teams = layout.problem, layout.problem.x.dtype.itemsize, WARP // strips.across
    is_listed, lane_bytes = bool(problem.picks or problem.weights), strips.width * itemsize
    run = (
        VECTOR_BYTES // common_width(VECTOR_BYTES, lane_bytes)
        if strips.across == 1 and not strips.is_interleaved
        else 1
    )
    batch = clamp(floor_power_of_two(policy.BATCH_BYTES // lane_bytes), policy.FEW, policy.MAX_BATCH)
    batch = min(batch, 2 * policy.FEW) if strips.is_interleaved else batch  # each element then takes a register
    batch = max(min(batch, policy.MAX_LISTED_ROWS // teams) if is_listed else batch, run)
    most_short = policy.LONE_SHORT if strips.columns == 1 and itemsize <= 4 else batch
    tile_bytes = policy.TILE_BYTES if strips.columns > 1 else policy.LONE_TILE_BYTES[itemsize >= 4]
    tile_bytes = min(tile_bytes, spec.shared_bytes // policy.LEAST_TILES)
    rows = knobs.get("r", tile_bytes // (strips.columns * itemsize))
    rows = min(rows, policy.MAX_LISTED_ROWS) if is_listed else rows
    rows = clamp(rows // (teams * batch), 1, policy.MAX_TILE_BATCHES) * teams * batch
    window = policy.NARROW_WINDOW if rows >= policy.NARROW_FROM_ROWS else policy.WINDOW
    pitch, most_pitch = _pitches(layout, strips)
    picked = layout.index_bytes + (strips.copying == WHOLE_WORDS)
    listed = picked * bool(problem.picks) + problem.operation.dtype.itemsize * bool(problem.weights)
    passing = WARP * strips.width * _passing_itemsize(layout, strips)
    spare = most_short * (most_pitch if strips.across == 1 else strips.width)
    values = (rows * most_pitch + spare) * itemsize + 2 * VECTOR_BYTES
    lists = rows * listed + (window + WARP) * layout.index_bytes + 2 * policy.MOST_PUT_OFF
    room = round_up(values + passing + lists, VECTOR_BYTES) + _ROOM_PADDING
    if room > shared_room(spec):
        raise DoesNotFit(f"variant: tiles of {rows} rows do not fit in shared memory")
    return Tile(rows, pitch, most_pitch, run, batch, most_short, window, room)


def _pitches(layout: Layout, strips: Strips) -> tuple[int, int]:
    per_vector = VECTOR_BYTES // layout.problem.x.dtype.itemsize
    if strips.copying == FLAT:
        return strips.row.size, strips.columns
    if strips.copying == WHOLE_WORDS and layout.problem.picks:
        pitch = round_up(strips.columns + per_vector - 1, per_vector)
        return pitch, pitch
    if strips.copying == WHOLE_WORDS:  # rows lie as far past a boundary as they do in x, and share no vector
        least = strips.columns + per_vector - 1
        return least + (layout.item_stride - least) % per_vector, least + per_vector - 1
    return strips.columns, strips.columns


def _finish(
    layout: Layout, strips: Strips, chunks: int, lanes: Mapping[str, int], fields: Mapping[str, Field]
) -> Launch:
    # The kernel tells a block from a warp by its size.
    threads = clamp(floor_power_of_two(policy.FINISH_BYTES // layout.set_bytes), 2 * WARP, policy.FINISH_THREADS)
    slots = ceil_power_of_two(strips.columns)
    slices = clamp(slots // WARP, 1, policy.FINISH_SLICES)
    return layout.launch(
        "finish",
        {**lanes, "SLOTS": slots // slices, "SLICES": slices, "FEW_CUTS": policy.FEW_CUTS},
        fields,
        blocks=ceil_div(chunks * WARP, threads) * strips.count * slices,
        threads=threads,
        shared_bytes=threads * layout.set_bytes,
        warps_per_sm=max(warps_for(layout.accumulator_bytes, policy.FINISH_WARPS_BY_STATE), threads // WARP),
    )


def _packs_results(layout: Layout, strips: Strips) -> bool:
    """Whether a lane can write its columns of every result as one vector."""
    return (
        strips.width > 1
        and not strips.is_interleaved
        and all(
            vector_width(
                strips.lines, strips.row, OUTPUT, result, layout.output_stride, ceil_power_of_two(strips.width)
            )
            == strips.width
            for result in layout.problem.results
        )
    )


def _passing_itemsize(layout: Layout, strips: Strips) -> int:
    """The largest item of the results, if they are to pass through shared memory; else 0."""
    largest = max(result.dtype.itemsize for result in layout.problem.results)
    is_dense = strips.columns >= strips.row.size == layout.output_stride and strips.row.strides_of(OUTPUT) == [1]
    if strips.is_interleaved:
        is_whole = strips.across * largest >= 2 * SECTOR_BYTES
    else:
        is_whole = strips.width == 1 or (_packs_results(layout, strips) and largest * strips.width <= VECTOR_BYTES)
    return largest * (is_dense and not is_whole and not layout.problem.normalises)


def _take(arena: Arena, size: int) -> int:
    return arena.take(ceil_div(size, 16), 16)


def _segment_cost(layout: Layout, strips: Strips) -> int:
    """As near the policy's as keeps the path's length within an Offset."""
    fitting = ((1 << 8 * layout.index_bytes - 2) - layout.problem.items) // max(layout.problem.sets, 1)
    wanted = policy.SEGMENT_COST + int(policy.SEGMENT_COST_PER_TEAM * WARP / strips.across)
    return clamp(fitting, policy.SEGMENT_COST, wanted)
