"""Picked rows that are not aligned are read in the aligned vectors that cover them, but never past an array's ends."""

from itertools import pairwise

import numpy as np
import pytest
from arrays import values
from devices import needs_machine_code

import warpfold as wf
from warpfold import emulator


def at_offset(array, items):
    moved = np.zeros(array.size + 32, array.dtype)
    start = -moved.ctypes.data % 16 // array.itemsize + items
    moved = moved[start : start + array.size].reshape(array.shape)
    moved[...] = array
    return moved


def check_shifted(device, dtype, row):
    rng = np.random.default_rng(row)
    for offset, view in enumerate([np.s_[:], np.s_[:, ::-1], np.s_[::-1, :, 3:], np.s_[:1]]):
        table = at_offset(values(rng, (2, 9, row), dtype), offset)[view]
        index = np.r_[0, 8, 8, 0, 99, rng.integers(0, 9, 150), 99, 8]
        wanted = np.where(index[:, None] < 9, table[:, index % 9], np.zeros((), dtype))
        arrays, out = (device.put(table), device.put(index)), device.put(at_offset(np.ones_like(wanted), 3 - offset))
        wf.plan_of(wf.index_select, *arrays, 1, mode="drop", out=out).pinned("shifted").run(*arrays, out=out)
        assert device.get(out).tobytes() == wanted.tobytes()
    device.check_guards()


def check_bags(device, dtype, row):
    rng, offsets = np.random.default_rng(row), np.array([0, 0, 0, 3, 4, 4, 30, 600, 600])
    for offset, view in enumerate([np.s_[:], np.s_[::-1], np.s_[:, 2:]]):
        table = at_offset(rng.integers(0, 3, (40, row)).astype(dtype), offset)[view]
        index = np.r_[0, 39, 99, rng.integers(0, 40, 597)]
        rows = np.where(index[:, None] < 40, table[index % 40], 0).astype("f8")
        for cuts in (offsets, offsets[:3]):
            arrays = (device.put(table), device.put(cuts))
            options = {"index": device.put(index), "mode": "drop"}
            assert "COPYING = 1;" in wf.plan_of(wf.segment_reduce, *arrays, "sum", **options).source
            sums = device.get(wf.segment_reduce(*arrays, "sum", **options))
            np.testing.assert_array_equal(sums, [rows[a:b].sum(0) for a, b in pairwise(cuts)])
    device.check_guards()


CASES = [
    (check_shifted, "u1", 19),
    (check_shifted, "u1", 301),
    (check_shifted, "f2", 33),
    (check_shifted, "f4", 7),
    (check_bags, "f2", 47),
    (check_bags, "f2", 302),
    (check_bags, "f4", 13),
]


@pytest.mark.parametrize(("check", "dtype", "row"), CASES)
def test_rows_at_every_offset(kernel_device, check, dtype, row):
    check(kernel_device, dtype, row)


@pytest.mark.parametrize(("check", "dtype", "row"), [pytest.param(*case, marks=needs_machine_code) for case in CASES])
def test_the_machine_code_stays_within_its_arrays(cpu, check, dtype, row):
    with emulator.checking():
        check(cpu, dtype, row)
