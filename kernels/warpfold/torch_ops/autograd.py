"""One node of autograd's graph, for any op: it runs the op's rule, and saves the arrays that the rule keeps."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from warpfold.backends.base import Array
from warpfold.call import run
from warpfold.family import Access, Op, Operand
from warpfold.gradients import rule_for
from warpfold.rule import Forward

_is_transformed, _is_autocasting = torch._C._are_functorch_transforms_active, torch._C._is_any_autocast_enabled
_AS_IT_IS = nullcontext()


def autograd_route(op: Op, operands: Sequence[Operand]) -> Callable[..., Any]:
    """A function of (settings, inputs, out), for a call in which some tensor requires grad."""
    names = [operand.name for operand in operands]
    updated = next((operand.name for operand in operands if operand.access is Access.UPDATE), None)
    has_list = any(operand.is_list for operand in operands)

    def call(settings: tuple[Any, ...], inputs: tuple[Array, ...], out: Any, *_: object) -> Any:
        if out is not None:
            raise RuntimeError("out= has no gradient, but an argument requires grad; call under torch.no_grad()")
        refuse_transforms()
        named = dict(zip(names, inputs, strict=True))
        wanted = [name for name, array in named.items() if isinstance(array, Tensor) and array.requires_grad]
        sources = wanted
        if updated:
            _check_updatable(named[updated], updated)
            sources = [updated, *(name for name in wanted if name != updated)]  # autograd wants it first
        # For each of the node's tensors: its operand, and its place there if that is a list.
        places: list[tuple[str, int | None]] = [(name, None) for name in sources]
        tensors = [named[name] for name in sources]
        if has_list:
            wanted, tensors, places = names[:1], inputs[0], [(names[0], i) for i in range(len(inputs[0]))]
        return _apply(*tensors, (Forward(op, settings, named, tuple(wanted)), places, updated))

    return call


def refuse_transforms() -> None:
    if _is_transformed():
        raise TypeError("warpfold cannot run inside a torch.func transform, such as vmap, grad or jvp")


def _check_updatable(tensor: Array, name: str) -> None:
    """Autograd checks this too, but only once the tensor has been changed."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, since another argument requires grad")
    base = tensor if tensor._base is None else tensor._base
    if (base.requires_grad and base.is_leaf) or (tensor.requires_grad and tensor.is_leaf):
        raise RuntimeError(f"{name} is a leaf that requires grad, or a view of one, so it cannot be changed in place")


class Warpfold(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        call, ctx.places, updated = arguments[-1]
        try:
            result, kept, ctx.pullback = rule_for(call.op)(call)
        except TypeError as error:
            if updated:
                raise
            return _without_gradient(call, error)
        results = result if type(result) is tuple else (result,)
        for array in (*results, *arguments[:-1]):
            if not isinstance(array, Tensor):
                raise TypeError(f"{next(iter(call.inputs))} must be a tensor, since another argument requires grad")
            if array.is_complex():
                raise TypeError(f"{call.op.name} has no gradient for complex numbers; {_advice(call)}")
        if updated:
            ctx.mark_dirty(result)
        ctx.set_materialize_grads(False)
        ctx.name, ctx.wanted, ctx.gives_tuple = call.op.name, call.wanted, results is result
        ctx.kept = {name: None if isinstance(array, Tensor) else array for name, array in kept.items()}
        ctx.save_for_backward(*[array if isinstance(array, Tensor) else None for array in kept.values()])
        return result

    @staticmethod
    def backward(ctx: Any, *dys: Array) -> tuple[Array, ...]:
        # Left to a later backward pass, the error would not come if that pass had another path to its inputs.
        if torch.is_grad_enabled():
            raise RuntimeError(f"warpfold's {ctx.name} has no second derivative, so it refuses create_graph=True")
        if dys[0] is None and all(dy is None for dy in dys):
            return (None,) * (len(ctx.places) + 1)
        pairs = zip(ctx.kept.items(), ctx.saved_tensors, strict=True)
        kept = {name: other if tensor is None else tensor for (name, other), tensor in pairs}
        with torch._C._DisableAutocast() if _is_autocasting() else _AS_IT_IS:
            gradients = ctx.pullback(kept, dys if ctx.gives_tuple else dys[0])
        for name in ctx.wanted:
            if name not in gradients:
                raise RuntimeError(f"warpfold's {ctx.name} has no gradient by {name}; pass {name}.detach()")
        return *[
            None if name not in ctx.wanted else gradients[name] if member is None else gradients[name][member]
            for name, member in ctx.places
        ], None


# Function.apply only adds checks for torch.func, which cost as much as a launch.
_apply = super(torch.autograd.Function, Warpfold).apply


def _without_gradient(call: Forward, refusal: TypeError) -> Any:
    """Positions and counts need no rule. A bad argument raises its own error here."""
    result = run(call.op, call.settings, tuple(call.inputs.values()))
    results = result if type(result) is tuple else (result,)
    if any(not isinstance(one, Tensor) or one.is_floating_point() or one.is_complex() for one in results):
        raise RuntimeError(f"{refusal}; {_advice(call)}") from None
    return result


def _advice(call: Forward) -> str:
    return f"{call.wanted[0]} requires grad, so pass {call.wanted[0]}.detach(), or call under torch.no_grad()"
