"""Plans a program with two ways to its result, between which a survey of the indices decides. See survey.cuh."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing.accumulation import index_loads
from warpfold.families.indexing.layout import TABLE, Layout
from warpfold.family import Choice
from warpfold.policy import THREADS, VECTOR_BYTES
from warpfold.program import WARP, Arena, Field, InScratch, Launch, Program
from warpfold.space import Space, ceil_div, round_up
from warpfold.variant import Grammar, Variant

WARPS = THREADS // WARP
_COUNTER_WORDS = 2

Shortcut: TypeAlias = Callable[[Program, int | None], Program]  # of the other way, and the blocks that are pinned


def with_knob(grammar: Grammar, traversals: Sequence[str]) -> Grammar:
    """`a` is the survey's blocks, or 0 for no survey."""
    return {name: {**knobs, "a": range(1 << 16)} if name in traversals else knobs for name, knobs in grammar.items()}


def with_shortcut(choice: Choice, pinned: Variant | None, pays: bool, shortcut: Shortcut, reason: str) -> Choice:
    blocks = dict(pinned.knobs if pinned else ()).get("a")
    if blocks is None and not pays:
        return choice
    if blocks != 0:
        choice = choice._replace(program=shortcut(choice.program, blocks), reasons=(*choice.reasons, f"but {reason}"))
        blocks = choice.program.launches[0].grid[0]
    return choice._replace(variant=Variant(choice.variant.traversal, (*choice.variant.knobs, ("a", blocks))))


def updates_of(layout: Layout) -> Space:
    """Line by line, and in row-major order, which decides an overwrite."""
    return layout.space([*layout.cells(layout.batch).lines, *layout.updates], ignoring=[TABLE])


class Survey:
    """The way for sorted indices takes its scratch from `arena`, which the other way's may overlay."""

    def __init__(self, layout: Layout, spec: DeviceSpec, per_sm: int, blocks: int | None) -> None:
        self.layout, self.per_sm, self.updates, self.arena = layout, per_sm, updates_of(layout), Arena()
        self.chunk = round_up(ceil_div(self.updates.size, WARPS * (blocks or spec.sm_count * per_sm)), WARP)
        self.blocks = ceil_div(self.updates.size, WARPS * self.chunk)

    def take(self, size: int) -> int:
        return self.arena.take(ceil_div(size, VECTOR_BYTES), VECTOR_BYTES)

    def verdict_at(self, otherwise: Program) -> int:
        """Beyond both ways' scratch, so ask once that is taken."""
        return round_up(max(self.arena.size, otherwise.scratch_bytes), VECTOR_BYTES)

    def launch(
        self,
        kernel: str,
        constants: Mapping[str, int],
        fields: Mapping[str, Field],
        otherwise: Program,
        shared_bytes: int = 0,
    ) -> Launch:
        """With a chunk for each warp."""
        layout = self.layout
        return layout.launch(
            kernel,
            {"LOADS": index_loads(layout), "HAS_LINES": bool(layout.batch), **constants},
            {
                "items": self.updates,
                "chunk": self.chunk,
                "slot_cell_step": layout.cells(layout.batch).slot_step,
                "verdict_at": self.verdict_at(otherwise) // VECTOR_BYTES,
                **fields,
            },
            blocks=self.blocks,
            shared_bytes=shared_bytes,
            per_sm=self.per_sm,
        )

    def program(self, survey: Launch, if_sorted: Iterable[Launch], otherwise: Program, pointers: int) -> Program:
        """`pointers` is how many the call has."""
        at = self.verdict_at(otherwise)

        def only_if(verdict: int, launch: Launch) -> Launch:
            kernel = launch.kernel._replace(outline=f"#define RUNS_IF_VERDICT_IS {verdict}\n{launch.kernel.outline}")
            return launch._replace(kernel=kernel, pointers=(*(launch.pointers or range(pointers)), InScratch(at)))

        launches = (survey, *(only_if(1, one) for one in if_sorted), *(only_if(0, one) for one in otherwise.launches))
        return Program(launches, at + VECTOR_BYTES, _COUNTER_WORDS)
