"""Feeding the workbench's samples to pytest-benchmark, through a clock that moves only by them."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from warpfold_bench.devices import open_device
from warpfold_bench.engine.bench import Bench
from warpfold_bench.engine.protocol import Job
from warpfold_bench.errors import UsageError
from warpfold_bench.impls.registry import resolve_impls
from warpfold_bench.spec.sweep import make_sweep
from warpfold_bench.store import Row
from warpfold_bench.timing.sampling import sample
from warpfold_bench.timing.subject import Subject
from warpfold_bench.timing.timers import choose_timer, host_samples, make_timer
from warpfold_bench.workloads.lookup import op_of

_HOST_SAMPLES = 200


class VirtualClock:
    seconds = 0.0

    def now(self) -> float:
        return self.seconds


def open_bench(**keys: str | None) -> Bench:
    settings = make_sweep(op="sum", **keys).settings
    device = open_device(settings.device)
    if device.info.kind == "emulator":
        pytest.skip("the emulator is never timed")
    settings = replace(settings, timer=choose_timer(settings.timer, device.info.kind, []))
    return Bench(device, make_timer(settings.timer, device, settings.cache), settings, ceilings={}, functions={})


class KernelBenchmark:
    """Like pytest-benchmark's own fixture, it measures one thing a test."""

    def __init__(self, benchmark: Any, clock: VirtualClock, bench: Bench) -> None:
        self.benchmark, self._clock, self._bench = benchmark, clock, bench
        self.device = bench.device.info
        self.xp = bench.device.xp
        """CuPy or NumPy, for making inputs."""
        self.extra_info: dict[str, Any] = benchmark.extra_info
        self.extra_info.update(device_sku=self.device.sku, timer=bench.settings.timer, cache=bench.settings.cache)

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Records the device time of a call, unchecked, and gives its result."""
        subject = Subject(partial(function, *args, **kwargs))
        result = subject.run()
        self._name_kernel(function, args, kwargs)
        if self.benchmark.enabled:
            sample(self._bench.timer, [subject], self._bench.settings)
            self.record(subject.samples_us)
        return result

    def host(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Records how long a call takes to return, and gives its result."""
        subject = Subject(partial(function, *args, **kwargs))
        result = subject.run()
        self._name_kernel(function, args, kwargs)
        self.extra_info.update(timer="host", cache="warm")
        self.record(host_samples(subject, self._bench.device, at_least=_HOST_SAMPLES)[0])
        return result

    def case(self, impl: str | Callable[..., Any] = "warpfold", **keys: Any) -> Row:
        """Checks and times one case, named by a sweep's keys. Fails if it is wrong, skips if it is unsupported."""
        sweep = make_sweep(impl=impl, **keys)
        try:
            impls = resolve_impls(sweep.impls, self.device.kind)
        except UsageError as absent:
            pytest.skip(str(absent))
        impls = [name for name in impls if name in sweep.impls or op_of(sweep.cases[0]).offers(name)]
        if len(sweep.cases) * len(impls) != 1:
            raise UsageError("a benchmark is one case by one implementation; use pytest.mark.parametrize for more")
        if impls == ["jax"] and self.extra_info["timer"] == "events":
            pytest.skip("events cannot see JAX's stream; pass --warpfold-timer cupti")
        settings = replace(self._bench.settings, seed=sweep.settings.seed)
        bench = replace(self._bench, functions=sweep.functions, settings=settings)
        (row,) = bench.measure(Job(sweep.cases[0], tuple(impls)))
        if row.status in ("unsupported", "skipped"):
            pytest.skip(f"{row.impl}: {row.reason}")
        if row.fails_run or not row.samples_us:
            pytest.fail(f"{row.impl} on {row.case.label}: {row.status}: {row.reason}", pytrace=False)
        self.extra_info.update(case=row.case.label, status=row.status, kernel_sku=row.kernel_sku, gbps=row.gbps)
        if row.flops:
            self.extra_info["gflops"] = row.gflops
        self.record(row.samples_us)
        return row

    def record(self, samples_us: Sequence[float]) -> None:
        """Records times that were measured some other way."""
        remaining = iter(samples_us)

        def advance() -> None:
            self._clock.seconds += next(remaining, 0.0) / 1e6

        self.benchmark.pedantic(advance, rounds=len(samples_us))

    def _name_kernel(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (getattr(function, "__module__", None) or "").partition(".")[0] != "warpfold":
            return
        import warpfold as wf

        with contextlib.suppress(TypeError, AttributeError):  # not every function of the library has a plan
            plan = getattr(function, "__self__", None) or wf.plan_of(function, *args, **kwargs)
            self.extra_info["kernel_sku"] = str(plan.sku)
