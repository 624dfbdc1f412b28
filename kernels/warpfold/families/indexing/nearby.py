"""Plans the choice between atomics and buckets for a table that leaves L2, which a sample of the indices makes.

Atomics on the table itself are the quickest way while they find their cells in a cache, and by far the slowest when
they do not.
"""

from functools import partial

from warpfold.architectures import DeviceSpec
from warpfold.families.indexing import accumulation, policy, survey
from warpfold.families.indexing.layout import Layout


def serves(layout: Layout) -> bool:
    return accumulation.needs_only_atomics(layout) and layout.row_size == 1


def pays(layout: Layout, spec: DeviceSpec) -> bool:
    line_bytes = layout.slots.size * layout.cells(layout.batch).slot_step * layout.table_dtype.itemsize
    return serves(layout) and layout.item_count >= policy.SHORTCUT_FROM_ITEMS and 2 * line_bytes > spec.l2_bytes


def shortcut(layout: Layout, spec: DeviceSpec) -> survey.Shortcut:
    reason = (
        "a sample of the indices comes first, and if they lie near each other or repeat, atomics go to the table itself"
    )
    return survey.Shortcut("a", pays(layout, spec), partial(_way, layout, spec), reason)


def _way(layout: Layout, spec: DeviceSpec, _: int | None) -> survey.Way:
    plan = survey.Survey(layout, spec, per_sm=1, blocks=1)
    near_cells = int(policy.NEAR_L2_SHARE * spec.l2_bytes) // layout.table_dtype.itemsize
    sample = plan.launch("survey_spread", {"BUSY_ONE_IN": policy.BUSY_ONE_IN}, {"near_cells": near_cells})
    return survey.Way([sample], accumulation.plan_in_place(layout, spec, {}).program.launches, 0, plan.blocks)
