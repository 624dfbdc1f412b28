"""Where a tile's results wait in shared memory, and in what pieces they leave it. See reduce/tiled.cuh."""

from collections.abc import Sequence
from typing import NamedTuple

from warpfold.families.reductions import policy
from warpfold.families.reductions.layout import OUTPUT, Layout
from warpfold.policy import BANK_BYTES, LINE_BYTES, bank_passes
from warpfold.program import WARP, Field
from warpfold.space import Axis, Space, ceil_div, ceil_power_of_two, common_width, round_up
from warpfold.tiles import order_in

_PLACE, _SLOT = 0, 1  # the operands of `Slots.places`


class Swizzle(NamedTuple):
    """Some high bits of a slot's number flip the bits that choose its bank."""

    shift: int = 0
    mask: int = 0

    @staticmethod
    def of(step: int, itemsize: int) -> "Swizzle":
        """Slots `step` apart differ in five bits across a warp. Those above a bank's number go into its lowest."""
        unit, line = max(1, BANK_BYTES // itemsize), LINE_BYTES // itemsize
        lowest = max(step & -step, unit)
        return Swizzle((max(lowest, line) // unit).bit_length() - 1, min(lowest, line) - unit)

    def apply(self, slot: int) -> int:
        return slot ^ slot >> self.shift & self.mask


class Slots(NamedTuple):
    """They lie in the output's order, and as far from a word's boundary as their results will."""

    strides: list[int]  # for each axis of the tile
    places: Space
    packed: int  # results to a store
    swizzle: Swizzle = Swizzle()

    @property
    def size(self) -> int:
        return round_up(self.places.reach(_SLOT) + self.packed, ceil_power_of_two(self.swizzle.mask + 1))

    @property
    def is_ragged(self) -> bool:
        """Whether a tile's runs start or end in different places within a word."""
        return common_width(self.packed, self.places.inner.size, *self.places.strides_of(_PLACE)[:-1]) < self.packed

    @property
    def fields(self) -> dict[str, Field]:
        """An item of each word that may lie within a run, and each item that may not lie in such a word."""
        places, packed = self.places if self.places.axes else self.places.with_inner(self.places.inner), self.packed
        places = places.with_operand([0] * (len(places.axes) - 1) + [1])
        run = places.inner
        return {
            "words": places.moved(run, packed - 1).with_inner(run.every(packed, run.size // packed)),
            "ends": places.with_inner(run.every(run.size - packed + 1, 2), run.every(1, max(packed - 1, 1))),
            "last_word": run.size - packed,
            "is_ragged": int(self.is_ragged),
            **({"swizzle_shift": self.swizzle.shift, "swizzle_mask": self.swizzle.mask} if self.swizzle.mask else {}),
        }


def slot_bytes(layout: Layout) -> int:
    """Each output takes a multiple of the widest one's size, at most."""
    return len(layout.operation.output_dtypes) * layout.output_itemsize


def per_word(layout: Layout) -> int:
    """The most results that one store can take."""
    return max(1, BANK_BYTES // layout.output_itemsize) if len(layout.operation.output_dtypes) == 1 else 1


def slots_of(layout: Layout, box: Sequence[Axis], step: Sequence[int], width: int) -> Slots:
    """Of a tile whose lanes each hold `width` neighbours. Gaps, or else a swizzle, keep them off each other's banks."""
    packed, itemsize = _packed(layout, box), slot_bytes(layout)
    lanes = Space(tuple(axis.every(1, size) for axis, size in zip(box, step, strict=True)), (0,) * layout.operands)
    lanes = lanes.with_inner(lanes.inner.every(width, ceil_div(lanes.inner.size, width)))

    def passes(slots: Slots) -> float:
        steps = [*slots.strides[:-1], slots.strides[-1] * width]
        written, read = lanes.with_operand(steps).only(layout.operands), slots.places.in_vectors(packed).only(_SLOT)
        return _passes(written, slots.swizzle, itemsize) + _passes(read, slots.swizzle, itemsize) / packed

    best = dense = _with_gap(box, packed, None, 0)
    least, unit = passes(best), max(packed, BANK_BYTES // itemsize)
    hidden = policy.HIDDEN_PASSES * ceil_div(itemsize, BANK_BYTES)
    long_axes = [i for i, axis in enumerate(box) if axis.size > 1]
    for axis in long_axes[:-3:-1]:  # those that a warp steps along
        stride = box[axis].strides[OUTPUT]
        if stride % packed and 0 < stride < best.places.inner.size:
            continue  # a gap would cut a word
        for words in range(1, policy.MOST_GAP_WORDS + 1):
            if least <= hidden:
                return best
            slots = _with_gap(box, packed, axis, words * unit)
            if (cost := passes(slots)) < least:
                best, least = slots, cost
    if least <= hidden or itemsize != ceil_power_of_two(itemsize):
        return best
    # No gap parts lanes whose vectors are a multiple of all banks apart. A swizzle does, for the price of a pass.
    swizzled = dense._replace(swizzle=Swizzle.of(dense.strides[-1] * width, itemsize))
    return swizzled if passes(swizzled) + 1 < least else best


def _passes(slots: Space, swizzle: Swizzle, itemsize: int) -> float:
    """Of an average warp among the first."""
    offsets = [swizzle.apply(at) for at in slots.first_offsets(0, min(slots.size, policy.SAMPLED_WARPS * WARP))]
    warps = [offsets[first : first + WARP] for first in range(0, len(offsets), WARP)]
    return sum(bank_passes(warp, itemsize) for warp in warps) / len(warps)


def _packed(layout: Layout, box: Sequence[Axis]) -> int:
    """A run's loose ends are stored apart, which only a long run repays."""
    places = Space.of((box[i] for i in order_in(box, OUTPUT)), layout.operands).only(OUTPUT).merged()
    run, most = places.inner, per_word(layout)
    if run.strides[0] != 1:
        return 1
    if run.size * layout.output_itemsize >= LINE_BYTES:
        return most
    outer = [stride for stride in layout.kept.strides_of(OUTPUT) if abs(stride) >= run.size]
    cut = [axis.size * axis.strides[OUTPUT] for axis in layout.kept.axes if 0 < axis.strides[OUTPUT] < run.size]
    return common_width(most, run.size, layout.kept.origin[OUTPUT], *outer, max(cut, default=0))


def _with_gap(box: Sequence[Axis], packed: int, spaced: int | None, gap: int) -> Slots:
    """With a gap after each step along the axis `spaced`."""
    order, strides, step = order_in(box, OUTPUT), [0] * len(box), 1
    for i in reversed([i for i in order if box[i].size > 1]):
        step += gap if i == spaced and step > 1 else 0
        strides[i] = step + (box[i].strides[OUTPUT] - step) % packed
        step = strides[i] * box[i].size
    places = Space.of((Axis(box[i].size, (box[i].strides[OUTPUT], strides[i])) for i in order), 2)
    return Slots(strides, places.merged(), packed)
