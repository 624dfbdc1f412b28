"""Starting a worker, watching it, and replacing it when it dies."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from multiprocessing import Pipe
from typing import Any

from warpfold_bench.engine.protocol import Compile, Done, Job, Lost, Pause, Refused, Running, Setup, Station
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.traffic import needed_bytes
from warpfold_bench.store import Row, Status

_START_TIMEOUT_S = 600  # imports, a CUDA context and the ceilings, perhaps from a cold network disk
_EXIT_TIMEOUT_S = 10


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

    def ask(self, request: object, timeout: float) -> Generator[Any, None, Any]:
        """`Pause.ASKED`, then the worker's messages up to and with `Done`, whose value it returns."""
        self._busy = True
        try:
            self.connection.send(request)
            yield Pause.ASKED
            while self.connection.poll(timeout):
                message = self.connection.recv()
                if isinstance(message, Refused):
                    raise UsageError(message.reason)
                if isinstance(message, Lost):
                    raise WorkerDied("crashed", message.reason)
                self._busy = not isinstance(message, Done)
                yield message
                if message is Pause.READY:
                    self.connection.send(None)
                if not self._busy:
                    return message.value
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


class Watched:
    """A long-lived worker, started again only after it has died. Each errand pauses as `_Process.ask` does."""

    station: Station

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._process: _Process | None = None

    @property
    def is_alive(self) -> bool:
        return self._process is not None

    def start(self) -> Iterator[Any]:
        self._process = _Process()
        try:
            self.station = yield from self._process.ask(self._setup, _START_TIMEOUT_S)
        except BaseException as error:
            self.close()
            if isinstance(error, WorkerDied):
                raise UsageError(f"the worker could not start: {error}") from None
            raise
        self._setup = replace(self._setup, ceilings=self.station.ceilings)

    def compile(self, jobs: Sequence[Job]) -> Iterator[Any]:
        with contextlib.suppress(WorkerDied):  # the case that did it will do it again, and get its row
            yield from self.ask(Compile(list(jobs)))

    def measure(self, job: Job) -> Iterator[Any]:
        """A death costs the row of whoever was running; the other implementations then start the case again."""
        remaining = list(job.impls)
        while remaining:
            running = None
            try:
                for message in self.ask(replace(job, impls=tuple(remaining))):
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

    def ask(self, request: object) -> Iterator[Any]:
        if not self.is_alive:
            yield from self.start()
        assert self._process is not None
        try:
            yield from self._process.ask(request, self._setup.settings.timeout)
        except WorkerDied:
            self.close()
            raise

    def hang_up(self) -> None:
        """Lets it begin to exit."""
        if self._process:
            self._process.connection.close()

    def close(self) -> None:
        if self._process:
            self._process.end()
            self._process = None
