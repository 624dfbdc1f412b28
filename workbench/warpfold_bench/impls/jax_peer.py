"""JAX under `jit`. Its arrays are always row-major, so a view is taken inside the compiled function, at no cost."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

# Left to itself, JAX takes three quarters of the GPU's memory as it starts.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp

from warpfold_bench.arrays import Array, copy_of
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.impls.runnable import Runnable
from warpfold_bench.inputs.operands import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.workloads.lookup import op_of
from warpfold_bench.workloads.op import Form, Staged

jax.config.update("jax_enable_x64", True)


def forms(impl: str, case: Case, device: Device) -> Mapping[str, Form]:
    if case.deterministic:
        raise Unsupported("JAX's deterministic mode cannot be set for one call")
    return op_of(case).forms("jax", case, jax)


def bind(impl: str, form: Form, case: Case, stored: Operands, device: Device) -> Runnable:
    names, target = list(stored.layouts), _jax_device(device)
    written = [names.index(name) for name in stored.written]
    if any(stored.layouts[name].view != "contiguous" for name in stored.written):
        raise Unsupported("JAX has no views to write through")
    arrays: list[Any] = []  # the operands and, of a staged form, what it has prepared

    def seen(own: tuple[Any, ...]) -> list[Any]:
        return [*own[len(names) :], *stored.holding(dict(zip(names, own, strict=False))).viewed(jnp).values()]

    def jitted(function: Any, **options: Any) -> Any:
        return jax.jit(lambda *own: function(*seen(own)), **options)

    prepare = jitted(form.prepare) if isinstance(form, Staged) else None

    def reload() -> None:
        device.synchronize()
        with jax.default_device(target):
            arrays[:] = [
                jnp.array(each if device.xp is np else jnp.from_dlpack(each), copy=True) for each in stored.arrays
            ]
            arrays.extend([prepare(*arrays)] if prepare else [])
        jax.block_until_ready(arrays)

    def run() -> Any:
        # JAX has a stream of its own, so the call waits for it. A destination is donated, and so updated in place.
        result = jax.block_until_ready(compiled(*arrays))
        for at, updated in zip(written, result if isinstance(result, tuple) else [result], strict=False):
            arrays[at] = updated
        return result

    def outputs(returned: Any) -> list[Array]:
        share = np.asarray if device.xp is np else device.xp.from_dlpack
        return [copy_of(share(item)) for item in jax.tree.leaves(returned)]  # JAX's own are not ours to poison

    def scratch_bytes() -> int | None:
        analysis = compiled.memory_analysis()
        return None if analysis is None else int(analysis.temp_size_in_bytes)

    reload()
    with jax.default_device(target):
        timed = jitted(form.run if isinstance(form, Staged) else form, donate_argnums=tuple(written))
        compiled = timed.lower(*arrays).compile()
    return Runnable(run, outputs, scratch_bytes, reload, reuses_output=True)


def _jax_device(device: Device) -> Any:
    if device.info.kind != "cuda":
        return jax.devices("cpu")[0]
    try:
        return jax.devices("gpu")[device.xp.cuda.Device().id]
    except RuntimeError as error:
        raise Unsupported(f"this JAX cannot use the GPU: {error}") from error
