"""Plans a large k: a filter leaves a few more than k keys of each row in scratch, and a merge sort orders them."""

from collections.abc import Iterator

from warpfold.architectures import DeviceSpec
from warpfold.families.topk import policy
from warpfold.families.topk.layout import Keys, Layout, Reading
from warpfold.families.topk.selection import Teams, merge_pieces, plan_select, select_launch, tallies_bytes
from warpfold.families.topk.stage import counter_words
from warpfold.family import Choice
from warpfold.policy import BLOCKS_PER_SM, MAX_THREADS, THREADS, VECTOR_BYTES
from warpfold.program import Arena, Divisor, Field, Launch, Program
from warpfold.space import ceil_div
from warpfold.variant import Variant


def plan_sort(layout: Layout, spec: DeviceSpec) -> Choice:
    arena, room = Arena(), policy.ROOM_SHARE * max(layout.k, policy.SAMPLE_K)
    launches: list[Launch] = []
    reasons, kept = [], None
    if layout.length > room:
        counts = arena.take(layout.rows.size, layout.index_bytes)
        kept = Keys(arena.take(layout.rows.size * room, layout.key_bytes), room, counts)
        launches += _filter(layout._replace(counts=counts), spec, kept, arena)
        reasons.append(f"a sample suggests a floor, and up to {room:,} keys that reach it go to scratch")
    sort = list(_merge_sort(layout, kept, arena))
    reasons.append(f"blocks sort runs of {policy.RUN:,} keys, which merge in {len(sort) - 1} passes")
    return Choice(Variant("sort"), Program((*launches, *sort), arena.size, counter_words(launches)), tuple(reasons))


def _filter(layout: Layout, spec: DeviceSpec, kept: Keys, arena: Arena) -> Iterator[Launch]:
    rows, expected = layout.rows.size, policy.EXPECTED_SHARE * layout.k
    stretch = max(1, int(expected / policy.SAMPLE_K))
    sample_k = min(round(expected / stretch), layout.length // stretch)
    sample = layout._replace(length=layout.length // stretch, k=sample_k, stretch=stretch)
    first = plan_select(sample, spec, {}, arena)
    merges = list(merge_pieces(sample, spec, Keys(first.to or 0, first.pieces * sample_k), arena))
    yield first.launch
    yield from (launch for launch, _ in merges)

    reading = layout.reading(VECTOR_BYTES // layout.itemsize if layout.is_contiguous else 1)
    loads = min(32 // reading.width, 4 if reading.packed else 16)
    fields: dict[str, Field] = {
        "from": (merges[-1][1] if merges else first.to) or 0,
        "sample_k": sample_k,
        "stretch": stretch,
        "room": kept.length,
        "per_piece": loads * THREADS,
    }
    blocks = rows * ceil_div(reading.vectors, loads * THREADS)
    yield layout.launch(
        "filter", reading, {"LOADS": loads}, fields, to=kept.start, blocks=blocks, threads=THREADS, per_sm=6
    )
    yield layout.launch(
        "repair",
        reading,
        {},
        {"room": kept.length, "log2_lanes": MAX_THREADS.bit_length() - 1},
        to=kept.start,
        blocks=rows,
        threads=MAX_THREADS,
        per_sm=BLOCKS_PER_SM,
        shared_bytes=tallies_bytes(layout, MAX_THREADS),
    )


def _merge_sort(layout: Layout, kept: Keys | None, arena: Arena) -> Iterator[Launch]:
    """Of the kept keys, or else of the whole row."""
    rows, length = layout.rows.size, kept.length if kept else layout.length
    # Each pass's runs: how many a row has, and the keys that are kept of each.
    passes = [(ceil_div(length, policy.RUN), min(policy.RUN, layout.k))]
    while passes[-1][0] > 1:
        runs, run_length = passes[-1]
        passes.append((ceil_div(runs, 2), min(2 * run_length, layout.k)))
    sizes = [runs * run_length for runs, run_length in passes[:-1]]
    buffers = [arena.take(rows * max(sizes[parity::2], default=0), layout.key_bytes) for parity in range(2)]
    targets = [*(buffers[number % 2] for number in range(len(sizes))), None]

    runs, run_length = passes[0]
    source = kept or Reading(1, length)
    teams = Teams(THREADS, 1, policy.RUN, runs, policy.RUN)
    yield select_launch(layout._replace(k=run_length), source, teams, targets[0])
    for number, (merged_runs, merged_length) in enumerate(passes[1:]):
        runs, run_length = passes[number]
        tiles = ceil_div(merged_length, policy.RUN)
        fields: dict[str, Field] = {
            "from": buffers[number % 2],
            "length": length,
            "is_counted": kept is not None,
            "counts": kept.counts or 0 if kept else 0,
            "runs": runs,
            "run_length": run_length,
            "per_piece": policy.RUN << number,
            "pieces": merged_runs,
            "k": merged_length,
            "tiles": Divisor(tiles),
        }
        yield layout.launch(
            "merge",
            None,
            {"TILE": policy.RUN},
            fields,
            to=targets[number + 1],
            blocks=rows * merged_runs * tiles,
            threads=THREADS,
            per_sm=6,
            shared_bytes=2 * policy.RUN * layout.key_bytes,
        )
