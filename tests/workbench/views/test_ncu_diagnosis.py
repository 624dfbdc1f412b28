import dataclasses
import math
from pathlib import Path

import pytest

from warpfold_bench.profiling.counters import parse_counters
from warpfold_bench.profiling.diagnosis import causes, diagnose

# Real output on an H100: a plain read, CuPy's sum(axis=0) and the two kernels of its sum(), on float32 16384×4096.
H100_CSV = (Path(__file__).parent / "data" / "ncu-h100.csv").read_text(encoding="utf-8")
READ, CUPY_COLUMNS, CUB_FIRST, CUB_LAST = parse_counters(H100_CSV)
NEEDED = 16384 * 4096 * 4


def test_units_separators_and_messages_are_understood():
    assert CUPY_COLUMNS.duration_us == 391.488
    assert CUPY_COLUMNS.dram_bytes == 268_441_344 + 2_413_824
    assert (READ.sectors_per_request, CUPY_COLUMNS.sectors_per_request) == (16, 4)
    assert (CUPY_COLUMNS.blocks, CUPY_COLUMNS.threads, CUPY_COLUMNS.waves) == (128, 512, 0.24)
    assert CUB_LAST.l2_hit_percent == 93.52


def test_stalls_are_ranked_shares():
    assert [reason for reason, _ in CUB_FIRST.stalls[:2]] == ["long_scoreboard", "barrier"]
    assert sum(share for _, share in CUB_FIRST.stalls) == pytest.approx(1)


def test_template_names_are_shortened():
    assert CUB_FIRST.short_name == "cub::DeviceReduceKernel"
    assert dataclasses.replace(READ, name="void at::<unnamed>::fill<4>(int)").short_name == "at::fill"


def test_a_counter_that_was_not_collected_is_nan():
    assert math.isnan(READ.l2_percent)
    assert math.isnan(parse_counters(H100_CSV.replace('"0.44"', '"n/a"'))[1].l2_hit_percent)


def test_messages_alone_hold_no_kernel():
    assert parse_counters("==PROF== Connected to process 1\n==WARNING== No kernels were profiled.\n") == []


def test_dram_bytes_may_come_as_one_total():
    (kernel,) = parse_counters('"ID","Kernel Name","dram__bytes.sum"\n"","","byte"\n"0","k","1,024"\n')
    assert kernel.dram_bytes == 1024


def test_cupy_column_sum_has_too_few_blocks_and_narrow_loads():
    sentence = diagnose(CUPY_COLUMNS, NEEDED)
    assert sentence.startswith("Limited by too few blocks (128 on 132 SMs, 0.24 of a wave) and narrow loads (4.0")


SLOW_READ = dataclasses.replace(READ, dram_percent=30)


@pytest.mark.parametrize(
    ("kernel", "changes", "expected"),
    [
        (READ, {}, ["DRAM bandwidth"]),
        (CUB_FIRST, {}, ["DRAM bandwidth"]),
        (CUB_LAST, {}, ["launch latency"]),
        (READ, {"dram_bytes": 2 * NEEDED}, ["DRAM bandwidth", "excess traffic"]),
        (SLOW_READ, {"sm_percent": 85}, ["instruction throughput"]),
        (SLOW_READ, {"l1_percent": 90}, ["L1 and shared memory"]),
        (SLOW_READ, {"l2_percent": 85}, ["L2 bandwidth"]),
        (SLOW_READ, {"atomic_sectors": 2**25}, ["global atomics"]),
        (SLOW_READ, {"load_sectors": 2**26, "load_requests": 2**21}, ["scattered loads"]),
        (SLOW_READ, {"waves": 1.1}, ["a nearly empty last wave"]),
        (SLOW_READ, {}, ["latency"]),
        (SLOW_READ, {"stalls": ()}, []),
    ],
)
def test_each_limit_is_told_apart(kernel, changes, expected):
    assert [cause.name for cause in causes(dataclasses.replace(kernel, **changes), NEEDED)] == expected


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"registers": 128, "blocks_by_registers": 2}, "fewer than 128 registers"),
        ({"shared_bytes": 100_000, "blocks_by_shared": 2}, "less than 100,000 bytes of shared memory"),
        ({"threads": 32, "blocks_by_warps": 64, "blocks_by_registers": 64}, "more than 32 threads"),
    ],
)
def test_low_occupancy_names_the_resource(changes, remedy):
    kernel = dataclasses.replace(SLOW_READ, occupancy_limit_percent=25, waves=8, **changes)
    assert remedy in diagnose(kernel, NEEDED)
