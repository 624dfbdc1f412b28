"""What all plans share: naming, explaining and compiling the kernels that were chosen."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from warpfold.backends.base import Target, View
from warpfold.backends.locate import check_device, target_of
from warpfold.program import KernelResources, Launch, Program
from warpfold.sku import KernelSku, Precision
from warpfold.variant import DoesNotFit, Variant


class Choice(NamedTuple):
    """A planner's answer."""

    variant: Variant
    program: Program
    reasons: tuple[str, ...]
    deterministic: bool = True


ON_THE_CPU = Choice(Variant("numpy"), Program(), ("NumPy works through the arrays in cache-sized blocks",))
NOTHING_TO_DO = Choice(Variant("none"), Program(), ("there is nothing to write",))


class Plan(ABC):
    """A call with its arguments checked, and its kernels chosen for one device."""

    def __init__(self, device: str | None, pinned: Variant | None) -> None:
        check_device(device)
        self.device, self._pinned = device, pinned
        if pinned:
            self._choice  # noqa: B018  (a variant that does not fit is refused now)

    @abstractmethod
    def _choose(self, pinned: Variant | None) -> Choice: ...

    @abstractmethod
    def _alternatives(self, chosen: Variant) -> Iterable[Variant]: ...

    @abstractmethod
    def _describe(self) -> dict[str, str]:
        """The labelled lines of `explain` that tell of the problem."""

    @property
    @abstractmethod
    def sku(self) -> KernelSku:
        """The name of the kernel that was picked."""

    @property
    @abstractmethod
    def precision(self) -> Precision: ...

    @cached_property
    def _target(self) -> Target:
        return target_of(self.device)

    @cached_property
    def _choice(self) -> Choice:
        return self._choose(self._pinned)

    @property
    def variant(self) -> str:
        """The traversal and its launch shape. Pass it as `variant=` to pin them."""
        return str(self._choice.variant)

    @cached_property
    def variants(self) -> tuple[str, ...]:
        """The planner's own choice, then the other candidates worth measuring."""
        own = self._choose(None)
        found = {own.program: str(own.variant)}
        for alternative in self._alternatives(own.variant) if own.program.launches else ():
            with suppress(DoesNotFit):
                choice = self._choose(alternative)
                found.setdefault(choice.program, str(choice.variant))
        return tuple(dict.fromkeys(found.values()))

    @property
    def workspace_size(self) -> int:
        """Bytes of scratch memory that `run` takes, unless it is given a `workspace`."""
        return self._choice.program.scratch_bytes

    @property
    def launches(self) -> tuple[Launch, ...]:
        """In order, each with its `kernel`, `grid`, `threads` and `shared_bytes`."""
        return self._choice.program.launches

    @property
    def source(self) -> str:
        """The CUDA source of each kernel, as compiled."""
        kernels = dict.fromkeys(launch.kernel for launch in self.launches)
        return "\n\n".join(f"// ===== {kernel.name} =====\n{kernel.source}" for kernel in kernels)

    def compile(self) -> tuple[KernelResources, ...]:
        """Compiles the kernels into the disk cache, and tells what each launch uses. It needs NVRTC, but no GPU."""
        from warpfold import nvrtc

        return tuple(nvrtc.resources(launch, self._target.architecture) for launch in self.launches)

    def explain(self) -> str:
        """The merged layout, the launch shape, and the reasons for it."""
        lines = [*self._describe().items(), ("variant", self.variant)]
        lines += [("" if i else "why", reason) for i, reason in enumerate(self._choice.reasons)]
        for launch in self.launches:
            shared = f", {launch.shared_bytes:,} B of shared memory" if launch.shared_bytes else ""
            blocks = " × ".join(f"{extent:,}" for extent in launch.grid[: 1 + (launch.grid[1] > 1)])
            lines.append(("launch", f"{launch.kernel.name}: {blocks} blocks of {launch.threads} threads{shared}"))
        lines += [("scratch", f"{self.workspace_size:,} B"), ("sku", str(self.sku))]
        return "\n".join(f"{label:<9}{text}" for label, text in lines)

    def _sku(self, family: str, op: str, op_code: int, element: str, output: str) -> KernelSku:
        dtypes = (element, self.precision.accumulator_dtype.name, output)
        launch = (self._choice.variant.traversal, self.variant)
        return KernelSku(family, op, op_code, *dtypes, *launch, self._target.architecture, self._target.backend)

    @staticmethod
    def _check_matches(name: str, given: View, planned: View) -> None:
        if given.dtype != planned.dtype:
            raise TypeError(f"{name} has dtype {given.dtype}, but the plan is for {planned.dtype}")
        if given.shape != planned.shape:
            raise ValueError(f"{name} has shape {given.shape}, but the plan is for {planned.shape}")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.sku}>"
