"""Checking an implementation on a case: its values, and the ways in which a kernel can seem right and not be."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from warpfold_bench.arrays import Array, assign, bits, copy_of, same_bits
from warpfold_bench.check.expected import Expected, Verdict
from warpfold_bench.devices import Device
from warpfold_bench.impls.runnable import BadResult, Runnable
from warpfold_bench.inputs.operands import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.workloads.lookup import op_of

_HOLD_US = 1000  # long enough for the host to queue the inputs and the call behind it


def expect(case: Case, stored: Operands, device: Device) -> list[Expected]:
    """What each of the case's outputs should be."""
    with np.errstate(all="ignore"):
        return op_of(case).expect(case, stored, device)


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    first_call_ms: float
    repeatable: bool | None = None
    result_bytes: int = 0
    safe_to_time: bool = True
    """False where more calls could spoil the inputs that all implementations share."""


class Checker:
    """Calls an implementation three times on the same buffers: once on a decoy, and twice on the case's values."""

    def __init__(self, case: Case, device: Device, seed: int = 0) -> None:
        self._case, self._device, op = case, device, op_of(case)
        self._values = op.make(case, device, seed)
        self._expected = expect(case, self._values, device)
        self.sizes, self.flops = op.sizes_on(case, self._values, self._expected, device), op.flops(case)
        self.operands = self._values.map(copy_of)
        """The buffers that implementations are bound to."""
        self._decoy, self._decoy_expected, self._decoy_draw = op.decoy(case, self._values), None, op.second_values
        if op.second_values and op.second_values != case.values:
            second = replace(case, values=op.second_values)
            if (decoy := op.make(second, device, seed)).fits(self._values):
                self._decoy, self._decoy_expected = decoy, expect(second, decoy, device)

    def restore(self) -> None:
        self.operands.fill_from(self._values)

    def check(self, call: Runnable, *, of_peer: bool = False) -> Outcome:
        started = time.perf_counter()
        try:
            with np.errstate(all="ignore"):
                return self._check(call, of_peer)
        except BadResult as fault:
            return Outcome(Verdict(math.inf, str(fault)), (time.perf_counter() - started) * 1e3, safe_to_time=False)

    def _check(self, call: Runnable, of_peer: bool) -> Outcome:
        on_decoy, first_call_ms = self._attempt(call, self._decoy, queued=False)
        first, _ = self._attempt(call, self._values, queued=True)
        second, _ = self._attempt(call, self._values, queued=False)

        repeatable = _all_same(first, second)
        verdict = self._diagnose(on_decoy, first, None if repeatable else second, of_peer)
        promised = self._case.deterministic or (call.plan and call.plan.precision.deterministic)
        if promised and not repeatable and not verdict.fault:
            verdict = replace(verdict, fault="it is meant to be deterministic, but two calls gave different bits")
        allocated = 0 if call.reuses_output else sum(result.nbytes for result in first[len(self.operands.written) :])
        for results in (first, second):  # or the next implementation could find them in its fresh output
            self._poison(results)
        return Outcome(verdict, first_call_ms, repeatable, allocated)

    def _diagnose(
        self, on_decoy: list[Array], first: list[Array], second: list[Array] | None, of_peer: bool
    ) -> Verdict:
        verdict = _judge(first, self._expected, of_peer)
        again = verdict if second is None else _judge(second, self._expected, of_peer)
        if verdict.fault and not again.fault:
            return verdict.because("right only with the device idle before and after: a side stream, or a race")
        if verdict.fault and not self.operands.written and _all_same(first, on_decoy):
            return verdict.because("the same answer for other values in the same buffers: cached, or constant")
        verdict = max(verdict, again, key=_severity)
        if self._decoy_expected and not verdict.fault:
            on_second = _judge(on_decoy, self._decoy_expected, of_peer)
            return on_second.because(f"with --values {self._decoy_draw}") if on_second.fault else verdict
        return verdict

    def _attempt(self, call: Runnable, values: Operands, *, queued: bool) -> tuple[list[Array], float]:
        """Copies of one call's results, and its milliseconds.

        When `queued`, the values arrive behind a delay on the current stream, and the results are copied on it at once.
        Work on another stream then reads the old values, or finishes too late.
        """
        device = self._device
        if queued:
            device.hold_stream(_HOLD_US)
        self.operands.fill_from(values)
        call.reload()
        if not queued:
            device.synchronize()
        started = time.perf_counter()
        returned = call.run()
        if not queued:
            device.synchronize()
        milliseconds = (time.perf_counter() - started) * 1e3
        results = call.outputs(returned)
        copies = [copy_of(result) for result in results]
        device.synchronize()
        self._require_inputs_unchanged(values)
        if len(results) != len(self._expected):
            raise BadResult(f"{len(results)} result(s) came back, not {len(self._expected)}")
        self._poison(results)
        return copies, milliseconds

    def _poison(self, results: Sequence[Array]) -> None:
        """Spoils results before they are freed. Whichever allocator made them hands the same memory out next."""
        for result, expected in [*zip(results, self._expected, strict=True)][len(self.operands.written) :]:
            expected = expected.of_dtype(result.dtype.name)
            fits = result.shape == expected.shape and result.dtype.name == expected.dtype
            if fits and getattr(result.flags, "writeable", True):
                assign(result, expected.poison.reshape(expected.shape))

    def _require_inputs_unchanged(self, values: Operands) -> None:
        xp = self._device.xp
        for name, layout in self.operands.layouts.items():
            now, before = self.operands.stored[name], values.stored[name]
            if layout.written:  # only the gaps between the items of its view must stay as they were
                layout.store(now, layout.view_of(bits(before), xp), xp)
            if not same_bits(now, before):
                raise BadResult(
                    "it wrote outside its destination" if layout.written else f"it changed its input {name}"
                )


def _judge(results: Sequence[Array], expected: Sequence[Expected], of_peer: bool) -> Verdict:
    verdicts = [each.judge(result, of_peer=of_peer) for each, result in zip(expected, results, strict=True)]
    at, worst = max(enumerate(verdicts), key=lambda item: _severity(item[1]))
    return worst.because(expected[at].name or f"output {at}") if worst.fault and len(verdicts) > 1 else worst


def _severity(verdict: Verdict) -> tuple[bool, float]:
    return verdict.fault is not None, verdict.error_ratio


def _all_same(left: Sequence[Array], right: Sequence[Array]) -> bool:
    return all(map(same_bits, left, right))
