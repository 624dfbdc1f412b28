"""The estimate of any call that launches kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import warpfold as wf
from warpfold import emulator
from warpfold_bench.errors import Unsupported
from warpfold_bench.estimate.calibration import calibration_of
from warpfold_bench.estimate.model import Hardware, launch_time, unit_times
from warpfold_bench.estimate.work import Work, work_of


@dataclass(frozen=True)
class LaunchEstimate:
    time_us: float
    units: dict[str, float]
    """The microseconds that each unit would take on its own, the longest first."""
    work: Work
    trace: emulator.Trace

    @property
    def name(self) -> str:
        return self.trace.resources.name if self.trace.resources else "a copy by the array library"

    @property
    def limit(self) -> str:
        return next(iter(self.units))


@dataclass(frozen=True)
class Estimate:
    """As the cupti timer would have it: the launches' summed durations, from a cold L2."""

    launches: list[LaunchEstimate]
    ceiling_us: float | None = None
    """Known for a case, whose bytes are."""

    @classmethod
    def of(cls, traces: Sequence[emulator.Trace], gpu: str) -> Self:
        calibration = calibration_of(gpu)
        if not traces:
            raise Unsupported("it launches no kernel of warpfold's and no RawKernel, so there is nothing to estimate")
        spec, constants = wf.ARCHITECTURES[calibration.gpu], calibration.constants
        hardware, launches = Hardware(spec.sm_count, calibration.clock_mhz, calibration.ceilings), []
        for trace, work in zip(traces, work_of(traces, spec), strict=True):
            units = {unit: float(time) for unit, time in unit_times(work, constants, hardware).items()}
            longest_first = dict(sorted(units.items(), key=lambda item: -item[1]))
            launches.append(LaunchEstimate(launch_time(units, constants), longest_first, work, trace))
        return cls(launches)

    @property
    def time_us(self) -> float:
        return sum(launch.time_us for launch in self.launches)

    @property
    def ceiling_fraction(self) -> float | None:
        return self.ceiling_us and self.ceiling_us / self.time_us

    @property
    def limit(self) -> str:
        """The unit whose launches take the most time between them."""
        limits = dict.fromkeys(launch.limit for launch in self.launches)
        return max(limits, key=lambda limit: sum(each.time_us for each in self.launches if each.limit == limit))

    def __repr__(self) -> str:
        return f"<Estimate: {self.time_us:,.1f} µs, limited by {self.limit}>"


def estimate_call(call: Callable[[], Any], gpu: str = "h100") -> Estimate:
    """Of what `call()` launches on NumPy arrays or CPU tensors, which it leaves unchanged."""
    calibration_of(gpu)
    with emulator.tracing() as traces:
        call()
    return Estimate.of(traces, gpu)
