"""The one call path. All that follows from shapes, strides, dtypes and settings is worked out once, in a Call."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from enum import Enum
from functools import cached_property, partial
from itertools import combinations
from numbers import Number
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from warpfold.backends.base import FOLLOWED, Array, Backend, KernelBackend, Runner, Workspace, runner
from warpfold.backends.faults import reporting_faults
from warpfold.backends.guests import are_cpu_tensors, cpu_tensor_route, guest_route
from warpfold.backends.lists import list_guest_route, through_table, views_of_list
from warpfold.backends.locate import LOCATORS, backend_for, common_backend, is_a
from warpfold.family import Access, Op, Operand, Views, result_views
from warpfold.view import View

MOST_CALLS = 4096
MOST_LIST_CALLS = 32  # each may hold the geometry of thousands of arrays
# By arrays and settings: the numbers among those settings, with their places, and the prepared call.
_calls: dict[Any, tuple[Any, Callable[..., Any]]] = {}
_list_calls: deque[Any] = deque()
_modules = sys.modules
_interceptor: ContextVar[Callable[["Invocation"], Any] | None] = ContextVar("interceptor", default=None)
_current_interceptor = _interceptor.get
pytorch = SimpleNamespace()  # see torch_hooks.py


class Invocation(NamedTuple):
    """What a public function hands to `run`."""

    op: Op
    settings: tuple[Any, ...]
    inputs: tuple[Array, ...]
    out: Any


def run(
    op: Op, settings: tuple[Any, ...], inputs: tuple[Array, ...], out: Any = None, workspace: Workspace = None
) -> Any:
    """The whole per-call path: locate the arrays, look the call up, allocate and launch."""
    if "torch._dynamo" in _modules and _modules["torch"].compiler.is_dynamo_compiling():
        return pytorch.run_in_graph(op, settings, inputs, out, workspace)
    if intercept := _current_interceptor():
        return intercept(Invocation(op, settings, inputs, out))
    array = inputs[0]
    pointer, signature = LOCATORS[type(array)](array)
    pointers: tuple[int, ...] = (pointer,)
    key: tuple[Any, ...] = (op, signature)  # then the other inputs' signatures, and `tuple` or `object` before out's
    if len(inputs) > 1:
        for array in inputs[1:]:
            pointer, signature = LOCATORS[type(array)](array)
            key += (signature,)
            if signature:
                pointers += (pointer,)
    if out is not None:
        if type(out) is tuple:
            located = [LOCATORS[type(array)](array) for array in out]
            key += (tuple, *[signature for _, signature in located])
            pointers += tuple([pointer for pointer, _ in located])
        else:
            pointer, signature = LOCATORS[type(out)](out)
            key += (object, signature)
            pointers += (pointer,)
    try:
        numbers, call = _calls[key, settings]
        for place, number in numbers:
            if settings[place] is not number and not _is_alike(settings[place], number):
                raise KeyError
    except (KeyError, TypeError):  # the second: a setting cannot be hashed, and the checks will name it
        call = None
    return (call or _prepare_and_cache(key, settings))(settings, inputs, out, pointers, workspace)


def invocation_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Invocation:
    """What `function(*args, **kwargs)` would run. Nothing is checked or run."""
    if not getattr(function, "__module__", "").startswith("warpfold.families.") or isinstance(function, type):
        raise TypeError(f"function must be one of warpfold's, not {function!r}")
    invocation: Invocation = intercepted(partial(function, *args, **kwargs), lambda invocation: invocation)
    return invocation


def intercepted(call: Callable[[], Any], intercept: Callable[[Invocation], Any]) -> Any:
    """`call()`, in which `intercept` stands in for `run`."""
    token = _interceptor.set(intercept)
    try:
        return call()
    finally:
        _interceptor.reset(token)


def out_operands(out_type: type, count: int) -> list[Operand]:
    return [Operand(f"out[{i}]" if out_type is tuple else "out", Access.WRITE) for i in range(count)]


def _is_constant(setting: Any) -> bool:
    """Whether it will mean the same next time. A 0-d tensor, which hashes by identity, may not."""
    if isinstance(setting, tuple):
        return all(map(_is_constant, setting))
    if isinstance(setting, int | float | complex | str | np.generic | np.dtype | type | Enum | None):
        return True
    # Our own declarations, such as an Instruction, are frozen.
    is_ours = any(kind.__module__.startswith("warpfold.") for kind in type(setting).__mro__)
    return is_ours or is_a(type(setting), "torch", "dtype")


def _is_alike(one: Any, other: Any) -> bool:
    """Whether equal settings are of one type too: 1.0 and True equal 1, but are no axis."""
    return type(one) is type(other) and (not isinstance(one, tuple) or all(map(_is_alike, one, other)))


def _prepare_and_cache(key: tuple[Any, ...], settings: tuple[Any, ...]) -> Callable[..., Any]:
    op, *parts = key
    count = next((i for i, part in enumerate(parts) if isinstance(part, type)), len(parts))
    out_type = parts.pop(count) if count < len(parts) else type(None)
    call = _prepare(op, tuple(parts), count, out_type, settings)
    if _is_constant(settings):
        if len(_calls) >= MOST_CALLS:
            for oldest in list(_calls)[: MOST_CALLS // 4]:
                _calls.pop(oldest, None)
        # A flag is judged by its value alone, so 0 may stand for False.
        numbers = [
            (i, one) for i, one in enumerate(settings) if type(one) is not bool and isinstance(one, Number | tuple)
        ]
        _calls[key, settings] = numbers, call
        if op.family.operands(op.request(*settings), count)[0].is_list:
            _list_calls.append((key, settings))
            if len(_list_calls) > MOST_LIST_CALLS:
                _calls.pop(_list_calls.popleft(), None)
    return call


def _prepare(
    op: Op, signatures: tuple[Any, ...], count: int, out_type: type, settings: tuple[Any, ...]
) -> Callable[..., Any]:
    request = op.request(*settings)
    operands = [*op.family.operands(request, count), *out_operands(out_type, len(signatures) - count)]
    for operand, signature in zip(operands, signatures, strict=True):
        if not signature and not operand.optional:
            raise TypeError(f"{operand.name} must be an array, not None")
    backend = common_backend(signatures)
    if backend is None:
        own = (*signatures[0][1], *signatures[1:]) if operands[0].is_list else signatures
        if (reasons := FOLLOWED.intersection(own)) and not op.admit:
            return pytorch.followed_route(op, settings, operands[:count], reasons)  # type: ignore[no-any-return]
        if not operands[0].is_list and are_cpu_tensors(signatures):
            return cpu_tensor_route(lambda own: _prepare(op, own, count, out_type, settings), operands, signatures)
        route = list_guest_route if operands[0].is_list else guest_route
        return route(partial(run, op), operands, signatures, partial(op.family.from_literal, request))
    views: Views = tuple(
        _view(backend, operand, signature) if signature else None
        for operand, signature in zip(operands, signatures, strict=True)
    )
    if op.admit:
        op.admit(operands[:count], views[:count])
    problem = op.family.checked(request, views[:count])
    outs = None if out_type is type(None) else checked_outs(op.family.outputs(problem), views[count:], out_type)
    return Call(op, problem, backend_for(op.device, backend), operands, views, outs).quickest()


def _view(backend: Backend, operand: Operand, signature: Any) -> Any:
    if operand.is_list:
        return views_of_list(signature, operand.name)
    return (backend.view if operand.access is Access.READ else backend.writable_view)(signature, operand.name)


def checked_outs(outputs: View | tuple[View, ...], outs: tuple[View, ...], out_type: type) -> tuple[View, ...]:
    results = result_views(outputs)
    if len(outs) != len(results):
        raise ValueError(f"out must hold one array for each of {len(results)} results, not {len(outs)}")
    if isinstance(outputs, View) == (out_type is tuple):
        raise TypeError(f"out must be {'an array, not a tuple' if out_type is tuple else 'a tuple of arrays'}")
    for (name, *_), out, result in zip(out_operands(out_type, len(outs)), outs, results, strict=True):
        if out.shape != result.shape:
            raise ValueError(f"{name} has shape {out.shape}, but the result has shape {result.shape}")
        if out.dtype != result.dtype:
            raise TypeError(f"{name} has dtype {out.dtype}, but the result has dtype {result.dtype}")
    return outs


class Call:
    """An op, prepared for arrays of one geometry on one backend."""

    def __init__(
        self,
        op: Op,
        problem: Any,
        backend: Backend,
        operands: Sequence[Operand],
        views: Views,
        outs: tuple[View, ...] | None,
    ) -> None:
        self.op, self.problem, self.backend, family = op, problem, backend, op.family
        self.current_ordinal, self.ordinal = backend.current_ordinal, backend.ordinal
        # The NumPy path needs no address, and an ndarray's is slow to get.
        self.pointer_of = backend.pointer_of if isinstance(backend, KernelBackend) else id
        outputs = family.outputs(problem)
        self.allocators = [backend.result_allocator(view) for view in result_views(outputs)]
        self.allocate_only_result = self.allocators[0] if isinstance(outputs, View) else None

        # From here on, operands are numbered as their pointers are: the absent ones are left out.
        self.places = [i for i, view in enumerate(views) if view is not None]
        self.operands, self.views = [operands[i] for i in self.places], [views[i] for i in self.places]
        self.written = [i for i, operand in enumerate(operands) if operand.access is not Access.READ and views[i]]
        self.overlap_ranges = [
            (i, j, *self.views[i].overlap_range(self.views[j]))
            for i, j in combinations(range(len(self.places)) if self.written else (), 2)
            if {self.operands[i].access, self.operands[j].access} != {Access.READ} and not self.operands[i].is_list
        ]
        self.mark_written = backend.mark_written if self.written else None
        direct = problem if outs is None else family.writing_to(problem, outs, backend.target.spec)
        is_direct = direct is not None and family.without_repeats(problem) is problem
        self.compute = self._computation(direct) if is_direct else self._through_temporaries

    def quickest(self) -> Callable[..., Any]:
        """`run`, or where no array is updated and there is one result, a form without its loops."""
        current_ordinal, ordinal, run, compute = self.current_ordinal, self.ordinal, self.run, self.compute
        allocate, pointer_of, mark_written = self.allocate_only_result, self.pointer_of, self.mark_written
        if allocate is None or any(operand.access is Access.UPDATE for operand in self.operands):
            return run

        def allocating(settings: Any, inputs: Any, out: Any, pointers: tuple[int, ...], workspace: Workspace) -> Any:
            if current_ordinal() != ordinal:
                return run(settings, inputs, out, pointers, workspace)
            out = allocate()
            compute(pointers + (pointer_of(out),), workspace, inputs, (out,))  # noqa: RUF005
            return out

        def on_the_cpu(settings: Any, inputs: Any, out: Any, pointers: tuple[int, ...], workspace: Workspace) -> Any:
            out = allocate()
            compute(pointers, workspace, inputs, (out,))
            return out

        if not self.written:
            return allocating if isinstance(self.backend, KernelBackend) else on_the_cpu
        if len(self.overlap_ranges) != 1:
            return run
        ((_, _, low, high),) = self.overlap_ranges

        def into(settings: Any, inputs: Any, out: Any, pointers: tuple[int, ...], workspace: Workspace) -> Any:
            if current_ordinal() != ordinal or low < pointers[1] - pointers[0] < high:
                return run(settings, inputs, out, pointers, workspace)
            compute(pointers, workspace, inputs, (out,))
            if mark_written:
                mark_written(out)
            return out

        return into

    def run(
        self,
        settings: tuple[Any, ...],
        inputs: tuple[Array, ...],
        out: Any,
        pointers: tuple[int, ...],
        workspace: Workspace,
    ) -> Any:
        if self.current_ordinal() != self.ordinal:
            with self.backend.activate():
                return self.run(settings, inputs, out, pointers, workspace)
        compute = self.compute
        for i, j, low, high in self.overlap_ranges:
            if low < pointers[j] - pointers[i] < high and not self._is_harmless(i, j, pointers[j] - pointers[i]):
                if self.operands[j].access is not Access.WRITE:
                    read = i if self.operands[i].access is Access.READ else j
                    return self._run_on_a_copy(read, settings, inputs, out, workspace)
                compute = self._through_temporaries
        if out is not None:
            results = out if type(out) is tuple else (out,)
        elif self.allocate_only_result:
            out = self.allocate_only_result()
            results = (out,)
            pointers += (self.pointer_of(out),)
        elif self.allocators:
            results = out = tuple([allocate() for allocate in self.allocators])
            pointers += tuple(map(self.pointer_of, results))
        else:
            results, out = (), inputs[self.written[0]]
        compute(pointers, workspace, inputs, results)
        if self.mark_written:
            for i in self.written:
                self.mark_written((inputs + results)[i])
        return out

    def _is_harmless(self, i: int, j: int, distance: int) -> bool:
        """Whether two operands whose spans overlap can be used as they are. Two that are written must not meet."""
        (first, one), (second, other) = ((self.operands[k], self.views[k]) for k in (i, j))
        if Access.READ in (first.access, second.access):
            is_same = distance == 0 and (one.shape, one.strides, one.dtype) == (other.shape, other.strides, other.dtype)
            result = sum(operand.access is Access.WRITE for operand in self.operands[:j])
            return is_same and second.access is Access.WRITE and self.op.family.works_in_place(self.problem, result)
        if one.shares_memory(other, distance):
            raise ValueError(f"{first.name} and {second.name} share memory, and both are written")
        return True

    def _run_on_a_copy(
        self, i: int, settings: tuple[Any, ...], inputs: tuple[Array, ...], out: Any, workspace: Workspace
    ) -> Any:
        """An input that overlaps an updated one is copied first, which gives the result that separate arrays would."""
        copy, place = self.backend.temporary(self.views[i].shape, self.views[i].dtype), self.places[i]
        self.backend.copy(copy, inputs[place])
        return run(self.op, settings, (*inputs[:place], copy, *inputs[place + 1 :]), out, workspace)

    def _through_temporaries(
        self, pointers: tuple[int, ...], workspace: Workspace, inputs: Sequence[Array], results: Sequence[Array]
    ) -> None:
        allocators, compute = self._apart
        temporaries = [self.backend.keep_if_captured(allocate()) for allocate in allocators]
        compute((*pointers[: -len(results)], *map(self.pointer_of, temporaries)), workspace, inputs, temporaries)
        for result, temporary in zip(results, temporaries, strict=True):
            self.backend.copy(result, temporary)

    @cached_property
    def _apart(self) -> tuple[list[Callable[[], Array]], Runner]:
        problem = self.op.family.without_repeats(self.problem)
        views = result_views(self.op.family.outputs(problem))
        return [self.backend.result_allocator(view) for view in views], self._computation(problem)

    def _computation(self, problem: Any) -> Runner:
        family, backend = self.op.family, self.backend
        if not isinstance(backend, KernelBackend):
            compute = family.numpy_path(problem)
            return lambda pointers, workspace, inputs, results: compute(inputs, results)
        program = family.choose(problem, backend.spec, self.op.pinned).program
        launch = runner(backend, program)
        if program.table is not None:
            launch = through_table(backend, launch, program.table)
        if not family.reports_faults:
            return launch
        return reporting_faults(
            backend, launch, partial(family.raise_fault, problem) if family.raises(problem) else None
        )
