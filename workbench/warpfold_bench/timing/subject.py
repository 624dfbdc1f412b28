"""A call that is being timed, and what has been learnt of it."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

_NORMAL_QUANTILE = statistics.NormalDist().inv_cdf(0.975)


@dataclass(eq=False)
class Subject:
    run: Callable[[], object]
    scope: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    """Entered round each stretch of calls, which ends with the device idle: a failure in it is this subject's."""
    samples_us: list[float] = field(default_factory=list)
    host_us: float = 0.0
    latency_us: float = 0.0
    waits: bool | None = None
    spent_s: float = 0.0
    stop: str | None = None

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with self.scope():
            started = time.perf_counter()
            yield
            self.spent_s += time.perf_counter() - started

    def forget_samples(self) -> None:
        self.samples_us, self.spent_s, self.stop = [], 0.0, None

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us)

    @property
    def interval_us(self) -> tuple[float, float]:
        """The median's 95% interval, from order statistics, so for any distribution; the range, under 9 samples."""
        ordered, count = sorted(self.samples_us), len(self.samples_us)
        outside = max(0, math.floor((count + 1 - _NORMAL_QUANTILE * math.sqrt(count)) / 2) - 1)
        return ordered[outside], ordered[-1 - outside]
