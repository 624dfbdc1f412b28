"""The shortcut for indices that lie near their neighbours: it is taken for those, and gives way for others."""

from dataclasses import dataclass

import numpy as np
import pytest
from arrays import BF16, values
from index_cases import Call, random_call

from warpfold import program
from warpfold.families.indexing import local
from warpfold.variant import DoesNotFit

UPDATES, SLOTS, WINDOW = 5003, 6001, 256


def local_index(rng, kind, count=UPDATES, bound=SLOTS):
    even = np.arange(count) * bound // count
    index = {
        "jittered": lambda: even + rng.integers(-40, 40, count),
        "corners": lambda: even // 4 * 4 + np.resize([0, 1, 700, 701], count),
        "twice over": lambda: 2 * even[::-1] + rng.integers(0, 3, count),
        "runs": lambda: even // 300 * 300 + 255,
        "strays": lambda: np.where(rng.random(count) < 0.01, rng.integers(0, bound, count), even),
    }[kind]()
    return index % bound


KINDS = ["jittered", "corners", "twice over", "runs", "strays"]


@dataclass
class Write:
    strategy: str
    lines: tuple  # the axes before the slots', which share their indices
    row: tuple  # those after it
    dtype: object
    reduction: str
    include_self: bool = True

    def __str__(self):
        shape = "x".join(map(str, (*self.lines, "n", *self.row)))
        return f"{self.strategy}-{shape}-{np.dtype(self.dtype)}-{self.reduction}"

    def call(self, index, mode="raise"):
        rng, items = np.random.default_rng(0), (*self.lines, len(index), *self.row)
        spread = np.broadcast_to(index.reshape(-1, *[1] * len(self.row)), items)
        table, source = values(rng, (*self.lines, SLOTS, *self.row), self.dtype), values(rng, items, self.dtype)
        options = {"mode": mode} | ({} if self.include_self else {"include_self": False})
        return Call("scatter", table, [spread], source, len(self.lines), self.reduction, **options)

    def run(self, device, call, knobs=f"w{WINDOW}"):
        return call.run(device, call.plan(variant=f"{self.strategy}-{knobs}"))


WRITES = [
    Write("bucketed", (), (), "f4", "add"),
    Write("bucketed", (3,), (), BF16, "none"),
    Write("cached", (), (3,), "f4", "mean"),
    Write("cached", (2,), (2,), "i2", "none"),
    Write("bucketed", (2, 2), (), "f2", "max", include_self=False),
    Write("cached", (), (5,), "u1", "xor"),
]
writes = pytest.mark.parametrize("write", WRITES, ids=str)
RNG = np.random.default_rng(0)


@writes
def test_the_shortcut_alone_writes_local_indices(kernel_device, shortcut_alone, write):
    for kind in KINDS:
        call = write.call(local_index(RNG, kind))
        call.check(write.run(kernel_device, call))


@writes
def test_the_strategy_adds_nothing_to_it(kernel_device, write):
    call = write.call(local_index(RNG, "jittered"))
    call.check(write.run(kernel_device, call))


def spread_indices():
    yield RNG.integers(0, SLOTS, UPDATES)  # which the trial finds
    yield RNG.integers(0, 20, UPDATES)  # which overflow one list


def test_the_shortcut_alone_leaves_other_indices(kernel_device, shortcut_alone):
    for index in spread_indices():
        call = WRITES[0].call(index)
        assert WRITES[0].run(kernel_device, call).tobytes() == call.table.tobytes()


@pytest.mark.parametrize("knobs", [f"w{WINDOW}", f"a2-w{WINDOW}"])
def test_each_kind_of_index_is_written_once(kernel_device, knobs):
    for index in (*spread_indices(), np.sort(RNG.integers(0, SLOTS, UPDATES)), local_index(RNG, "jittered")):
        call = WRITES[0].call(index)
        call.check(WRITES[0].run(kernel_device, call, knobs))


def test_it_follows_a_survey_for_sorted_indices(kernel_device, shortcut_alone):
    index = np.sort(RNG.integers(0, SLOTS, UPDATES))
    index[:700] = -(10**6)  # dropped indices count as sorted only at the end
    call = WRITES[0].call(index, mode="drop")
    call.check(WRITES[0].run(kernel_device, call, f"a2-w{WINDOW}"))


@pytest.mark.parametrize("write", WRITES[:2], ids=str)
def test_a_bad_index_leaves_the_table_untouched(kernel_device, write):
    index = local_index(RNG, "jittered")
    index[-1] = SLOTS
    call = write.call(index)
    table, index, source = map(kernel_device.put, (call.table, *call.indices, call.source))
    with pytest.raises(IndexError, match=str(SLOTS)):
        call.plan(variant=f"{write.strategy}-w{WINDOW}").run(table, index, source)
    assert kernel_device.get(table).tobytes() == call.table.tobytes()


def test_lines_with_their_own_indices_and_several_index_arrays(kernel_device, shortcut_alone):
    lines = np.stack([local_index(RNG, kind, 1801, 900) for kind in KINDS])
    images = np.broadcast_to(lines[:, None], (5, 2, 1801))
    coordinates = np.unravel_index(local_index(RNG, "corners", bound=6600), (30, 20, 11))
    for call in (
        Call("scatter", values(RNG, (5, 2, 900), "f4"), [images], values(RNG, images.shape, "f4"), 2, mode="clip"),
        Call("index_put", values(RNG, (30, 20, 11), "f4"), coordinates, np.arange(UPDATES, dtype="f4"), mode="raise"),
    ):
        call.check(call.run(kernel_device, call.plan(variant=f"bucketed-w{WINDOW}")))


@pytest.mark.parametrize("write", WRITES[1:3], ids=str)
def test_64_bit_offsets(kernel_device, shortcut_alone, monkeypatch, write):
    monkeypatch.setattr(program, "NARROW_LIMIT", 0)
    call = write.call(local_index(RNG, "corners"))
    call.check(write.run(kernel_device, call))


def test_random_calls_behind_it(kernel_device):
    tried = 0
    while tried < 8:
        call = random_call(RNG, RNG.choice(["scatter", "index_add", "index_put", "index_put_flat"]))
        if call.flat_positions().size < 64 or call.table.size == 0:
            continue
        try:
            call.check(call.run(kernel_device, call.plan(variant=f"{local.STRATEGIES[tried % 2]}-w512")))
        except DoesNotFit:
            continue
        tried += 1


def test_long_rows_are_refused(kernel_device):
    write = Write("cached", (), (9,), "f4", "add")
    with pytest.raises(ValueError, match="rows of up to 8"):
        write.run(kernel_device, write.call(np.arange(UPDATES)))
