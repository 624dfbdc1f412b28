"""Many lines that share their offsets or groups, which the staged traversal takes whole."""

import numpy as np
import pytest
from arrays import BF16, values
from segment_cases import SPREADS, Call, draw_offsets

import warpfold as wf
from warpfold import program

WHOLE = np.s_[...]


@pytest.mark.parametrize(
    ("op", "shape", "view", "dtype", "variant"),
    [
        (("var", "argmax"), (301, 21), WHOLE, "f4", "staged-r64"),
        ("sum", (70, 64), WHOLE, BF16, "staged-r32"),  # lines that would meet in a bank
        ("softmax", (270, 6), WHOLE, BF16, "staged-r128-v4"),
        ("softmax", (9, 350, 3), np.s_[:, ::-1], "f4", "staged-r2-y1"),
        ("argmin", (5, 900), np.s_[::-1, 1:], "i1", "staged-r2-y2"),  # where some sets are long
        ("sum", (21, 512), np.s_[:, 3:304], BF16, "staged-r16"),  # copied line by line
        ("max", (11, 201, 3), np.s_[:, :97], "f2", "staged-r4"),
        ("sum", (7, 6, 131, 1), np.s_[::-1, :5, 2:67], "u1", "staged-r16"),  # whose misalignments follow no one step
        ("mean", (3, 20, 40, 5), np.s_[:, 1:, ::2, :2], "f2", "staged-r16"),
    ],
)
def test_any_lengths_in_any_layout(kernel_device, op, shape, view, dtype, variant):
    rng, axis = np.random.default_rng(0), max(len(shape) - 2, 1)
    x = values(rng, shape, dtype, "ties")[view]
    for spread in SPREADS:
        call = Call(x, draw_offsets(rng, x.shape[axis], spread)[-99:], op, axis)
        call.check(call.run(kernel_device, variant))


@pytest.mark.parametrize("variant", ["staged-r32", "staged-r4-y4"])
def test_groups_and_weighted_bags(kernel_device, variant):
    rng = np.random.default_rng(0)
    x, lists = values(rng, (75, 90), "f4", "ties"), {"index": rng.integers(-99, 99, 150), "weights": np.arange(150.0)}
    for call in [
        Call(x, rng.integers(-2, 14, 90), ("mean", "argmax"), 1, 12, mode="drop"),
        Call(x, rng.zipf(1.5, 90) - 1, ("mean", "argmax"), 1, 12, mode="drop"),
        Call(x, draw_offsets(rng, 150, "uniform"), ("mean", "argmin"), 1, mode="drop", **lists),
    ]:
        call.check(call.run(kernel_device, variant))


def test_a_block_goes_round_many_tiles_in_place(kernel_device, monkeypatch):
    monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    call = Call(values(np.random.default_rng(0), (1201, 8), "f4"), np.array([1, 3, 3, 7]), "softmax", 1)
    x, offsets = kernel_device.put(call.x), kernel_device.put(call.cuts)
    plan = wf.plan_of(wf.segment_softmax, x, offsets, 1, out=x).pinned("staged-r1")
    assert plan.launches[0].grid[0] < 1201
    call.check(kernel_device.get(plan.run(x, offsets, out=x)))


@pytest.mark.parametrize(
    ("cuts", "options", "error", "words"),
    [
        ([0, 5, 4, 9], {}, ValueError, r"offsets\[1\] is 5 and the next is 4"),
        ([0, 5, 6, 10], {}, ValueError, "past the end"),
        ([0, 1, 2, 3], {"index": np.array([0, 1, 9, 99])}, IndexError, r"index 9 .* index\[2\]"),
        ([0, 1, 2, 0, 1, 2, 0, 3, 0], {"size": 3}, IndexError, r"group 3 .* groups\[7\]"),
    ],
)
def test_nothing_is_written_after_a_bad_list(kernel_device, cuts, options, error, words):
    out = kernel_device.put(np.zeros((40, 3), "f4"))
    with pytest.raises(error, match=words):
        Call(np.ones((40, 9), "f4"), np.array(cuts), "sum", 1, **options).run(kernel_device, "staged-r8", out=out)
    assert not kernel_device.get(out).any()


@pytest.mark.parametrize(
    ("shape", "by_offsets", "by_groups"),
    [
        ((1 << 16, 365), "staged", "staged"),
        ((1 << 16, 40, 3), "staged", "staged"),
        ((1 << 12, 2000), "staged", "staged"),
        ((1 << 12, 9000), "ragged", "staged"),
        ((200, 8000), "staged", "staged"),
        ((1 << 12, 8000), "ragged", "staged"),
        ((1 << 9, 50_000), "ragged", "scattered"),
        ((20, 100), "staged", "private"),
    ],
)
def test_which_lines_are_staged(shape, by_offsets, by_groups):
    x, offsets, groups = np.empty(shape, "f4"), np.empty(13, "i8"), np.empty(shape[1], "i8")
    plans = wf.plan_of(wf.segment_reduce, x, offsets, "sum", 1), wf.plan_of(wf.group_reduce, x, groups, 12, "sum", 1)
    assert [plan.on("h100").sku.traversal for plan in plans] == [by_offsets, by_groups]
