"""The arrays of one case."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from warpfold_bench.arrays import Array, assign, bits, from_host
from warpfold_bench.devices import Device
from warpfold_bench.inputs.indices import draw_indices
from warpfold_bench.inputs.values import draw_values, load_values
from warpfold_bench.spec.case import Case, is_data_file
from warpfold_bench.spec.traffic import moved_shape, storage_shape


@dataclass(frozen=True)
class Operands:
    """As stored, each is row-major, so that any library can take it; `viewed` gives what the op sees."""

    x: Array
    """The input, table or destination."""
    indices: tuple[Array, ...] = ()
    src: Array = None

    def __iter__(self) -> Iterator[Array]:
        return iter((self.x, *self.indices, *([] if self.src is None else [self.src])))

    def map(self, convert: Callable[[Array], Any]) -> "Operands":
        src = None if self.src is None else convert(self.src)
        return Operands(convert(self.x), tuple(map(convert, self.indices)), src)

    def fill_from(self, other: "Operands") -> None:
        for mine, theirs in zip(self, other, strict=True):
            assign(mine, theirs)

    def viewed(self, case: Case, xp: Any) -> "Operands":
        """`xp` is the arrays' library: NumPy, CuPy, PyTorch or `jax.numpy`."""
        indices = self.indices
        if case.index_view == "broadcast":
            indices = tuple(xp.broadcast_to(index, case.index_shape) for index in indices)
        return Operands(view_of(self.x, case, xp), indices, self.src)


def view_of(stored: Array, case: Case, xp: Any) -> Array:
    match case.view:
        case "transposed":
            axes = tuple(range(stored.ndim))
            return xp.moveaxis(stored, axes, axes[::-1])
        case "channels-last":
            return xp.moveaxis(stored, -1, 1)
        case "sliced":
            return stored[..., ::2]
        case "offset":
            return stored[..., 1:]
        case "reversed":
            return stored[::-1]
        case "broadcast":
            return xp.broadcast_to(stored, case.shape)
    return stored


def make_operands(case: Case, device: Device, seed: int = 0) -> Operands:
    """The same for the same case, seed and kind of device, whatever else the sweep holds."""
    generator = device.generator(zlib.crc32(f"{seed} {case.key}".encode()))

    def draw(shape: tuple[int, ...]) -> Array:
        return draw_values(case, math.prod(shape), device, generator).reshape(shape)

    x = draw(storage_shape(case))
    if is_data_file(case.values):
        data = from_host(device.xp, load_values(case))
        if case.view == "broadcast":
            assign(x, data[:1])
        else:
            view_of(bits(x), case, device.xp)[...] = bits(data)
    if not case.operation.is_indexing:
        return Operands(x)
    src = draw(moved_shape(case)) if case.operation.family == "write" else None
    return Operands(x, draw_indices(case, device.xp, generator), src)
