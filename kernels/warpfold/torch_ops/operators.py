"""Each op as an operator of PyTorch's dispatcher, made from its declaration alone.

`NAME.default` gives the results. `NAME.inplace` serves the calls that update an operand, which comes first.
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch

from warpfold.backends.base import Array
from warpfold.backends.lists import members
from warpfold.backends.tensors import has_tangent
from warpfold.backends.torch_arrays import mark_written, torch_dtype
from warpfold.call import checked_outs, out_operands, run
from warpfold.dtypes import checked_dtype
from warpfold.family import OPS_BY_NAME, Access, Op, Operand, result_views
from warpfold.torch_ops.autograd import autograd_route, refuse_transforms
from warpfold.torch_ops.encoding import decode, encode
from warpfold.view import View

_LIBRARY = torch.library.Library("warpfold", "DEF")
_ARGUMENTS = "Tensor[] tensors, str call, SymInt[] sizes"
# A result's memory order follows its input's, so a compiler must not lay the input out anew.
_TAGS = (getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order), torch.Tag.pt2_compliant_tag)


def register_all() -> None:
    """A saved program may call any op, so all are declared now: a family's functions and rules import its ops."""
    families = importlib.import_module("warpfold.families")
    for module in pkgutil.walk_packages(families.__path__, "warpfold.families."):
        if module.name.endswith((".functions", ".gradient")):
            importlib.import_module(module.name)
    for op in OPS_BY_NAME.values():
        operator_for(op)


@cache
def operator_for(op: Op) -> Any:
    for name, schema, adapted in (
        (op.name, f"({_ARGUMENTS}) -> Tensor[]", partial),
        (f"{op.name}.inplace", f"(Tensor(a!) updated, {_ARGUMENTS}) -> ()", _in_place),
    ):
        _LIBRARY.define(name + schema, tags=_TAGS)
        _LIBRARY.impl(name, adapted(_kernel, op), "CompositeExplicitAutograd")
        _LIBRARY.impl(name, adapted(_autograd_kernel, op), "Autograd")
        torch.library.register_fake(f"warpfold::{name}", adapted(_fake_kernel, op), lib=_LIBRARY)
    return getattr(torch.ops.warpfold, op.name)


def _in_place(kernel: Callable[..., Any], op: Op) -> Callable[..., None]:
    def in_place(updated: Array, tensors: list[Array], call: str, sizes: list[Any]) -> None:
        kernel(op, tensors, call, sizes, updated)

    return in_place


def dispatch(op: Op, settings: tuple[Any, ...], inputs: tuple[Array, ...], out: Any) -> Any:
    """`run`, through the dispatcher."""
    refuse_transforms()
    tensors, call, sizes = encode(op, settings, inputs)
    outputs, operator = _outputs(op, call, tensors, sizes), operator_for(op)
    if _operands(op, settings, inputs)[0].access is Access.UPDATE:
        operator.inplace(tensors[0], tensors[1:], call, sizes)
        return inputs[0]
    if out is None:
        results = operator.default(tensors, call, sizes)
        return results[0] if isinstance(outputs, View) else tuple(results)
    outs = out if type(out) is tuple else (out,)
    checked_outs(outputs, tuple(map(_view, out_operands(type(out), len(outs)), outs)), type(out))
    if torch.is_grad_enabled() and any(one.requires_grad for one in (*tensors, *outs)):
        raise RuntimeError("out= has no gradient, but an argument requires grad; call under torch.no_grad()")
    for one, result in zip(outs, operator.default(tensors, call, sizes), strict=True):
        one.copy_(result)
    return out


def _operands(op: Op, settings: tuple[Any, ...], inputs: tuple[Array, ...]) -> Sequence[Operand]:
    return op.family.operands(op.request(*settings), len(inputs))


def _listed(result: Any) -> list[Array]:
    return list(result) if type(result) is tuple else [result]


def _kernel(op: Op, tensors: list[Array], call: str, sizes: list[int], *updated: Array) -> list[Array]:
    settings, inputs = decode(op, call, [*updated, *tensors], sizes)
    if torch.is_grad_enabled() or torch._C._is_any_autocast_enabled():  # both have had their turn
        with torch.no_grad(), torch._C._DisableAutocast():
            return _listed(run(op, settings, inputs))
    return _listed(run(op, settings, inputs))


def _autograd_kernel(op: Op, tensors: list[Array], call: str, sizes: list[Any], *updated: Array) -> Any:
    every = [*updated, *tensors]
    refuse_transforms()
    if any(map(has_tangent, every)):
        raise RuntimeError("a tensor has a tangent, and warpfold has no forward-mode gradients")
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in every):
        # The rule's own calls come back here with grad disabled, and those are what a compiler sees.
        settings, inputs = decode(op, call, every, sizes)
        with torch._C._DisableAutocast():
            return _listed(autograd_route(op, _operands(op, settings, inputs))(settings, inputs, None))
    with torch._C._AutoDispatchBelowAutograd():
        if not updated:
            return operator_for(op).default(tensors, call, sizes)
        operator_for(op).inplace(*updated, tensors, call, sizes)
    return mark_written(*updated)


def _fake_kernel(op: Op, tensors: list[Array], call: str, sizes: list[Any], *updated: Array) -> list[Array]:
    every = [*updated, *tensors]
    return [
        every[0].new_empty_strided(
            view.shape, [stride // view.dtype.itemsize for stride in view.strides], dtype=torch_dtype(view.dtype)
        )
        for view in result_views(_outputs(op, call, every, sizes))
    ]


def _outputs(op: Op, call: str, tensors: list[Array], sizes: list[Any]) -> View | tuple[View, ...]:
    """The family's own checks and results, on sizes that may be symbolic."""
    settings, inputs = decode(op, call, tensors, sizes)
    request, operands = op.request(*settings), _operands(op, settings, inputs)
    if devices := {tensor.device for tensor in tensors} - {tensors[0].device}:
        raise ValueError(f"{operands[0].name} is on {tensors[0].device}, but another array is on {devices.pop()}")
    first = _view(operands[0], inputs[0])

    def view(operand: Operand, array: Any) -> Any:
        if array is None and operand.optional:
            return None
        if array is None or isinstance(array, torch.Tensor):
            return _view(operand, array)
        literal = op.family.from_literal(request, operand.name, array, first.dtype)
        return View(literal.shape, literal.strides, checked_dtype(literal.dtype, operand.name))

    try:
        problem = op.family.checked(request, (first, *map(view, operands[1:], inputs[1:])))
    except (TypeError, ValueError):
        # A compiler makes symbols of all integers, even of those that must be plain numbers.
        if not any(isinstance(size, torch.SymInt) for size in sizes):
            raise
        return _outputs(op, call, tensors, list(map(int, sizes)))
    return op.family.outputs(problem)


def _view(operand: Operand, tensor: Any) -> Any:
    if operand.is_list:
        return tuple(map(_view, members(operand, len(tensor)), tensor))
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{operand.name} must be a tensor in a call that PyTorch traces, not {type(tensor).__name__}")
    dtype = checked_dtype(tensor.dtype, operand.name)
    return View(tuple(tensor.shape), tuple(stride * dtype.itemsize for stride in tensor.stride()), dtype)
