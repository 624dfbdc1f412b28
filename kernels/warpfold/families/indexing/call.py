"""Runs an indexing call. All that follows from shapes, strides and dtypes is worked out once, in a cached Call."""

import itertools
import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

from warpfold.backends.base import Array, Backend, KernelBackend, Signature, Target, View, Workspace, runner
from warpfold.backends.guests import with_guests
from warpfold.backends.locate import LOCATORS, backend_for, common_backend
from warpfold.dtypes import checked_dtype
from warpfold.families.indexing import numpy_path
from warpfold.families.indexing.literals import is_literal, literal_as_array
from warpfold.families.indexing.problem import Problem, Request, pose, reduction_of
from warpfold.plan import ON_THE_CPU, Choice

# A Request's fields, then the type of its axis (or the cache would take 1.0 for 1), then None or
# a plan's own `pose`. It is a plain tuple because one is made on every call.
RawRequest: TypeAlias = tuple[Any, ...]
# The words that report a bad index start out as whatever their memory held; a random start cannot match that.
_tokens = itertools.count(int.from_bytes(os.urandom(7)) + 1)


def run(request: RawRequest, table: Array, indices: tuple[Array, ...], values: Any, workspace: Workspace = None) -> Any:
    """For a read, `values` is `out` or None, and the result is returned."""
    pointers: tuple[int, ...] = ()
    signatures: tuple[Any, ...] = ()
    for array in (table, *indices) if values is None else (table, values, *indices):
        pointer, signature = LOCATORS[type(array)](array)
        pointers += (pointer,)
        signatures += (signature,)
    try:
        call = _cached_prepare(request, signatures, values is None)
    except TypeError:  # an argument that cannot be hashed, or a bad one: the uncached checks name it
        call = None
    call = call or _prepare(request, signatures, values is None)
    return call(request, table, indices, values, pointers, workspace)


def choose_for(problem: Problem, target: Target) -> Choice:
    if target.spec is None:
        return ON_THE_CPU
    from warpfold.families.indexing.planner import choose  # the NumPy path never needs it

    return choose(problem, target.spec)


def _pose_located(raw: RawRequest, backend: Backend, signatures: tuple[Signature, ...], allocates: bool) -> Problem:
    request = Request(*raw[:-2])
    table, *indices = signatures
    values = None if allocates else indices.pop(0)
    table_name, index_names, values_name = request.argument_names(len(indices))
    if values is None and not request.reads:
        raise TypeError(f"{values_name} must be an array or a number, not None")
    table_view = (backend.view if request.reads else backend.writable_view)(table, table_name)
    index_views = tuple(backend.view(index, name) for index, name in zip(indices, index_names, strict=True))
    values_view = (backend.writable_view if request.reads else backend.view)(values, values_name) if values else None
    problem: Problem = (raw[-1] or pose)(request, table_view, index_views, values_view)
    return problem


def _prepare(request: RawRequest, signatures: tuple[Any, ...], allocates: bool) -> Callable[..., Any]:
    backend = common_backend(signatures)
    if backend is None:
        return _run_with_guests
    problem = _pose_located(request, backend, signatures, allocates)
    # Overlap is a matter of each array's own extent, which broadcasting does not change.
    views = [backend.view(signature, "") for signature in signatures]
    return Call(problem, backend_for(problem.device, backend), views).run


_cached_prepare = lru_cache(maxsize=4096)(_prepare)


def named_arrays(request: Request, table: Array, indices: tuple[Array, ...], values: Any) -> dict[str, Array]:
    """The table, the values unless there are none, then the indices."""
    table_name, index_names, values_name = request.argument_names(len(indices))
    named = {table_name: table, values_name: values, **dict(zip(index_names, indices, strict=True))}
    return {name: array for name, array in named.items() if array is not None or name != values_name}


def _run_with_guests(raw: RawRequest, table: Array, indices: tuple[Array, ...], values: Any, *_: Any) -> Any:
    """Guests are viewed as native arrays; then lists and numbers are made into arrays beside the table."""
    request = Request(*raw[:-2])
    arrays = named_arrays(request, table, indices, values)
    literals = {name: array for name, array in arrays.items() if is_literal(name, array)}
    given = {name: array for name, array in arrays.items() if name not in literals}

    def on_natives(*natives: Array) -> Any:
        signature: Any = LOCATORS[type(natives[0])](natives[0])[1]
        backend, dtype = signature[0], checked_dtype(signature[3], next(iter(given)))
        op = reduction_of(request) if not request.reads else None
        with backend.activate():
            made = {
                name: backend.from_numpy(literal_as_array(one, name, dtype, saturates=bool(op and op.compares)))
                for name, one in literals.items()
            }
        table, *others = {**arrays, **dict(zip(given, natives, strict=True)), **made}.values()
        return run(raw, table, tuple(others[values is not None :]), None if values is None else others[0])

    if common_backend([LOCATORS[type(array)](array)[1] for array in given.values()]):
        return on_natives(*given.values())
    result = with_guests(on_natives, given, ("out",) if "out" in given else ())
    return given.get("out", result)


class Call:
    def __init__(self, problem: Problem, backend: Backend, views: list[View]) -> None:
        self.problem, self.backend, self.views = problem, backend, views
        self.reads, self.raises = problem.request.reads, problem.raises
        self.allocate = backend.allocator(problem.values.shape, problem.table.dtype)
        # Positions are those of `pointers`: the table, the values if they were given, then the indices.
        self.written = int(self.reads)
        others = [i for i in range(len(views)) if i != self.written] if problem.writes_callers_array else []
        self.overlap_ranges = [(i, *views[self.written].overlap_range(views[i])) for i in others]
        self.execute = None
        if isinstance(backend, KernelBackend):
            self.execute = runner(backend, choose_for(problem, backend.target).program)
        else:
            self.compute = numpy_path.prepare(problem)

    def run(
        self,
        request: RawRequest,
        table: Array,
        indices: tuple[Array, ...],
        values: Any,
        pointers: tuple[int, ...],
        workspace: Workspace,
    ) -> Any:
        backend = self.backend
        if backend.current_ordinal() != backend.ordinal:
            with backend.activate():
                return self.run(request, table, indices, values, pointers, workspace)
        if values is None:
            values = self.allocate()
            pointers = (pointers[0], backend.pointer_of(values), *pointers[1:])
        written = values if self.reads else table
        origin = pointers[self.written]
        if overlapping := [i for i, low, high in self.overlap_ranges if low < pointers[i] - origin < high]:
            self._run_apart(request, [table, values, *indices], overlapping, workspace)
        elif self.execute is None:
            self.compute(table, indices, values)
        elif self.raises:
            self._execute_and_check(self.execute, indices, pointers, workspace)
        else:
            self.execute((*pointers, None, None, None), workspace)
        if backend.mark_written and self.overlap_ranges:
            backend.mark_written((written,))
        return written

    def _execute_and_check(
        self, execute: Callable[..., None], indices: tuple[Array, ...], pointers: tuple[int, ...], workspace: Workspace
    ) -> None:
        backend: Any = self.backend
        if backend.is_capturing():
            raise RuntimeError(
                'mode="raise" waits for the stream, so it cannot be captured; use "clip", "wrap" or "drop"'
            )
        try:
            words = backend.idle_fault_words.pop()
        except IndexError:
            words = backend.new_fault_words()
        token = next(_tokens)
        try:
            execute((*pointers, words.device_pointer, words.host_pointer, token), workspace)
        finally:
            backend.wait()
        failed = int(words.host_word[0]) == token
        backend.idle_fault_words.append(words)
        if failed:
            numpy_path.check_indices(self.problem, [backend.to_numpy(index) for index in indices])
            raise IndexError("an index was out of bounds, and has since been changed by other work")

    def _run_apart(
        self, request: RawRequest, arrays: list[Array], overlapping: list[int], workspace: Workspace
    ) -> None:
        """Gives the result that separate arrays would, by copying what is no larger than the updates."""
        backend, written = self.backend, arrays[self.written]
        for i in [self.written] if self.reads else overlapping:
            original, arrays[i] = arrays[i], backend.temporary(self.views[i].shape, self.views[i].dtype)
            if not self.reads:
                backend.copy(arrays[i], original)
        run(request, arrays[0], tuple(arrays[2:]), arrays[1], workspace)
        if self.reads:
            backend.copy(written, arrays[1])
