"""From an implementation's name to a call. A library is imported only when it is asked for."""

import importlib
import importlib.util
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from warpfold_bench.devices import Device
from warpfold_bench.devices.detect import has_compiler
from warpfold_bench.errors import Unsupported, UsageError
from warpfold_bench.impls.call import Call
from warpfold_bench.impls.functions import arrays_for, plain_call, with_arguments
from warpfold_bench.impls.user import load_function
from warpfold_bench.inputs import Operands
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import EMULATOR_IMPL, IMPLS, role_of
from warpfold_bench.spec.ops import is_user_fold

_PEER_MODULES = {
    "numpy": "numpy_like",
    "cupy": "numpy_like",
    "torch": "pytorch",
    "torch-compile": "pytorch",
    "jax": "jax_peer",
}
_DEFAULTS = {"cuda": ["warpfold", "cupy", "torch"], "cpu": ["warpfold", "numpy"], "emulator": [EMULATOR_IMPL]}


def resolve_impls(requested: Iterable[str], kind: str) -> list[str]:
    """Names for groups. A group holds what can run here; a name that cannot is refused."""
    groups = {
        "default": _DEFAULTS[kind],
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
    if kind not in info.devices:
        return f"{name} runs only with --device {' or '.join(info.devices)}, and this device is {kind}"
    if info.package and not is_installed(info.package):
        return f"{name} needs the package {info.package}, which is not installed"
    if name == EMULATOR_IMPL and not has_compiler():
        return f"{name} needs a C++ compiler; install g++ or clang++, or set CXX"
    return None


def bind(
    impl: str, case: Case, stored: Operands, device: Device, functions: Mapping[str, Callable[..., Any]] | None = None
) -> Call:
    role = role_of(impl)
    if role == "user":
        function = (functions or {}).get(impl) or load_function(impl)
        tensors = getattr(function, "takes_tensors", False)
        run = with_arguments(function, case, arrays_for(case, stored, device, tensors=tensors))
        return replace(plain_call(run, case, stored, device, tensors=tensors), timed=device.info.kind != "emulator")
    if role == "peer" and any(map(is_user_fold, case.operation.folds)):
        raise Unsupported("peers do not have the user's instruction")
    if role == "peer" and case.draw == "stray":
        raise Unsupported("peers have other rules for indices out of range")
    module = importlib.import_module(f"{__package__}.{_PEER_MODULES.get(impl, 'ours')}")
    call: Call = module.bind(impl, case, stored, device)
    return call


def is_refusal(impl: str, error: BaseException) -> bool:
    """Whether an error only says that the implementation lacks this op or dtype."""
    if isinstance(error, Unsupported):
        return True
    lacks = isinstance(error, TypeError | NotImplementedError) or "not implemented for" in str(error)
    return lacks and impl in _PEER_MODULES
