"""An input that is a list of arrays. Kernels get one pointer for it: to a table of the arrays' addresses.

A list is its op's only input, and is read whole before any result is written, so `out` may overlap its arrays.
"""

import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from warpfold.backends.base import Array, KernelBackend, Runner, Signature, Workspace
from warpfold.backends.guests import FromLiteral, guest_route
from warpfold.backends.locate import LOCATORS, common_backend
from warpfold.family import Operand
from warpfold.view import View


class ArrayList(tuple[Array, ...]):
    __slots__ = ()


def as_list(arrays: Any, name: str) -> ArrayList:
    if hasattr(arrays, "shape") or isinstance(arrays, str | Mapping) or not isinstance(arrays, Iterable):
        raise TypeError(f"{name} must be a list of arrays, not {type(arrays).__name__}")
    if not (listed := ArrayList(arrays)):
        raise ValueError(f"{name} must hold at least one array")
    return listed


def _locate(arrays: ArrayList) -> tuple[Any, Signature]:
    addresses, signatures = zip(*[LOCATORS[type(one)](one) for one in arrays], strict=True)
    return addresses, (common_backend(signatures) if all(signatures) else None, signatures)


LOCATORS[ArrayList] = _locate


def members(operand: Operand, count: int) -> list[Operand]:
    return [Operand(f"{operand.name}[{i}]") for i in range(count)]


def views_of_list(signature: Signature, name: str) -> tuple[View, ...]:
    return tuple(signature[0].view(own, f"{name}[{i}]") for i, own in enumerate(signature[1]))


def list_guest_route(
    run: Callable[..., Any], operands: Sequence[Operand], signatures: Sequence[Any], from_literal: FromLiteral
) -> Callable[..., Any]:
    """`guest_route`, with the list's arrays as so many inputs."""
    own = signatures[0][1]
    if () in own:
        raise TypeError(f"{operands[0].name}[{own.index(())}] must be an array, not None")
    route = guest_route(
        lambda settings, natives, out: run(settings, (ArrayList(natives),), out),
        [*members(operands[0], len(own)), *operands[1:]],
        [*own, *signatures[1:]],
        from_literal,
    )
    return lambda settings, inputs, *rest: route(settings, tuple(inputs[0]), *rest)


def through_table(backend: KernelBackend, launch: Runner, appendix: bytes) -> Runner:
    """The table holds the addresses, and then `appendix`."""

    def upload_and_launch(pointers: tuple[Any, ...], workspace: Workspace, inputs: Any, results: Any) -> None:
        table = backend.upload(np.frombuffer(array.array("Q", pointers[0]).tobytes() + appendix, np.uint8))
        launch((LOCATORS[type(table)](table)[0], *pointers[1:]), workspace)

    return upload_and_launch
