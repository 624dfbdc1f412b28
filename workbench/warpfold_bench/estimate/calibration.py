"""A GPU's fitted constants, as `calibrate` writes them."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import warpfold as wf
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.spellings import parse_name
from warpfold_bench.store.schema import Ceilings

FOLDER = Path(__file__).with_name("calibrations")


@dataclass(frozen=True)
class Calibration:
    gpu: str
    """Its key in `wf.ARCHITECTURES`."""
    runs: list[str]
    clock_mhz: float
    ceilings: Ceilings
    constants: dict[str, float]
    accuracy: dict[str, dict[str, float]]
    """For each group of cases, by cross-validation."""


@cache
def calibration_of(gpu: str) -> Calibration:
    spec = wf.ARCHITECTURES[parse_name("GPU", gpu, wf.ARCHITECTURES)]
    calibrated = {path.stem: path for path in sorted(FOLDER.glob("*.json"))}
    for name, path in calibrated.items():
        if wf.ARCHITECTURES[name] == spec:
            return Calibration(**json.loads(path.read_text(encoding="utf-8")))
    raise UsageError(
        f"no runs of the {spec.name} have been fitted, so it has no estimates; use {', '.join(calibrated)}"
    )
