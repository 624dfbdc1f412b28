"""Plans the stable radix sort of updates by cell, which scatters and groups share."""

from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.layout import INDICES, TABLE, Cells, Layout
from warpfold.policy import THREADS, filling_blocks
from warpfold.program import Arena, Field, Launch
from warpfold.space import ceil_div, round_up

SORT_TILE = THREADS * policy.LOADS


class Sort(NamedTuple):
    launches: list[Launch]
    entry_count: int
    first_entry: int  # where they end up in scratch, counted in entries
    passes: int


def sort_by_cell(layout: Layout, spec: DeviceSpec, cells: Cells, carries: bool, arena: Arena) -> Sort:
    """A stable sort of the updates. An entry is a cell, then the value if it `carries`, and else the value's offset."""
    items = layout.space([*cells.lines, *layout.updates], ignoring=[TABLE], order_by=INDICES)
    buffers = [arena.take(items.size, 2 * layout.index_bytes) for _ in range(2)]
    bits = max(cells.space.size.bit_length(), 1)
    passes = ceil_div(bits, policy.MAX_DIGIT_BITS)
    digit_bits = ceil_div(bits, passes)
    per_block = round_up(ceil_div(items.size, filling_blocks(spec)), SORT_TILE)
    blocks = ceil_div(items.size, per_block)
    counts = arena.take((blocks + 1) << digit_bits, layout.index_bytes)

    launches = []
    for number in range(passes):
        fields: dict[str, Field] = {
            "from": buffers[number % 2],
            "to": buffers[1 - number % 2],
            "counts": counts,
            "count": items.size,
            "blocks": blocks,
            "per_block": per_block,
            "shift": number * digit_bits,
            "digits": 1 << digit_bits,
        }
        constants = {"LOADS": policy.LOADS}
        is_first, has_many_tiles = number == 0, items.size > SORT_TILE
        if is_first or has_many_tiles:
            making = {"FIRST_PASS": is_first, "CARRIES_VALUES": carries and is_first}
            keys: dict[str, Field] = {"items": items, "dropped": cells.space.size, "slot_cell_step": cells.slot_step}
            uses_values = making["CARRIES_VALUES"]
            launches.append(
                layout.launch("sort_count", constants | making, fields | keys, blocks=blocks, uses_values=uses_values)
            )
        if has_many_tiles:
            launches.append(layout.launch("sort_scan", constants, fields, blocks=1 << digit_bits, uses_values=False))
        launches.append(layout.launch("sort_place", constants, fields, blocks=blocks, uses_values=False))
    return Sort(launches, items.size, buffers[passes % 2], passes)
