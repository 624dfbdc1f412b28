"""Indexing on the CPU, with the kernels' semantics. Extra memory follows the updates, never the table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import prod
from typing import TypeAlias

import numpy as np

from warpfold.dtypes import FLOAT32, FLOAT64, UINT64, converted, is_float, saturated, unsigned
from warpfold.families.indexing.numpy_cells import Cells, Updates, check_indices, is_in_range, is_plain
from warpfold.families.indexing.problem import Problem
from warpfold.ops import ReductionOp

__all__ = ["check_indices", "prepare"]

# Beyond this, and a few pages, sorting the updates costs less than an accumulator for every cell. Values of eight
# bytes cannot ride in the keys, so they are given twice as many.
MAX_CELLS_PER_INDEX, SMALL_STORE = 2, 1 << 12
_IDENTITIES = {ReductionOp.SUM: np.array(-0.0), ReductionOp.PRODUCT: np.array(1.0)}

Indices: TypeAlias = Sequence[np.ndarray]
Compute: TypeAlias = Callable[[np.ndarray, Indices, np.ndarray], None]


def prepare(problem: Problem) -> Compute:
    """A function of the table, the indices and the values. What it writes must not overlap the others."""
    if problem.values.size == 0 or problem.table.size == 0:
        return partial(_with_no_cells, problem)
    is_exact = problem.op is not None and not problem.rounds and not problem.request.averages
    cells = Cells(problem, by_rows=not is_exact)  # `ufunc.at` is quick only on single elements
    strategy, writes_as_it_goes = _strategy(problem, cells)
    if problem.counts and not problem.request.averages:
        strategy, writes_as_it_goes = partial(_without_self, strategy), True
    # Each block's indices are checked as it is reached, which is too late once an earlier one has been written.
    checks_before = problem.raises and problem.writes_callers_array and writes_as_it_goes and not cells.is_one_block

    @np.errstate(all="ignore")
    def run(table: np.ndarray, indices: Indices, values: np.ndarray) -> None:
        if checks_before:
            check_indices(problem, indices)
        strategy(cells, cells.memory(table), indices, cells.arranged(values))

    return partial(_select, problem, run) if problem.request.function == "index_select" else run


def _strategy(problem: Problem, cells: Cells) -> tuple[Callable[..., None], bool]:
    """It, and whether it writes before it has seen every index."""
    if problem.op is None:
        return _read if problem.request.reads else _overwrite, True
    per_index = MAX_CELLS_PER_INDEX * (2 if problem.values.dtype.itemsize == 8 else 1) if cells.width == 1 else 1
    most = max(problem.index_count * per_index, SMALL_STORE // cells.width)
    if problem.request.averages:
        return _average_densely if cells.count <= most else _average_sorted, False
    if not problem.rounds:
        return partial(_combine_in_place, problem.op), True
    if problem.request.unique_indices:
        return partial(_combine_unique, problem.op), True
    if cells.count > most and problem.op is ReductionOp.SUM and problem.table.dtype == FLOAT64 and not cells.row_shape:
        return _sum_in_table, False
    return partial(_combine_densely if cells.count <= most else _combine_sorted, problem.op), False


def _with_no_cells(problem: Problem, table: np.ndarray, indices: Indices, values: np.ndarray) -> None:
    if problem.raises and problem.index_count:
        check_indices(problem, indices)
    if problem.request.reads:
        values[...] = 0


def _select(problem: Problem, otherwise: Compute, table: np.ndarray, indices: Indices, result: np.ndarray) -> None:
    """`take` does it in one call. It would copy any other table, and in its mode "raise" the result."""
    (index,), (bound,), (axis,) = indices, problem.bounds, problem.slot_axes
    is_taken_in_place = table.flags.c_contiguous and table.flags.aligned
    if is_taken_in_place and is_plain(index, bound):
        table.take(index.astype(np.intp, copy=False), axis, result, "clip")
    elif is_taken_in_place and is_in_range(problem, index, bound):
        table.take(index.astype(np.intp, copy=False), axis, result, "wrap")
    else:
        otherwise(table, indices, result)


def _rows_at(memory: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    flags = memory.flags
    return memory.take(numbers, 0, mode="clip") if flags.c_contiguous and flags.aligned else memory[numbers]


def _read(cells: Cells, memory: np.ndarray, indices: Indices, result: np.ndarray) -> None:
    for box, numbers, kept in cells.blocks(indices):
        result[box] = _rows_at(memory, numbers.ravel()).reshape(numbers.shape + cells.row_shape)
        if kept is not None:
            result[box][~kept] = 0


def _overwrite(cells: Cells, memory: np.ndarray, indices: Indices, values: np.ndarray) -> None:
    for numbers, rows in cells.updates(indices, values):
        memory[numbers] = converted(rows, memory.dtype)  # NumPy assigns along a 1-D index in order: the last one wins


def _without_self(
    strategy: Callable[..., None], cells: Cells, memory: np.ndarray, indices: Indices, values: np.ndarray
) -> None:
    """The named cells start from the identity."""
    op = cells.problem.op
    assert op is not None
    identity = _IDENTITIES[op] if cells.problem.rounds else op.identity(memory.dtype)
    for _, numbers, kept in cells.blocks(indices):
        memory[numbers if kept is None else numbers[kept]] = identity
    strategy(cells, memory, indices, values)


def _combine_in_place(op: ReductionOp, cells: Cells, memory: np.ndarray, indices: Indices, values: np.ndarray) -> None:
    """For ops that do not round."""
    # Only where a −0 takes part can NumPy pick the wrong zero. A large table is not searched for one.
    has_signed_zeros = is_float(memory.dtype) and (cells.count > values.size or _has_negative_zero(memory))
    # The caller's indices were checked before the first write, and need not be again.
    is_checked = cells.problem.writes_callers_array and not is_float(memory.dtype)
    for numbers, given in (cells.updates_for_numpy if is_checked else cells.updates)(indices, values):
        amounts = (saturated if op.compares else converted)(given, memory.dtype)
        has_signed_zeros = has_signed_zeros or (is_float(memory.dtype) and _has_negative_zero(amounts))
        (_float_extreme_at if has_signed_zeros else _at)(op, memory, numbers, amounts)


def _has_negative_zero(floats: np.ndarray) -> bool:
    """Its bits are those of the least signed integer."""
    return bool(np.minimum.reduce(floats.view(f"i{floats.itemsize}"), None, initial=0) == -1 << 8 * floats.itemsize - 1)


def _at(op: ReductionOp, array: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> None:
    if rows.ndim > 1:  # only accumulators have rows, and they are contiguous
        width = array.size // len(array)
        array, numbers, rows = array.reshape(-1), (numbers[:, None] * width + np.arange(width)).ravel(), rows.ravel()
    op.ufunc.at(array, numbers, rows)


def _float_extreme_at(op: ReductionOp, memory: np.ndarray, numbers: np.ndarray, amounts: np.ndarray) -> None:
    """NumPy picks either of two zeros, so the winning one is put back where it took part."""
    (zeros,) = (amounts == 0).nonzero()
    met, is_min = numbers.take(zeros), op is ReductionOp.MIN
    # A cell that has the winning sign and ends as a zero was that zero from the start.
    took_part = (np.signbit(amounts.take(zeros)) == is_min) | (np.signbit(_rows_at(memory, met)) == is_min)
    op.ufunc.at(memory, numbers, amounts)
    after = _rows_at(memory, met)
    memory[met[took_part & (after == 0) & (np.signbit(after) != is_min)]] = -0.0 if is_min else 0.0


def _combine_unique(op: ReductionOp, cells: Cells, memory: np.ndarray, indices: Indices, values: np.ndarray) -> None:
    for numbers, rows in cells.updates(indices, values):
        _apply(op, memory, numbers, rows.astype(FLOAT64, copy=False))


def _apply(
    op: ReductionOp, memory: np.ndarray, numbers: np.ndarray, totals: np.ndarray, exponents: np.ndarray | None = None
) -> None:
    """Rounds once, as each cell is named once. A product's total may be in units of 2^exponent."""
    old = _rows_at(memory, numbers).astype(FLOAT64, copy=False)
    if exponents is None:
        new = op.ufunc(old, totals, out=old)
    else:
        fractions, powers = np.frexp(old)
        new = np.ldexp(fractions * totals, (powers + exponents).clip(-4096, 4096).astype(np.int32))
    memory[numbers] = converted(new, memory.dtype)


def _totals(
    op: ReductionOp, shape: tuple[int, ...], updates: Callable[[], Iterable[Updates]]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The updates combined in float64, and the exponents of a product that would otherwise leave its range."""
    totals = np.full(shape, _IDENTITIES[op])
    try:
        with np.errstate(over="raise", under="raise") if op is ReductionOp.PRODUCT else np.errstate():
            for numbers, rows in updates():
                _at(op, totals, numbers, rows.astype(FLOAT64, copy=False))
        return totals, None
    except FloatingPointError:
        totals[...] = 1
    exponents = np.zeros(shape, np.int64)
    for numbers, rows in updates():
        fractions, powers = np.frexp(rows.astype(FLOAT64, copy=False))
        _at(ReductionOp.SUM, exponents, numbers, powers.astype(np.int64))
        for first in range(0, len(numbers), 1000):  # so many fractions of at least a half cannot underflow
            some = numbers[first : first + 1000]
            _at(op, totals, some, fractions[first : first + 1000])
            totals[some], shifts = np.frexp(totals[some])
            exponents[some] += shifts
    return totals, exponents


def _combine_densely(op: ReductionOp, cells: Cells, memory: np.ndarray, indices: Indices, values: np.ndarray) -> None:
    try:
        totals, exponents = _totals(op, memory.shape, partial(cells.updates_for_numpy, indices, values))
    except IndexError:
        check_indices(cells.problem, indices)
        raise
    # As in the kernels, a total that is still the identity leaves its cell's bits alone.
    for first in range(0, cells.count, cells.per_block):
        some = slice(first, first + cells.per_block)
        if exponents is None and memory.size == cells.problem.table.size:  # it has no gaps
            old = memory[some] if memory.itemsize > 2 else memory[some].astype(FLOAT64)
            if not np.isnan(old.max()):  # the identity changes no other value, so all may be written
                op.ufunc(old, totals[some], out=old, dtype=FLOAT64)
                if memory.itemsize <= 2:
                    memory[some] = converted(old, memory.dtype)
                continue
        changed = totals[some].view(UINT64) != _IDENTITIES[op].view(UINT64)
        if exponents is not None:
            changed |= exponents[some] != 0
        (chosen,) = (changed.reshape(len(changed), -1).any(axis=1) if cells.row_shape else changed).nonzero()
        powers = None if exponents is None else exponents[some][chosen]
        _apply(op, memory[some], chosen, _rows_at(totals[some], chosen), powers)


def _sum_in_table(cells: Cells, memory: np.ndarray, indices: Indices, values: np.ndarray) -> None:
    """A float64 cell is its own accumulator. One that is named more than once has its old value set aside meanwhile."""
    named, end = np.empty(prod(cells.shape), np.uint32 if cells.count <= 1 << 32 else np.intp), 0
    for _, numbers, kept in cells.blocks(indices):
        some = numbers.ravel() if kept is None else numbers[kept]
        named[end : end + len(some)] = some
        end += len(some)
    named[:end].sort()
    again = named[1:end].compress(named[1:end] == named[:end][:-1])
    shared = again.compress(np.append(True, again[1:] != again[:-1])[: len(again)]).astype(np.intp)
    old = _rows_at(memory, shared)
    memory[shared] = -0.0
    for numbers, amounts in cells.updates_for_numpy(indices, values):
        np.add.at(memory, numbers, amounts.astype(FLOAT64, copy=False))
    np.add.at(memory, shared, old)


def _combine_sorted(op: ReductionOp, cells: Cells, memory: np.ndarray, indices: Indices, values: np.ndarray) -> None:
    rounds_once = values.dtype == memory.dtype and memory.dtype in (FLOAT32, FLOAT64) and not cells.row_shape
    for numbers, rows in _by_cell(cells, indices, values):
        if rounds_once:
            numbers, rows = _after_lone_updates(op, memory, numbers, rows)
        if len(numbers):
            named, entries = _distinct(numbers)
            _apply(op, memory, named, *_totals(op, (len(named), *cells.row_shape), partial(iter, [(entries, rows)])))


def _after_lone_updates(op: ReductionOp, memory: np.ndarray, numbers: np.ndarray, amounts: np.ndarray) -> Updates:
    """Where most cells are named once, applies those updates as they are, and gives the rest. It changes `amounts`."""
    is_shared = np.append(numbers[1:] == numbers[:-1], False)
    if np.count_nonzero(is_shared) > len(numbers) // 4:
        return numbers, amounts
    is_shared[1:] |= is_shared[:-1].copy()
    (shared,) = is_shared.nonzero()
    rest = numbers.take(shared), amounts.take(shared)
    amounts[shared] = _IDENTITIES[op]
    op.ufunc.at(memory, numbers, amounts)
    return rest


def _distinct(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different numbers in a sorted array, and for each element its place among those."""
    is_first = np.empty(len(numbers), bool)
    is_first[0], is_first[1:] = True, numbers[1:] != numbers[:-1]
    places = is_first.cumsum()
    places -= 1
    return numbers.compress(is_first), places


def _average_densely(cells: Cells, memory: np.ndarray, indices: Indices, values: np.ndarray) -> None:
    _average(cells.problem, memory, np.arange(cells.count), cells.updates(indices, values))


def _average_sorted(cells: Cells, memory: np.ndarray, indices: Indices, values: np.ndarray) -> None:
    for numbers, rows in _by_cell(cells, indices, values):
        named, entries = _distinct(numbers)
        _average(cells.problem, memory, named, [(entries, rows)])


def _average(problem: Problem, memory: np.ndarray, named: np.ndarray, updates: Iterable[Updates]) -> None:
    """The updates name places in `named`, which holds cells."""
    wide, row_shape = problem.accumulator_dtype, memory.shape[1:]
    totals, counts = np.full((len(named), *row_shape), -0.0).astype(wide, copy=False), np.zeros(len(named), np.intp)
    for entries, rows in updates:
        amounts = rows if problem.rounds else converted(rows, memory.dtype)
        _at(ReductionOp.SUM, totals, entries, amounts.astype(wide, copy=False))
        np.add.at(counts, entries, 1)
    (chosen,) = counts.nonzero()
    totals, divisors = totals[chosen], counts[chosen].astype(wide).reshape(-1, *(1,) * len(row_shape))
    if problem.request.include_self:
        totals, divisors = totals + _rows_at(memory, named[chosen]).astype(wide), divisors + 1
    memory[named[chosen]] = converted(totals / divisors if problem.rounds else totals // divisors, memory.dtype)


def _by_cell(cells: Cells, indices: Indices, values: np.ndarray) -> Iterator[Updates]:
    """The updates in the order of their cells, in blocks that hold all of a cell's.

    Sorting keys with a payload in their low bits is several times quicker than argsort. The payload is a lone value
    itself if there is room, which spares a random read, and else the update's place.
    """
    room, count, raw = 63 - cells.count.bit_length(), prod(cells.shape), unsigned(values.itemsize)
    carries = not cells.row_shape and 8 * values.itemsize <= room
    bits = 8 * values.itemsize if carries else count.bit_length()
    if bits > room:
        numbers, rows = map(np.concatenate, zip(*cells.updates(indices, values), strict=True))
        order = numbers.argsort(kind="stable")
        if len(order):
            yield numbers[order], rows[order]
        return
    copies = not carries and (len(cells.shape) > 1 or cells.problem.request.mode == "drop")
    keys, held = np.empty(count, np.int64), np.empty((count, *cells.row_shape), values.dtype) if copies else values
    end = 0
    for numbers, rows in cells.updates(indices, values):
        first, end = end, end + len(numbers)
        np.bitwise_or(numbers << bits, rows.view(raw) if carries else np.arange(first, end), out=keys[first:end])
        if copies:
            held[first:end] = rows
    keys, first, mask = keys[:end], 0, (1 << bits) - 1
    keys.sort()
    while first < len(keys):
        end = int(keys.searchsorted(keys[min(first + cells.per_block, len(keys)) - 1] | mask, "right"))
        some, first = keys[first:end], end
        yield some >> bits, some.astype(raw).view(values.dtype) if carries else _rows_at(held, some & mask)
