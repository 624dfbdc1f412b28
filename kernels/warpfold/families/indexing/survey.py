"""Plans a program with several ways to its result, between which surveys of the indices decide. See verdict.cuh."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.accumulation import index_loads
from warpfold.families.indexing.layout import INDICES, TABLE, Layout
from warpfold.family import Choice
from warpfold.policy import THREADS, VECTOR_BYTES
from warpfold.program import WARP, Arena, Field, InScratch, Launch, Program
from warpfold.space import Space, ceil_div, round_up
from warpfold.variant import Grammar, Variant

WARPS = THREADS // WARP
BLOCKS_KNOB = {"a": range(1 << 16)}  # of a survey, or 0 for none
_COUNTER_WORDS = 2


class Way(NamedTuple):
    """Its scratch is free for the next way, if that is taken."""

    surveys: Sequence[Launch]
    launches: Sequence[Launch]
    scratch_bytes: int
    setting: int  # of its knob


class Shortcut(NamedTuple):
    knob: str  # at 0, a plan goes without it
    pays: bool
    plan: Callable[[int | None], Way]  # with the knob as it is pinned
    reason: str


def with_knobs(grammar: Grammar, traversals: Sequence[str], added: Mapping[str, Sequence[int]]) -> Grammar:
    return {name: {**knobs, **added} if name in traversals else knobs for name, knobs in grammar.items()}


def with_shortcuts(choice: Choice, pinned: Variant | None, pointers: int, *shortcuts: Shortcut) -> Choice:
    """They are tried in turn, and the choice's own program comes last. `pointers` is how many the call has."""
    ways, knobs, reasons = [], list(choice.variant.knobs), list(choice.reasons)
    for shortcut in shortcuts:
        setting = dict(pinned.knobs if pinned else ()).get(shortcut.knob)
        if setting == 0:
            knobs.append((shortcut.knob, 0))
        elif setting or shortcut.pays:
            ways.append(shortcut.plan(setting))
            knobs.append((shortcut.knob, ways[-1].setting))
            reasons.append(f"but {shortcut.reason}")
    program = in_turn(ways, choice.program, pointers) if ways else choice.program
    variant = Variant(choice.variant.traversal, tuple(knobs))
    return choice._replace(variant=variant, program=program, reasons=tuple(reasons))


def in_turn(shortcuts: Sequence[Way], otherwise: Program, pointers: int) -> Program:
    ways = [*shortcuts, Way((), otherwise.launches, otherwise.scratch_bytes, 0)]
    verdict = InScratch(round_up(max(way.scratch_bytes for way in ways), VECTOR_BYTES))

    def told(launch: Launch, role: str, number: int) -> Launch:
        kernel = launch.kernel._replace(outline=f"#define {role} {number}\n{launch.kernel.outline}")
        return launch._replace(kernel=kernel, pointers=(*(launch.pointers or range(pointers)), verdict))

    launches = tuple(
        told(launch, role, number)
        for number, way in enumerate(ways)
        for role, some in (("SURVEYS_WAY", way.surveys), ("ON_WAY", way.launches))
        for launch in some
    )
    # Which launch checks the indices depends on the verdict, so none counts as having done so.
    return Program(launches, verdict.offset + VECTOR_BYTES, _COUNTER_WORDS, first_to_write=-len(launches))


def updates_of(layout: Layout) -> Space:
    """Line by line, and in row-major order, which decides an overwrite."""
    return layout.space([*layout.cells(layout.batch).lines, *layout.updates], ignoring=[TABLE])


def follows_memory(layout: Layout) -> bool:
    """Whether neighbouring updates have neighbouring indices, and neighbouring slots are neighbouring cells."""
    # Several index arrays may be the columns of one.
    pace = max(map(abs, updates_of(layout).inner.strides[INDICES:]))
    return layout.cells(layout.batch).slot_step == 1 and pace <= len(layout.problem.indices)


def has_many_cells(layout: Layout) -> bool:
    least = max(policy.SHORTCUT_FROM_CELLS, layout.item_count // policy.SHORTCUT_ITEMS_PER_CELL)
    return layout.cells(layout.batch).space.size * layout.row_size >= least


class Survey:
    """Gives each warp a chunk of the updates, which is a multiple of `grain`."""

    def __init__(self, layout: Layout, spec: DeviceSpec, per_sm: int, blocks: int | None, grain: int = WARP) -> None:
        self.layout, self.per_sm, self.updates, self.arena = layout, per_sm, updates_of(layout), Arena()
        self.chunk = round_up(ceil_div(self.updates.size, WARPS * (blocks or spec.sm_count * per_sm)), grain)
        self.blocks = ceil_div(self.updates.size, WARPS * self.chunk)

    def take(self, size: int) -> int:
        return self.arena.take(ceil_div(size, VECTOR_BYTES), VECTOR_BYTES)

    def launch(
        self,
        kernel: str,
        constants: Mapping[str, int],
        fields: Mapping[str, Field],
        shared_bytes: int = 0,
        uses_values: bool = True,
    ) -> Launch:
        layout = self.layout
        return layout.launch(
            kernel,
            {"LOADS": index_loads(layout), "HAS_LINES": bool(layout.batch), **constants},
            {
                "items": self.updates,
                "chunk": self.chunk,
                "slot_cell_step": layout.cells(layout.batch).slot_step,
                **fields,
            },
            blocks=self.blocks,
            shared_bytes=shared_bytes,
            per_sm=self.per_sm,
            uses_values=uses_values,
        )
