"""Top-k on every path, against a stable sort of ranks."""

import numpy as np
import pytest
from arrays import BF16, DTYPES, FLOATS, random_view, values
from devices import Device, needs_machine_code
from numpy.testing import assert_array_equal

import warpfold as wf
from warpfold import emulator, program
from warpfold.families.topk import numpy_path, policy

ALL = np.s_[...]
# (variant, dtype, shape, view, axis, k). Between them they take every branch of the kernels and the planners.
FORCED = [
    ("lists-d0", "f4", (300, 8), ALL, 1, 8),
    ("lists-d0", "i1", (70, 37), ALL, 1, 3),
    ("lists-d1", BF16, (130, 384), ALL, 1, 8),
    ("lists-d1-s3", "f2", (3, 2001), np.s_[:, 1:], 1, 13),
    ("lists-d1", "f8", (301, 45), ALL, 0, 2),
    ("lists-d0-l1", "u1", (50, 90), ALL, 0, 39),
    ("lists-d0-l1-v8-u1", "f2", (300, 5), ALL, 1, 2),
    ("select-d0", "u2", (19, 100), ALL, 1, 70),
    ("select-d1-l256-c4-b3", BF16, (2, 9001), ALL, 1, 50),
    ("select-d1-l32-s5", "f4", (3, 12_000), np.s_[::-1, ::2], 1, 33),
    ("select-d1-c32-b2", "i1", (2, 9001), np.s_[:, ::-1], 1, 5),
    ("tournament", "f4", (150, 61), ALL, 1, 8),
    ("tournament-v16-l2", "i1", (70, 130), np.s_[:, :0:-1], 1, 70),
    ("tournament-r32", BF16, (90, 2, 45), ALL, 0, 33),
    ("tournament-v4-r64", "f8", (19, 11, 21), "transposed", 1, 3),
    ("columns", "i8", (1203, 21), ALL, 0, 20),
    ("columns-w4-s3", "f2", (2, 4001, 3), ALL, 1, 70),
    ("select-d1-l32-c2", "i8", (1203, 21), ALL, 0, 20),
    ("tournament-v4", "u8", (9, 21), np.s_[:, ::-1], 1, 21),
    ("sort", "f4", (2, 3300), ALL, 1, 3000),
    ("sort", "f2", (2, 20_001), ALL, 1, 1100),
]
forced = pytest.mark.parametrize("number", range(len(FORCED)), ids=[f"{one[0]}-{np.dtype(one[1])}" for one in FORCED])


def expected(x, k, axis, largest):
    """np.unique gives all NaNs one rank, the highest, and both zeros one."""
    ranks = np.unique(x.astype("f8") if x.dtype in FLOATS else x, return_inverse=True)[1].reshape(x.shape)
    indices = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def check(device, x, k, axis=-1, largest=True, variant=None):
    given = device.put(x)
    if variant:
        found = wf.plan_of(wf.topk, given, k, axis, largest=largest).pinned(variant).run(given)
    else:
        found = wf.topk(given, k, axis, largest=largest)
    (got, indices), (wanted, positions) = map(device.get, found), expected(x, k, axis, largest)
    assert_array_equal(indices, positions, strict=True)
    assert (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())


def inputs(shape, dtype, axis):
    rng = np.random.default_rng(0)
    for kind in ("extreme", "ties", "zeros"):
        yield values(rng, shape, dtype, kind)
    plain = values(rng, shape, dtype)
    rising = np.sort(plain, axis)
    yield from (plain, rising, np.flip(rising, axis).copy())
    if np.dtype(dtype) in FLOATS:  # any bits at all: subnormals, and NaNs of every payload, here in most places
        bits = rng.integers(0, 256, (*shape[:-1], shape[-1] * plain.itemsize), "u1").view(dtype)
        with np.errstate(invalid="ignore"):
            yield from (
                bits,
                np.where(
                    rng.random(shape) < 0.99, np.array([np.nan, -np.nan], dtype)[rng.integers(2, size=shape)], bits
                ),
            )


def unread(shape, dtype):
    """Row-major, with no memory behind it."""
    size = np.dtype(dtype).itemsize
    strides = (size * shape[-1], size)[-len(shape) :]
    return np.lib.stride_tricks.as_strided(np.zeros(1, f"u{size}"), shape, strides).view(dtype)


def check_forced(device, number):
    variant, dtype, shape, view, axis, k = FORCED[number]
    with np.errstate(invalid="ignore"):
        for x in inputs(shape, dtype, axis):
            x = x.T if view == "transposed" else x[view]
            check(device, x, k, axis, number % 3 > 0, None if device.name == "cpu" else variant)


@forced
def test_every_variant(device, number):
    check_forced(device, number)


@pytest.mark.parametrize("number", [pytest.param(number, marks=needs_machine_code) for number in range(len(FORCED))])
def test_the_machine_code_is_right_in_bounds_and_free_of_races(number):
    with emulator.checking():
        check_forced(Device("emulator"), number)


@pytest.mark.parametrize("arch", ["sm_75", "sm_120"])
def test_other_gpus_compile(arch):
    pytest.importorskip("cuda.bindings")
    for variant, dtype, shape, view, axis, k in (FORCED[3], FORCED[8], FORCED[12], FORCED[16]):
        plan = wf.plan_of(wf.topk, np.empty(shape, dtype)[view], k, axis).on(arch).pinned(variant)
        assert all(kernel.registers for kernel in plan.compile())


@pytest.mark.parametrize(
    ("x", "largest", "positions"),
    [
        ([1, -np.nan, np.inf, 2], True, [1, 2]),
        ([np.nan, np.inf, -np.nan, 2], False, [3, 1]),
        ([-0.0, -1, 0, -2], True, [0, 2]),
        ([0, 1, -0.0, 2], False, [0, 2]),
    ],
)
def test_nans_and_zeros(device, x, largest, positions):
    x = np.array(x, "f4")
    found, indices = map(device.get, wf.topk(device.put(x), 2, largest=largest))
    assert indices.tolist() == positions
    assert found.tobytes() == x[positions].tobytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_random_layouts(device, dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for _ in range(40 if device.name == "cpu" else 1):
        shape = rng.permutation([rng.integers(1, 5), rng.integers(1, 9), rng.integers(1, 900)])
        x = random_view(rng, values(rng, shape, dtype, rng.choice(["extreme", "ties"])), broadcast=True)
        axis = int(np.argmax(shape) if rng.random() < 0.8 else rng.integers(3))
        check(device, x, int(x.shape[axis] ** rng.random()), axis, rng.random() < 0.5)


def test_any_byte_but_zero_is_true(device):
    x = np.array([0, 1, 0, 200, 2, 0] * 30, "u1").view(bool)
    assert device.get(wf.topk(device.put(x), 3)[1]).tolist() == [1, 3, 4]


@pytest.mark.parametrize("share", [0.5, 4], ids=["too few", "too many"])
def test_a_sample_that_misleads_is_repaired(kernel_device, monkeypatch, share):
    monkeypatch.setattr(policy, "EXPECTED_SHARE", share)
    check_forced(kernel_device, len(FORCED) - 1)


def test_a_round_that_overflows_is_read_again(kernel_device, monkeypatch):
    monkeypatch.setattr(policy, "ROUND_MARGIN", -5)
    check_forced(kernel_device, 16)


@pytest.mark.parametrize(
    ("shape", "axis", "k", "kernel"),
    [
        ((1 << 18, 8), 1, 2, "lists"),
        ((1 << 18, 64), 1, 8, "tournament"),
        ((500, 1 << 16), 0, 64, "tournament"),
        ((1 << 14, 1 << 12), 0, 8, "lists"),
        ((1 << 12, 1 << 14), 0, 64, "select"),
        ((1 << 16, 1 << 10), 0, 256, "columns"),
        ((1 << 16, 64), 0, 2048, "select-v4-l1024"),
        ((1 << 12, 64), 0, 32, "select-v4-l1024"),
        ((128, 64), 0, 8, "lists"),
        ((1 << 12, 1 << 14), 1, 64, "select"),
        ((1 << 12, 1 << 14), 1, 8, "lists"),
        ((1 << 12, 1 << 14), 1, 10, "select"),
        ((1, 32000), 1, 8, "select"),
        ((1, 1 << 24), 1, 10**5, "sort"),
    ],
)
def test_each_kernel_takes_the_calls_that_it_is_for(shape, axis, k, kernel):
    variant = wf.plan_of(wf.topk, unread(shape, "f4"), k, axis).on("h100").variant  # a failure must not print x
    assert variant.startswith(kernel)


@pytest.mark.parametrize("number", [3, 8, 12, 15, len(FORCED) - 1])
def test_64_bit_offsets(kernel_device, monkeypatch, number):
    monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    check_forced(kernel_device, number)


def test_pieces_merge_in_levels(kernel_device, monkeypatch):
    monkeypatch.setattr(policy, "UNCUT_ROW_BYTES", 0)
    x = np.random.default_rng(0).standard_normal((3, 12_000), "f4")[::-1, ::2]
    assert len(wf.plan_of(wf.topk, x, 33).on("h100").pinned("select-d1-l32-s40").launches) == 3
    check(kernel_device, x, 33, variant="select-d1-l32-s40")


def test_out_takes_any_strides_and_may_be_the_input(device):
    x = np.random.default_rng(0).standard_normal((300, 8), "f4")
    out = device.put(np.zeros((8, 300), "f4").T), device.put(np.zeros((300, 16), "i8")[::-1, ::2])
    given = device.put(x)
    for outs in (out, (given, out[1])):
        assert wf.topk(given, 8, out=outs) is outs
        for found, wanted in zip(outs, expected(x, 8, 1, True), strict=True):
            assert_array_equal(device.get(found), wanted)


@pytest.mark.parametrize(("shape", "k", "result"), [((3, 5), 0, (3, 0)), ((3, 0), 0, (3, 0)), ((0, 5), 2, (0, 2))])
def test_nothing_to_select(device, shape, k, result):
    assert [one.shape for one in wf.topk(device.put(np.zeros(shape, "f4")), k)] == [result, result]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 6}, ValueError, "from 0 to 5, the length of axis 1, not 6"),
        ({"k": -1}, ValueError, "not -1"),
        ({"k": 1.0}, TypeError, "k must be an integer, not 1.0"),
        ({"k": True}, TypeError, "not True"),
        ({"k": 1, "axis": 2}, np.exceptions.AxisError, "axis 2"),
        ({"k": 1, "axis": None}, TypeError, "axis must be an integer"),
        ({"k": 1, "largest": "no"}, TypeError, "largest must be True or False"),
        ({"k": 2}, ValueError, r"out\[0\] has shape \(3, 1\)"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(cpu, options, error, message):
    x, out = np.ones((3, 5), "f4"), (np.zeros((3, 1), "f4"), np.ones((3, 1), "i8"))
    wf.topk(x, 1, out=(out[0].copy(), out[1].copy()))  # a cached call must not stand in
    with pytest.raises(error, match=message):
        wf.topk(x, **options, out=out)
    assert not out[0].any() and out[1].all()


@pytest.mark.parametrize("axis", [0, 1])
def test_the_numpy_path_across_blocks(cpu, monkeypatch, axis):
    monkeypatch.setattr(numpy_path, "BLOCK", 256)
    with np.errstate(invalid="ignore"):
        for x in inputs((701, 603), "f4", axis):
            check(cpu, x, 11, axis)


@pytest.mark.parametrize(("shape", "axis"), [((1 << 23,), 0), ((1 << 13, 1 << 10), 0), ((1 << 13, 1 << 10), 1)])
def test_the_numpy_path_copies_no_input(cpu, peak_memory, shape, axis):
    x = np.ones(shape, "f4")
    assert peak_memory(lambda: wf.topk(x, 4, axis)) < x.nbytes / 8


@pytest.mark.parametrize(
    ("shape", "k"), [((2048, 131072), 1024), ((1 << 28,), 100), ((1 << 28,), 10**5), ((1 << 33,), 9)]
)
def test_scratch_is_no_copy_of_the_values(shape, k):
    x = unread(shape, "f4")
    assert wf.plan_of(wf.topk, x, k).on("h100").workspace_size <= max(6 << 20, 5 * 12 * k)


@pytest.mark.parametrize("gpu", ["h100", "t4"])
def test_every_listed_variant_can_be_pinned_and_fits_the_gpu(gpu):
    rng = np.random.default_rng(0)
    for _ in range(25):
        length, dtype = int(2 ** rng.uniform(0, 33)), DTYPES[rng.integers(len(DTYPES))]
        rows, k = int(2 ** rng.uniform(0, 34 - np.log2(length))), int(min(length, 2 ** rng.uniform(0, 13)))
        x = unread((rows, length), dtype) if rng.random() < 0.7 else unread((length, rows), dtype).T
        plan = wf.plan_of(wf.topk, x, k).on(gpu)
        for variant in plan.variants:
            assert max(one.shared_bytes for one in plan.pinned(variant).launches) < wf.ARCHITECTURES[gpu].shared_bytes


def test_the_gradient_goes_to_the_chosen_positions(device):
    x = np.array([[7, 1], [2, 5], [7, 3], [7, 0]], "f4")
    _, pullback = wf.vjp(wf.topk, device.put(x), 2, 0)
    dx = pullback((device.put(np.array([[1, 2], [3, 4]], "f4")), None))["x"]
    assert device.get(dx).tolist() == [[1, 0], [0, 2], [3, 4], [0, 0]]
