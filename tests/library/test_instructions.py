"""Users' own reductions, and the laws that all instructions keep."""

import dataclasses
import inspect

import numpy as np
import pytest
from arrays import values
from devices import needs_compiler
from expected import as_rows
from test_reduce_layouts import FORCED

import warpfold as wf
from warpfold.families.reductions.catalog import INSTRUCTIONS

LAST_POSITIVE = """
template <class T> struct LastPositive {
    struct Accumulator { i32 unused; Index after; };
    using Output = i64;
    static Accumulator null_accumulator() { return {0, 0}; }
    template <int N, class At> static void reduce(Accumulator& a, const T (&batch)[N], At at) {
        for (int k = 0; k < N; ++k) if (widen(batch[k]) > 0) a.after = max(a.after, at(k) + 1);
    }
    static Accumulator fuse_accumulators(Accumulator a, Accumulator b) { return {0, max(a.after, b.after)}; }
    static Output to_output(Accumulator a, Context) { return i64(a.after) - 1; }
};"""
last_positive = wf.Instruction(
    "last_positive",
    struct="LastPositive<T>",
    source=LAST_POSITIVE,
    reference=lambda rows: np.where(rows > 0, np.arange(rows.shape[1]), -1).max(axis=1, initial=-1),
    output_dtype=np.int64,
    needs_coordinates=True,
    defined_when_empty=True,
    null_input=0,
)


def wanted(x, axis):
    rows = as_rows(x, axis)
    return last_positive.reference(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape[:-1])


@pytest.mark.parametrize(("variant", "shape", "axes", "view"), FORCED, ids=[case[0] for case in FORCED])
def test_it_gets_every_traversal(device, variant, shape, axes, view):
    x = (values(np.random.default_rng(0), shape, "f4") - 2)[view]
    plan = wf.ReducePlan(("max", last_positive), x.shape, x.dtype, axes, strides=x.strides, variant=variant)
    peak, place = (device.get(result).squeeze(axes) for result in plan.run(device.put(x)))
    np.testing.assert_array_equal(place, wanted(x, axes), strict=True)
    np.testing.assert_array_equal(peak, x.max(axes))


def test_it_sees_every_copy_of_a_broadcast_value(device):
    x = np.broadcast_to(np.array([1, -1], "f4"), (5, 2))
    assert device.get(wf.reduce(device.put(x), last_positive)) == 8


def test_a_struct_that_extends_a_built_in_one_fuses_its_own_way(kernel_device):
    source = """#include "instructions/truth.cuh"
    template <class T> struct Parity : CountNonzero<T> {
        static Index fuse_accumulators(Index a, Index b) { return (a ^ b) & 1; }
    };"""
    parity = dataclasses.replace(
        last_positive, struct="Parity<T>", source=source, reference=lambda rows: np.count_nonzero(rows, 1) % 2
    )
    plan = wf.ReducePlan(parity, (1001,), "f4", variant="parallel-l32-s1")
    assert kernel_device.get(plan.run(kernel_device.put(np.ones(1001, "f4")))) == 1


def test_a_reference_cannot_change_the_input(cpu):
    x = np.array([[3.0, 1.0]])
    with pytest.raises(ValueError, match="read-only"):
        wf.reduce(x, dataclasses.replace(last_positive, reference=lambda rows: rows.sort(1)), 1)
    assert x.tolist() == [[3, 1]]


def test_the_numpy_path_hands_it_whole_rows(cpu):
    x = values(np.random.default_rng(1), (200_000, 3), "f4") - 4
    np.testing.assert_array_equal(wf.reduce(x, last_positive, 0), wanted(x, 0))


@needs_compiler
@pytest.mark.parametrize("instruction", [*INSTRUCTIONS.values(), last_positive], ids=lambda one: one.name)
def test_the_laws_hold(instruction):
    wf.testing.check_instruction(
        instruction, [dtype for dtype in ("f4", "i1") if np.dtype(dtype) in instruction.dtypes]
    )


@needs_compiler
@pytest.mark.parametrize(
    ("old", "new", "settings", "law"),
    [
        ("> 0)", "< 0)", {}, "disagrees with the reference"),
        ("k < N", "k < 1", {}, "in batches"),
        ("max(a.after, at(k) + 1)", "at(k) + 1", {}, "order of the values"),
        ("max(a.after, b.after)", "a.after", {}, "fused from the left"),
        ("max(a.after, b.after)", "b.after ? b.after : a.after", {}, "not commutative"),
        ("max(a.after, b.after)", "a.after + b.after", {}, "does not give the whole"),
        ("", "", {"null_input": 1}, "null_input"),
        (
            "using Output",
            "static bool decided(Accumulator a) { return a.after; } using Output",
            {"stops_early": True},
            "decided",
        ),
    ],
)
def test_a_broken_law_is_named(old, new, settings, law):
    broken = dataclasses.replace(last_positive, source=LAST_POSITIVE.replace(old, new), **settings)
    with pytest.raises(AssertionError, match=law):
        wf.testing.check_instruction(broken, ["f4"])


def compile_with(compiler, instruction):
    if compiler == "nvrtc":
        pytest.importorskip("cuda.bindings")
        return wf.ReducePlan(instruction, (9,), "f4", device="h100").compile()
    return wf.ReducePlan(instruction, (9,), "f4", device="emulator").run(np.ones(9, "f4"))


compilers = pytest.mark.parametrize("compiler", ["nvrtc", pytest.param("emulator", marks=needs_compiler)])


@compilers
def test_a_compile_error_points_at_the_users_line(compiler):
    line = inspect.currentframe().f_lineno + 3
    source = """
        template <class T> struct Broken {
            using Accumulator = no_such_type;
        };"""
    with pytest.raises(wf.CompileError, match=rf"test_instructions\.py\W{line}\b.*no_such_type"):
        compile_with(compiler, wf.Instruction("broken", struct="Broken<T>", source=source, reference=len))


@compilers
@pytest.mark.parametrize(
    ("settings", "words"),
    [({"output_dtype": "f4"}, "output_dtype"), ({"needs_coordinates": False}, "accumulator_size")],
)
def test_settings_that_contradict_the_struct_are_refused(compiler, settings, words):
    with pytest.raises(wf.CompileError, match=words):
        compile_with(compiler, dataclasses.replace(last_positive, **settings))


def named(struct):
    """With an overload of `max`, beside which the struct needs the usual ones."""
    source = f"struct Of{struct} {{}}; inline void max(Of{struct}) {{}}" + LAST_POSITIVE.replace("LastPositive", struct)
    return dataclasses.replace(last_positive, struct=f"{struct}<T>", source=source)


def test_a_struct_may_have_a_name_that_the_kernels_use(kernel_device):
    x, offsets = kernel_device.put(np.array([1, 2, -3, 4, -5, -1], "f4")), kernel_device.put([0, 3, 6])
    results = wf.segment_reduce(x, offsets, (named("Tile"), named("Mean"), "mean"))
    assert [kernel_device.get(one).tolist() for one in results] == [[1, 3], [1, 3], [0, np.float32(-2 / 3)]]


values_read = wf.Instruction(
    "values_read",
    struct="ValuesRead<T>",
    source="""
    template <class T> struct ValuesRead {
        struct Accumulator { u32 read, found; };
        using Output = u32;
        static Accumulator null_accumulator() { return {0, 0}; }
        template <int N, class At> static void reduce(Accumulator& a, const T (&batch)[N], At) {
            for (int k = 0; k < N; ++k) a = {a.read + 1, a.found | batch[k]};
        }
        static bool decided(Accumulator a) { return a.found; }
        static Accumulator fuse_accumulators(Accumulator a, Accumulator b) {
            return {a.read + b.read, a.found | b.found};
        }
        static Output to_output(Accumulator a, Context) { return a.read; }
    };""",
    reference=len,
    accumulator_size=2,
    stops_early=True,
)


@pytest.mark.parametrize("variant", ["parallel-l256-s1", "parallel-l64-s4", "perpendicular-y1-s1"])
def test_one_deciding_value_stops_the_reading(kernel_device, variant):
    x = np.zeros(1 << 20, "u4")
    plan = wf.ReducePlan(values_read, x.shape, x.dtype, variant=variant)
    assert kernel_device.get(plan.run(kernel_device.put(x))) == x.size
    x[0] = 1
    array = kernel_device.put(x)
    # The emulator runs one thread after another, in changing order, so the one that decides may come late.
    assert min(kernel_device.get(plan.run(array)) for _ in range(40)) < x.size / 2
