"""Running a command under Nsight Compute."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from warpfold_bench.profiling.counters import KernelCounters, metric_names, parse_counters

INSTALL_REMEDY = (
    "Install Nsight Compute, which comes with the CUDA toolkit or alone from "
    "https://developer.nvidia.com/nsight-compute, and put `ncu` on PATH."
)
PERMISSION_REMEDY = (
    "Run as root (in a container, with --cap-add SYS_ADMIN), or put "
    "`options nvidia NVreg_RestrictProfilingToAdminUsers=0` in a file under /etc/modprobe.d and reboot. "
    "See https://developer.nvidia.com/ERR_NVGPUCTRPERM."
)


class CountersUnavailable(Exception):
    """This machine cannot give hardware counters; the message says why and how to get them."""


class ProfileFailed(Exception):
    """Nsight Compute, or the program under it, failed."""


def find_ncu() -> str | None:
    """`ncu` on PATH, or in the CUDA toolkit, whose installer does not put it there."""
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")
    return shutil.which("ncu") or shutil.which("ncu", path=toolkit)


def collect_counters(program: Sequence[str], compute_capability: int) -> list[KernelCounters]:
    """The counters of every kernel that `program` launches between starting and stopping the CUDA profiler."""
    ncu = find_ncu()
    if ncu is None:
        raise CountersUnavailable(f"Nsight Compute was not found. {INSTALL_REMEDY}")
    with tempfile.TemporaryDirectory(prefix="warpfold-ncu-") as folder:
        log = Path(folder, "counters.csv")  # apart from stdout, where a user's kernel may print
        log.touch()
        options = {
            "--config-file": "off",  # a config.ncu-cfg in the user's folders could lock clocks or filter kernels
            "--log-file": str(log),
            "--page": "raw",
            "--print-units": "base",
            "--profile-from-start": "off",
            "--cache-control": "all",
            "--clock-control": "none",
            "--metrics": ",".join(metric_names(compute_capability)),
        }
        finished = subprocess.run(
            [ncu, "--csv", *(word for option in options.items() for word in option), *program],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "LC_NUMERIC": "C"},  # ncu groups digits as the locale does
            encoding="utf-8",
            errors="replace",
        )
        report = log.read_text(encoding="utf-8", errors="replace")
    if "ERR_NVGPUCTRPERM" in report + finished.stdout:
        raise CountersUnavailable(f"The driver denies access to the counters (ERR_NVGPUCTRPERM). {PERMISSION_REMEDY}")
    kernels = parse_counters(report)
    if finished.returncode or not kernels:
        messages = [line for line in report.splitlines() if line.startswith(("==ERROR==", "==WARNING== No kernels"))]
        outcome = f"exited with status {finished.returncode}" if finished.returncode else "saw no kernel"
        raise ProfileFailed("\n".join([f"Nsight Compute {outcome}.", *finished.stdout.splitlines()[-15:], *messages]))
    return kernels
