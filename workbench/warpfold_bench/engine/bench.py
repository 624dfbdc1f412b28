"""Checking and timing cases, in this process. The worker wraps it; the pytest fixture uses it as it is."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from warpfold_bench.check.checker import Checker, Outcome
from warpfold_bench.devices.device import Device, require_room
from warpfold_bench.engine.compiling import compile_ahead
from warpfold_bench.engine.protocol import Job
from warpfold_bench.errors import WorkloadError, is_out_of_memory
from warpfold_bench.impls.plans import plan_for
from warpfold_bench.impls.registry import bind, form_names, is_refusal
from warpfold_bench.impls.runnable import Runnable
from warpfold_bench.impls.user import describe
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import VARIANT_PREFIX, role_of, split_params, variant_of
from warpfold_bench.spec.sweep import Settings
from warpfold_bench.spec.traffic import memory_bytes, needed_bytes
from warpfold_bench.store.schema import Ceilings, Row, Status, ceiling_us
from warpfold_bench.timing.sampling import sample
from warpfold_bench.timing.subject import Subject
from warpfold_bench.timing.timers import Timer
from warpfold_bench.workloads.lookup import op_of


class DeviceLost(Exception):
    """The CUDA context is beyond use; only a new process can go on."""


@dataclass(eq=False)
class _Entry:
    """An implementation, or one form of a peer, that ran and waits for its time."""

    row: Row
    call: Runnable
    outcome: Outcome
    subject: Subject


@dataclass
class Bench:
    device: Device
    timer: Timer
    settings: Settings
    ceilings: Ceilings
    functions: Mapping[str, Any]
    announce: Callable[[str | None], None] = lambda impl: None
    """Told whose code is about to run, or None for the workbench's own, so that a crash or a hang has an owner."""
    await_turn: Callable[[], None] = lambda: None
    """Returns once no other worker is using the device."""
    _running: str | None = None

    def measure(self, job: Job) -> Iterator[Row]:
        """One row for each implementation, each as soon as it is known."""
        case, device = job.case, self.device
        with device.annotate(case.label), np.errstate(all="ignore"):
            try:
                with self._scope(None):
                    if not case.workload:  # whose `make` sees to this, without a trial of the user's code
                        require_room(device, memory_bytes(case))
                    checker = Checker(case, device, self.settings.seed)
            except Exception as error:
                status, reason = self._failure("", error)
                if status == "error" and not isinstance(error, WorkloadError):
                    reason = f"while making the inputs or the reference: {reason}"
                size = None if case.is_users else needed_bytes(case)
                yield from (Row(case, impl, status, device.info.sku, reason, bytes=size) for impl in job.impls)
                return
            entries = []
            for impl in job.impls:
                row = Row(case, impl, "ok", device.info.sku, bytes=checker.sizes.needed, flops=checker.flops)
                checked = self._check_forms(row, job, checker)
                if isinstance(checked, Row):
                    yield checked
                else:
                    entries += checked
            checker.restore()
            device.synchronize()
            self.await_turn()
            yield from self._time(entries, ceiling_us(self.ceilings, checker.sizes.sectors, op_of(case).ceiling))

    def compile(self, jobs: Sequence[Job]) -> None:
        if self.device.info.kind == "cuda":
            compile_ahead(jobs, self.device, partial(self.announce, None))

    def variants(self, cases: Sequence[Case]) -> list[list[str]]:
        """For each case, an implementation for each of the planner's candidates, its own choice first."""
        found, where = [], self.settings.estimate or self.device.info.kind
        for case in cases:
            self.announce(None)
            try:
                found.append([VARIANT_PREFIX + name for name in plan_for(case, where).variants])
            except Exception:
                found.append(["warpfold-plan"])  # whose row will say why there is no plan
        return found

    def _check_forms(self, row: Row, job: Job, checker: Checker) -> list[_Entry] | Row:
        """What there is to time of an implementation: its right forms, or failing those its wrong ones; or its row."""
        try:
            with self._scope(row.impl):
                forms = form_names(row.impl, row.case, self.device)
        except Exception as error:
            return self._failed(row, error)
        entries, untimed = [], []
        for form in forms:
            try:
                entry = self._check(replace(row, variant=form if len(forms) > 1 else None), form, job, checker)
            except Exception as error:
                untimed.append(self._failed(row, error))
                continue
            if entry.call.timed and entry.outcome.safe_to_time:
                entries.append(entry)
            else:
                untimed.append(entry.row)
        return [entry for entry in entries if entry.row.status == "ok"] or entries or untimed[0]

    def _check(self, row: Row, form: str, job: Job, checker: Checker) -> _Entry:
        impl = row.impl
        with self._scope(impl):
            checker.restore()
            call = bind(impl, row.case, checker.operands, self.device, self.functions, form)
            outcome = checker.check(call, of_peer=role_of(impl) == "peer")
        verdict = outcome.verdict
        row = replace(
            with_kernel(row, call.plan, job),
            status="wrong" if verdict.fault else "ok",
            reason=verdict.fault or verdict.excuse,
            error_ratio=rounded(verdict.error_ratio) if math.isfinite(verdict.error_ratio) else None,
            repeatable=outcome.repeatable,
            first_call_ms=rounded(outcome.first_call_ms, 3) if call.timed else None,
        )
        return _Entry(row, call, outcome, Subject(call.run, partial(self._scope, impl)))

    def _time(self, entries: list[_Entry], ceiling: float | None) -> Iterator[Row]:
        while entries:
            try:
                sample(self.timer, [entry.subject for entry in entries], self.settings)
                clocks = self.device.clocks()
                self._confirm_winners(entries)
                rows = [self._timed_row(entry, ceiling, clocks) for entry in _fastest_forms(entries)]
            except Exception as error:
                # The others start afresh, so that they are still sampled side by side.
                failed = [entry for entry in entries if self._running in (entry.row.impl, None)]
                status, reason = self._failure("", error)
                for row in {entry.row.impl: entry.row for entry in failed}.values():
                    yield row if row.status == "wrong" else replace(row, status=status, reason=f"while timed: {reason}")
                entries = [entry for entry in entries if entry not in failed]
                for entry in entries:
                    entry.subject.forget_samples()
            else:
                yield from rows
                return

    def _confirm_winners(self, entries: list[_Entry]) -> None:
        """The fastest of many candidates owes part of its lead to luck, so it is measured anew beside the first."""
        by_kernel: dict[str, list[Subject]] = {}
        for entry in entries:
            if entry.row.status == "ok" and (variant_of(entry.row.impl) or entry.row.planned is not None):
                by_kernel.setdefault(entry.row.impl.rpartition("@")[0], []).append(entry.subject)
        for candidates in by_kernel.values():
            confirmed = candidates[:1]
            while (winner := min(candidates, key=lambda subject: subject.median_us)) not in confirmed:
                confirmed.append(winner)
                for subject in confirmed:
                    subject.forget_samples()
                sample(self.timer, confirmed, self.settings)

    def _timed_row(self, entry: _Entry, ceiling: float | None, clocks: dict[str, Any]) -> Row:
        subject, plan = entry.subject, entry.call.plan
        with subject.scope():
            peak = entry.call.peak_bytes()
        # A workspace that was made beforehand, or is kept between calls, does not show as an allocation.
        scratch = None if peak is None else max(peak - entry.outcome.result_bytes, plan.workspace_size if plan else 0)
        low, high = subject.interval_us
        return replace(
            entry.row,
            ceiling_us=ceiling and rounded(ceiling),
            time_us=rounded(subject.median_us),
            time_low_us=rounded(low),
            time_high_us=rounded(high),
            host_us=rounded(subject.host_us, 3),
            latency_us=rounded(subject.latency_us),
            waits=subject.waits,
            stop=subject.stop,
            scratch_bytes=scratch,
            samples_us=[rounded(value) for value in subject.samples_us],
            **clocks,
        )

    def _failed(self, row: Row, error: Exception) -> Row:
        status, reason = self._failure(row.impl, error)
        return replace(row, status=status, reason=reason)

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
        if is_out_of_memory(error):
            self.device.release_memory()
            return "skipped", str(error)[:300] or "out of memory"
        if is_refusal(impl, error):
            return "unsupported", str(error).strip().partition("\n")[0][:300] or "not supported"
        return "error", str(error) if isinstance(error, WorkloadError) else describe(error)


def with_kernel(row: Row, plan: Any, job: Job) -> Row:
    """Says which kernel the row is of and, when tuning, whether the others are set against it."""
    kernel, params = split_params(row.impl)
    planned = plan.variant == plan.variants[0] if plan and variant_of(row.impl) else None
    if params and kernel in (split_params(baseline)[0] for baseline in job.baselines):
        planned = row.impl in job.baselines
    variant = plan.variant if plan else params or row.variant
    return replace(row, kernel_sku=plan and str(plan.sku), variant=variant, planned=planned)


def _fastest_forms(entries: list[_Entry]) -> list[_Entry]:
    fastest = {entry.row.impl: entry for entry in entries}
    for entry in entries:
        fastest[entry.row.impl] = min(fastest[entry.row.impl], entry, key=lambda each: each.subject.median_us)
    return list(fastest.values())


def rounded(value: float, digits: int = 5) -> float:
    return float(f"{value:.{digits}g}")
