"""Scatter mean, include_self, wrap_negative_indices, and indices of any shape."""

from functools import partial

import numpy as np
import pytest
from arrays import BF16, random_view, values
from index_cases import Call, draw_indices, large_shapes, random_call, small_shapes

import warpfold as wf
from warpfold import program
from warpfold.families.indexing.numpy_cells import BLOCK_ITEMS


@pytest.mark.parametrize(("shapes", "count"), [(small_shapes, 200), (partial(large_shapes, size=2 * BLOCK_ITEMS), 8)])
def test_random_scatters_on_the_numpy_path(cpu, shapes, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        call = random_call(rng, "scatter", shapes=shapes, unique=rng.random() < 0.1)
        if call.table.dtype != bool and rng.random() < 0.4:
            call.reduction = "mean"
        call.options["include_self"] = rng.random() < 0.3
        call.options["wrap_negative_indices"] = call.options["mode"] == "raise"
        call.check(call.run(cpu))


@pytest.mark.parametrize(
    ("variant", "dtype", "reduction", "include_self", "wide"),
    [
        ("direct", "f4", "mean", True, False),
        ("serial", "i2", "mean", False, False),
        ("private-w1", "i1", "add", False, False),
        ("private-s3", BF16, "mean", False, False),
        ("owned", "i2", "mean", False, False),
        ("keyed", "f4", "max", False, True),
        ("sifted", "f2", "mean", False, True),
        ("cached", "u4", "mean", True, False),
        ("bucketed", "f4", "mean", True, False),
        ("hashed", "f2", "min", False, False),
        ("sorted-r8", "f4", "product", False, False),
        ("sorted-r8", "f4", "mean", True, True),
    ],
)
def test_every_strategy_counts(kernel_device, monkeypatch, variant, dtype, reduction, include_self, wide):
    if wide:
        monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    rng, count = np.random.default_rng(0), 13 if variant in ("direct", "serial") else 300
    options = {"mode": "drop", "wrap_negative_indices": False, "unique_indices": variant == "direct"}
    for kind in ("ties", "zeros", "plain"):  # the first two make totals that equal the identity
        index = draw_indices(rng, count, 200, np.dtype("i8"), strays=True)
        index = rng.permutation(200)[:count] if variant == "direct" else index
        table, source = values(rng, (200, 8), dtype), values(rng, (count, 8), dtype, kind)
        rows = np.broadcast_to(index[:, None], source.shape)
        call = Call("scatter", table, [rows], source, 0, reduction, include_self=include_self, **options)
        call.check(call.run(kernel_device, call.plan(variant=variant)))


@pytest.mark.parametrize("variant", ["hashed", "keyed", "sifted"])
def test_an_update_that_equals_the_identity_replaces_its_cell(kernel_device, variant):
    table, source = np.full((200, 8), 7, "f4"), np.resize(np.array([-np.inf, np.nan, 1], "f4"), (300, 8))
    rows = np.broadcast_to(np.arange(300)[:, None] % 150, source.shape)
    call = Call("scatter", table, [rows], source, 0, "max", include_self=False, mode="drop")
    call.check(call.run(kernel_device, call.plan(variant=variant)))


def test_a_count_is_not_kept_in_a_half(device):
    out, source = device.put(np.array([100, 7], BF16)), device.put(np.tile([1, 3], 300).astype(BF16))
    wf.scatter(out, device.put(np.zeros(600, "i8")), source, 0, reduction="mean", include_self=False)
    assert device.get(out).astype("f4").tolist() == [2, 7]


@pytest.mark.parametrize(("mode", "wanted"), [("drop", [0, 2, 0]), ("clip", [1, 2, 1]), ("wrap", [3, 2, 3])])
def test_negative_indices_can_be_out_of_range(device, mode, wanted):
    x, index = device.put(np.array([1, 2, 3], "f4")), device.put(np.array([-1, 1, -100], "i1"))
    for read in (wf.index_select, wf.gather):
        assert device.get(read(x, index, 0, mode=mode, wrap_negative_indices=False)).tolist() == wanted
    with pytest.raises(IndexError, match="index -1 is"):
        wf.index_select(x, index, wrap_negative_indices=False)


@pytest.mark.parametrize(("index_shape", "axis"), [((), 1), ((3, 5), 0), ((2, 1, 4), 1), ((0, 3), 2)])
def test_an_index_of_any_shape(device, index_shape, axis):
    rng = np.random.default_rng(0)
    x, index = random_view(rng, values(rng, (6, 7, 8), "i4")), random_view(rng, rng.integers(-6, 6, index_shape))
    picked = wf.index_select(device.put(x), device.put(index), axis)
    np.testing.assert_array_equal(device.get(picked), np.take(x, index, axis), strict=True)
    added = wf.index_add(device.put(x), device.put(index), picked, axis)
    np.add.at(x, (slice(None),) * axis + (index,), device.get(picked))
    np.testing.assert_array_equal(device.get(added), x)


@pytest.mark.parametrize("variant", ["owned", "repeated"])
def test_a_product_without_self_in_many_short_lines(kernel_device, variant):
    rng = np.random.default_rng(0)
    index = np.broadcast_to(rng.integers(0, 7, 40), (300, 40))
    source, options = 1 + values(rng, index.shape, "f4") / 8, {"mode": "raise", "include_self": False}
    call = Call("scatter", values(rng, (300, 9), "f4"), [index], source, 1, "product", **options)
    call.check(call.run(kernel_device, call.plan(variant=variant, index_strides=index.strides)))
