"""What is particular to the traversals of groups: passes, chunks, crowded groups, and the choice among them."""

import dataclasses

import numpy as np
import pytest
from arrays import values
from segment_cases import Call
from test_segments import LAST_POSITIVE

import warpfold as wf
from warpfold import call as calls
from warpfold import program
from warpfold.families.indexing import radix
from warpfold.families.segments import private


def spreads(rng, items, size):
    uniform, stretches = rng.integers(0, size, items), np.arange(items) // 900 * 37 % size
    yield uniform
    yield np.sort(uniform)
    yield np.full(items, size - 1)
    yield np.full(items, -1)
    yield np.where(rng.random(items) < 0.8, stretches, uniform)  # one crowded group after another
    yield np.where(rng.random(items) < 0.01, uniform, np.arange(items) // 2500 % 2 * (size - 1))  # long gaps


@pytest.mark.parametrize("variant", ["dealt-g4-s9", "sorted"])
def test_three_radix_passes(kernel_device, monkeypatch, variant):
    for module in (radix, private):
        monkeypatch.setattr(module, "MAX_DIGIT_BITS", 4)
    calls._calls.clear()
    rng = np.random.default_rng(0)
    for groups in spreads(rng, 5000, 2049):
        call = Call(values(rng, 5000, "f4", "ties"), groups, ("sum", "argmax"), size=2049, mode="drop")
        call.check(call.run(kernel_device, variant))
    calls._calls.clear()


@pytest.mark.parametrize(
    ("variant", "shape", "axis"),
    [
        ("private-c2-s1", (6000,), 0),
        ("private-c2-s40", (2, 6000), 1),
        ("dealt-g64-s1", (6000,), 0),
        ("dealt-g64-s90", (6000,), 0),
    ],
)
def test_crowded_groups_in_one_chunk_and_in_many(kernel_device, variant, shape, axis):
    rng = np.random.default_rng(0)
    for groups in spreads(rng, 6000, 150):
        call = Call(values(rng, shape, "f4"), groups, "var", axis, 150, mode="drop")
        result = call.run(kernel_device, variant)
        call.check(result)
        assert call.run(kernel_device, variant).tobytes() == result.tobytes()


@pytest.mark.parametrize(("dtype", "columns"), [("c16", ()), ("i1", (3, 2))])
def test_the_widest_and_the_narrowest_values_are_dealt(kernel_device, dtype, columns):
    rng = np.random.default_rng(0)
    x, groups = (
        (values(rng, (3000, *columns), "i1") * (1 - 2j if dtype == "c16" else 1)).astype(dtype),
        rng.integers(0, 99, 3000),
    )
    result = Call(x, groups, "sum", size=99).run(kernel_device, "dealt")
    np.testing.assert_array_equal(result, [x[groups == group].sum(0) for group in range(99)])


def test_a_32_bit_sort_before_64_bit_segments(kernel_device, monkeypatch):
    """Sorted entries take two words each, so those who read them pass the limit first."""
    monkeypatch.setattr(program, "NARROW_LIMIT", 39_000)
    rng = np.random.default_rng(0)
    call = Call(values(rng, 20_000, "f4", "ties"), rng.integers(0, 1100, 20_000), "argmax", size=1100)
    call.check(call.run(kernel_device, "sorted"))


def test_a_users_instruction_of_any_size(kernel_device):
    rng = np.random.default_rng(0)
    x, groups = values(rng, 5000, "f4"), rng.zipf(1.2, 5000) % 3000
    wanted = wf.group_reduce(x, groups, 3000, LAST_POSITIVE)
    arrays = kernel_device.put(x), kernel_device.put(groups)
    for instruction, traversal in [
        (LAST_POSITIVE, "dealt"),
        (dataclasses.replace(LAST_POSITIVE, accumulator_size=40), "sorted"),
    ]:
        plan = wf.plan_of(wf.group_reduce, *arrays, 3000, instruction)
        assert plan.sku.traversal == traversal
        np.testing.assert_array_equal(kernel_device.get(plan.run(*arrays)), wanted)


def test_a_lone_launch_writes_nothing_after_a_bad_group(kernel_device):
    call = Call(np.ones((5, 64), "f4"), np.array([0, 1, 1, 0, 2]), "sum", size=2)
    out = kernel_device.put(np.zeros((2, 64), "f4"))
    assert len(wf.plan_of(wf.group_reduce, call.x, call.cuts, 2, "sum").on("h100").launches) == 1
    with pytest.raises(IndexError, match="group 2 "):
        call.run(kernel_device, out=out)
    assert not kernel_device.get(out).any()


@pytest.mark.parametrize(
    ("shape", "size", "op", "options", "traversal", "launches"),
    [
        ((1 << 26,), 1000, "sum", {}, "private", 2),
        ((1 << 26,), 1 << 20, "sum", {}, "dealt", 4),
        ((1 << 26,), 1 << 24, "var", {}, "dealt", 6),
        ((1 << 26,), 1 << 20, "max", {}, "scattered", None),
        ((1 << 26,), 1 << 20, "sum", {"deterministic": False}, "scattered", None),
        ((1 << 24, 2), 1 << 16, "max", {}, "dealt", 4),
        ((1 << 10, 64), 10, "sum", {}, "private", 2),
        ((1 << 10, 64), 10, "max", {}, "scattered", 2),
        ((1 << 20, 64), 10, "max", {}, "sorted", None),
    ],
)
def test_the_choice_of_traversal(shape, size, op, options, traversal, launches):
    x, groups = np.empty(shape, "f4"), np.empty(shape[0], "i4")
    plan = wf.plan_of(wf.group_reduce, x, groups, size, op, **options).on("h100")
    assert (plan.sku.traversal, plan.precision.deterministic) == (traversal, not options)
    assert launches in (None, len(plan.pinned(f"{traversal}-a0").launches if "-a" in plan.variant else plan.launches))
    assert plan.workspace_size < 20 * shape[0] + 16 * size + (32 << 20)


@pytest.mark.parametrize(
    ("shape", "size", "surveys"),
    [
        ((1 << 23,), 1 << 20, True),
        ((1 << 22,), 1 << 20, False),
        ((1 << 23,), 1 << 26, False),
        ((1 << 23,), 100, False),
        ((1 << 21, 16), 1 << 18, True),
        ((1 << 21, 32), 1 << 18, False),
    ],
)
def test_ids_are_surveyed_where_sorting_them_is_much_of_the_work(shape, size, surveys):
    plan = wf.plan_of(wf.group_reduce, np.empty(shape, "f4"), np.empty(shape[0], "i4"), size, "var").on("h100")
    assert ("-a" in plan.variant) == surveys
    assert plan.pinned(plan.variant).launches == plan.launches


@pytest.mark.parametrize(("items", "copies"), [(3000, 1), (1 << 24, 32)])
def test_only_long_chunks_repay_copies_of_the_sets(items, copies):
    plan = wf.plan_of(wf.group_reduce, np.empty(items, "f4"), np.empty(items, "i4"), 40, "sum").on("h100")
    assert plan.variant.startswith(f"private-v1-x1-c{copies}-")


def test_scratch_is_no_copy_of_rows_wider_than_an_id():
    groups = np.empty(1 << 24, "i8")
    narrow, wide = (wf.plan_of(wf.group_reduce, np.empty((1 << 24, n), "f4"), groups, 1 << 22, "sum") for n in (4, 8))
    assert narrow.on("h100").workspace_size < 1.05 * wide.on("h100").workspace_size < 20 << 24
