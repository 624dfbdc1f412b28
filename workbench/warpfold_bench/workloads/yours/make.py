"""The `make` that a workload's `inputs` is handed."""

import math
from typing import Any

import numpy as np

from warpfold_bench.arrays import Array, bits, empty, numpy_dtype
from warpfold_bench.devices.device import Device, require_room
from warpfold_bench.impls.plain import arguments_for, as_array, is_tensor
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import Operand, Operands
from warpfold_bench.inputs.values import Sets
from warpfold_bench.spec.case import VALUES, Case
from warpfold_bench.spec.dtypes import DTYPES
from warpfold_bench.spec.spellings import parse_dtype, parse_name, parse_view
from warpfold_bench.spec.views import view_with, why_no_view
from warpfold_bench.workloads.op import checking_bytes


class Layouts:
    """Notes what `inputs` asks for, and makes nothing: its arrays have one item each, behind strides of 0."""

    def __init__(self, case: Case, *, tensors: bool) -> None:
        self.xp: Any = np
        self.layouts: list[Operand] = []
        self._case, self._tensors = case, tensors

    def __call__(self, shape: Any, dtype: Any = None, *, view: str | None = None, values: str | None = None) -> Any:
        """Seeded values on the device. `view` and `values` are the sweep's, unless they are given."""
        layout = self._layout(shape, dtype or self._case.dtype, view)
        return self._array(layout, values and parse_name("value draw", values, VALUES))

    def indices(self, shape: Any, below: int, dtype: Any = "int64") -> Any:
        """Seeded positions from 0 up to `below`."""
        return self._indices(self._layout(shape, dtype, "contiguous"), int(below))

    @property
    def memory_bytes(self) -> int:
        """About the most that a check holds, if the outputs are no larger than the inputs."""
        items = sum(math.prod(layout.shape) for layout in self.layouts)
        return checking_bytes(2 * sum(layout.full_bytes for layout in self.layouts), 2 * items)

    def _layout(self, shape: Any, dtype: Any, view: str | None) -> Operand:
        shape = tuple(map(int, shape if np.ndim(shape) else [shape]))
        if view is None:  # a bias or a scalar beside a matrix need not have the matrix's view
            view = "contiguous" if why_no_view(shape, self._case.view) else self._case.view
        elif reason := why_no_view(shape, view := parse_view(view)):
            raise ValueError(reason)
        self.layouts.append(Operand(shape, parse_dtype(dtype, DTYPES), view))
        return self.layouts[-1]

    def _array(self, layout: Operand, values: str | None) -> Any:
        if not self._tensors:
            return np.broadcast_to(np.ones((), numpy_dtype(layout.dtype)), layout.shape)
        import torch

        return torch.empty(layout.shape, dtype=getattr(torch, layout.dtype), device="meta")

    def _indices(self, layout: Operand, below: int) -> Any:
        return self._array(layout, None)


class Make(Layouts):
    def __init__(self, case: Case, device: Device, seed: int, *, tensors: bool) -> None:
        super().__init__(case, tensors=tensors)
        self.xp, self._device = device.xp, device
        length = math.prod(case.shape[axis] for axis in case.axes) if case.axes else (1, *case.shape)[-1]
        self.maker = Maker(case, device, seed, Sets(length))
        self._made: list[tuple[Any, Operand, Array]] = []

    def operand(self, item: Any) -> tuple[Operand, Array] | None:
        """The layout and the stored array of an argument, whoever made it; None if it is no array."""
        for handed, layout, stored in self._made:
            if handed is item and tuple(item.shape) == layout.shape:
                return layout, stored
        if not (is_tensor(item) or isinstance(item, np.ndarray | self.xp.ndarray)):
            return None
        array = as_array(item, self._device)
        view = view_with(array.shape, tuple(step // array.itemsize for step in array.strides))
        layout = Operand(array.shape, array.dtype.name, view)
        stored = self.xp.zeros_like(bits(empty(self.xp, layout.stored_shape, layout.dtype))).view(array.dtype)
        layout.store(stored, array, self.xp)
        return layout, stored

    def _array(self, layout: Operand, values: str | None) -> Any:
        require_room(self._device, self.memory_bytes)
        return self._hand_out(layout, self.maker.values(layout, values))

    def _indices(self, layout: Operand, below: int) -> Any:
        return self._hand_out(layout, self.maker.indices(layout, (below,))[0])

    def _hand_out(self, layout: Operand, stored: Array) -> Any:
        (item,) = arguments_for(Operands({"": layout}, {"": stored}), self._device, tensors=self._tensors).values()
        self._made.append((item, layout, stored))
        return item
