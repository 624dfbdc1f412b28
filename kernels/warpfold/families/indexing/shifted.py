"""Plans the read of unaligned rows in aligned vectors of the result."""

from collections.abc import Mapping

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import policy
from warpfold.families.indexing.checks import checks_before
from warpfold.families.indexing.direct import table_may_stay
from warpfold.families.indexing.layout import INDICES, TABLE, UPDATE, VALUES, Layout
from warpfold.family import Choice
from warpfold.policy import VECTOR_BYTES
from warpfold.program import Divisor, Program
from warpfold.space import ceil_div
from warpfold.variant import DoesNotFit, Variant


def pays(layout: Layout) -> bool:
    """Against `direct`, which would move a row in narrow pieces."""
    row = layout.space(layout.row, order_by=VALUES)
    width = layout.row_width(row)
    is_narrow = width * layout.table_dtype.itemsize <= policy.SHIFTED_PIECE_BYTES
    is_long = row.inner.size >= policy.SHIFTED_FROM_PIECES * width
    return is_narrow and is_long and layout.item_count >= policy.SHIFTED_FROM_ITEMS


def plan_shifted(layout: Layout, spec: DeviceSpec, knobs: Mapping[str, int]) -> Choice:
    table, itemsize = layout.problem.table, layout.table_dtype.itemsize
    items = layout.space([*layout.batch, *layout.updates, *layout.row], ignoring=[UPDATE], order_by=VALUES)
    run, width = items.inner, VECTOR_BYTES // itemsize
    has_rows = run.strides[TABLE] == 1 and not any(run.strides[INDICES:]) and run.size >= width > 1
    if not has_rows or items.only(VALUES).merged().strides_of(0) != [1]:
        raise DoesNotFit(f"variant: shifted needs a dense result, and rows of {VECTOR_BYTES} bytes or more")
    vectors = ceil_div(items.size + width - 1, width)
    loads = knobs.get("u", policy.batch_size(vectors, spec, policy.SHIFTED_LOADS))
    checks, (lowest, end) = checks_before(layout, spec), (at // itemsize for at in table.span())
    launch = layout.flat_launch(
        "shifted",
        vectors,
        loads,
        {"STREAMS": table_may_stay(layout, spec)},
        rows=items.with_inner(),
        run=Divisor(run.size),
        slots=layout.slots,
        vectors=vectors,
        last_start=items.size - width,
        lowest=lowest,
        inner_span=max(end - lowest - 3 * width, 0),
        checked_before=len(checks),
    )
    reason = f"rows are not aligned, so each {VECTOR_BYTES} bytes of the result are shifted out of aligned ones"
    return Choice(Variant.of("shifted", u=loads), Program((*checks, launch)), (reason,))
