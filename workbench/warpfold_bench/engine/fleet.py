"""A sweep on Dask distributed. Each Dask worker owns one device, and supervises a worker process as a runner would."""

import contextlib
import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from warpfold_bench.engine.protocol import Job, Setup, Station
from warpfold_bench.engine.supervisor import Supervisor
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.case import Case
from warpfold_bench.store import Row

_CONNECT_TIMEOUT_S = 15
_POLL_S = 1  # a task that is tied to a dead worker never ends, so the workers are counted too
_MAX_SHARD = 8  # enough kernels to compile in parallel, and few enough to lose with a worker
_SHARDS_A_WORKER = 4

# These two live in each Dask worker: the supervisor of the sweep that it served last, by that sweep's token.
_supervisors: dict[str, Supervisor] = {}
_device_lock = threading.Lock()


def _on_worker(token: str, setup: Setup, action: Callable[[Supervisor], Any]) -> Any:
    with _device_lock:
        if token not in _supervisors:
            while _supervisors:  # left by a sweep that was killed
                _supervisors.popitem()[1].close()
            _supervisors[token] = Supervisor(setup)
        return action(_supervisors[token])


def _leave(token: str) -> None:
    with _device_lock:
        if token in _supervisors:
            _supervisors.pop(token).close()


class _Fleet:
    def __init__(self, client: Any, setup: Setup) -> None:
        self._client, self.setup, self._token = client, setup, uuid.uuid4().hex
        self._running: dict[str, Any] = {}
        self._something_ended = threading.Event()

    def addresses(self) -> list[str]:
        return sorted(self._client.nthreads())

    def start(self, address: str, action: Callable[[Supervisor], Any]) -> None:
        arguments = (self._token, self.setup, action)
        self._running[address] = self._client.submit(_on_worker, *arguments, workers=[address], pure=False)
        self._running[address].add_done_callback(lambda _: self._something_ended.set())

    def outcomes(self) -> Iterator[tuple[str, Any]]:
        """Each started worker's address and result as it ends, until none is running; None if the worker is gone."""
        while self._running:
            self._something_ended.wait(_POLL_S)
            self._something_ended.clear()
            alive = self.addresses()
            for address, future in list(self._running.items()):
                if address in alive and not future.done():
                    continue
                try:
                    result = future.result(timeout=_CONNECT_TIMEOUT_S) if address in alive else None
                except TimeoutError:  # it died just now, with the result
                    continue
                self._running.pop(address).cancel()
                yield address, result

    def close(self) -> None:
        from distributed import fire_and_forget

        for address in self.addresses():
            fire_and_forget(self._client.submit(_leave, self._token, workers=[address], pure=False))


class _Crew:
    """The workers of one device SKU. Each takes the next shard when it is free, and a lost shard is taken again."""

    def __init__(self, fleet: _Fleet, stations: dict[str, Station]) -> None:
        self._fleet, self._addresses = fleet, list(stations)
        self.station = first = stations[self._addresses[0]]
        if any((each.impls, each.versions) != (first.impls, first.versions) for each in stations.values()):
            raise UsageError(f"the workers on {first.device.sku} have different packages: {', '.join(stations)}")
        if first.device.kind == "cuda" and len({each.identity for each in stations.values()}) < len(stations):
            raise UsageError("two Dask workers share a GPU; give each its own with CUDA_VISIBLE_DEVICES")

    def run(self, jobs: Sequence[Job], case_started: Callable[[Case], None]) -> Iterator[Row]:
        at_once = self._fleet.setup.workers
        size = max(at_once, min(_MAX_SHARD * at_once, len(jobs) // (_SHARDS_A_WORKER * len(self._addresses))))
        waiting = deque(jobs[start : start + size] for start in range(0, len(jobs), size))
        taken: dict[str, Sequence[Job]] = {}

        def hand_out() -> None:
            for address in self._addresses:
                if waiting and address not in taken:
                    shard = taken[address] = waiting.popleft()
                    case_started(shard[0].case)
                    self._fleet.start(address, _measuring(shard))

        hand_out()
        for address, rows in self._fleet.outcomes():
            shard = taken.pop(address)
            if rows is None:
                self._addresses.remove(address)
                waiting.appendleft(shard)
            hand_out()
            yield from rows or []
        if waiting:
            raise ConnectionError(f"every Dask worker on {self.station.device.sku} is gone")

    def variants(self, cases: tuple[Case, ...]) -> list[list[str]]:
        for address in self._addresses:
            self._fleet.start(address, lambda supervisor: supervisor.variants(cases))
            found: list[list[str]] | None = dict(self._fleet.outcomes())[address]
            if found is not None:
                return found
        raise ConnectionError(f"every Dask worker on {self.station.device.sku} is gone")


def _measuring(jobs: Sequence[Job]) -> Callable[[Supervisor], list[Row]]:
    return lambda supervisor: list(supervisor.run(jobs, lambda case: None))


@contextlib.contextmanager
def open_fleet(scheduler: str, setup: Setup) -> Iterator[list[_Crew]]:
    try:
        from distributed import Client
        from distributed.comm import resolve_address
    except ImportError:
        raise UsageError("--scheduler needs Dask; install warpfold's extra `cluster`") from None
    try:
        resolve_address(scheduler)  # a client with a malformed address takes half a minute to give up
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"no Dask scheduler at {scheduler}: {error}") from None
    with client, contextlib.closing(_Fleet(client, setup)) as fleet:
        for address in fleet.addresses():
            fleet.start(address, lambda supervisor: supervisor.station)
        by_sku: dict[str, dict[str, Station]] = defaultdict(dict)
        for address, station in fleet.outcomes():
            if station is not None:
                by_sku[station.device.sku][address] = station
        if not by_sku:
            raise UsageError(f"the Dask scheduler at {scheduler} has no workers")
        yield [_Crew(fleet, by_sku[sku]) for sku in sorted(by_sku)]
