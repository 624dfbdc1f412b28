"""Kernels that seem right at a glance, and what the check says of each."""

import numpy as np
import pytest

from warpfold_bench import make_sweep
from warpfold_bench.check.checker import Checker
from warpfold_bench.devices.host import HostDevice
from warpfold_bench.impls.registry import bind
from warpfold_bench.inputs.operands import Operands

ROWS = {"shape": "16x500", "axes": 1}


def drops_the_last_item(x, axis):
    return x[:, :-1].sum(axis)


def keeps_the_axis(x, axis):
    return x.sum(axis, keepdims=True)


def gives_float64(x, axis):
    return x.sum(axis, dtype="float64")


def gives_nothing(x, axis):
    x.sum(axis)


def gives_two(x, axis):
    return x.sum(axis), x.sum(axis)


def skips_the_last_row(x, axis, out=np.zeros(16, "float32")):  # noqa: B008  (a pool hands back the same memory)
    x[:-1].sum(axis, out=out[:-1])
    return out


def sums_in_place(x, axis):
    return x.cumsum(axis, out=x)[:, -1].copy()


def caches_by_address(x, axis, cache={}):  # noqa: B006
    return cache.setdefault(x.ctypes.data, x.sum(axis)).copy()


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (drops_the_last_item, "outputs are wrong"),
        (keeps_the_axis, "shape (16, 1), not (16,)"),
        (gives_float64, "dtype float64, not float32"),
        (gives_nothing, "returned NoneType"),
        (gives_two, "2 result(s)"),
        (skips_the_last_row, "1 of 16 outputs are wrong or unwritten"),
        (sums_in_place, "changed its input"),
        (caches_by_address, "cached"),
    ],
)
def test_fault_is_named_and_harms_no_other_row(measure, kernel, reason):
    rows = {row.impl: row for row in measure([kernel, "numpy"], **ROWS)}
    assert rows.pop("numpy").status == "ok"
    (row,) = rows.values()
    assert row.status == "wrong"
    assert reason in row.reason
    assert row.fails_run


def test_unwritten_output_is_caught_where_zeros_would_be_right(measure):
    out = np.zeros(16, bool)
    (row,) = measure(lambda x, axis: out, op="any", dtype="bool", **ROWS)
    assert "unwritten" in row.reason


@pytest.mark.parametrize(("op", "constant"), [("any", False), ("all", True), ("count_nonzero", 500)])
def test_a_constant_is_caught_where_the_timed_input_has_that_answer(measure, op, constant):
    (row,) = measure(lambda x, axis: np.full(16, constant), op=op, **ROWS)
    assert row.reason.startswith("with --values sparse")


def test_the_textbook_variance_fails_only_on_a_large_mean(measure):
    def textbook(x, axis):
        return ((x * x).mean(axis) - x.mean(axis) ** 2) * np.float32(500 / 499)

    assert [row.status for row in measure(textbook, op="var", values=["normal", "large-mean"], **ROWS)] == [
        "ok",
        "wrong",
    ]


def test_a_fault_in_a_group_names_its_op(measure):
    (row,) = measure(lambda x, ops, axis: (x.mean(axis), x.var(axis)), op="mean+var", **ROWS)
    assert row.reason.startswith("var: ")


def test_results_that_vary_within_the_bound_are_right_but_not_repeatable(measure):
    random = np.random.default_rng(0)
    shuffled, steady = measure([lambda x, axis: random.permuted(x, axis=axis).sum(axis), "numpy"], **ROWS)
    assert (shuffled.status, shuffled.repeatable, steady.repeatable) == ("ok", False, True)


def test_a_deterministic_case_must_repeat(measure):
    random = np.random.default_rng(0)

    def in_any_order(out, index, src, axis, deterministic=False):
        order = random.permutation(len(index))
        np.add.at(out, index[order], src[order])

    free, bound = measure(in_any_order, op="index_add", shape=9, index_shape=300, deterministic=[False, True])
    assert (free.status, bound.status) == ("ok", "wrong")
    assert "different bits" in bound.reason


def test_a_wrong_peer_is_flagged_and_timed_but_fails_no_run(measure):
    (row,) = measure("numpy", dtype="bfloat16", shape="4096x2", axes=0, values="large-mean")
    assert (row.status, row.fails_run) == ("wrong", False)
    assert row.error_ratio > 1
    assert row.time_us > 0


def test_an_error_while_timing_spoils_only_its_own_row(measure):
    calls = []

    def tires(x, axis):
        calls.append(x)
        assert len(calls) < 25, "worn out"
        return x.sum(axis)

    failed, other = measure([tires, "numpy"], max_time=10, precision=1e-9, **ROWS)
    assert (failed.status, failed.time_us, other.status) == ("error", None, "ok")
    assert failed.reason.startswith("while timed: AssertionError: worn out")
    assert other.time_us > 0


def loses_duplicates(out, index, src, axis):
    out[index] += src


def writes_into_a_gap(out, index, src, axis):
    np.add.at(out, index, src)
    out.base.view(out.dtype)[1] += 1


def sorts_its_index(out, index, src, axis):
    np.add.at(out, index, src)
    index.sort()


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (loses_duplicates, "outputs are wrong"),
        (writes_into_a_gap, "outside"),
        (sorts_its_index, "changed its input index"),
    ],
)
def test_faults_of_writes(measure, kernel, reason):
    (row,) = measure(kernel, op="index_add", shape=20, index_shape=100, view="sliced")
    assert reason in row.reason


class QueueingDevice(HostDevice):
    """Has a current stream: once that is held, what is queued on it happens only when something waits for it."""

    def __init__(self):
        super().__init__()
        self.queue = None

    def hold_stream(self, microseconds):
        self.queue = []

    def launch(self, work):
        work() if self.queue is None else self.queue.append(work)

    def synchronize(self):
        queued, self.queue = self.queue or [], None
        for work in queued:
            work()


@pytest.mark.parametrize("stream", ["current", "side"])
def test_work_on_a_side_stream_is_caught(monkeypatch, stream):
    device, fill = QueueingDevice(), Operands.fill_from
    monkeypatch.setattr(Operands, "fill_from", lambda mine, theirs: device.launch(lambda: fill(mine, theirs)))

    def kernel(x, axis):
        if stream == "current":
            device.synchronize()  # runs after all that was queued before it
        return x.sum(axis)

    (case,) = make_sweep(**ROWS).cases
    checker = Checker(case, device)
    fault = checker.check(
        bind("python:kernel", case, checker.operands, device, {"python:kernel": kernel})
    ).verdict.fault
    assert "a side stream" in fault if stream == "side" else fault is None
