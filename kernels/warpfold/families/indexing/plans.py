"""Indexing plans: a call checked and planned once, which can say what it will run."""

from collections.abc import Iterable, Sequence
from typing import Any

from warpfold.arguments import checked_shape, planned_view
from warpfold.backends.base import Array, Shape, View
from warpfold.backends.locate import checked_workspace
from warpfold.dtypes import DType, checked_dtype
from warpfold.families.indexing import planner
from warpfold.families.indexing.call import choose_for, named_arrays, run
from warpfold.families.indexing.descriptors import Gather, IndexingPrimsDescriptor, IndexPut, IndexSelect, Scatter
from warpfold.families.indexing.layout import TABLE, VALUES, Layout
from warpfold.families.indexing.problem import OP_CODES, Problem, Request, pose, reduction_of
from warpfold.plan import Choice, Plan
from warpfold.sku import KernelSku, Precision
from warpfold.variant import Variant, neighbours, parse_variant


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
        call = _describe_call(descriptor, len(table.shape), len(shapes[0]))
        request = Request(*call, per_axis, mode, unique_indices, deterministic)
        self._set_up(pose(request, table, indices, None), indices, device, variant)

    @classmethod
    def _of(cls, problem: Problem, indices: tuple[View, ...], device: str) -> "IndexingPlan":
        plan = cls.__new__(cls)
        plan._set_up(problem, indices, device, None)
        return plan

    def _set_up(self, problem: Problem, indices: tuple[View, ...], device: str | None, variant: str | None) -> None:
        self._problem, self._indices = problem, indices
        super().__init__(device, None if variant is None else parse_variant(variant, planner.GRAMMAR))

    def run(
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
        request = self._problem.request
        if out is not None:
            if values is not None or not request.reads:
                raise TypeError("out= is the result of a read; a write is run(out, index, src)")
            values = out
        if request.function == "index_put":
            request = request._replace(per_axis=isinstance(index, tuple))
        indices = index if request.per_axis else (index,)
        if workspace is not None:
            workspace = checked_workspace(workspace, self.workspace_size, named_arrays(request, array, indices, values))
        return run((*request, None, self._pose_for_run), array, indices, values, workspace)

    @property
    def output_shape(self) -> Shape:
        return (self._problem.values if self._problem.request.reads else self._problem.table).shape

    @property
    def output_dtype(self) -> DType:
        return self._problem.table.dtype

    @property
    def precision(self) -> Precision:
        return Precision(self._problem.accumulator_dtype, self._choice.deterministic)

    @property
    def sku(self) -> KernelSku:
        problem, dtype = self._problem, self.output_dtype.name
        code = OP_CODES[problem.request.function]
        return self._sku("index", self._op_name, code, dtype, dtype)

    @property
    def _op_name(self) -> str:
        request = self._problem.request
        op = None if request.reads else reduction_of(request)
        is_implied = op is None or (request.function == "index_add" and str(op) == "sum")
        return request.function if is_implied else f"{request.function}_{op}"

    def _pose_for_run(self, request: Request, table: View, indices: tuple[View, ...], values: View | None) -> Problem:
        table_name, index_names, _ = request.argument_names(len(indices))
        planned = self._indices
        if len(planned) == 1 and request.per_axis:  # one index_shape can stand for several arrays of that shape
            planned *= len(indices)
        if len(indices) != len(planned) or (self._problem.request.per_axis and not request.per_axis):
            raise ValueError(f"indices: the plan is for a tuple of {len(planned)} index arrays")
        for name, given, wanted in zip(
            (table_name, *index_names), (table, *indices), (self._problem.table, *planned), strict=True
        ):
            self._check_matches(name, given, wanted)
        return pose(request, table, indices, values)._replace(device=self.device, pinned=self._pinned)

    def _choose(self, pinned: Variant | None) -> Choice:
        return choose_for(self._problem._replace(pinned=pinned), self._target)

    def _alternatives(self, chosen: Variant) -> Iterable[Variant]:
        return (*neighbours(chosen, planner.GRAMMAR), *planner.strategies())

    def _describe(self) -> dict[str, str]:
        problem, layout = self._problem, Layout(self._problem)
        indices = " and ".join(f"{index.dtype} {index.shape}" for index in self._indices)
        index_bytes = problem.index_count * sum(index.dtype.itemsize for index in problem.indices)
        value_bytes = layout.item_count * problem.values.dtype.itemsize
        return {
            "problem": f"{self._op_name} on {problem.table.dtype} {problem.table.shape} at {indices}",
            "mode": problem.request.mode,
            "batch": layout.space(layout.batch, order_by=TABLE).describe(TABLE),
            "slots": layout.slots.describe(0),
            "row": layout.space(layout.row, order_by=TABLE).describe(TABLE),
            "updates": layout.space(layout.updates).describe(VALUES),
            "bytes": f"{index_bytes:,} of indices, {value_bytes:,} of values; {8 * layout.index_bytes}-bit offsets",
        }
