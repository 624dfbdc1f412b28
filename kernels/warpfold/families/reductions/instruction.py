"""An op's algebra, apart from any scheduling. Built-in ops and users' own are both Instructions."""

import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from warpfold.blocks import Tile
from warpfold.dtypes import DTYPES, DType, checked_dtype, converted, is_float, widened
from warpfold.user_source import Origin, check_name, located, new_token, origin_of_declaration

Value = TypeVar("Value")
PerDtype: TypeAlias = Value | Callable[[DType], Value]
# A user's overload of one of these must not hide ours.
_OVERLOADABLE = " ".join(f"using warpfold::{name};" for name in ("max", "min", "widen", "convert"))


@dataclass(frozen=True, eq=False)
class Instruction:
    """A reduction: a CUDA struct, its configuration, and what NumPy computes in its place.

    The struct gives the types `Accumulator` and `Output`, and the static functions `null_accumulator`, `reduce`,
    `fuse_accumulators` and `to_output`. Every setting from `struct` to `null_input` may also be a function of the
    input's dtype.
    """

    name: str
    _: KW_ONLY
    struct: PerDtype[str]  # a C++ type in terms of the input type T, such as "SignedPeak<T>"
    source: PerDtype[str]  # the CUDA that defines it
    output_dtype: PerDtype[Any] = lambda dtype: dtype
    accumulator_dtype: PerDtype[Any] = widened
    accumulator_size: PerDtype[int] = 1  # how many values of accumulator_dtype fit in it, beside one position
    null_input: PerDtype[Any] = None  # an input that changes no accumulator, if there is one
    reference: Callable[..., Any]  # from a 2-D array, one row an output, to the outputs
    dtypes: Collection[Any] = DTYPES
    needs_coordinates: bool = False  # whether `reduce` asks for positions
    stops_early: bool = False  # whether it has `decided`
    defined_when_empty: bool = False  # whether an empty set gives to_output of the null, or a ValueError
    parameter: float = 0.0  # reaches `to_output` as context.parameter, and costs no compile
    op_code: int = -1  # by default, a hash of the name
    # A NumPy form that never holds a whole row, used in place of `reference`.
    blockwise: Callable[[Tile], Any] | None = None
    # Whether a copy of a value at a later position can be skipped, although positions matter.
    keeps_first: bool = False
    # What stands in for a dropped value, if the struct asks `at.keeps(k)`; by default, the null input.
    filler: PerDtype[Any] = None
    is_extreme: bool = False  # whether its result is one of the values, or the magnitude of one
    _origin: Origin = field(init=False, repr=False)
    _token: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        check_name(self.name)
        if not callable(self.reference):
            raise TypeError(f"reference must be a function, not {type(self.reference).__name__}")
        if isinstance(self.dtypes, str):
            raise TypeError(f"dtypes must be a collection, such as [{self.dtypes!r}]")
        if not callable(self.accumulator_size) and self.accumulator_size < 1:
            raise ValueError(f"accumulator_size must be at least 1, not {self.accumulator_size}")
        object.__setattr__(self, "_origin", origin_of_declaration())
        object.__setattr__(self, "_token", new_token(self))
        object.__setattr__(self, "dtypes", tuple(checked_dtype(dtype, "dtypes") for dtype in self.dtypes))
        if self.op_code < 0:
            object.__setattr__(self, "op_code", hashed_op_code(self.name))

    def __repr__(self) -> str:
        return f"<Instruction {self.name}>"

    def output_type(self, dtype: DType) -> DType:
        return checked_dtype(for_dtype(self.output_dtype, dtype), f"{self.name}'s output_dtype")

    def accumulator_type(self, dtype: DType) -> DType:
        return checked_dtype(for_dtype(self.accumulator_dtype, dtype), f"{self.name}'s accumulator_dtype")

    def accumulator_bytes(self, dtype: DType, index_bytes: int) -> int:
        """At least the size of its Accumulator; the kernel asserts so."""
        size = self.accumulator_type(dtype).itemsize
        values = size * for_dtype(self.accumulator_size, dtype)
        alignment = max(size, index_bytes) if self.needs_coordinates else size
        return -(-values // alignment) * alignment + alignment * self.needs_coordinates

    def filler_for(self, dtype: DType) -> Any:
        return for_dtype(self.null_input if self.filler is None else self.filler, dtype)

    def reference_result(self, rows: np.ndarray, **options: Any) -> np.ndarray:
        """What `reference` gives, in the output's dtype. It gets halves as float32, as the struct accumulates them."""
        values = rows.astype(widened(rows.dtype), copy=False) if is_float(rows.dtype) else rows
        values = np.broadcast_to(values, values.shape)  # read-only, as it may be the caller's own array
        results = converted(self.reference(values, **options), self.output_type(rows.dtype))
        if results.shape != (len(rows),):
            raise ValueError(f"{self.name}'s reference gave shape {results.shape}, not ({len(rows)},)")
        return results

    def struct_name(self, dtype: DType) -> str:
        """Its type, in terms of T, for code that follows `declarations`."""
        struct = for_dtype(self.struct, dtype)
        return f"user::{_alias(struct)}<T>" if self._stands_apart(dtype) else struct

    def _stands_apart(self, dtype: DType) -> bool:
        """Whether it can have a namespace apart from the kernels'. Our headers, and so the built-in ops, cannot."""
        return "#include" not in for_dtype(self.source, dtype)


def declarations(uses: Iterable[tuple[Instruction, DType]]) -> list[str]:
    """Each source once. Users' are in a namespace of their own, so that their names can be those of the kernels'."""
    found: dict[str, str] = {}
    for one, dtype in uses:
        source, struct = for_dtype(one.source, dtype), for_dtype(one.struct, dtype)
        own = {source: located(source, one._origin, one.name)}
        if one._stands_apart(dtype):
            own[struct] = f"template <class T> using {_alias(struct)} = {struct};"
            own = {key: f"namespace user {{ {_OVERLOADABLE}\n{text}\n}}" for key, text in own.items()}
        found |= own
    return list(found.values())


def _alias(struct: str) -> str:
    return f"Struct{zlib.crc32(struct.encode()):08x}"


def for_dtype(setting: PerDtype[Value], dtype: DType) -> Value:
    # A scalar type such as np.float32 is callable, but is a value here.
    return setting(dtype) if callable(setting) and not isinstance(setting, type) else setting  # type: ignore[return-value]


def hashed_op_code(name: str) -> int:
    """Stable, and clear of the built-in codes."""
    return 1 << 30 | zlib.crc32(name.encode()) >> 2
