"""A call checked and planned once, which can name, explain and compile the kernels that were chosen."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from warpfold.backends.base import Array, Target
from warpfold.backends.lists import as_list, members
from warpfold.backends.locate import check_device, checked_workspace, target_of
from warpfold.call import out_operands, run
from warpfold.dtypes import DType
from warpfold.family import ON_THE_CPU, Choice, Op, Operand, Views, result_views
from warpfold.program import KernelResources, Launch
from warpfold.sku import KernelSku, Precision
from warpfold.variant import DoesNotFit, Variant, neighbours, parse_variant
from warpfold.view import Shape, View


class Plan:
    """`plan_of` makes one for any function; some families also have constructors that need no arrays."""

    def __init__(
        self,
        op: Op,
        settings: tuple[Any, ...],
        inputs: Views,
        device: str | None = None,
        variant: str | None = None,
        outs: tuple[View, ...] | None = None,
    ) -> None:
        self._arguments = (op, settings, inputs, device, variant, outs)
        self._family, self._request, self._inputs, self.device = op.family, op.request(*settings), inputs, device
        self._problem = op.family.checked(self._request, inputs)
        pinned = None if variant is None else parse_variant(variant, op.family.grammar())
        check_device(device)
        self._op = replace(op, request=self._request_for_run, device=device, pinned=pinned, admit=self._admit)
        self._outs = outs
        if pinned:
            self._choice  # noqa: B018  (a variant that does not fit is refused now)

    @classmethod
    def _of(cls, *arguments: Any) -> Self:
        plan = cls.__new__(cls)
        Plan.__init__(plan, *arguments)
        return plan

    @classmethod
    def _from_call(cls, op: Op, settings: tuple[Any, ...], inputs: Views, device: str, outs: Any) -> Self:
        return cls._of(op, settings, inputs, device, None, outs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as its arguments: what is worked out from them holds functions."""
        return self._of, self._arguments

    def run(self, *inputs: Array, out: Any = None, workspace: Array | None = None) -> Any:
        """Takes the arrays that the plan was made for, in the order of the function's parameters."""
        wanted = sum(view is not None for view in self._inputs)
        if len(inputs) != wanted:
            raise TypeError(f"this plan takes {wanted} arrays, not {len(inputs)}")
        first = self._family.operands(self._request, len(self._inputs))[0]
        given = iter((as_list(inputs[0], first.name),) if first.is_list else inputs)
        return self._run((), tuple(view and next(given) for view in self._inputs), out, workspace)

    @property
    def output_shape(self) -> Any:
        """A tuple of shapes if there are several results that differ in shape."""
        shapes: list[Shape] = [view.shape for view in result_views(self._outputs)]
        return shapes[0] if len(set(shapes)) == 1 else tuple(shapes)

    @property
    def output_dtype(self) -> DType | tuple[DType, ...]:
        return self._outputs.dtype if isinstance(self._outputs, View) else tuple(one.dtype for one in self._outputs)

    @property
    def precision(self) -> Precision:
        return Precision(self._family.identity(self._problem).accumulator, self._choice.deterministic)

    @property
    def sku(self) -> KernelSku:
        """The name of the kernel that was picked."""
        family, op, op_code, element, accumulator, outputs = self._family.identity(self._problem)
        dtypes = (element.name, accumulator.name, "+".join(dtype.name for dtype in outputs))
        launch = (self._choice.variant.traversal, self.variant)
        return KernelSku(family, op, op_code, *dtypes, *launch, self._target.architecture, self._target.backend)

    @property
    def variant(self) -> str:
        """The traversal and its launch shape. Pass it as `variant=` to pin them."""
        return str(self._choice.variant)

    @cached_property
    def variants(self) -> tuple[str, ...]:
        """The planner's own choice, then the other candidates worth measuring."""
        own, grammar = self._choose(None), self._family.grammar()
        found = {own.program: str(own.variant)}
        for alternative in (*neighbours(own.variant, grammar), *map(Variant, grammar)) if own.program.launches else ():
            with suppress(DoesNotFit):
                choice = self._choose(alternative)
                found.setdefault(choice.program, str(choice.variant))
        return tuple(dict.fromkeys(found.values()))

    def pinned(self, variant: str) -> Self:
        """The same plan with one of its `variants`."""
        op, settings, inputs, device, _, outs = self._arguments
        return self._of(op, settings, inputs, device, variant, outs)

    def on(self, device: str) -> Self:
        """The same call, planned for another device, such as "h100"."""
        op, settings, inputs, _, _, outs = self._arguments
        return self._of(op, settings, inputs, device, None, outs)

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
        lines = [*self._family.describe(self._planned).items(), ("variant", self.variant)]
        lines += [("" if i else "why", reason) for i, reason in enumerate(self._choice.reasons)]
        for launch, times in Counter(map(_described, self.launches)).items():
            lines.append(("launch", launch + f", {times} times" * (times > 1)))
        lines += [("scratch", f"{self.workspace_size:,} B"), ("sku", str(self.sku))]
        return "\n".join(f"{label:<9}{text}" for label, text in lines)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.sku}>"

    @cached_property
    def _target(self) -> Target:
        return target_of(self.device)

    @cached_property
    def _outputs(self) -> View | tuple[View, ...]:
        outputs: View | tuple[View, ...] = self._family.outputs(self._problem) or self._inputs[0]
        return outputs

    @cached_property
    def _planned(self) -> Any:
        direct = self._outs and self._family.writing_to(self._problem, self._outs, self._target.spec)
        return direct or self._problem

    @cached_property
    def _choice(self) -> Choice:
        return self._choose(self._op.pinned)

    def _choose(self, pinned: Variant | None) -> Choice:
        if self._target.spec is None:
            return ON_THE_CPU
        return self._family.choose(self._family.without_repeats(self._planned), self._target.spec, pinned)

    def _run(self, settings: tuple[Any, ...], inputs: tuple[Array, ...], out: Any, workspace: Array | None) -> Any:
        if workspace is not None:
            outs = () if out is None else out if type(out) is tuple else (out,)
            operands = self._family.operands(self._request_for_run(*settings), len(inputs))
            named = zip((*operands, *out_operands(type(out), len(outs))), inputs + outs, strict=True)
            if operands[0].is_list:
                named = zip(
                    (*members(operands[0], len(inputs[0])), *out_operands(type(out), len(outs))),
                    inputs[0] + outs,
                    strict=True,
                )
            workspace = checked_workspace(workspace, self.workspace_size, {one.name: array for one, array in named})
        return run(self._op, settings, inputs, out, workspace)

    def _request_for_run(self, *settings: Any) -> Any:
        return self._request

    def _admit(self, operands: Sequence[Operand], inputs: Views) -> None:
        """Raises unless `run` was given arrays of the planned shapes and dtypes."""
        wanted = self._inputs
        if operands[0].is_list:
            if len(inputs[0]) != len(wanted[0]):
                raise ValueError(f"{operands[0].name} holds {len(inputs[0])}, but the plan is for {len(wanted[0])}")
            operands, inputs, wanted = members(operands[0], len(wanted[0])), inputs[0], wanted[0]
        for operand, given, planned in zip(operands, inputs, wanted, strict=True):
            if planned:
                check_matches(operand.name, given, planned)


def _described(launch: Launch) -> str:
    shared = f", {launch.shared_bytes:,} B of shared memory" if launch.shared_bytes else ""
    blocks = " × ".join(f"{extent:,}" for extent in launch.grid[: 1 + (launch.grid[1] > 1)])
    return f"{launch.kernel.name}: {blocks} block{'s' * (blocks != '1')} of {launch.threads} threads{shared}"


def check_matches(name: str, given: View, planned: View) -> None:
    if given.dtype != planned.dtype:
        raise TypeError(f"{name} has dtype {given.dtype}, but the plan is for {planned.dtype}")
    if given.shape != planned.shape:
        raise ValueError(f"{name} has shape {given.shape}, but the plan is for {planned.shape}")
