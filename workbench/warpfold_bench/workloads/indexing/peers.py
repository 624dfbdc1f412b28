"""Indexing as each peer's users write it. A form takes the table, the index arrays and any source."""

import math
from collections.abc import Callable
from typing import Any

from warpfold_bench.arrays import Array, numpy_dtype
from warpfold_bench.errors import Unsupported
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import is_float, size_of
from warpfold_bench.workloads.indexing.access import COMBINERS, Access, flat_position, indexed_extents

Forms = dict[str, Callable[..., Any]]


def numpy_forms(access: Access, case: Case, xp: Any) -> Forms:
    if access.function == "index_select":
        return {"take": lambda x, index: xp.take(x, index, axis=case.axes[0])}
    where = access.subscript(xp, case)

    def cells(x: Array) -> Array:
        if not case.axes and not x.flags.c_contiguous:
            raise Unsupported("a view that is not contiguous has no flat view to write through")
        return x if case.axes else x.reshape(-1)

    if not access.writes:
        return {"subscript": lambda x, *indices: x[where(indices)]}
    if not access.combine:
        return {"subscript": lambda x, *rest: cells(x).__setitem__(where(rest[:-1]), rest[-1])}
    ufunc = getattr(xp, COMBINERS[access.combine].ufunc)
    forms: Forms = {"at": lambda x, *rest: ufunc.at(cells(x), where(rest[:-1]), rest[-1])}

    def mean(x: Array, *rest: Array) -> None:
        counts = xp.ones(x.shape, "int32")
        ufunc.at(counts, where(rest[:-1]), 1)
        forms["at"](x, *rest)
        x /= counts

    if access.combine == "mean":
        return {"at": mean}

    def by_bincount(x: Array, *rest: Array) -> None:
        indices = [index.astype("int64", copy=False) for index in rest[:-1]]
        position = flat_position(where(indices), _extents(access, case)).reshape(-1)
        sums = xp.bincount(position, rest[-1].reshape(-1), x.size).reshape(x.shape)
        x += (sums if is_float(case.dtype) else sums.astype("int64")).astype(numpy_dtype(case.dtype))

    return forms | ({"bincount": by_bincount} if _is_histogram(access, case) else {})


def torch_forms(access: Access, case: Case, torch: Any) -> Forms:
    dim, moved = (case.axes or (0,))[0], access.moved_shape(case)
    # Only some of these functions take int32, and none anything narrower.
    narrowest = ("int32", "int64") if case.axes and not access.along_axis else ("int64",)
    usable = (lambda index: index) if case.index_dtype in narrowest else torch.Tensor.long

    def expanded(index: Any) -> Any:
        return index.long().view(-1, *[1] * (len(moved) - dim - 1)).expand(moved)

    def index_put(x: Any, *rest: Any) -> Any:
        if case.axes or x.is_contiguous():
            indices = tuple(usable(index) for index in rest[:-1])
            return (x if case.axes else x.view(-1)).index_put_(indices, rest[-1], accumulate=bool(access.combine))
        if case.deterministic:
            raise Unsupported("put_ has no deterministic mode")
        return x.put_(usable(rest[0]), rest[1], accumulate=bool(access.combine))

    def flat_index_add(x: Any, *rest: Any) -> Any:
        """By atomics, where `index_put_` sorts."""
        extents, src = indexed_extents(case), rest[-1]
        position = flat_position(tuple(index.long() for index in rest[:-1]), extents).reshape(-1)
        table = x.view(math.prod(extents), -1)
        return table.index_add_(0, position, src.reshape(len(position), table.shape[1]))

    forms: Forms
    match access.function, access.combine:
        case "index_select", _:
            return {
                "index_select": lambda x, index: x.index_select(dim, usable(index)),
                "gather": lambda x, index: x.gather(dim, expanded(index)),
            }
        case "gather", _:
            return {"gather": lambda x, index: x.gather(dim, usable(index))}
        case "index_add", _:
            forms = {
                "index_add": lambda x, index, src: x.index_add_(dim, usable(index), src),
                "scatter_add": lambda x, index, src: x.scatter_add_(dim, expanded(index), src),
            }
        case "index_put", _:
            forms = {"index_put": index_put}
            if access.combine and case.view == "contiguous":
                forms["index_add"] = flat_index_add
        case _, None:
            return {"scatter": lambda x, index, src: x.scatter_(dim, usable(index), src)}
        case _, "add":
            forms = {"scatter_add": lambda x, index, src: x.scatter_add_(dim, usable(index), src)}
        case _, str(combine) if how := COMBINERS[combine].torch:
            return {"scatter_reduce": lambda x, index, src: x.scatter_reduce_(dim, usable(index), src, how)}
        case _:
            raise Unsupported("PyTorch has no bitwise scatters")
    return forms | ({"bincount": _torch_bincount(access, case, torch)} if _is_histogram(access, case) else {})


def _torch_bincount(access: Access, case: Case, torch: Any) -> Callable[..., Any]:
    subscripts: dict[Any, Any] = {}

    def by_bincount(x: Any, *rest: Any) -> None:
        if x.device not in subscripts:
            subscripts[x.device] = access.subscript(torch, case, device=x.device)
        coordinates = subscripts[x.device]([index.long() for index in rest[:-1]])
        position = flat_position(coordinates, _extents(access, case)).reshape(-1)
        sums = torch.bincount(position, rest[-1].reshape(-1), x.numel()).view(x.shape)
        x += (sums if x.is_floating_point() else sums.long()).to(x.dtype)

    return by_bincount


def jax_forms(access: Access, case: Case, jnp: Any) -> Forms:
    if access.function == "index_select":
        return {"take": lambda x, index: jnp.take(x, index, axis=case.axes[0])}
    if access.function == "gather":
        lines = tuple(slice(None if axis in case.axes else n) for axis, n in enumerate(case.index_shape or ()))
        return {"take_along_axis": lambda x, index: jnp.take_along_axis(x[lines], index, axis=case.axes[0])}
    how = COMBINERS[access.combine].jax if access.combine else "set"
    if how is None:
        raise Unsupported("JAX has no bitwise scatters")

    def update(x: Any, *rest: Any) -> Any:
        cells = (x if case.axes else x.reshape(-1)).at[access.subscript(jnp, case)(rest[:-1])]
        return getattr(cells, how)(rest[-1]).reshape(case.shape)

    def mean(x: Any, *rest: Any) -> Any:
        return (update(x, *rest) / update(jnp.ones(x.shape, "int32"), *rest[:-1], 1)).astype(x.dtype)

    return {"at": mean if access.combine == "mean" else update}


def _is_histogram(access: Access, case: Case) -> bool:
    """Whether each value that is added has an index of its own, and float64, which `bincount` adds in, holds it."""
    one_each = access.along_axis or len(case.axes) in (0, len(case.shape))
    exact = is_float(case.dtype) or (size_of(case.dtype) <= 4 and case.dtype != "bool")
    return access.combine == "add" and one_each and exact


def _extents(access: Access, case: Case) -> tuple[int, ...]:
    return case.shape if access.along_axis else indexed_extents(case)
