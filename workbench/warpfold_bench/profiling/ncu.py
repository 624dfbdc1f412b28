"""Running a command under Nsight Compute."""

import math
import os
import shutil
import subprocess
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from warpfold_bench.profiling.counters import METRIC_SETS, KernelCounters, parse_counters

INSTALL_REMEDY = (
    "Install Nsight Compute, which comes with the CUDA toolkit or alone from "
    "https://developer.nvidia.com/nsight-compute, and put `ncu` on PATH."
)
PERMISSION_REMEDY = (
    "Run as root (in a container, with --cap-add SYS_ADMIN), or put "
    "`options nvidia NVreg_RestrictProfilingToAdminUsers=0` in a file under /etc/modprobe.d and reboot. "
    "See https://developer.nvidia.com/ERR_NVGPUCTRPERM."
)
_OPTIONS = {
    "--config-file": "off",  # a config.ncu-cfg in the user's folders could lock clocks or filter kernels
    "--page": "raw",
    "--print-units": "base",
    "--profile-from-start": "off",
    "--cache-control": "all",
    "--clock-control": "none",
}


class CountersUnavailable(Exception):
    """This machine cannot give hardware counters; the message says why and how to get them."""


class ProfileFailed(Exception):
    """Nsight Compute, or the program under it, failed."""


def find_ncu() -> str | None:
    """`ncu` on PATH, or in the CUDA toolkit, whose installer does not put it there."""
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")
    return shutil.which("ncu") or shutil.which("ncu", path=toolkit)


def collect_counters(program: Sequence[str]) -> list[KernelCounters]:
    """The counters of every kernel that `program` launches between starting and stopping the CUDA profiler.

    The counters come on standard output, so `program` must write only to standard error.
    """
    ncu = find_ncu()
    if ncu is None:
        raise CountersUnavailable(f"Nsight Compute was not found. {INSTALL_REMEDY}")
    for metrics in METRIC_SETS:
        finished = subprocess.run(
            [ncu, "--csv", *chain.from_iterable(_OPTIONS.items()), "--metrics", ",".join(metrics), *program],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "LC_ALL": "C.UTF-8"},  # so that no locale turns the decimal point into a comma
            encoding="utf-8",
            errors="replace",
        )
        said, kernels = finished.stdout + finished.stderr, parse_counters(finished.stdout)
        # Some versions refuse a metric that the chip lacks, and others report it as n/a.
        if "Failed to find metric" not in said and not any(math.isnan(kernel.dram_bytes) for kernel in kernels):
            break
    if "ERR_NVGPUCTRPERM" in said:
        raise CountersUnavailable(f"The driver denies access to the counters (ERR_NVGPUCTRPERM). {PERMISSION_REMEDY}")
    if finished.returncode or not kernels:
        outcome = f"exited with status {finished.returncode}" if finished.returncode else "saw no kernel"
        errors = [line for line in finished.stdout.splitlines() if line.startswith("==ERROR==")]
        raise ProfileFailed("\n".join([f"Nsight Compute {outcome}.", *finished.stderr.splitlines()[-15:], *errors]))
    return kernels
