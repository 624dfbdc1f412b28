"""Plans reductions by unsorted groups: as a scatter, or as segments after a sort."""

from collections.abc import Callable, Mapping

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import unsigned
from warpfold.families.indexing import planner as indexing_planner
from warpfold.families.indexing.problem import Problem as Scatter
from warpfold.families.indexing.radix import sort_by_cell
from warpfold.families.segments import policy, staged
from warpfold.families.segments.borrowed import FIRST_RESULT, X, faults_of, of_scatter, sort_layout, taking
from warpfold.families.segments.layout import OUTPUT, Layout, filling_blocks
from warpfold.families.segments.private import has_rows, lane_holds_row, lane_keeps_row
from warpfold.families.segments.ragged import plan_ragged
from warpfold.families.segments.scattering import as_scatter
from warpfold.family import Choice
from warpfold.policy import VECTOR_BYTES
from warpfold.program import Arena, InScratch, Launch, Program
from warpfold.space import Axis, ceil_div
from warpfold.variant import DoesNotFit, Variant
from warpfold.view import View


def fill_launch(layout: Layout, spec: DeviceSpec) -> Launch:
    cells = layout.columns.with_axes([Axis(layout.problem.sets, (0, layout.output_stride)), *layout.columns.axes])
    cells = cells.in_memory_order(OUTPUT)
    blocks = min(ceil_div(cells.size, policy.THREADS), 2 * filling_blocks(spec))
    return layout.launch("fill", {}, {"row": cells}, blocks=blocks)


def candidates(layout: Layout, spec: DeviceSpec) -> list[str]:
    """The traversals that are quicker than `sorted` if they fit, best first."""
    problem, columns = layout.problem, layout.columns.size
    scatter, is_small = as_scatter(problem), problem.x.size <= policy.PRIVATE_ROWS_UP_TO
    if scatter and not scatter.needs_order and problem.x.size <= policy.SCATTERED_UP_TO:
        return ["scattered"]
    if scatter and columns > 1 and not (has_rows(layout) or is_small) and _shares_indices(scatter, spec):
        return ["private"] * (columns <= policy.LANE_ROW and lane_keeps_row(layout, spec)) + ["scattered"]
    if columns * problem.x.dtype.itemsize >= policy.SCATTER_ROW_BYTES:
        return ["private"] if not has_rows(layout) or is_small else []
    scatter = None if scatter and scatter.needs_order else scatter
    deals = columns * problem.x.dtype.itemsize <= policy.DEALT_ROW_BYTES and lane_holds_row(layout)
    if scatter and columns > 1 and problem.items >= policy.DEALT_FROM_ITEMS and deals:
        # Global atomics are paid for by the value, and dealing by the row.
        scatter = scatter if indexing_planner.choose(scatter, spec).variant.traversal == "private" else None
    return ["scattered"] * bool(scatter) + ["private"] + ["dealt"] * deals


def _shares_indices(scatter: Scatter, spec: DeviceSpec) -> bool:
    return indexing_planner.choose(scatter, spec).variant.traversal == "stretches"


def plan_scattered(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    problem = layout.problem
    scatter = as_scatter(problem)
    if scatter is None:
        raise DoesNotFit("variant: no scatter gives this op's result")
    choice = indexing_planner.choose(scatter._replace(writes_callers_array=problem.writes_callers_array), spec)
    launches = of_scatter(choice.program.launches, problem)
    # Launches that leave the table alone have checked the groups by the time that it is filled.
    leaving_alone = choice.program.first_to_write
    before = launches[:leaving_alone] or layout.checks_before(spec)
    program = choice.program._replace(launches=(*before, fill_launch(layout, spec), *launches[leaving_alone:]))
    reasons = (f"it is a scatter into a filled result, by the strategy {choice.variant}", *choice.reasons)
    return Choice(Variant("scattered"), program, reasons, choice.deterministic)


def plan_sorted(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    choice = _after_sort(plan_ragged, layout, spec, knobs)
    return choice._replace(variant=Variant("sorted", choice.variant.knobs))


def plan_staged(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    return _after_sort(staged.plan_staged, layout, spec, knobs)


def _after_sort(plan: Callable[..., Choice], layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    problem, arena = layout.problem, Arena()
    scatter = sort_layout(layout, carries=False)
    sort = sort_by_cell(scatter, spec, scatter.cells(()), False, arena)

    word = scatter.index_bytes
    keys_at, column = 2 * word * sort.first_entry, View((problem.items,), (2 * word,), unsigned(word))
    offsets, rest = View.dense((problem.sets + 1,), unsigned(word)), range(FIRST_RESULT, faults_of(problem).stop)
    if sort.last_pass and sort.passes == 1:  # its buckets are the groups
        offsets_at, bounds = VECTOR_BYTES * sort.last_pass.starts_at, []
    else:
        offsets_at = arena.take(offsets.size * word, 1)
        fields = {
            "bounds_at": offsets_at // VECTOR_BYTES,
            "starts_at": sort.last_pass.starts_at if sort.last_pass else 0,
            "shift": sort.last_shift if sort.last_pass else 0,
        }
        blocks = ceil_div(offsets.size, policy.THREADS)
        bounds = [Layout(problem._replace(picks=column)).launch("bounds", {}, fields, blocks=blocks)]
    segments = problem._replace(offsets=offsets, picks=column)
    then = plan(Layout(segments), spec, knobs, arena, sorted_groups=True)
    launches = (
        *of_scatter(sort.launches, problem),
        *taking(bounds, (X, InScratch(keys_at), *rest)),
        *taking(then.program.launches, (X, InScratch(offsets_at), InScratch(keys_at + word), *rest)),
    )
    reason = f"{problem.items} groups are sorted in {sort.passes} radix passes, which makes them segments"
    return Choice(then.variant, Program(launches, arena.size), (reason, *then.reasons))
