"""Warpfold's own share of a GPU call's host time, where there is no GPU: launches and allocations cost next to nothing.

Run it as a script, since it puts the tests' stand-in in CuPy's place.
"""

import sys
import timeit
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/library/pretend_gpu"))

import cupy
import numpy as np

import warpfold as wf
from warpfold.backends.cuda import CupyBackend

x, out, index = (cupy.asarray(array) for array in (np.ones((64, 256), "f4"), np.ones((64, 1), "f4"), np.arange(64)))
cupy.cuda.runtime.getDevice = int
CupyBackend.load = lambda *_: lambda *_: None
CupyBackend.compile = lambda *_: None
CupyBackend.allocator = lambda *_: lambda: out
plan = wf.ReducePlan("sum", x.shape, x.dtype, 1)
CALLS = {
    "wf.sum(x, 1)": lambda: wf.sum(x, 1),
    "wf.sum(x, (1,))": lambda: wf.sum(x, (1,)),
    "wf.nanmean(x, 1)": lambda: wf.nanmean(x, 1),
    "plan.run(x, out)": lambda: plan.run(x, out),
    "wf.index_select": lambda: wf.index_select(x, index, mode="drop"),
    "wf.index_add": lambda: wf.index_add(x, index, out, mode="drop", unique_indices=True),
}
for name, call in CALLS.items():
    print(f"{name:<20}{min(timeit.repeat(call, number=1000, repeat=100)) * 1e3:.2f} µs")

many = [cupy.ndarray((size,), "f4") for size in range(10, 2010)]
CupyBackend.upload = lambda *_: out
seconds = min(timeit.repeat(lambda: wf.reduce_many(many, "norm2", combine=True), number=1, repeat=100))
print(f"{'wf.reduce_many':<20}{seconds * 1e6:.0f} µs for {len(many):,} arrays")
