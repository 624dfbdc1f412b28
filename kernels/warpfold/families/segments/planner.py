"""Chooses a traversal from shapes and strides alone: offsets and groups are never looked at."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import survey
from warpfold.families.segments import ascending, groups, private, staged
from warpfold.families.segments.layout import Layout
from warpfold.families.segments.problem import Problem
from warpfold.families.segments.ragged import plan_ragged
from warpfold.family import NOTHING_TO_DO, Choice
from warpfold.program import WARP, Arena, Program
from warpfold.variant import DoesNotFit, Grammar, Variant, powers_of_two

_COUNTS = range(1, 1 << 20)
_RAGGED = {
    "v": (1, 2, 3, 4, 8, 16),
    "x": powers_of_two(1, WARP),
    "r": range(4, 1 << 14),
    "s": _COUNTS,
}
GRAMMAR: Grammar = {
    "ragged": _RAGGED,
    "staged": {"v": (1, 2, 4), "y": powers_of_two(1, WARP), "r": range(1, 1 << 11)},
    "private": {"v": range(1, 17), "x": powers_of_two(1, WARP), "c": powers_of_two(1, WARP), "s": _COUNTS},
    "dealt": {"g": powers_of_two(4, 1 << 13), "s": _COUNTS},
    "scattered": {},
    "sorted": _RAGGED,
    "check": {},
    "numpy": {},
    "none": {},
}
GRAMMAR = survey.with_knobs(GRAMMAR, ascending.TRAVERSALS, survey.BLOCKS_KNOB)
_Traversals = dict[str, Callable[[Layout, DeviceSpec, Mapping[str, int]], Choice]]
_BY_OFFSETS: _Traversals = {"ragged": plan_ragged, "staged": staged.plan_staged}
_BY_GROUPS: _Traversals = {
    "scattered": groups.plan_scattered,
    "private": private.plan_private,
    "dealt": private.plan_dealt,
    "sorted": groups.plan_sorted,
    "staged": groups.plan_staged,
}


def choose(problem: Problem, spec: DeviceSpec, pinned: Variant | None = None) -> Choice:
    layout = Layout(problem)
    if problem.results[0].size == 0:
        if not problem.raises:
            return NOTHING_TO_DO
        return Choice(Variant("check"), Program((layout.check_launch(spec),)), ("there is nothing to write",))
    if problem.offsets is None and problem.items == 0:
        return Choice(Variant("scattered"), Program((groups.fill_launch(layout, spec),)), ("every group is empty",))
    choice = _plan(layout, spec, pinned)
    if choice.variant.traversal not in ascending.TRAVERSALS:
        return choice
    return ascending.with_shortcut(choice, layout, spec, pinned, partial(_by_offsets, spec, sorted_groups=True))


def _by_offsets(spec: DeviceSpec, layout: Layout, arena: Arena | None = None, sorted_groups: bool = False) -> Choice:
    if staged.pays(layout, spec):
        with suppress(DoesNotFit):
            return staged.plan_staged(layout, spec, {}, arena, sorted_groups)
    return plan_ragged(layout, spec, {}, arena, sorted_groups)


def _plan(layout: Layout, spec: DeviceSpec, pinned: Variant | None) -> Choice:
    problem = layout.problem
    traversals = _BY_OFFSETS if problem.offsets else _BY_GROUPS
    if pinned:
        if pinned.traversal not in traversals:
            raise DoesNotFit(f"variant: this problem takes one of {', '.join(traversals)}")
        return traversals[pinned.traversal](layout, spec, dict(pinned.knobs))
    if problem.offsets:
        return _by_offsets(spec, layout)
    for name in ["staged"] * staged.pays(layout, spec) + groups.candidates(layout, spec):
        with suppress(DoesNotFit):
            return traversals[name](layout, spec, {})
    return groups.plan_sorted(layout, spec, {})
