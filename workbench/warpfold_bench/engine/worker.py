"""The process in which kernels run, so that a crash or a hang takes only it."""

import contextlib
import faulthandler
import os
import pickle
import platform
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from multiprocessing.connection import Connection
from typing import Any

import warpfold as wf
from warpfold_bench.devices import open_device
from warpfold_bench.devices.detect import open_estimated
from warpfold_bench.engine.bench import Bench, DeviceLost
from warpfold_bench.engine.protocol import (
    Compile,
    Done,
    Job,
    ListVariants,
    Lost,
    Pause,
    Refused,
    Running,
    Setup,
    Station,
)
from warpfold_bench.errors import Unsupported, UsageError
from warpfold_bench.impls.registry import is_installed, resolve_impls
from warpfold_bench.impls.user import know, load_function
from warpfold_bench.spec.impls import ESTIMATE, IMPLS, role_of, split_params
from warpfold_bench.store.provenance import KERNELS, kernel_digest
from warpfold_bench.timing.ceilings import measure_ceilings
from warpfold_bench.timing.timers import choose_timer, make_timer
from warpfold_bench.workloads.lookup import find_op


def serve(connection: Connection) -> None:
    def await_turn() -> None:
        connection.send(Pause.READY)
        connection.recv()

    setup: Setup = connection.recv()
    try:
        bench, station = _set_up(setup, lambda impl: connection.send(Running(impl)))
    except (UsageError, Unsupported) as error:
        connection.send(Refused(str(error)))
        return
    connection.send(Done(station))
    with wf.emulating(station.device.kind == "emulator"):  # also for a user's function that calls warpfold
        _answer(connection, replace(bench, await_turn=await_turn), shares_device=setup.workers > 1)


def _answer(connection: Connection, bench: Bench, *, shares_device: bool) -> None:
    while True:
        value = None
        match connection.recv():
            case Job() as job:
                try:
                    for row in bench.measure(job):
                        connection.send(row)
                except DeviceLost as error:
                    connection.send(Lost(str(error)))
                    return
            case Compile(jobs):
                bench.compile(jobs)
            case ListVariants(cases):
                value = bench.variants(cases)
        if shares_device:
            bench.device.release_memory()
        connection.send(Done(value))


def _set_up(setup: Setup, announce: Callable[[str | None], None]) -> tuple[Bench, Station]:
    settings = setup.settings
    with contextlib.suppress(OSError):
        os.chdir(setup.directory)
    device = open_estimated(settings.estimate) if settings.estimate else open_device(settings.device)
    kind = device.info.kind
    impls = resolve_impls(setup.impls, kind)
    timer_name = ESTIMATE if settings.estimate else choose_timer(settings.timer, kind, impls)
    if timer_name == "cupti":
        if not is_installed("torch"):
            raise UsageError("the cupti timer, which JAX on a GPU needs too, takes PyTorch; install torch")
        from warpfold_bench.impls.tensors import require_support

        require_support(device)

    # A user's file that cannot be loaded is refused now, before a run file exists.
    functions: dict[str, Any] = pickle.loads(setup.functions) if setup.functions else {}
    know(functions)
    for impl in impls:
        if role_of(impl) == "user":
            load_function(split_params(impl)[0])
    for op in setup.ops:
        find_op(op)

    if settings.estimate:
        from warpfold_bench.engine.estimating import EstimatingBench
        from warpfold_bench.estimate.calibration import calibration_of

        fitted = calibration_of(settings.estimate).ceilings
        station = Station(device.info, device.identity, impls, timer_name, fitted, _versions(impls, device.xp))
        return EstimatingBench(
            device, make_timer("wall", device, "warm"), settings, fitted, functions, announce
        ), station
    timer = make_timer(timer_name, device, settings.cache)
    ceilings = setup.ceilings
    if ceilings is None:
        ceilings = {} if kind == "emulator" else measure_ceilings(device, timer)
    station = Station(device.info, device.identity, impls, timer_name, ceilings, _versions(impls, device.xp))
    return Bench(device, timer, settings, ceilings, functions, announce), station


def _versions(impls: list[str], xp: Any) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("warpfold", "numpy", *(IMPLS[impl].package for impl in impls if impl in IMPLS)):
        with contextlib.suppress(metadata.PackageNotFoundError):  # CuPy's distribution has many names
            if package:
                versions[package] = metadata.version(package)
    versions[KERNELS] = kernel_digest()
    versions[xp.__name__] = xp.__version__
    if xp.__name__ == "cupy":
        major, minor = divmod(xp.cuda.runtime.runtimeGetVersion(), 1000)
        versions["cuda"] = f"{major}.{minor // 10}"
    return versions


def _end_with_runner() -> None:
    """The runner holds our standard input open, so it closes however the runner ends, even while a kernel hangs."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpgrp(), signal.SIGKILL)  # our own process group, with any compiler that we started


if __name__ == "__main__":
    faulthandler.enable(all_threads=False)
    warnings.simplefilter("ignore", RuntimeWarning)  # overflow and empty means are for the oracle to judge
    threading.Thread(target=_end_with_runner, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
