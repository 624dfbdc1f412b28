"""Calls that PyTorch follows. Each route deals with one concern, and hands what is left back to `run`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from warpfold.backends.base import AUTOCAST, DISPATCHED, Signature
from warpfold.family import Op, Operand
from warpfold.torch_ops.autocast import autocast_route
from warpfold.torch_ops.autograd import autograd_route
from warpfold.torch_ops.operators import dispatch


def followed_route(
    op: Op, settings: tuple[Any, ...], operands: Sequence[Operand], reasons: Collection[Signature]
) -> Callable[..., Any]:
    """Stands in for a prepared call. `operands` are its inputs'."""
    if AUTOCAST in reasons:
        return autocast_route(op, settings)
    if DISPATCHED in reasons:
        return lambda settings, inputs, out, *_: dispatch(op, settings, inputs, out)
    return autograd_route(op, operands)
