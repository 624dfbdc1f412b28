"""The shortcut for sorted indices: it is taken where cells never fall, and only there."""

from dataclasses import dataclass

import numpy as np
import pytest
import segment_cases
from arrays import BF16, values
from index_cases import Call, random_call

import warpfold as wf
from warpfold import program
from warpfold.families.indexing import ascending
from warpfold.variant import DoesNotFit

UPDATES = 9001  # three blocks' chunks then have more than a batch


def sorted_index(rng, kind, count, bound):
    if kind == "hubs":  # runs of every length, up to several blocks' chunks
        lengths = np.minimum(rng.pareto(0.5, count).astype(int) + 1, count // 2)
        return np.sort(np.repeat(rng.integers(0, bound, count), lengths)[:count])
    if kind == "gaps":  # which a byte can hold in most chunks, and only just
        steps = np.zeros(count, int)
        steps[rng.choice(count, 4, replace=False)] = 255, 256, 255, 1
        return np.minimum(steps.cumsum(), bound - 1)
    if kind == "each once":
        return np.arange(count) * (bound - 1) // count
    return np.full(count, bound // 2) if kind == "same" else np.sort(rng.integers(0, bound, count))


KINDS = ["uniform", "hubs", "gaps", "each once", "same"]


@dataclass
class Write:
    strategy: str
    shape: tuple
    dtype: object
    reduction: str
    include_self: bool = True

    def __str__(self):
        return f"{self.strategy}-{'x'.join(map(str, self.shape))}-{np.dtype(self.dtype)}-{self.reduction}"

    def call(self, kind="uniform", mode="raise"):
        rng = np.random.default_rng(KINDS.index(kind))
        index, items = sorted_index(rng, kind, UPDATES, self.shape[0]), (UPDATES, *self.shape[1:])
        index = np.broadcast_to(index.reshape(-1, *[1] * len(self.shape[1:])), items)
        source = values(rng, items, self.dtype)
        if self.reduction == "product":
            source = (1 + source.astype("f8") / 1000).astype(self.dtype)
        options = {"mode": mode} | ({} if self.include_self else {"include_self": False})
        return Call("scatter", values(rng, self.shape, self.dtype), [index], source, 0, self.reduction, **options)

    def run(self, device, call, blocks=3):
        return call.run(device, call.plan(variant=f"{self.strategy}-a{blocks}"))


WRITES = [
    Write("bucketed", (12_000,), "f4", "add"),
    Write("bucketed", (2000,), BF16, "none"),
    Write("hashed", (400_000,), "f2", "max", include_self=False),
    Write("hashed", (10_000, 8), "i2", "none"),
    Write("queued", (1500, 3), "f4", "mean"),
    Write("cached", (10_000, 2), "u1", "xor"),
    Write("sorted", (1000,), "f8", "product"),
    Write("sorted", (1000, 20), "f4", "add"),
]
writes = pytest.mark.parametrize("write", WRITES, ids=str)


@writes
def test_the_shortcut_alone_writes_sorted_indices(kernel_device, shortcut_alone, write):
    for kind in KINDS:
        call = write.call(kind)
        call.check(write.run(kernel_device, call))
    kernel_device.check_guards()


@pytest.mark.parametrize("write", [WRITES[0], WRITES[4], WRITES[7]], ids=str)
def test_a_run_through_more_blocks_than_a_warp_has_lanes(kernel_device, shortcut_alone, write):
    call = with_index(write.call("same"), lambda index: index[:100].fill(1))
    call.check(write.run(kernel_device, call, blocks=40))


@writes
def test_the_strategy_adds_nothing_to_it(kernel_device, write):
    call = write.call()
    call.check(write.run(kernel_device, call))


def with_index(call, change):
    (index,) = call.indices
    column = index[(..., *[slice(1)] * (index.ndim - 1))].copy()
    change(column)
    call.indices = (np.broadcast_to(column, index.shape),)
    return call


@writes
def test_one_index_out_of_order_leaves_all_to_the_strategy(kernel_device, write):
    # Lanes, steps, batches, chunks and blocks meet at these.
    for place in (1, 32, 256, 384, 8 * 384, UPDATES - 1) if write is WRITES[0] else (5000,):
        call = with_index(write.call(), lambda index, at=place: index[at - 1 : at + 1].put([0, 1], [900, 0]))
        call.check(write.run(kernel_device, call))


def test_a_fall_between_sorted_chunks_is_seen(kernel_device):
    write = WRITES[0]
    for place in (384, 8 * 384):
        index = np.arange(UPDATES) - 3 * (np.arange(UPDATES) >= place)
        call = with_index(write.call(), lambda column, index=index: np.copyto(column, index))
        call.check(write.run(kernel_device, call))


@pytest.mark.parametrize("write", WRITES[:2], ids=str)
@pytest.mark.parametrize("padding", [1, 700, 5000])
def test_padding_at_the_end_is_dropped_or_refused(kernel_device, shortcut_alone, write, padding):
    call = with_index(write.call(mode="drop"), lambda index: index[-padding:].fill(10**6))
    call.check(write.run(kernel_device, call))

    call.options["mode"] = "raise"
    table, index, source = map(kernel_device.put, (call.table, *call.indices, call.source))
    with pytest.raises(IndexError, match="1000000"):
        call.plan(variant=f"{write.strategy}-a3").run(table, index, source)
    assert kernel_device.get(table).tobytes() == call.table.tobytes()


def test_lines_and_several_index_arrays(kernel_device, shortcut_alone):
    rng = np.random.default_rng(0)
    lines = np.sort(rng.integers(0, 700, (5, 1801)))
    coordinates = np.unravel_index(np.sort(rng.integers(0, 30 * 20 * 11, UPDATES)), (30, 20, 11))
    for call in (
        Call("scatter", values(rng, (5, 700), "f4"), [lines], values(rng, lines.shape, "f4"), 1, "add", mode="clip"),
        Call("index_put", values(rng, (30, 20, 11), "f4"), coordinates, np.arange(UPDATES, dtype="f4"), mode="raise"),
    ):
        call.check(call.run(kernel_device, call.plan(variant="bucketed-a2")))


@pytest.mark.parametrize("write", WRITES[::4], ids=str)
def test_64_bit_offsets(kernel_device, shortcut_alone, monkeypatch, write):
    monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    call = write.call("hubs")
    call.check(write.run(kernel_device, call))


def test_random_calls_behind_a_survey(kernel_device):
    rng, tried = np.random.default_rng(0), 0
    while tried < 10:
        call = random_call(rng, rng.choice(["scatter", "index_add", "index_put", "index_put_flat"]))
        if call.flat_positions().size < 64 or call.table.size == 0:
            continue
        if tried % 2:
            call.indices = tuple(np.sort(abs(index), axis=None).reshape(index.shape) for index in call.indices)
            call.options["mode"] = "clip"
        try:
            call.check(call.run(kernel_device, call.plan(variant=f"{ascending.STRATEGIES[tried // 2]}-a2")))
        except DoesNotFit:
            continue
        tried += 1


def test_sorted_groups_take_it_after_their_result_is_filled(kernel_device, shortcut_alone, monkeypatch):
    monkeypatch.setattr(ascending, "_pays", lambda *_: True)
    rng, size = np.random.default_rng(0), 400_000
    x, groups = values(rng, (UPDATES * 2,), "f4"), sorted_index(rng, "hubs", UPDATES * 2, size)
    wanted = np.full(size, np.nan, "f4")
    np.fmax.at(wanted, groups, x)
    given = [*map(kernel_device.put, (x, groups))]
    np.testing.assert_array_equal(kernel_device.get(wf.group_reduce(*given, size, "max")), wanted)

    groups[-1], out = size, kernel_device.put(np.ones(size, "f4"))
    with pytest.raises(IndexError, match=str(size)):
        wf.group_reduce(given[0], kernel_device.put(groups), size, "max", out=out)
    assert (kernel_device.get(out) == 1).all()


GROUPS = [
    ("dealt", (UPDATES,), 0, 6000, ("var", "argmax")),
    ("private", (UPDATES, 3), 0, 700, "sum"),
    ("sorted", (UPDATES, 9), 0, 900, "logsumexp"),
    ("private", (3, UPDATES), 1, 40, "argmin"),
    ("sorted", (200, 700), 1, 300, "mean"),
]
groups = pytest.mark.parametrize(("traversal", "shape", "axis", "size", "op"), GROUPS, ids=[one[0] for one in GROUPS])


@groups
def test_sorted_groups_are_taken_as_segments(kernel_device, shortcut_alone, traversal, shape, axis, size, op):
    rng = np.random.default_rng(0)
    for kind in KINDS:
        ids = sorted_index(rng, kind, shape[axis], size - 100 * (kind == "hubs" and size > 100))
        ids[len(ids) - 300 * (kind == "uniform") :] = -1
        call = segment_cases.Call(values(rng, shape, "f4", "ties"), ids, op, axis, size, mode="drop")
        call.check(call.run(kernel_device, f"{traversal}-a3"))
    kernel_device.check_guards()


@groups
def test_nearly_sorted_groups_are_not(kernel_device, traversal, shape, axis, size, op):
    rng = np.random.default_rng(0)
    for stray in (0, size - 1):
        ids = sorted_index(rng, "uniform", shape[axis], size)
        ids[len(ids) // 2 + 1] = stray
        call = segment_cases.Call(values(rng, shape, "f4", "ties"), ids, op, axis, size)
        call.check(call.run(kernel_device, f"{traversal}-a3"))


def test_a_gap_too_long_for_one_warp_leaves_sorted_groups_to_their_traversal(kernel_device):
    ids, size = np.repeat([3, 99_000], 4000), 100_000
    call = segment_cases.Call(np.ones(8000, "i4"), ids, "count_nonzero", size=size)
    np.testing.assert_array_equal(call.run(kernel_device, "sorted-a9"), np.bincount(ids, minlength=size))


def test_a_bad_last_group_leaves_out_untouched(kernel_device):
    x, ids = np.ones(UPDATES, "f4"), np.arange(UPDATES) // 9
    call, out = segment_cases.Call(x, ids, "var", size=1000), kernel_device.put(np.full(1000, 7, "f4"))
    with pytest.raises(IndexError, match="group 1000"):
        call.run(kernel_device, "dealt-a3", out=out)
    assert (kernel_device.get(out) == 7).all()
