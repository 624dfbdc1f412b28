"""What a log holds, and what a family answers when it is shown one of its calls."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from warpfold_bench.errors import Unsupported
from warpfold_bench.spec.case import Case
from warpfold_bench.spec.dtypes import DTYPES, size_of
from warpfold_bench.spec.views import Shape, view_with

DTYPE_OF_ABBREVIATION = {
    "bf16": "bfloat16",
    "b8": "bool",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (32, 64, 128)},
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: str
    strides: Shape
    """In items."""
    is_sparse: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if self.dtype in DTYPES:
            return self.size * size_of(self.dtype)
        bits = re.search(r"\d+", self.dtype)
        return self.size * (int(bits[0]) if bits else 8) // 8

    def case(self, op: str, axes: Any, **fields: Any) -> Case:
        """With this as its main array."""
        if self.dtype not in DTYPES:
            raise Unsupported(f"the workbench has no {self.dtype}")
        return Case(op, self.dtype, self.shape, tuple(axes), view=view_with(self.shape, self.strides), **fields)

    def axis(self, dim: int) -> int:
        return range(len(self.shape))[dim]


@dataclass(frozen=True)
class Call:
    """One line of a log."""

    operator: str
    """As written: `aten.sum.dim_IntList`."""
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    count: int
    line: int

    @property
    def name(self) -> str:
        """Without namespace and overload, and without the underscore of an op that works in place."""
        return self.operator.split(".")[1].removesuffix("_")

    @property
    def tensors(self) -> list[Tensor]:
        return list(_tensors([*self.args, *self.kwargs.values()]))

    @property
    def nbytes(self) -> int:
        """Of its largest argument, by which calls are weighed. A list of tensors is one argument."""
        return max(
            (sum(each.nbytes for each in _tensors([one])) for one in (*self.args, *self.kwargs.values())), default=0
        )


class Paired(NamedTuple):
    """A call that is only half of one of our ops."""

    joined_with: Callable[[Call], Case | None]
    """The case of both, if that call is the other half."""
    otherwise: str
    """Why it is passed over if no call is."""


Reader = Callable[..., Case | Paired]
"""Takes an aten op's arguments, with a `Tensor` for each tensor. It raises `Unsupported` for a call that is no case."""


def refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise Unsupported(reason)


def _tensors(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
