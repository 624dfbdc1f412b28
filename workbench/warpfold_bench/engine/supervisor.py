"""The workers of one device. They compile and check side by side, and each times while the others wait."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from warpfold_bench.engine.protocol import Job, ListVariants, Pause, Setup
from warpfold_bench.engine.watching import Watched
from warpfold_bench.spec.case import Case
from warpfold_bench.store import Row

_COMPILE_AHEAD = 64  # cases a worker


class Supervisor:
    def __init__(self, setup: Setup) -> None:
        first = Watched(setup)
        list(first.start())  # alone, since it measures the ceilings; the others start when there is work for them
        self.station = first.station
        others = [Watched(replace(setup, ceilings=self.station.ceilings)) for _ in range(1, setup.workers)]
        self._workers = [first, *others]

    def run(self, jobs: Sequence[Job], case_started: Callable[[Case], None]) -> Iterator[Row]:
        workers, crowded_out = self._workers[: len(jobs)], defaultdict(list)
        for row in _rows(workers, jobs, case_started):
            if row.status == "skipped" and len(workers) > 1:  # the memory that it lacked may have been another's
                crowded_out[row.case].append(row.impl)
            else:
                yield row
        if again := [replace(job, impls=tuple(crowded_out[job.case])) for job in jobs if job.case in crowded_out]:
            _close(self._workers[1:])
            yield from _rows(workers[:1], again, case_started)

    def variants(self, cases: tuple[Case, ...]) -> list[list[str]]:
        found: list[list[str]] = list(self._workers[0].ask(ListVariants(cases)))[-1].value
        return found

    def close(self) -> None:
        _close(self._workers)


def _rows(workers: list[Watched], jobs: Sequence[Job], case_started: Callable[[Case], None]) -> Iterator[Row]:
    count = len(workers)
    while batch := jobs[: _COMPILE_AHEAD * count]:
        jobs = jobs[len(batch) :]
        yield from _in_step([worker.start() for worker in workers if not worker.is_alive])
        # Neighbouring cases need much the same kernels, so they are compiled by one worker.
        shares = [batch[i * len(batch) // count : (i + 1) * len(batch) // count] for i in range(count)]
        yield from _in_step([worker.compile(share) for worker, share in zip(workers, shares, strict=True)])
        for start in range(0, len(batch), count):
            case_started(batch[start].case)
            yield from _in_step([worker.measure(job) for worker, job in zip(workers, batch[start:], strict=False)])


def _in_step(errands: list[Iterator[Any]]) -> Iterator[Row]:
    """Sets them all going, waits until each is ready to time or has ended, and then lets one after another go on."""
    for pause in (Pause.ASKED, Pause.READY, None):
        for errand in errands:
            for message in errand:
                if isinstance(message, Row):
                    yield message
                elif message is pause:
                    break


def _close(workers: list[Watched]) -> None:
    for worker in workers:
        worker.hang_up()
    for worker in workers:
        worker.close()
