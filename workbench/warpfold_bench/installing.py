"""What to install, and what is too old. The Makefile runs this before anything is installed."""

import re
import sys
from importlib import metadata

CUPY_BUILDS = ("cupy-cuda12x", "cupy-cuda13x")
_NEWEST_CUDA = 13


def installed_version(distribution: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=distribution)), None)


def cuda_major(driver: int | None) -> int | None:
    """The CUDA to install for: the installed CuPy's, else PyTorch's, else the driver's.

    A driver runs older CUDAs too, and a second CuPy would overwrite the first.
    """
    signs = [name for name in CUPY_BUILDS if installed_version(name)]
    for torch in metadata.distributions(name="torch"):
        signs += [torch.version, *(torch.requires or [])]
    found = re.search(r"(?:-cuda|[-+]cu)(1[23])", " ".join(signs))
    return int(found[1]) if found else driver and min(driver, _NEWEST_CUDA)


def cuda_extra(driver: int | None) -> str:
    """Empty where there is no CUDA to install for, or CuPy came from conda or from source."""
    major = cuda_major(driver)
    return f"cuda{major}" if major and major >= 12 and not installed_version("cupy") else ""


def install_command(driver: int | None) -> str:
    extra = cuda_extra(driver)
    # pip keeps the pins only of the packages that a command names.
    wanted = [f"'.[{extra}]'" if extra else ". cuda-bindings", *["torch"] * bool(installed_version("torch"))]
    return f"pip install {' '.join(wanted)} (in warpfold's checkout)"


def too_old() -> dict[str, str]:
    """Each installed package that is older than warpfold needs, with the least version that serves."""
    from packaging.requirements import Requirement
    from packaging.version import Version

    found = {}
    needs = [Requirement(line) for each in metadata.distributions(name="warpfold") for line in each.requires or []]
    for need in needs:
        version = installed_version(need.name)
        if version and (not need.marker or need.marker.evaluate({"extra": cuda_extra(None)})):
            for bound in need.specifier:
                if bound.operator == ">=" and Version(version) < Version(bound.version):
                    found[need.name] = bound.version
    return found


if __name__ == "__main__":
    print(cuda_extra(int(sys.argv[1]) if sys.argv[1:] else None))
