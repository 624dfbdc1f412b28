"""CUDA source to cubin. NVRTC is called directly because CuPy's own compile step flushes subnormals."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from warpfold.disk_cache import CompileError, cached_file
from warpfold.program import KernelResources, Launch

OPTIONS = ("--std=c++17", "--ftz=false", "--fmad=false", "--device-as-default-execution-space")
# Early releases of NVRTC 12 do not declare __dp4a. The macro keeps these apart from those of a release that does.
_DP4A = """#define DP4A(Word, types) __device__ inline Word warpfold_dp4a(Word a, Word b, Word sum) { \\
    asm("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b)); return sum; }
DP4A(int, "s32.s32") DP4A(unsigned, "u32.u32")
#undef DP4A
#define __dp4a warpfold_dp4a
#line 1
"""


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


def compile_cubin(source: str, arch: str = "sm_90", options: tuple[str, ...] = OPTIONS) -> Path:
    """The cached cubin of `source`, for `cupy.RawModule(path=…)`. No GPU is needed."""
    _check_architecture(arch)
    # From 12.9 NVRTC has a cache of its own, and on a hit it leaves out the assembler's report.
    uncached = ["--no-cache"] if version() >= (12, 9) else []
    options = (*options, "--ptxas-options=-v", f"--gpu-architecture={arch}", *uncached)
    source = source if version() >= (12, 4) else _DP4A + source
    return cached_file(f"{version()} {options} {source}", ".cubin", lambda path: _compile(source, options, path))


@cache
def header_options() -> tuple[str, ...]:
    """What a source needs in order to include CUDA's own headers, such as cuda_fp16.h."""
    from cuda.pathfinder import find_nvidia_header_directory

    folder = find_nvidia_header_directory("cudart")
    return (f"--include-path={folder}",) if folder else ()


def resources(launch: Launch, arch: str) -> KernelResources:
    """Compiles a launch's kernel, and reads what it uses from the assembler's report."""
    registers, shared_bytes, spill_bytes = usage(compile_cubin(launch.kernel.source, arch), launch.kernel.name)
    blocks = launch.grid[0] * launch.grid[1]
    return KernelResources(
        launch.kernel.name, registers, shared_bytes + launch.shared_bytes, spill_bytes, launch.threads, blocks
    )


def usage(cubin: Path, name: str) -> tuple[int, int, int]:
    """A kernel's registers, bytes of static shared memory, and bytes of local memory a thread."""
    entries = cubin.with_suffix(".log").read_text(encoding="utf-8").split("Compiling entry function ")
    report = next((entry for entry in entries if entry.startswith(f"'{name}'")), None)
    if report is None:
        raise CompileError(f'the source has no kernel named {name}; is it declared extern "C" __global__?')

    def figure(label: str) -> int:
        return max(map(int, re.findall(rf"(\d+) {label}", report)), default=0)

    return figure("registers"), figure("bytes smem"), max(figure("bytes spill stores"), figure("bytes stack frame"))


@cache
def _check_architecture(arch: str) -> None:
    _, known = _bindings().nvrtcGetSupportedArchs()
    number = int(re.sub(r"\D", "", arch))
    if number not in known:
        remedy = (
            "install warpfold's cuda12 extra in place of cuda13"
            if number < min(known)
            else "upgrade it with `pip install -U nvidia-cuda-nvrtc-cu12`, or `nvidia-cuda-nvrtc` beside CUDA 13, "
            "and PyTorch too if that pins it"
        )
        major, minor = version()
        raise CompileError(f"NVRTC {major}.{minor} cannot compile for this GPU ({arch}): {remedy}")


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
