import contextlib
import json
import os
import re
import sys
from pathlib import Path

import pytest
from made_up_runs import case, row, warpfold

from warpfold import nvrtc
from warpfold.architectures import ARCHITECTURES
from warpfold.program import KernelResources
from warpfold_bench.profiling import attributes, ncu
from warpfold_bench.profiling.attributes import Kernel, read_timing
from warpfold_bench.profiling.counters import parse_counters
from warpfold_bench.profiling.target import run_request, target_command
from warpfold_bench.views import profile

H100_CSV = Path(__file__).parent / "data" / "ncu-h100.csv"
COLUMNS = ["--op", "sum", "--shape", "16384x4096", "--axes", "0"]
SMALL = ["--op", "sum", "--shape", "64x64", "--axes", "0"]
NCU_WITHOUT_DRAM = """#!{python}
import csv, sys
metrics = sys.argv[sys.argv.index("--metrics") + 1].split(",")
if {refuses} and "dram__bytes.sum" in metrics:
    print("==ERROR== Failed to find metric regex:^dram__bytes")
    sys.exit(9)
values = ["n/a" if "dram" in name else 10**6 if "duration" in name else 3125000 for name in metrics]
csv.writer(sys.stdout, quoting=csv.QUOTE_ALL).writerows([["ID", "Kernel Name", *metrics], [0, "k", *values]])
"""


@pytest.fixture
def needs_nvrtc():
    try:
        nvrtc.version()
    except ImportError:
        pytest.skip("needs NVRTC")


@pytest.fixture
def fake_ncu(tmp_path, monkeypatch):
    """Puts an `ncu` on PATH that prints the given text; its arguments land in the file that this returns."""

    def install(output, status=0):
        script, arguments = tmp_path / "ncu", tmp_path / "arguments.json"
        script.write_text(
            f"#!{sys.executable}\nimport json, sys\njson.dump(sys.argv[1:], open({str(arguments)!r}, 'w'))\n"
            f"print({output!r})\nsys.exit({status})\n"
        )
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        return arguments

    return install


def test_explain_plans_and_compiles_for_a_named_gpu(needs_nvrtc):
    explained = warpfold("explain", *COLUMNS, "--device", "A100").output
    assert "A100 80GB SXM, sm_80, 108 SMs" in explained and "perpendicular" in explained
    assert re.search(r"data sheet +132 µs: 256 MiB at 2,039 GB/s", explained)
    assert re.search(r"[1-9]\d* registers, .* of shared memory", explained)


def test_explain_names_each_kernel_of_a_sort_once(needs_nvrtc):
    flags = ["--op", "scatter_add", "--shape", "2^20", "--index-shape", "2^25", "--deterministic", "--device", "h100"]
    lines = [
        line.strip()
        for line in warpfold("explain", *flags).output.splitlines()
        if line.startswith(("launch", "kernel"))
    ]
    assert len(set(lines)) == len(lines)
    assert any(line.endswith(" times") for line in lines) and any(line.endswith(" launches") for line in lines)


def test_explain_stands_in_a_gpu_and_does_without_nvrtc(monkeypatch):
    def missing(*_):
        raise ImportError("NVRTC is needed")

    monkeypatch.setattr(attributes, "has_nvidia_gpu", lambda: False)
    monkeypatch.setattr(nvrtc, "resources", missing)
    result = warpfold("explain", *COLUMNS)
    assert result.exit_code == 0
    assert all(part in result.output for part in ("H100", "no GPU here", "why", "NVRTC is needed"))


@pytest.mark.parametrize("op", ["mean+var", "trace", "reduce_to_max", "gather", "scatter_add", "index_put"])
def test_source_is_the_plans_cuda(op):
    source = warpfold("explain", "--op", op, "--shape", "64x64", "--device", "sm90", "--source").stdout
    assert source.startswith("//") and "__global__" in source


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain"], "name a case"),
        (["explain", *SMALL, "--device", "h10"], "did you mean 'h100'"),
        (["explain", *SMALL, "--device", "h100", "--variant", "sideways"], "sideways"),
        (["explain", *SMALL, "--device", "cpu", "--source"], "no CUDA kernel"),
        (["profile", "reductions"], "260 cases"),
        (["profile", *SMALL, "--impl", "peers"], "is a group"),
    ],
)
def test_bad_requests_name_their_cause(arguments, message):
    result = warpfold(*arguments)
    assert result.exit_code == 2 and message in result.output


def test_profile_diagnoses_cupys_column_sum(fake_ncu):
    recorded = fake_ncu(H100_CSV.read_text("utf-8"))
    result = warpfold("profile", *COLUMNS, "--impl", "cupy", "--seed", "3", columns=300)
    block = result.output.partition("cupy_sum")[2].partition("cub::")[0]
    expected = ["391 µs", "692 GB/s, 21% of peak", "258 MiB; the call needs 256 MiB", "0.4%", "4.00", "25%", "0.24"]
    assert result.exit_code == 0 and [part for part in expected if part not in block] == []
    assert re.search("95% long_scoreboard.*Limited by too few blocks .* and narrow loads", block, re.DOTALL)
    arguments = json.loads(recorded.read_text())
    assert arguments[arguments.index("--clock-control") + 1] == "none"
    assert arguments[-4:] == target_command(case(shape=(16384, 4096), axes=(0,)), "cupy", "cuda", 3)


def test_the_profiler_sees_one_warm_call(tmp_path):
    log = tmp_path / "log"
    (tmp_path / "mine.py").write_text(
        f"def total(x, axis):\n    print(end='call ', file=open({str(log)!r}, 'a'))\n    return x.sum(axis)\n"
    )

    @contextlib.contextmanager
    def profiled():
        assert "call" in log.read_text()
        log.write_text("")
        yield

    run_request(target_command(case(8), f"{tmp_path}/mine.py:total", "cpu", 0)[-1], profiled)
    assert log.read_text() == "call "


def test_denied_counters_get_the_remedy_timings_and_attributes(fake_ncu, needs_nvrtc):
    fake_ncu("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", status=1)
    result = warpfold("profile", *SMALL, columns=300)
    expected = ["NVreg_RestrictProfilingToAdminUsers=0", "of the ceiling", "registers"]
    assert result.exit_code == 0 and [part for part in expected if part not in result.output] == []


def test_a_missing_ncu_gets_the_remedy_and_a_wrong_kernel_still_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(ncu, "find_ncu", lambda: None)
    (tmp_path / "mine.py").write_text("def total(x, axis):\n    return x.max(axis)\n")
    result = warpfold("profile", *SMALL, "--impl", f"{tmp_path}/mine.py:total")
    assert result.exit_code == 1 and "Install Nsight Compute" in result.output and "wrong: " in result.output


@pytest.mark.parametrize(
    ("output", "status", "message"),
    [("==ERROR== LaunchFailed", 9, "LaunchFailed"), ("==WARNING== No kernels were profiled.", 0, "saw no kernel")],
)
def test_a_failure_under_ncu_is_passed_on(fake_ncu, monkeypatch, output, status, message):
    fake_ncu(output, status)
    monkeypatch.setattr(profile, "has_nvidia_gpu", lambda: True)
    result = warpfold("profile", *SMALL)
    assert result.exit_code == 1 and message in result.output


def test_estimated_waves_agree_with_ncu():
    for counted in parse_counters(H100_CSV.read_text("utf-8")):
        used = map(int, (counted.registers, counted.shared_bytes - 1024, 0, counted.threads, counted.blocks))
        kernel = Kernel(KernelResources(counted.name, *used), ARCHITECTURES["h100"])
        assert kernel.waves == pytest.approx(counted.waves, abs=0.005)


@pytest.mark.parametrize(
    ("time_us", "registers", "blocks", "expected"),
    [
        (105, 32, 1056, "memory bandwidth"),
        (3, 32, 1, "launch latency"),
        (400, 32, 128, "too few blocks"),
        (400, 128, 9000, "occupancy to 25%"),
        (400, 32, 9000, "Only the counters"),
    ],
)
def test_timing_and_attributes_point_to_a_limit(time_us, registers, blocks, expected):
    kernel = Kernel(KernelResources("k", registers, 0, 0, 256, blocks), ARCHITECTURES["h100"])
    assert expected in read_timing(row(case(), "warpfold", time_us), [kernel])


@pytest.mark.gpu
def test_profile_on_a_real_gpu(needs_gpu):
    result = warpfold("profile", *COLUMNS)
    assert result.exit_code == 0 and re.search("Limited by|bandwidth is not its limit", result.output)


@pytest.mark.parametrize("refuses", [True, False])
def test_a_chip_without_dram_counters_gives_those_that_it_has(fake_ncu, tmp_path, refuses):
    fake_ncu("")
    (tmp_path / "ncu").write_text(NCU_WITHOUT_DRAM.format(python=sys.executable, refuses=refuses))
    result = warpfold("profile", *COLUMNS, columns=300)
    expected = ["1.00 ms", "300 GB/s", "286 MiB; the call needs 256 MiB", "no DRAM counters"]
    assert result.exit_code == 0 and [part for part in expected if part not in result.output] == []
