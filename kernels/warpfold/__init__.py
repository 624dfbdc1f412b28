"""GPU reductions, gathers and scatters for CuPy and PyTorch arrays, with a NumPy path of the same semantics."""

import importlib
from typing import TYPE_CHECKING, Any

from warpfold import torch_hooks  # noqa: F401
from warpfold.architectures import ARCHITECTURES, DeviceSpec
from warpfold.backends.emulated import emulating
from warpfold.backends.locate import device_spec
from warpfold.disk_cache import CompileError
from warpfold.families.reductions.catalog import OP_NAMES
from warpfold.families.reductions.functions import (
    all,
    any,
    argmax,
    argmin,
    average,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    count_nonzero,
    logsumexp,
    max,
    max_abs,
    mean,
    min,
    min_max,
    nanargmax,
    nanargmin,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
    norm2,
    prod,
    reduce,
    reduce_to,
    std,
    sum,
    trace,
    var,
    var_mean,
    vecdot,
)
from warpfold.families.reductions.instruction import Instruction
from warpfold.map import Map
from warpfold.ops import ReduceKind, ReduceToOp, ReductionOp
from warpfold.policy import resident_blocks
from warpfold.program import KernelResources
from warpfold.sku import KernelSku, Precision

if TYPE_CHECKING:
    from warpfold import testing
    from warpfold.families.indexing.descriptors import (
        Gather,
        IndexingPrimsDescriptor,
        IndexPut,
        IndexSelect,
        Scatter,
        ScatterReduction,
    )
    from warpfold.families.indexing.functions import gather, index_add, index_put, index_select, scatter
    from warpfold.families.indexing.plans import IndexingPlan
    from warpfold.families.many.functions import reduce_many
    from warpfold.families.maps.functions import (
        cross_entropy,
        fixed_norm,
        layer_norm,
        log_softmax,
        reduce_map,
        rms_norm,
        softmax,
    )
    from warpfold.families.reductions.plans import ReducePlan, ReduceToPlan, TracePlan
    from warpfold.families.segments.functions import group_reduce, segment_reduce, segment_softmax
    from warpfold.families.topk.functions import topk
    from warpfold.gradients import vjp
    from warpfold.introspect import plan_of, steps_of

# Indexing and the planners are most of the package, so their names load on first use, from these modules.
_LAZY = (
    "families.indexing.descriptors",
    "families.indexing.functions",
    "families.indexing.plans",
    "families.many.functions",
    "families.reductions.plans",
    "families.segments.functions",
    "families.maps.functions",
    "families.topk.functions",
    "introspect",
    "gradients",
)

__all__ = [
    "ARCHITECTURES",
    "OP_NAMES",
    "CompileError",
    "DeviceSpec",
    "Gather",
    "IndexPut",
    "IndexSelect",
    "IndexingPlan",
    "IndexingPrimsDescriptor",
    "Instruction",
    "KernelResources",
    "KernelSku",
    "Map",
    "Precision",
    "ReduceKind",
    "ReducePlan",
    "ReduceToOp",
    "ReduceToPlan",
    "ReductionOp",
    "Scatter",
    "ScatterReduction",
    "TracePlan",
    "all",
    "any",
    "argmax",
    "argmin",
    "average",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "count_nonzero",
    "cross_entropy",
    "device_spec",
    "emulating",
    "fixed_norm",
    "gather",
    "group_reduce",
    "index_add",
    "index_put",
    "index_select",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "max",
    "max_abs",
    "mean",
    "min",
    "min_max",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "norm2",
    "plan_of",
    "prod",
    "reduce",
    "reduce_many",
    "reduce_map",
    "reduce_to",
    "resident_blocks",
    "rms_norm",
    "scatter",
    "segment_reduce",
    "segment_softmax",
    "softmax",
    "std",
    "steps_of",
    "sum",
    "testing",
    "topk",
    "trace",
    "var",
    "var_mean",
    "vecdot",
    "vjp",
]


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("warpfold.testing")
    for source in _LAZY if name in __all__ else ():
        module = importlib.import_module(f"warpfold.{source}")
        if hasattr(module, name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'warpfold' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
