"""Three ways to time one call, each from a flushed or a warm cache."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from warpfold_bench.devices import Device
from warpfold_bench.errors import UsageError
from warpfold_bench.timing.subject import Subject

Round = Sequence[tuple[Subject, int]]
"""Subjects in turn, each with the number of samples to take."""

_HOST_SAMPLES = 15
_HOST_BUDGET_S = 0.002
_QUEUEING_US = 40.0  # what a sample's own launches and event records take on the host
_MAX_HOLD_US = 50_000.0


class Timer(Protocol):
    def calibrate(self, subject: Subject) -> None:
        """Finds the subject's host time, its latency and whether it waits. It has been called before."""

    def measure(self, turns: Round) -> None:
        """Adds to each subject's samples."""


def choose_timer(requested: str, kind: str, impls: Sequence[str]) -> str:
    if kind != "cuda":
        if requested not in ("auto", "wall"):
            raise UsageError(f"the timer {requested} needs a GPU, and this device is {kind}")
        return "wall" if kind == "cpu" else "none"
    if requested == "wall":
        raise UsageError("on a GPU the timer is events or cupti; every row has the wall time too, as latency_us")
    if "jax" in impls and requested == "events":
        raise UsageError("events cannot see JAX's stream; use --timer cupti")
    return "cupti" if requested == "cupti" or "jax" in impls else "events"


def make_timer(name: str, device: Device, cache: str) -> Timer:
    timers: dict[str, Callable[..., Timer]] = {"events": EventTimer, "cupti": CuptiTimer}
    return timers.get(name, WallTimer)(device, cold=cache == "cold")


def host_samples(subject: Subject, device: Device, at_least: int = 1) -> tuple[list[float], list[float]]:
    """Microseconds until calls return, and until their work is done, each call from an idle device."""
    returned: list[float] = []
    completed: list[float] = []
    deadline = time.perf_counter() + _HOST_BUDGET_S
    device.synchronize()
    while len(returned) < at_least or (len(returned) < _HOST_SAMPLES and time.perf_counter() < deadline):
        start = time.perf_counter_ns()
        result = subject.run()
        returned.append((time.perf_counter_ns() - start) / 1e3)
        device.synchronize()
        completed.append((time.perf_counter_ns() - start) / 1e3)
        del result
    return returned, completed


class WallTimer:
    """For the CPU, where a call's work is done when it returns."""

    def __init__(self, device: Device, *, cold: bool) -> None:
        self._device, self._cold = device, cold

    def calibrate(self, subject: Subject) -> None:
        subject.host_us, subject.latency_us = map(statistics.median, host_samples(subject, self._device))

    def measure(self, turns: Round) -> None:
        for subject, count in turns:
            with subject.turn():
                for _ in range(count):
                    self._device.flush_cache(self._cold)
                    start = time.perf_counter_ns()
                    subject.run()
                    subject.samples_us.append((time.perf_counter_ns() - start) / 1e3)


class _GpuTimer:
    def __init__(self, device: Device, *, cold: bool) -> None:
        self._device, self._cold = device, cold

    def calibrate(self, subject: Subject) -> None:
        device = self._device
        subject.host_us, subject.latency_us = map(statistics.median, host_samples(subject, device, at_least=3))
        subject.waits = self._outlasts_hold(subject) and self._outlasts_hold(subject)  # once could be a hiccup

    def _outlasts_hold(self, subject: Subject) -> bool:
        """Whether the call comes back only after a delay on the stream that is far longer than its own host time."""
        gate = self._device.xp.cuda.Event()
        self._device.hold_stream(min(_MAX_HOLD_US, 300 + 3 * subject.host_us))
        gate.record()
        subject.run()
        passed = bool(gate.done)
        self._device.synchronize()
        return passed


class EventTimer(_GpuTimer):
    """CUDA events round each call.

    On an idle stream, events would time Python. So each sample is queued behind a spin kernel that outlasts the
    queueing, and one that the GPU reached too early is taken again behind a longer spin. A call that waits for the
    stream always lets the GPU catch up; its time includes the gap in which the host wakes and goes on.
    """

    def measure(self, turns: Round) -> None:
        for subject, count in turns:
            with subject.turn():
                subject.samples_us += self._samples(subject, count)

    def _samples(self, subject: Subject, count: int) -> list[float]:
        device, cuda = self._device, self._device.xp.cuda
        hold_us = _QUEUEING_US + 1.5 * subject.host_us
        pairs: list[tuple[Any, Any]] = []
        while len(pairs) < count:
            start, stop = cuda.Event(), cuda.Event()
            device.hold_stream(min(hold_us, _MAX_HOLD_US))
            device.flush_cache(self._cold)
            start.record()
            subject.run()
            stop.record()
            if start.done and not subject.waits and hold_us < _MAX_HOLD_US:
                hold_us *= 2
            else:
                pairs.append((start, stop))
        device.synchronize()
        return [1e3 * cuda.get_elapsed_time(start, stop) for start, stop in pairs]


class CuptiTimer(_GpuTimer):
    """The summed durations of a call's kernels, copies and fills, on every stream, as `torch.profiler` records them."""

    _MARKER = "warpfold_bench_flush"
    _ATTEMPTS = 3
    _MARGIN_US = 500

    def measure(self, turns: Round) -> None:
        wanted = [subject for subject, count in turns for _ in range(count)]
        for _ in range(self._ATTEMPTS):
            samples = self.split(self._record(turns))
            if len(samples) == len(wanted):
                for subject, sample in zip(wanted, samples, strict=True):
                    subject.samples_us.append(sample)
                return
        raise RuntimeError(f"CUPTI recorded {len(samples)} of {len(wanted)} calls; is another profiler attached?")

    @classmethod
    def split(cls, activities: list[tuple[float, float, str]]) -> list[float]:
        """From (start, duration, name), the total duration between each flush and the next."""
        totals: list[float] = []
        for _, duration, name in sorted(activities):
            if cls._MARKER in name:
                totals.append(0.0)
            elif totals:
                totals[-1] += duration
        return totals[:-1]

    def _record(self, turns: Round) -> list[tuple[float, float, str]]:
        import torch

        device = self._device
        # There is only one cycle, but without `acc_events` PyTorch warns of losing the earlier ones.
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
            # The profiler drops what falls outside its window by the GPU's clock, so keep away from both ends.
            device.hold_stream(self._MARGIN_US)
            for subject, count in turns:
                with subject.turn():
                    for _ in range(count):
                        device.flush_cache(self._cold)
                        device.synchronize()  # the call may use another stream
                        subject.run()
                        device.synchronize()
            device.flush_cache(False)
            device.hold_stream(self._MARGIN_US)
            device.synchronize()
        return [
            (event.time_range.start, event.time_range.elapsed_us(), event.name)
            for event in profile.events()
            if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation
        ]
