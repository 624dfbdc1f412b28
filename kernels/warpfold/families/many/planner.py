"""Plans a list of arrays: a launch for each dtype leaves a part a block, and one more fuses the parts."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import DType
from warpfold.families.many.problem import Problem
from warpfold.families.reductions.layout import INPUT, POSITION, positions_ascend
from warpfold.families.reductions.parallel import peel
from warpfold.families.reductions.source import Source
from warpfold.family import Choice
from warpfold.map import working_dtype
from warpfold.policy import BYTES_IN_FLIGHT, THREADS, VECTOR_BYTES, blocks_for_state, filling_blocks, launch_bounds
from warpfold.program import WARP, Field, Launch, Program, declared, make_launch, needs_wide_indices, packed
from warpfold.space import Axis, Space, ceil_div, row_major_strides
from warpfold.variant import DoesNotFit, Grammar, Variant

GRAMMAR: Grammar = {"list": {"b": range(1, 1 << 20)}, "numpy": {}}
WAVES = 16  # blocks differ in size, so the last wave is uneven; among this many it does not show
LOADS = BYTES_IN_FLIGHT // VECTOR_BYTES


class Reading(NamedTuple):
    """How one array is read."""

    vectors: Space
    edges: Space
    body: int  # the elements of each run that are in vectors
    position_step: int
    ascends: bool

    @property
    def batches(self) -> int:
        """Of a whole block. An element of an edge is taken to cost half as much as a vector."""
        return ceil_div(self.vectors.size + ceil_div(self.edges.size, 2), THREADS * LOADS)


@lru_cache(maxsize=4096)
def _reading(shape: tuple[int, ...], strides: tuple[int, ...], width: int, needs_coordinates: bool) -> Reading:
    steps = zip(strides, row_major_strides(shape, int(needs_coordinates)), strict=True)
    space = Space.of(map(Axis, shape, steps), 2).in_memory_order(INPUT).merged()
    inner, ascends = space.inner, positions_ascend(space)
    if inner.strides[INPUT] != 1 or inner.size < 2 * width:
        nothing = space.with_axes([Axis(0, (0, 0))])
        return Reading(nothing, space.with_operand([0] * len(space.axes)), 0, 0, ascends)
    vectors, edges = peel(space, width, width - 1)
    return Reading(vectors, edges, vectors.inner.size * width, inner.strides[POSITION], ascends)


def _of_rank(space: Space, rank: int, first_position: int) -> Space:
    """Records are all of one size."""
    padding = [Axis(1, (0,) * len(space.origin))] * (rank - len(space.axes))
    return Space(
        (*padding, *space.axes), (space.origin[INPUT], space.origin[POSITION] + first_position, *space.origin[2:])
    )


class _Planner:
    def __init__(self, problem: Problem, spec: DeviceSpec, knobs: Mapping[str, int]) -> None:
        self.problem, self.operation, arrays = problem, problem.operation, problem.arrays
        self.readings = [
            _reading(
                view.shape,
                view.element_strides(f"arrays[{i}]"),
                VECTOR_BYTES // view.dtype.itemsize,
                self.operation.needs_coordinates,
            )
            for i, view in enumerate(arrays)
        ]
        self.sizes, batches = [view.size for view in arrays], [reading.batches for reading in self.readings]
        spans = ((end - first) // view.dtype.itemsize for view in arrays for first, end in [view.span()])
        self.wide = needs_wide_indices(
            sum(self.sizes) if problem.combines else max(self.sizes), len(arrays) * abs(problem.output_step), *spans
        )
        self.per_block = knobs.get("b") or max(1, ceil_div(sum(batches), WAVES * filling_blocks(spec)))
        self.parts = [ceil_div(count, self.per_block) for count in batches]
        self.by_dtype: dict[DType, list[int]] = {}
        for i, view in enumerate(arrays):
            if view.size:
                self.by_dtype.setdefault(view.dtype, []).append(i)
        self.first_parts = [0] * len(arrays)
        in_order = [i for numbers in self.by_dtype.values() for i in numbers]
        for i, first in zip(in_order, accumulate((self.parts[i] for i in in_order), initial=0), strict=False):
            self.first_parts[i] = first
        self.appendix = bytearray()

    def append(self, records: bytes) -> int:
        """Where in the table they will start."""
        start = 8 * len(self.sizes) + len(self.appendix)
        self.appendix += records + bytes(-len(records) % 8)
        return start

    def reading_launch(self, dtype: DType, numbers: Sequence[int]) -> Launch:
        rank = max(len(self.readings[i].edges.axes) for i in numbers) or 1
        counts_on = self.problem.combines and self.operation.needs_coordinates
        firsts = list(accumulate(self.sizes, initial=0)) if counts_on else [0] * len(self.sizes)
        entries: list[dict[str, Field]] = [
            {
                "array": i,
                "first_part": self.first_parts[i],
                "parts": self.parts[i],
                "body": self.readings[i].body,
                "position_step": self.readings[i].position_step,
                "vectors": _of_rank(self.readings[i].vectors, rank, firsts[i]),
                "edges": _of_rank(self.readings[i].edges, rank, firsts[i]),
            }
            for i in numbers
        ]
        owners = np.repeat(np.arange(len(numbers), dtype=np.uint32), [self.parts[i] for i in numbers])
        taken = self.operation.dtype
        source = None if dtype == taken else Source(("x",), (dtype,), taken, working_dtype([taken]))
        return self.launch(
            "read",
            dtype,
            (source.definitions((0,), (VECTOR_BYTES,)) + "\n" if source else "") + declared("Entry", entries[0]),
            {
                "WIDTH": VECTOR_BYTES // dtype.itemsize,
                "LOADS": LOADS,
                "LOG2_THREADS": THREADS.bit_length() - 1,
                "ASCENDING": all(self.readings[i].ascends for i in numbers),
            },
            {
                "entries": self.append(b"".join(packed(entry, self.wide) for entry in entries)),
                "owners": self.append(owners.tobytes()),
                "first_part": self.first_parts[numbers[0]],
            },
            len(owners),
            blocks_for_state(2 * self.operation.accumulator_bytes(self.wide) + 32 * (rank - 1)),
        )

    def finishing_launch(self) -> Launch:
        rows = zip(self.first_parts, self.parts, self.sizes, strict=True)
        totals: list[dict[str, Field]] = [
            {"first_part": first, "parts": parts, "count": count}
            for first, parts, count in ([(0, sum(self.parts), sum(self.sizes))] if self.problem.combines else rows)
        ]
        lanes = THREADS if sum(self.parts) > WARP * len(totals) else WARP
        fields = {
            "totals": self.append(b"".join(packed(total, self.wide) for total in totals)),
            "outputs": len(totals),
            "output_step": self.problem.output_step,
            "log2_lanes": lanes.bit_length() - 1,
        }
        blocks = ceil_div(len(totals) * lanes, THREADS)
        return self.launch("finish", self.operation.dtype, declared("Total", totals[0]), {}, fields, blocks, 1)

    def launch(
        self,
        step: str,
        dtype: DType,
        definitions: str,
        constants: Mapping[str, int],
        fields: Mapping[str, Field],
        blocks: int,
        per_sm: int,
    ) -> Launch:
        operation = self.operation
        engine = {"ACCUMULATOR_BYTES": operation.accumulator_bytes(self.wide), "STOPS_EARLY": False, "REPEATS": False}
        return make_launch(
            f"warpfold_list_{step}_{operation.name.replace('+', '_')}_{dtype}",
            f"many/{step}.cuh",
            f"{operation.definitions}\n{definitions}",
            {**launch_bounds(THREADS, per_sm), **engine, **constants},
            {**operation.parameters, "count": 0, "repeats": 1, **fields},
            wide=self.wide,
            grid=(blocks, 1),
            threads=THREADS,
        )


def choose(problem: Problem, spec: DeviceSpec, pinned: Variant | None) -> Choice:
    if pinned and pinned.traversal != "list":
        raise DoesNotFit(f"variant: {pinned} launches no kernel, and this problem needs one")
    planner = _Planner(problem, spec, dict(pinned.knobs) if pinned else {})
    launches = (*(planner.reading_launch(*group) for group in planner.by_dtype.items()), planner.finishing_launch())
    scratch = sum(planner.parts) * problem.operation.accumulator_bytes(planner.wide)
    reasons = (
        f"each block reads up to {planner.per_block} batches of one array, which it finds in a table",
        "a last launch fuses the blocks' parts",
    )
    program = Program(launches, scratch, table=bytes(planner.appendix))
    return Choice(Variant.of("list", b=planner.per_block), program, reasons)
