"""The plan behind a function call."""

import inspect
from collections.abc import Callable
from typing import Any

from warpfold.backends.base import Array, View
from warpfold.backends.guests import adopt_all
from warpfold.backends.locate import LOCATORS
from warpfold.dtypes import checked_dtype
from warpfold.ops import ReductionOp
from warpfold.plan import Plan
from warpfold.reductions import catalog, functions
from warpfold.reductions.plans import ReducePlan, ReduceToPlan, TracePlan

_GROUPS = {"var_mean": ("var", "mean"), "min_max": ("min", "max")}


def plan_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """The plan that `function(*args, **kwargs)` would use. Nothing is run."""
    if getattr(function, "__module__", None) != functions.__name__:
        raise TypeError(f"function must be one of warpfold's, not {function!r}")
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return _reduction_plan(function.__name__, bound.arguments)


def _view_and_device(array: Array, name: str) -> tuple[View, str]:
    signature: Any = LOCATORS[type(array)](array)[1]
    if signature is None:
        return _view_and_device(adopt_all({name: array})[0], name)
    backend = signature[0]
    return backend.view(signature, name), "cpu" if backend.target.backend == "numpy" else backend.target.backend


def _reduction_plan(name: str, arguments: dict[str, Any]) -> Plan:
    x, device = _view_and_device(next(iter(arguments.values())), "x")
    options: dict[str, Any] = {"strides": x.strides, "offset": x.offset, "device": device}
    if name == "trace":
        return TracePlan(x.shape, x.dtype, **options)
    if name == "reduce_to":
        return ReduceToPlan(arguments["op"], x.shape, x.dtype, arguments["shape"], **options)
    op = arguments.get("op", _GROUPS.get(name, name))
    if arguments.get("dtype") is not None:
        operator = ReductionOp.SUM if name == "sum" else ReductionOp.PRODUCT
        op = catalog.arithmetic(operator, checked_dtype(arguments["dtype"], "dtype"))
    return ReducePlan(op, x.shape, x.dtype, arguments["axis"], correction=arguments.get("correction", 1), **options)
