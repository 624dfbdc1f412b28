"""A segment problem as index spaces, and the launches that are made from them."""

from collections.abc import Mapping
from math import prod

import numpy as np

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import CUDA_NAMES, FLOAT64, FLOATS
from warpfold.families.indexing.problem import MODES
from warpfold.families.segments import policy
from warpfold.families.segments.problem import Problem
from warpfold.policy import VECTOR_BYTES, resident_blocks
from warpfold.program import WARP, Field, Launch, make_launch, needs_wide_indices
from warpfold.space import Axis, Space, ceil_div, clamp, floor_power_of_two, round_up
from warpfold.view import View

INPUT, OUTPUT = range(2)  # the operands of every space, as in sets.cuh


def warps_for(state_bytes: int, by_state: Mapping[int, int] = policy.WARPS_BY_STATE) -> int:
    """How many an SM can hold, if each lane has this much state."""
    return next(warps for most, warps in by_state.items() if state_bytes <= most)


def filling_blocks(
    spec: DeviceSpec, warps_per_sm: int = policy.LIGHT_WARPS, shared_bytes: int = 0, threads: int = policy.THREADS
) -> int:
    """The blocks that the device holds at once."""
    return spec.sm_count * min(warps_per_sm * WARP // threads, resident_blocks(spec, threads, 1, shared_bytes))


def _has_draft(problem: Problem) -> bool:
    """Whether one in instructions/drafts.cuh stands in for the op. None can tell that its first row was dropped."""
    (instruction, *others), dtype = problem.operation.instructions, problem.operation.dtype
    if others or instruction.blockwise is None or (problem.picks and problem.request.mode == "drop"):
        return False
    if problem.normalises or instruction.name in ("var", "std"):
        return dtype in FLOATS and dtype.itemsize == 2
    if instruction.name in ("argmax", "argmin"):
        return True
    return instruction.name in ("sum", "mean", "max", "min") and dtype in FLOATS and dtype != FLOAT64


class Layout:
    """The `columns` are all axes but the one that is reduced, in the order of x's memory."""

    def __init__(self, problem: Problem) -> None:
        self.problem, x, axis = problem, problem.x, problem.axis
        strides = list(zip(x.element_strides("x"), problem.results[0].element_strides("out"), strict=True))
        self.item_stride, self.output_stride = strides[axis]
        axes = [Axis(size, strides[a]) for a, size in enumerate(x.shape) if a != axis]
        axes.sort(key=lambda one: (one.strides[INPUT] != 0, -abs(one.strides[INPUT])))
        self.columns = Space.of(axes, 2).merged()
        lists = {"offsets": problem.offsets, "index" if problem.offsets else "groups": problem.picks}
        self.bound_stride, self.pick_stride, self.weight_stride = (
            view.element_strides(name)[0] if view else 0
            for name, view in (*lists.items(), ("weights", problem.weights))
        )
        self.wide = needs_wide_indices(
            self.columns.reach(INPUT) + abs(self.item_stride) * x.shape[axis],
            self.columns.reach(OUTPUT) + abs(self.output_stride) * problem.results[0].shape[axis],
            problem.items * max(abs(self.pick_stride), abs(self.weight_stride)),
            problem.items + problem.sets * max(policy.SEGMENT_COST, abs(self.bound_stride)),
            prod(problem.results[0].shape),
            problem.pick_limit,
        )
        self.index_bytes = 8 if self.wide else 4
        self.accumulator_bytes = problem.operation.accumulator_bytes(self.wide)
        self.has_users_op = any(one.blockwise is None for one in problem.operation.instructions)

    @property
    def set_bytes(self) -> int:
        """At least the size of `Sets<1>`."""
        grain = 8 if self.wide or self.accumulator_bytes % 8 == 0 else 4
        if self.has_users_op:
            grain = floor_power_of_two(min(max(self.accumulator_bytes, grain), VECTOR_BYTES))  # a user's may be aligned
        return round_up(self.accumulator_bytes, grain) + grain

    @property
    def lines_and_row(self) -> tuple[Space, Space]:
        """The columns' outer axes, and those that lie between one item and the next."""
        columns = self.columns
        outer = sum(not 0 < abs(axis.strides[INPUT]) < abs(self.item_stride) for axis in columns.axes)
        return columns.with_axes(columns.axes[:outer]), columns.with_axes(columns.axes[outer:])

    def listing(self, sorted_groups: bool) -> dict[str, bool]:
        """The constants of a kernel that takes offsets, for what else is listed for each item."""
        problem = self.problem
        return {
            "INDEXED": bool(problem.picks),
            "WEIGHTED": bool(problem.weights),
            "DROPS": bool(problem.picks) and problem.request.mode == "drop" and not sorted_groups,
            "POSITIONS_ARE_PICKS": bool(problem.picks) and sorted_groups,
        }

    def launch(
        self,
        kernel: str,
        constants: Mapping[str, int],
        fields: Mapping[str, Field],
        *,
        blocks: int,
        threads: int = policy.THREADS,
        shared_bytes: int = 0,
        warps_per_sm: int = policy.LIGHT_WARPS,
    ) -> Launch:
        problem, request = self.problem, self.problem.request
        words = [np.frombuffer(fill.tobytes().ljust(4, b"\0"), np.uint32).tolist() for fill in problem.fills]
        fills = [{f"fill{k}_{w}": word for w, word in enumerate(own)} for k, own in enumerate(words)]
        results = " ".join(f"X({k}, {', '.join(f'p.{name}' for name in own)})" for k, own in enumerate(fills))
        return make_launch(
            f"warpfold_segment_{kernel}",
            f"segments/{kernel}.cuh",
            "\n".join([self._definitions(), f"#define FOR_EACH_RESULT(X) {results}"]),
            {
                "MAX_THREADS": threads,
                "MIN_BLOCKS": warps_per_sm * WARP // threads,
                "ACCUMULATOR_BYTES": self.accumulator_bytes,
                "PACKED_OFFSETS": self.bound_stride == 1,
                "USERS_OP": self.has_users_op,
                **constants,
            },
            {
                **problem.operation.parameters,
                **{name: word for own in fills for name, word in own.items()},
                "items": problem.items,
                "segments": problem.sets,
                "pick_limit": problem.pick_limit,
                "mode": MODES.index(request.mode),
                "counts_from_end": bool(request.wrap_negative_indices),
                "checked_before": problem.raises and problem.writes_callers_array,
                "item_stride": self.item_stride,
                "output_stride": self.output_stride,
                "bound_stride": self.bound_stride,
                "pick_stride": self.pick_stride,
                "weight_stride": self.weight_stride,
                "row": self.columns,
                **fields,
            },
            wide=self.wide,
            grid=(blocks, 1),
            threads=threads,
            shared_bytes=shared_bytes,
        )

    def check_launch(self, spec: DeviceSpec) -> Launch:
        problem = self.problem
        count = max(view.size for view in (problem.offsets, problem.picks) if view)
        constants = {"HAS_OFFSETS": bool(problem.offsets), "HAS_PICKS": bool(problem.picks)}
        blocks = clamp(ceil_div(count, policy.THREADS), 1, filling_blocks(spec))
        return self.launch("check", constants, {}, blocks=blocks)

    def checks_before(self, spec: DeviceSpec) -> tuple[Launch, ...]:
        """What must run before a kernel that writes as it goes. A result of our own can simply be thrown away."""
        return (self.check_launch(spec),) if self.problem.raises and self.problem.writes_callers_array else ()

    def _definitions(self) -> str:
        problem = self.problem
        inputs: dict[tuple[str, str], View | None] = {
            ("Element", "x"): problem.x,
            ("Bound", "offsets"): problem.offsets,
            ("Pick", "picks"): problem.picks,
            ("Weight", "weights"): problem.weights,
        }
        types = [f"using {kind} = {CUDA_NAMES[view.dtype] if view else 'u32'};" for (kind, _), view in inputs.items()]
        # A softmax may write over x.
        given = ", ".join(f"const {kind}* {name}" for (kind, name), view in inputs.items() if view)
        return "\n".join(
            [
                problem.operation.definitions,
                *types,
                f"#define GIVEN_PARAMETERS {given}",
                f"#define NORMALISES {int(problem.normalises)}",
                f"#define DRAFTS {int(_has_draft(problem))}",
            ]
        )
