"""Arrays of other libraries, and Python's numbers and lists, as native arrays for the length of one call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from warpfold.backends.adoption import adopt_all, check_literal, export, is_cupy, is_literal, is_tensor
from warpfold.backends.base import CPU_TENSOR, Array, Workspace
from warpfold.backends.host import NUMPY
from warpfold.backends.locate import LOCATORS, common_backend
from warpfold.dtypes import DType, checked_dtype
from warpfold.family import Access, Operand

FromLiteral: TypeAlias = Callable[[str, Any, DType], np.ndarray]


def guest_route(
    run: Callable[..., Any], operands: Sequence[Operand], signatures: Sequence[Any], from_literal: FromLiteral
) -> Callable[..., Any]:
    """Stands in for a prepared call whose arrays are not all native to one backend. It calls `run` on ones that are."""
    if are_cpu_tensors(signatures):
        return cpu_tensor_route(lambda _: lambda *call: run(*call[:3]), operands, signatures)
    written = _written(operands, signatures)

    def call(settings: tuple[Any, ...], inputs: tuple[Array, ...], out: Any, _: object, workspace: Workspace) -> Any:
        def on_natives(natives: Sequence[Array]) -> Any:
            given, outs = tuple(natives[: len(inputs)]), tuple(natives[len(inputs) :])
            result = run(settings, given, outs if type(out) is tuple else outs[0] if outs else None)
            return None if outs or (written and result is natives[written[0]]) else result

        arrays = inputs if out is None else inputs + out if type(out) is tuple else (*inputs, out)
        result = _with_guests(on_natives, arrays, operands, written, from_literal)
        return result if result is not None else arrays[written[0]] if out is None else out

    return call


def are_cpu_tensors(signatures: Sequence[Any]) -> bool:
    return all(signature[1] is CPU_TENSOR for signature in signatures if signature)


def cpu_tensor_route(
    prepare: Callable[[tuple[Any, ...]], Callable[..., Any]], operands: Sequence[Operand], signatures: Sequence[Any]
) -> Callable[..., Any]:
    """The usual guests, which need none of the care below. `prepare` gets the signatures of their NumPy views."""
    from warpfold.backends.torch_arrays import as_ndarray, as_tensor, mark_written, viewer

    def of_view(name: str, signature: Any) -> Any:
        _, _, shape, strides, torch_dtype, offset = signature
        dtype = checked_dtype(torch_dtype, name)
        return NUMPY, shape, tuple(stride * dtype.itemsize for stride in strides), dtype, offset, True

    names, written = [operand.name for operand in operands], _written(operands, signatures)
    call = prepare(tuple(one and of_view(name, one) for name, one in zip(names, signatures, strict=True)))
    view = viewer(signatures[0][4])

    def reading_one(settings: Any, inputs: Any, out: None, pointers: Any, _: object) -> Any:
        result = call(settings, (view(inputs[0]),), None, pointers, None)
        return tuple(map(as_tensor, result)) if type(result) is tuple else as_tensor(result)

    def in_general(settings: Any, inputs: tuple[Array, ...], out: Any, pointers: Any, _: object) -> Any:
        tensors = inputs if out is None else inputs + out if type(out) is tuple else (*inputs, out)
        arrays = tuple(map(as_ndarray, tensors, names))
        outs = arrays[len(inputs) :]
        result = call(
            settings, arrays[: len(inputs)], outs if type(out) is tuple else outs[0] if outs else None, pointers, None
        )
        if not written:
            return tuple(map(as_tensor, result)) if type(result) is tuple else as_tensor(result)
        for i in written:
            mark_written(tensors[i])
        return tensors[written[0]] if out is None else out

    return in_general if written or len(names) > 1 else reading_one


def _written(operands: Sequence[Operand], signatures: Sequence[Any]) -> list[int]:
    return [i for i, operand in enumerate(operands) if operand.access is not Access.READ and signatures[i]]


def _with_guests(
    run: Callable[[Sequence[Array]], Any],
    arrays: Sequence[Array],
    operands: Sequence[Operand],
    written: list[int],
    from_literal: FromLiteral,
) -> Any:
    """Guests are viewed as NumPy or CuPy arrays; then lists and numbers are made into arrays beside the first."""
    leader = arrays[0]
    literals = [i for i, array in enumerate(arrays) if i and i not in written and is_literal(array)]
    for i in literals:
        check_literal(arrays[i], operands[i].name)
    given = {i: array for i, array in enumerate(arrays) if array is not None and i not in literals}

    def with_literals(natives: dict[int, Array]) -> Any:
        backend, _, _, dtype, *_ = LOCATORS[type(natives[0])](natives[0])[1]
        dtype = checked_dtype(dtype, operands[0].name)
        with backend.activate():
            made = {i: backend.from_numpy(from_literal(operands[i].name, arrays[i], dtype)) for i in literals}
        return run(list(map((natives | made).get, range(len(arrays)))))

    if common_backend([LOCATORS[type(array)](array)[1] for array in given.values()]):
        return with_literals(given)
    with _stream_of(leader):
        natives = adopt_all([operands[i] for i in given], list(given.values()))
        result = with_literals(dict(zip(given, natives, strict=True)))
        if not isinstance(natives[0], np.ndarray):
            from warpfold.backends.lifetimes import outlast_work

            # Nothing but a wait orders another library's later work after a write on this stream.
            is_ordered = is_tensor if is_tensor(leader) else is_cupy
            outlast_work(natives, wait=not all(is_ordered(arrays[i]) for i in written))
        for tensor in filter(is_tensor, (arrays[i] for i in written)):
            from warpfold.backends.torch_arrays import mark_written

            mark_written(tensor)
        if type(result) is tuple:
            return tuple(export(one, leader) for one in result)
        return result if result is None else export(result, leader)


@contextmanager
def _stream_of(leader: Array) -> Iterator[None]:
    """A call that a CUDA tensor leads stays on PyTorch's stream, whatever the other arrays are."""
    if is_tensor(leader) and leader.is_cuda:
        from warpfold.backends.tensors import gpu_backend

        backend = gpu_backend(leader.get_device())  # first, since it explains a missing CuPy
        from warpfold.backends.cuda import using

        with backend.activate(), using(backend.stream()):
            yield
    else:
        yield
