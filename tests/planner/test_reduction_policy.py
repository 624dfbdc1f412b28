"""Each threshold of the reduction planner has a call that it decides. Run this file to record their plans again."""

from pathlib import Path

import numpy as np
import pytest

import warpfold as wf
from warpfold.families.reductions import policy

RECORD = Path(__file__).with_name("reduction-policy.tsv")
# A threshold, a value far above or below it, the call (ops, dtype, shape, strides in items, axes, mask), and its plan.
ROWS = [line.split("\t") for line in RECORD.read_text(encoding="utf-8").splitlines()]


def plan_of(ops, dtype, shape, strides, axes, mask):
    shape, strides, axes = (tuple(map(int, numbers.split())) for numbers in (shape, strides, axes))

    def unread(dtype, strides):
        return np.lib.stride_tricks.as_strided(
            np.zeros(2, dtype), shape, np.multiply(strides, np.dtype(dtype).itemsize)
        )

    where = unread(bool, strides[::-1]) if mask == "masked" else None
    return wf.plan_of(wf.reduce, unread(dtype, strides), tuple(ops.split("+")), axes, where=where).on("h100")


def outline(plan):
    launches = (f"{one.grid[0]}x{one.grid[1]}/{one.threads}/{one.shared_bytes}" for one in plan.launches)
    return " ".join([plan.variant, *launches])


def test_every_threshold_has_a_call():
    assert {row[0] for row in ROWS} == {name for name in vars(policy) if name.isupper()} - {"KIB", "MIB"}


@pytest.mark.parametrize("row", ROWS, ids=[f"{row[0]}={row[1]}" for row in ROWS])
def test_a_threshold_decides_its_call(monkeypatch, row):
    name, off, *call, recorded = row
    plan = plan_of(*call)
    launches = plan.launches
    assert outline(plan) == recorded
    monkeypatch.setattr(policy, name, type(getattr(policy, name))(off))
    assert plan_of(*call).launches != launches


if __name__ == "__main__":
    RECORD.write_text("".join("\t".join([*row[:-1], outline(plan_of(*row[2:-1]))]) + "\n" for row in ROWS), "utf-8")
