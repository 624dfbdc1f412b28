"""Starting a worker, watching it, and replacing it when it dies."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from multiprocessing import Pipe
from typing import Any

from warpfold_bench.engine.protocol import Compile, Done, Job, ListVariants, Lost, Refused, Running, Setup, Station
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.traffic import needed_bytes
from warpfold_bench.store import Row, Status

_START_TIMEOUT_S = 600  # imports, a CUDA context and the ceilings, perhaps from a cold network disk
_EXIT_TIMEOUT_S = 10
_COMPILE_AHEAD = 64


class WorkerDied(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class _Process:
    def __init__(self) -> None:
        self._busy = False
        self.connection, theirs = Pipe()
        with theirs:
            self.popen = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "warpfold_bench.engine.worker", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=2,  # what a kernel prints stays apart from the results
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the runner to act on
            )

    def ask(self, request: object, timeout: float) -> Iterator[Any]:
        """The worker's messages, up to and with `Done`."""
        self._busy = True
        try:
            self.connection.send(request)
            while self.connection.poll(timeout):
                message = self.connection.recv()
                if isinstance(message, Refused):
                    raise UsageError(message.reason)
                if isinstance(message, Lost):
                    raise WorkerDied("crashed", message.reason)
                self._busy = not isinstance(message, Done)
                yield message
                if not self._busy:
                    return
        except (EOFError, ConnectionError):
            raise WorkerDied("crashed", self._cause_of_death()) from None
        raise WorkerDied("timeout", f"no answer in {timeout:g} s; --timeout allows more")

    def end(self) -> None:
        """An idle worker is given a moment to exit by itself, so that a profiler round it can write its trace."""
        self.connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(0 if self._busy else _EXIT_TIMEOUT_S)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.communicate()

    def _cause_of_death(self) -> str:
        try:
            code = self.popen.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            return "the worker stopped answering"
        return (
            f"the worker exited with status {code}" if code >= 0 else f"the worker died of {signal.Signals(-code).name}"
        )


class Supervisor:
    """One device's worker. It is long-lived, and started again only after it has died."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._process: _Process | None = None
        self.station = self._start()
        self._setup = replace(setup, ceilings=self.station.ceilings)

    def run(self, jobs: Sequence[Job], case_started: Callable[[Case], None]) -> Iterator[Row]:
        for start in range(0, len(jobs), _COMPILE_AHEAD):
            batch = list(jobs[start : start + _COMPILE_AHEAD])
            with contextlib.suppress(WorkerDied):  # the case that did it will do it again, and get its row
                list(self._ask(Compile(batch)))
            for job in batch:
                case_started(job.case)
                yield from self._measure(job)

    def variants(self, cases: tuple[Case, ...]) -> list[list[str]]:
        found: list[list[str]] = list(self._ask(ListVariants(cases)))[-1].value
        return found

    def close(self) -> None:
        if self._process:
            self._process.end()
            self._process = None

    def _measure(self, job: Job) -> Iterator[Row]:
        """A death costs the row of whoever was running; the other implementations then start the case again."""
        remaining = list(job.impls)
        while remaining:
            running = None
            try:
                for message in self._ask(replace(job, impls=tuple(remaining))):
                    if isinstance(message, Running):
                        running = message.impl
                    elif isinstance(message, Row):
                        remaining.remove(message.impl)
                        yield message
            except WorkerDied as death:
                if running is not None and running not in remaining:
                    continue  # what it damaged gave way only after its row was written
                reason = str(death) if running else f"while making the inputs or the reference: {death}"
                for impl in [running] if running else list(remaining):
                    remaining.remove(impl)
                    size = None if job.case.is_users else needed_bytes(job.case)
                    yield Row(job.case, impl, death.status, self.station.device.sku, reason, bytes=size)

    def _ask(self, request: object) -> Iterator[Any]:
        if self._process is None:
            self._start()
        assert self._process is not None
        try:
            yield from self._process.ask(request, self._setup.settings.timeout)
        except WorkerDied:
            self.close()
            raise

    def _start(self) -> Station:
        self._process = _Process()
        try:
            station: Station = list(self._process.ask(self._setup, _START_TIMEOUT_S))[-1].value
        except BaseException as error:
            self.close()
            if isinstance(error, WorkerDied):
                raise UsageError(f"the worker could not start: {error}") from None
            raise
        return station
