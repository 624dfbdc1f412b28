"""How lines lie in a block's shared memory, and how an overwrite finds its winners' values."""

import numpy as np
import pytest
from arrays import values
from index_cases import Call

import warpfold as wf


def scatter(dtype, table_shape, updates, axis, order="C", reduction="none"):
    rng = np.random.default_rng(3)
    shape = (*table_shape[:axis], updates, *table_shape[axis + 1 :])
    table, index = values(rng, table_shape, dtype).copy(order), rng.integers(0, table_shape[axis], shape)
    return Call("scatter", table, [index], values(rng, shape, dtype), axis, reduction, mode="raise")


def pinned(call, device, variant):
    arrays = [device.put(array) for array in (call.table, *call.indices, call.source) if array is not None]
    options = {"reduction": call.reduction} if call.function == "scatter" else {}
    return wf.plan_of(getattr(wf, call.function), *arrays, call.axis, **options).pinned(variant)


@pytest.mark.parametrize("variant", ["private-s1-w1", "owned-w1", "keyed", "bucketed"])
@pytest.mark.parametrize("dtype", ["u1", "f2"])
def test_narrow_winners_ride_with_their_numbers(kernel_device, dtype, variant):
    call = scatter(dtype, (7, 40, 9), 90, 1)
    plan = pinned(call, kernel_device, variant)
    assert "CARRIES_WINNER = 1;" in plan.source and "using Input = u32;" in plan.source
    call.check(call.run(kernel_device, plan))


@pytest.mark.parametrize(("updates", "carries"), [(2**16 - 1, True), (2**16, False)])
def test_the_last_number_that_fits_beside_a_half(kernel_device, updates, carries):
    call = scatter("f2", (9000,), updates, 0)
    plan = pinned(call, kernel_device, "private-s1-w1")
    assert ("CARRIES_WINNER = 1;" in plan.source) == carries
    call.check(call.run(kernel_device, plan))


@pytest.mark.parametrize(("lines", "stages"), [(9, True), (27, True), (12, False)])
def test_values_are_staged_if_a_tile_has_whole_groups_of_lines(kernel_device, lines, stages):
    call = scatter("f4", (7, 40, 9), 50, 1)
    plan = pinned(call, kernel_device, f"private-c{lines}-s1-w1")
    assert ("STAGES = true;" in plan.source) == stages
    call.check(call.run(kernel_device, plan))


@pytest.mark.parametrize("variant", ["private-c32-s1-w1", "private-c16-s2-w0", "private-c32-p2-s1-w1"])
@pytest.mark.parametrize("reduction", ["none", "max", "mean"])
def test_a_transposed_table_has_gaps_in_shared_memory(kernel_device, reduction, variant):
    call = scatter("f4", (70, 23), 300, 1, "F", reduction)
    call.check(call.run(kernel_device, pinned(call, kernel_device, variant)))


@pytest.mark.parametrize(("dtype", "lines"), [("f4", 128), ("f2", 131), ("u1", 160)])
def test_picks_from_a_transposed_table_with_gaps(kernel_device, dtype, lines):
    given = scatter(dtype, (lines, 23), 300, 1, "F")
    call = Call("gather", given.table, given.indices, axis=1, mode="raise")
    plan = pinned(call, kernel_device, "staged-c64")
    assert plan.launches[-1].shared_bytes > 64 * 23 * call.table.itemsize + 16
    call.check(call.run(kernel_device, plan))


@pytest.mark.parametrize("variant", ["cached", "hashed", "private-s2"])
@pytest.mark.parametrize(("dtype", "row", "width"), [("f2", 24, 8), ("f4", 7, 1), ("u1", 6, 2)])
def test_winning_rows_cross_into_a_transposed_table(kernel_device, variant, dtype, row, width):
    """The last warp has entries to spare, and the table's rows descend."""
    rng = np.random.default_rng(3)
    table, index = np.asfortranarray(values(rng, (301, row), dtype))[:, ::-1], rng.integers(0, 301, 400)
    index = np.broadcast_to(index[:, None], (400, row))
    call = Call("scatter", table, [index], values(rng, index.shape, dtype), mode="raise")
    plan = pinned(call, kernel_device, variant)
    commit = plan.launches[-1].kernel.source
    assert f"WIDTH = {width};" in commit and "CROSSES = true;" in commit
    call.check(call.run(kernel_device, plan))


@pytest.mark.parametrize(("reduction", "row", "slots"), [("add", 3, 20_000), ("none", 11, 20_000), ("max", 1, 1 << 21)])
def test_a_crowded_class_of_cells_is_sifted_in_parts(kernel_device, reduction, row, slots):
    """All 600 cells hash to the first of 16 classes, whose table is made for a sixteenth of the 1,000 updates."""
    rng, cells = np.random.default_rng(3), np.arange(slots)
    crowded = np.argsort(cells * 0x9E3779B9 % 2**32)[:600]
    index = np.broadcast_to(rng.permutation(np.resize(crowded, 1000))[:, None], (1000, row))
    table, source = values(rng, (cells.size, row), "f4"), values(rng, index.shape, "f4")
    call = Call("scatter", table, [index], source, 0, reduction, mode="raise")
    plan = pinned(call, kernel_device, "sifted-b16")
    assert plan.launches[0].shared_bytes < crowded.size * 3 * 8
    call.check(call.run(kernel_device, plan))
