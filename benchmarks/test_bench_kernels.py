"""Claims about kernels that no preset shows by itself. Every case is checked before it is timed."""

import pytest

from warpfold_bench import make_sweep

FIVE_OPS = "mean+var+min+max+argmax"
LAYOUTS = {
    "rows": {"shape": "4096x4096", "axes": 1},
    "columns": {"shape": "4096x4096", "axes": 0},
    "full": {"shape": "2^24", "axes": 0},
    "short rows": {"shape": "2^22x3", "axes": 1},
}


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("impl", ["warpfold", "numpy"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("op", ["sum", "max", "argmax", "var"])
def test_numpy_path(kernel_benchmark, group, op, layout, impl):
    group(f"the NumPy path: {op} of float32, {layout}")
    kernel_benchmark.case(impl, op=op, **LAYOUTS[layout])


@pytest.mark.parametrize(("impl", "op"), [("warpfold", "sum"), ("warpfold", FIVE_OPS), ("torch", FIVE_OPS)])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_five_results_from_one_read(kernel_benchmark, group, layout, impl, op):
    group(f"five fused ops beside one sum, {layout}")
    kernel_benchmark.case(impl, op=op, **LAYOUTS[layout])


@pytest.mark.parametrize(
    ("op", "values"),
    [("any", "normal"), ("any", "undecided"), ("all", "normal"), ("all", "undecided"), ("bitwise_xor", "normal")],
)
@pytest.mark.parametrize("layout", ["rows", "columns", "full"])
def test_early_exit(kernel_benchmark, group, layout, op, values):
    """`bitwise_xor` does the same work an item and can never stop: it shows what looking for an exit costs."""
    group(f"any and all of bool, decided at once or never, {layout}")
    shape = "2^26" if layout == "full" else "8192x8192"
    kernel_benchmark.case(op=op, dtype="bool", values=values, shape=shape, axes=LAYOUTS[layout]["axes"])


@pytest.mark.parametrize("cells", ["2^14", "2^19", "2^24"])
@pytest.mark.parametrize("op", ["scatter", "scatter_add"])
def test_few_updates_into_a_huge_destination(kernel_benchmark, group, op, cells):
    group(f"{op} of 1,000 values, by the destination's size")
    row = kernel_benchmark.case(op=op, shape=cells, index_shape=1000)
    kernel_benchmark.extra_info["scratch_bytes"] = row.scratch_bytes


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize(
    "case", [case for case in make_sweep("indexing").cases if case.op.endswith("_add")], ids=lambda case: case.name
)
@pytest.mark.parametrize("impl", ["warpfold", "torch"])
def test_deterministic_sums(kernel_benchmark, group, impl, case):
    group(f"deterministic {case.name}")
    kernel_benchmark.case(impl, **case.to_row(), deterministic=True)
