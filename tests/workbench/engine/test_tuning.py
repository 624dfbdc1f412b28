import pytest

from warpfold_bench import make_sweep
from warpfold_bench.devices import open_device
from warpfold_bench.engine import bench
from warpfold_bench.engine.protocol import Job
from warpfold_bench.impls.plans import plan_for

SWEEP = make_sweep(shape="2x3", axes=1)
(CASE,) = SWEEP.cases


def test_a_lucky_winner_is_measured_again(monkeypatch):
    times = {"own": [30, 30, 30], "lucky": [10, 40, 40], "good": [20, 20], "slow": [90]}
    bind = bench.bind

    def as_numpy(impl, *arguments):
        call = bind("numpy", *arguments)
        call.run.variant = impl.removeprefix("warpfold@")
        return call

    def scripted(timer, subjects, settings):
        for subject in subjects:
            subject.samples_us.append(times[subject.run.variant].pop(0))

    monkeypatch.setattr(bench, "bind", as_numpy)
    monkeypatch.setattr(bench, "sample", scripted)
    job = Job(CASE, tuple(f"warpfold@{name}" for name in times))
    rows = bench.Bench(open_device("cpu"), None, SWEEP.settings, {}, {}).measure(job)
    assert [row.time_us for row in rows] == [30, 40, 20, 90]
    assert not any(times.values())


@pytest.mark.usefixtures("needs_compiler")
def test_tune_checks_every_candidate_and_stores_an_ordinary_run(warpfold):
    result = warpfold("tune", *CASE.flags, "--device", "emulator")
    assert result.returncode == 0, result.stdout + result.stderr
    variants = plan_for(CASE, "emulator").variants
    assert len(variants) > 1
    assert [(row["variant"], row["status"], row["planned"]) for row in warpfold.rows()] == [
        (variant, "ok", variant == variants[0]) for variant in variants
    ]
    assert "the planner's choice" in result.stdout
