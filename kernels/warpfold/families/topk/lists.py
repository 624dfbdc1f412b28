"""Plans the kernel for a small k, whose threads keep sorted lists in registers."""

from collections.abc import Mapping

from warpfold.architectures import DeviceSpec
from warpfold.families.topk import policy
from warpfold.families.topk.layout import VALUES, Layout
from warpfold.families.topk.stage import Stage, cut_into_pieces
from warpfold.policy import BYTES_IN_FLIGHT, THREADS, VECTOR_BYTES, filling_blocks
from warpfold.program import WARP, Arena
from warpfold.space import ceil_div, ceil_power_of_two, clamp, floor_power_of_two
from warpfold.variant import DoesNotFit, Variant


def fits(layout: Layout) -> bool:
    return layout.k <= min(policy.LONGEST_LIST, policy.LIST_BYTES // layout.key_bytes)


def plan_lists(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int], arena: Arena) -> Stage:
    if not fits(layout):
        raise DoesNotFit(f"variant: lists of {layout.k} keys do not fit in registers")
    size, rows = ceil_power_of_two(layout.k), layout.rows.size
    chunk = policy.CHUNK_VALUES if layout.neighbours == 1 else policy.COLUMN_CHUNK_VALUES
    widest = clamp(chunk, VECTOR_BYTES // layout.itemsize if layout.is_contiguous else 1, 32 // layout.itemsize)
    pays = layout.length >= policy.DELEGATE_SHARE * (layout.k + 1) * widest
    delegates = bool(knobs.get("d", pays))
    usual = widest if delegates else min(widest, VECTOR_BYTES // layout.itemsize, floor_power_of_two(layout.length))
    reading = layout.reading(knobs.get("v", usual))
    vector_bytes = reading.width * layout.itemsize

    across = min(ceil_power_of_two(layout.neighbours), WARP)
    filling = ceil_power_of_two(ceil_div(filling_blocks(spec) * THREADS // 2, rows))
    if across > 1:
        wanted = filling
    else:
        by_share = floor_power_of_two(layout.length * layout.itemsize // policy.LANE_BYTES)
        wanted = max(min(by_share, WARP), filling, policy.SECTOR_LANES if reading.vectors >= 8 else 1)
    lanes = knobs.get("l", min(wanted, THREADS // across, floor_power_of_two(reading.vectors)))
    per_block = THREADS // lanes
    across = min(across, per_block)

    per_piece = cut_into_pieces(layout, reading, filling_blocks(spec) * per_block, per_block, knobs.get("s"))
    pieces = ceil_div(reading.vectors, per_piece)
    in_flight = max(
        1, BYTES_IN_FLIGHT // (reading.width * (layout.itemsize if reading.packed else max(layout.itemsize, 2)))
    )
    most_loads = max(in_flight, 4) if delegates else min(in_flight, max(1, 16 // reading.width))
    loads = knobs.get("u", min(most_loads, 8, floor_power_of_two(ceil_div(per_piece, lanes))))
    second_loads = clamp(layout.k // lanes, 1, 2)
    is_even = not reading.ragged and pieces == 1 and reading.vectors % (lanes * loads) == 0
    if delegates:
        is_even = is_even and (second_loads == 1 or min(layout.k, reading.vectors) % (lanes * second_loads) == 0)

    to = arena.take(rows * pieces * layout.k, layout.key_bytes) if pieces > 1 else None
    pitch = THREADS + max(1, WARP // size)  # so that neighbouring results lie in different banks
    registers = size * layout.key_bytes + loads * vector_bytes
    launch = layout.launch(
        "lists",
        reading,
        {"K": size, "LOADS": loads, "SECOND_LOADS": second_loads, "DELEGATES": delegates, "EVEN": is_even},
        {
            "pieces": pieces,
            "per_piece": per_piece,
            "log2_lanes": lanes.bit_length() - 1,
            "log2_across": across.bit_length() - 1,
            "log2_per_block": per_block.bit_length() - 1,
            "pitch": pitch,
            "places_first": pieces > 1 or abs(layout.steps[VALUES]) <= abs(layout.rows.inner.strides[VALUES]),
        },
        to=to,
        blocks=ceil_div(rows * pieces, per_block),
        threads=THREADS,
        per_sm=4 if registers <= 96 else 3 if registers <= 128 else 2,
        shared_bytes=size * pitch * layout.key_bytes,
    )
    reasons = [f"{lanes} lanes a row each keep their best {size} in registers"]
    if delegates:
        reasons.append(
            f"each vector of {reading.width} counts as its best value, and the best {layout.k} are read again"
        )
    variant = Variant.of("lists", v=reading.width, u=loads, l=lanes, d=int(delegates), s=pieces)
    return Stage(launch, to, pieces, variant, reasons)
