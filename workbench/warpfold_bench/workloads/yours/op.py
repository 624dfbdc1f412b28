"""A user's `Workload` as an op."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from warpfold_bench.arrays import Array, copy_of, narrow, numpy_dtype, same_bits, widen
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported, UsageError, WorkloadError, is_out_of_memory
from warpfold_bench.impls.plain import arguments_for, outputs_of
from warpfold_bench.impls.user import REQUIRED, describe, parameters_of
from warpfold_bench.inputs.operands import Operands
from warpfold_bench.spec.case import Case, require
from warpfold_bench.spec.dtypes import DTYPES, is_complex, is_float, size_of
from warpfold_bench.spec.impls import ESTIMATE, REFERENCE_IMPL, role_of
from warpfold_bench.spec.params import Param, params_of
from warpfold_bench.spec.spellings import parse_axes
from warpfold_bench.spec.views import overlaps_itself
from warpfold_bench.workloads.op import COMMON_KEYS, Arguments, Form, Op, Sizes, axis_argument
from warpfold_bench.workloads.yours import tolerance
from warpfold_bench.workloads.yours.declaration import Workload
from warpfold_bench.workloads.yours.make import Layouts, Make

_FROM_THE_CASE = ("shape", "dtype", "axis")
_WIDE = ("float64", "complex128")
# One nudge of a lone output can cancel by chance, so few outputs get several.
_OUTPUTS_A_NUDGE, _MOST_NUDGES = 64, 4


class UsersOp(Op):
    second_values = "heavy-tail"
    yardsticks = (REFERENCE_IMPL,)

    def __init__(self, name: str, workload: Workload) -> None:
        super().__init__(name, workload.name)
        self._workload, self.takes_tensors = workload, workload.tensors
        self._takes = dict(list(parameters_of(workload.inputs).items())[1:])
        self.params = {name: Param("", default) for name, default in self._takes.items() if name not in _FROM_THE_CASE}
        self.kinds = tuple({dtype.kind for dtype in DTYPES.values()})
        self.drawn_kinds = ("float",)
        self.keys = (*COMMON_KEYS, "axes") if "axis" in self._takes else COMMON_KEYS
        axis = self._takes.get("axis", ())
        self.usual_axes = "all" if axis is None or axis is REQUIRED else parse_axes(axis)

    def case(self, **fields: Any) -> Case:
        return Case(self.name, workload=self._workload.name, **fields)

    def complete(self, case: Case) -> Case:
        given = params_of(case.params)
        if missing := [name for name in self.params if self._takes[name] is REQUIRED and name not in given]:
            where = self._workload.place
            raise UsageError(f"the inputs of {self._workload.name}{where} need --param {missing[0]}=VALUE")
        require(case.axes or "axes" not in self.keys, f"{self._workload.name} needs at least one axis")
        return case

    def make(self, case: Case, device: Device, seed: int) -> Operands:
        workload, make = self._workload, Make(case, device, seed, tensors=self.takes_tensors)
        with self._theirs("inputs"):
            items = workload.inputs(make, **self._keywords(workload.inputs, case))
            items = items if isinstance(items, tuple | list) else (items,)
            found = [make.operand(item) for item in items]
            if not any(found):
                raise ValueError("it returned no array")
            if make.maker.file_unread:
                raise ValueError(f"it made no array with as many items as {case.values}")
        names = self._argument_names(len(items))
        layouts = {name: each[0] for name, each in zip(names, found, strict=True) if each}
        for name in [workload.in_place] if isinstance(workload.in_place, str) else workload.in_place:
            with self._theirs("reference"):
                if name not in layouts:
                    raise ValueError(f"in_place names {name!r}, but its arrays are {', '.join(layouts)}")
            if overlaps_itself(layouts[name].shape, layouts[name].view):
                raise Unsupported("a broadcast view cannot be written to")
            layouts[name] = replace(layouts[name], written=True)
        stored = {name: each[1] if each else item for name, each, item in zip(names, found, items, strict=True)}
        operands = Operands(layouts, stored)
        # Whether anything else comes back is known only by trying, and an estimate has no values to try.
        if operands.written and device.info.kind != ESTIMATE:
            operands = replace(operands, returns=len(self._run(operands, device, wide=True)) > len(operands.written))
        return operands

    def decoy(self, case: Case, operands: Operands) -> Operands:
        """Integers may be positions or lengths, and so stay as they are."""
        zeros = super().decoy(case, operands).stored
        return operands.holding({name: zeros[name] for name, each in operands.layouts.items() if is_float(each.dtype)})

    def expect(self, case: Case, operands: Operands, device: Device) -> list[Expected]:
        exact = self._run(operands, device, wide=True)
        native: list[Any] = [None] * len(exact)
        with contextlib.suppress(WorkloadError):  # NumPy lacks much for bfloat16; the reference's own row will say so
            found = self._run(operands, device, wide=False)
            native = found if [each.shape for each in found] == [each.shape for each in exact] else native
        given = self._declared("tolerance", case)
        values = [widen(each.reshape(-1)) if is_float(each.dtype.name) else each.reshape(-1) for each in exact]
        magnified = self._magnifications(operands, values, device) if given is None else []
        expected = []
        for at, (output, value) in enumerate(zip(exact, values, strict=True)):
            name = operands.written[at] if at < len(operands.written) else f"result {at - len(operands.written)}"
            if not is_float(output.dtype.name):
                expected.append(Expected(output.shape, output.dtype.name, value, name=name))
                continue
            dtype, *others = (
                [operands.layouts[name].dtype] if name in operands.written else _dtypes(case, output, native[at])
            )
            if given is None:
                rounded = (
                    None if native[at] is None else widen(narrow(widen(native[at].reshape(-1)), dtype, nearest=True))
                )
                bound = tolerance.default_bound(value, dtype, rounded, magnified[at], _length(operands, value))
            else:
                with self._theirs("tolerance"):
                    bound = tolerance.given_bound(value, given)
            expected.append(Expected(output.shape, dtype, value, bound, name, tuple(others)))
        return expected

    def sizes(self, case: Case) -> Sizes:
        """Of the inputs alone: only the reference knows the outputs."""
        make = Layouts(case, tensors=self.takes_tensors)
        with contextlib.suppress(Exception):  # for the case's rows to report
            self._workload.inputs(make, **self._keywords(self._workload.inputs, case))
        needed = sum(layout.distinct_bytes for layout in make.layouts)
        with contextlib.suppress(WorkloadError):
            needed = self._count("bytes", case) or needed
        return Sizes(needed, needed, sum(layout.full_bytes for layout in make.layouts), make.memory_bytes)

    def sizes_on(self, case: Case, operands: Operands, expected: list[Expected], device: Device) -> Sizes:
        layouts = operands.layouts.values()
        outputs = sum(math.prod(each.shape) * size_of(each.dtype) for each in expected)
        needed = self._count("bytes", case)
        return Sizes(
            needed=needed or sum(layout.distinct_bytes for layout in layouts) + outputs,
            sectors=needed or sum(layout.sector_bytes for layout in layouts) + outputs,
            arrays=sum(layout.full_bytes for layout in layouts) + outputs,
            memory=0,
        )

    def flops(self, case: Case) -> int | None:
        return self._count("flops", case)

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        return partial(function, *arguments.values())

    def offers(self, impl: str) -> bool:
        return impl == REFERENCE_IMPL or role_of(impl) == "user"

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        return {peer: self._workload.reference} if peer == REFERENCE_IMPL else super().forms(peer, case, library)

    @contextlib.contextmanager
    def _theirs(self, role: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, Unsupported) or is_out_of_memory(error):
                raise
            mistake = describe(error, getattr(self._workload, role), self._workload.place)
            raise WorkloadError(
                f"a mistake in the {role} of {self._workload.name}, not in a kernel: {mistake}"
            ) from error

    def _keywords(self, function: Callable[..., Any], case: Case) -> dict[str, Any]:
        dtype: Any = numpy_dtype(case.dtype)
        if self.takes_tensors:
            import torch

            dtype = getattr(torch, case.dtype)
        known = {name: self._takes[name] for name in self.params} | params_of(case.params)
        known |= {"shape": case.shape, "dtype": dtype, "axis": axis_argument(case)}
        return {name: known[name] for name in parameters_of(function) if name in known}

    def _declared(self, role: str, case: Case) -> Any:
        given = getattr(self._workload, role)
        with self._theirs(role):
            return given(**self._keywords(given, case)) if callable(given) else given

    def _count(self, role: str, case: Case) -> int | None:
        count = self._declared(role, case)
        with self._theirs(role):
            if count is not None and not 0 <= count < math.inf:
                raise ValueError(f"it is {count}")
            return None if count is None else int(count)

    def _argument_names(self, count: int) -> list[str]:
        """As the reference has them."""
        names: list[str] = []
        with contextlib.suppress(ValueError):  # a function written in C does not tell
            named = inspect.signature(self._workload.reference).parameters.values()
            names = [item.name for item in named if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)]
        return [*names[:count], *(f"argument {at}" for at in range(len(names), count))]

    def _run(self, operands: Operands, device: Device, *, wide: bool, nudge: Any = None) -> list[Array]:
        """The reference's outputs. It gets copies: in float64 if `wide`, and each moved a little if `nudge` draws."""
        layouts, stored = dict(operands.layouts), {}
        for name, layout in operands.layouts.items():
            array = copy_of(operands.stored[name])
            if wide and is_float(layout.dtype):
                flat = widen(array.reshape(-1))
                flat = flat * (1 + tolerance.NUDGE * (2 * nudge.random(flat.size) - 1)) if nudge else flat
                array, layouts[name] = flat.reshape(array.shape), replace(layout, dtype=flat.dtype.name)
            stored[name] = array
        copies = replace(operands.holding(stored), layouts=layouts)
        before = copies.map(copy_of) if wide and not nudge else None
        arguments = arguments_for(copies, device, tensors=self.takes_tensors)
        with self._theirs("reference"):
            outputs = [
                copy_of(each) for each in outputs_of(copies, device, self._workload.reference(*arguments.values()))
            ]
            if not outputs:
                raise ValueError("it returned no array")
            if before:
                _require_declared_writes(before, copies, outputs)
        return outputs

    def _magnifications(self, operands: Operands, values: list[Array], device: Device) -> list[float]:
        found, generator = [0.0] * len(values), device.generator(0)
        fewest = min((value.size for value in values if is_float(value.dtype.name)), default=None)
        for _ in range(0 if fewest is None else min(_MOST_NUDGES, -(-_OUTPUTS_A_NUDGE // max(1, fewest)))):
            nudged = self._run(operands, device, wide=True, nudge=generator)
            for at, (value, other) in enumerate(zip(values, nudged, strict=False)):
                if is_float(value.dtype.name) and other.size == value.size:
                    found[at] = max(found[at], tolerance.magnification(value, widen(other.reshape(-1))))
        return found


def _require_declared_writes(before: Operands, after: Operands, outputs: list[Array]) -> None:
    returned = [output.shape for output in outputs[len(after.written) :]]
    for name, layout in after.layouts.items():
        changed = not same_bits(before.stored[name], after.stored[name])
        if changed and not layout.written:
            raise ValueError(f"it changed {name}; if it is meant to, declare in_place={name!r}")
        if layout.written and not changed and layout.shape in returned:
            raise ValueError(f"it returned a new array and left {name} as it was; write {name}[...] = the result")


def _length(operands: Operands, output: Array) -> float:
    """A guess at the values that meet in an output: a row of an input, or its share of all of one."""
    shapes = [layout.shape for layout in operands.layouts.values()]
    return float(
        max(max(math.prod(shape) / max(1, output.size), *shape if len(shape) > 1 else [1]) for shape in shapes)
    )


def _dtypes(case: Case, exact: Array, native: Array | None) -> list[str]:
    """Those that a float result may have, the one that it is judged in first.

    A reference that converts its result has chosen. Otherwise it is the case's, or what the reference makes of that;
    and float32 beside halves, as for the statistics of a norm.
    """
    if exact.dtype.name not in _WIDE:
        return [exact.dtype.name]
    offered = [case.dtype, *([] if native is None else [native.dtype.name])]
    alike = [name for name in offered if is_float(name) and is_complex(name) == is_complex(exact.dtype.name)]
    return [*alike, *["float32"] * any(size_of(name) < 4 for name in alike)] or [exact.dtype.name]
