"""Turns stages into launches. A pure function of the problem and a description of the device."""

from collections.abc import Mapping
from contextlib import suppress
from math import prod

from warpfold.architectures import DeviceSpec
from warpfold.families.maps import dividing, lowering, policy
from warpfold.families.maps.geometry import (
    REGISTER_BYTES,
    Geometry,
    narrow_slots,
    reading,
    split_sets,
    splitting_pays,
    whole_sets,
)
from warpfold.families.maps.launch import Parts, launch_of
from warpfold.families.maps.layout import Layout, layout_of, lead_of
from warpfold.families.maps.stage import Problem, Stage
from warpfold.families.maps.staging import Slabs, slabs_of
from warpfold.families.reductions.layout import scratch_limit
from warpfold.family import NOTHING_TO_DO, Choice
from warpfold.policy import (
    MAX_SPLITS,
    MAX_THREADS,
    SECTOR_BYTES,
    THREADS,
    VECTOR_BYTES,
    register_budget,
    resident_blocks,
    shared_room,
)
from warpfold.program import Arena, InScratch, Launch, Program
from warpfold.space import ceil_div, floor_power_of_two, round_up
from warpfold.variant import DoesNotFit, Grammar, Variant, powers_of_two

_BLOCK = {"l": powers_of_two(1, MAX_THREADS), "x": powers_of_two(1, THREADS)}
_WIDTHS = powers_of_two(1, policy.MOST_WIDTH)
GRAMMAR: Grammar = {
    "held": {"v": _WIDTHS, **_BLOCK},
    "staged": {"v": _WIDTHS, **_BLOCK},
    "split": {"v": _WIDTHS, **_BLOCK, "s": range(1, MAX_SPLITS + 1)},
    "numpy": {},
    "none": {},
}
_FAULT_WORDS = 3


def choose(problem: Problem, spec: DeviceSpec, pinned: Variant | None) -> Choice:
    """A pinned variant is that of the first stage; the others are small, or follow from it."""
    builder = _Builder(problem, spec)
    for stage in problem.stages:
        builder.add(stage, None if builder.launches else pinned)
    if builder.variant is None:
        return NOTHING_TO_DO
    return Choice(builder.variant, Program(tuple(builder.launches), builder.arena.size), tuple(builder.reasons))


class _Builder:
    def __init__(self, problem: Problem, spec: DeviceSpec) -> None:
        self.spec, self.arrays, self.arena = spec, problem.arrays, Arena()
        self.places: dict[str, int | InScratch] = {name: i for i, name in enumerate(problem.inputs | problem.results)}
        self.fault_words = range(len(self.places), len(self.places) + _FAULT_WORDS)
        self.launches: list[Launch] = []
        self.reasons: list[str] = []
        self.variant: Variant | None = None
        self.wide = False

    def add(self, stage: Stage, pinned: Variant | None = None) -> None:
        order = stage.placed(self.arrays, lead_of(self.arrays, stage)).order
        self.wide = layout_of(self.arrays, stage).wide  # alike for all launches that share parts
        if any(one.summed for one in stage.outputs):
            with suppress(DoesNotFit):
                self._add_with_sums(stage, order, pinned)
                return
            for one in lowering.without_sums(self.arrays, stage, order):
                self.add(one, None if self.launches else pinned)
        elif prod(stage.set_shape) and (stage.count or any(one.per_set for one in stage.outputs)):
            geometry = self._choose(layout_of(self.arrays, stage), pinned)
            if stage.statistics and (geometry.splits > 1 or geometry.layout.borrowed):
                self._add_in_parts(geometry, order)
            else:
                self._launch(geometry)

    def _choose(self, layout: Layout, pinned: Variant | None) -> Geometry:
        traversal, knobs = (pinned.traversal, dict(pinned.knobs)) if pinned else (None, {})
        if traversal not in (None, "held", "staged", "split"):
            raise DoesNotFit(f"variant: {pinned} launches no kernel, and this problem needs one")
        if traversal in (None, "split") and (split := self._split(dividing.by_runs(layout), knobs)):
            return split
        start = reading(self.arrays, layout, knobs)
        if traversal == "split":
            return self._split(dividing.by_rows(layout), knobs) or split_sets(start, self.spec, knobs)
        if (
            traversal is None
            and _gains_from_sharing(start)
            and (split := self._split(layout, {"x": policy.SHARING_SETS}))
        ):
            return split
        slabs = slabs_of(layout)
        if traversal == "staged" and not slabs:
            raise DoesNotFit("variant: staged needs sets that follow one another in memory")
        if slabs and (traversal == "staged" or (traversal is None and _suits_staging(start, slabs))):
            staged = whole_sets(reading(self.arrays, layout._replace(columns=False), knobs, slabs), self.spec, knobs)
            if traversal or not start.peels or staged.lanes <= policy.MOST_STAGED_LANES:
                return staged
        whole = whole_sets(start, self.spec, knobs)
        if traversal is None and splitting_pays(whole, self.spec):
            split = self._split(dividing.by_rows(layout), knobs) or self._split(layout, knobs)
            if split and (split.splits > 1 or split.layout.borrowed or not layout.stage.statistics):
                return split
        return whole

    def _split(self, layout: Layout | None, knobs: Mapping[str, int]) -> Geometry | None:
        split = layout and split_sets(reading(self.arrays, layout, knobs), self.spec, knobs)
        return split if split and _fits_scratch(split) else None

    def _add_with_sums(self, stage: Stage, order: tuple[int, ...], pinned: Variant | None) -> None:
        """Blocks that each take many whole sets can add up sums over all sets on the way."""
        kept = tuple(axis for axis, size in enumerate(stage.set_shape) if size != 1)
        sums = [one for one in stage.outputs if one.summed]
        if not kept or 0 in stage.shape or any(lowering.summed_axes(self.arrays, stage, one) != kept for one in sums):
            raise DoesNotFit
        geometry = self._choose(layout_of(self.arrays, stage), pinned)
        apart = geometry.width if geometry.peels else 1
        if geometry.splits > 1 or geometry.layout.sets.size != prod(stage.set_shape):
            raise DoesNotFit
        if geometry.sum_bytes and (
            geometry.items > geometry.held or (geometry.peels and len(geometry.layout.sets.axes) > 1)
        ):
            raise DoesNotFit
        per_sm = resident_blocks(self.spec, geometry.threads, _registers(geometry), geometry.shared_bytes)
        wave = self.spec.sm_count * per_sm * (1 if geometry.sum_bytes else policy.SET_SUM_WAVES)
        waves = ceil_div(geometry.tiles * geometry.turns, wave * policy.MOST_SUM_CHAIN)
        blocks = min(round_up(geometry.tiles, apart), max(wave * waves // apart, 1) * apart)
        stage, later = lowering.through_parts(self.arrays, stage, blocks, order)
        self._launch(geometry._replace(layout=layout_of(self.arrays, stage, geometry.layout.lead_name)), tiles=blocks)
        self.reasons.append(
            f"each of {blocks} blocks adds up its sets' sums, and a small launch adds those, with no atomics"
        )
        for one in later:
            self.add(one)

    def _add_in_parts(self, geometry: Geometry, order: tuple[int, ...]) -> None:
        stage, columns, lead = geometry.layout.stage, geometry.layout.sets.size, geometry.layout.lead_name
        start = self.arena.take(ceil_div(geometry.splits * columns * geometry.accumulator_bytes, 16), 16)
        parts = Parts.of(geometry, start)
        self._launch(geometry, parts, leaves=True)
        self.reasons.append(f"too few sets fill the device: {geometry.splits} blocks share each, and leave parts")
        maps = any(not one.per_set for one in stage.outputs)
        if maps and not geometry.layout.columns and not geometry.layout.borrowed:
            self.reasons.append("a second launch fuses them and maps the values, starting with those still in L2")
            self._launch(geometry, parts)
            return
        # With many sets to a block, each would fuse too many parts. Parts are numbered as this layout's sets are.
        reducing, mapping = lowering.apart(self.arrays, stage, order)
        layout = layout_of(self.arrays, reducing._replace(outputs=(*reducing.outputs, *mapping.outputs)), lead)
        fusing = Geometry(
            layout._replace(reduced=layout.reduced.with_axes(()), columns=False), geometry.accumulator_bytes, 1
        )
        self._launch(split_sets(fusing, self.spec, {"l": _fusing_lanes(parts, layout, self.spec)}), parts, maps=False)
        if maps:
            self.reasons.append(
                "a small launch fuses them, and a third maps the values, starting with those still in L2"
            )
            self.add(mapping, Variant.of("split"))

    def _launch(
        self, geometry: Geometry, parts: Parts | None = None, *, leaves: bool = False, maps: bool = True, tiles: int = 0
    ) -> None:
        if geometry.shared_bytes > shared_room(self.spec):
            raise DoesNotFit(f"variant: a block would take {geometry.shared_bytes} bytes of shared memory")
        if self.variant is None:
            self.variant = _variant(geometry)
            self.reasons += _reasons(geometry)
        launch = launch_of(
            self.arrays, geometry, parts, leaves=leaves, maps=maps and not leaves, tiles=tiles, wide=self.wide
        )
        pointers = (*(self._place(operand.name) for operand in geometry.layout.operands), *self.fault_words)
        self.launches.append(launch._replace(pointers=pointers))

    def _place(self, name: str) -> int | InScratch:
        if name not in self.places:
            self.places[name] = InScratch(self.arena.take(self.arrays[name].size * self.arrays[name].dtype.itemsize, 1))
        return self.places[name]


def _fits_scratch(split: Geometry) -> bool:
    """The parts, and the statistics, which are no larger."""
    layout = split.layout
    input_bytes = layout.sets.size * layout.reduced.size * layout.operands[layout.lead].dtype.itemsize
    return not layout.stage.statistics or (
        split.splits + 1
    ) * layout.sets.size * split.accumulator_bytes <= scratch_limit(input_bytes)


def _fusing_lanes(parts: Parts, layout: Layout, spec: DeviceSpec) -> int:
    """The launch is short and bound by latency, so it takes as many lanes as the device has idle."""
    return floor_power_of_two(min(parts.of_set.size // 2, spec.sm_count * THREADS // layout.sets.size, THREADS))


def _gains_from_sharing(start: Geometry) -> bool:
    """Operands that all sets have in common, if they are too large for L1, come from L2 again for each block."""
    layout = start.layout
    if layout.columns or layout.crossing or any(not one.per_set for one in layout.stage.outputs):
        return False
    common = [k for k in start.inputs("FRESH") if not layout.sets.inner.strides[k] and layout.reduced.inner.strides[k]]
    common_bytes = sum(layout.operands[k].dtype.itemsize for k in common)
    is_large = common_bytes * layout.reduced.size > policy.COMMON_BYTES_IN_L1
    return (
        is_large
        and common_bytes * start.width > start.item_bytes // 2
        and layout.sets.inner.size >= policy.SHARING_SETS
    )


def _suits_staging(start: Geometry, slabs: Slabs) -> bool:
    """In place, a set takes enough lanes to fill sectors, and each of them works out its statistics."""
    layout = start.layout
    itemsize, count = layout.operands[layout.lead].dtype.itemsize, layout.reduced.size
    size, load_bytes = count * itemsize, start.width * itemsize
    if size * layout.sets.size < policy.STAGED_FROM_BYTES:
        return False
    if size * slabs.sets > policy.MOST_SLAB_BYTES or count > policy.MOST_STAGED_COUNT:
        return False
    if layout.columns:
        if start.sum_bytes or all(one.per_set for one in layout.stage.outputs):
            return bool(narrow_slots(start)) and (not start.sum_bytes or count <= policy.MOST_HELD)
        return slabs.sets * itemsize < SECTOR_BYTES or load_bytes < REGISTER_BYTES  # stores would not fill sectors
    if count == start.width:
        return False
    if start.peels or load_bytes < VECTOR_BYTES:
        return size <= (policy.STAGED_WITH_SUMS_BYTES if start.sum_bytes else policy.STAGED_BYTES)
    # Whole vectors are as quick where they lie, unless they leave lanes idle.
    return size <= policy.STAGED_BYTES // 2 and count.bit_count() > 1 and not start.sum_bytes


def _registers(geometry: Geometry) -> int:
    return register_budget(max(geometry.per_sm, geometry.threads // THREADS))


def _variant(geometry: Geometry) -> Variant:
    block = {"l": geometry.lanes, "x": geometry.slots}
    if geometry.staged:
        return Variant.of("staged", v=geometry.width, **block)
    if not (geometry.held or geometry.stashed):
        return Variant.of("split", v=geometry.width, **block, s=geometry.splits)
    return Variant.of("held", v=geometry.width, **block)


def _reasons(geometry: Geometry) -> list[str]:
    layout = geometry.layout
    vector_bytes = geometry.width * layout.operands[layout.lead].dtype.itemsize
    direction = f"{geometry.width} neighbouring sets" if layout.columns else "a set"
    reasons = [
        f"{geometry.lanes} lanes share {direction}, in loads of {vector_bytes} bytes"
        + ", between scalar heads and tails" * geometry.peels
    ]
    if geometry.staged:
        reasons.append("sets are short, so tiles of them pass through shared memory in 16-byte pieces")
    if layout.stage.statistics and (geometry.held or geometry.stashed):
        again = geometry.items - geometry.held - geometry.stashed
        kept = f"of a lane's {geometry.items} loads, {geometry.held} stay in registers"
        reasons.append(
            kept
            + f" and {geometry.stashed} in shared memory" * (geometry.stashed > 0)
            + f"; {again} are read again" * (again > 0)
        )
    return reasons
