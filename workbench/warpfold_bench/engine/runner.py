"""From a sweep to a run file."""

import contextlib
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from warpfold_bench.devices.detect import has_compiler
from warpfold_bench.engine.progress import Progress, Silent
from warpfold_bench.engine.protocol import Job, Setup, Station
from warpfold_bench.engine.supervisor import Supervisor
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import EMULATOR_IMPL
from warpfold_bench.spec.sweep import Sweep
from warpfold_bench.store import DEFAULT_DIRECTORY, Header, Row, RunWriter, read_header, read_run
from warpfold_bench.store.provenance import checkout_commit, warpfold_commit
from warpfold_bench.workloads.lookup import op_of

MOST_WORKERS = 64


class Crew(Protocol):
    """The workers of one device SKU: a `Supervisor`, or some of a fleet."""

    station: Station

    def run(self, jobs: Sequence[Job], case_started: Callable[[Case], None]) -> Iterator[Row]: ...

    def variants(self, cases: tuple[Case, ...]) -> list[list[str]]: ...


def run_sweep(
    sweep: Sweep,
    *,
    out: Path = DEFAULT_DIRECTORY,
    resume: Path | None = None,
    scheduler: str | None = None,
    workers: int = 1,
    progress: Progress | None = None,
) -> list[Path]:
    """Runs a sweep, or what the run `resume` lacks of it. Gives the run file of each device SKU."""
    if type(workers) is not int or not 1 <= workers <= MOST_WORKERS:
        raise UsageError(f"workers must be a whole number from 1 to {MOST_WORKERS}, not {workers!r}")
    earlier = read_header(resume) if resume else None
    ceilings = earlier.ceilings if earlier else None
    setup = Setup(sweep.settings, sweep.impls, sweep.ops, str(Path.cwd()), _pickled(sweep), ceilings, workers)
    with contextlib.ExitStack() as stack:
        crews: Sequence[Crew]
        if scheduler:
            from warpfold_bench.engine.fleet import open_fleet

            crews = stack.enter_context(open_fleet(scheduler, setup))
        else:
            crews = [stack.enter_context(contextlib.closing(Supervisor(setup)))]
        if earlier:
            found = ", ".join(crew.station.device.sku for crew in crews)
            crews = [crew for crew in crews if crew.station.device.sku == earlier.device.sku]
            if not crews:
                raise UsageError(f"{resume} was measured on {earlier.device.sku}, and this device is {found}")
        return [_run(sweep, crew, out, resume, progress or Silent()) for crew in crews]


def _run(sweep: Sweep, crew: Crew, out: Path, resume: Path | None, progress: Progress) -> Path:
    jobs = _jobs(sweep, crew)
    header = _header(sweep, crew.station, jobs)
    if resume:
        _require_same(read_header(resume), header, resume)
    writer = RunWriter.reopen(resume) if resume else RunWriter.create(out, header)
    with contextlib.closing(writer):
        header, done = read_run(writer.path)
        have = {(row.case, row.impl) for row in done}
        rest = [replace(job, impls=tuple(impl for impl in job.impls if (job.case, impl) not in have)) for job in jobs]
        progress.started(header, header.planned_rows, done)
        try:
            for row in crew.run([job for job in rest if job.impls], progress.case_started):
                writer.write(row)
                progress.row(row)
        except (KeyboardInterrupt, Exception) as error:
            command = shlex.join(["warpfold", "sweep", "--resume", str(writer.path)])
            error.add_note(f"The finished rows are kept. To do the rest: {command}")
            raise
        finally:
            progress.finished(writer.path)
    return writer.path


def _jobs(sweep: Sweep, crew: Crew) -> list[Job]:
    station = crew.station
    named = [impl for impl in station.impls if impl != "variants"]
    variants = crew.variants(sweep.cases) if "variants" in station.impls else [[]] * len(sweep.cases)
    emulate = station.device.kind == "cpu" and "warpfold" in named and has_compiler()
    jobs = []
    for case, own in zip(sweep.cases, variants, strict=True):
        op = op_of(case)
        impls = [*own, *named, *[EMULATOR_IMPL] * (emulate and case in sweep.emulated)]
        offered = [impl for impl in impls if impl in sweep.impls or op.offers(impl)]
        jobs.append(
            Job(
                case,
                tuple(dict.fromkeys([*offered, *(() if sweep.settings.estimate else op.yardsticks)])),
                sweep.baselines,
            )
        )
    if not any(job.impls for job in jobs):
        raise UsageError(f"none of the implementations asked for runs on the {station.device.kind}")
    return jobs


def _header(sweep: Sweep, station: Station, jobs: list[Job]) -> Header:
    impls = list(dict.fromkeys(impl for job in jobs for impl in job.impls))
    return Header(
        name=sweep.name,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        device=station.device,
        timer=station.timer,
        cache=sweep.settings.cache,
        seed=sweep.settings.seed,
        impls=impls,
        planned_rows=sum(len(job.impls) for job in jobs),
        ceilings=station.ceilings,
        versions=station.versions,
        commit=checkout_commit(Path.cwd()) or warpfold_commit(),
        warpfold_commit=warpfold_commit(),
        sweep=sweep.keys,
        digest=sweep.digest(impls, station.timer),
        notes=_device_notes(sweep, station) + sweep.notes,
    )


def _device_notes(sweep: Sweep, station: Station) -> list[str]:
    if sweep.settings.estimate:
        return ["These times are estimates, from a trace of each kernel. Nothing is measured, and no result checked."]
    if station.device.kind == "emulator":
        return ["The emulator checks the CUDA kernels on this CPU; nothing is timed."]
    if station.device.kind != "cpu" or sweep.settings.device != "auto":
        return []
    notes = ["No NVIDIA GPU was found: these times are the CPU's, and warpfold's are of its NumPy path."]
    if sweep.emulated and not has_compiler():
        notes.append("With a C++ compiler, this sweep would also check some CUDA kernels on the emulator.")
    return notes


def _require_same(earlier: Header, now: Header, path: Path) -> None:
    if earlier.digest != now.digest:
        changed = [key for key in {**earlier.sweep, **now.sweep} if earlier.sweep.get(key) != now.sweep.get(key)]
        what = ", ".join(changed) or "a source file that it names or imports, or which peers are installed"
        raise UsageError(f"{path} is of another sweep (changed: {what}); start a new run")
    if changed := [f"{name} {old}" for name, old in earlier.versions.items() if now.versions.get(name) != old]:
        raise UsageError(f"{path} was measured with {', '.join(changed)}, which is no longer here; start a new run")


def _pickled(sweep: Sweep) -> bytes | None:
    if not sweep.functions:
        return None
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(sweep.functions))
    except Exception as error:
        raise UsageError(f"cannot send a function to the worker ({error}); name it as FILE.py:NAME") from error
