"""What an indexing plan is to do."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

from warpfold.ops import ReductionOp


class ScatterReduction(Enum):
    """What a scatter does with an update and its cell."""

    NONE = 0  # overwrite
    ADD = 1
    MEAN = 2


_REDUCTIONS: dict[str, ScatterReduction | ReductionOp] = {
    **{member.name.lower(): member for member in ScatterReduction},
    **{str(member): member for member in ReductionOp},
    # The names of the same ops among the reductions, and in PyTorch.
    "prod": ReductionOp.PRODUCT,
    **{f"bitwise_{op}": op for op in ReductionOp if op.is_bitwise},
    "amax": ReductionOp.MAX,
    "amin": ReductionOp.MIN,
}


def checked_reduction(reduction: Any) -> ScatterReduction | ReductionOp:
    if isinstance(reduction, ScatterReduction | ReductionOp):
        return reduction
    if not isinstance(reduction, str):
        raise TypeError(f"reduction must be a ScatterReduction, a ReductionOp or a name, not {reduction!r}")
    if reduction.lower() not in _REDUCTIONS:
        raise ValueError(f"reduction: {reduction!r} is not one of {', '.join(_REDUCTIONS)}")
    return _REDUCTIONS[reduction.lower()]


@dataclass(frozen=True)
class IndexSelect:
    """Whole slices along `axis`, picked by an index of any shape."""

    axis: int = 0


@dataclass(frozen=True)
class Gather:
    """Single elements along `axis`, picked by an index of the result's shape."""

    axis: int


@dataclass(frozen=True)
class Scatter:
    """The inverse of `Gather`. In a plan, a 1-D index makes it the inverse of `IndexSelect`, as `index_add` is."""

    axis: int
    reduction: ScatterReduction | ReductionOp | str = ScatterReduction.NONE

    def __post_init__(self) -> None:
        object.__setattr__(self, "reduction", checked_reduction(self.reduction))


@dataclass(frozen=True)
class IndexPut:
    """Writes at flat row-major positions, or at one index array for each leading axis."""

    accumulate: bool = False


IndexingPrimsDescriptor: TypeAlias = IndexSelect | Gather | Scatter | IndexPut
