"""CUDA source to cubin. NVRTC is called directly because CuPy's own compile step flushes subnormals."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from warpfold.disk_cache import CompileError, cached_file
from warpfold.program import KernelResources, Launch

OPTIONS = ("--std=c++17", "--ftz=false", "--fmad=false", "--device-as-default-execution-space", "--ptxas-options=-v")


@cache
def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except Exception as error:  # a missing library is reported with several exception types
        raise ImportError(f"NVRTC is needed: install warpfold's cuda12 or cuda13 extra ({error})") from error
    return nvrtc


def version() -> tuple[int, int]:
    """NVRTC's major and minor version. Raises ImportError if it is not installed."""
    _, major, minor = _bindings().nvrtcVersion()
    return major, minor


def compile_cubin(source: str, arch: str = "sm_90") -> Path:
    """The cached cubin of `source`, for `cupy.RawModule(path=…)`. No GPU is needed."""
    # From 12.9 NVRTC has a cache of its own, and on a hit it leaves out the assembler's report.
    options = (*OPTIONS, f"--gpu-architecture={arch}", *(["--no-cache"] if version() >= (12, 9) else []))
    return cached_file(f"{version()} {options} {source}", ".cubin", lambda path: _compile(source, options, path))


def resources(launch: Launch, arch: str) -> KernelResources:
    """Compiles a launch's kernel, and reads what it uses from the assembler's report."""
    report = compile_cubin(launch.kernel.source, arch).with_suffix(".log").read_text(encoding="utf-8")

    def figure(label: str) -> int:
        return max(map(int, re.findall(rf"(\d+) {label}", report)), default=0)

    shared_bytes = figure("bytes smem") + launch.shared_bytes
    blocks = launch.grid[0] * launch.grid[1]
    spill_bytes = max(figure("bytes spill stores"), figure("bytes stack frame"))
    return KernelResources(launch.kernel.name, figure("registers"), shared_bytes, spill_bytes, launch.threads, blocks)


def _compile(source: str, options: tuple[str, ...], path: Path) -> None:
    nvrtc = _bindings()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"warpfold.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        report = log.rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(report or status.name)
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    path.write_bytes(cubin)
    path.with_suffix(".log").write_text(report, encoding="utf-8")
