"""Several workers on one device."""

import os
import time
from pathlib import Path

import psutil
import pytest

import warpfold_bench

BRIEFLY = {"device": "cpu", "cache": "warm", "max_time": 0.01, "timeout": 30}
CHECKED_CALLS = 3


def test_cases_are_checked_side_by_side_and_timed_alone():
    calls = {}

    def notes_its_calls(x, axis):
        started = time.monotonic()
        calls[len(x)] = count = calls.get(len(x), 0) + 1
        Path(f"begun-{len(x)}").touch()
        while len(list(Path().glob("begun-*"))) < 3:  # one worker alone would hang here
            time.sleep(0.01)
        time.sleep(0.05 * len(x) * (count == 1) + 0.001)
        with Path("calls").open("a") as log:
            log.write(f"{os.getpid()} {count} {started} {time.monotonic()}\n")
        return x.sum(axis)

    frame = warpfold_bench.sweep(shape="1..7+1", impl=notes_its_calls, workers=3, **BRIEFLY)
    assert sorted(map(int, frame["shape"])) == list(range(1, 8)) and set(frame["status"]) == {"ok"}
    log = [tuple(map(float, line.split())) for line in Path("calls").read_text().splitlines()]
    assert len({worker for worker, *_ in log}) == 3
    timed = [call for call in log if call[1] > CHECKED_CALLS]
    assert len(timed) >= 7
    for worker, _, start, end in timed:
        assert not [call for call in log if call[0] != worker and call[2] < end and start < call[3]]


def test_a_crash_costs_one_row(warpfold, kernels):
    impls = ("--impl", f"{kernels}:segfaults_on_3_rows", "--impl", "numpy")
    assert warpfold.sweep("--shape", "2..6+1x50", "--axes", "1", *impls, "--workers", 2).returncode == 1
    assert len(warpfold.rows()) == 10
    assert [(row["shape"], row["status"]) for row in warpfold.rows() if row["status"] != "ok"] == [("3x50", "crashed")]


def test_a_case_without_memory_is_run_again_alone():
    def wants_the_device(x, axis):
        Path(f"worker-{os.getpid()}").touch()
        others = [path for path in Path().glob("worker-*") if psutil.pid_exists(int(path.name[7:]))]
        if len(x) == 4 or (len(x) == 3 and len(others) > 1):
            raise MemoryError("no room")
        return x.sum(axis)

    frame = warpfold_bench.sweep(shape="1..4+1", impl=[wants_the_device, "numpy"], workers=2, **BRIEFLY)
    assert len(frame) == 8
    assert frame.loc[frame["status"] != "ok", ["shape", "status"]].to_numpy().tolist() == [["4", "skipped"]]


@pytest.mark.parametrize("workers", [0, -1, 1.5, "2", 1000])
def test_a_bad_number_of_workers_is_refused(workers):
    with pytest.raises(warpfold_bench.UsageError, match="workers must be a whole number"):
        warpfold_bench.sweep(shape="3", workers=workers)
