"""Plans reductions by unsorted groups: in shared memory, as a scatter, or as segments after a sort."""

from collections.abc import Iterable, Mapping, Sequence

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import UINT8, unsigned
from warpfold.families.indexing import layout as indexing_layout
from warpfold.families.indexing import planner as indexing_planner
from warpfold.families.indexing.radix import sort_by_cell
from warpfold.families.segments import policy
from warpfold.families.segments.layout import Layout, filling_blocks, warps_for
from warpfold.families.segments.ragged import plan_ragged
from warpfold.families.segments.scattering import as_scatter, scatter_of
from warpfold.family import Choice
from warpfold.policy import shared_room
from warpfold.program import WARP, Arena, InScratch, Launch, Program
from warpfold.space import Axis, ceil_div, ceil_power_of_two, clamp, floor_power_of_two
from warpfold.variant import DoesNotFit, Variant
from warpfold.view import View

X, GROUPS, FIRST_RESULT = range(3)  # a call's pointers, which those of its faults follow


def plan_private(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    problem, columns, warps = layout.problem, layout.columns.size, policy.THREADS // WARP
    cells = problem.sets * columns
    if columns > WARP or warps * cells * layout.set_bytes > shared_room(spec):
        raise DoesNotFit(f"variant: {problem.sets} groups of {columns} columns do not fit in shared memory")
    across = ceil_power_of_two(columns)
    copies = floor_power_of_two(knobs.get("c", policy.PRIVATE_WARP_BYTES // (cells * layout.set_bytes)))
    copies = min(copies, WARP // across)
    shared_bytes = warps * cells * copies * layout.set_bytes
    if shared_bytes > shared_room(spec):
        raise DoesNotFit(f"variant: {copies} copies of the groups do not fit in shared memory")
    per_sm = warps_for(layout.accumulator_bytes)
    resident = filling_blocks(spec, per_sm, shared_bytes)
    per_warp = max(WARP * policy.PRIVATE_LOADS, policy.ITEMS_PER_PRIVATE_CELL * cells)
    blocks = knobs.get("s", clamp(problem.items * across // (warps * per_warp), 1, resident))
    takes_turns = copies * across < WARP
    accumulate = layout.launch(
        "private",
        {
            "LOADS": policy.PRIVATE_LOADS,
            "TAKES_TURNS": takes_turns,
            "KEY_BITS": takes_turns * (cells * copies - 1).bit_length(),
        },
        {
            "log2_across": across.bit_length() - 1,
            "log2_copies": copies.bit_length() - 1,
        },
        blocks=blocks,
        shared_bytes=shared_bytes,
        warps_per_sm=per_sm,
    )
    finish = layout.launch(
        "private_finish", {}, {"blocks": blocks}, blocks=ceil_div(cells * WARP, policy.THREADS), warps_per_sm=per_sm
    )
    reason = f"each warp keeps {copies} copies of all {cells} sets in shared memory, so nothing is sorted"
    program = Program((accumulate, finish), blocks * cells * layout.set_bytes)
    return Choice(Variant.of("private", c=copies, s=blocks), program, (reason,))


def fill_launch(layout: Layout, spec: DeviceSpec) -> Launch:
    cells = layout.columns.with_axes([Axis(layout.problem.sets, (0, layout.output_stride)), *layout.columns.axes])
    blocks = min(ceil_div(cells.size, policy.THREADS), 2 * filling_blocks(spec))
    return layout.launch("fill", {}, {"row": cells}, blocks=blocks)


def plan_scattered(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    problem = layout.problem
    scatter = as_scatter(problem, in_order=False)
    if scatter is None:
        raise DoesNotFit("variant: no scatter gives this op's result, with the same bits on every run")
    choice = indexing_planner.choose(scatter, spec)
    launches = _taking(choice.program.launches, (FIRST_RESULT, GROUPS, X, *_faults(layout)))
    program = choice.program._replace(launches=(*layout.checks_before(spec), fill_launch(layout, spec), *launches))
    reasons = (f"it is a scatter into a filled result, by the strategy {choice.variant}", *choice.reasons)
    return Choice(Variant("scattered"), program, reasons, choice.deterministic)


def plan_sorted(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    problem, arena = layout.problem, Arena()
    x, axis, itemsize = problem.x, problem.axis, problem.x.dtype.itemsize
    # A lone value travels with its group, which spares a random read after the sort. Else its position does.
    carries = layout.columns.size == 1 and itemsize <= 4 and not problem.operation.needs_coordinates
    raw = unsigned(itemsize) if carries else UINT8
    payloads = (
        View((problem.items,), (x.strides[axis],), raw, x.offset) if carries else View.dense((problem.items,), raw)
    )
    scatter = indexing_layout.Layout(scatter_of(problem, View.dense((problem.sets,), raw), payloads, 0))
    sort = sort_by_cell(scatter, spec, scatter.cells(()), carries, arena)

    word = scatter.index_bytes
    keys_at, column = 2 * word * sort.first_entry, View((problem.items,), (2 * word,), unsigned(word))
    offsets, offsets_at = View.dense((problem.sets + 1,), unsigned(word)), arena.take((problem.sets + 1) * word, 1)
    rest = (*range(FIRST_RESULT, FIRST_RESULT + len(problem.results)), *_faults(layout))
    bounds = Layout(problem._replace(picks=column)).launch(
        "bounds",
        {},
        {"first_stride": floor_power_of_two(problem.items), "bounds_at": offsets_at // 16},
        blocks=ceil_div(offsets.size, policy.THREADS),
    )
    sources: tuple[int | InScratch, ...]
    if carries:
        carried = View(x.shape, (2 * word,) * len(x.shape), x.dtype, word)
        segments = problem._replace(x=carried, offsets=offsets, picks=None)
        sources = (InScratch(keys_at + word), InScratch(offsets_at))
    else:
        segments = problem._replace(offsets=offsets, picks=column)
        sources = (X, InScratch(offsets_at), InScratch(keys_at + word))
    ragged = plan_ragged(Layout(segments), spec, knobs, arena, sorted_groups=True)
    launches = (
        *_taking(sort.launches, (FIRST_RESULT, GROUPS, X, *_faults(layout))),
        *_taking([bounds], (X, InScratch(keys_at), *rest)),
        *_taking(ragged.program.launches, (*sources, *rest)),
    )
    reason = f"{problem.items} groups are sorted in {sort.passes} radix passes, which makes them segments"
    return Choice(Variant("sorted", ragged.variant.knobs), Program(launches, arena.size), (reason, *ragged.reasons))


def _faults(layout: Layout) -> range:
    first = FIRST_RESULT + len(layout.problem.results)
    return range(first, first + 3)


def _taking(launches: Iterable[Launch], pointers: Sequence[int | InScratch]) -> list[Launch]:
    """Launches that were planned for a call with other arguments, given `pointers` in their place."""
    return [
        launch._replace(
            pointers=tuple(
                pointers[one] if isinstance(one, int) else one for one in launch.pointers or range(len(pointers))
            )
        )
        for launch in launches
    ]
