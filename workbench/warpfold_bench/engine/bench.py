"""Checking and timing cases, in this process. The worker wraps it; the pytest fixture uses it as it is."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from warpfold_bench.check.checker import Checker, Outcome
from warpfold_bench.devices import Device
from warpfold_bench.engine.compiling import compile_ahead
from warpfold_bench.engine.protocol import Job
from warpfold_bench.impls.call import Call
from warpfold_bench.impls.plans import plan_for
from warpfold_bench.impls.registry import bind, is_refusal
from warpfold_bench.impls.user import describe
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import VARIANT_PREFIX, variant_of
from warpfold_bench.spec.sweep import Settings
from warpfold_bench.spec.traffic import memory_bytes, needed_bytes, sector_bytes
from warpfold_bench.store.schema import Ceilings, Row, Status, ceiling_us
from warpfold_bench.timing.sampling import sample
from warpfold_bench.timing.subject import Subject
from warpfold_bench.timing.timers import Timer

_CROWDED = 0.25  # a case that needs this share of the memory starts from empty pools


class DeviceLost(Exception):
    """The CUDA context is beyond use; only a new process can go on."""


@dataclass(eq=False)
class _Entry:
    """An implementation that ran, and waits for its time."""

    row: Row
    call: Call
    outcome: Outcome
    subject: Subject


@dataclass
class Bench:
    device: Device
    timer: Timer
    settings: Settings
    ceilings: Ceilings
    functions: Mapping[str, Callable[..., Any]]
    announce: Callable[[str | None], None] = lambda impl: None
    """Told whose code is about to run, or None for the workbench's own, so that a crash or a hang has an owner."""
    _running: str | None = None

    def measure(self, job: Job) -> Iterator[Row]:
        """One row for each implementation, each as soon as it is known."""
        case, device = job.case, self.device
        with device.annotate(case.label), np.errstate(all="ignore"):
            try:
                with self._scope(None):
                    checker = self._checker(case)
            except Exception as error:
                status, reason = self._failure("", error)
                reason = f"while making the inputs or the reference: {reason}" if status == "error" else reason
                yield from (self._row(case, impl, status, reason) for impl in job.impls)
                return
            entries = []
            for impl in job.impls:
                try:
                    entry = self._check(case, impl, checker)
                except Exception as error:
                    yield self._row(case, impl, *self._failure(impl, error))
                    continue
                if entry.call.timed and entry.outcome.safe_to_time:
                    entries.append(entry)
                else:
                    yield entry.row
            checker.restore()
            yield from self._time(entries)

    def compile(self, jobs: Sequence[Job]) -> None:
        if self.device.info.kind == "cuda":
            compile_ahead(jobs, self.device, partial(self.announce, None))

    def variants(self, cases: Sequence[Case]) -> list[list[str]]:
        """For each case, an implementation for each of the planner's candidates, its own choice first."""
        found = []
        for case in cases:
            self.announce(None)
            try:
                found.append([VARIANT_PREFIX + name for name in plan_for(case, self.device.info.kind).variants])
            except Exception:
                found.append(["warpfold-plan"])  # whose row will say why there is no plan
        return found

    def _checker(self, case: Case) -> Checker:
        needed = memory_bytes(case)
        if needed > min(self.device.free_bytes(), _CROWDED * self.device.info.memory_bytes):
            self.device.release_memory()
            if needed > (free := self.device.free_bytes()):
                raise MemoryError(f"the case needs about {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} are free")
        return Checker(case, self.device, self.settings.seed)

    def _check(self, case: Case, impl: str, checker: Checker) -> _Entry:
        with self._scope(impl):
            checker.restore()
            call = bind(impl, case, checker.operands, self.device, self.functions)
            outcome = checker.check(call)
        ratio, fault = outcome.verdict.error_ratio, outcome.verdict.fault
        row = replace(
            self._row(case, impl, "wrong" if fault else "ok", fault),
            kernel_sku=call.plan and str(call.plan.sku),
            variant=call.plan and call.plan.variant,
            planned=call.plan.variant == call.plan.variants[0] if call.plan and variant_of(impl) else None,
            error_ratio=_rounded(ratio) if math.isfinite(ratio) else None,
            repeatable=outcome.repeatable,
            first_call_ms=_rounded(outcome.first_call_ms, 3) if call.timed else None,
        )
        return _Entry(row, call, outcome, Subject(call.run, partial(self._scope, impl)))

    def _time(self, entries: list[_Entry]) -> Iterator[Row]:
        while entries:
            try:
                sample(self.timer, [entry.subject for entry in entries], self.settings)
                clocks = self.device.clocks()
                self._confirm_winner(entries)
                rows = [self._timed_row(entry, clocks) for entry in entries]
            except Exception as error:
                # The others start afresh, so that they are still sampled side by side.
                failed = [entry for entry in entries if self._running in (entry.row.impl, None)]
                status, reason = self._failure("", error)
                for row in (entry.row for entry in failed):
                    yield row if row.status == "wrong" else replace(row, status=status, reason=f"while timed: {reason}")
                entries = [entry for entry in entries if entry not in failed]
                for entry in entries:
                    entry.subject.forget_samples()
            else:
                yield from rows
                return

    def _confirm_winner(self, entries: list[_Entry]) -> None:
        """The fastest of many candidates owes part of its lead to luck, so it is measured anew beside the first."""
        variants = [e.subject for e in entries if variant_of(e.row.impl) and e.row.status == "ok"]
        confirmed = variants[:1]
        while variants and (winner := min(variants, key=lambda subject: subject.median_us)) not in confirmed:
            confirmed.append(winner)
            for subject in confirmed:
                subject.forget_samples()
            sample(self.timer, confirmed, self.settings)

    def _timed_row(self, entry: _Entry, clocks: dict[str, Any]) -> Row:
        subject, plan = entry.subject, entry.call.plan
        with subject.scope():
            peak = entry.call.peak_bytes()
        # A workspace that was made beforehand, or is kept between calls, does not show as an allocation.
        scratch = None if peak is None else max(peak - entry.outcome.result_bytes, plan.workspace_size if plan else 0)
        low, high = subject.interval_us
        ceiling = ceiling_us(self.ceilings, sector_bytes(entry.row.case))
        return replace(
            entry.row,
            ceiling_us=ceiling and _rounded(ceiling),
            time_us=_rounded(subject.median_us),
            time_low_us=_rounded(low),
            time_high_us=_rounded(high),
            host_us=_rounded(subject.host_us, 3),
            latency_us=_rounded(subject.latency_us),
            waits=subject.waits,
            stop=subject.stop,
            scratch_bytes=scratch,
            samples_us=[_rounded(value) for value in subject.samples_us],
            **clocks,
        )

    def _row(self, case: Case, impl: str, status: Status, reason: str | None) -> Row:
        return Row(case, impl, status, self.device.info.sku, reason, bytes=needed_bytes(case))

    @contextlib.contextmanager
    def _scope(self, impl: str | None) -> Iterator[None]:
        self._running = impl
        self.announce(impl)
        with self.device.annotate(impl or "inputs and reference"):
            yield
            self.device.synchronize()  # a kernel's fault surfaces here at the latest
        self._running = None

    def _failure(self, impl: str, error: Exception) -> tuple[Status, str]:
        self._running = None
        try:
            self.device.synchronize()
        except Exception as sticky:
            raise DeviceLost(describe(sticky)) from error
        if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
            self.device.release_memory()
            return "skipped", str(error)[:300] or "out of memory"
        if is_refusal(impl, error):
            return "unsupported", str(error).strip().partition("\n")[0][:300] or "not supported"
        return "error", describe(error)


def _rounded(value: float, digits: int = 5) -> float:
    return float(f"{value:.{digits}g}")
