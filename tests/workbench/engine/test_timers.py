"""The timers' logic, on a model of a host and a stream that have clocks of their own."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest

from warpfold_bench import UsageError
from warpfold_bench.devices.host import HostDevice
from warpfold_bench.spec.sweep import Settings
from warpfold_bench.store.schema import ceiling_us
from warpfold_bench.timing.ceilings import measure_ceilings
from warpfold_bench.timing.sampling import MAX_SAMPLES, sample
from warpfold_bench.timing.subject import Subject
from warpfold_bench.timing.timers import CuptiTimer, EventTimer, choose_timer


class ModelGpu:
    """A launch costs the host 5 µs. Work starts once it is queued and the stream is free. Reads run at 1 TB/s."""

    xp = None
    info = SimpleNamespace(kind="cuda")
    ceiling_sizes = (10**6, 10**7)

    def __init__(self):
        self.host_us = self.free_at_us = 0.0
        self.flushes = []
        gpu = self

        class Event:
            def record(self):
                self.at = gpu.launch(0)

            @property
            def done(self):
                return self.at <= gpu.host_us

        cuda = SimpleNamespace(Event=Event, get_elapsed_time=lambda start, stop: (stop.at - start.at) / 1e3)
        self.xp = SimpleNamespace(cuda=cuda, arange=np.arange)

    def launch(self, duration_us, host_us=5):
        self.host_us += host_us
        self.free_at_us = max(self.free_at_us, self.host_us) + duration_us
        return self.free_at_us

    hold_stream = launch

    def flush_cache(self, cold):
        self.flushes.append(cold)
        self.launch(30 * cold)

    def synchronize(self):
        self.host_us = max(self.host_us, self.free_at_us)

    def read(self, buffer):
        self.launch(buffer.nbytes / 1e6)

    def copy(self, destination, source):
        self.launch(1.25 * (source.nbytes + destination.nbytes) / 1e6)


@pytest.fixture
def gpu(monkeypatch):
    model = ModelGpu()
    monkeypatch.setattr(time, "perf_counter_ns", lambda: model.host_us * 1e3)
    monkeypatch.setattr(time, "perf_counter", lambda: model.host_us / 1e6)
    return model


def timed(gpu, run, cold=True, **settings):
    subject = Subject(run)
    sample(EventTimer(gpu, cold=cold), [subject], Settings(**settings))
    return subject


@pytest.mark.parametrize("cold", [True, False])
def test_events_keep_device_time_and_host_time_apart(gpu, cold):
    subject = timed(gpu, lambda: gpu.launch(3, host_us=200), cold)
    assert subject.samples_us == pytest.approx([3] * 10)
    assert (subject.host_us, subject.latency_us) == pytest.approx((200, 203))
    assert (subject.waits, subject.stop) == (False, "precision")
    assert set(gpu.flushes) == {cold}


def test_a_sample_in_which_the_host_fell_behind_is_taken_again(gpu):
    calls = itertools.count()
    subject = timed(gpu, lambda: gpu.launch(3, host_us=900 if next(calls) == 20 else 10))
    assert next(calls) > 21
    assert max(subject.samples_us) == pytest.approx(3)


def test_a_call_that_waits_is_timed_without_its_launches_or_the_spin(gpu):
    def run():
        gpu.launch(50, host_us=100)
        gpu.synchronize()

    subject = timed(gpu, run)
    assert subject.waits
    assert subject.median_us == pytest.approx(50 + 5)  # the host records the last event after it wakes
    assert subject.latency_us == pytest.approx(150)


def test_implementations_take_turns_so_that_drift_falls_on_both(gpu):
    def run():
        gpu.launch(100 + gpu.host_us / 1e3)

    first, second = Subject(run), Subject(run)
    sample(EventTimer(gpu, cold=True), [first, second], Settings(precision=1e-6))
    assert max(first.samples_us) > 1.2 * min(first.samples_us)
    assert first.median_us == pytest.approx(second.median_us, rel=0.015)


def test_noisy_calls_stop_at_the_time_cap_or_the_sample_cap(gpu):
    random = np.random.default_rng(0)
    capped = timed(gpu, lambda: gpu.launch(random.uniform(1e3, 9e3)), max_time=0.1)
    assert capped.stop == "time"
    assert 5 <= len(capped.samples_us) < 40
    crawling = timed(gpu, lambda: gpu.launch(random.uniform(3e6, 9e6)))
    assert (crawling.stop, len(crawling.samples_us)) == ("time", 2)
    endless = timed(gpu, lambda: gpu.launch(random.uniform(1, 9)))
    assert (endless.stop, len(endless.samples_us)) == ("samples", MAX_SAMPLES)


@pytest.mark.parametrize("count", [10, 25, 100])
def test_the_interval_holds_the_true_median_about_95_times_in_100(count):
    draws = np.random.default_rng(0).lognormal(size=(1000, count))
    intervals = [Subject(print, samples_us=list(samples)).interval_us for samples in draws]
    assert 0.94 <= np.mean([low <= 1 <= high for low, high in intervals]) < 0.995


def test_ceilings_are_measured_by_size_and_joined_by_lines(gpu):
    ceilings = measure_ceilings(gpu, EventTimer(gpu, cold=True))
    assert ceilings == {"read": [[10**6, 1], [10**7, 10]], "copy": [[10**6, 1.25], [10**7, 12.5]]}
    assert [ceiling_us(ceilings, size) for size in (1, 4e6, 3e7)] == pytest.approx([1, 4, 30])


def test_other_load_on_a_cpu_does_not_lower_its_ceiling(gpu):
    gpu.info, slowdown = SimpleNamespace(kind="cpu"), itertools.cycle([3, 3, 1])
    gpu.read = lambda buffer: gpu.launch(next(slowdown) * buffer.nbytes / 1e6)
    assert measure_ceilings(gpu, EventTimer(gpu, cold=True))["read"] == [[10**6, 1], [10**7, 10]]


def test_cupti_sums_what_lies_between_flushes_on_any_stream():
    flush, spin = "warpfold_bench_flush", "warpfold_bench_spin"
    activities = [(0, 500, spin), (501, 30, flush), (545, 2, "Memset"), (540, 4, "first"), (560, 30, flush)]
    activities += [(600, 7, "second"), (610, 1, flush), (612, 500, spin)]
    assert CuptiTimer.split(activities) == [6, 7]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cupti_reads_the_real_profiler_and_notices_lost_records(monkeypatch):
    """With the profiler's CPU records standing in for the GPU's, and a negation for the flush."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.profiler, "ProfilerActivity", SimpleNamespace(CUDA=torch.profiler.ProfilerActivity.CPU))
    monkeypatch.setattr(torch.autograd, "DeviceType", SimpleNamespace(CUDA=torch.autograd.DeviceType.CPU))
    monkeypatch.setattr(CuptiTimer, "_MARKER", "aten::neg")
    x, device = torch.ones(8), HostDevice()
    device.flush_cache = lambda cold: x.neg()
    busy, idle = Subject(x.exp), Subject(lambda: None)
    CuptiTimer(device, cold=True).measure([(busy, 2), (idle, 3)])
    assert [value > 0 for value in busy.samples_us + idle.samples_us] == [True] * 2 + [False] * 3
    device.flush_cache = lambda cold: None
    with pytest.raises(RuntimeError, match="recorded 0 of 2"):
        CuptiTimer(device, cold=True).measure([(busy, 2)])


def test_one_timer_for_all_and_cupti_with_jax():
    assert choose_timer("auto", "cuda", ["warpfold", "torch"]) == "events"
    assert choose_timer("auto", "cuda", ["warpfold", "jax"]) == "cupti"
    assert choose_timer("auto", "cpu", ["jax"]) == "wall"
    for requested, kind in [("events", "cuda"), ("cupti", "cpu"), ("wall", "cuda")]:
        with pytest.raises(UsageError):
            choose_timer(requested, kind, ["jax"])
