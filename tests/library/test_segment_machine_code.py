"""The segment kernels as NVRTC compiles them: right, in bounds whatever the offsets, free of races, unspilled."""

from pathlib import Path

import numpy as np
import pytest
from arrays import BF16, values
from devices import needs_machine_code
from segment_cases import SPREADS, Call, draw_offsets
from test_machine_code import checked  # noqa: F401

import warpfold as wf
from warpfold.architectures import ARCHITECTURES
from warpfold.emulator import checking, lazy_array, tracing

pytestmark = needs_machine_code


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "has_index"),
    [
        ("sum", (9000,), BF16, False),
        ("softmax", (3000, 3), "f4", False),
        ("argmax", (500, 24), "f2", True),
        ("var", (700, 7), "f2", False),
        ("softmax", (200, 141), BF16, False),
    ],
)
def test_good_and_bad_offsets(checked, op, shape, dtype, has_index):  # noqa: F811
    rng, items = np.random.default_rng(0), shape[0]
    x, lists = values(rng, shape, dtype), {"index": rng.integers(-9, items + 9, items)} if has_index else {}
    for spread in SPREADS:
        call = Call(x, draw_offsets(rng, items, spread), op, mode="drop", **lists)
        call.check(call.run(checked, "ragged-s7"))
    for offsets in (rng.integers(-100, items + 100, 700), np.tile([0, items], 350), np.arange(700)[::-1] * 4):
        with checking(races=op != "softmax"):  # segments that overlap each write their values
            Call(x, offsets, op, mode="drop", **lists).run(checked, "ragged-s7")


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "size", "variant"),
    [
        ("mean", (2000, 2), "f4", 100, "private-s2"),
        ("var", (2000,), "f4", 9, "private-c32-s2"),
        ("argmax", (5000,), "f4", 3000, "dealt-g4-s6"),
        ("sum", (5000, 3), BF16, 3000, "dealt"),
        ("sum", (5000, 8), "f4", 3000, "sorted"),
    ],
)
def test_groups_in_any_order(checked, op, shape, dtype, size, variant):  # noqa: F811
    rng = np.random.default_rng(0)
    uniform = rng.integers(-9, size + 9, shape[0])
    for groups in (uniform, np.sort(uniform), rng.zipf(1.5, shape[0]) % size, np.full(shape[0], -1)):
        call = Call(values(rng, shape, dtype), groups, op, size=size, mode="drop")
        call.check(call.run(checked, variant))


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "variant"),
    [("softmax", (70, 21), BF16, "staged-r32"), ("argmax", (9, 640), "f4", "staged-r4-y1")],
)
def test_lines_that_share_their_offsets(checked, op, shape, dtype, variant):  # noqa: F811
    rng, items = np.random.default_rng(0), shape[1]
    x = values(rng, shape, dtype)
    for spread in SPREADS:
        call = Call(x, draw_offsets(rng, items, spread), op, 1, mode="drop")
        call.check(call.run(checked, variant))
    for offsets in (rng.integers(-100, items + 100, 70), np.tile([0, items], 35), np.arange(70)[::-1] * 4):
        Call(x, offsets, "sum", 1, index=rng.integers(-900, 900, items), mode="drop").run(checked, variant)


@pytest.mark.parametrize(
    ("op", "shape", "axis", "dtype"),
    [("var", (1 << 26,), 0, BF16), ("mean", (1 << 20, 64), 0, "f4"), ("var", (1 << 20, 64), 1, "f4")],
)
def test_the_usual_kernels_do_not_spill(op, shape, axis, dtype):
    offsets = np.empty(min(shape[axis] // 8, 1 << 16), "i8")
    plan = wf.plan_of(wf.segment_reduce, np.empty(shape, dtype), offsets, op, axis)
    for gpu in ("h100", "t4"):
        assert not any(kernel.spill_bytes for kernel in plan.on(gpu).compile())


@pytest.mark.parametrize(
    ("op", "dtype", "columns"), [("softmax", "f8", 5), ("var", "c8", 1), ("argmin", "?", 3), ("mean", "float8_e5m2", 2)]
)
def test_unusual_dtypes_compile(op, dtype, columns):
    """NVRTC resolves fewer mixed overloads than the host's compiler does."""
    function, settings = (wf.segment_softmax, ()) if op == "softmax" else (wf.segment_reduce, (op,))
    plan = wf.plan_of(function, np.empty((1 << 16, columns), dtype), np.empty(99, "i4"), *settings)
    assert all(kernel.registers for kernel in plan.on("t4").compile())


@pytest.mark.parametrize(("gpu", "op", "shape"), [("t4", "argmax", (1 << 24, 3)), ("rtx5090", "sum", (1 << 26,))])
def test_groups_compile_for_other_gpus_and_fit_them(gpu, op, shape):
    plan = wf.plan_of(wf.group_reduce, np.empty(shape, "f4"), np.empty(shape[0], "i8"), 1 << 19, op)
    plan = plan.on(gpu).pinned("dealt")
    assert max(kernel.shared_bytes for kernel in plan.compile()) <= ARCHITECTURES[gpu].shared_bytes


def test_the_largest_records_are_not_dealt_where_they_do_not_fit():
    x, groups = lazy_array((1 << 29, 4), "f4"), lazy_array((1 << 29,), "i4")
    plan = wf.plan_of(wf.group_reduce, x, groups, 1 << 27, "argmax")
    assert plan.on("h100").pinned("dealt").sku.traversal == "dealt"
    with pytest.raises(ValueError, match="variant"):
        plan.on("t4").pinned("dealt")


def test_places_are_right_after_an_include_that_is_skipped():
    with tracing() as traces:
        wf.segment_reduce(np.ones((300, 8), "f4"), np.array([0, 3, 8]), "sum", 1)
    lines = (Path(wf.__file__).parent / "csrc/segments/staged.cuh").read_text().splitlines()
    barrier = f"segments/staged.cuh:{lines.index('        __syncthreads();') + 1}"
    assert barrier in {one.place for one in traces[0].instructions if one.text.startswith("BAR")}
