"""How short sets lie in the large operands, for the tiles that take them through shared memory.

A *slab* is one set, or the few that interleave. A *run* is the slabs that lie at one pitch in every large operand.
"""

from math import gcd, prod
from typing import NamedTuple

from warpfold.families.maps import policy
from warpfold.families.maps.layout import Layout
from warpfold.policy import BANK_BYTES, LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES
from warpfold.space import round_up


class Lie(NamedTuple):
    """Of one operand's slabs, in elements. All zero if it is not staged."""

    low: int = 0  # from the origin of a slab's first set to its lowest address
    span: int = 0
    pitch: int = 0
    itemsize: int = 0

    def tile_bytes(self, slabs: int) -> int:
        """A copy keeps its offset from a vector's boundary, so it takes one vector more."""
        size = ((slabs - 1) * self.pitch + self.span) * self.itemsize
        return round_up(size, VECTOR_BYTES) + VECTOR_BYTES if size else 0


class Slabs(NamedTuple):
    sets: int  # in each
    per_run: int
    lies: tuple[Lie, ...]  # of each operand

    def sets_in_a_bank(self, width: int) -> int:
        """Of a warp whose lanes each load a vector of a set of their own, how many queue at one bank."""
        return max(
            gcd(lie.pitch * lie.itemsize, LINE_BYTES) // max(self.sets * width * lie.itemsize, BANK_BYTES)
            for lie in self.lies
            if lie.span
        )


def slabs_of(layout: Layout) -> Slabs | None:
    """None if tiles would be tiny or mostly gaps. An output can have no gaps at all, as they would be written."""
    sets, reduced = layout.sets, layout.reduced
    top = max(reduced.strides_of(layout.lead), default=0)
    cut = sum(not 0 < stride <= top for stride in sets.strides_of(layout.lead))
    if not layout.full or reduced.size < 2 or not cut or not sets.size:
        return None
    inside, run = sets.axes[cut:], sets.with_axes(sets.axes[:cut]).only(*layout.full).merged().inner
    per_slab = prod(axis.size for axis in inside)
    count, lies = per_slab * reduced.size, [Lie()] * len(layout.operands)
    for k, pitch in zip(layout.full, map(abs, run.strides), strict=True):
        moves, itemsize = (
            [(size - 1) * by[k] for size, by in (*inside, *reduced.axes)],
            layout.operands[k].dtype.itemsize,
        )
        span = 1 + sum(map(abs, moves))
        if max(pitch, span) > (count if layout.operands[k].output else 2 * count + SECTOR_BYTES // itemsize):
            return None
        lies[k] = Lie(reduced.origin[k] + sum(min(move, 0) for move in moves), span, pitch, itemsize)
    is_long = run.size * per_slab >= min(policy.LEAST_STAGED_RUN, sets.size)
    return Slabs(per_slab, run.size, tuple(lies)) if is_long else None
