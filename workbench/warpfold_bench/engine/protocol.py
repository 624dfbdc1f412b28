"""What the runner and a worker say to each other.

The runner sends a request; the worker answers with any number of `Running` and `Row`, and then `Done`, `Refused` or
`Lost`. Silence for longer than the timeout is a hang. Before it times, it sends `Pause.READY` and waits for any reply.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from warpfold_bench.spec.case import Case
from warpfold_bench.spec.sweep import Settings
from warpfold_bench.store.schema import Ceilings, DeviceInfo


@dataclass(frozen=True)
class Setup:
    """The first request, answered by a `Station`."""

    settings: Settings
    impls: tuple[str, ...]
    ops: tuple[str, ...]
    directory: str
    """Where relative paths start, if the worker's machine has it."""
    functions: bytes | None = None
    """Kernels and workloads that are Python objects, pickled by value."""
    ceilings: Ceilings | None = None
    """Measured by the worker, unless the run has them already."""
    workers: int = 1
    """How many share the device."""


@dataclass(frozen=True)
class Station:
    """What a worker has to work with."""

    device: DeviceInfo
    identity: str
    impls: list[str]
    timer: str
    ceilings: Ceilings
    versions: dict[str, str]


@dataclass(frozen=True)
class Job:
    case: Case
    impls: tuple[str, ...]
    baselines: tuple[str, ...] = ()
    """Of each user's kernel that is being tuned, the variant that its others are set against."""


@dataclass(frozen=True)
class Compile:
    jobs: list[Job]


@dataclass(frozen=True)
class ListVariants:
    cases: tuple[Case, ...]


class Pause(Enum):
    """Where the runner may leave a worker, to attend to another."""

    ASKED = auto()
    READY = auto()


@dataclass(frozen=True)
class Running:
    impl: str | None


@dataclass(frozen=True)
class Done:
    value: Any = None


@dataclass(frozen=True)
class Refused:
    reason: str


@dataclass(frozen=True)
class Lost:
    """The worker cannot go on."""

    reason: str
