"""Every op, dtype and traversal against the plain definition."""

from contextlib import suppress

import numpy as np
import pytest
from arrays import BF16, DTYPES, random_view, shape_of_about, values
from expected import NEED_VALUES, OPS, assert_reduced, ops_for
from hypothesis import given, settings
from hypothesis import strategies as st

import warpfold as wf
from warpfold import call, program
from warpfold.blocks import BLOCK_ELEMENTS
from warpfold.families.reductions import policy
from warpfold.variant import DoesNotFit

KINDS = ["plain", "ties", "extreme", "zeros"]


def check(device, ops, x, axis, variant=None):
    array = device.put(x)
    if variant is None:
        results = wf.reduce(array, ops, axis)
    else:
        plan = wf.ReducePlan(ops, x.shape, x.dtype, axis, strides=x.strides, offset=x.ctypes.data, variant=variant)
        assert plan.sku.traversal == variant.split("-")[0]
        results = [result.squeeze(axis) for result in plan.run(array)]
    for op, result in zip(ops, results, strict=True):
        assert_reduced(op, x, axis, device.get(result))
    device.check_guards()


@st.composite
def problems(draw):
    sizes = st.sampled_from([2, 3, 1, 4, 7, 16, 49, 64, 100, 257, 1024, 4099, 0])
    shape = draw(st.lists(sizes, max_size=5).filter(lambda shape: np.prod(np.add(shape, 1)) < 200_000))
    dtype, rng = draw(st.sampled_from(DTYPES)), np.random.default_rng(draw(st.integers(0, 2**32)))
    x = random_view(rng, values(rng, shape, dtype, draw(st.sampled_from(KINDS))), broadcast=True)
    allowed = [op for op in ops_for(dtype) if x.size or op not in NEED_VALUES]
    ops = tuple(draw(st.lists(st.sampled_from(allowed), min_size=1, max_size=3)))
    return ops, x, tuple(axis - len(shape) * draw(st.booleans()) for axis in range(len(shape)) if draw(st.booleans()))


@settings(max_examples=120)
@given(problems(), st.integers(0, 30))
def test_random_problems_under_any_candidate(device, problem, pick):
    ops, x, axis = problem
    variants = wf.plan_of(wf.reduce, device.put(x), ops, axis).variants
    check(device, ops, x, axis, variants[pick] if pick < len(variants) else None)


@pytest.mark.parametrize("variant", ["tiled", "perpendicular-a1", "folded-a1", "folded-f1"])
def test_random_problems_under_what_only_large_ones_get(kernel_device, variant):
    rng, done = np.random.default_rng(9), 0
    while done < 5:
        dtype, ops = rng.choice(["u1", "f2", "f4"]), ("sum", "argmin")
        x = random_view(rng, values(rng, shape_of_about(rng, 20_000), dtype, "ties"), broadcast=True)
        axis = tuple(a for a in range(x.ndim) if rng.random() < 0.5)
        with suppress(DoesNotFit):
            plan = wf.plan_of(wf.reduce, kernel_device.put(x), ops, axis).pinned(variant)
            if set(variant.split("-")) <= set(plan.variant.split("-")):
                check(kernel_device, ops, x, axis, variant)
                done += 1


@pytest.mark.parametrize(
    ("shape", "axes", "order"),
    [((3, 43, 200), (2,), "F"), ((13, 3, 37, 5), (1, 3), "F"), ((30, 2, 17, 2), (1, 3), "C")],
)
def test_small_problems_planned_as_large_ones(kernel_device, monkeypatch, shape, axes, order):
    monkeypatch.setattr(policy, "CRAWLING_INPUT_BYTES", 0)
    monkeypatch.setattr(policy, "MIN_REALIGNED_BYTES", 0)
    for kind in KINDS:
        x = values(np.random.default_rng(9), shape, "i1", kind).copy(order)
        check(kernel_device, ("sum", "argmin"), x, axes)
    call._calls.clear()


@pytest.mark.parametrize(
    ("ops", "shape", "axes", "columns"),
    [
        (("argmax", "argmin"), (3, 1009, 2), (0, 1), 87),  # a prime, so groups of rows overlap
        (("argmax", "sum"), (3, 1000, 2), (0, 1), 60),  # which a sum's must not
        (("argmin",), (2, 3, 5, 9, 40), (0, 1, 2, 4), 30),
    ],
)
def test_a_run_of_bytes_is_folded_with_axes_that_continue_it(kernel_device, ops, shape, axes, columns):
    for kind in KINDS:
        x = np.asfortranarray(values(np.random.default_rng(9), shape, "u1", kind))
        assert f"folding {columns} of" in str(wf.plan_of(wf.reduce, x, ops, axes).on("h100").pinned("folded").explain())
        check(kernel_device, ops, x, axes, "folded")
        check(kernel_device, ops, np.asfortranarray(x[::-1])[::-1], axes, "folded")


@pytest.mark.parametrize("shape", [(3, 100, 5059, 7, 13), (2, 411, 2560, 7, 9)])
def test_a_longer_run_whose_parts_would_not_fit_is_still_folded(shape):
    x = np.lib.stride_tricks.as_strided(np.zeros(1, "i1"), shape, np.cumprod([1, *shape[:-1]]))
    assert wf.plan_of(wf.argmin, x, (0, 1, 3, 4)).on("h100").variant.startswith("folded")


@pytest.mark.parametrize("op", OPS)
def test_the_numpy_path_at_real_sizes(cpu, op):
    """Past a block, or at least NumPy's own buffer, with axes of length 1 anywhere."""
    rng = np.random.default_rng(OPS.index(op))
    dtypes = [dtype for dtype in DTYPES if op in ops_for(dtype)]
    for size in [3 * np.getbufsize()] * 6 + [int(2.2 * BLOCK_ELEMENTS)] * 3:
        dtype = dtypes[rng.integers(len(dtypes) if rng.random() < 0.5 else 4)]
        x = random_view(rng, values(rng, shape_of_about(rng, size), dtype, rng.choice(KINDS)), broadcast=True)
        check(cpu, (op,), x, tuple(a for a in range(x.ndim) if rng.random() < 0.6))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_search_through_many_blocks_of_booleans(cpu, axis):
    x = np.zeros((40, BLOCK_ELEMENTS // 2), bool)
    x[-1, -1] = True
    np.testing.assert_array_equal(wf.any(x, axis), x.any(axis))
    np.testing.assert_array_equal(wf.all(~x, axis), (~x).all(axis))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_every_op_on_every_dtype(device, dtype, axis):
    for kind in KINDS:
        check(device, tuple(ops_for(dtype)), values(np.random.default_rng(0), (83, 2128), dtype, kind), axis)


# (variant, shape, axes, view). Between them they take every branch of every traversal.
FORCED = [
    ("parallel-l32-s3", (5, 2000), (1,), np.s_[:]),
    ("parallel-l64-s5", (3, 3001), (1,), np.s_[:, 1:]),
    ("parallel-l4-s1", (6, 11, 301), (0, 2), np.s_[:, :, ::-1]),
    ("parallel-l512-s1", (2, 9000), (1,), np.s_[:, ::3]),
    ("perpendicular-x8-y5-s3", (200, 96), (0,), np.s_[:]),
    ("perpendicular-k4-y1-s1", (21, 301), (0,), np.s_[::-1]),
    ("perpendicular-y1-s1", (3, 64), (0,), np.s_[:, ::-1]),
    ("folded-s2", (1003, 3), (0,), np.s_[1:]),
    ("folded-s3", (40, 8, 7), (0, 2), np.s_[:]),
    ("staged-r50", (333, 3), (1,), np.s_[1:]),
    ("staged-l4-r7", (3, 40, 52), (2,), np.s_[:, 2:, 1:]),
    ("staged-l2", (50, 9, 3), (1,), np.s_[::-1, ::-1]),
    ("staged-r100", (5, 333, 7, 7), (0, 2, 3), np.s_[::-1, 1:]),
    ("tiled-k2-r3", (3, 37, 5, 43), (0,), np.s_[:, ::-1, :4]),
    ("staged-l2-r9", (30, 2, 75), (1, 2), np.s_[::-1, :, 2:]),
    ("staged-l1-r70", (5, 150, 7), (0, 2), np.s_[::-1]),
    ("perpendicular-x8-y4-s2-a1", (3, 150, 43), (1,), np.s_[:, ::-1]),
    ("folded-s2-a1", (3, 700, 15), (1, 2), np.s_[:, :, 2:]),
    ("staged-l2-r200", (300, 16, 2), (1,), np.s_[:]),
    ("staged-r48", (2, 340, 5), (2,), np.s_[:, 8:, ::-1]),
]


@pytest.mark.parametrize(("variant", "shape", "axes", "view"), FORCED, ids=[case[0] for case in FORCED])
@pytest.mark.parametrize(
    ("dtype", "ops"),
    [
        ("f4", ("sum", "var", "mean", "argmax", "max", "logsumexp")),
        (BF16, ("norm2", "argmin", "prod", "count_nonzero")),
        ("i1", ("sum", "std", "argmax", "all", "bitwise_xor")),
    ],
    ids=["float32", "bfloat16", "int8"],
)
def test_forced_traversals(kernel_device, variant, shape, axes, view, dtype, ops):
    for kind in KINDS:
        check(kernel_device, ops, values(np.random.default_rng(1), shape, dtype, kind)[view], axes, variant)


@pytest.mark.parametrize(
    ("variant", "shape", "axes"),
    [
        ("parallel-s2", (11, 7, 61, 2), (0, 1, 2)),
        ("perpendicular-s2", (24, 9, 13), (1, 2)),
        ("folded-s2", (3, 31, 13), (1, 2)),
        ("staged", (5, 7, 90), (0, 1)),
    ],
)
def test_positions_in_one_run_of_memory_that_lie_in_another_order(kernel_device, variant, shape, axes):
    for kind in KINDS:
        x = np.asfortranarray(values(np.random.default_rng(1), shape, "f4", kind))[:, ::-1]
        check(kernel_device, ("argmax", "argmin"), x, axes, variant)
    assert "> positions;" in wf.plan_of(wf.argmax, x, axes).on("h100").source


@pytest.mark.parametrize(("variant", "shape", "axes", "view"), FORCED, ids=[case[0] for case in FORCED])
def test_a_sum_overflows_in_no_traversal(kernel_device, variant, shape, axes, view):
    """The largest values cancel within each output, but not within a thread."""
    rng = np.random.default_rng(7)
    x = np.zeros(shape, "f4")[view]
    rows = np.moveaxis(x, axes, range(-len(axes), 0))
    count = np.prod(rows.shape[-len(axes) :])
    signs = np.tile(np.r_[np.ones(count // 2), -np.ones(count // 2), np.zeros(count % 2)], (x.size // count, 1))
    signs[1::2] = rng.permuted(signs[1::2], axis=1)
    rows[...] = (signs * 3e38 + rng.random(signs.shape) * 1e34).reshape(rows.shape)
    check(kernel_device, ("sum", "var", "mean", "argmax", "max", "logsumexp"), x, axes, variant)


@pytest.mark.parametrize(("variant", "shape", "axes", "view"), FORCED, ids=[case[0] for case in FORCED])
def test_64_bit_offsets(kernel_device, monkeypatch, variant, shape, axes, view):
    monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    x = values(np.random.default_rng(2), shape, "i2", "ties")[view]
    assert "using Index = u64" in wf.ReducePlan("sum", x.shape, x.dtype, axes).source
    check(kernel_device, ("var", "argmin", "count_nonzero"), x, axes, variant)
    call._calls.clear()


def test_the_highest_rank(device):
    x = values(np.random.default_rng(3), (2,) * 12, "f4").reshape((2,) * 12 + (1,) * 40).transpose(np.arange(52)[::-1])
    check(device, ("sum", "argmax"), x, tuple(range(0, 52, 2)))


@pytest.mark.parametrize(
    ("variant", "shape", "axis"),
    [("tiled-v4-k2", (3, 2, 75, 88), 0), ("tiled-k4-r2", (21, 3, 67, 35), 0), ("tiled-k8", (2, 131, 3, 45), 2)],
)
def test_an_output_that_runs_along_another_axis(kernel_device, variant, shape, axis):
    x = values(np.random.default_rng(6), shape, "f4").transpose(0, 3, 2, 1)
    check(kernel_device, ("any", "argmax"), x, (axis,), variant)


def test_a_short_axis_goes_into_the_slabs_of_the_next(kernel_device, monkeypatch):
    monkeypatch.setattr(policy, "CRAWLING_INPUT_BYTES", 0)
    x = values(np.random.default_rng(6), (3, 90, 7, 31), "f4", "ties").transpose(3, 2, 1, 0)
    assert "slabs of 868 bytes" in wf.plan_of(wf.argmax, kernel_device.put(x), 0).pinned("staged").explain()
    check(kernel_device, ("sum", "argmax"), x, (0,), "staged")
    call._calls.clear()


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2"])
@pytest.mark.parametrize(("axis", "variant"), [(1, "parallel-l2"), (0, "perpendicular-v4-y1-s1")])
def test_products_of_narrow_integers_wrap_in_64_bits(kernel_device, dtype, axis, variant):
    x = values(np.random.default_rng(6), (43, 96), dtype, "extreme") | 1  # odd factors never make a 0
    check(kernel_device, ("prod",), x, (axis,), variant)


@pytest.mark.parametrize("variant", ["parallel", "staged"])
@pytest.mark.parametrize("dtype", ["u1", "f2"])
def test_short_unaligned_runs_are_read_in_words(kernel_device, variant, dtype):
    x = values(np.random.default_rng(8), (9, 3, 46), dtype, "ties")[:, :, 1:]
    assert "-v1-" not in wf.ReducePlan("var", x.shape, dtype, (1, 2), strides=x.strides, variant=variant).variant
    check(kernel_device, ("var", "argmax"), x, (1, 2), variant)


@pytest.mark.parametrize("columns", [4, 29, 30, 131])
def test_realigned_rows_at_every_offset(kernel_device, columns):
    """A block's first and last lanes meet every misalignment."""
    for start in range(4):
        x = values(np.random.default_rng(start), (2, 37, columns + start), "i1")[:, :, start:]
        variant = "perpendicular-v4-x8-y8-a1"
        assert (
            wf.ReducePlan("sum", x.shape, "i1", 1, strides=x.strides, variant=variant, device="h100").variant[-2:]
            == "a1"
        )
        check(kernel_device, ("sum", "argmax"), x, (1,), variant)


# What large inputs of narrow items get: (variant, shape, axes, view). The views end where their arrays do.
NARROW = [
    ("perpendicular-y1-a2", (3, 21, 38), (1,), np.s_[:, :, 1:]),
    ("perpendicular-v8-s3-a2", (9, 2, 70, 4), (0, 2), np.s_[::-1, :, :, 1:]),
    ("folded-a2-f1", (3, 13, 71, 5), (1, 3), np.s_[:, ::-1]),
    ("folded-s2-a2-f1", (40, 33, 27, 3), (0, 2), np.s_[:]),
    ("folded-f1", (2, 1003, 3), (1,), np.s_[1:]),
    ("tiled-v4-a2", (37, 3, 5, 43), (1,), np.s_[::-1, :, 1:]),
    ("tiled-k2", (70, 37, 23), (2,), np.s_[:, ::2, 1:]),
    ("staged-a2", (300, 48), (1,), np.s_[:, 1:]),
    ("staged-r9", (3, 40, 11, 7), (0, 2), np.s_[::-1]),
    ("staged-l2-a2", (70, 5, 20), (1, 2), np.s_[:, ::-1, 1:]),
]


@pytest.mark.parametrize(("variant", "shape", "axes", "view"), NARROW, ids=[case[0] for case in NARROW])
@pytest.mark.parametrize(("dtype", "ops"), [("u1", ("prod", "argmax", "logsumexp")), ("f2", ("var", "argmin"))])
def test_unaligned_narrow_items(kernel_device, variant, shape, axes, view, dtype, ops):
    for kind in KINDS:
        x = values(np.random.default_rng(1), shape, dtype, kind)[view]
        plan = wf.plan_of(wf.reduce, kernel_device.put(x), ops, axes).pinned(variant)
        assert variant.split("-")[-1] in plan.variant.split("-")
        check(kernel_device, ops, x, axes, variant)


@pytest.mark.parametrize(
    ("shape", "repeated", "order"),
    [
        ((1, 135, 3), (37, 135, 3), "C"),
        ((7, 1, 3), (7, 36, 3), "C"),
        ((5, 1, 3), (5, 1003, 3), "C"),
        ((1, 11, 3), (301, 11, 3), "C"),
        ((1, 8, 3), (301, 8, 3), "C"),
        ((1, 37, 1, 3), (9, 37, 5, 3), "F"),
    ],
)
def test_results_are_repeated_along_broadcast_axes(kernel_device, monkeypatch, shape, repeated, order):
    monkeypatch.setattr(policy, "LEAST_SAVED_BYTES", 0)
    x = np.broadcast_to(values(np.random.default_rng(9), shape, "f4")[::-1], repeated)
    ops, array = ("max", "argmax"), kernel_device.put(x)
    out = tuple(kernel_device.put(np.zeros(repeated[:-1], dtype, order)[::-1]) for dtype in ("f4", "i8"))
    assert "repeat" in wf.plan_of(wf.reduce, array, ops, -1, out=out).launches[-1].kernel.name
    for op, result in zip(ops, wf.reduce(array, ops, -1, out=out), strict=True):
        assert_reduced(op, x, -1, kernel_device.get(result))
    mask = np.broadcast_to(np.array([True, False, True]), repeated)
    np.testing.assert_array_equal(
        kernel_device.get(wf.max(array, -1, where=kernel_device.put(mask))), x[..., ::2].max(-1)
    )
    signs = np.broadcast_to(x[tuple(map(slice, shape))] > 0.5, repeated)
    np.testing.assert_array_equal(kernel_device.get(wf.any(kernel_device.put(signs), -1)), signs.any(-1))
    kernel_device.check_guards()
    call._calls.clear()


def test_overlapping_windows(device):
    x = np.lib.stride_tricks.sliding_window_view(values(np.random.default_rng(4), 3000, "f4"), 40)
    for view, axis in [(x, 1), (x[::8], 1), (x, 0)]:
        check(device, ("mean", "argmax"), view, axis)


@pytest.mark.parametrize("variant", ["parallel-l256-s1", "parallel-l64-s4", "perpendicular-s2"])
@pytest.mark.parametrize(("op", "fill"), [("any", False), ("all", True)])
def test_stopping_early_leaves_nothing_behind(kernel_device, variant, op, fill):
    """Each call follows one that was decided elsewhere, so a flag left set would stop it too soon."""
    x = np.full((3, 200_000), fill)
    plan = wf.ReducePlan(op, x.shape, bool, 1, variant=variant)
    for places in [(0, 0, 0), (199_999, None, 100_000), (None, 150_000, None)]:
        x[:] = fill
        for row, place in enumerate(places):
            x[row, place or 0] = fill == (place is None)
        assert kernel_device.get(plan.run(kernel_device.put(x))).ravel().tolist() == getattr(np, op)(x, 1).tolist()


@pytest.mark.parametrize(("shape", "axis"), [((300_000,), 0), ((3000, 64), 0)])
def test_results_repeat_bit_for_bit(device, shape, axis):
    x = device.put(values(np.random.default_rng(5), shape, "f4"))
    assert len({device.get(wf.sum(x, axis)).tobytes() for _ in range(6)}) == 1


@pytest.mark.parametrize("dtype", ["f4", "f8", BF16, "i2", "u8", "?"])
def test_copies_along_a_broadcast_axis_are_fused_at_once(kernel_device, dtype):
    ops = ("sum", "var", "norm2", "logsumexp", "argmax", "count_nonzero", "all")
    for kind in KINDS:
        x = np.broadcast_to(values(np.random.default_rng(4), (1, 40, 3), dtype, kind), (7, 40, 3))
        check(kernel_device, ops[1:], x, (0,))
        check(kernel_device, ops[:1], x, (0, 2))


@pytest.mark.parametrize(
    ("dtype", "pitch", "length", "variant"),
    [
        ("f4", 64, 61, "parallel-v4"),
        ("f8", 16, 13, "parallel-v2"),
        ("u1", 16, 13, "staged-v4"),
        ("f2", 64, 57, "staged"),
    ],
)
def test_padded_rows_are_read_in_vectors_wherever_they_start(kernel_device, monkeypatch, dtype, pitch, length, variant):
    monkeypatch.setattr(call, "_calls", {})
    monkeypatch.setattr(policy, "CRAWLING_INPUT_BYTES", 0)
    monkeypatch.setattr(policy, "MIN_REALIGNED_BYTES", 0)
    whole = values(np.random.default_rng(0), (300, pitch), dtype, "ties")
    for start in range(4):
        x = whole[:, start : start + length]
        assert wf.plan_of(wf.sum, x, 1).on("h100").variant.startswith(variant)
        check(kernel_device, ("sum", "argmax"), x, (1,))


@pytest.mark.parametrize("copies", [6, 7])
def test_an_even_number_of_copies_cancel_in_an_exclusive_or(kernel_device, copies):
    x = np.broadcast_to(np.arange(1, 49, dtype="u1"), (copies, 48))
    assert kernel_device.get(wf.bitwise_xor(kernel_device.put(x), 0)).tolist() == (x[0] * (copies % 2)).tolist()


def test_a_count_of_copies_that_float32_cannot_hold(kernel_device):
    x = np.broadcast_to(np.float32(3), (2**24 + 1,))
    assert kernel_device.get(wf.sum(kernel_device.put(x))) == np.float32(3 * (2**24 + 1))
