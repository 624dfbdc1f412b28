"""From an implementation's name to a call. A library is imported only when it is asked for."""

import importlib
import importlib.util
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from warpfold_bench.devices import Device
from warpfold_bench.devices.detect import has_compiler
from warpfold_bench.errors import Unsupported, UsageError
from warpfold_bench.impls.plain import arguments_for, plain_runnable
from warpfold_bench.impls.runnable import Runnable
from warpfold_bench.impls.user import load_function, parameters_of
from warpfold_bench.inputs.operands import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import EMULATOR_IMPL, ESTIMATE, IMPLS, REFERENCE_IMPL, SPECIALISTS, role_of, split_params
from warpfold_bench.spec.params import params_of
from warpfold_bench.workloads.lookup import op_of

# Each has `forms(impl, case, device)` and `bind(impl, form, case, stored, device)`.
_PEER_MODULES = {
    "numpy": "numpy_like",
    "cupy": "numpy_like",
    "torch": "pytorch",
    "torch-compile": "pytorch",
    "jax": "jax_peer",
    **dict.fromkeys(SPECIALISTS, "pytorch"),
    REFERENCE_IMPL: "numpy_like",
}
_DEFAULTS = {
    "cuda": ["warpfold", "cupy", "torch"],
    "cpu": ["warpfold", "numpy"],
    "emulator": [EMULATOR_IMPL],
    ESTIMATE: ["warpfold"],
}


def resolve_impls(requested: Iterable[str], kind: str) -> list[str]:
    """Names for groups. A group holds what can run here; a name that cannot is refused."""
    groups = {
        "default": [*_DEFAULTS[kind], REFERENCE_IMPL],
        "peers": list(_PEER_MODULES),
        "interfaces": [name for name in IMPLS if role_of(name) == "ours" and name != EMULATOR_IMPL],
    }
    names = []
    for name in requested:
        if name in groups:
            names += [member for member in groups[name] if not _obstacle(member, kind)]
        elif name in IMPLS and (obstacle := _obstacle(name, kind)):
            raise UsageError(obstacle)
        else:
            names.append(name)
    if not names:
        raise UsageError(f"none of the implementations asked for runs on the {kind}")
    return list(dict.fromkeys(names))


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _obstacle(name: str, kind: str) -> str | None:
    info = IMPLS[name]
    if kind == ESTIMATE and kind not in info.devices:
        return f"{name} cannot be estimated: only warpfold's kernels and those of a RawKernel can"
    if kind not in info.devices:
        return f"{name} runs only with --device {' or '.join(info.devices)}, and this device is {kind}"
    if info.package and not is_installed(info.package):
        return f"{name} needs the package {info.package}, which is not installed"
    if name == EMULATOR_IMPL and not has_compiler():
        return f"{name} needs a C++ compiler; install g++ or clang++, or set CXX"
    return None


def form_names(impl: str, case: Case, device: Device) -> list[str]:
    """A peer may have several ways to write an op. Any other implementation has one, with no name."""
    return list(_module(impl).forms(impl, case, device)) if impl in _PEER_MODULES else [""]


def bind(
    impl: str, case: Case, stored: Operands, device: Device, functions: Mapping[str, Any] | None = None, form: str = ""
) -> Runnable:
    """A peer is bound in its first form, unless `form` names another."""
    bound: Runnable
    if role_of(impl) == "user":
        kernel, params = split_params(impl)
        bound = _bind_kernel((functions or {}).get(kernel) or load_function(kernel), params, case, stored, device)
    elif impl in _PEER_MODULES:
        forms = _module(impl).forms(impl, case, device)
        bound = _module(impl).bind(impl, forms[form or next(iter(forms))], case, stored, device)
    else:
        bound = _module(impl).bind(impl, case, stored, device)
    return replace(bound, timed=False) if device.info.kind == "emulator" else bound


def _module(impl: str) -> Any:
    return importlib.import_module(f"{__package__}.{_PEER_MODULES.get(impl, 'ours')}")


def _bind_kernel(kernel: Callable[..., Any], params: str, case: Case, stored: Operands, device: Device) -> Runnable:
    op = op_of(case)
    tensors = op.takes_tensors or getattr(kernel, "takes_tensors", False)
    run = op.call(kernel, case, arguments_for(stored, device, tensors=tensors))
    # It also gets those of the case's parameters that it names, beyond what the op hands it anyway.
    unfilled = [name for name in list(parameters_of(kernel))[len(run.args) :] if name not in run.keywords]
    shared = {name: value for name, value in params_of(case.params).items() if name in unfilled}
    return plain_runnable(partial(run, **shared, **params_of(params)), stored, device, tensors=tensors)


def is_refusal(impl: str, error: BaseException) -> bool:
    """Whether an error only says that the implementation lacks this op or dtype."""
    if isinstance(error, Unsupported):
        return True
    lacks = isinstance(error, TypeError | NotImplementedError) or "not implemented for" in str(error)
    return lacks and impl in _PEER_MODULES
