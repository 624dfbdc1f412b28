"""Gradients of warpfold's functions."""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from warpfold.backends.adoption import adopt_all, export, is_cupy, is_literal, is_tensor
from warpfold.backends.base import Array
from warpfold.backends.lists import ArrayList, members
from warpfold.backends.namespaces import dtype_name, is_float_array
from warpfold.call import invocation_of
from warpfold.families.maps.general import apply
from warpfold.family import Op, Operand
from warpfold.rule import Forward, Rule


@cache
def rule_for(op: Op) -> Rule:
    """Each family has its rules in a module `gradient`, beside the class that declares it."""
    package = type(op.family).__module__.rpartition(".")[0]
    rules: dict[str, Rule] = importlib.import_module(f"{package}.gradient").RULES
    if op.name not in rules:
        raise TypeError(f"{op.name} has no gradient")
    return rules[op.name]


def vjp(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[[Any], dict[str, Array]]]:
    """Calls `function`, and gives its result and a pullback.

    The pullback takes an array shaped as the result, or a tuple of them for several results, and gives the gradient
    of each float array among the arguments, by parameter name. Those arrays must not change in between.
    """
    op, settings, given, out = invocation_of(function, *args, **kwargs)
    if out is not None:
        raise TypeError("vjp takes no out=, which could overwrite what the gradient needs")
    operands, leader = op.family.operands(op.request(*settings), len(given)), given[0]
    inputs = {
        one.name: _native(one, array, is_first=not i)
        for i, (one, array) in enumerate(zip(operands, given, strict=True))
    }
    wanted = tuple(
        name for name, array in inputs.items() if is_float_array(array) and not isinstance(array, np.generic)
    )
    if not wanted:
        raise TypeError(f"{operands[0].name} is {dtype_name(inputs[operands[0].name])}, so there is no gradient")
    result, kept, pull = rule_for(op)(Forward(op, settings, inputs, wanted))
    results = result if isinstance(result, tuple) else (result,)
    if not any(map(is_float_array, results)):
        raise TypeError(f"the result is {dtype_name(results[0])}, so there is no gradient")

    def exported(array: Array) -> Array:
        if operands[0].is_list:
            return (
                array
                if isinstance(array, list) or inputs[operands[0].name][0] is leader[0]
                else export(array, leader[0])
            )
        return array if inputs[operands[0].name] is leader else export(array, leader)

    def pullback(dy: Any) -> dict[str, Array]:
        if isinstance(result, tuple) and (not isinstance(dy, tuple) or len(dy) != len(result)):
            raise TypeError(f"dy must be a tuple with an array, or None, for each of {len(result)} results")
        dys = tuple(map(_checked_dy, dy if isinstance(result, tuple) else (dy,), results))
        if all(one is None for one in dys):
            raise TypeError("dy must hold an array for a float result")
        gradients = pull(kept, dys if isinstance(result, tuple) else dys[0])
        return {name: exported(gradients[name]) for name in wanted if name in gradients}

    return tuple(map(exported, result)) if isinstance(result, tuple) else exported(result), pullback


def _native(operand: Operand, array: Array, is_first: bool) -> Array:
    if operand.is_list:
        return ArrayList(
            _native(one, item, True) for one, item in zip(members(operand, len(array)), array, strict=True)
        )
    if getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise RuntimeError(f"{operand.name} requires grad, which vjp would not record: detach it, or use autograd")
    if array is None or is_tensor(array) or is_cupy(array) or (is_literal(array) and not is_first):
        return array
    return adopt_all([operand], [array])[0]


def _checked_dy(dy: Any, result: Array) -> Array:
    if dy is None or not is_float_array(result):
        return None
    if is_literal(dy):
        dy = apply("dy", "dy", {"result": result, "dy": dy})
    dy = _native(Operand("dy"), dy, is_first=True)
    if not is_float_array(dy):
        raise TypeError(f"dy must be an array of floats, not of {dtype_name(dy)}")
    if tuple(dy.shape) != tuple(result.shape):
        raise ValueError(f"dy has shape {tuple(dy.shape)}, but the result has shape {tuple(result.shape)}")
    return dy
