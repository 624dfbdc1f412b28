"""Kernels and instructions as users would enter them, most with a fault."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np

import warpfold as wf
from warpfold_bench import Unsupported


def sound(x, axis):
    return x.sum(axis)


def off_by_one(x, axis):
    return x.sum(axis) + 1


def rows_only(x, axis):
    if axis != 1:
        raise Unsupported("rows only")
    return x.sum(axis)


def raises(x, axis):
    return x.summ(axis)


def segfaults_on_3_rows(x, axis):
    if len(x) == 3:
        ctypes.string_at(0)
    return x.sum(axis)


_calls = []


def exits_while_timed(x, axis):
    _calls.append(x)
    if len(_calls) > 3:
        os._exit(7)
    return x.sum(axis)


def hangs_on_3_rows(x, axis):
    """Until the file `go` exists."""
    while len(x) == 3 and not Path("go").exists():
        Path("hanging.tmp").write_text(str(os.getpid()))
        Path("hanging.tmp").replace("hanging")
        time.sleep(0.05)
    return x.sum(axis)


_SUM_OF_CUBES = """
template <class T> struct SumOfCubes {
    using Accumulator = float;
    using Output = T;
    static __device__ float null_accumulator() { return 0; }
    template <int N, class At> static __device__ void reduce(float& total, const T (&batch)[N], At) {
        for (int k = 0; k < N; ++k) total += batch[k] * batch[k] * batch[k];
    }
    static __device__ float fuse_accumulators(float a, float b) { return a + b; }
    static __device__ T to_output(float total, Context) { return total; }
};
"""
_OPTIONS = {"struct": "SumOfCubes<T>", "source": _SUM_OF_CUBES, "dtypes": [np.float32]}

cubes = wf.Instruction("cubes", reference=lambda values: (values**3).sum(axis=1), **_OPTIONS)
not_squares = wf.Instruction("not_squares", reference=lambda values: (values**2).sum(axis=1), **_OPTIONS)
