"""Runs kernels without a GPU: their source compiled for the host, or their machine code, to check or to trace it."""

from warpfold.emulator.host import EmulatorFault, compile_kernel, find_compiler, load
from warpfold.emulator.sass.lazy import lazy_array
from warpfold.emulator.sass.machine import require_tools
from warpfold.emulator.sass.scopes import checking, launch, tracing
from warpfold.emulator.sass.trace import Footprint, Path, Trace

__all__ = [
    "EmulatorFault",
    "Footprint",
    "Path",
    "Trace",
    "checking",
    "compile_kernel",
    "find_compiler",
    "launch",
    "lazy_array",
    "load",
    "require_tools",
    "tracing",
]
