"""Indexing plans: a call checked and planned once, which can say what it will run."""

from collections.abc import Sequence
from typing import Any

from warpfold.arguments import checked_shape, planned_view
from warpfold.backends.base import Array
from warpfold.dtypes import checked_dtype
from warpfold.families.indexing.descriptors import Gather, IndexingPrimsDescriptor, IndexPut, IndexSelect, Scatter
from warpfold.families.indexing.family import OPS
from warpfold.families.indexing.problem import Request
from warpfold.family import Operand, Views
from warpfold.plan import Plan, check_matches


def _describe_call(descriptor: Any, rank: int, index_rank: int) -> tuple[str, Any, Any]:
    """The function that a descriptor stands for, its axis and its reduction."""
    match descriptor:
        case IndexSelect(axis):
            return "index_select", axis, None
        case Gather(axis):
            return "gather", axis, None
        case Scatter(axis, reduction):
            return "index_add" if index_rank == 1 < rank else "scatter", axis, reduction
        case IndexPut(accumulate):
            return "index_put", None, accumulate
    raise TypeError(f"descriptor must be an IndexSelect, Gather, Scatter or IndexPut, not {descriptor!r}")


class IndexingPlan(Plan):
    """A gather or scatter on a table of `shape`.

    For `IndexPut` with one index array an axis, `index_shape` is a tuple of their shapes. `run` takes arrays of any
    strides; `sku`, `workspace_size` and `explain` speak of C-ordered ones, unless `strides` or `index_strides`
    (in bytes) say otherwise. `device` and `variant` are as for `ReducePlan`.
    """

    def __init__(
        self,
        descriptor: IndexingPrimsDescriptor,
        shape: Sequence[int],
        dtype: Any,
        index_shape: Sequence[Any],
        index_dtype: Any,
        *,
        mode: str = "raise",
        unique_indices: bool = False,
        deterministic: bool = False,
        wrap_negative_indices: bool = True,
        include_self: bool = True,
        strides: Sequence[int] | None = None,
        index_strides: Sequence[int] | None = None,
        device: str | None = None,
        variant: str | None = None,
    ) -> None:
        per_axis = isinstance(descriptor, IndexPut) and isinstance(index_shape, Sequence)
        per_axis = per_axis and any(isinstance(one, Sequence) for one in index_shape)
        shapes = [checked_shape(one, "index_shape") for one in (index_shape if per_axis else [index_shape])]
        indices = tuple(planned_view(one, checked_dtype(index_dtype, "index_dtype"), index_strides) for one in shapes)
        table = planned_view(shape, dtype, strides)
        function, axis, reduction = _describe_call(descriptor, len(table.shape), len(shapes[0]))
        request = Request(
            function,
            axis,
            mode,
            wrap_negative_indices,
            reduction,
            unique_indices,
            deterministic,
            per_axis,
            include_self,
        )
        inputs = (table, *indices) if request.reads else (table, *indices, None)
        super().__init__(OPS[function], request[1:], inputs, device, variant)

    def run(  # type: ignore[override]
        self,
        array: Array,
        index: Any,
        values: Any = None,
        /,
        workspace: Array | None = None,
        *,
        out: Array | None = None,
    ) -> Array:
        """Reads as `run(x, index, out=None)`, and writes as `run(out, index, src)`."""
        if out is not None and (values is not None or not self._request.reads):
            raise TypeError("out= is the result of a read; a write is run(out, index, src)")
        if self._request.reads:
            return self._run((), (array, index), values if out is None else out, workspace)
        if self._request.function == "index_put" and isinstance(index, tuple):
            return self._run((True,), (array, *index, values), None, workspace)
        return self._run((), (array, index, values), None, workspace)

    def _request_for_run(self, per_axis: bool = False) -> Any:
        if self._request.per_axis and not per_axis:
            raise ValueError(f"indices: the plan is for a tuple of {len(self._inputs) - 2} index arrays")
        return self._request._replace(per_axis=per_axis)

    def _admit(self, operands: Sequence[Operand], inputs: Views) -> None:
        end = None if self._request.reads else -1  # a write's values may be anything that broadcasts
        table, *planned = self._inputs[:end]
        if len(planned) == 1:  # one index_shape can stand for several arrays of that shape
            planned *= len(inputs[1:end])
        if len(planned) != len(inputs[1:end]):
            raise ValueError(f"indices: the plan is for a tuple of {len(planned)} index arrays")
        for operand, given, wanted in zip(operands, inputs, (table, *planned), strict=False):
            check_matches(operand.name, given, wanted)
