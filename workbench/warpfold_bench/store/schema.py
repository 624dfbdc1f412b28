"""What a run file holds. Fields may be added; changing or removing one needs a new format version."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self, get_args

from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import role_of

FORMAT_NAME = "warpfold-run"
FORMAT_VERSION = 1

Status = Literal["ok", "estimated", "wrong", "unsupported", "skipped", "error", "crashed", "timeout"]
STATUSES: tuple[Status, ...] = get_args(Status)
SUCCESSES: tuple[Status, ...] = ("ok", "estimated")
FAILURES: tuple[Status, ...] = ("wrong", "error", "crashed", "timeout")

Ceilings = dict[str, list[list[float]]]
"""For `read` and `copy`: pairs of bytes moved and microseconds, by ascending size."""


def ceiling_us(ceilings: Ceilings, size: float, kind: str = "read") -> float | None:
    """The least time in which the device moves `size` bytes, on the line through the two nearest measured sizes."""
    points = ceilings.get(kind)
    if not points:
        return None
    if size <= points[0][0]:
        return points[0][1]
    if size >= points[-1][0]:
        return points[-1][1] * size / points[-1][0]
    above = bisect_left(points, size, key=lambda point: point[0])
    (low_size, low_time), (high_size, high_time) = points[above - 1 : above + 1]
    return low_time + (high_time - low_time) * (size - low_size) / (high_size - low_size)


def _known_fields(cls: Any, record: Mapping[Any, Any]) -> dict[str, Any]:
    return {item.name: record[item.name] for item in fields(cls) if item.name in record}


@dataclass(frozen=True)
class DeviceInfo:
    kind: str
    """`cuda`, `cpu`, `emulator` or `estimate`."""
    name: str
    sku: str
    memory_bytes: int = 0
    processors: int = 0
    """SMs, or CPU cores."""
    l2_bytes: int | None = None
    architecture: str | None = None
    driver: str | None = None
    peak_gbps: float | None = None
    """The data sheet's bandwidth: the memory's clock times its bus."""


@dataclass(frozen=True)
class Header:
    name: str
    started: str
    """ISO 8601, UTC."""
    device: DeviceInfo
    timer: str
    """`events`, `cupti`, `wall`, `estimate`, or `none` on the emulator."""
    cache: str = "cold"
    seed: int = 0
    impls: list[str] = field(default_factory=list)
    planned_rows: int = 0
    """How many rows the finished run has."""
    ceilings: Ceilings = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    """Of the packages, and under `kernels` a digest of warpfold's library."""
    commit: str | None = None
    """Of the checkout that the sweep was started in, where the user's kernels are; outside one, warpfold's."""
    sweep: dict[str, Any] = field(default_factory=dict)
    """The sweep's keys, as a sweep file would give them."""
    digest: str = ""
    """Of the cases, implementations and settings: `--resume` refuses another."""
    notes: list[str] = field(default_factory=list)
    """What the user should know of this run, such as that no GPU was found."""
    warpfold_commit: str | None = None

    def ceiling_us(self, size: float, kind: str = "read") -> float | None:
        return ceiling_us(self.ceilings, size, kind)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT_NAME, "version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(
            **{**_known_fields(cls, record), "device": DeviceInfo(**_known_fields(DeviceInfo, record["device"]))}
        )


@dataclass(frozen=True)
class Row:
    """One implementation on one case. A wrong result is timed too; a row of the emulator never is."""

    case: Case
    impl: str
    status: Status
    device_sku: str
    reason: str | None = None
    kernel_sku: str | None = None
    variant: str | None = None
    """The `variant=` that pins this kernel in a plan; a user's kernel's parameters; or the form of a peer."""
    planned: bool | None = None
    """Of a tuning candidate: whether it is the planner's own choice, or a user's kernel's baseline."""
    bytes: int | None = None
    """The least that the op must read and write."""
    flops: int | None = None
    """The floating-point operations of one call, where the workload says."""
    ceiling_us: float | None = None
    """A plain read of as many bytes, counting whole 32-byte sectors of a view."""
    time_us: float | None = None
    """Median device time."""
    time_low_us: float | None = None
    time_high_us: float | None = None
    """The 95% confidence interval of the median."""
    host_us: float | None = None
    """Until the call returns."""
    latency_us: float | None = None
    """From the call until its work is complete, on an idle device."""
    first_call_ms: float | None = None
    waits: bool | None = None
    """Whether the call waits for the stream."""
    stop: str | None = None
    """Why sampling ended: `precision`, `time` or `samples`."""
    error_ratio: float | None = None
    """The largest error over its allowed bound; missing where that is no finite number."""
    repeatable: bool | None = None
    scratch_bytes: int | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    throttle: str | None = None
    samples_us: list[float] | None = None
    limit: str | None = None
    """Of an estimate: the unit that limits it."""

    @property
    def gbps(self) -> float | None:
        return self.bytes / self.time_us / 1e3 if self.bytes is not None and self.time_us else None

    @property
    def gflops(self) -> float | None:
        return self.flops / self.time_us / 1e3 if self.flops is not None and self.time_us else None

    @property
    def ceiling_fraction(self) -> float | None:
        return self.ceiling_us / self.time_us if self.ceiling_us and self.time_us else None

    @property
    def fails_run(self) -> bool:
        """A peer's failure is only flagged; ours or the user's gives exit status 1."""
        return self.status in FAILURES and role_of(self.impl) != "peer"

    def to_json(self) -> dict[str, Any]:
        results = {name: value for name, value in vars(self).items() if name != "case" and value is not None}
        return {**self.case.to_row(), **results}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{**_known_fields(cls, record), "case": Case.from_row(record)})
