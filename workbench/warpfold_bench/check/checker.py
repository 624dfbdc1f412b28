"""Checking an implementation on a case: its values, and the ways in which a kernel can seem right and not be."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from warpfold_bench.arrays import Array, assign, bits, copy_of, same_bits
from warpfold_bench.check.expected import Expected, Verdict
from warpfold_bench.check.indexing import expect_indexing
from warpfold_bench.check.reductions import expect_reduction
from warpfold_bench.devices import Device
from warpfold_bench.impls.call import BadResult, Call
from warpfold_bench.inputs.operands import Operands, make_operands, view_of
from warpfold_bench.spec.case import Case

_HOLD_US = 1000  # long enough for the host to queue the inputs and the call behind it
# On their usual inputs these give a constant, which a kernel could return without looking.
_CONSTANT_ON_USUAL_INPUT = {"any", "all", "count_nonzero"}


def expect(case: Case, stored: Operands, device: Device) -> list[Expected]:
    """What each of the case's results should be."""
    operands = stored.viewed(case, device.xp)
    with np.errstate(all="ignore"):
        if case.operation.is_indexing:
            return expect_indexing(case, operands)
        return expect_reduction(case, operands.x, device.block_items)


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
        self._case, self._device = case, device
        self._values = make_operands(case, device, seed)
        self._expected = expect(case, self._values, device)
        self.operands = self._values.map(copy_of)
        """The buffers that implementations are bound to."""
        self._decoy_expected = None
        if _CONSTANT_ON_USUAL_INPUT & set(case.operation.folds) and case.values != "sparse":
            self._decoy = make_operands(replace(case, values="sparse"), device, seed)
            self._decoy_expected = expect(case, self._decoy, device)
        else:
            self._decoy = _decoy_of(self._values, device)

    def restore(self) -> None:
        self.operands.fill_from(self._values)

    def check(self, call: Call) -> Outcome:
        started = time.perf_counter()
        try:
            with np.errstate(all="ignore"):
                return self._check(call)
        except BadResult as fault:
            return Outcome(Verdict(math.inf, str(fault)), (time.perf_counter() - started) * 1e3, safe_to_time=False)

    def _check(self, call: Call) -> Outcome:
        on_decoy, first_call_ms = self._attempt(call, self._decoy, queued=False)
        first, _ = self._attempt(call, self._values, queued=True)
        second, _ = self._attempt(call, self._values, queued=False)

        repeatable = _all_same(first, second)
        verdict = self._diagnose(on_decoy, first, None if repeatable else second)
        promised = self._case.deterministic or (call.plan and call.plan.precision.deterministic)
        if promised and not repeatable and not verdict.fault:
            verdict = replace(verdict, fault="it is meant to be deterministic, but two calls gave different bits")
        allocated = 0 if call.reuses_output else sum(result.nbytes for result in first)
        for results in (first, second):  # or the next implementation could find them in its fresh output
            self._poison(results)
        return Outcome(verdict, first_call_ms, repeatable, allocated)

    def _diagnose(self, on_decoy: list[Array], first: list[Array], second: list[Array] | None) -> Verdict:
        verdict = self._judge(first, self._expected)
        again = verdict if second is None else self._judge(second, self._expected)
        if verdict.fault and not again.fault:
            return verdict.because("right only with the device idle before and after: a side stream, or a race")
        if verdict.fault and self._case.operation.family != "write" and _all_same(first, on_decoy):
            return verdict.because("the same answer for other values in the same buffers: cached, or constant")
        verdict = max(verdict, again, key=lambda each: each.error_ratio)
        if self._decoy_expected and not verdict.fault:
            on_sparse = self._judge(on_decoy, self._decoy_expected)
            return on_sparse.because("with --values sparse") if on_sparse.fault else verdict
        return verdict

    def _attempt(self, call: Call, values: Operands, *, queued: bool) -> tuple[list[Array], float]:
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
        results = call.results(returned)
        copies = [copy_of(result) for result in results]
        device.synchronize()
        self._require_inputs_unchanged(values)
        if len(results) != len(self._expected):
            raise BadResult(f"{len(results)} result(s) came back, not {len(self._expected)}")
        self._poison(results)
        return copies, milliseconds

    def _poison(self, results: Sequence[Array]) -> None:
        """Spoils results before they are freed. Whichever allocator made them hands the same memory out next."""
        for result, expected in zip(results, self._expected, strict=True):
            fits = result.shape == expected.shape and result.dtype.name == expected.dtype
            if fits and self._case.operation.family != "write" and getattr(result.flags, "writeable", True):
                assign(result, expected.poison.reshape(expected.shape))

    def _require_inputs_unchanged(self, values: Operands) -> None:
        xp, writes = self._device.xp, self._case.operation.family == "write"
        if writes:  # of a destination, only the gaps between the items of its view must stay as they were
            view_of(bits(self.operands.x), self._case, xp)[...] = view_of(bits(values.x), self._case, xp)
        if not same_bits(self.operands.x, values.x):
            raise BadResult("it wrote outside its destination" if writes else "it changed its input")
        if not _all_same([*self.operands][1:], [*values][1:]):
            raise BadResult("it changed its index or source")

    def _judge(self, results: Sequence[Array], expected: Sequence[Expected]) -> Verdict:
        verdicts = [each.judge(result) for each, result in zip(expected, results, strict=True)]
        at, worst = max(enumerate(verdicts), key=lambda item: item[1].error_ratio)
        return worst.because(self._case.operation.folds[at]) if worst.fault and len(verdicts) > 1 else worst


def _decoy_of(values: Operands, device: Device) -> Operands:
    """Other values that cost next to nothing: zeros, and the indices backwards, which keeps them valid."""

    def zeros(array: Array) -> Array:
        return None if array is None else device.xp.zeros_like(bits(array)).view(array.dtype)

    backwards = tuple(index.reshape(-1)[::-1].reshape(index.shape) for index in values.indices)
    return Operands(zeros(values.x), backwards, zeros(values.src))


def _all_same(left: Sequence[Array], right: Sequence[Array]) -> bool:
    return all(map(same_bits, left, right))
