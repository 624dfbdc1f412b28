"""Segments and groups against their set-by-set definition, under every traversal."""

import numpy as np
import pytest
from arrays import BF16, DTYPES, FLOATS, values
from segment_cases import SPREADS, Call, draw_offsets, random_call

import warpfold as wf
from warpfold import program
from warpfold.blocks import BLOCK_ELEMENTS

KINDS = ["offsets", "bags", "groups", "softmax"]
# The oracle reads 64-bit integers as float64, which is too coarse for the variance of two of them.
EXACT_IN_FLOAT64 = [dtype for dtype in DTYPES if dtype.itemsize < 8 or dtype in FLOATS]


def draw(rng, kind, size):
    dtypes = FLOATS if kind == "softmax" or rng.random() < 0.5 else EXACT_IN_FLOAT64
    return random_call(rng, dtypes[rng.integers(len(dtypes))], kind, size)


@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_on_the_numpy_path(cpu, kind):
    rng = np.random.default_rng(KINDS.index(kind))
    for size in [3000] * 80 + [3 * BLOCK_ELEMENTS] * 2:
        call = draw(rng, kind, size)
        call.check(call.run(cpu))


@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_under_the_planners_choice(kernel_device, kind):
    rng = np.random.default_rng(KINDS.index(kind))
    for _ in range(3):
        call = draw(rng, kind, 20_000)
        call.check(call.run(kernel_device))


@pytest.mark.parametrize(
    ("op", "shape", "axis", "dtype", "variant"),
    [
        (("var", "argmax"), (9000,), 0, "f4", "ragged-r256"),
        ("sum", (3000, 3), 0, BF16, "ragged"),
        ("mean", (700, 136), 0, "f2", "ragged"),
        ("min", (70, 24), 1, "i1", "ragged"),
        ("softmax", (2, 3001), 1, "f4", "ragged-r256"),
        ("softmax", (900, 72), 0, BF16, "ragged"),
        ("argmax", (1200, 19), 0, "u1", "ragged"),
        ("softmax", (300, 261), 0, "f2", "ragged"),
    ],
)
def test_any_lengths_in_any_number_of_chunks(kernel_device, op, shape, axis, dtype, variant):
    rng = np.random.default_rng(0)
    for spread in SPREADS:
        for chunks in (1, 3, 70):
            call = Call(values(rng, shape, dtype, "ties"), draw_offsets(rng, shape[axis], spread), op, axis)
            call.check(call.run(kernel_device, f"{variant}-s{chunks}"))


@pytest.mark.parametrize(
    ("op", "dtype", "columns"), [("var", "f4", 1024), ("softmax", BF16, 1101), ("argmax", "i2", 800)]
)
def test_a_few_items_of_very_many_columns_get_wide_lanes(kernel_device, op, dtype, columns):
    def variant(items):
        given = np.empty((1024, items, columns), dtype), np.zeros(2, int)
        return wf.plan_of(wf.segment_reduce, *given, "sum", 1).on("h100").variant

    assert variant(7).startswith("ragged-v8-x32") and not variant(9).startswith("ragged-v8-x32")
    call = Call(values(np.random.default_rng(0), (2, 7, columns), dtype, "ties"), np.array([0, 3, 3, 4, 7]), op, 1)
    call.check(call.run(kernel_device, "ragged-v8-x32"))


def hard_for_a_draft(op, rng, length):
    """Segments of bfloat16 that a draft would get wrong."""
    normal = rng.standard_normal(length)
    outliers = np.isin(np.arange(length), [0, length // 4, length // 2])
    return {
        "sum": [np.resize([3e38, 3e38, -3e38, -3e38], length), np.where(outliers, np.inf, normal)],
        "std": [normal * 1e30, normal * 1e-30, np.where(outliers, 3e4, normal), np.full(length, 3e38)],
        "argmax": [np.where(outliers[::-1], np.nan, normal), np.full(length, -np.inf)],
        "softmax": [normal + 200, normal - 200, np.where(outliers, -np.inf, normal)],
    }[op]


@pytest.mark.parametrize("op", ["sum", "std", "argmax", "softmax"])
def test_values_that_a_draft_cannot_take_go_to_the_instruction(kernel_device, op):
    rng = np.random.default_rng(0)
    for length in (4, 12, 1000, 7000):
        for hard in hard_for_a_draft(op, rng, length):
            x = np.concatenate([rng.standard_normal(length), hard]).astype(BF16)
            call = Call(x, np.array([0, length, 2 * length]), op)
            call.check(call.run(kernel_device, "ragged-s2"))


def test_a_long_sum_of_halves_keeps_small_terms_between_large_ones(kernel_device):
    x = np.full((96, 64), 2.0**-25, BF16)
    x[0], x[-1] = 1, -1
    totals = Call(x, np.array([0, 96]), "sum").run(kernel_device, "ragged-x32-v2-s1").astype("f8")
    assert (totals > 70 * 2.0**-25).all()


@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_weighted_bags(kernel_device, mode):
    rng = np.random.default_rng(0)
    for spread in SPREADS:
        index = rng.integers(-50, 50 if mode == "raise" else 60, 900)
        lists = {"index": index, "weights": values(rng, 900, "f4")}
        call = Call(values(rng, (50, 16), BF16), draw_offsets(rng, 900, spread), ("mean", "argmin"), mode=mode, **lists)
        call.check(call.run(kernel_device))


@pytest.mark.parametrize(
    ("op", "shape", "size", "variant", "options"),
    [
        (("var", "argmax"), (5000,), 5, "private-c32-s3", {}),
        (("mean", "argmin"), (900, 20), 12, "private-x8-c4", {}),
        (("var", "argmax"), (3000, 3), 90, "private", {}),
        ("max", (5000,), 3000, "scattered", {"empty": -7}),
        ("mean", (2000, 2), 50, "scattered", {"deterministic": False}),
        ("sum", (5000,), 3000, "dealt", {}),
        (("mean", "argmax"), (5000, 3), 5000, "dealt-g8-s7", {}),
        ("sum", (5000,), 3000, "sorted", {}),
        ("argmin", (1500, 20), 600, "sorted", {}),
    ],
)
def test_every_way_to_reduce_groups(kernel_device, op, shape, size, variant, options):
    rng = np.random.default_rng(0)
    uniform = rng.integers(-2, size + 2, shape[0])
    for groups in (uniform, np.sort(uniform), rng.zipf(1.5, shape[0]) - 1):
        call = Call(values(rng, shape, "f4", "ties"), groups, op, size=size, mode="drop", **options)
        call.check(call.run(kernel_device, variant))


def test_64_bit_offsets(kernel_device, monkeypatch):
    monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    rng = np.random.default_rng(0)
    x = values(rng, (2000, 2), "f4")[::-1]
    for call, variant in [
        (Call(x, draw_offsets(rng, 2000, "power-law"), "softmax"), "ragged-s5"),
        (Call(x, rng.integers(0, 30, 2000), "argmax", size=30), "sorted-s5"),
        (Call(x, rng.integers(0, 3000, 2000), "argmax", size=3000), "dealt-g4-s5"),
    ]:
        call.check(call.run(kernel_device, variant))


@pytest.mark.parametrize("size", [None, 7, 9000])
def test_sums_repeat_bit_for_bit(kernel_device, size):
    rng = np.random.default_rng(0)
    cuts = draw_offsets(rng, 9000, "one-half") if size is None else rng.zipf(1.5, 9000) % size
    call = Call(values(rng, 9000, "f4") * 10 ** rng.uniform(-9, 9, 9000).astype("f4"), cuts, "sum", size=size)
    assert len({call.run(kernel_device).tobytes() for _ in range(3)}) == 1


@pytest.mark.racy
@pytest.mark.parametrize("op", ["sum", "softmax"])
def test_bad_offsets_stay_within_the_arrays(device, op):
    """A guard that was read would show in a sum, as it is far from 1."""
    rng, x = np.random.default_rng(0), np.ones((3000, 3), BF16)
    limits = np.iinfo("i8")
    for offsets in [
        rng.integers(-100, 3100, 700),
        rng.integers(limits.min, limits.max, 700),
        np.tile([0, 3000], 350),
        np.arange(700)[::-1] * 4,
    ]:
        out = device.put(np.zeros((3000 if op == "softmax" else 699, 3), BF16))
        result = Call(x, offsets, op, mode="clip").run(device, out=out).astype("f4")
        # So would scratch that no chunk wrote. The emulator's is negative, but a GPU's may hold anything.
        assert op == "softmax" or device.name == "cuda" or (result < 1e8).all()


def test_offsets_past_either_end_are_clipped(device):
    call = Call(np.arange(1, 6, dtype="f4"), np.array([-4, 2, 9, 1 << 40]), "sum", mode="drop")
    assert call.run(device).tolist() == [3, 12, 0]


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (0, -1, r"offsets\[0\] is -1"),
        (333, 5, r"offsets\[332\] is 1328 and the next is 5"),
        (333, 2999, r"offsets\[333\] is 2999"),
        (699, 3001, r"offsets\[699\] is 3001, past the end of axis 0"),
    ],
)
def test_bad_offsets_are_named_and_nothing_is_written(device, place, value, words):
    offsets = np.arange(700) * 4
    offsets[place] = value
    call, out = Call(np.ones((3000, 3), BF16), offsets, "sum"), device.put(np.zeros((699, 3), BF16))
    for options in ({}, {"out": out}):
        with pytest.raises(ValueError, match=words):
            call.run(device, **options)
    assert not device.get(out).any()


@pytest.mark.parametrize(("op", "size"), [("sum", 7), ("max", 9000), ("sum", 9000), ("sum", 0)])
def test_a_bad_group_is_named_and_nothing_is_written(device, op, size):
    groups = np.arange(9000) % 7
    groups[5000] = -1
    call, out = Call(np.ones(9000, "f4"), groups, op, size=size), device.put(np.zeros(size, "f4"))
    for options in ({}, {"out": out}):
        with pytest.raises(IndexError, match=r"group -1 .* groups\[5000\]" if size else "group 0 "):
            call.run(device, **options)
    assert not device.get(out).any()


def test_only_the_indices_in_a_segment_are_checked(device):
    table, index = np.array([[2], [4]], "f4"), np.array([99, 0, -1, 7])
    assert Call(table, np.array([1, 3]), "mean", index=index).run(device).tolist() == [[3]]
    out = device.put(np.zeros((1, 1), "f4"))
    for options in ({}, {"out": out}):
        with pytest.raises(IndexError, match=r"index 7 .* index\[3\]"):
            Call(table, np.array([1, 4]), "mean", index=index).run(device, **options)
    assert not device.get(out).any()


def test_empty_first_and_last_bags(device):
    call = Call(np.array([[2], [4]], "f4"), np.array([0, 0, 2, 2]), "mean", index=np.array([0, 1]), empty=0)
    assert call.run(device).tolist() == [[0], [3], [0]]
    call.options["empty"] = -0.0
    assert np.signbit(call.run(device)).ravel().tolist() == [True, False, True]


def test_sums_keep_their_range_and_their_zeros(device):
    x = np.array([3e38, 3e38, -3e38, -0.0, -0.0, -0.0, 0.0], "f4")
    sums = Call(x, np.array([0, 3, 5, 7, 7]), "sum").run(device)
    assert sums.tobytes() == np.array([3e38, -0.0, 0.0, 0.0], "f4").tobytes()


def test_softmax_of_infinities_and_in_place(device):
    x = np.array([*[-np.inf] * 4096, 5, 5, -np.inf, -np.inf, np.inf, 1, 0, -100, 3e7, 3e7, 9], "f4")
    array, offsets = device.put(x), device.put(np.array([0, 4098, 4100, 4102, 4104, 4106]))
    assert wf.segment_softmax(array, offsets, out=array) is array
    wanted = [*[0] * 4096, 0.5, 0.5, *[np.nan] * 4, 1, np.exp(-100), 0.5, 0.5, 0]
    np.testing.assert_allclose(device.get(array), wanted, 1e-6, 2e-45)


def test_complex_and_fp8(device):
    offsets = device.put(np.array([0, 2, 2]))
    mean, var = wf.segment_reduce(device.put(np.array([2 + 1j, 2 - 1j], "c8")), offsets, ("mean", "var"), empty=(1j, 0))
    assert (device.get(mean).tolist(), device.get(var).tolist(), var.dtype) == ([2, 1j], [2, 0], "f4")
    if device.name != "cuda":  # CuPy has no such dtype
        total, peak = wf.segment_reduce(np.array([256, 256], "float8_e4m3fn"), offsets, ("sum", "max"), empty=0)
        assert (total.tolist(), total.dtype, peak.tolist(), peak.dtype) == ([512, 0], "f4", [256, 0], "float8_e4m3fn")


LAST_POSITIVE = wf.Instruction(
    "last_positive",
    struct="LastPositive<T>",
    source="""
    template <class T> struct LastPositive {
        using Accumulator = i64;
        using Output = i64;
        static i64 null_accumulator() { return -1; }
        static i64 fuse_accumulators(i64 a, i64 b) { return max(a, b); }
        template <int N, class At> static void reduce(i64& last, const T (&batch)[N], At at) {
            for (int k = 0; k < N; ++k) last = max(last, widen(batch[k]) > 0 ? i64(at(k)) : i64(-1));
        }
        static i64 to_output(i64 last, Context) { return last; }
    };""",
    reference=lambda rows: np.where(rows > 0, np.arange(rows.shape[1]), -1).max(1),
    output_dtype="int64",
    accumulator_dtype="int64",
    needs_coordinates=True,
)


def test_a_users_instruction(device):
    x = device.put(np.array([1, 2, -1, -1, 3, -1], "f4"))
    by_segment = wf.segment_reduce(x, [0, 3, 4, 4, 6], LAST_POSITIVE)
    by_group = wf.group_reduce(x, [3, 0, 0, 1, 3, 3], 4, LAST_POSITIVE)
    assert device.get(by_segment).tolist() == device.get(by_group).tolist() == [1, -1, -1, 4]


@pytest.mark.parametrize("bins", [4, 128])
def test_a_large_or_aligned_accumulator_is_fused_across_many_cuts(kernel_device, bins):
    source = """
    struct Histogram {
        struct alignas(16) Accumulator { u32 of[BINS]; };
        using Output = u32;
        static Accumulator null_accumulator() { return {}; }
        static Accumulator fuse_accumulators(Accumulator a, Accumulator b) {
            for (int i = 0; i < BINS; ++i) a.of[i] += b.of[i];
            return a;
        }
        template <int N, class At> static void reduce(Accumulator& a, const u32 (&batch)[N], At) {
            for (int k = 0; k < N; ++k) ++a.of[batch[k] % BINS];
        }
        static u32 to_output(Accumulator a, Context) { return a.of[1]; }
    };""".replace("BINS", str(bins))
    ones = wf.Instruction("ones", struct="Histogram", source=source, reference=len, accumulator_size=bins)
    x, offsets = kernel_device.put(np.ones(3000, "u4")), kernel_device.put([0, 3, 2900, 3000])
    plan = wf.plan_of(wf.segment_reduce, x, offsets, ones).pinned("ragged-s70")
    assert kernel_device.get(plan.run(x, offsets)).tolist() == [3, 2897, 100]
    assert plan.launches[1].shared_bytes >= plan.launches[1].threads * (4 * bins + 16)


@pytest.mark.parametrize(("columns", "size"), [(7, None), (6, None), (1, 900)])
def test_a_users_instruction_gets_no_value_that_x_lacks(kernel_device, columns, size):
    source = """
    struct Sevens {
        using Accumulator = i32;
        using Output = i32;
        static i32 null_accumulator() { return 0; }
        static i32 fuse_accumulators(i32 a, i32 b) { return a + b; }
        template <int N, class At> static void reduce(i32& count, const i32 (&batch)[N], At) {
            for (int k = 0; k < N; ++k, ++count) if (batch[k] != 7) __trap();
        }
        static i32 to_output(i32 count, Context) { return count; }
    };"""
    sevens = wf.Instruction("sevens", struct="Sevens", source=source, reference=len)
    cuts = np.repeat([0, 1], [3, 47]) if size else np.array([0, 3, 50])
    counts = Call(np.full((50, columns), 7, "i4"), cuts, sevens, size=size).run(kernel_device)
    assert counts[:2].tolist() == [[3] * columns, [47] * columns]


def test_a_lone_lane_takes_no_more_columns_than_a_row_has():
    plan = wf.plan_of(wf.segment_reduce, np.ones(9000, "f4"), np.array([0, 9000]), "sum").on("h100")
    with pytest.raises(ValueError, match="rows of 1 columns, 2 at a time"):
        plan.pinned("ragged-v2-x1")


def test_three_aligned_bytes_a_lane_are_copied_whole(kernel_device):
    x = values(np.random.default_rng(0), (130, 96), "i1")
    call = Call(x, np.array([0, 100, 130]), "sum", index=np.arange(130))
    call.check(call.run(kernel_device, "ragged-v3-x32-r56"))


def test_scratch_does_not_follow_the_values(cpu, peak_memory):
    x, offsets, index = np.ones((1 << 10, 64), "f4"), np.array([0, 5, 1 << 18]), np.zeros(1 << 18, "i4")
    assert peak_memory(lambda: wf.segment_reduce(x, offsets, "sum", index=index)) < 8 << 20
    huge = np.broadcast_to(index[0], 1 << 33)
    assert wf.plan_of(wf.segment_reduce, x, offsets, "sum", index=huge).on("h100").workspace_size < 8 << 20


X = np.zeros((4, 5), "f4")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: wf.segment_reduce(X, [0.0, 1.0], "sum"), TypeError, "offsets must have an integer dtype"),
        (lambda: wf.segment_reduce(X, [[0, 1]], "sum"), ValueError, "offsets must be 1-D"),
        (lambda: wf.segment_reduce(X, [], "sum"), ValueError, "at least one value"),
        (lambda: wf.segment_reduce(X, None, "sum"), TypeError, "offsets must be an array"),
        (lambda: wf.segment_reduce(X, [0, 1], "median"), ValueError, "op: 'median'"),
        (lambda: wf.segment_reduce(X, [0, 1], "sum", 2), np.exceptions.AxisError, "axis 2"),
        (lambda: wf.segment_reduce(X, [0, 1], "sum", mode="fill"), ValueError, "mode: 'fill'"),
        (lambda: wf.segment_reduce(X, [0, 1], "sum", weights=[1.0]), ValueError, "each of 4 positions, not 1"),
        (lambda: wf.segment_reduce(X > 0, [0, 1], "sum", weights=X[:, 0]), TypeError, "float dtype to take weights"),
        (lambda: wf.segment_reduce(X, [0, 3], "sum", index=[0, 1]), ValueError, "past the end of index"),
        (lambda: wf.segment_reduce(X, [0, 1], "argmax", empty=np.nan), ValueError, "empty: nan"),
        (lambda: wf.segment_reduce(X, [0, 1], "max", empty="0"), TypeError, "empty must be a number"),
        (lambda: wf.segment_reduce(X, [0, 1], ("min", "max"), empty=(0,)), ValueError, "each of 2 ops"),
        (lambda: wf.segment_reduce(X, [0, 1], "sum", out=X), ValueError, "out has shape"),
        (lambda: wf.segment_softmax(X > 0, [0, 1]), TypeError, "float dtype for a softmax"),
        (lambda: wf.group_reduce(X, [0, 1], 2, "sum"), ValueError, "groups must have a value for each of 4"),
        (lambda: wf.group_reduce(X, [0] * 4, -2, "sum"), ValueError, "size must not be negative, but is -2"),
        (lambda: wf.group_reduce(X, [0] * 4, 2.0, "sum"), TypeError, "size must be an integer"),
        (lambda: wf.group_reduce(X, [0] * 4, 0, "sum", mode="clip"), IndexError, "nothing to clip to"),
    ],
)
def test_bad_arguments_are_named(cpu, call, error, words):
    with pytest.raises(error, match=words):
        call()
