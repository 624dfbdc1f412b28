"""Calls that first copy a write's values, or a read's table, into the order of what they write."""

from functools import partial

import numpy as np
import pytest
import segment_cases
from arrays import BF16, values
from index_cases import Call, draw_indices

import warpfold as wf
from warpfold.families.indexing import planner
from warpfold.variant import Variant


def permuted_table(rng, dtype):
    return values(rng, (11, 37, 20), dtype).transpose(0, 2, 1)[::-1]


@pytest.mark.parametrize(
    ("function", "index_shape", "axis", "reduction", "dtype", "source_dtype"),
    [
        ("index_add", (30,), 0, "add", BF16, "f4"),
        ("index_add", (6, 5), 1, "add", "u1", "u1"),
        ("scatter", (9, 50, 33), 1, "none", "f2", "f2"),
        ("scatter", (25, 20, 37), 0, "max", "i8", "i2"),
        ("scatter", (11, 20, 3), 2, "mean", "f4", "f4"),
    ],
)
@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_each_kind_of_write(kernel_device, function, index_shape, axis, reduction, dtype, source_dtype, mode):
    rng = np.random.default_rng(0)
    table = permuted_table(rng, dtype)
    index = draw_indices(rng, index_shape, table.shape[axis], np.dtype("i4"), strays=mode == "drop")
    shape = index_shape if function == "scatter" else (*table.shape[:axis], *index_shape, *table.shape[axis + 1 :])
    call = Call(function, table, [index], values(rng, shape, source_dtype)[..., ::-1], axis, reduction, mode=mode)
    arrays = [kernel_device.put(array) for array in (table, index, call.source)]
    options = {"reduction": reduction} if function == "scatter" else {}
    plan = wf.plan_of(getattr(wf, function), *arrays, axis, mode=mode, **options).pinned("reordered")
    call.check(call.run(kernel_device, plan))


@pytest.mark.parametrize(
    ("function", "index_shape", "axis", "dtype"),
    [
        ("index_select", (30,), 0, BF16),
        ("index_select", (6, 5), 1, "u1"),
        ("index_select", (), 0, "f4"),
        ("index_select", (2, 3), 2, "u1"),
        ("gather", (9, 50, 33), 1, "f2"),
        ("gather", (11, 20, 3), 2, "i8"),
    ],
)
@pytest.mark.parametrize("mode", ["raise", "wrap"])
def test_each_kind_of_read(kernel_device, function, index_shape, axis, dtype, mode):
    rng = np.random.default_rng(0)
    table = permuted_table(rng, dtype)
    index = draw_indices(rng, index_shape, table.shape[axis], np.dtype("i4"), strays=mode == "wrap")
    call = Call(function, table, [index], None, axis, mode=mode)
    plan = wf.plan_of(getattr(wf, function), *map(kernel_device.put, (table, index)), axis, mode=mode)
    call.check(call.run(kernel_device, plan.pinned("reordered")))


@pytest.mark.parametrize("picks", [32, 64, 128])
def test_a_read_copies_the_smaller_of_its_table_and_its_result(picks):
    channels_last = np.empty((64, 32, 32, 96), "f2").transpose(0, 3, 1, 2)
    with wf.emulating():
        plan = wf.plan_of(wf.index_select, channels_last, np.zeros(picks, "i8"), 0)
        assert (plan.variant, plan.workspace_size) == ("reordered", channels_last[:picks].nbytes)


@pytest.mark.parametrize("mode", ["raise", "clip"])
def test_a_read_fills_a_strided_out_and_leaves_it_alone_at_a_fault(kernel_device, mode):
    table = permuted_table(np.random.default_rng(0), "f2")
    wide = kernel_device.put(np.full((3, 20, 75), 7, "f2"))
    x, out, index = kernel_device.put(table), wide[:, ::-1, 1::2], kernel_device.put(np.array([4, 11, 0]))
    plan = wf.plan_of(wf.index_select, x, index, 0, mode=mode).pinned("reordered")
    expected = np.full(wide.shape, 7, "f2")
    if mode == "raise":
        with pytest.raises(IndexError, match="index 11 "):
            plan.run(x, index, out=out)
    else:
        plan.run(x, index, out=out)
        expected[:, ::-1, 1::2] = table[[4, 10, 0]]
    np.testing.assert_array_equal(kernel_device.get(wide), expected)


def test_a_bad_index_is_named_at_its_own_place_and_nothing_is_written(kernel_device):
    rng = np.random.default_rng(0)
    table, index = permuted_table(rng, "f4"), rng.integers(0, 11, (5, 20, 37))
    index[3, 2, 30] = 11
    arrays = [kernel_device.put(array) for array in (table, index, np.ones(index.shape, "f4"))]
    with pytest.raises(IndexError, match=r"index\[3, 2, 30\]"):
        wf.plan_of(wf.scatter, *arrays, 0).pinned("reordered").run(*arrays)
    np.testing.assert_array_equal(kernel_device.get(arrays[0]), table)


def test_copies_do_not_stand_in_for_the_check_of_groups(kernel_device, monkeypatch):
    """So few groups are checked by the launch that writes them, which comes after the result is filled."""
    monkeypatch.setattr(planner, "choose", partial(planner.choose, pinned=Variant("reordered")))
    call = segment_cases.Call(np.ones((5, 3), "i8"), np.array([0, 19, 1]), "sum", 1, size=19)
    out = kernel_device.put(np.full((19, 5), 7, "i8").T)
    with pytest.raises(IndexError, match="group 19 "):
        call.run(kernel_device, "scattered", out=out)
    assert (kernel_device.get(out) == 7).all()


def test_values_in_the_tables_order_are_refused():
    with pytest.raises(ValueError, match="another order than the table"):
        wf.IndexingPlan(wf.Scatter(0, "add"), (9, 8), "f4", (5,), "i8", device="h100", variant="reordered")
