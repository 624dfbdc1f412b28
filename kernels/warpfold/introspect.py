"""The plan behind a function call."""

import inspect
from collections.abc import Callable
from typing import Any

from warpfold.backends.base import Array, View
from warpfold.backends.guests import adopt_all
from warpfold.backends.locate import LOCATORS
from warpfold.dtypes import checked_dtype
from warpfold.families.indexing import functions as indexing_functions
from warpfold.families.indexing.call import named_arrays
from warpfold.families.indexing.literals import is_literal, literal_as_array
from warpfold.families.indexing.plans import IndexingPlan
from warpfold.families.indexing.problem import Request, pose
from warpfold.families.reductions import catalog, functions
from warpfold.families.reductions.plans import ReducePlan, ReduceToPlan, TracePlan
from warpfold.plan import Plan

_GROUPS = {"var_mean": ("var", "mean"), "min_max": ("min", "max")}


def plan_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """The plan that `function(*args, **kwargs)` would use. Nothing is run."""
    module = getattr(function, "__module__", None)
    if module not in (functions.__name__, indexing_functions.__name__):
        raise TypeError(f"function must be one of warpfold's, not {function!r}")
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    make_plan = _reduction_plan if module == functions.__name__ else _indexing_plan
    return make_plan(function.__name__, bound.arguments)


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
        op = catalog.arithmetic(name, checked_dtype(arguments["dtype"], "dtype"))
    return ReducePlan(op, x.shape, x.dtype, arguments["axis"], correction=arguments.get("correction", 1), **options)


def _indexing_plan(name: str, arguments: dict[str, Any]) -> Plan:
    table, index = list(arguments.values())[:2]
    per_axis = name == "index_put" and isinstance(index, tuple)
    reduction = arguments.get("reduction", arguments.get("accumulate", "add"))
    promises = (arguments.get("unique_indices", False), arguments.get("deterministic", False))
    request = Request(name, arguments.get("axis"), reduction, per_axis, arguments["mode"], *promises)
    indices = index if per_axis else (index,)
    table_name, index_names, values_name = request.argument_names(len(indices))
    table_view, device = _view_and_device(table, table_name)
    views = {
        key: _view_and_device(literal_as_array(one, key, table_view.dtype) if is_literal(key, one) else one, key)[0]
        for key, one in named_arrays(request, table, indices, arguments[values_name]).items()
    }
    index_views = tuple(views[key] for key in index_names)
    return IndexingPlan._of(pose(request, table_view, index_views, views.get(values_name)), index_views, device)
