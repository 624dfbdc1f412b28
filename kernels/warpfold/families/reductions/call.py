"""Runs a reduction. All that follows from shapes, strides and dtypes is worked out once, in a cached Call."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any, TypeAlias

from warpfold.backends.base import Array, Backend, KernelBackend, Runner, Signature, Target, View, Workspace, runner
from warpfold.backends.guests import with_guests
from warpfold.backends.locate import LOCATORS, backend_for, common_backend
from warpfold.families.reductions import numpy_path
from warpfold.families.reductions.layout import layout_of, without_repeated_outputs
from warpfold.families.reductions.problem import Problem
from warpfold.plan import NOTHING_TO_DO, ON_THE_CPU, Choice

# (pose, *arguments): pose(x's View, *arguments) checks a call and gives its Problem.
Request: TypeAlias = tuple[Any, ...]


def run(request: Request, x: Array, out: Any, workspace: Workspace = None) -> Any:
    """The whole per-call path: locate the arrays, look the call up, allocate and launch."""
    pointer, signature = LOCATORS[type(x)](x)
    pointers: tuple[int, ...]
    out_signatures: tuple[Any, ...] | None
    if out is None:
        pointers, out_signatures = (pointer,), None
    elif type(out) is not tuple:
        out_pointer, out_signature = LOCATORS[type(out)](out)
        pointers, out_signatures = (pointer, out_pointer), (out_signature,)
    else:
        located = [LOCATORS[type(one)](one) for one in out]
        pointers, out_signatures = (pointer, *(one[0] for one in located)), tuple(one[1] for one in located)
    try:
        call = _cached_prepare(request, signature, out_signatures)
    except TypeError:  # an argument that cannot be hashed, or a bad one: the uncached checks name it
        call = None
    return (call or _prepare(request, signature, out_signatures))(x, out, pointers, workspace)


def choose_for(problem: Problem, target: Target, output_strides: tuple[int, ...] | None = None) -> Choice:
    if target.spec is None:
        return ON_THE_CPU
    if prod(problem.result_shape) == 0:
        return NOTHING_TO_DO
    from warpfold.families.reductions.planner import choose  # the NumPy path never needs it

    return choose(layout_of(problem, output_strides), target.spec, problem.pinned)


def _prepare(request: Request, signature: Any, out_signatures: tuple[Any, ...] | None) -> Callable[..., Any]:
    backend = common_backend((signature, *(out_signatures or ())))
    if backend is None:
        return lambda x, out, *_: _run_with_guests(request, x, out)
    x = backend.view(signature, "x")
    pose, *arguments = request
    problem: Problem = pose(x, *arguments)
    return Call(problem, backend_for(problem.device, backend), x, out_signatures).run


_cached_prepare = lru_cache(maxsize=4096)(_prepare)


def _run_with_guests(request: Request, x: Array, out: Any) -> Any:
    outs = (
        {} if out is None else {f"out[{i}]": one for i, one in enumerate(out)} if type(out) is tuple else {"out": out}
    )

    def on_natives(x: Array, *natives: Array) -> Any:
        return run(request, x, natives if type(out) is tuple else natives[0] if natives else None)

    result = with_guests(on_natives, {"x": x, **outs}, tuple(outs))
    return result if out is None else out


class Call:
    def __init__(
        self, problem: Problem, backend: Backend, x: View, out_signatures: tuple[Signature, ...] | None
    ) -> None:
        self.backend, self.gives_tuple = backend, problem.gives_tuple
        self.current_ordinal, self.ordinal, self.pointer_of = (
            backend.current_ordinal,
            backend.ordinal,
            backend.pointer_of,
        )
        self.problem, self.compact = problem, without_repeated_outputs(problem)
        self.allocators = [backend.allocator(problem.result_shape, dtype) for dtype in problem.operation.output_dtypes]
        outs = [] if out_signatures is None else self._checked_outs(out_signatures)
        self.overlap_ranges = [(i, *x.overlap_range(out)) for i, out in enumerate(outs, start=1)]
        self.mark_written = backend.mark_written
        # A kernel has one set of strides for all of its outputs.
        strides = {out.element_strides("out") for out in outs} if isinstance(backend, KernelBackend) else set()
        is_direct = self.compact is problem and len(strides) <= 1
        self.compute = self._computation(problem, next(iter(strides), None)) if is_direct else self._through_temporaries
        self._compute_compact: Runner | None = None

    def run(self, x: Array, out: Any, pointers: tuple[int, ...], workspace: Workspace) -> Any:
        """`pointers` are x's, and out's if it is given."""
        if self.current_ordinal() != self.ordinal:
            with self.backend.activate():
                return self.run(x, out, pointers, workspace)
        if out is None:
            if not self.gives_tuple:
                out = self.allocators[0]()
                self.compute((pointers[0], self.pointer_of(out)), workspace, x, (out,))
                return out
            out = tuple([allocate() for allocate in self.allocators])
            self.compute((pointers[0], *map(self.pointer_of, out)), workspace, x, out)
            return out
        if (type(out) is tuple) != self.gives_tuple:
            raise TypeError(f"out must be {'a tuple of arrays' if self.gives_tuple else 'an array, not a tuple'}")
        results = out if self.gives_tuple else (out,)
        compute = self.compute
        for i, low, high in self.overlap_ranges:
            if low < pointers[i] - pointers[0] < high:
                compute = self._through_temporaries
        compute(pointers, workspace, x, results)
        if self.mark_written:
            self.mark_written(results)
        return out

    def _checked_outs(self, signatures: tuple[Signature, ...]) -> list[View]:
        shape, dtypes = self.problem.result_shape, self.problem.operation.output_dtypes
        if len(signatures) != len(dtypes):
            raise ValueError(f"out must hold one array for each of {len(dtypes)} results, not {len(signatures)}")
        outs = []
        for i, (signature, dtype) in enumerate(zip(signatures, dtypes, strict=True)):
            name = f"out[{i}]" if self.gives_tuple else "out"
            outs.append(out := self.backend.writable_view(signature, name))
            if out.shape != shape:
                raise ValueError(f"{name} has shape {out.shape}, but the result has shape {shape}")
            if out.dtype != dtype:
                raise TypeError(f"{name} has dtype {out.dtype}, but the result has dtype {dtype}")
        return outs

    def _through_temporaries(self, pointers: tuple[int, ...], workspace: Workspace, x: Array, results: Any) -> None:
        self._compute_compact = self._compute_compact or self._computation(self.compact, None)
        shape = self.compact.result_shape
        temporaries = [self.backend.temporary(shape, dtype) for dtype in self.problem.operation.output_dtypes]
        self._compute_compact((pointers[0], *map(self.pointer_of, temporaries)), workspace, x, temporaries)
        for result, temporary in zip(results, temporaries, strict=True):
            self.backend.copy(result, temporary)

    def _computation(self, problem: Problem, output_strides: tuple[int, ...] | None) -> Runner:
        if not isinstance(self.backend, KernelBackend):
            compute = numpy_path.prepare(problem)
            return lambda pointers, workspace, x, results: compute(x, results)
        return runner(self.backend, choose_for(problem, self.backend.target, output_strides).program)
