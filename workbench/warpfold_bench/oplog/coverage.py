"""How much of a log a sweep holds. It is the sweep's key `coverage`, and so is kept in the run."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self

from warpfold_bench.errors import UsageError


@dataclass(frozen=True)
class PassedOver:
    op: str
    """As aten names it."""
    reason: str
    calls: int
    bytes: int


@dataclass(frozen=True)
class Coverage:
    """Of the reducing and indexing calls. A call's bytes are those of its largest argument."""

    calls: int
    bytes: int
    passed_over: list[PassedOver]
    """The most bytes first."""

    @classmethod
    def of(cls, table: Any) -> Self:
        try:
            passed_over = [
                PassedOver(str(each["op"]), str(each["reason"]), int(each["calls"]), int(each["bytes"]))
                for each in table["passed_over"]
            ]
            return cls(int(table["calls"]), int(table["bytes"]), passed_over)
        except (TypeError, LookupError, ValueError):
            raise UsageError("this key is worked out from a log; give the log instead") from None

    def share_of(self, passed_over: PassedOver) -> float:
        return passed_over.bytes / max(self.bytes, 1)

    @property
    def share(self) -> float:
        """Of the bytes, in calls that are cases."""
        return 1 - sum(map(self.share_of, self.passed_over))

    @property
    def note(self) -> str:
        held = self.calls - sum(each.calls for each in self.passed_over)
        percent = math.floor(1000 * self.share) / 10 if self.passed_over else 100  # never rounded up to all
        return f"{held:,} of the log's {self.calls:,} reducing and indexing calls can be run: {percent:g}% by bytes."


def parse_coverage(table: Any) -> dict[str, Any]:
    return asdict(Coverage.of(table))
