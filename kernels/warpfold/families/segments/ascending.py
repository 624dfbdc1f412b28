"""Plans the shortcut for sorted groups, which a survey makes segments."""

from collections.abc import Callable

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import unsigned
from warpfold.families.indexing import survey
from warpfold.families.segments import policy
from warpfold.families.segments.borrowed import FIRST_RESULT, X, faults_of, of_scatter, sort_layout, taking
from warpfold.families.segments.layout import Layout
from warpfold.family import Choice
from warpfold.policy import BLOCKS_PER_SM, LINE_BYTES, VECTOR_BYTES
from warpfold.program import Arena, InScratch
from warpfold.space import ceil_div
from warpfold.variant import Variant
from warpfold.view import View

TRAVERSALS = ("private", "dealt", "sorted")


def with_shortcut(
    choice: Choice,
    layout: Layout,
    spec: DeviceSpec,
    pinned: Variant | None,
    by_offsets: Callable[[Layout, Arena], Choice],
) -> Choice:
    problem, pointers = layout.problem, faults_of(layout.problem).stop

    def way(blocks: int | None) -> survey.Way:
        plan = survey.Survey(sort_layout(layout, carries=False), spec, 2 if layout.wide else BLOCKS_PER_SM, blocks)
        offsets = View.dense((problem.sets + 1,), unsigned(layout.index_bytes))
        offsets_at = plan.take(offsets.distinct_bytes)
        then = by_offsets(Layout(problem._replace(offsets=offsets, picks=None)), plan.arena).program
        segments = taking(then.launches, (X, InScratch(offsets_at * VECTOR_BYTES), *range(FIRST_RESULT, pointers)))
        share = max(plan.chunk, ceil_div(problem.sets, plan.blocks * survey.WARPS))
        fields = {"offsets_at": offsets_at, "most_groups": min(policy.GROUPS_PER_SHARE * share, problem.sets)}
        first = plan.launch("survey_offsets", {"LONGEST_STEP": policy.LONGEST_STEP}, fields)
        return survey.Way(of_scatter([first], problem), segments, plan.arena.size, plan.blocks)

    pays = _pays(choice.variant.traversal, layout)
    reason = "a survey comes first, and if the groups are sorted, they are taken as segments"
    return survey.with_shortcuts(choice, pinned, pointers, survey.Shortcut("a", pays, way, reason))


def _pays(traversal: str, layout: Layout) -> bool:
    """Rows of a cache line are read as fast in any order, and take much longer than sorting their ids."""
    problem, (_, row) = layout.problem, layout.lines_and_row
    values = problem.x.size + (traversal != "private") * policy.SORTED_ID_AS_VALUES * problem.items
    return (
        values >= policy.SHORTCUT_FROM_VALUES
        and row.size * problem.x.dtype.itemsize < LINE_BYTES
        and problem.sets <= policy.SHORTCUT_GROUPS_PER_ITEM * problem.items
    )
