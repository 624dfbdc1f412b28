import os
from pathlib import Path

import psutil
import pytest

import warpfold_bench
from warpfold_bench.engine.progress import Silent

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def test_a_workload_from_python_is_tuned_on_a_fleet(cluster):
    double = warpfold_bench.Workload("double", lambda make, shape: make(shape), lambda x: 2 * x)
    keys = {"op": double, "shape": "8..16", "param": "times=2,3", "tune": True, "device": "cpu", "cache": "warm"}
    frame = warpfold_bench.sweep(impl=lambda x, times=2: times * x, scheduler=cluster.scheduler_address, **keys)
    mine = frame[frame["role"] == "user"]
    assert sorted(zip(mine["times"], mine["status"], mine["planned"], strict=True)) == [
        *[(2, "ok", True)] * 2,
        *[(3, "wrong", False)] * 2,
    ]


def test_workers_share_the_cases_and_a_killed_ones_are_done_by_the_other(cluster):
    def notes_its_worker(x, axis):
        Path(f"worker-{os.getppid()}").touch()
        return x.sum(axis)

    class KillsAWorker(Silent):
        rows = 0

        def row(self, row):
            self.rows += 1
            if self.rows == 6:
                victim.kill()

    victim = psutil.Process(cluster.workers[0].pid)
    keys = {"shape": "1..24+1", "impl": notes_its_worker, "device": "cpu", "cache": "warm"}
    frame = warpfold_bench.sweep(scheduler=cluster.scheduler_address, progress=KillsAWorker(), **keys)
    assert sorted(map(int, frame["shape"])) == list(range(1, 25))
    assert set(frame["status"]) == {"ok"}
    assert len(list(Path().glob("worker-*"))) == 2
    assert not victim.is_running()


@pytest.mark.usefixtures("needs_compiler")
def test_each_sku_gets_the_whole_sweep(cluster):
    with distributed.Client(cluster) as client:
        client.run(lambda: os.environ.update(CUDA_VISIBLE_DEVICES=""))
        client.run(lambda: os.environ.update(WARPFOLD_EMULATE="1"), workers=[cluster.workers[0].worker_address])
    keys = {"shape": ["3", "4"], "impl": lambda x, axis: x.sum(axis), "cache": "warm"}
    frame = warpfold_bench.sweep(scheduler=cluster.scheduler_address, **keys)
    assert frame.groupby(["device_kind", "run"])["shape"].agg(sorted).tolist() == [["3", "4"], ["3", "4"]]
    assert set(frame["device_kind"]) == {"cpu", "emulator"}


def test_a_malformed_address_is_refused():
    with pytest.raises(warpfold_bench.UsageError, match="no Dask scheduler at nonsense"):
        warpfold_bench.sweep(scheduler="nonsense://")
