"""The map before the instruction, on the NumPy path: tiles whose values are worked out a block at a time."""

import inspect
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from warpfold.blocks import Box, Tile, Tiling, as_rows, reduce_block
from warpfold.dtypes import BOOL, INT64, converted, is_inexact, unsigned
from warpfold.families.reductions.instruction import Instruction, for_dtype
from warpfold.families.reductions.source import Source

FEW_VALUES = 2048  # one slow call to NumPy is then quicker than four quick ones


class _Blocks:
    """Maps blocks, and counts what each output keeps. The last is remembered, as a tile is often a single block."""

    def __init__(self, source: Source, arrays: Sequence[np.ndarray], tiling: Tiling) -> None:
        self.source, self.arrays, self.tiling = source, arrays, tiling
        self.counted: set[tuple[int, ...]] = set()
        self.counts: Any = 0
        self._place: tuple[int, ...] | None = None
        self._keeps: np.ndarray | None = None

    def place_of(self, box: Box) -> tuple[int, ...]:
        return () if self.tiling.is_one_block else tuple([cut.start for cut in box])

    def move_to(self, box: Box) -> "_Blocks":
        place = self.place_of(box)
        if place != self._place:
            self._place, self._keeps = place, None
            self.elements = [array[box] if place else array for array in self.arrays]
            self.shape = self.elements[0].shape
            # Along an axis on which an array is broadcast, its elements are converted only once.
            self.elements = [_once(block) if 0 in block.strides else block for block in self.elements]
            self.values = self.spread(self.source.values_of(self.elements, self.source.value))
        return self

    def spread(self, block: np.ndarray) -> np.ndarray:
        return block if block.shape == self.shape else np.broadcast_to(block, self.shape)

    @property
    def keeps(self) -> np.ndarray:
        if self._keeps is None:
            self._keeps = self.spread(self.source.keeps_of(self.elements))
        return self._keeps

    def count(self) -> None:
        if self._place not in self.counted:
            self.counted.add(self._place or ())
            if max(self.tiling.result_shape) == 1:
                self.counts += np.count_nonzero(self.keeps)
            else:
                self.counts = self.counts + reduce_block(np.add, self.keeps.astype(np.int32), self.tiling.axes).astype(
                    INT64
                )


def _once(block: np.ndarray) -> np.ndarray:
    return block[tuple([slice(None if stride else 1) for stride in block.strides])]


def filled(values: np.ndarray, keeps: np.ndarray, filler: Any) -> np.ndarray:
    """`np.where`, by arithmetic on the bits: its branches cost several times as much under an irregular mask."""
    filler = np.asarray(filler, values.dtype)
    if values.size <= FEW_VALUES or values.itemsize > 8:
        return np.where(keeps, values, filler)
    if keeps.all():
        return values
    kind = unsigned(values.itemsize)
    bits, filler = values.view(kind), filler.view(kind)
    if not filler:
        return np.asarray(bits * keeps).view(values.dtype)
    result: np.ndarray = bits ^ filler
    result *= keeps
    result ^= filler
    return result.view(values.dtype)


class MappedTile(Tile):
    """Dropped values are read as `filler`. With `counts`, they are counted as they are read, and not by a pass more."""

    def __init__(
        self, source: Source, arrays: Sequence[np.ndarray], tiling: Tiling, parameter: float, filler: Any, counts: bool
    ) -> None:
        super().__init__(arrays[0], tiling, parameter)
        self._blocks, self._counts, self._filler = _Blocks(source, arrays, tiling), counts, filler
        self.dtype, self.drops, self.read = source.dtype, source.drops, self._read

    def _read(self, box: Box) -> np.ndarray:
        blocks = self._blocks.move_to(box)
        if not self.drops or self._filler is None:
            return blocks.values
        if self._counts:
            blocks.count()
        return filled(blocks.values, blocks.keeps, self._filler)

    @property
    def kept(self) -> Any:
        if not self.drops or self.count == 0:
            return self.count
        blocks = self._blocks
        for box in [()] if self.tiling.is_one_block else self.boxes():
            if blocks.place_of(box) not in blocks.counted:
                blocks.move_to(box).count()
        return blocks.counts

    def cleared(self, block: np.ndarray) -> np.ndarray:
        return filled(block, self._blocks.keeps, 0) if self.drops else block

    def filled_with(self, filler: Any) -> Tile:
        tile = copy(self)
        tile._filler, tile.read = filler, tile._read
        return tile

    def keeps(self) -> Tile:
        tile = copy(self)
        tile.read, tile.dtype, tile.drops = lambda box: self._blocks.move_to(box).keeps, BOOL, False
        return tile

    def weights(self) -> Tile:
        def read(box: Box) -> np.ndarray:
            blocks = self._blocks.move_to(box)
            return self.cleared(blocks.spread(blocks.source.values_of(blocks.elements, blocks.source.weight)))

        tile = copy(self)
        tile.read = read
        return tile


def by_reference_of_kept(instruction: Instruction, tile: MappedTile) -> np.ndarray:
    """A user's reference sees only the values that are kept: it gets the rows that keep equally many together."""
    rows, keeps = (as_rows(one.read(()), tile.axes) for one in (tile.filled_with(None), tile.keeps()))
    null_input, output = for_dtype(instruction.null_input, tile.dtype), instruction.output_type(tile.dtype)
    takes_positions = (
        instruction.needs_coordinates and "positions" in inspect.signature(instruction.reference).parameters
    )
    if instruction.needs_coordinates and not takes_positions:
        if null_input is not None:
            return (
                instruction.reference_result(filled(rows, keeps, null_input))
                if rows.size
                else np.zeros(len(rows), output)
            )
        if is_inexact(output):
            raise TypeError(
                f"op: to drop values on the NumPy path, {instruction.name} needs a null_input, "
                "or a reference that takes `positions`"
            )
    results, counts = np.zeros(len(rows), output), np.count_nonzero(keeps, axis=1)
    for count in np.unique(counts if instruction.defined_when_empty else counts[counts > 0]):
        chosen = np.flatnonzero(counts == count)
        positions = np.nonzero(keeps[chosen])[1].reshape(len(chosen), count)
        values = rows[chosen[:, None], positions]
        found = instruction.reference_result(values, **({"positions": positions} if takes_positions else {}))
        if instruction.needs_coordinates and not takes_positions and count:  # it gave places among the kept values
            is_place = (found >= 0) & (found < count)
            found = np.where(is_place, converted(positions[np.arange(len(chosen)), found * is_place], output), found)
        results[chosen] = found
    return results
