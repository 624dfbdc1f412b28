"""What a user writes."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from warpfold_bench.errors import UsageError

Tolerance = float | tuple[float, float]


@dataclass(frozen=True)
class Workload:
    """An op of your own, for `--op FILE.py:NAME` or `sweep(op=...)`.

    `inputs` takes `make`, and then whichever it names of `shape`, `dtype`, `axis` and parameters of its own. It gives
    the arguments of a call. `reference` and every kernel are called with those, and return one array or several.
    `tolerance`, `bytes` and `flops` are values, or functions that name any of what `inputs` does after `make`.
    """

    name: str
    inputs: Callable[..., Any]
    reference: Callable[..., Any]
    _: KW_ONLY
    in_place: str | Sequence[str] = ()
    """The arguments that a call updates, by the names that `reference` gives them."""
    tensors: bool = False
    """Whether `make`, the reference and the kernels deal in PyTorch tensors."""
    tolerance: Tolerance | Callable[..., Tolerance] | None = None
    """A share of a result's size, or `(rtol, atol)`, in place of what the reference's own error suggests."""
    bytes: int | Callable[..., int] | None = None
    """The least that a call must move, if that is not its inputs and outputs."""
    flops: int | Callable[..., int] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.replace("-", "_").isidentifier():
            raise UsageError(f"a Workload's first argument is its name, one word, and not {self.name!r}")
        for role in ("inputs", "reference"):
            if not callable(getattr(self, role)):
                raise UsageError(f"the {role} of {self.name} must be a function")
