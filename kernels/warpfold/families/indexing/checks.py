"""Plans the pass over the indices that precedes a kernel which writes as it goes."""

from warpfold.architectures import DeviceSpec
from warpfold.dtypes import unsigned
from warpfold.families.indexing import policy
from warpfold.families.indexing.layout import INDICES, Layout
from warpfold.families.indexing.problem import Problem
from warpfold.program import InScratch, Launch, Program
from warpfold.view import View

# A kernel's pointers, as in indices.cuh, with the one index array taken from scratch.
_NARROWED_POINTERS = (0, InScratch(0), 2, 3, 4, 5)


def check_launch(layout: Layout, spec: DeviceSpec, slot_bytes: int = 0) -> Launch:
    """With `slot_bytes`, it also leaves the slots in scratch, in the order of the indices' memory."""
    axes = [axis for axis in (*layout.batch, *layout.updates) if any(axis.strides[INDICES:])]
    items = layout.space(axes, ignoring=range(INDICES), order_by=INDICES)
    loads = policy.batch_size(items.size, spec, policy.LOADS)
    return layout.flat_launch("check", items.size, loads, {"SLOT_BYTES": slot_bytes}, items=items)


def checks_before(layout: Layout, spec: DeviceSpec, blocks_see_all: bool = False) -> tuple[Launch, ...]:
    """None is needed where each block sees every index before it writes, or writes to a result of our own."""
    needed = layout.problem.raises and layout.problem.writes_callers_array and not blocks_see_all
    return (check_launch(layout, spec),) if needed else ()


def narrowed(layout: Layout, spec: DeviceSpec, program: Program) -> Problem | None:
    """The problem with the slots that a check leaves for indices, if that spares most of reading them again."""
    problem = layout.problem
    if len(problem.indices) > 1 or not program.launches[0].kernel.name.endswith("check"):
        return None
    (index,), (bound,) = problem.indices, problem.bounds
    slot_bytes = 1 if bound <= 1 << 8 else 2
    is_narrower = bound <= 1 << 16 and policy.NARROWING * slot_bytes <= index.dtype.itemsize
    if not is_narrower or index.distinct_bytes < policy.NARROW_FROM_L2_SHARE * spec.l2_bytes:
        return None
    paces = [abs(stride) for size, stride in zip(index.shape, index.strides, strict=True) if stride and size > 1]
    if len(set(paces)) < len(paces):  # windows that overlap have no one order in memory
        return None
    distinct = tuple(size if stride else 1 for size, stride in zip(index.shape, index.strides, strict=True))
    slots = View.dense(distinct, unsigned(slot_bytes), index.order)
    return problem._replace(indices=(slots.broadcast_to(index.shape),))


def after_narrowing(layout: Layout, spec: DeviceSpec, slots: View, program: Program) -> Program:
    """`program` is that of the narrowed problem. A strategy that starts with a check has no scratch of its own."""
    rest = (launch._replace(pointers=_NARROWED_POINTERS) for launch in program.launches[1:])
    return Program((check_launch(layout, spec, slots.dtype.itemsize), *rest), slots.distinct_bytes)
