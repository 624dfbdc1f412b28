"""Runs warpfold's CUDA source on the host, compiled by its C++ compiler. It needs nothing of NVIDIA's."""

import ctypes
import os
import platform
import shutil
import subprocess
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from warpfold.disk_cache import CompileError, cached_file
from warpfold.program import Kernel, expand_includes

_FOLDER = Path(__file__).parent
# Wrapping integers, free aliasing and no fusing of multiply and add, as in the GPU build.
_OPTIONS = ("-std=c++17", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno")
_LIBRARY_OPTIONS = ("-shared", "-fPIC", "-fvisibility=hidden", "-pipe", "-w")
_ONE_LAUNCH_AT_A_TIME = threading.Lock()
# A fork waits for the launch under way. Its child would have the lock, the fibers and the counters as they stood.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_ONE_LAUNCH_AT_A_TIME.acquire,
        after_in_parent=_ONE_LAUNCH_AT_A_TIME.release,
        after_in_child=_ONE_LAUNCH_AT_A_TIME.release,
    )


class EmulatorFault(RuntimeError):
    """A kernel did something that is illegal on a GPU."""


def find_compiler() -> str | None:
    """The C++ compiler that the emulator would use: $CXX, else the first of c++, g++ and clang++."""
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["c++", "g++", "clang++"]
    return next(filter(None, map(shutil.which, names)), None)


def compile_kernel(kernel: Kernel) -> Path:
    return build_library(
        f'#include "cuda.h"\n{kernel.source}\n'
        'extern "C" __attribute__((visibility("default"))) void entry(Machine* given, void** arguments) {\n'
        f"    machine = given;\n    call_kernel(warpfold::{kernel.name}, arguments);\n}}"
    )


def load(kernel: Kernel, library: Path) -> Callable[..., None]:
    """The kernel as a function that is called like CuPy's: (grid, block, arguments, shared bytes, stream)."""
    entry, launch = ctypes.CDLL(str(library)).entry, _scheduler()

    def run(grid: tuple[int, int], block: tuple[int], arguments: tuple[Any, ...], shared_bytes: int, _: None) -> None:
        *words, parameters = arguments
        values = [*(ctypes.c_uint64(word or 0) for word in words), ctypes.create_string_buffer(parameters.tobytes())]
        addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        with _ONE_LAUNCH_AT_A_TIME:
            fault = launch(entry, *grid, *block, shared_bytes, addresses)
        if fault:
            raise EmulatorFault(f"{kernel.name}: {fault.decode()}")

    return run


@cache
def _scheduler() -> Any:
    library = build_library('#pragma GCC visibility push(default)\n#include "scheduler.cpp"')
    launch = ctypes.CDLL(str(library)).launch
    launch.argtypes = (ctypes.c_void_p, *[ctypes.c_uint] * 3, ctypes.c_size_t, ctypes.c_void_p)
    launch.restype = ctypes.c_char_p
    return launch


def build_library(outline: str, folder: str = "", options: tuple[str, ...] = ("-O1", "-fno-exceptions")) -> Path:
    compiler = find_compiler()
    if compiler is None:
        raise RuntimeError("the emulator needs a C++17 compiler: install g++ or clang++, or name one in $CXX")
    source = expand_includes(outline, _FOLDER / folder, "emulator", set())
    command = [compiler, *_OPTIONS, *options, *_LIBRARY_OPTIONS, "-x", "c++", "-"]

    def compile_to(path: Path) -> None:
        result = subprocess.run([*command, "-o", path], input=source, capture_output=True, encoding="utf-8")
        if result.returncode:
            raise CompileError(result.stderr)

    return cached_file(f"{platform.machine()} {command} {source}", ".so", compile_to)
