"""A segment or group call with its arguments checked.

The *items* are the positions along the axis, or with an index, those of the index. Offsets cut them into *sets*, or
each item's group names its set.
"""

import numbers
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from warpfold.arguments import as_size, checked_axis
from warpfold.dtypes import FLOATS, INTEGERS, DType, converted, is_fp8, widened
from warpfold.families.indexing.problem import MODES
from warpfold.families.reductions.adapters import result_of_nothing
from warpfold.families.reductions.instruction import Instruction
from warpfold.families.reductions.operation import Operation, instruction_for, operation_of
from warpfold.view import View

OPERANDS = {
    "segment_reduce": ("x", "offsets", "index", "weights"),
    "group_reduce": ("x", "groups"),
    "segment_softmax": ("x", "offsets"),
}


class Request(NamedTuple):
    """A call's arguments other than its arrays."""

    function: str
    axis: Any
    mode: Any
    op: Any = "logsumexp"  # which is what a softmax reduces by
    empty: Any = None
    empty_as_text: str = ""  # keeps calls with 0.0 and with −0.0 apart in the cache
    correction: Any = 1
    wrap_negative_indices: Any = False
    size: Any = None
    deterministic: Any = True


class Problem(NamedTuple):
    request: Request
    operation: Operation
    x: View
    axis: int
    offsets: View | None
    picks: View | None  # the index, or the groups
    weights: View | None
    sets: int
    results: tuple[View, ...]
    fills: tuple[np.ndarray, ...]  # each result's value for an empty set
    writes_callers_array: bool = False

    @property
    def items(self) -> int:
        return self.picks.shape[0] if self.picks else self.x.shape[self.axis]

    @property
    def pick_limit(self) -> int:
        return self.x.shape[self.axis] if self.offsets else self.sets

    @property
    def normalises(self) -> bool:
        return self.request.function == "segment_softmax"

    @property
    def raises(self) -> bool:
        return bool(self.request.mode == "raise")


def pose(request: Request, x: View, cuts: View, index: View | None = None, weights: View | None = None) -> Problem:
    """`cuts` are the offsets or the groups."""
    if not isinstance(request.mode, str) or request.mode not in MODES:
        raise ValueError(f"mode: {request.mode!r} is not one of {', '.join(MODES)}")
    axis = checked_axis(request.axis, len(x.shape))
    name = OPERANDS[request.function][1]
    _check_list(name, cuts, x.shape[axis] if name == "groups" else None)
    if name == "offsets" and cuts.size == 0:
        raise ValueError("offsets must hold at least one value: n segments take n + 1")
    if index:
        _check_list("index", index)
    if weights:
        _check_list("weights", weights, index.size if index else x.shape[axis], floats=True)
    normalises = request.function == "segment_softmax"
    if (weights or normalises) and x.dtype not in FLOATS:
        raise TypeError(f"x must have a float dtype {'to take weights' if weights else 'for a softmax'}, not {x.dtype}")

    operation = _operation(request, x.dtype, weights is not None)
    sets = cuts.size - 1 if name == "offsets" else _checked_size(request.size)
    shape = x.shape if normalises else (*x.shape[:axis], sets, *x.shape[axis + 1 :])
    results = tuple(View.dense(shape, dtype, x.order) for dtype in operation.output_dtypes)
    offsets, picks = (cuts, index) if name == "offsets" else (None, cuts)
    fills = _fills(request, operation)
    problem = Problem(request, operation, x, axis, offsets, picks, weights, sets, results, fills)
    if request.mode in ("clip", "wrap") and picks and picks.size and problem.pick_limit == 0:
        raise IndexError(f"{'index' if offsets else name}: there is nothing to {request.mode} to in a size of 0")
    return problem


def _check_list(name: str, view: View, length: int | None = None, floats: bool = False) -> None:
    if view.dtype not in (FLOATS if floats else INTEGERS):
        raise TypeError(f"{name} must have {'a float' if floats else 'an integer'} dtype, not {view.dtype}")
    if len(view.shape) != 1:
        raise ValueError(f"{name} must be 1-D, but has shape {view.shape}")
    if length is not None and view.size != length:
        raise ValueError(f"{name} must have a value for each of {length} positions, not {view.size}")


def _checked_size(size: Any) -> int:
    if isinstance(size, bool | np.bool_) or not hasattr(size, "__index__"):
        raise TypeError(f"size must be an integer, not {size!r}")
    if as_size(size) < 0:
        raise ValueError(f"size must not be negative, but is {size}")
    return as_size(size)


def _operation(request: Request, dtype: DType, is_weighted: bool) -> Operation:
    """fp8 and weighted halves are reduced as float32."""
    if not isinstance(request.correction, numbers.Real):
        raise TypeError(f"correction must be a number, not {request.correction!r}")
    if not isfinite(request.correction):
        raise ValueError(f"correction must be finite, not {request.correction}")
    ops = request.op if isinstance(request.op, tuple) else (request.op,)
    instructions = tuple(instruction_for(op, float(request.correction)) for op in ops)
    taken = widened(dtype) if is_weighted or is_fp8(dtype) else dtype
    operation = operation_of(instructions, taken)
    stored = []
    for one, output in zip(instructions, operation.output_dtypes, strict=True):
        if one.needs_coordinates and output not in INTEGERS:
            raise TypeError(f"op: {one.name} needs coordinates, so by segment its result must be one, not a {output}")
        stored.append(dtype if output == taken and (is_weighted or one.is_extreme) else output)
    return operation_of(instructions, taken, stored=tuple(stored), skips=True)


@np.errstate(all="ignore")
def _fills(request: Request, operation: Operation) -> tuple[np.ndarray, ...]:
    dtypes = operation.output_dtypes
    given = request.empty if isinstance(request.empty, tuple) else (request.empty,) * len(dtypes)
    if len(given) != len(dtypes):
        raise ValueError(f"empty must hold one value for each of {len(dtypes)} ops, not {len(given)}")
    return tuple(
        converted(_of_nothing(instruction, operation.dtype), dtype) if empty is None else _checked_fill(empty, dtype)
        for instruction, empty, dtype in zip(operation.instructions, given, dtypes, strict=True)
    )


def _of_nothing(instruction: Instruction, dtype: DType) -> np.ndarray:
    result = result_of_nothing(instruction, dtype)
    return instruction.reference_result(np.empty((1, 0), dtype)).reshape(()) if result is None else result


def _checked_fill(empty: Any, dtype: DType) -> np.ndarray:
    value = empty.item() if isinstance(empty, np.generic) else empty
    if not isinstance(value, numbers.Complex if dtype.kind == "c" else numbers.Real):
        raise TypeError(f"empty must be a number that {dtype} can hold, not {empty!r}")
    if dtype.kind not in "iub":
        return converted(np.array(value, complex if dtype.kind == "c" else float), dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= value <= high or value % 1:  # type: ignore[operator]
        raise ValueError(f"empty: {empty!r} is not a value of the result's dtype, {dtype}")
    return np.array(value).astype(dtype)


def check_offsets(problem: Problem, offsets: np.ndarray) -> None:
    falls = offsets[1:] < offsets[:-1]
    if falls.any():
        at = int(falls.argmax())
        raise ValueError(f"offsets must not fall, but offsets[{at}] is {offsets[at]} and the next is {offsets[at + 1]}")
    if offsets[0] < 0:
        raise ValueError(f"offsets must not be negative, but offsets[0] is {offsets[0]}")
    if int(offsets[-1]) > problem.items:
        at = int(np.argmax(offsets > problem.items))
        what = "index" if problem.picks else f"axis {problem.axis}"
        raise ValueError(f"offsets[{at}] is {offsets[at]}, past the end of {what}, whose size is {problem.items}")


def check_picks(problem: Problem, picks: np.ndarray, first: int = 0) -> None:
    """`picks` are those from item `first` on."""
    limit = problem.pick_limit
    lowest = -limit if problem.request.wrap_negative_indices else 0
    if picks.size and not lowest <= int(picks.min()) <= int(picks.max()) < limit:
        at = int(np.argmax((picks < lowest) | (picks >= limit)))
        if problem.offsets is None:
            raise IndexError(f"group {picks[at]} is out of bounds for size {limit} (at groups[{at}])")
        where = f"axis {problem.axis} with size {limit}"
        raise IndexError(f"index {picks[at]} is out of bounds for {where} (at index[{first + at}])")
