"""A top-k problem as rows of keys, and the launch of any of its kernels."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from warpfold.dtypes import CUDA_NAMES, DType
from warpfold.families.topk import policy
from warpfold.families.topk.problem import Problem
from warpfold.policy import LINE_BYTES, VECTOR_BYTES, launch_bounds
from warpfold.program import WARP, Divisor, Field, Launch, make_launch, needs_wide_indices
from warpfold.space import Axis, Space, ceil_div, common_width

INPUT, VALUES, INDICES = range(3)


class Keys(NamedTuple):
    """In scratch: `length` for each row."""

    start: int
    length: int
    counts: int | None = None  # where it says how many of them each row has, if not all


class Reading(NamedTuple):
    """How a kernel's `Row` reads: see topk/rows.cuh."""

    width: int
    vectors: int  # the most that a row has
    packed: bool = False
    ragged: bool = False


class Layout(NamedTuple):
    dtype: DType
    largest: bool
    rows: Space
    length: int
    steps: tuple[int, ...]  # along a row, in each operand
    start: int  # elements past a 16-byte boundary
    k: int
    key_bytes: int
    wide: bool
    stretch: int = 0  # for a sample: how many positions each of its own stands for
    counts: int = 0  # for a sample: where it zeroes the filter's counts

    @staticmethod
    def of(problem: Problem) -> "Layout":
        x = problem.x
        views = {"x": x, "out[0]": problem.values, "out[1]": problem.indices}
        strides = zip(*(view.element_strides(name) for name, view in views.items()), strict=True)
        axes = [Axis(*pair) for pair in zip(x.shape, strides, strict=True)]
        along = axes.pop(problem.axis)
        rows = Space.of(axes, len(views)).in_memory_order(INPUT).merged()
        length = along.size if along.strides[INPUT] else problem.k  # of one value repeated, the first k win

        bits = 8 * x.dtype.itemsize
        position_bits = (length + policy.POSITION_MARGIN).bit_length()
        key_bytes = 4 if bits + position_bits <= 32 else 8 if max(bits, position_bits) <= 32 else 16
        reaches = [rows.reach(i) + abs(along.strides[i]) * (problem.k if i else length) for i in range(len(views))]
        wide = needs_wide_indices(*reaches, rows.size * length)
        start = x.offset // x.dtype.itemsize
        return Layout(x.dtype, problem.largest, rows, length, along.strides, start, problem.k, key_bytes, wide)

    @property
    def step(self) -> int:
        return self.steps[INPUT]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def index_bytes(self) -> int:
        return 8 if self.wide else 4

    @property
    def rank_bytes(self) -> int:
        return max(self.itemsize, 4)

    @property
    def is_contiguous(self) -> bool:
        return abs(self.step) == 1 and not self.stretch

    @property
    def neighbours(self) -> int:
        """For columns, how many rows lie side by side, closer than a row's own values; else 1."""
        closer = (axis.size for axis in self.rows.axes if abs(axis.strides[INPUT]) < abs(self.step))
        return 1 if self.stretch else prod(closer)

    @property
    def places_first(self) -> bool:
        """Whether a row's results are closer than those of neighbouring rows."""
        return abs(self.steps[VALUES]) <= abs(self.rows.inner.strides[VALUES])

    @property
    def places(self) -> Space:
        """The results that neighbouring threads write, if a block has neighbouring rows."""
        return self.rows.with_axes((*self.rows.axes, Axis(self.k, self.steps))) if self.places_first else self.rows

    def reading(self, width: int) -> Reading:
        packed = self.is_contiguous and width > 1
        aligned = min(width, VECTOR_BYTES // self.itemsize) if packed else 1
        first = self.start + self.rows.origin[INPUT]
        grain = common_width(aligned, *self.rows.strides_of(INPUT))
        most_skew = aligned - grain + (first if self.step > 0 else ~first) % grain
        return Reading(width, ceil_div(self.length + most_skew, width), packed, bool(most_skew or self.length % width))

    def requests(self, reading: Reading) -> int:
        """The loads that bring one vector."""
        return ceil_div(reading.width * self.itemsize, VECTOR_BYTES) if reading.packed else reading.width

    def lines(self, rows: Space, across: int, apart: int) -> int:
        """That a warp's load touches, if it takes `across` of these rows, and in each, values `apart` apart."""
        along = [lane * apart * abs(self.step) for lane in range(max(WARP // across, 1))]
        return len(
            {(row + at) * self.itemsize // LINE_BYTES for row in rows.first_offsets(INPUT, across) for at in along}
        )

    def launch(
        self,
        kernel: str,
        reading: Reading | None,
        constants: Mapping[str, int],
        fields: Mapping[str, Field],
        *,
        to: int | None,
        blocks: int,
        threads: int,
        per_sm: int,
        together: int = 1,
        shared_bytes: int = 0,
    ) -> Launch:
        """It writes keys at `to` in scratch, or else the results. With no `reading`, it reads only keys."""
        width, _, packed, ragged = reading or Reading(1, 0)
        spans = [axis.strides[INPUT] * (axis.size - 1) for axis in self.rows.axes]  # none is negative
        return make_launch(
            f"warpfold_topk_{kernel}_{self.dtype}",
            f"topk/{kernel}.cuh",
            f"using T = {CUDA_NAMES[self.dtype]};",
            {
                **launch_bounds(threads, per_sm),
                "LARGEST": self.largest,
                "KEY_BYTES": self.key_bytes,
                "WIDTH": width,
                "PACKED": packed,
                "DIRECTION": self.step if packed else 1,
                "RAGGED": ragged,
                "SAMPLED": bool(self.stretch and reading),
                "CUT": True,
                **constants,
            },
            {
                "rows": self.rows,
                "row_count": Divisor(self.rows.size),
                "length": self.length,
                "first_with_margins": self.rows.origin[INPUT] + 2 * width,
                "with_margins": max(sum(spans) - 4 * width, 0),
                "step": self.step,
                "value_step": self.steps[VALUES],
                "index_step": self.steps[INDICES],
                "stretch": self.stretch,
                "counts": self.counts,
                "k": self.k,
                "pieces": 1,
                "per_piece": 0,
                "to": to or 0,
                "is_last": to is None,
                **fields,
            },
            wide=self.wide,
            grid=(blocks, together),
            threads=threads,
            shared_bytes=shared_bytes,
        )
