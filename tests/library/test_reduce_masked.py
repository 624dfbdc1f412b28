"""The map before the instruction, under every traversal: masks, NaN, weights, several arrays, complex and fp8."""

import ml_dtypes
import numpy as np
import pytest
from arrays import BF16, DTYPES, FLOATS, random_view, shape_of_about, values
from expected import NEED_VALUES, as_rows, assert_reduced, ops_for
from hypothesis import given, settings
from hypothesis import strategies as st
from test_reduce_layouts import FORCED, KINDS

import warpfold as wf
from warpfold import call, program
from warpfold.blocks import BLOCK_ELEMENTS
from warpfold.families.reductions import policy

FP8S = [np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)]
NUMBERS = wf.Map("numbers", "x", lambda x: x, keep=wf.Map("is_number", "x == x", lambda x: x == x))
forced = pytest.mark.parametrize(("variant", "shape", "axes", "view"), FORCED, ids=[case[0] for case in FORCED])


def under(device, variant, function, *arguments, **options):
    """The call on copies of its arrays; `variant` is a launch shape, a candidate's number, or None."""

    def put(one):
        is_arrays = type(one) is tuple and any(isinstance(item, np.ndarray) for item in one)
        return tuple(map(put, one)) if is_arrays else device.put(one) if isinstance(one, np.ndarray) else one

    arguments, options = [put(one) for one in arguments], {name: put(one) for name, one in options.items()}
    plan = wf.plan_of(function, *arguments, **options)
    if isinstance(variant, int):
        variant = plan.variants[variant] if variant < len(plan.variants) else None
    results = function(*arguments, **options) if variant is None else None
    if variant is not None:
        results = plan.pinned(variant).run(*call.invocation_of(function, *arguments, **options).inputs)
    device.check_guards()
    return tuple(map(device.get, results)) if type(results) is tuple else device.get(results)


def assert_kept(op, x, keeps, axis, result):
    """Each output is the plain op's over the values that are kept. Of many outputs, a sample is checked."""
    rows, keeps = as_rows(x, axis), as_rows(np.broadcast_to(keeps, x.shape), axis)
    count = int(np.prod(rows.shape[:-1]))
    rows, keeps, result = (
        rows.reshape(count, rows.shape[-1]),
        keeps.reshape(count, rows.shape[-1]),
        result.reshape(count),
    )
    for i in np.unique(np.r_[np.linspace(0, count - 1, 24), np.flatnonzero(~keeps.any(1))[:2]].astype(int))[:count]:
        kept, got = rows[i][keeps[i]], result[i : i + 1].reshape(())
        if len(kept) == 0 and op in NEED_VALUES:
            identity = 0 if op == "max_abs" else -1 if "arg" in op else wf.ReductionOp(op).identity(x.dtype)
            assert np.isnan(got) if got.dtype in FLOATS else got == identity, op
        elif "arg" in op:
            assert got == np.flatnonzero(keeps[i])[getattr(np, op)(kept.astype("f8") if x.dtype in FLOATS else kept)]
        else:
            assert_reduced(op, kept, 0, got)


def random_mask(rng, shape):
    shape = [size if rng.random() < 0.8 else 1 for size in shape][int(rng.random() < 0.2) :]
    return random_view(rng, np.asarray(rng.random(shape) < rng.choice([0.02, 0.5, 0.9])))


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from(DTYPES), st.sampled_from([3000, 0, 5, 200, 40_000]), st.integers(0, 12))
def test_random_masked_problems_under_any_candidate(device, seed, dtype, size, pick):
    rng = np.random.default_rng(seed)
    shape = shape_of_about(rng, size) if size else (3, 0)
    x = random_view(rng, values(rng, shape, dtype, rng.choice(KINDS)), broadcast=True)
    mask, axis = random_mask(rng, shape), tuple(a for a in range(x.ndim) if rng.random() < 0.6)
    ops = tuple(map(str, rng.choice(ops_for(dtype), 3)))
    before = NUMBERS if dtype in FLOATS and rng.random() < 0.5 else None
    for op, result in zip(ops, under(device, pick, wf.reduce, x, ops, axis, before=before, where=mask), strict=True):
        assert_kept(op, x, mask & (x == x) if before else mask, axis, result)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1", "i8", bool])
def test_every_op_under_a_mask(device, dtype):
    rng, ops = np.random.default_rng(0), tuple(ops_for(dtype))
    for kind in KINDS:
        x = values(rng, (12, 528), dtype, kind)
        mask = rng.random(x.shape) < np.linspace(0, 1, 12)[:, None] ** 3
        for op, result in zip(ops, under(device, None, wf.reduce, x, ops, 1, where=mask), strict=True):
            assert_kept(op, x, mask, 1, result)


@forced
def test_masks_in_forced_traversals(kernel_device, variant, shape, axes, view):
    rng, ops = np.random.default_rng(1), ("sum", "var", "mean", "argmax", "max")
    for kind in KINDS:
        x, mask = values(rng, shape, BF16, kind)[view], (rng.random(shape) < rng.choice([0.03, 0.7]))[view]
        results = under(kernel_device, variant, wf.reduce, x, ops, axes, before=NUMBERS, where=mask)
        for op, result in zip(ops, results, strict=True):
            assert_kept(op, x, mask & (x == x), axes, result)


@forced
def test_arrays_with_strides_of_their_own(kernel_device, monkeypatch, variant, shape, axes, view):
    """Beside the leader: one that is dense, one broadcast along the inner axis, and one along the outer, reversed."""
    monkeypatch.setattr(program, "NARROW_LIMIT", 0 if len(shape) == 3 else program.NARROW_LIMIT)
    rng = np.random.default_rng(2)
    b = values(rng, shape, "i4")[view]
    a, c, d = values(rng, b.shape, "i1"), values(rng, (*b.shape[:-1], 1), "i2"), values(rng, b.shape[1:], "i8")[::-1]
    formula = wf.Map("mixed", "a * b + c - d", lambda a, b, c, d: a * b + c - d)
    total, place = under(kernel_device, variant, wf.reduce, (a, b, c, d), ("sum", "argmin"), axes, before=formula)
    rows = as_rows(a * b + c - d, axes)
    assert (total.tolist(), place.tolist()) == (rows.sum(-1).tolist(), rows.argmin(-1).tolist())
    call._calls.clear()


@pytest.mark.parametrize("op", ops_for("i8"))
def test_the_numpy_path_over_many_blocks(cpu, op):
    rng = np.random.default_rng(len(op))
    for dtype in ["i8", "i1" if "bitwise" in op else "f4"]:
        x = random_view(rng, values(rng, shape_of_about(rng, BLOCK_ELEMENTS), dtype, rng.choice(KINDS)))
        mask, axis = random_mask(rng, x.shape), tuple(a for a in range(x.ndim) if rng.random() < 0.7)
        assert_kept(op, x, mask, axis, wf.reduce(x, op, axis, where=mask))


def complex_values(rng, shape, dtype):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "case", "is_masked"), [("c8", 1, False), ("c8", 7, True), ("c16", 4, True), ("c16", 10, False)]
)
def test_complex_numbers(device, dtype, case, is_masked):
    rng, (variant, shape, axes, view) = np.random.default_rng(3), FORCED[case]
    z = np.exp(complex_values(rng, shape, dtype) * 0.05 + 1j)[view]
    mask = rng.random(z.shape) < 0.6 if is_masked else True
    wide, options, variant = z.astype("c16"), {"axis": axes, "where": mask}, None if device.name == "cpu" else variant
    wanted = {op: getattr(np, op)(wide, **options) for op in ("sum", "mean", "prod", "any", "all")}
    wanted |= {op: getattr(np, op)(wide, ddof=1, **options) for op in ("var", "std")}
    wanted |= {"norm2": np.sum(abs(wide) ** 2, **options) ** 0.5, "count_nonzero": np.sum(wide != 0, **options)}
    results = under(device, variant, wf.reduce, z, tuple(wanted), axes, where=mask if is_masked else None)
    for (op, right), result in zip(wanted.items(), results, strict=True):
        assert result.dtype == {"c": z.dtype, "f": z.real.dtype}.get(right.dtype.kind, right.dtype), op
        np.testing.assert_allclose(result.reshape(right.shape), right, 2000 * np.finfo(dtype).eps, err_msg=op)


@pytest.mark.parametrize("dtype", FP8S, ids=str)
def test_every_fp8_value(device, dtype):
    x = np.arange(256, dtype="u1").view(dtype)[:, None].repeat(16, 1)
    wide, (total, top, peak) = x.astype("f4"), under(device, None, wf.reduce, x, ("sum", "max", "max_abs"), 1)
    assert (total.dtype, top.dtype, peak.dtype) == ("f4", dtype, dtype)
    for result, right in [(total, wide.sum(1)), (top, wide[:, 0]), (peak, abs(wide[:, 0]))]:
        np.testing.assert_array_equal(result.astype("f4"), right)
    assert np.signbit(top.astype("f4")[[0, 128]]).tolist() == [False, True]


@pytest.mark.parametrize("axis", [0, 1])
def test_fp8_arithmetic_is_that_of_float32(device, axis):
    x, ops = values(np.random.default_rng(4), (70, 200), FP8S[axis]), ("mean", "var", "norm2", "argmin", "logsumexp")
    for op, result in zip(ops, under(device, None, wf.reduce, x, ops, axis), strict=True):
        assert_reduced(op, x.astype("f4"), axis, result)


@pytest.mark.parametrize(
    ("first", "second", "product", "mean"),
    [("f2", "f2", "f2", "f2"), (BF16, "f4", "f4", "f4"), ("c8", "c16", "c16", "c16"), ("i4", "u4", "i8", "f8")],
)
def test_vecdot_and_average(device, first, second, product, mean):
    rng = np.random.default_rng(5)
    x, w = (
        complex_values(rng, shape, dtype) + 3 if dtype in ("c8", "c16") else (rng.random(shape) * 9 + 1).astype(dtype)
        for shape, dtype in [((7, 40, 24), first), ((40, 1), second)]
    )
    wide, weights, mask = x.astype("c16"), np.broadcast_to(w.astype("c16"), x.shape), rng.random(24) < 0.7
    for result, dtype, right in [
        (under(device, None, wf.vecdot, x, w, (1, 2)), product, (wide.conj() * weights).sum((1, 2))),
        (
            under(device, None, wf.average, x, 1, w, where=mask),
            mean,
            np.where(mask, np.average(wide, 1, weights), np.nan),
        ),
    ]:
        assert result.dtype == dtype
        np.testing.assert_allclose(result.astype("c16"), right, 1e-3 if dtype == "f2" else 1e-5)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (1, 2), (0, 1, 2)])
def test_a_mask_that_lies_across_its_array(kernel_device, monkeypatch, axes):
    for name in ("CROSSED_FROM_BYTES", "LONG_CROSSED_RUN"):
        monkeypatch.setattr(policy, name, 0)
    rng, ops = np.random.default_rng(3), ("mean", "argmax")
    x, mask = values(rng, (3, 37, 72), "f4", "ties"), (rng.random((3, 72, 37)) < 0.7).swapaxes(1, 2)[:, ::-1]
    plan = wf.plan_of(wf.reduce, x, ops, axes, where=mask).on("h100")
    assert plan.sku.traversal == ("folded" if len(axes) > 1 else "perpendicular")
    assert plan.pinned(plan.variant).launches == plan.launches
    for op, result in zip(ops, under(kernel_device, None, wf.reduce, x, ops, axes, where=mask), strict=True):
        assert_kept(op, x, mask, axes, result)
    call._calls.clear()
