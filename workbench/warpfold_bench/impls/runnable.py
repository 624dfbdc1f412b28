"""An implementation that is ready to run on a case's arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from warpfold_bench.arrays import Array


class BadResult(Exception):
    """What came back cannot even be compared, or the call damaged its arguments."""


@dataclass(frozen=True)
class Runnable:
    run: Callable[[], Any]
    """What is timed."""
    outputs: Callable[[Any], list[Array]]
    """The written operands, then what `run` returned: the device's own arrays, sharing its memory where they can."""
    peak_bytes: Callable[[], int | None]
    """Runs once more, and gives the most memory that was allocated meanwhile, if that can be known."""
    reload: Callable[[], None] = lambda: None
    """Called after the buffers change, for one that keeps copies of its own, or work that it did on them."""
    reuses_output: bool = False
    plan: Any = None
    timed: bool = True
