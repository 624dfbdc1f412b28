"""The estimate of an implementation on one of the workbench's cases."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from warpfold import emulator
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices.host import EstimatedDevice
from warpfold_bench.estimate.calibration import calibration_of
from warpfold_bench.estimate.calls import Estimate
from warpfold_bench.impls.registry import bind, resolve_impls
from warpfold_bench.spec.case import Case
from warpfold_bench.store.schema import ceiling_us
from warpfold_bench.workloads.lookup import op_of
from warpfold_bench.workloads.op import Sizes


class Traced(NamedTuple):
    traces: list[emulator.Trace]
    sizes: Sizes
    plan: Any
    ceiling: str

    def estimate(self, gpu: str) -> Estimate:
        least = ceiling_us(calibration_of(gpu).ceilings, self.sizes.sectors, self.ceiling)
        return replace(Estimate.of(self.traces, gpu), ceiling_us=least)


def trace_case(case: Case, impl: str = "warpfold", seed: int = 0, functions: Mapping[str, Any] | None = None) -> Traced:
    op, device = op_of(case), EstimatedDevice()
    resolve_impls([impl], device.info.kind)
    operands = op.make(case, device, seed)
    with emulator.tracing() as traces:
        call = bind(impl, case, operands, device, functions)
        traces.clear()  # what a call builds on is no part of it, though its kernels see the values
        returned = call.run()
    if case.workload:
        outputs = [Expected(each.shape, each.dtype.name, each) for each in call.outputs(returned)]
        return Traced(traces, op.sizes_on(case, operands, outputs, device), call.plan, op.ceiling)
    return Traced(traces, op.sizes(case), call.plan, op.ceiling)


def estimate_case(case: Case, impl: str = "warpfold", gpu: str = "h100", seed: int = 0) -> Estimate:
    """`impl` is as a sweep takes it: `warpfold`, `warpfold@VARIANT` or `FILE.py:FUNCTION`."""
    calibration_of(gpu)
    return trace_case(case, impl, seed).estimate(gpu)
