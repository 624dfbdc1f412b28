"""What the workbench needs from a device."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from warpfold_bench.store import DeviceInfo

_CROWDED = 0.25  # a case that needs this share of the memory starts from empty pools
ORACLE_BLOCK_ITEMS = 2**26
"""An oracle widens at most this many items at once, or one output's if those are more."""


class Generator(Protocol):
    """The part of NumPy's generator that inputs are drawn with."""

    def standard_normal(self, size: int, dtype: Any) -> Any: ...

    def random(self, size: int) -> Any: ...


class Device(Protocol):
    info: DeviceInfo
    xp: Any
    """`numpy` or `cupy`."""
    identity: str
    """Tells this piece of hardware from others of its SKU."""
    block_items: int
    """How many items array code does best to work on at once."""
    ceiling_sizes: list[int]

    def generator(self, seed: int) -> Generator: ...

    def synchronize(self) -> None:
        """Waits for all work, on every stream."""

    def hold_stream(self, microseconds: float) -> None:
        """Keeps the current stream busy, so that what is queued next waits."""

    def flush_cache(self, cold: bool) -> None:
        """If `cold`, evicts everything by reading; writing would leave dirty lines for the next kernel to pay for."""

    def read(self, buffer: Any) -> None:
        """Reads every byte, as fast as the device can."""

    def copy(self, destination: Any, source: Any) -> None: ...

    def free_bytes(self) -> int:
        """What any library could allocate now, so not what one of them has cached."""

    def release_memory(self) -> None:
        """Hands cached allocations back, so that another library can have them."""

    def peak_bytes(self, call: Callable[[], object]) -> int:
        """The most that the array library allocates during a call, its result included."""

    def clocks(self) -> dict[str, Any]:
        """The `Row` fields about clocks and throttling, as far as they are known."""

    def annotate(self, label: str) -> AbstractContextManager[None]:
        """A named range, for profilers."""


def require_room(device: Device, needed: int) -> None:
    if needed > min(device.free_bytes(), _CROWDED * device.info.memory_bytes):
        device.release_memory()
        if needed > (free := device.free_bytes()):
            raise MemoryError(f"the case needs about {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} are free")


def sku_of(model: str) -> str:
    plain = re.sub(r"\((r|tm)\)|\bnvidia\b|\bcpu\b|\bprocessor\b|@.*", " ", model.lower())
    return re.sub(r"[^a-z0-9]+", "-", plain).strip("-") or "cpu"
