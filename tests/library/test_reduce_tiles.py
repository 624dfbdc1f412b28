"""How the tiled traversal reads its sets and stores its results."""

import numpy as np
import pytest
from arrays import values
from expected import assert_reduced
from test_reduce_layouts import check

import warpfold as wf


@pytest.mark.parametrize(("dtype", "length"), [("u1", 2), ("f2", 6), ("f4", 4)])
def test_a_tile_reads_aligned_sets_whole(kernel_device, dtype, length):
    x = values(np.random.default_rng(6), (45, 70, length), dtype, "ties").transpose(2, 1, 0)[::-1]
    source = wf.plan_of(wf.argmax, kernel_device.put(x), 0).pinned("tiled-k2").source
    assert f"ROW_WIDTH = {length & -length};" in source and "ROW_SHIFTS = false;" in source
    check(kernel_device, ("sum", "argmax"), x, (0,), "tiled-k2")


@pytest.mark.parametrize("dtype", ["u1", "f2"])
@pytest.mark.parametrize(
    ("shape", "variant"),
    [((77, 92), "tiled-k4"), ((83, 37), "tiled-k4-r4"), ((9, 301), "tiled-k4-r8"), ((3, 70, 45), "tiled-v4-r24-a2")],
)
def test_narrow_results_of_a_tile_are_stored_in_words_at_any_address(kernel_device, dtype, shape, variant):
    x = values(np.random.default_rng(6), (2, *shape[::-1]), dtype).transpose(0, *range(len(shape), 0, -1))
    array = kernel_device.put(x)
    plan = wf.plan_of(wf.max, array, 0).pinned(variant)
    assert "PACKED = 1;" not in plan.source
    for start in range(4):
        out = kernel_device.put(np.zeros(np.prod(shape) + start, dtype)[start:].reshape(shape))
        plan.run(array, out=out[None])
        assert_reduced("max", x, 0, kernel_device.get(out))
    kernel_device.check_guards()


@pytest.mark.parametrize(
    ("dtype", "planes", "length", "variant"),
    [
        ("u1", 3, 2000, "v16"),
        ("u1", 24, 528, "v16"),
        ("u1", 8, 1001, "v8-a2"),
        ("f2", 6, 808, "v8"),
        ("f8", 8, 302, "v2"),
    ],
)
def test_planes_are_interleaved_through_swizzled_slots(kernel_device, dtype, planes, length, variant):
    x = values(np.random.default_rng(6), (2, planes, length), dtype).transpose(0, 2, 1)
    array = kernel_device.put(x)
    plan = wf.plan_of(wf.max, array, 0).pinned(f"tiled-{variant}-r4")
    assert "SWIZZLES = true;" in plan.source
    for start in range(4):
        out = kernel_device.put(np.zeros(planes * length + start, dtype)[start:].reshape(length, planes))
        plan.run(array, out=out[None])
        assert_reduced("max", x, 0, kernel_device.get(out))
    kernel_device.check_guards()


def test_a_tile_reads_a_set_as_one_run_though_its_positions_are_in_another_order(kernel_device):
    x = values(np.random.default_rng(6), (45, 70, 3, 3), "u1", "ties").T
    assert "ROW_WIDTH = 8;" in wf.plan_of(wf.argmax, kernel_device.put(x), (0, 1)).pinned("tiled").source
    check(kernel_device, ("sum", "argmax"), x, (0, 1), "tiled")
