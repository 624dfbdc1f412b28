"""The program that runs under Nsight Compute: one case, warmed up, then one call with the profiler on."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

from warpfold_bench.errors import Unsupported, UsageError
from warpfold_bench.spec.case import Case


def target_command(case: Case, impl: str, device: str, seed: int) -> list[str]:
    request = {"case": case.to_row(), "impl": impl, "device": device, "seed": seed}
    return [sys.executable, "-m", __name__, json.dumps(request)]


def run_request(text: str, profiled: Callable[[], AbstractContextManager[None]]) -> None:
    from warpfold_bench.devices import open_device
    from warpfold_bench.engine.prepare import prepare_call

    request = json.loads(text)
    device = open_device(request["device"])
    call = prepare_call(Case.from_row(request["case"]), request["impl"], device=request["device"], seed=request["seed"])
    with profiled():
        call()
        device.synchronize()


def _cuda_profiler() -> AbstractContextManager[None]:
    from cupyx.profiler import profile

    region: AbstractContextManager[None] = profile()
    return region


if __name__ == "__main__":
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a kernel prints must stay out of the counters
    try:
        run_request(sys.argv[1], _cuda_profiler)
    except (UsageError, Unsupported) as error:
        sys.exit(str(error))
