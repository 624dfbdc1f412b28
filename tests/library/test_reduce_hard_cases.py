"""Inputs that other libraries get wrong, each with its right value."""

import ml_dtypes
import numpy as np
import pytest
from arrays import BF16, FLOATS
from expected import assert_reduced, ops_for

import warpfold as wf

inf, nan = np.inf, np.nan


def assert_close(got, wanted, ulps=4):
    limits = ml_dtypes.finfo(got.dtype) if got.dtype in FLOATS else None
    rtol, atol = (ulps * float(limits.eps), float(limits.smallest_subnormal)) if limits else (0, 0)
    np.testing.assert_allclose(got.astype("f8"), wanted, rtol=rtol, atol=atol)


@pytest.mark.parametrize(
    ("op", "values", "dtype", "wanted"),
    [
        ("argmax", [-inf], "f4", 0),
        ("argmin", [inf], "f4", 0),
        ("min", [inf] * 10, "f4", inf),
        ("max", [-inf], "f4", -inf),
        ("max", [5, nan, 1], "f4", nan),
        ("argmax", [0, nan, nan], "f4", 1),
        ("argmin", [0, nan, -inf], "f4", 1),
        ("logsumexp", [-inf] * 5, "f4", -inf),
        ("logsumexp", [inf, 0], "f4", inf),
        ("logsumexp", [inf, inf], "f4", inf),
        ("logsumexp", [-3e38, 3e38], "f4", 3e38),
        ("logsumexp", [2**63 - 1, -(2**63)], "i8", 2.0**63),
        ("mean", [40000] * 3, "f2", 40000),
        ("mean", [3e38] * 4, "f4", 3e38),
        ("mean", [1.7e308] * 4, "f8", 1.7e308),
        ("mean", [3e38, 3e38, 3e38, -inf], "f4", -inf),
        ("mean", [1e-40, 1e-40], "f4", 1e-40),
        ("norm2", [3e25, 4e25], "f4", 5e25),
        ("norm2", [3e-25, 4e-25], "f4", 5e-25),
        ("norm2", [3e-200, 4e-200], "f8", 5e-200),
        ("norm2", [3e200, 4e200], "f8", 5e200),
        ("norm2", [3 * 2.0**-140, 4 * 2.0**-140], "f4", 5 * 2.0**-140),
        ("norm2", [3 * 2.0**100, 4 * 2.0**100], BF16, 5 * 2.0**100),
        ("std", [3e38, 0, -3e38], "f4", 3e38),
        ("std", [1e-30, 0, -1e-30], "f4", 1e-30),
        ("std", [1e300, 0, -1e300], "f8", 1e300),
        ("var", [3e38] * 3, "f4", 0),
        ("var", [2281.5, 2281.25], "f4", 0.03125),
        ("var", [1, inf], "f4", nan),
        ("count_nonzero", [1e-40], "f4", 1),
        ("count_nonzero", [-0.0, 0.0, nan, 6e-8], "f2", 2),
        ("max", [1e-40, 0], "f4", 1e-40),
        ("sum", [1e-40, 1e-40], "f4", 2e-40),
        ("sum", [inf, 1], "f4", inf),
        ("sum", [3e38, 3e38, -3e38], "f4", 3e38),
        ("sum", [3e38, 3e38], "f4", inf),
        ("sum", [3e38, 3e38, 3e38, -inf], "f4", -inf),
        ("sum", [3e38, 3e38, inf, -inf], "f4", nan),
        ("sum", [1.7e308, 1.7e308, -1.7e308], "f8", 1.7e308),
        ("sum", [-1.7e308, -1.7e308], "f8", -inf),
        ("prod", [1e30, 1e30, 1e-30, 1e-30], "f4", 1),
        ("prod", [2.0**-70, 1.0001 * 2.0**-75, 2.0**70, 2.0**75], "f4", np.float32(1.0001)),  # subnormal on the way
        ("prod", [1e30, 1e30, 1e30, 0], "f4", 0),
        ("max_abs", [-128, 127], "i1", 128),
        ("min", [-3, 1], "i1", -3),
        ("sum", [2**63 - 1, 1], "i8", -(2**63)),
    ],
)
def test_a_few_values(device, op, values, dtype, wanted):
    assert_close(device.get(wf.reduce(device.put(np.array(values, dtype)), op)), wanted)


# Rows that reach the parallel (split), staged, perpendicular and folded traversals.
@pytest.mark.parametrize(("shape", "axis"), [((2, 40000), 1), ((300, 50), 1), ((600, 256), 0), ((30000, 3), 0)])
@pytest.mark.parametrize("scale", [3e37, 1e-25, 1e-42])
def test_range_holds_in_every_traversal(device, shape, axis, scale):
    x = (np.random.default_rng(0).uniform(1, 2, shape) * scale).astype("f4")
    ops = ("mean", "norm2", "std", "max", "count_nonzero")
    for op, result in zip(ops, wf.reduce(device.put(x), ops, axis), strict=True):
        assert_reduced(op, x, axis, device.get(result))
    assert_reduced("mean", x, axis, device.get(wf.mean(device.put(x), axis)))


@pytest.mark.parametrize(("dtype", "large"), [("f4", 3e38), (BF16, 3e38), ("f8", 1.7e308)])
def test_a_sum_that_fits_never_overflows(device, dtype, large):
    x = np.tile([[large], [-large]], (20, 4)).astype(dtype)
    x[:, 3] = ml_dtypes.finfo(dtype).smallest_subnormal  # which the others' change of unit must not wipe out
    wanted = [0, 0, 0, 40 * float(x[0, 3])]
    assert device.get(wf.sum(device.put(x), 0)).astype("f8").tolist() == wanted
    assert device.get(wf.reduce_to(device.put(x), (4,))).astype("f8").tolist() == wanted
    assert device.get(wf.trace(device.put(np.diag(np.sort(x[:8, 0]))))) == 0
    assert device.get(wf.sum(device.put(np.broadcast_to(np.sort(x[:4, :1], 0), (4, 1 << 10))))) == 0


@pytest.mark.parametrize(("dtype", "large"), [("f4", 3e38), ("f8", 1.7e308)])
def test_a_sum_beyond_the_range_keeps_its_low_bits(kernel_device, dtype, large):
    """Each small value is less than a rounding of the sum that it meets."""
    small = large * np.finfo(dtype).eps / 256
    x = np.r_[large, large, np.full(1 << 18, small), -large, -large].astype(dtype)
    plan = wf.ReducePlan("sum", x.shape, x.dtype, variant="parallel-l1-s1")
    assert kernel_device.get(plan.run(kernel_device.put(x))) == pytest.approx(small * (1 << 18), rel=1e-3)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_warp_stays_together_beside_the_largest_float(kernel_device, dtype):
    """The rounding error of these two is found without overflow in only one of their orders."""
    largest = np.finfo(dtype).max
    x = np.zeros((2, 64), dtype)
    x[0, 0] = x[1, -1] = largest
    x[0, -1] = x[1, 0] = -1.5 * (largest - np.nextafter(largest, 0))
    plan = wf.ReducePlan("sum", x.shape, dtype, 1, variant="parallel-l32")
    assert_close(kernel_device.get(plan.run(kernel_device.put(x)))[:, 0], x.sum(1), ulps=1)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_zeros_of_both_signs(device, dtype):
    x = device.put(np.array([[0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0], [0.0, 0.0]], dtype))
    all_negative, any_negative = [False, False, True, False], [True, True, True, False]

    def signs(*results):
        return [np.signbit(device.get(result).astype("f8")).ravel().tolist() for result in results]

    assert signs(*wf.reduce(x, ("min", "max", "sum", "mean"), 1)) == [any_negative, *[all_negative] * 3]
    low, high, mean, _, *positions = wf.reduce(x, ("min", "max", "mean", "var", "argmin", "argmax"), 1)
    assert signs(low, high, mean) == [any_negative, all_negative, all_negative]
    assert [device.get(position).tolist() for position in positions] == [[0] * 4] * 2
    assert signs(wf.reduce_to(x, (4, 1), "max")) == [all_negative]


def test_halves_accumulate_wide(device):
    x = np.tile(np.array([1, -1], "f2"), 50_000)
    assert device.get(wf.var(device.put(x), correction=0)) == 1


def test_a_long_sum_down_columns(device):
    x = np.full((2**25, 2), 0.1, "f4")
    assert_close(device.get(wf.sum(device.put(x), 0)), [3355443.25] * 2)


def test_a_sum_past_the_integers_of_float32(device):
    assert device.get(wf.sum(device.put(np.broadcast_to(np.ones(3000, "f4"), (100_000, 3000))))) == 3e8


@pytest.mark.parametrize("op", ["sum", "mean", "norm2", "logsumexp", "var"])
def test_one_thread_can_take_a_long_chain(kernel_device, op):
    """Accuracy must not rest on the launch shape."""
    x = np.linspace(0.1, 0.2, 1 << 20, dtype="f4")
    plan = wf.ReducePlan(op, x.shape, x.dtype, variant="parallel-l1-s1")
    assert_reduced(op, x, None, kernel_device.get(plan.run(kernel_device.put(x))).reshape(()))


def test_a_large_mean_costs_the_variance_nothing(device):
    x = (np.random.default_rng(0).standard_normal((3, 50_000)) + 1e6).astype("f4")
    assert_close(device.get(wf.var(device.put(x), 1)), x.astype("f8").var(1, ddof=1))


@pytest.mark.parametrize("start", [np.int64(1_700_000_000 * 10**9), np.int64(-(2**62)), np.uint64(2**64 - 2**20)])
@pytest.mark.parametrize("count", [3, 10_000])
def test_the_variance_of_long_integers(device, start, count):
    x = start + np.arange(count, dtype=start.dtype)
    assert_close(device.get(wf.var(device.put(x))), count * (count + 1) / 12)


def test_the_variance_of_nearly_constant_values(device):
    x = np.full(100_001, 0.1, "f4")
    x[777] = np.nextafter(x[0], 1)
    assert_close(device.get(wf.var(device.put(x))), x.astype("f8").var(ddof=1), ulps=16)


@pytest.mark.parametrize("variant", ["parallel-l1-s1", "parallel-l32-s1", "parallel-l64-s3"])
def test_bfloat16_statistics_are_as_good_as_float32s(kernel_device, variant):
    """Most batches are neither scaled nor centred, so the rows have each kind of batch beside each other kind."""
    rng = np.random.default_rng(0)
    close = 200 + rng.integers(0, 2, 4096)
    dipped = np.where(np.arange(4096) % 8, close, 2.0 ** -rng.integers(0, 12, 4096))
    kinds = [rng.standard_normal(4096) * scale for scale in (0, 1e-30, 1e-9, 1, 1e9, 1e30)] + [close, dipped]
    x = np.array([np.r_[first, second] for first in kinds for second in kinds]).astype(BF16)
    ops = ("std", "mean", "norm2")
    plan = wf.plan_of(wf.reduce, kernel_device.put(x), ops, 1, dtype="f4").pinned(variant)
    for op, result in zip(ops, plan.run(kernel_device.put(x)), strict=True):
        assert_reduced(op, x.astype("f4"), 1, kernel_device.get(result).ravel())


@pytest.mark.parametrize("dtype", ["f4", "i4", "u4"])
def test_extremes_that_meet_between_lanes(kernel_device, dtype):
    values = [-inf, -1, -0.0, 0.0, 1e-45, inf, nan, -nan] if dtype == "f4" else [-(2**31), -1, 0, 1, 2**31 - 1]
    pairs = [(a, b) for a in values for b in values]
    x = np.array([np.where(np.arange(512) // 4 == 37, b, a) for a, b in pairs]).astype(dtype)
    ops = ("max", "min", "argmax", "argmin")
    plan = wf.plan_of(wf.reduce, kernel_device.put(x), ops, 1).pinned("parallel-l32-s1")
    for op, result in zip(ops, plan.run(kernel_device.put(x)), strict=True):
        assert_reduced(op, x, 1, kernel_device.get(result).ravel())


def test_lanes_that_see_only_large_or_small_factors(device):
    x = np.tile(np.array([4, 0.25], "f4"), 40_000)
    assert device.get(wf.prod(device.put(np.repeat(x, 2)[::2]))) == 1


def test_positions_are_row_major_whatever_the_strides(device):
    x = device.put(np.asfortranarray(np.array([[3, 1], [4, 2]], "f4")))
    assert [device.get(result) for result in wf.reduce(x, ("argmax", "argmin"))] == [2, 1]
    ties = device.put(np.zeros((40, 50, 60), "f4").transpose(2, 0, 1)[::-1, :, ::-1])
    assert [device.get(result) for result in wf.reduce(ties, ("argmax", "argmin"))] == [0, 0]


@pytest.mark.parametrize("view", [lambda x: x[:, 1:3], lambda x: x[::-1], lambda x: np.broadcast_to(x[0], (5, 7))])
def test_views_give_what_a_copy_gives(device, view):
    x, ops = view(np.random.default_rng(0).standard_normal((9, 7)).astype("f2")), tuple(ops_for("f2"))
    for op, result in zip(ops, wf.reduce(device.put(x), ops, 0), strict=True):
        assert_reduced(op, x, 0, device.get(result))


def test_counts_past_32_bits(device):
    rows = device.put(np.broadcast_to(np.ones(100_000, "f4"), (50_000, 100_000)))
    np.testing.assert_array_equal(device.get(wf.sum(rows, 1)), np.full(50_000, 100_000, "f4"))


def test_positions_and_counts_past_32_bits(kernel_device):
    x = kernel_device.put(np.broadcast_to(np.array([0, 1, 2], "i1")[:, None], (3, 2**32)))
    results = wf.reduce(x, ("argmax", "count_nonzero", "sum", "mean", "var"))
    assert [kernel_device.get(result) for result in results] == [2**33, 2**33, 3 * 2**32, 1, pytest.approx(2 / 3)]


def test_any_byte_but_zero_is_true(device):
    x = device.put(np.array([2, 0, 128, 1] * 16, "u1").view(bool))
    assert [device.get(result) for result in wf.reduce(x, ("sum", "count_nonzero", "bitwise_xor"))] == [48, 48, 0]


EMPTY = {"sum": 0, "norm2": 0, "count_nonzero": 0, "prod": 1, "any": 0, "all": 1, "logsumexp": -inf}
EMPTY |= {"mean": nan, "var": nan, "std": nan, wf.ReductionOp.MAX: -inf, wf.ReductionOp.MIN: inf}


def test_empty_sets(device):
    results = wf.reduce(device.put(np.zeros((3, 0), "f4")), tuple(EMPTY), 1)
    np.testing.assert_array_equal([device.get(result) for result in results], [[v] * 3 for v in EMPTY.values()])
    bitwise = wf.reduce(device.put(np.zeros(0, "u1")), ("bitwise_and", "bitwise_or", "bitwise_xor"))
    assert [device.get(result) for result in bitwise] == [255, 0, 0]
    assert not np.signbit([device.get(result) for result in results[:2]]).any()
    assert device.get(wf.trace(device.put(np.zeros((0, 0), "f4")))) == 0


@pytest.mark.parametrize("op", ["max", "min", "max_abs", "argmax", "argmin"])
def test_ops_without_an_empty_value(device, op):
    with pytest.raises(ValueError, match="empty"):
        wf.reduce(device.put(np.zeros((2, 0), "f4")), op, 1)
    for shape in [(0, 2), (0, 0)]:
        assert wf.reduce(device.put(np.zeros(shape, "f4")), op, 1).shape == (0,)


@pytest.mark.parametrize(
    ("dtype", "bottom"),
    [("f4", np.finfo("f4").min), ("f8", np.finfo("f8").min), ("i2", -32768), ("f2", -inf), (BF16, -inf)],
)
def test_reduce_to_on_an_empty_set(device, dtype, bottom):
    empty = device.put(np.zeros((0, 2), dtype))
    top = 32767 if dtype == "i2" else -bottom
    for op, wanted in [("max", bottom), ("min", top), ("sum", 0), ("prod", 1)]:
        assert device.get(wf.reduce_to(empty, (1, 2), op)).astype("f8").tolist() == [[wanted] * 2]


def test_reduce_to_is_finite_only_when_empty(device):
    assert device.get(wf.reduce_to(device.put(np.array([-inf], "f4")), (), "max")) == -inf


def test_no_axes_leave_the_values(device):
    x = -np.arange(6, dtype="f4").reshape(2, 3)
    np.testing.assert_array_equal(device.get(wf.sum(device.put(x), ())).view("u4"), x.view("u4"), strict=True)


@pytest.mark.parametrize(("correction", "wanted"), [(0, 1), (0.5, 4 / 3), (1, 2), (2, nan), (3, nan)])
def test_correction(device, correction, wanted):
    assert_close(device.get(wf.var(device.put(np.array([1, 3], "f4")), correction=correction)), wanted)
