"""JAX under `jit`. Its arrays are always row-major, so a view is taken inside the compiled function, which fuses it."""

import os
from functools import partial
from typing import Any

import numpy as np

# Left to itself, JAX takes three quarters of the GPU's memory as it starts.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp

from warpfold_bench.arrays import Array, copy_of
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls import numpy_like
from warpfold_bench.impls.call import Call
from warpfold_bench.impls.functions import axis_argument
from warpfold_bench.inputs import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import is_float
from warpfold_bench.spec.traffic import fold_length

jax.config.update("jax_enable_x64", True)

_UPDATES = {"sum": "add", "prod": "multiply", "max": "max", "min": "min"}


def bind(impl: str, case: Case, stored: Operands, device: Device) -> Call:
    writes = case.operation.family == "write"
    if writes and case.view != "contiguous":
        raise Unsupported("JAX has no views to write through")
    if case.deterministic:
        raise Unsupported("JAX's deterministic mode cannot be set for one call")
    target = _jax_device(device)
    arrays: list[Any] = []

    def own_copy(array: Array) -> Any:
        with jax.default_device(target):
            return jnp.array(array if device.xp is np else jnp.from_dlpack(array), copy=True)

    def reload() -> None:
        device.synchronize()
        arrays[:] = jax.block_until_ready([own_copy(array) for array in stored])

    def run() -> Any:
        # JAX has a stream of its own, so the call waits for it. A destination is donated, and so updated in place.
        result = jax.block_until_ready(compiled(*arrays))
        if writes:
            arrays[0] = result
        return result

    def results(returned: Any) -> list[Array]:
        share = np.asarray if device.xp is np else device.xp.from_dlpack
        return [copy_of(share(item)) for item in jax.tree.leaves(returned)]  # JAX's own are not ours to poison

    def scratch_bytes() -> int | None:
        analysis = compiled.memory_analysis()
        return None if analysis is None else int(analysis.temp_size_in_bytes)

    reload()
    with jax.default_device(target):
        compiled = jax.jit(partial(_compute, case), donate_argnums=(0,) if writes else ()).lower(*arrays).compile()
    return Call(run, results, scratch_bytes, reload, reuses_output=True)


def _jax_device(device: Device) -> Any:
    if device.info.kind != "cuda":
        return jax.devices("cpu")[0]
    try:
        return jax.devices("gpu")[device.xp.cuda.Device().id]
    except RuntimeError as error:
        raise Unsupported(f"this JAX cannot use the GPU: {error}") from error


def _compute(case: Case, x: Any, *rest: Any) -> Any:
    op = case.operation
    indices, src = (rest[:-1], rest[-1]) if op.family == "write" else (rest, None)
    operands = Operands(x, indices, src).viewed(case, jnp)
    if not op.is_indexing:
        return numpy_like.reductions(case, partial(_reduction, case))(operands.x)
    if op.function == "index_select":
        return jnp.take(operands.x, operands.indices[0], axis=case.axes[0])
    if op.function == "gather":
        lines = tuple(slice(None if axis in case.axes else n) for axis, n in enumerate(case.index_shape or ()))
        return jnp.take_along_axis(operands.x[lines], operands.indices[0], axis=case.axes[0])
    (fold,) = op.folds or ("set",)
    if fold.startswith("bitwise_"):
        raise Unsupported("JAX has no bitwise scatters")
    cells = x.at[numpy_like.subscript(jnp, case, operands.indices)] if case.axes else x.reshape(-1).at[indices[0]]
    return getattr(cells, _UPDATES.get(fold, fold))(src).reshape(case.shape)


def _reduction(case: Case, fold: str) -> numpy_like.Reduction:
    if fold.startswith("bitwise_"):
        return partial(getattr(jax.lax, fold.replace("bitwise", "reduce")), axes=case.axes)
    if fold in ("argmax", "argmin", "count_nonzero") and 0 < fold_length(case) < 2**31:
        return lambda x: _counted_in_32_bits(case, fold, x).astype("int64")
    step = numpy_like.reduction(jnp, case, fold)
    if fold == "logsumexp":
        step = partial(jax.nn.logsumexp, axis=axis_argument(case))
    if fold in ("mean", "var", "std", "norm2", "logsumexp") and not is_float(case.dtype):
        return lambda x: step(x.astype("float64"))  # JAX would choose float32 for narrow integers
    return step


def _counted_in_32_bits(case: Case, fold: str, x: Any) -> Any:
    """As JAX does by default. Other cases need its 64-bit mode, which must not slow these."""
    if fold == "count_nonzero":
        return jnp.sum(x != 0, axis=case.axes, dtype="int32")
    if len(case.axes) == 1:
        return getattr(jax.lax, fold)(x, case.axes[0], "int32")
    lines = numpy_like.flattening(jnp, case)(x)
    return getattr(jax.lax, fold)(lines, lines.ndim - 1, "int32")
