"""Our kernels as NVRTC compiles them, inline PTX included: right, within bounds, free of races, wide and unspilled."""

import numpy as np
import pytest
from arrays import BF16, values
from devices import Device, needs_machine_code
from segment_cases import SPREADS, Call, draw_offsets
from test_index_strategies import FORCED as INDEXING
from test_index_strategies import make_call
from test_local_indices import WRITES as LOCAL_WRITES
from test_local_indices import local_index
from test_reduce_layouts import FORCED as REDUCTIONS
from test_reduce_layouts import KINDS, NARROW, check
from test_reduce_masked import FP8S, assert_kept, under
from test_sorted_indices import WRITES as SORTED_WRITES

import warpfold as wf
from warpfold import emulator
from warpfold.emulator.sass import machine
from warpfold.families.indexing import policy as indexing_policy

pytestmark = needs_machine_code
GROUPS = [
    ("f4", ("sum", "var", "argmax", "logsumexp")),
    (BF16, ("norm2", "max", "prod")),
    ("i1", ("sum", "std", "any")),
    ("f8", ("mean", "logsumexp", "argmin")),
    ("f2", ("var", "all")),
]


@pytest.fixture
def checked():
    device = Device("emulator")
    with emulator.checking():
        yield device
    device.check_guards()


@pytest.mark.parametrize("number", range(len(REDUCTIONS)), ids=[case[0] for case in REDUCTIONS])
def test_every_traversal(checked, number):
    (variant, shape, axes, view), (dtype, ops) = REDUCTIONS[number], GROUPS[number % len(GROUPS)]
    for kind in KINDS:
        check(checked, ops, values(np.random.default_rng(1), shape, dtype, kind)[view], axes, variant)


@pytest.mark.parametrize(("dtype", "axis"), [("i1", 0), ("u1", 1), ("i2", 1), ("u2", 0), ("f2", 0), (BF16, 1)])
def test_narrow_values_are_compared_in_pairs(checked, dtype, axis):
    for kind in KINDS:
        x = values(np.random.default_rng(1), (96, 256), dtype, kind)
        check(checked, ("max", "argmin", "max_abs"), x, (axis,), "parallel" if axis else "perpendicular")


@pytest.mark.parametrize(
    ("dtype", "variant"), [("i1", "parallel-l1"), ("u1", "perpendicular-v4-y1"), ("u1", "staged-v1")]
)
def test_logsumexp_of_bytes_at_every_distance(checked, dtype, variant):
    """One value stands once in a set, and the other fifteen times, so an error in its term adds up."""
    every = np.arange(256, dtype="u1").view(dtype)
    x = np.empty((52, 256, 16), dtype, "F" if variant.startswith("perpendicular") else "C")
    x[...] = every[:, None]
    x[np.arange(52), :, np.arange(52) % 16] = every[::5, None]
    check(checked, ("logsumexp",), x, (2,), variant)


@pytest.mark.parametrize(("dtype", "variant"), [("i2", "parallel-l1"), ("u2", "parallel-l2"), ("i8", "staged-v1")])
def test_logsumexp_of_wider_integers_near_and_far(checked, dtype, variant):
    """Each set lies close to one value, anywhere in the range, and has an outlier from anywhere else."""
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    anywhere = rng.integers(limits.min, limits.max - 60, (2, 300), dtype)
    anywhere[0, :3] = limits.min, limits.max - 60, 0
    x = anywhere[0, :, None] + rng.integers(0, 61, (300, 80)).astype(dtype)
    x[np.arange(3, 300), rng.integers(80, size=297)] = anywhere[1, 3:]
    check(checked, ("logsumexp",), x, (1,), variant)


@pytest.mark.parametrize("number", range(len(NARROW)), ids=[case[0] for case in NARROW])
def test_unaligned_bytes_are_read_within_their_array(checked, number):
    (variant, shape, axes, view), dtype = NARROW[number], ("i1", "u1", "?")[number % 3]
    for kind in KINDS:
        check(checked, ("sum", "argmin"), values(np.random.default_rng(1), shape, dtype, kind)[view], axes, variant)


@pytest.mark.parametrize("dtype", ["i1", "?"])
def test_ties_of_bytes_go_by_position_in_any_order(checked, dtype):
    for kind in KINDS:
        x = values(np.random.default_rng(1), (3, 7, 160), dtype, kind)
        for view in (x[:, :, ::-1], x.transpose(0, 2, 1)):
            check(checked, ("argmax", "argmin"), view, (1, 2), "parallel-l2")


@pytest.mark.parametrize("number", [1, 7, 10])
def test_a_mask_beside_the_input(checked, number):
    (variant, shape, axes, view), rng, ops = REDUCTIONS[number], np.random.default_rng(1), ("var", "argmax")
    x = values(rng, shape, BF16, "extreme")[view]
    mask = rng.random(x.shape) < 0.5
    for op, result in zip(ops, under(checked, variant, wf.reduce, x, ops, axes, where=mask), strict=True):
        assert_kept(op, x, mask, axes, result)


@pytest.mark.parametrize("dtype", FP8S, ids=str)
def test_the_hardware_converts_fp8_as_numpy_does(checked, dtype):
    every = np.arange(256, dtype="u1").view(dtype)
    np.testing.assert_array_equal(wf.sum(checked.put(every[:, None].repeat(16, 1)), 1), every.astype("f4") * 16)
    halves = np.arange(0, 1 << 16, 32, dtype="u2").view("f2")  # every tie, and past the range
    rounded = wf.index_put(checked.put(np.zeros(halves.size, dtype)), np.arange(halves.size), halves, mode="drop")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(rounded.astype("f4"), halves.astype("f4").astype(dtype).astype("f4"))


@pytest.mark.parametrize("dtype", ["f2", BF16], ids=str)
def test_the_hardware_rounds_a_float64_to_a_half_once(checked, dtype):
    """Just beside a tie, a float32 on the way would be the tie itself."""
    bits = np.arange(0, int(np.array(np.inf, dtype).view("u2")), 7, dtype="u2")
    below, above = (side.view(dtype).astype("f8") for side in (bits, bits + 1))
    ties = (below + above) / 2
    for given, wanted in ((ties * (1 - 1e-12), below), (ties * (1 + 1e-12), above)):
        rounded = wf.index_put(checked.put(np.zeros(bits.size, dtype)), np.arange(bits.size), -given, mode="drop")
        np.testing.assert_array_equal(rounded.astype("f8")[:-1], -wanted[:-1])


def test_a_plan_runs_machine_code_as_its_call_would():
    x = np.ones(5000, "f4")
    with emulator.tracing() as traces:
        plan = wf.plan_of(wf.sum, x)
        plan.pinned(plan.variant).run(x)
    assert len(traces) == len(plan.launches) > 0


def test_a_list_of_arrays(checked):
    arrays = [np.ones(9001, "f4")[1:], np.ones((70, 41), "f4")[::-1, 2:], np.ones((5, 6), "f2")[:, ::2]]
    assert wf.reduce_many(list(map(checked.put, arrays)), "sum").tolist() == [9000, 2730, 15]


STRATEGIES = {(case[0].split("-")[0], case[1] == "gather", case[6] == "none"): case for case in INDEXING}


@pytest.mark.parametrize("case", STRATEGIES.values(), ids=lambda case: f"{case[1]}-{case[0]}")
def test_every_indexing_strategy(checked, case):
    variant, *arguments, options = case
    for seed, mode in enumerate(["raise", "wrap", "drop"]):
        call = make_call(*arguments, seed, mode=mode, **options)
        call.check(call.run(checked, call.plan(variant=variant)))


@pytest.mark.parametrize("write", SORTED_WRITES[::4], ids=str)
def test_sorted_indices(checked, write):
    call = write.call("hubs")
    call.check(write.run(checked, call))


@pytest.mark.parametrize("write", LOCAL_WRITES[:3], ids=str)
def test_local_indices(checked, shortcut_alone, write):
    call = write.call(local_index(np.random.default_rng(0), "corners"))
    call.check(write.run(checked, call))


@pytest.mark.parametrize(
    "variant", ["cached", "queued", "bucketed", "sorted", "groups private", "groups dealt", "groups sorted"]
)
def test_a_survey_leaves_only_one_way_any_work(variant):
    x, ids = np.ones(9000, "f4"), np.arange(9000) // 9
    *groups, traversal = variant.split()
    given = (x, ids) if groups else (np.zeros(1000, "f4"), ids, x)

    def launches(blocks):
        with emulator.tracing() as traces:
            plan = wf.plan_of(wf.group_reduce, *given, 1000, "sum") if groups else wf.plan_of(wf.index_add, *given)
            plan.pinned(f"{traversal}-a{blocks}").run(*given)
        return ["works" if trace.counts["requests"].sum() > warps_of(trace) else "skips" for trace in traces]

    def warps_of(trace):
        return trace.resources.blocks * trace.resources.threads // 32

    others, if_sorted = len(launches(0)), launches(2)
    assert if_sorted[:2] == ["works"] * 2 and set(if_sorted[-others:]) == {"skips"}
    ids[:] = ids[::-1].copy()
    assert set(launches(2)[1:-others]) == {"skips"}


@pytest.mark.parametrize("kind", ["uniform", "sorted", "banded", "busy", "padded", "mostly dropped"])
def test_a_sample_sends_integers_by_atomics_unless_they_are_spread(checked, monkeypatch, kind):
    monkeypatch.setattr(indexing_policy, "NEAR_L2_SHARE", 1e-4)  # some 1,300 cells
    rng, size = np.random.default_rng(0), 50_000
    uniform = rng.integers(0, size, 9000)
    index = {
        "sorted": np.sort(uniform),
        "banded": np.arange(9000) * 5 + uniform % 900,
        "busy": rng.zipf(1.2, 9000) * 7919 % size,
        "padded": np.where(uniform % 3, uniform, size),
        "mostly dropped": np.where(uniform % 9, size, uniform),
    }.get(kind, uniform)
    given = np.zeros(size, "i4"), index, np.ones(9000, "i4")

    def run():
        return wf.plan_of(wf.index_add, *given, mode="drop").pinned("bucketed-a1").run(*given)

    np.testing.assert_array_equal(run(), np.bincount(index, minlength=size)[:size])
    with emulator.tracing() as traces:
        run()
    assert (traces[1].counts["atomics"].sum() == 0) == (kind in ("uniform", "padded"))


def test_lanes_past_the_end_of_a_sorted_row_leave_the_table_alone(checked):
    call = make_call("index_add", (30, 300), (9,), 0, "f2", "add")
    call.check(call.run(checked, call.plan(variant="sorted-v1-k4")))


@pytest.mark.parametrize(("row", "dtype", "index_dtype"), [(3, "u1", "i1"), (4, "f4", "i8")])
def test_a_read_that_streams_past_its_table(checked, monkeypatch, row, dtype, index_dtype):
    monkeypatch.setattr(indexing_policy, "CROWDED_L2_SHARES", (0, 1e-4))
    call = make_call("index_select", (101, row), (3001,), 0, dtype)
    call.indices = ((call.indices[0] % 101 - 101).astype(index_dtype),)
    assert "STREAMS = true" in call.plan().source
    call.check(call.run(checked))


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "variant"),
    [
        (("var", "argmax"), (9000,), "f4", "ragged-r256-s3"),
        ("mean", (700, 136), "f2", "ragged-s70"),
        ("softmax", (900, 72), BF16, "ragged-s3"),
    ],
)
def test_segments(checked, op, shape, dtype, variant):
    rng = np.random.default_rng(0)
    for spread in SPREADS:
        call = Call(values(rng, shape, dtype, "ties"), draw_offsets(rng, shape[0], spread), op)
        call.check(call.run(checked, variant))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: wf.softmax(x[:, 1:]),
        lambda x: wf.softmax(x.reshape(-1)),
        lambda x: wf.layer_norm(x, 0),
        lambda x: wf.vjp(wf.rms_norm, x.reshape(-1, 10)[::-1, 1:], weight=x[0, :9])[1](x.reshape(-1, 10)[:, :9])["x"],
        lambda x: wf.vjp(wf.rms_norm, x, weight=x[0])[1](x)["weight"],
        lambda x: wf.cross_entropy(x, np.arange(len(x))),
        lambda x: wf.nanmean(x, 1, where=x[0] > 0),
        lambda x: wf.reduce_many([x[0], x[:, 3:9], x], "norm2"),
    ],
)
def test_the_other_families_agree_with_the_numpy_path(call):
    x = np.random.default_rng(0).standard_normal((150, 1000), "f4")
    expected = call(x)
    with emulator.checking():
        np.testing.assert_allclose(call(x), expected, rtol=1e-4, atol=1e-6)


def test_a_kernel_of_ours_is_held_to_the_bounds_of_its_arrays(monkeypatch):
    x, bounds = np.ones(1000, "f4"), machine.byte_bounds
    monkeypatch.setattr(machine, "byte_bounds", lambda array: bounds(array[:-1] if array is x else array))
    with emulator.checking(), pytest.raises(emulator.EmulatorFault, match=r"reduce/\w+.cuh:\d+.* of an array of 3996"):
        wf.sum(x)


def traced(function, shape, dtype, *arguments):
    with emulator.tracing() as traces:
        function(emulator.lazy_array(shape, dtype, np.zeros(1, dtype)), *arguments)
    return traces


@pytest.mark.parametrize(("op", "dtype"), [("sum", "f4"), ("var", BF16), ("argmax", "i1"), ("any", bool)])
@pytest.mark.parametrize(("shape", "axis"), [((16384, 4096), 1), ((16384, 4096), 0), ((1 << 20, 100), 1)])
def test_the_usual_kernels_load_widely_and_do_not_spill(op, dtype, shape, axis):
    traces = traced(getattr(wf, op), shape, dtype, axis)
    assert not any(trace.resources.spill_bytes for trace in traces)
    loads = traces[0].counts[["LDG" in instruction.text for instruction in traces[0].instructions]]
    # Down columns, narrow types take four items a lane, to leave registers for their accumulators.
    widest = 16 if axis else 4 * np.dtype(dtype).itemsize
    assert np.average(loads["bytes"] / np.maximum(loads["requests"], 1), weights=loads["bytes"]) > 0.75 * 32 * widest


@pytest.mark.parametrize(
    ("shape", "axis", "k", "kernel"), [((1 << 18, 64), 1, 8, "tournament"), ((1 << 16, 1 << 12), 0, 256, "columns")]
)
def test_top_k_reads_once_and_does_not_spill(shape, axis, k, kernel):
    x = emulator.lazy_array(shape, "f4", np.random.default_rng(0).standard_normal(100_003, "f4"))
    with emulator.tracing() as traces:
        wf.topk(x, k, axis)
    (trace,) = traces
    assert kernel in trace.resources.name and not trace.resources.spill_bytes
    assert trace.footprints[0].read == pytest.approx(x.nbytes, rel=0.1)


def test_a_trace_scales_its_sample_to_the_whole_grid_and_changes_nothing():
    x, out = emulator.lazy_array((1 << 22, 1 << 12), "f4", np.ones(1, "f4")), np.full(1 << 22, 7, "f4")
    with emulator.tracing() as traces:
        wf.sum(x, 1, out=out)
    (trace,) = traces
    assert trace.sampled_blocks < 300 < trace.resources.blocks and (out == 7).all()
    assert 32 * trace.counts["sectors"].sum() == pytest.approx(x.nbytes + 8 * out.nbytes, rel=0.01)
    assert [use.read for use in trace.footprints] == pytest.approx([x.nbytes, 0], rel=0.01)


def test_a_trace_sees_early_exit_and_the_last_blocks_work():
    def first_launch(value):
        with emulator.tracing() as traces:
            wf.any(emulator.lazy_array((1 << 30,), bool, np.full(1, value)))
        return traces[0]

    decided, undecided = first_launch(True), first_launch(False)
    assert decided.counts["bytes"].sum() < undecided.counts["bytes"].sum() / 20
    assert undecided.closing_path.cycles > 0


@pytest.mark.parametrize(
    "variant",
    ["private-w0", "private-w1", "owned-w0", "cached", "bucketed", "queued", "sorted", "repeated", "stretches"],
)
def test_cells_that_no_index_names_are_not_written(variant):
    """Not even with their own bits, which would undo what another stream has written to them meanwhile."""
    table, index, values = np.zeros((64, 48), "f4"), np.full((64, 200), 7), np.ones((64, 200), "f4")
    index = np.broadcast_to(index[0], index.shape) if variant in ("repeated", "stretches") else index
    with emulator.tracing() as traces:
        wf.plan_of(wf.scatter, table, index, values, 1, reduction="add").pinned(variant).run(table, index, values)
    written = sum(use.written for trace in traces for use in trace.footprints if use.array == 0)
    assert 0 < written <= len(table) * 64  # a burst in each line


def test_a_kernel_that_saves_uniform_predicates(checked):
    """NVRTC 12.9 gives this one a UP2UR."""
    rng = np.random.default_rng(0)
    call = Call(values(rng, (600, 19, 74), BF16, "ties"), rng.integers(0, 6, 600), "argmax", size=5, mode="drop")
    call.check(call.run(checked, "sorted-v2-x32-r96-s3"))
