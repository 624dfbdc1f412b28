"""Chooses how a top-k runs: by k, in registers, in shared memory or in scratch."""

from warpfold.architectures import DeviceSpec
from warpfold.families.topk import lists, selection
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
    "sort": {},
}


def choose(layout: Layout, spec: DeviceSpec, pinned: Variant | None) -> Choice:
    choice = _choose(layout, spec, pinned)
    if needs_wide_indices(choice.program.scratch_bytes // 4) and not layout.wide:
        return _choose(layout._replace(wide=True), spec, pinned)
    return choice


def _choose(layout: Layout, spec: DeviceSpec, pinned: Variant | None) -> Choice:
    own = "lists" if lists.suits(layout, spec) else "select" if selection.fits(layout, spec) else "sort"
    traversal, knobs = pinned or Variant(own)
    if traversal == "sort":
        return plan_sort(layout, spec)
    arena = Arena()
    first = (lists.plan_lists if traversal == "lists" else selection.plan_select)(layout, spec, dict(knobs), arena)
    launches, reasons = [first.launch], first.reasons
    if first.to is not None:
        keys = Keys(first.to, first.pieces * layout.k)
        launches += [launch for launch, _ in selection.merge_pieces(layout, spec, keys, arena)]
        reasons.append(f"each row is cut into {first.pieces:,} pieces, and the best of theirs are selected from")
    return Choice(first.variant, Program(tuple(launches), arena.size, counter_words(launches)), tuple(reasons))
