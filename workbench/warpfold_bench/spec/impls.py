"""The names of the implementations, and whose they are."""

import re
from dataclasses import dataclass
from typing import Literal

from warpfold_bench.spec.params import PARAMS_FORM

Role = Literal["ours", "user", "peer"]

ESTIMATE = "estimate"
"""The kind of device, and the timer, of a run whose times are estimated."""
EMULATOR_IMPL = "warpfold-emulator"
REFERENCE_IMPL = "reference"
FUNCTION_PREFIX = "python:"
"""`python:NAME` is a function or a workload that was handed to the Python API."""
VARIANT_PREFIX = "warpfold@"
"""`warpfold@VARIANT` is a plan pinned to one of the planner's candidates."""


@dataclass(frozen=True)
class ImplInfo:
    summary: str
    package: str | None = None
    """What must be installed for it."""
    devices: tuple[str, ...] = ("cuda", "cpu")


_ANYWHERE = ("cuda", "cpu", "emulator", ESTIMATE)

IMPLS = {
    "warpfold": ImplInfo("warpfold's functions", devices=_ANYWHERE),
    "warpfold-out": ImplInfo("the functions, with out=", devices=_ANYWHERE),
    "warpfold-plan": ImplInfo("a plan, with its output and workspace made beforehand", devices=_ANYWHERE),
    "warpfold-torch": ImplInfo("the functions, on PyTorch tensors", "torch", _ANYWHERE),
    EMULATOR_IMPL: ImplInfo("the CUDA kernels on the host: checked, never timed", devices=("cpu", "emulator")),
    "numpy": ImplInfo("NumPy", devices=("cpu",)),
    "cupy": ImplInfo("CuPy", "cupy", ("cuda",)),
    "torch": ImplInfo("PyTorch; in its deterministic mode where the case asks for that", "torch"),
    "torch-compile": ImplInfo("PyTorch under torch.compile, with static shapes", "torch"),
    "jax": ImplInfo("JAX under jit", "jax"),
    "liger": ImplInfo("Liger's softmax, norms and loss", "liger_kernel", ("cuda",)),
    "quack": ImplInfo("QuACK's softmax, norms and loss", "quack", ("cuda",)),
    REFERENCE_IMPL: ImplInfo("the reference of your own workload"),
}

SPECIALISTS = {"liger": "liger_kernel.transformers.functional", "quack": "quack"}
"""Peers that have only a few ops, on PyTorch's tensors; with the module of their functions."""

IMPL_GROUPS = {
    "default": "warpfold, beside CuPy and PyTorch on a GPU or NumPy on a CPU",
    "peers": "every peer that is installed and runs on the device",
    "interfaces": "warpfold through each of its interfaces",
    "variants": "each of the planner's candidates for the case",
}


def variant_of(impl: str) -> str | None:
    return impl.removeprefix(VARIANT_PREFIX) if impl.startswith(VARIANT_PREFIX) else None


def split_params(impl: str) -> tuple[str, str]:
    """A user's kernel and its parameters, from the name of one of its variants: `FILE.py:NAME@block=128`."""
    match = re.fullmatch(rf"(.*:[^@]+)@({PARAMS_FORM})", impl)
    return (match[1], match[2]) if match else (impl, "")


def role_of(impl: str) -> Role:
    if variant_of(impl):
        return "ours"
    if ":" in impl:
        return "user"
    return "ours" if impl.startswith("warpfold") else "peer"
