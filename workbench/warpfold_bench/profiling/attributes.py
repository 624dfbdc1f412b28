"""What can be told of a case without hardware counters: from its plan, its compiled kernels and its timing."""

from dataclasses import dataclass
from typing import Any

from warpfold import ARCHITECTURES, CompileError, DeviceSpec, KernelResources, device_spec, resident_blocks
from warpfold_bench.devices.detect import has_nvidia_gpu
from warpfold_bench.errors import UsageError
from warpfold_bench.impls.plans import plan_for
from warpfold_bench.profiling.diagnosis import DRAM_SATURATED_PERCENT, FEW_WAVES, LOW_OCCUPANCY_PERCENT, SHORT_KERNEL_US
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.spellings import parse_name
from warpfold_bench.store import Row

STAND_IN_GPU = "h100"


@dataclass(frozen=True)
class Kernel:
    resources: KernelResources
    gpu: DeviceSpec

    @property
    def resident_blocks(self) -> int:
        """About how many blocks fit on one SM at once."""
        return resident_blocks(self.gpu, self.resources.threads, self.resources.registers, self.resources.shared_bytes)

    @property
    def occupancy_limit(self) -> float:
        return self.resident_blocks * self.resources.threads / self.gpu.threads_per_sm

    @property
    def waves(self) -> float:
        return self.resources.blocks / (self.resident_blocks * self.gpu.sm_count)


@dataclass(frozen=True)
class Planned:
    plan: Any
    gpu: DeviceSpec | None
    """None for the NumPy path and the emulator."""
    note: str

    def kernels(self) -> list[Kernel]:
        """Raises ImportError without NVRTC."""
        try:
            return [Kernel(resources, self.gpu) for resources in self.plan.compile()] if self.gpu else []
        except CompileError as error:
            raise UsageError(f"the kernel does not compile:\n{error}") from None


def plan_case(case: Case, device: str | None, variant: str | None = None) -> Planned:
    """`device` as a user writes it. Left out, it is this machine's GPU, or a stand-in where there is none."""
    note = ""
    if device is None and not has_nvidia_gpu():
        device, note = STAND_IN_GPU, "no GPU here; --device names another"
    name = parse_name("device", device or "cuda", ["cuda", "cpu", "emulator", *ARCHITECTURES], {"gpu": "cuda"})
    try:
        gpu = device_spec() if name == "cuda" else ARCHITECTURES.get(name)
    except (ImportError, RuntimeError) as error:
        raise UsageError(f"cannot use a GPU ({error}); see `warpfold doctor`, or name one: --device h100") from None
    try:
        return Planned(plan_for(case, name, variant), gpu, note)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{case.label}: {error}") from None


def read_timing(row: Row, kernels: list[Kernel]) -> str:
    """A sentence on what limits a call on a GPU, as far as its time and its kernels' attributes show."""
    share = row.ceiling_fraction
    if share is None or row.time_us is None:
        return "It was not timed."
    if row.time_us < SHORT_KERNEL_US:
        return f"Limited by launch latency: it runs for only {row.time_us:.1f} µs."
    if 100 * share >= DRAM_SATURATED_PERCENT:
        return f"Limited by memory bandwidth: it runs at {share:.0%} of the ceiling."
    suspects = []
    for kernel in sorted(kernels, key=lambda kernel: kernel.resources.blocks)[-1:]:
        if kernel.waves < FEW_WAVES:
            suspects.append(f"too few blocks, {kernel.waves:.2f} of a wave")
        if 100 * kernel.occupancy_limit < LOW_OCCUPANCY_PERCENT:
            suspects.append(f"registers or shared memory hold occupancy to {kernel.occupancy_limit:.0%}")
        if kernel.resources.spill_bytes:
            suspects.append(f"each thread spills {kernel.resources.spill_bytes} bytes")
    if row.scratch_bytes and row.bytes and row.scratch_bytes > row.bytes / 4:
        suspects.append(f"it takes scratch memory of {row.scratch_bytes / row.bytes:.1f}× its bytes, a sign of copies")
    if row.waits:
        suspects.append("it waits for the stream")
    why = f"Suspects: {'; '.join(suspects)}." if suspects else "Only the counters can say why."
    return f"It reaches {share:.0%} of the ceiling, so bandwidth is not its limit. {why}"
