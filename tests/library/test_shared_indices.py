"""Long lines that share their indices or groups, as the channels of a point cloud or an image do."""

from functools import partial

import numpy as np
import pytest
import segment_cases
from arrays import BF16, values
from index_cases import Call, draw_indices

import warpfold as wf
from warpfold.families.indexing import planner
from warpfold.variant import Variant


def layouts_of(rng, array):
    """The same values, with gaps between the lines, and in lines that run backwards."""
    padded = np.zeros((*array.shape[:-1], array.shape[-1] + 3), array.dtype)
    padded[..., 3:] = array
    return [array, padded[..., 3:], array[::-1].copy()[::-1]][rng.integers(3)]


@pytest.mark.parametrize(
    ("dtype", "reduction", "options"),
    [
        ("f4", "add", {}),
        (BF16, "mean", {}),
        ("f8", "product", {"include_self": False}),
        ("u1", "max", {"include_self": False}),
        ("i8", "mean", {"include_self": False}),
    ],
)
@pytest.mark.parametrize("variant", ["stretches-c2-s1", "stretches-c1-s3"])
def test_each_batch_has_a_list_of_its_own(kernel_device, variant, dtype, reduction, options):
    rng, shape = np.random.default_rng(0), (2, 3, 16_001)
    for slots in (1, 40, 3000):
        index = np.broadcast_to(draw_indices(rng, (2, 1, shape[2]), slots, np.dtype("i4"), strays=True), shape)
        source = values(rng, shape, dtype)
        source = layouts_of(rng, (1 + source / 1000).astype(dtype) if reduction == "product" else source)
        table = np.asfortranarray(values(rng, (2, 3, slots), dtype))
        call = Call("scatter", table, [index], source, 2, reduction, mode="drop", **options)
        call.check(call.run(kernel_device, call.plan(variant=variant, index_strides=index.strides)))


def test_runs_that_span_threads_warps_and_stretches(kernel_device):
    rng = np.random.default_rng(0)
    index = np.repeat([3, 4, 9, 11, 70, 20, 49, 0], [1, 14, 15, 480, 300, 16_000, 7, 1000])
    for order in (index, rng.permutation(index), np.full_like(index, 70)):
        call = Call("index_add", values(rng, (3, 50), "f4"), [order], values(rng, (3, len(index)), "f4"), 1, "add")
        call.options["mode"] = "drop"
        call.check(call.run(kernel_device, call.plan(variant="stretches-c2-s1")))


def test_an_index_of_several_axes_in_another_order_than_the_values(kernel_device):
    rng = np.random.default_rng(0)
    index, source = np.asfortranarray(rng.integers(0, 30, (90, 101))), values(rng, (4, 90, 101), "i4")
    table, wanted = kernel_device.put(np.zeros((4, 30), "i4")), np.zeros((4, 30), "i4")
    arrays = table, kernel_device.put(index), kernel_device.put(source)
    wf.plan_of(wf.index_add, *arrays, 1).pinned("stretches").run(*arrays)
    np.add.at(wanted, (slice(None), index), source)
    np.testing.assert_array_equal(kernel_device.get(table), wanted)


@pytest.mark.parametrize(("function", "lists"), [("index_add", ()), ("scatter", (2,))])
def test_many_parts_repeat_bit_for_bit(kernel_device, function, lists):
    rng = np.random.default_rng(0)
    source = values(rng, (2, 150_000), "f8") * 10 ** rng.uniform(-9, 9, 150_000)
    index = rng.zipf(1.5, (*lists, 150_000)) % 37
    call = Call(function, np.zeros((2, 37)), [index], source, 1, "add", deterministic=True, mode="raise")
    plan = call.plan()
    assert plan.variant.startswith("stretches")
    results = [call.run(kernel_device, plan) for _ in range(3)]
    call.check(results[0])
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize(("op", "variant"), [("sum", "scattered"), ("mean", "scattered"), ("var", "private-v4")])
def test_groups_along_long_lines(kernel_device, op, variant):
    rng = np.random.default_rng(0)
    x, groups = values(rng, (6, 9000), "f4"), rng.integers(-1, 60, 9000)
    x[:, groups == 5] = -0.0
    call = segment_cases.Call(x, groups, op, 1, size=64, mode="drop")
    call.check(call.run(kernel_device, variant))


@pytest.mark.parametrize("strategy", [name for name in planner.WRITES if name != "direct"])
def test_groups_are_checked_then_filled_then_scattered_by_any_strategy(kernel_device, monkeypatch, strategy):
    monkeypatch.setattr(planner, "choose", partial(planner.choose, pinned=Variant(strategy)))
    rng, lines = np.random.default_rng(0), 1 if strategy in ("bucketed", "queued") else 6
    # A plan is kept for its shapes, so each strategy gets a size of its own.
    items, size = 300 if strategy in ("keyed", "repeated") else 9000, 60 + list(planner.WRITES).index(strategy)
    x, groups = values(rng, (lines, items), "i8"), rng.integers(0, 50, items)
    call = segment_cases.Call(x, groups, "sum", 1, size=size)
    out = kernel_device.put(np.full((size, lines), 7, "i8").T)
    groups[-2] = size
    with pytest.raises(IndexError, match=f"group {size} "):
        call.run(kernel_device, "scattered", out=out)
    assert (kernel_device.get(out) == 7).all()
    groups[-2] = 0
    call.check(call.run(kernel_device, "scattered", out=out))


@pytest.mark.parametrize(("lines", "dtype"), [(3, "f4"), (8, "f4"), (200, "f4"), (67, "f8"), (272, "u1"), (12, BF16)])
def test_picks_along_the_last_axis_of_a_transposed_table(kernel_device, lines, dtype):
    """Rows of several boxes, with a last box that is short both ways."""
    rng = np.random.default_rng(0)
    table = values(rng, (2, 90, lines), dtype).transpose(0, 2, 1)
    for view in (table, table[:, ::-1]):
        index = np.broadcast_to(draw_indices(rng, (2, 1, 75), 90, np.dtype("i4"), strays=True), (2, lines, 75))
        read = Call("gather", view, [index], axis=2, mode="drop")
        read.check(read.run(kernel_device))
        source = values(rng, (2, lines, 75), dtype)
        write = Call("index_add", view, [rng.permutation(90)[:75]], source, 2, "add", mode="raise", unique_indices=True)
        write.check(write.run(kernel_device))


@pytest.mark.parametrize("dtype", ["f4", "c8", "u1"])
def test_a_copy_of_the_table_keeps_every_bit(kernel_device, dtype):
    rng = np.random.default_rng(0)
    table = rng.integers(0, 256, (3, 13, 1000 * np.dtype(dtype).itemsize), "u1").view(dtype)[:, :0:-1, 1::2]
    index = np.broadcast_to(rng.integers(-500, 500, (2, 1, 777)), (2, 11, 777))
    arrays = kernel_device.put(table), kernel_device.put(index)
    result = kernel_device.get(wf.plan_of(wf.gather, *arrays, 2).pinned("transposed").run(*arrays))
    assert result.tobytes() == np.take_along_axis(table[:2, :11], index, 2).tobytes()
