"""Indexing on the CPU, with the kernels' semantics. Extra memory follows the updates, never the table."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from warpfold.blocks import BLOCK_ELEMENTS, Box, block_shape, boxes, restrided
from warpfold.dtypes import FLOAT64, converted, unsigned
from warpfold.families.indexing.problem import Problem
from warpfold.ops import ReductionOp

MAX_CELLS_PER_INDEX = 8  # beyond this, only the cells that are named get an accumulator


def is_in_range(index: np.ndarray, bound: int) -> bool:
    return index.size == 0 or (-bound <= int(index.min()) and int(index.max()) < bound)


def check_indices(problem: Problem, indices: Sequence[np.ndarray]) -> None:
    """Raises IndexError for the first index that is out of range."""
    names = problem.request.argument_names(len(indices))[1]
    for k, (index, bound) in enumerate(zip(indices, problem.bounds, strict=True)):
        if not is_in_range(index, bound):
            place = np.unravel_index(np.argmax((index < -bound) | (index >= bound)), index.shape)
            is_flat = problem.request.function == "index_put" and not problem.request.per_axis
            where = f"size {bound}" if is_flat else f"axis {problem.slot_axes[k]} with size {bound}"
            at = f"{names[k]}[{', '.join(map(str, place))}]" if place else names[k]
            raise IndexError(f"index {index[place]} is out of bounds for {where} (at {at})")


def compute(problem: Problem, table: np.ndarray, indices: Sequence[np.ndarray], values: np.ndarray) -> None:
    if problem.raises and problem.index_count:
        check_indices(problem, indices)
    if problem.values.size == 0:
        return
    selects = problem.request.function == "index_select" and table.flags.c_contiguous and table.flags.aligned
    if selects and (problem.raises or is_in_range(indices[0], problem.bounds[0])):
        np.take(table, indices[0], problem.slot_axes[0], values, mode="wrap")  # "raise" would copy the result
        return
    arranged = Arranged(problem, table, indices, values)
    with np.errstate(all="ignore"):
        if problem.request.reads:
            arranged.read()
        elif problem.op is None:
            arranged.overwrite()
        elif table.size:
            arranged.accumulate(problem.op)


def _distinct(cells: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse. Sorting cells with their places packed in is several times quicker than argsort."""
    bits = len(cells).bit_length()
    if bound.bit_length() + bits > 63:
        return np.unique(cells, return_inverse=True)
    packed = np.sort(cells << bits | np.arange(len(cells)))
    is_first = np.diff(packed >> bits, prepend=-1) != 0
    inverse = np.empty_like(cells)
    inverse[packed & (1 << bits) - 1] = is_first.cumsum() - 1
    return packed[is_first] >> bits, inverse


def _multiply_at(fractions: np.ndarray, exponents: np.ndarray, places: np.ndarray, factors: np.ndarray) -> None:
    """`np.multiply.at` on numbers that are held as a fraction and an exponent."""
    factor_fractions, factor_exponents = np.frexp(factors)
    np.add.at(exponents, places, factor_exponents.astype(np.int64))
    for first in range(0, len(places), 1000):  # so many fractions of at least a half cannot underflow
        some = places[first : first + 1000]
        np.multiply.at(fractions, some, factor_fractions[first : first + 1000])
        fractions[some], shifts = np.frexp(fractions[some])
        exponents[some] += shifts


class Arranged:
    """The table as (batch…, slots…, row…), the values as (batch…, updates…, row…), the indices without the row."""

    def __init__(self, problem: Problem, table: np.ndarray, indices: Sequence[np.ndarray], values: np.ndarray) -> None:
        self.problem, lines, shape = problem, problem.line_axes, problem.values.shape
        row = problem.row_axes
        batch = [axis for axis in lines if axis not in row]
        order = [*batch, *(axis for axis in range(len(shape)) if axis not in lines), *row]
        reached = {table_axis: slice(shape[axis]) for axis, table_axis in lines.items()}
        table = table[tuple(reached.get(axis, slice(None)) for axis in range(table.ndim))] if lines else table
        table = table.transpose([*map(lines.get, batch), *problem.slot_axes, *map(lines.get, row)])  # type: ignore[list-item]
        # A leading batch axis of size 1 spares every later step the case of having none.
        self.table, self.values = table[None], restrided(values, *problem.values[:2]).transpose(order)[None]
        self.indices = [
            restrided(index, *view[:2]).transpose(order)[None, ..., *(0,) * len(row)]
            for index, view in zip(indices, problem.indices, strict=True)
        ]
        self.batch_rank, self.row_shape = len(batch) + 1, tuple(shape[axis] for axis in row)
        self.batch_shape = self.table.shape[: self.batch_rank]
        self.slot_shape = self.table.shape[self.batch_rank : self.table.ndim - len(row)]
        self.slot_count = prod(self.slot_shape)
        try:  # where the cells can be numbered in place, NumPy has far quicker loops
            self.flat: np.ndarray | None = self.table.reshape(
                prod(self.batch_shape) * self.slot_count, *self.row_shape, copy=False
            )
        except ValueError:
            self.flat = None

    def blocks(self) -> Iterator[tuple[Box, np.ndarray, np.ndarray | None]]:
        """In row-major order: (box, its items' cell numbers, which of them are kept if not all are)."""
        shape = self.indices[0].shape
        budget = max(1, BLOCK_ELEMENTS // prod(self.row_shape))
        for box in boxes(shape, block_shape(shape, reversed(range(len(shape))), budget), range(len(shape))):
            cells: Any = None
            for axis, size in enumerate(self.batch_shape[1:], start=1):
                along = np.arange(*box[axis].indices(size)).reshape(-1, *(1,) * (len(shape) - axis - 1))
                cells = along if cells is None else cells * size + along
            kept = None
            for index, bound in zip(self.indices, self.problem.bounds, strict=True):
                slots, found = self._resolve(index[box], bound)
                cells = slots if cells is None else cells * bound + slots
                kept = found if kept is None else kept if found is None else kept & found
            yield box, np.ascontiguousarray(cells), kept

    def _resolve(self, index: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray | None]:
        mode = self.problem.request.mode
        if mode == "raise" or is_in_range(index, bound):
            slots = index.astype(np.intp, copy=False)
            return (np.where(slots < 0, slots + bound, slots) if slots.min() < 0 else slots), None
        wide = index.astype(np.uint64 if index.dtype.kind == "u" else np.int64, copy=False)
        if mode == "wrap":
            return (wide % wide.dtype.type(bound)).astype(np.intp), None
        slots = np.minimum(wide, bound).astype(np.intp)
        slots = np.where(slots < 0, slots + bound, slots)
        return slots.clip(0, max(bound - 1, 0)), None if mode == "clip" else (slots >= 0) & (slots < bound)

    def _updates(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of (cells, their rows of values), flattened, without the dropped ones."""
        for box, cells, kept in self.blocks():
            values = self.values[box]
            yield (
                (cells.ravel(), values.reshape(cells.size, *self.row_shape))
                if kept is None
                else (cells[kept], values[kept])
            )

    def _get(self, cells: np.ndarray) -> np.ndarray:
        if self.flat is None:
            return self.table[np.unravel_index(cells, self.batch_shape + self.slot_shape)]
        return self.flat.take(cells, axis=0) if self.flat.flags.c_contiguous else self.flat[cells]

    def _set(self, cells: np.ndarray, rows: np.ndarray) -> None:
        rows = converted(rows, self.table.dtype)
        if self.flat is None:
            self.table[np.unravel_index(cells, self.batch_shape + self.slot_shape)] = rows
        else:
            self.flat[cells] = rows

    def read(self) -> None:
        for box, cells, kept in self.blocks():
            if kept is None:
                self.values[box] = self._get(cells)
            else:
                self.values[box] = 0
                self.values[box][kept] = self._get(cells[kept])

    def overwrite(self) -> None:
        for cells, rows in self._updates():
            self._set(cells, rows)  # NumPy assigns along a 1-D index in order, so the last one wins

    def accumulate(self, op: ReductionOp) -> None:
        dtype, width = self.problem.accumulator_dtype, prod(self.row_shape)
        count, index_count = prod(self.batch_shape) * self.slot_count, self.indices[0].size
        named = entries = None
        if count > index_count * (MAX_CELLS_PER_INDEX if width == 1 else 1):
            named, entries = _distinct(np.concatenate([cells for cells, _ in self._updates()]), count)
            count = len(named)
        start = -0.0 if dtype == FLOAT64 and op is ReductionOp.SUM else op.identity(self.table.dtype)
        totals, done = np.full((count, *self.row_shape), start, dtype), 0
        exponents = np.zeros(totals.shape, np.int64) if self.problem.multiplies else None
        for cells, rows in self._updates():
            places, done = cells if entries is None else entries[done : done + len(cells)], done + len(cells)
            places = places if width == 1 else (places[:, None] * width + np.arange(width)).ravel()
            amounts = (
                (rows if dtype == FLOAT64 else converted(rows, self.table.dtype)).astype(dtype, copy=False).ravel()
            )
            if exponents is None:
                op.ufunc.at(totals.reshape(-1), places, amounts)  # quick only if flat
            else:
                _multiply_at(totals.reshape(-1), exponents.reshape(-1), places, amounts)

        # As in the kernels, a total that is still the identity leaves its cell's bits alone.
        bits, step = unsigned(dtype.itemsize), max(1, BLOCK_ELEMENTS // width)
        for first in range(0, count, step):
            changed = totals[first : first + step].view(bits) != np.array(start, dtype).view(bits)
            changed |= exponents is not None and exponents[first : first + step] != 0
            chosen = first + np.flatnonzero(changed.reshape(-1, width).any(axis=1) if width > 1 else changed)
            cells = chosen if named is None else named[chosen]
            old = self._get(cells).astype(dtype)
            if exponents is None:
                self._set(cells, op.ufunc(old, totals[chosen]))
            else:
                fractions, powers = np.frexp(old)
                powers = (powers + exponents[chosen]).clip(-4096, 4096).astype(np.int32)
                self._set(cells, np.ldexp(fractions * totals[chosen], powers))
