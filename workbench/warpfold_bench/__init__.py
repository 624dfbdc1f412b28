"""The warpfold workbench: sweeps that check and time kernels, and the views of their results."""

import importlib
from typing import TYPE_CHECKING, Any

from warpfold_bench.errors import Unsupported, UsageError

if TYPE_CHECKING:
    from warpfold_bench.api import sweep
    from warpfold_bench.estimate.calls import estimate_call
    from warpfold_bench.estimate.cases import estimate_case
    from warpfold_bench.impls.user import takes_tensors
    from warpfold_bench.oplog.capturing import capture
    from warpfold_bench.raw_kernel import RawKernel
    from warpfold_bench.spec.case import Case
    from warpfold_bench.spec.sweep import make_sweep
    from warpfold_bench.store.frame import load, load_runs
    from warpfold_bench.workloads.yours.declaration import Workload

__all__ = [
    "Case",
    "RawKernel",
    "Unsupported",
    "UsageError",
    "Workload",
    "capture",
    "estimate_call",
    "estimate_case",
    "load",
    "load_runs",
    "make_sweep",
    "sweep",
    "takes_tensors",
]

# Imported on first use, so that `warpfold --help` and pytest's start-up wait for neither NumPy nor pandas.
_MODULES = {
    "Case": "spec.case",
    "RawKernel": "raw_kernel",
    "Workload": "workloads.yours.declaration",
    "capture": "oplog.capturing",
    "estimate_call": "estimate.calls",
    "estimate_case": "estimate.cases",
    "load": "store.frame",
    "load_runs": "store.frame",
    "make_sweep": "spec.sweep",
    "sweep": "api",
    "takes_tensors": "impls.user",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
