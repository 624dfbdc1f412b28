"""What a user writes."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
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
    place: str = field(init=False, repr=False, compare=False)
    """Where it was declared, for a mistake that arises in no line of the user's."""

    def __post_init__(self) -> None:
        caller = traceback.extract_stack(limit=3)[0]  # past the generated `__init__`
        object.__setattr__(self, "place", f" ({Path(caller.filename).name}, line {caller.lineno})")
        if not isinstance(self.name, str) or not self.name.replace("-", "_").isidentifier():
            raise UsageError(f"a Workload's first argument is its name, one word, and not {self.name!r}")
        for role in ("inputs", "reference"):
            if not callable(getattr(self, role)):
                raise UsageError(f"the {role} of {self.name} must be a function")
