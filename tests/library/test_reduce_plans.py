"""Plans, and the planner's policy, which needs no device."""

import pickle

import numpy as np
import pytest
from arrays import DTYPES
from expected import assert_reduced, ops_for
from hypothesis import given, settings
from hypothesis import strategies as st

import warpfold as wf

X = np.random.default_rng(0).standard_normal((3000, 64)).astype("f4")


def planned(op, shape, axis, dtype="f4", **options):
    return wf.ReducePlan(op, shape, dtype, axis, device="h100", **options)


def test_plans_keep_reduced_axes(device):
    plan = wf.ReducePlan(wf.ReduceKind.ARGMAX, X.shape, X.dtype, 0, device=device.name)
    np.testing.assert_array_equal(device.get(plan.run(device.put(X))), X.argmax(0, keepdims=True), strict=True)
    assert (plan.output_dtype, plan.output_shape) == ("i8", (1, 64))
    assert plan.sku.backend == {"cpu": "numpy"}.get(device.name, device.name)
    assert wf.TracePlan((64, 64), "f4").run(device.put(X[:64])).shape == (1, 1)
    assert_reduced("max", X, 0, device.get(wf.ReduceToPlan("max", X.shape, "f4", (64,)).run(device.put(X))))


def test_a_plan_runs_at_any_alignment(device):
    plan = wf.ReducePlan("sum", X[1:].shape, X.dtype, 0)
    shifted = X.ravel()[1:-63].reshape(X[1:].shape)
    workspace = device.put(np.zeros(plan.workspace_size // 16 * 16 + 16, "u1"))
    assert_reduced("sum", shifted, 0, device.get(plan.run(device.put(shifted), workspace=workspace))[0])


def test_a_workspace_is_used_whatever_it_holds(kernel_device):
    for axis in (0, None):
        plan = wf.ReducePlan("sum", X.shape, X.dtype, axis, variant="perpendicular-s3" if axis == 0 else "parallel-s3")
        workspace = kernel_device.put(np.full(plan.workspace_size, 255, "u1"))
        result = plan.run(kernel_device.put(X), workspace=workspace)
        assert_reduced("sum", X, axis, kernel_device.get(result).squeeze())
        assert (kernel_device.get(workspace) != 255).any()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda plan: plan.run(X[1:]), ValueError, "x has shape"),
        (lambda plan: plan.run(X.astype("f8")), TypeError, "x has dtype"),
        (lambda plan: plan.run(np.asfortranarray(X)), ValueError, "x has strides"),
        (lambda plan: plan.run(X, workspace=np.zeros(8, "u1")), ValueError, "workspace has 8 bytes"),
        (lambda plan: plan.run(X, workspace=X), ValueError, "workspace overlaps x"),
        (lambda plan: plan.run(X, workspace=X.copy()[:, ::2]), ValueError, "contiguous"),
        (lambda _: planned("sum", X.shape, 0).run(X), ValueError, "not run"),
        (lambda _: planned("sum", X.shape, 0, variant="diagonal"), ValueError, "variant: 'diagonal'"),
        (lambda _: planned("sum", X.shape, 0, variant="parallel-l3"), ValueError, "l takes 1, 2, 4"),
        (lambda _: planned("sum", X.shape, 0, variant="parallel-q3"), ValueError, "its knobs"),
        (lambda _: planned("sum", X.shape, 0, variant="staged"), ValueError, "staged needs"),
        (lambda _: planned("sum", (2, -1), 0), ValueError, "shape"),
        (lambda _: planned("sum", (2, 2), 0, strides=(4,)), ValueError, "strides"),
        (lambda _: wf.ReducePlan("sum", (2,), "f4", device="tpu"), ValueError, "device: 'tpu'"),
    ],
)
def test_misuse_is_named(call, error, words):
    plan = wf.ReducePlan("sum", X.shape, X.dtype, 0, device="emulator", variant="perpendicular-s3")
    with pytest.raises(error, match=words):
        call(plan)


def test_plans_pickle(cpu):
    for plan in (wf.ReducePlan(("var", "max"), X.shape, "f4", 0), planned("sum", X.shape, 0, variant="parallel-s2")):
        assert pickle.loads(pickle.dumps(plan)).sku == plan.sku


def test_the_sku_names_the_kernel():
    plan = planned("var", (16, 1 << 22), 1, "bfloat16")
    assert str(plan.sku) == "reduce/var/bf16.f32.bf16/parallel-v8-u4-l256-s33/sm_90/cuda"
    assert plan.precision == (np.float32, True)
    assert len({plan.sku, planned("var", (16, 1 << 22), 1, "bfloat16").sku, planned("std", (16, 1 << 22), 1).sku}) == 2
    assert "4194304 (stride 1)" in plan.explain()


@pytest.mark.parametrize(
    ("shape", "axis", "variant"),
    [
        ((1 << 27,), 0, "parallel-v4-u4-l256-s528"),
        ((16384, 4096), 1, "parallel-v4-u4-l256-s1"),
        ((1 << 22, 16), 1, "parallel-v4-u4-l1-s1"),
        ((1 << 20, 100), 1, "staged-v4"),
        ((1 << 24, 3), 1, "staged-v1"),
        ((1 << 20, 5, 3), 1, "staged-v1"),
        ((16384, 4096), 0, "perpendicular-v4-k1-u4-x32-y8-s16"),
        ((64, 1024, 1024), 1, "perpendicular-v4-k1-u4-x32-y8-s1"),
        ((1 << 24, 3), 0, "folded-v4-k1-u4-x3-y85-s528"),
        ((8, 65536, 7, 7), (0, 2, 3), "staged-v1"),
        ((8, 16000, 61), (0, 2), "parallel"),
        ((24, 16000, 61), (0, 2), "folded-v4-k1-u4-x244-y1-s1-f1"),
        ((512, 2048, 7, 7), (0, 2, 3), "folded-v4"),
    ],
)
def test_the_planner_picks_wide_loads_and_fills_the_device(shape, axis, variant):
    assert planned("sum", shape, axis).variant.startswith(variant)


def test_memory_order_decides_and_not_axis_order():
    assert planned("sum", (4096, 16384), 1, strides=(4, 16384)).variant == planned("sum", (16384, 4096), 0).variant


def test_sizes_are_not_compiled_in():
    for a, b, axis in [((512, 4096), (777, 1000 * 4), 1), ((9000, 512), (20000, 2048), 0), ((1 << 18,), (1 << 28,), 0)]:
        assert planned("var", a, axis).source == planned("var", b, axis).source
    assert planned("var", (9, 99), 1, correction=0).source == planned("var", (9, 99), 1).source


def test_a_group_shares_state():
    source = planned(("mean", "var", "min", "max", "argmax", "std"), (64, 4096), 1).source
    (definition,) = (line for line in source.splitlines() if line.startswith("using Op = "))
    assert (definition.count("Sharing<"), definition.count("Both<")) == (3, 2)


@settings(max_examples=300)
@given(st.data())
def test_every_plan_keeps_within_the_limits(data):
    sizes = st.integers(0, 27).flatmap(lambda bits: st.integers(1 << bits >> 1, 1 << bits)).filter(bool)
    shape = data.draw(st.lists(sizes, min_size=1, max_size=5).filter(lambda s: np.prod(s, dtype=float) < 2**35))
    dtype = data.draw(st.sampled_from(DTYPES))
    ops = tuple(data.draw(st.lists(st.sampled_from(ops_for(dtype)), min_size=1, max_size=5)))
    axes = tuple(axis for axis in range(len(shape)) if data.draw(st.booleans()))
    gpu = data.draw(st.sampled_from(["h100", "t4", "rtx4090"]))
    plan = wf.ReducePlan(ops, shape, dtype, axes, device=gpu, offset=data.draw(st.sampled_from([0, dtype.itemsize])))
    assert plan.workspace_size <= max(8 << 20, np.prod(shape) * dtype.itemsize // 100)
    launches = plan.launches
    assert len(launches) <= 2
    for launch in launches:
        assert 0 < launch.grid[0] < 2**31 and 0 < launch.grid[1] < 2**16
        assert launch.threads in range(32, 1025, 32) and launch.shared_bytes <= wf.ARCHITECTURES[gpu].shared_bytes
    assert plan.variants[0] == plan.variant
    assert (
        wf.ReducePlan(ops, shape, dtype, axes, device=gpu, offset=plan._inputs[0].offset, variant=plan.variant).sku
        == plan.sku
    )


def test_every_listed_variant_can_be_pinned():
    plan = wf.IndexingPlan(wf.Gather(0), (256,), "f4", (1 << 28,), "i8", device="h100")
    assert tuple(plan.pinned(variant).variant for variant in plan.variants) == plan.variants


def test_a_plan_past_the_grid_limit_is_refused():
    with pytest.raises(ValueError, match="more than a grid can have"):
        planned("sum", (1 << 44, 64), 1).explain()


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "axes", "variant"),
    [
        ("min", (16, 942, 655, 5), "f2", (1, 2), "folded-v2"),
        ("max_abs", (80, 337, 241, 3, 5), "u2", (0, 2, 3), "folded-v1"),
        ("all", (2, 2560, 51, 448), bool, (0,), "tiled-v1-k8"),
    ],
)
def test_pinning_the_chosen_variant_changes_nothing(op, shape, dtype, axes, variant):
    x = np.empty(shape, dtype, "F" if op == "all" else "C")
    plan = wf.plan_of(wf.reduce, x, op, axes).on("h100")
    assert plan.variant.startswith(variant)
    assert plan.pinned(plan.variant).launches == plan.launches


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_a_few_planes_are_interleaved_in_shared_memory(dtype):
    """Lanes' vectors would leave their results in many lines, though neighbouring results share one."""
    x = np.empty((2, 3, 1024, 1024), dtype).transpose(0, 2, 3, 1)
    assert wf.plan_of(wf.max, x, 0).on("h100").sku.traversal == "tiled"


def test_pinning_keeps_what_no_knob_names():
    plan = wf.plan_of(wf.segment_reduce, np.empty((3075, 12), "i8"), [0, 9, 3075], "var").on("h100")
    assert plan.pinned(plan.variant).launches == plan.launches
