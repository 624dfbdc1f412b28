"""Estimates: what the model sees in a kernel, the committed fit, and that no view takes one for a measurement."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import warpfold as wf
import warpfold_bench
from warpfold.emulator import EmulatorFault, lazy_array
from warpfold_bench import RawKernel, estimate_call, estimate_case, make_sweep
from warpfold_bench.cli import app
from warpfold_bench.estimate import calibrate
from warpfold_bench.estimate.calibration import FOLDER, calibration_of
from warpfold_bench.estimate.lines import by_line, diagnosis
from warpfold_bench.store import RunWriter, read_run, resolve_runs
from warpfold_bench.store.provenance import KERNELS, kernel_digest
from warpfold_bench.store.schema import ceiling_us

pytestmark = pytest.mark.usefixtures("needs_machine_code")
ROOT, MIB = Path(__file__).parents[3], 2**20
MANUAL = (ROOT / "docs" / "estimates.md").read_text(encoding="utf-8")
RUNS = resolve_runs(ROOT / "results" / "reference" / "h100-80gb-hbm3-sm90")
SOURCE = """
#define KERNEL(name) extern "C" __global__ void name(const float4* __restrict__ x, float4* out, int n)
#define AT (size_t(blockIdx.x) * 1024 + threadIdx.x)
#define FOUR _Pragma("unroll") for (int i = 0; i < 1024; i += 256)
KERNEL(copy) { FOUR out[AT + i] = x[AT + i]; }
KERNEL(read) { float4 v[4]; FOUR v[i / 256] = x[AT + i]; for (float4 a : v) if (a.x + a.y + a.z + a.w == 7) *out = a; }
KERNEL(twice) {
    for (int pass = 0; pass < 2; ++pass, __syncthreads())
        for (int i = threadIdx.x; i < n; i += 256)
            if (__ldcg(x + size_t(blockIdx.x) * n + i).x == 7) out->x = 1;
}
KERNEL(banks) {
    __shared__ volatile float tile[33 * 256];
    for (int i = 0; i < 64; ++i) tile[threadIdx.x * n + i % 32] = i;
}
KERNEL(doubles) { double a = x[AT].x; for (int i = 0; i < 999; ++i) a = a * a + 1; out[AT].x = a; }
KERNEL(spills) { float own[64]; for (int i = 0; i < 64; ++i) own[i] = x[i].x; out[AT].x = own[(n + threadIdx.x) % 64]; }
KERNEL(hot) { atomicAdd(&out[threadIdx.x % n].x, x[AT].x); }
"""


def estimate(*names, size=256 * MIB, blocks=None, n=0):
    x, out = lazy_array((size // 4,), "f4", np.ones(1)), lazy_array((size // 4,), "f4")
    grid = (blocks or size // 16384,)
    return estimate_call(lambda: [RawKernel(SOURCE, name)(grid, (256,), (x, out, np.int32(n))) for name in names])


def command(text):
    result = CliRunner().invoke(app, text, env={"COLUMNS": "200"})
    return result.exit_code, result.output


@pytest.mark.parametrize("size", [MIB, 64 * MIB, 2048 * MIB])
def test_a_read_and_a_copy_come_out_at_their_ceilings(size):
    ceilings = calibration_of("h100").ceilings
    for kind, moved in [("read", size), ("copy", 2 * size)]:
        assert estimate(kind, size=size).time_us == pytest.approx(ceiling_us(ceilings, moved, kind), rel=0.06, abs=0.4)


def test_a_second_read_is_free_only_while_l2_holds_it():
    def read_from_dram(found):
        return sum(launch.work.dram_read_bytes for launch in found.launches) / MIB

    assert read_from_dram(estimate("read", "read", size=16 * MIB)) == pytest.approx(16, rel=0.02)
    assert read_from_dram(estimate("read", "read", size=128 * MIB)) == pytest.approx(256, rel=0.02)
    assert read_from_dram(estimate("twice", blocks=32768, n=512)) == pytest.approx(256, rel=0.02)
    assert read_from_dram(estimate("twice", blocks=1024, n=16384)) == pytest.approx(512, rel=0.02)


def test_each_limit_is_named_with_its_line():
    def sentence(name, n=0):
        return diagnosis(estimate(name, n=n).launches[0], 1)

    assert re.search(r"L1 and shared memory: 100% .* banks.cu:14, .* 32.0 wavefronts for bank", sentence("banks", 32))
    assert "conflicts" not in sentence("banks", 33)
    assert re.search(r"float64 arithmetic: 100% .* doubles.cu:16", sentence("doubles"))
    assert "atomics on one address" in sentence("hot", 1)
    assert by_line(estimate("spills").launches[0])["spills"].idxmax() == "spills.cu:17"


def test_indices_are_drawn_and_a_copy_counts():
    def of(**keys):
        return estimate_case(*make_sweep(**keys).cases)

    rows = {"op": "index_select", "shape": "4194304x16", "index_shape": 2**21}
    uniform, same = (of(**rows, draw=draw).launches[-1].work.dram_read_bytes / MIB for draw in ("uniform", "same"))
    assert (uniform, same) == pytest.approx((16 + 128, 16), rel=0.15)
    x = np.ones((64, 64), "f4")
    assert [launch.work.copied_items for launch in estimate_call(lambda: wf.sum(x, 0, out=x[0])).launches][-1] == 64


def test_a_later_launch_reads_what_unsampled_blocks_would_have_written():
    """Here the records of where each chunk's segments lie, without which the second launch would not end."""
    x, offsets = lazy_array((2**22, 64), "f4", np.ones(1)), np.arange(0, 2**22 + 1, 16)
    first, *later = estimate_call(lambda: wf.segment_reduce(x, offsets, "sum")).launches
    assert first.trace.sampled_blocks < first.work.blocks
    assert 0 < sum(launch.time_us for launch in later) < first.time_us / 20
    # The sort's last pass says which rows are read.
    (case,) = make_sweep(op="index_add", shape="131072x64", index_shape=2**21).cases
    assert max(launch.work.dram_read_bytes for launch in estimate_case(case).launches) > 0.7 * 2**21 * 256


@pytest.mark.parametrize("draw", ["uniform", "sorted"])
@pytest.mark.parametrize("slots", [2**21, 2**23, 2**25], ids=["store cleared whole", "store sampled", "hashed"])
def test_a_later_launch_finds_as_many_cells_as_all_atomics_would_have_reached(slots, draw):
    updates = 1_500_000
    (case,) = make_sweep(op="index_put", shape=f"{slots}x32", axes=0, index_shape=updates, draw=draw).cases
    *_, accumulate, commit = estimate_case(case).launches
    assert accumulate.trace.sampled_blocks < accumulate.work.blocks
    named_rows = slots * -np.expm1(-updates / slots)
    assert 0.75 * named_rows < commit.work.dram_written_bytes / 128 < 1.05 * updates


def test_rows_that_are_picked_again_much_later_are_read_again():
    (case,) = make_sweep(op="index_select", dtype="bfloat16", shape="131072x1024", index_shape=2**16).cases
    assert estimate_case(case).launches[-1].work.dram_read_bytes == pytest.approx(128 * MIB, rel=0.05)


def test_atomics_that_keep_to_a_part_of_an_array_stay_in_l2():
    source = """extern "C" __global__ void part(unsigned* x) {
        for (unsigned i = 1; i <= 64; ++i) atomicAdd(x + ((blockIdx.x * 256 + threadIdx.x) * 2654435761u * i >> 12), 1);
    }"""
    x = lazy_array((2**28,), "u4", np.ones(1))
    (launch,) = estimate_call(lambda: RawKernel(source, "part")((4096,), (256,), (x,))).launches
    assert launch.work.dram_read_bytes == pytest.approx(4 * MIB, rel=0.05)


def test_many_arrays_are_not_lost_between_samples():
    arrays = [lazy_array((2**22,), "f4", np.ones(1)) for _ in range(50)]
    launches = estimate_call(lambda: wf.reduce_many(arrays, "norm2")).launches
    assert sum(launch.work.dram_read_bytes for launch in launches) == pytest.approx(50 * 2**24, rel=0.03)


def test_a_fault_is_no_estimate():
    with pytest.raises(EmulatorFault, match="out of bounds"):
        estimate("copy", blocks=16385)
    with pytest.raises(warpfold_bench.Unsupported, match="nothing to estimate"):
        estimate_call(lambda: np.ones(3).sum())


def test_the_fit_repeats_and_the_manual_has_its_figures():
    committed = calibration_of("h100")
    again = calibrate.calibrate("h100", RUNS, Path(shutil.copy(FOLDER / "h100-counts.csv", ".")))
    assert again.constants == pytest.approx(committed.constants, rel=0.01)
    assert (again.runs, again.ceilings) == (committed.runs, committed.ceilings)
    assert calibrate.accuracy_table(again) in MANUAL


def test_only_rows_of_the_installed_kernels_are_counted():
    header, rows = read_run(next(path for path in RUNS if "fused" in path.name))
    rows = [row for row in rows if row.impl == "warpfold" and row.case.op == "sum"][:3]
    paths = []
    for name, digest in [("old", "0" * 12), ("new", kernel_digest())]:
        writer = RunWriter.create(Path(), replace(header, name=name, versions={KERNELS: digest}))
        for row in rows:
            writer.write(row)
        writer.close()
        paths.append(writer.path)
    calibrate.calibrate("h100", paths, Path("counts.csv"))
    assert set(calibrate.read_counts(Path("counts.csv"))) == {(kernel_digest(), row.case.key) for row in rows}


def test_the_manuals_kernel_and_its_fault(capsys):
    example, message = re.findall(r"```(?:python)?\n([^`]*(?:import numpy|race in)[^`]*)```", MANUAL)
    exec(example, {})
    assert "µs, limited by" in capsys.readouterr().out
    with pytest.raises(EmulatorFault) as fault:
        exec(example.replace("__syncthreads();", ""), {})
    assert str(fault.value) == message.strip()


def test_the_manuals_commands_say_that_they_estimate():
    said = [command(line) for line in re.findall(r"^warpfold (.*)", MANUAL, re.MULTILINE)]
    assert [(status, "not measure" in text or "not a measurement" in text) for status, text in said] == [(0, True)] * 3
    assert re.search(r"Line +Instr. +Requests +Sectors", said[2][1])
    assert re.search(
        r"estimate +[\d.]+ µs, \d+% of the ceiling", command("explain --op sum --shape 16384x4096 --axes 0")[1]
    )
    assert "none: no runs of the A100" in command("explain --op sum --shape 16384x4096 --device a100")[1]

    swept, tuned = resolve_runs("results")
    rows = warpfold_bench.load(swept)
    assert set(rows["status"]) == {"estimated"} and set(rows["limit"]) == {"DRAM bandwidth"}
    assert rows["ceiling_fraction"].between(0.8, 1.05).all()
    assert warpfold_bench.load(tuned)["planned"].sum() == 1

    measured = next(path for path in RUNS if "h100" in str(path))
    assert command(f"compare {swept} {swept}")[0] == 0
    assert "like with like" in command(f"compare {measured} {swept}")[1]
    assert "side by side" not in command(f"show {measured} {swept}")[1]
    assert command(f"report {swept} --out report")[0] == 0
    assert "Estimate: not measured" in next(Path("report").rglob("*.md")).read_text(encoding="utf-8")


def test_a_users_op_and_kernel_are_checked_and_estimated():
    page = (ROOT / "docs" / "workloads.md").read_text(encoding="utf-8")
    Path("axpy.py").write_text(re.search(r"```python\n(# axpy.py.*?)```", page, re.DOTALL)[1])
    keys = {"op": "axpy.py:axpy", "impl": "axpy.py:mine"}
    rows = warpfold_bench.sweep(**keys, shape=2**28, param={"block": [32, 256]}, estimate="h100").set_index("block")
    assert list(rows["bytes"]) == [3 * 2**30] * 2
    assert rows["time_us"][32] > 2 * rows["time_us"][256] and rows["limit"][32] == "starting blocks"
    assert set(warpfold_bench.sweep(**keys, shape=999, device="emulator")["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--estimate a100", "no runs of the A100"),
        ("--estimate h10", "h100"),
        ("--estimate h100 --impl numpy", "numpy cannot be estimated"),
        ("--estimate h100 --device cpu", "runs on no device"),
    ],
)
def test_what_cannot_be_estimated_is_refused(flags, message):
    status, text = command(f"sweep --op sum {flags}")
    assert status == 2 and message in text
