"""Drawing the operands of one case from one seeded stream."""

import math
import zlib
from collections.abc import Callable

from warpfold.emulator import lazy_array
from warpfold_bench.arrays import Array, assign, from_host, narrow, numpy_dtype
from warpfold_bench.devices import Device
from warpfold_bench.inputs.files import describe_file, load_file
from warpfold_bench.inputs.indices import draw_indices
from warpfold_bench.inputs.lazy import lazy_indices, lazy_values
from warpfold_bench.inputs.operands import Operand
from warpfold_bench.inputs.values import HEAVY_ITEM, Sets, draw_values
from warpfold_bench.spec.case import Case, is_data_file
from warpfold_bench.spec.dtypes import is_float
from warpfold_bench.spec.impls import ESTIMATE
from warpfold_bench.spec.views import Shape


class Maker:
    """Each method gives arrays as they are stored. The values follow from the case, the seed and the order of calls."""

    def __init__(self, case: Case, device: Device, seed: int, sets: Sets) -> None:
        self._case, self._device, self._sets = case, device, sets
        self.xp, self._is_lazy = device.xp, device.info.kind == ESTIMATE
        self.generator = device.generator(zlib.crc32(f"{seed} {case.key}".encode()))
        self.file_unread = is_data_file(case.values)

    def values(self, layout: Operand, draw: str | None = None) -> Array:
        """By the case's `values`, unless `draw` names others. A file goes to the first operand of its size."""
        xp, shape, values = self.xp, layout.stored_shape, draw or self._case.values
        if self._is_lazy and math.prod(shape) > self._device.block_items and not is_data_file(values):
            return lazy_values(values, layout, self._sets, self._device, self.generator)
        flat = draw_values(values, layout.dtype, math.prod(shape), self._sets, self._device, self.generator)
        stored = flat.reshape(shape)
        if self.file_unread and not draw and math.prod(describe_file(values).shape) == math.prod(layout.shape):
            self.file_unread = False
            layout.store(stored, from_host(xp, load_file(values, layout.dtype).reshape(layout.shape)), xp)
        if values == "heavy-tail" and is_float(layout.dtype) and stored.size:
            seen = stored if layout.view == "broadcast" or layout.broadcast_from else layout.view_of(stored, xp)
            last = seen[(*[slice(-1, None)] * seen.ndim, ...)]
            assign(last, narrow(xp.full(1, HEAVY_ITEM), layout.dtype).reshape(last.shape))
        return stored

    def by_position(self, layout: Operand, items_at: Callable[[Array], Array]) -> Array:
        """`items_at` gives the items at an array of flat positions in the stored array."""
        shape = layout.stored_shape
        if self._is_lazy and math.prod(shape) > self._device.block_items:
            return lazy_array(shape, numpy_dtype(layout.dtype), items_at)
        return items_at(self.xp.arange(math.prod(shape))).reshape(shape)

    def indices(self, layout: Operand, extents: Shape, along: int | None = None) -> tuple[Array, ...]:
        """By the case's `draw`: an array for each extent. Order and uniqueness hold `along` an axis, or throughout."""
        if self._is_lazy and layout.stored_bytes:  # even a few may be drawn from a vast extent
            return lazy_indices(self._case.draw, layout, extents, along, self.generator)
        return draw_indices(self._case.draw, layout, extents, along, self.xp, self.generator)
