"""Lets a plan use copies in scratch for some of its arrays, which lie in another order."""

from collections.abc import Mapping

from warpfold.architectures import MIB, DeviceSpec
from warpfold.dtypes import unsigned
from warpfold.families.indexing.layout import Layout
from warpfold.families.reductions.family import REDUCTIONS
from warpfold.families.reductions.problem import Reduce
from warpfold.program import Arena, InScratch, Launch, Program
from warpfold.variant import DoesNotFit
from warpfold.view import View

MOST_COPIED_BYTES = 256 * MIB  # the copies should not be what runs out of memory


def through_copies(then: Program, layout: Layout, spec: DeviceSpec, copies: Mapping[int, tuple[View, View]]) -> Program:
    """`copies` has an array and its copy for some of the call's pointers, and `then` was planned for those copies."""
    is_plain = all(0 < array.distinct_bytes == copy.distinct_bytes for array, copy in copies.values())
    is_narrow = all(array.dtype.itemsize <= 8 for array, _ in copies.values())
    if not (is_plain and is_narrow) or sum(copy.distinct_bytes for _, copy in copies.values()) > MOST_COPIED_BYTES:
        most = MOST_COPIED_BYTES // MIB
        raise DoesNotFit(f"variant: copies take up to {most} MiB, of items of up to 8 bytes, with no broadcast")
    arena = Arena()
    arena.take(then.scratch_bytes, 1)
    places: dict[int | InScratch, InScratch] = {}
    launches: list[Launch] = []
    after: list[Launch] = []
    for pointer, (array, copy) in copies.items():
        place = places[pointer] = InScratch(arena.take(copy.distinct_bytes, 1))
        if layout.problem.request.reads and pointer == 1 + len(layout.problem.indices):
            after += _copying(copy, array, (place, pointer), spec)
        else:
            launches += _copying(array, copy, (pointer, place), spec)
    for launch in then.launches:
        own = launch.pointers or range(layout.pointer_count)
        launches.append(launch._replace(pointers=tuple(places.get(one, one) for one in own)))
    # Launches ahead of the first to write count as having checked the indices, which copies alone have not.
    first_to_write = then.first_to_write if then.launches[: then.first_to_write] else -len(launches)
    return then._replace(launches=(*launches, *after), scratch_bytes=arena.size, first_to_write=first_to_write)


def _copying(source: View, target: View, pointers: tuple[int | InScratch, ...], spec: DeviceSpec) -> list[Launch]:
    """A reduction over no axes is a copy, and knows how to cross two orders."""
    problem = Reduce("bitwise_or", (), False).pose(source._replace(dtype=unsigned(source.dtype.itemsize)))
    program = REDUCTIONS.plan(problem._replace(output_strides=target.element_strides("out")), spec, None).program
    return [launch._replace(pointers=pointers) for launch in program.launches]
