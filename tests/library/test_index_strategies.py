"""Every indexing function and strategy against the item-by-item definition."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from arrays import BF16, DTYPES, FLOATS, INTEGERS, values
from devices import MACHINE_CODE
from hypothesis import given, settings
from hypothesis import strategies as st
from index_cases import FUNCTIONS, UFUNCS, Call, draw_indices, large_shapes, random_call

import warpfold as wf
from warpfold import call as calls
from warpfold import program
from warpfold.families.indexing import buckets, planner, policy
from warpfold.families.indexing.numpy_cells import BLOCK_ITEMS
from warpfold.variant import DoesNotFit


@settings(max_examples=200)
@given(st.integers(0, 2**32), st.sampled_from(FUNCTIONS), st.sampled_from(DTYPES), st.sampled_from(INTEGERS[::-1]))
def test_random_calls_on_the_numpy_path(cpu, seed, function, dtype, index_dtype):
    call = random_call(np.random.default_rng(seed), function, dtype, index_dtype)
    call.check(call.run(cpu))
    cpu.check_guards()


@pytest.mark.parametrize(("function", "unique"), [*((function, False) for function in FUNCTIONS), ("scatter", True)])
def test_the_numpy_path_at_real_sizes(cpu, function, unique):
    """Past a block, and so past NumPy's own buffer, with axes of length 1 in any operand."""
    assert np.getbufsize() < BLOCK_ITEMS
    rng = np.random.default_rng(FUNCTIONS.index(function))
    for _ in range(16):
        call = random_call(rng, function, shapes=partial(large_shapes, size=int(1.5 * BLOCK_ITEMS)), unique=unique)
        call.check(call.run(cpu))
        cpu.check_guards()


def test_random_calls_under_the_planners_choice(kernel_device):
    rng = np.random.default_rng(0)
    for function in FUNCTIONS * 3:
        call = random_call(rng, function)
        call.check(call.run(kernel_device))


def test_random_calls_under_every_strategy(kernel_device):
    """Left to the planner, small calls would seldom reach most. So each goes to the least tried one that fits."""
    rng, each = np.random.default_rng(1), 6
    tried = Counter(dict.fromkeys(planner.READS | planner.WRITES, 0) | {"direct write": 0})
    for number in range(900):
        if min(tried.values()) == each:
            break
        unique = number % 10 == 0
        call = random_call(rng, rng.choice(["scatter", "index_add"]) if unique else None, unique=unique)
        if call.flat_positions().size < 64 or call.table.size == 0:
            continue
        wanted = [name for name in sorted(tried, key=tried.get) if tried[name] < each]
        for name in (name for name in wanted if (name == "direct write") == unique):
            try:
                plan = call.plan(variant=name.split()[0], strides=call.table.strides)
                result = call.run(kernel_device, plan)
            except DoesNotFit:
                continue
            call.check(result)
            tried[plan.sku.traversal + " write" * unique] += 1
            break
    assert set(tried.values()) == {each}, tried


def make_call(function, shape, index_shape, axis, dtype, reduction="none", seed=0, **options):
    rng = np.random.default_rng(seed)
    options.setdefault("mode", "raise")
    index = draw_indices(rng, index_shape, shape[axis], np.dtype("i8"), strays=options["mode"] != "raise")
    if options.get("unique_indices"):
        index = rng.permutation(shape[axis])[: index_shape[0]]
    items = index_shape if len(index_shape) == len(shape) else (*shape[:axis], *index_shape, *shape[axis + 1 :])
    source = None if function in ("gather", "index_select") else values(rng, items, dtype)
    if reduction == "product" and np.dtype(dtype) in FLOATS:
        source = (1 + source.astype("f8") / 100).astype(dtype)
    return Call(function, values(rng, shape, dtype), [index], source, axis, reduction, **options)


FORCED = [
    ("direct-u4", "index_select", (50, 24), (700,), 0, BF16, "none", {}),
    ("direct-u8", "gather", (30, 41), (29, 200), 1, "u1", "none", {}),
    ("direct-u2", "index_add", (3, 2100), (1,), 0, "f4", "add", {}),
    ("direct-u4", "index_add", (900, 8), (700,), 0, "f2", "add", {"unique_indices": True}),
    ("shifted-u2", "index_select", (50, 37), (700,), 0, BF16, "none", {}),
    ("staged-c3-s2", "gather", (10, 301), (10, 3000), 1, BF16, "none", {}),
    ("staged-c8-s2", "gather", (70, 36), (300, 36), 0, "f4", "none", {}),
    ("staged-c5", "index_select", (33, 70, 3), (45,), 1, "f8", "none", {}),
    ("strips-c16-s3", "gather", (70, 36), (300, 35), 0, "f4", "none", {}),
    ("repeated-m1-r2", "index_select", (1001, 7), (13,), 1, "u1", "none", {}),
    ("repeated-m0-r3", "index_select", (7, 40, 3), (1501,), 1, "f4", "none", {}),
    ("transposed", "index_select", (2, 36, 301), (100,), 2, "f4", "none", {}),
    ("transposed", "index_select", (5, 700), (333,), 1, BF16, "none", {}),
    ("transposed", "index_add", (12, 70), (999,), 1, "f2", "add", {}),
    ("repeated-r3", "index_add", (301, 40), (170,), 1, "f4", "add", {}),
    ("repeated-r2", "index_add", (3, 7, 900, 3), (2001,), 2, "i2", "add", {}),
    ("stretches-c2-s2", "index_add", (5, 1100), (20_001,), 1, BF16, "add", {}),
    ("stretches-s1", "scatter", (3, 9), (3, 8000), 1, "i2", "mean", {}),
    ("serial", "scatter", (300, 9), (300, 13), 1, BF16, "add", {}),
    ("serial", "scatter", (9, 70), (40, 70), 0, "f4", "none", {}),
    ("serial", "index_add", (4, 30), (7,), 0, "f4", "add", {}),
    ("serial", "index_add", (9, 700), (11,), 0, "i2", "add", {}),
    ("inplace", "scatter", (3, 901), (3, 2000), 1, "f2", "max", {}),
    ("inplace", "scatter", (3, 901), (3, 2000), 1, "i1", "add", {}),
    ("keyed", "scatter", (40, 9000), (40, 100), 1, "f4", "add", {}),
    ("keyed", "scatter", (9000, 21), (60, 21), 0, BF16, "none", {}),
    ("sifted-b4-u2", "index_add", (900, 19), (2500,), 0, BF16, "add", {}),
    ("sifted-b8", "scatter", (3, 9000), (3, 700), 1, "f4", "mean", {}),
    ("sifted-b2", "index_put", (300, 12), (900,), 0, "i2", "none", {}),
    ("private-p3-w1", "scatter", (5, 1001), (5, 900), 1, "f4", "none", {}),
    ("private-p2-s2", "scatter", (1001, 9), (900, 9), 0, "f4", "add", {}),
    ("sorted-r8", "index_add", (40, 3), (9000,), 0, "f4", "add", {}),
    ("sorted", "scatter", (30, 6), (900, 6), 0, "f4", "product", {}),
    ("private-s3", "scatter", (16,), (20000,), 0, "f4", "add", {}),
    ("private-c2-w1", "scatter", (7, 300), (7, 900), 1, "f4", "none", {}),
    ("private-c2-w0", "scatter", (7, 300), (7, 900), 1, "f4", "add", {}),
    ("private-c8-s2", "index_add", (40, 21), (500,), 0, "f2", "add", {}),
    ("private-c6-w1", "index_add", (40, 35, 3), (200,), 1, "i8", "add", {}),
    ("private-c2-w1", "scatter", (7, 301), (7, 499), 1, BF16, "none", {}),
    ("owned-w1", "scatter", (70, 6), (70, 21), 1, "i2", "none", {}),
    ("owned-w0", "scatter", (5, 70), (19, 70), 0, "f4", "product", {}),
    ("cached-u8", "scatter", (9000,), (30000,), 0, "f4", "add", {}),
    ("cached-u4", "index_put", (300, 12), (900,), 0, "f4", "none", {}),
    ("hashed-u4", "scatter", (3, 9000), (3, 2000), 1, BF16, "add", {}),
    ("hashed", "index_put", (3000, 12), (900,), 0, "i2", "none", {}),
    ("inplace-u8", "scatter", (9000,), (30000,), 0, "i8", "add", {}),
    ("bucketed-b32", "scatter", (3, 9000), (3, 5000), 1, BF16, "add", {}),
    ("queued-b4-s2", "scatter", (3, 9000), (3, 5000), 1, BF16, "add", {}),
    ("queued-b8-s3", "scatter", (70_001,), (20_000,), 0, "i2", "none", {}),
    ("bucketed-h1", "index_put", (30000, 3), (5000,), 0, "i2", "none", {}),
    ("sorted-r8", "index_add", (700, 24), (5000,), 0, BF16, "add", {}),
    ("sorted", "scatter", (300, 1100), (300, 40), 1, "f4", "add", {"deterministic": True}),
    ("sorted", "scatter", (5,), (2000,), 0, "f8", "add", {"deterministic": True}),
    ("sorted-k4-r8", "index_add", (30, 67), (900,), 0, "f2", "add", {}),
]
forced = pytest.mark.parametrize("case", FORCED, ids=[f"{case[1]}-{case[0]}" for case in FORCED])


@forced
def test_forced_strategies(kernel_device, case):
    variant, *arguments, options = case
    for seed, mode in enumerate(["raise"] * 5 + ["clip", "wrap", "drop"]):
        call = make_call(*arguments, seed, mode=mode, **options)
        call.check(call.run(kernel_device, call.plan(variant=variant)))


@forced
def test_64_bit_offsets(kernel_device, monkeypatch, case):
    monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    variant, *arguments, options = case
    call = make_call(*arguments, mode="drop", **options)
    plan = call.plan(variant=variant)
    assert "using Index = u64" in plan.source
    call.check(call.run(kernel_device, plan))
    calls._calls.clear()


@forced
def test_one_bad_index_stops_every_write(kernel_device, case):
    variant, *arguments, options = case
    call = make_call(*arguments, **options)
    call.indices[0].flat[call.indices[0].size * 2 // 3] = 10**6
    plan, reads = call.plan(variant=variant), call.source is None
    before = [call.table, np.ones(plan.output_shape, call.table.dtype) if reads else call.source]
    table, other = map(kernel_device.put, before)
    index = kernel_device.put(call.indices[0])
    with pytest.raises(IndexError, match="1000000"):
        plan.run(table, (index,) if call.function == "index_put" else index, other)
    assert [kernel_device.get(array).tobytes() for array in (table, other)] == [array.tobytes() for array in before]


@pytest.mark.parametrize(
    "variant", ["direct", "serial", "private", "keyed", "sifted", "hashed", "inplace", "bucketed", "sorted"]
)
def test_min_and_max_saturate_in_every_strategy(kernel_device, variant):
    reduction, options = ("min", "max")[len(variant) % 2], {"unique_indices": variant == "direct"}
    call = make_call("scatter", (300,), (200,), 0, "u1", reduction, **options)
    call.source = np.random.default_rng(0).integers(-300, 600, 200, "i4")
    call.check(call.run(kernel_device, call.plan(variant=variant)))


@pytest.mark.parametrize("reduction", UFUNCS)
@pytest.mark.parametrize(
    ("dtype", "variant"), [("f4", "cached"), ("i1", "private"), ("u8", "sorted"), (bool, "private")]
)
def test_every_reduction(kernel_device, reduction, dtype, variant):
    dtype = "i4" if dtype == "f4" and reduction in ("and", "or", "xor", "product") else dtype
    call = make_call("scatter", (4, 50), (4, 120), 1, dtype, reduction, seed=1)
    call.check(call.run(kernel_device, call.plan(variant=variant)))


NARROWED = [
    ("direct", "scatter", (256, 900), (1, 900), 0, "i4", "max"),
    ("serial", "scatter", (300, 257), (300, 13), 1, BF16, "add"),
    ("private-c2-w1", "scatter", (7, 300), (7, 900), 1, "f4", "none"),
    ("inplace", "index_add", (1 << 16, 3), (2000,), 0, "i8", "add"),
]


@pytest.mark.parametrize("case", NARROWED, ids=lambda case: case[0])
def test_a_check_leaves_the_slots_for_the_next_kernel(kernel_device, monkeypatch, case):
    monkeypatch.setattr(policy, "NARROW_FROM_L2_SHARE", 0)
    variant, *arguments = case
    for seed, arrange in enumerate([np.ascontiguousarray, np.asfortranarray, np.flip]):
        call = make_call(*arguments, seed)
        call.indices = (arrange(call.indices[0]),)
        plan = call.plan(variant=variant, index_strides=call.indices[0].strides)
        assert plan.workspace_size == call.indices[0].size * (1 if call.table.shape[call.axis] <= 256 else 2)
        call.check(call.run(kernel_device, plan))
    calls._calls.clear()
    test_one_bad_index_stops_every_write(kernel_device, (*case, {}))
    calls._calls.clear()


@pytest.mark.parametrize("variant", ["repeated-m0-r2", "repeated-m1-r2"])
def test_repeated_lines_that_descend_and_end_within_a_period(kernel_device, variant):
    call = make_call("index_select", (3, 701, 9), (12,), 2, "u1", mode="drop")
    call.table = call.table[:, :0:-1, ::-1]
    call.check(call.run(kernel_device, call.plan(variant=variant, strides=call.table.strides)))


@pytest.mark.parametrize(
    ("dtype", "reduction", "options"),
    [(BF16, "mean", {}), ("f8", "product", {}), ("u1", "max", {"include_self": False})],
)
def test_a_repeated_write_of_lines_with_gaps(kernel_device, dtype, reduction, options):
    """Cells that take part of a thread's entries, a few threads' and a few warps'; and a last period that is short."""
    call = make_call("scatter", (2, 11, 50), (2, 11, 1503), 2, dtype, reduction, mode="drop", **options)
    shared = np.random.default_rng(0).permutation(np.repeat([3, 4, 9, 11, 70, 20, 49], [1, 2, 40, 1100, 300, 7, 50]))
    call.indices, call.source = (np.broadcast_to(shared, (2, 11, 1500)),), call.source[::-1, :, 3:]
    call.table = np.asfortranarray(call.table)
    call.check(call.run(kernel_device, call.plan(variant="repeated-r2", index_strides=(0, 0, 8))))


def test_a_repeated_write_of_values_that_some_lines_share(kernel_device):
    call = make_call("index_add", (16, 33, 9), (12,), 2, "f2", "add")
    call.source = call.source[:1]
    call.check(call.run(kernel_device, call.plan(variant="repeated")))


def test_repeated_moves_items_of_sixteen_bytes(kernel_device):
    table, index = np.arange(450).reshape(50, 9) * (1 + 2j), np.arange(31) * 5 % 9
    plan = wf.IndexingPlan(wf.IndexSelect(1), table.shape, table.dtype, index.shape, index.dtype, variant="repeated")
    result = plan.run(kernel_device.put(table), kernel_device.put(index))
    np.testing.assert_array_equal(kernel_device.get(result), table[:, index])


@pytest.mark.parametrize(("function", "updates", "reduction"), [("gather", 3, "none"), ("scatter", 1, "add")])
def test_a_transposed_table_goes_box_by_box(kernel_device, monkeypatch, function, updates, reduction):
    """Both cut axes have prime sizes, so the last boxes reach past their ends."""
    monkeypatch.setattr(policy, "BOXES_FROM_ITEMS", 0)
    call = make_call(function, (131, 4, 307), (131, updates, 307), 1, "i2", reduction)
    call.table = np.asfortranarray(call.table)
    plan = call.plan(variant="direct", strides=call.table.strides)
    assert "box by box" in plan.explain()
    call.check(call.run(kernel_device, plan))
    calls._calls.clear()


@pytest.mark.parametrize("order", "CF")
def test_the_cache_across_lines_and_rows(kernel_device, order):
    """A block passes from one line to the next; or lanes take the table's short rows, against the values' order."""
    call = make_call("index_add", (3, 5000), (50_000,), 1, "f4", "add", seed=1)
    call.table = np.asarray(call.table, order=order)
    call.check(call.run(kernel_device, call.plan(variant="cached-u1", strides=call.table.strides)))


@pytest.mark.parametrize(("dtype", "reduction"), [("f8", "none"), ("u1", "none"), ("i1", "add"), ("f4", "add")])
def test_buckets_with_more_tiles_than_threads(kernel_device, monkeypatch, dtype, reduction):
    monkeypatch.setattr(buckets, "MAX_THREADS", 64)
    call = make_call("scatter", (70_001,), (40_000,), 0, dtype, reduction, seed=1)
    call.check(call.run(kernel_device, call.plan(variant="bucketed-b32")))
    calls._calls.clear()


@pytest.mark.parametrize(
    ("function", "reduction", "variant"),
    [("scatter", "add", "bucketed-s3"), ("index_add", "add", "bucketed-h1-s4"), ("scatter", "none", "bucketed-s7")],
)
def test_buckets_for_each_section_of_the_lines(kernel_device, function, reduction, variant):
    """A section ends within a tile, and the last may be short."""
    call = make_call(function, (7, 5001), (7, 2777) if function == "scatter" else (2777,), 1, "f4", reduction, seed=1)
    plan = call.plan(variant=variant)
    assert plan.variant.endswith(variant[-3:])
    call.check(call.run(kernel_device, plan))


@pytest.mark.parametrize(("hashed", "cells"), [(0, 2_500_000), (1, 2_500_000), (1, 60_000)])
def test_buckets_in_windows_and_crowded_ones(kernel_device, monkeypatch, hashed, cells):
    """Every index falls to the first bucket, so its hash table overflows, and it is taken in narrower windows."""
    monkeypatch.setattr(buckets, "MAX_THREADS", 64)
    call = make_call("scatter", (cells,), (4000,), 0, "f4", "add", seed=1)
    rounds, within = np.random.default_rng(0).integers(0, [[cells // (32 * 128)], [128]], (2, 4000))
    call.indices = [(rounds * 32 + (rounds * 0x9E3779B9 % 2**32 >> 27)) * 128 + within]
    call.check(call.run(kernel_device, call.plan(variant=f"bucketed-b32-h{hashed}")))
    calls._calls.clear()


@pytest.mark.parametrize(
    ("dtype", "reduction", "variant"),
    [
        ("f4", "add", "queued-b32-s2-d2"),
        ("f8", "add", "queued-b4-s5-d1"),
        ("i1", "min", "queued-b8-s1-d3"),
        ("f2", "mean", "queued-b32-s2-d2"),
    ],
)
def test_queues_over_stretches_of_every_kind(kernel_device, dtype, reduction, variant):
    """Turns that overflow, that have busy cells, and that leave sheets empty; and runs of every length."""
    rng, cells, count = np.random.default_rng(0), 40_000, 30_011
    call = make_call("scatter", (cells,), (6 * count,), 0, dtype, reduction, seed=1)
    even, skewed = rng.integers(0, cells, count), (cells ** rng.random(count)).astype("i8") - 1
    runs = [np.repeat(even, rng.integers(1, longest, count))[:count] for longest in (9, 700)]
    call.indices = [np.concatenate([even, skewed, *runs, even // 4096 * 4096, even[::-1]])]
    call.check(call.run(kernel_device, call.plan(variant=variant)))


@pytest.mark.parametrize("reduction", ["mean", "add"])
def test_a_queue_tells_every_value_from_a_gap(kernel_device, reduction):
    call = make_call("scatter", (9000,), (6000,), 0, "f4", reduction, include_self=False)
    call.indices = (np.random.default_rng(0).integers(0, 9000, 6000),)
    call.source.view("u4")[:900] = np.tile([0xFFFFFFFF, 0x7FFFFFFF, 0x80000000], 300)
    call.check(call.run(kernel_device, call.plan(variant="queued-b8-s1")))


@pytest.mark.parametrize(
    ("row", "variant"), [(3, "cached"), (2, "queued-b8-s2"), (7, "bucketed-b32"), (12, "cached"), (5, "private-s2")]
)
def test_runs_of_short_rows_merge(kernel_device, row, variant):
    """Runs of every length, among which a cell comes back after one other."""
    rng = np.random.default_rng(0)
    call = make_call("index_add", (900, row), (6000,), 0, "f4", "add", mode="drop")
    cells = np.where(rng.random(2000) < 0.5, np.arange(2000) % 2, rng.integers(0, 950, 2000))
    call.indices = (np.repeat(cells, rng.geometric(0.15, 2000))[:6000],)
    plan = call.plan(variant=variant)
    assert f"RUN_STEP = {row};" in plan.source
    call.check(call.run(kernel_device, plan))


@pytest.mark.parametrize("variant", ["private-c1-w0", "cached-u8"])
def test_vectors_of_updates_keep_to_their_alignment(kernel_device, variant):
    """Aligned lines; then the indices or the values off a boundary; then lines of an odd length."""
    whole = make_call("scatter", (4, 30), (4, 2054), 1, "f4", "add", seed=1)
    for index_from, source_from, length in [(0, 0, 2052), (1, 0, 2052), (0, 1, 2052), (0, 0, 2051)]:
        index, source = whole.indices[0][:, index_from:][:, :length], whole.source[:, source_from:][:, :length]
        call = Call("scatter", whole.table, [index], source, 1, "add", mode="raise")
        call.check(call.run(kernel_device, call.plan(variant=variant)))


def test_a_sort_of_full_tiles(kernel_device):
    call = make_call("scatter", (3000,), (1_200_000,), 0, "f4", "add", seed=1, deterministic=True)
    call.check(call.run(kernel_device))


def test_a_busy_row_passes_through_two_launches_of_parts(kernel_device):
    call = make_call("index_add", (900, 33), (60_000,), 0, "i4", "add", mode="drop")
    call.indices[0][::2] = 450
    plan = call.plan(variant="sorted-k1-r8")
    assert sum("segments" in launch.kernel.name for launch in plan.launches) == 3
    call.check(call.run(kernel_device, plan))


def test_deterministic_sums_repeat_bit_for_bit(kernel_device):
    def distinct_results(deterministic):
        call = make_call("scatter", (50,), (40_000,), 0, "f8", "add", seed=1, deterministic=deterministic)
        assert call.plan().precision == (np.float64, deterministic)
        return len({call.run(kernel_device).tobytes() for _ in range(5)})

    assert distinct_results(True) == 1
    assert distinct_results(False) > 1 or kernel_device.name == "cuda" or MACHINE_CODE  # else atomics are reordered


def test_a_plan_takes_a_workspace_and_out(kernel_device):
    call = make_call("index_add", (700, 24), (5000,), 0, "f4", "add")
    plan = call.plan(variant="sorted")
    workspace = kernel_device.put(np.full(plan.workspace_size, 255, "u1"))
    table, index, source = map(kernel_device.put, (call.table, *call.indices, call.source))
    call.check(kernel_device.get(plan.run(table, index, source, workspace=workspace)))
    assert (kernel_device.get(workspace) != 255).any()
    select = wf.IndexingPlan(wf.IndexSelect(0), table.shape, "f4", index.shape, "i8")
    assert select.run(table, index, out=source) is source
    np.testing.assert_array_equal(kernel_device.get(source), kernel_device.get(table)[call.indices[0]])
    with pytest.raises(ValueError, match="index has shape"):
        select.run(table, index[1:])


def test_descriptors_are_frozen_values():
    assert len({wf.Scatter(0, "add"), wf.Scatter(0, wf.ScatterReduction.ADD), wf.Gather(0), wf.IndexSelect(0)}) == 3
    assert isinstance(wf.IndexPut(True), wf.IndexingPrimsDescriptor)
    with pytest.raises(AttributeError):
        wf.Gather(0).axis = 1
