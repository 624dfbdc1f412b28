"""Importing and compiling, each sample in a new process with an empty kernel cache."""

import os
import subprocess
import sys
import textwrap

import pytest

SAMPLES = 3


@pytest.fixture
def time_in_new_processes(kernel_benchmark, tmp_path):
    def measure(setup, statement):
        script = "\n".join(
            [
                textwrap.dedent(setup),
                "import time; start = time.perf_counter()",
                statement,
                "print((time.perf_counter() - start) * 1e6)",
            ]
        )
        environments = [os.environ | {"WARPFOLD_CACHE_DIR": str(tmp_path / str(n))} for n in range(SAMPLES)]
        kernel_benchmark.extra_info["timer"] = "host"
        kernel_benchmark.record(
            [float(subprocess.check_output([sys.executable, "-c", script], env=env)) for env in environments]
        )

    return measure


@pytest.mark.benchmark(group="import warpfold, after its dependencies")
def test_import(time_in_new_processes):
    time_in_new_processes("import numpy, ml_dtypes", "import warpfold")


@pytest.mark.benchmark(group="planning and compiling for an H100, once NVRTC is loaded")
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("op", ["sum", "argmax", "var", "logsumexp"])
def test_compile(time_in_new_processes, op, axis):
    pytest.importorskip("cuda.bindings.nvrtc")
    setup = """
        import warpfold as wf
        wf.ReducePlan("any", (8,), "bool", device="h100").compile()
    """
    time_in_new_processes(setup, f"wf.ReducePlan({op!r}, (16384, 4096), 'float32', {axis}, device='h100').compile()")


@pytest.mark.benchmark(group="planning and compiling for an H100, once NVRTC is loaded")
@pytest.mark.parametrize(
    "call",
    [
        "wf.softmax(x)",
        "wf.layer_norm(x, weight=x[0], bias=x[0])",
        "wf.vjp(wf.layer_norm, x, weight=x[0], bias=x[0])[1](x)",
        "wf.vjp(wf.layer_norm, x, 0, weight=x[0], bias=x[0])[1](x)",
        "wf.vjp(wf.cross_entropy, x, ids)[1](1.0)",
        "wf.nanvar(x, 0)",
        "wf.group_reduce(x, ids, 1000, 'var')",
        "wf.topk(x, 50)",
    ],
)
def test_compile_other_families(time_in_new_processes, call):
    pytest.importorskip("cuda.bindings.nvrtc")
    setup = """
        import numpy as np, warpfold as wf
        wf.ReducePlan("any", (8,), "bool", device="h100").compile()
        x, ids = np.empty((16384, 4096), "bfloat16"), np.zeros(16384, "int64")
    """
    time_in_new_processes(setup, f"for plan, _ in wf.steps_of(lambda: {call}): plan.on('h100').compile()")


@pytest.mark.benchmark(group="first call on a GPU, once NVRTC is loaded")
@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("call", ["wf.var(x, 1)", "wf.sum(x[:2048], 1)"], ids=["new op", "new shape"])
def test_first_call(time_in_new_processes, call):
    setup = """
        import cupy, warpfold as wf
        x = cupy.ones((4096, 4096), "float32")
        wf.sum(x, 1).get()
    """
    time_in_new_processes(setup, f"{call}.get()")
