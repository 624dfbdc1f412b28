"""Chooses how a top-k runs: by each kernel's count of its own work."""

from warpfold.architectures import DeviceSpec
from warpfold.families.topk import columns, lists, policy, selection, tournament
from warpfold.families.topk.layout import Keys, Layout
from warpfold.families.topk.sorting import plan_sort
from warpfold.families.topk.stage import counter_words
from warpfold.family import Choice
from warpfold.policy import MAX_SPLITS, MAX_THREADS, THREADS
from warpfold.program import WARP, Arena, Program, needs_wide_indices
from warpfold.variant import Grammar, Variant, powers_of_two

_SHARED = {"v": powers_of_two(1, 16), "d": (0, 1), "s": range(1, MAX_SPLITS + 1)}
GRAMMAR: Grammar = {
    "lists": {**_SHARED, "u": range(1, 9), "l": powers_of_two(1, THREADS)},
    "select": {**_SHARED, "l": powers_of_two(WARP, MAX_THREADS), "c": powers_of_two(1, WARP), "b": range(1, 257)},
    "tournament": {
        "v": powers_of_two(1, 16),
        "u": range(1, 9),
        "l": powers_of_two(1, THREADS),
        "r": powers_of_two(1, THREADS),
    },
    "columns": {"v": _SHARED["v"], "w": powers_of_two(1, WARP), "s": _SHARED["s"]},
    "sort": {},
}
_FIRST_LAUNCHES = {
    "lists": lists.plan_lists,
    "select": selection.plan_select,
    "tournament": tournament.plan_tournament,
    "columns": columns.plan_columns,
}


def choose(layout: Layout, spec: DeviceSpec, pinned: Variant | None) -> Choice:
    choice = _choose(layout, spec, pinned)
    if needs_wide_indices(choice.program.scratch_bytes // 4) and not layout.wide:
        return _choose(layout._replace(wide=True), spec, pinned)
    return choice


def _quickest(layout: Layout, spec: DeviceSpec) -> str:
    if not selection.fits(layout, spec):
        return "sort"
    is_long = layout.length * layout.itemsize >= policy.LONG_ROW_BYTES
    if is_long and layout.neighbours == 1 and layout.rows.size <= spec.sm_count:
        return "select"  # its blocks share a row with no launch to merge their parts
    if selection.has_few_columns(layout):
        return "select"
    costs = {"lists": lists.cost, "tournament": tournament.cost, "columns": columns.cost, "select": selection.cost}
    if lists.keeps_up_with_reads(layout):
        del costs["select"]
    return min(costs, key=lambda name: costs[name](layout, spec))


def _choose(layout: Layout, spec: DeviceSpec, pinned: Variant | None) -> Choice:
    traversal, knobs = pinned or Variant(_quickest(layout, spec))
    if traversal == "sort":
        return plan_sort(layout, spec)
    arena = Arena()
    first = _FIRST_LAUNCHES[traversal](layout, spec, dict(knobs), arena)
    launches, reasons = [first.launch], first.reasons
    if first.to is not None:
        keys = Keys(first.to, first.pieces * layout.k)
        launches += [launch for launch, _ in selection.merge_pieces(layout, spec, keys, arena)]
        reasons.append(f"each row is cut into {first.pieces:,} pieces, and the best of theirs are selected from")
    return Choice(first.variant, Program(tuple(launches), arena.size, counter_words(launches)), tuple(reasons))
