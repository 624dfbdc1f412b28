"""A peer's whole answer to one reduction or a group of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from warpfold_bench.arrays import Array
from warpfold_bench.errors import Unsupported
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import DTYPES, is_float
from warpfold_bench.workloads.op import axis_argument
from warpfold_bench.workloads.reductions.rows import as_rows
from warpfold_bench.workloads.reductions.table import Reduction, Step, float_tensor

Pair = tuple[str, str]


def namespace(peer: str, library: Any) -> Any:
    return library.numpy if peer == "jax" else library


def like(peer: str, x: Array) -> dict[str, Any]:
    return {"dtype": x.dtype, "device": x.device} if peer == "torch" else {"dtype": x.dtype}


def conversion(peer: str, dtype: str, library: Any) -> Step:
    if peer == "torch":
        wanted = getattr(library, dtype)
        return lambda x: x.to(wanted)
    return lambda x: x if x.dtype.name == dtype else x.astype(dtype)


def widening(peer: str, dtype: str, library: Any, of_integers: str = "float64") -> Step:
    """To a type in which arithmetic keeps the accuracy that is asked for."""
    wide = of_integers if not is_float(dtype) else dtype if DTYPES[dtype].size > 2 else "float32"
    return conversion(peer, wide, library)


def of_widened_fp8(peer: str, case: Case, library: Any, make: Callable[[Case, Any], dict[str, Any]]) -> dict[str, Any]:
    """No peer reduces fp8 as it is: its users convert it first. float16 is enough for an extreme."""
    if DTYPES[case.dtype].kind != "fp8":
        return make(case, library)

    def through(widened: Step, form: Any, x: Array, *others: Array) -> Array:
        return form(widened(x), *others)

    return {
        f"{name}-{dtype}": partial(through, conversion(peer, dtype, library), form)
        for dtype in ("float32", "float16")
        for name, form in make(replace(case, dtype=dtype), library).items()
    }


def forms(peer: str, members: Sequence[Reduction], case: Case, library: Any) -> dict[str, Step]:
    if peer == "torch" and not case.axes and case.shape:
        raise Unsupported("PyTorch reads dim=() as every axis")
    steps = [step_of(peer, member, case, library) for member in members]
    if len(steps) == 1:
        return {"usual": steps[0]}
    separate: dict[str, Step] = {"separate": lambda x: tuple(step(x) for step in steps)}
    names = [member.name for member in members]
    pairs = _torch_pairs(names, case, library) if peer == "torch" else {}

    def paired(x: Array) -> tuple[Array, ...]:
        found = {name: result for pair, both in pairs.items() for name, result in zip(pair, both(x), strict=True)}
        return tuple(found[name] if name in found else step(x) for name, step in zip(names, steps, strict=True))

    return {"paired": paired, **separate} if pairs else separate


def renamed(result: Any, dtype: Any) -> Any:
    """PyTorch gives the right bits under another name: int64 for a sum of unsigned, uint8 for `any` of uint8."""
    return result if result.dtype == dtype else result.view(dtype)


def step_of(peer: str, member: Reduction, case: Case, library: Any) -> Step:
    name, dtype = member.name, member.result_dtype(case.dtype)
    match peer:
        case "numpy" | "cupy":
            return member.numpy(library, name, case)
        case "torch":
            step, wanted = member.torch(library, name, case), getattr(library, dtype)
            return lambda x: renamed(step(x), wanted)
        case "jax":
            step = member.jax(library, name, case) if member.jax else member.numpy(library.numpy, name, case)
            if is_float(dtype) and not is_float(case.dtype):
                return lambda x: step(x.astype(dtype))  # JAX would choose float32 for narrow integers
            return step
    raise Unsupported(f"{peer} has no reductions")


def _torch_pairs(names: Sequence[str], case: Case, torch: Any) -> dict[Pair, Callable[[Array], Any]]:
    """The calls that give two of the group's results from one read, no result twice."""
    dim = axis_argument(case)

    def on_one_axis(function: Any) -> Callable[[Array], Any]:
        if isinstance(dim, int):
            return lambda x: function(x, dim=dim)
        return lambda x: function(as_rows(torch, case, x), dim=-1)

    offered = {
        ("var", "mean"): lambda x: torch.var_mean(float_tensor(x), dim),
        ("std", "mean"): lambda x: torch.std_mean(float_tensor(x), dim),
        ("max", "argmax"): on_one_axis(torch.max),
        ("min", "argmin"): on_one_axis(torch.min),
        ("min", "max"): torch.aminmax if dim is None else on_one_axis(torch.aminmax),
    }
    left, chosen = set(names), {}
    for pair, both in offered.items():
        if left >= set(pair):
            left -= set(pair)
            chosen[pair] = both
    return chosen
