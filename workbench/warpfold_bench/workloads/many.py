"""`reduce_many`. A case's shape is the number of arrays, and the length that their sizes follow from."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from warpfold_bench.arrays import Array, bits
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices import Device
from warpfold_bench.errors import UsageError
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import Operand, Operands
from warpfold_bench.inputs.values import Sets
from warpfold_bench.oplog.calls import Tensor, refuse_if
from warpfold_bench.spec.case import Case, is_data_file, require
from warpfold_bench.spec.dtypes import PLAIN_KINDS, size_of
from warpfold_bench.spec.params import Param, Value
from warpfold_bench.spec.random_shapes import log_uniform
from warpfold_bench.spec.spellings import parse_bool, parse_name
from warpfold_bench.spec.views import Shape, explicit_strides
from warpfold_bench.workloads.op import COMMON_KEYS, Arguments, Form, LibraryOp, Result
from warpfold_bench.workloads.reductions import peers
from warpfold_bench.workloads.reductions.rows import Rows
from warpfold_bench.workloads.reductions.table import REDUCTIONS, Reduction

MAX_ARRAYS, SHORTEST = 100_000, 10
# Each gives its result over all the arrays when it is applied again to their own results.
_REDUCTIONS = ("norm2", "sum", "max", "min", "max_abs")
_SIZES = ("spread", "equal", "transformer")
_ALIGNMENT = 512
_GOLDEN = (5**0.5 - 1) / 2


def _transformer(width: int) -> list[Shape]:
    """One layer: attention, the feed-forward pair and two norms, each with its bias."""
    matrices: list[Shape] = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    return [shape for matrix in matrices for shape in (matrix, matrix[:1])] + [(width,)] * 4


def _read_items(value: Value) -> Value:
    if value is not None and not re.fullmatch(r"[1-9]\d{0,4}x[1-9]\d*(\+[1-9]\d{0,4}x[1-9]\d*)*", str(value)):
        raise UsageError(f"{value!r} is not of the form ARRAYSxLENGTH+ARRAYSxLENGTH+…")
    return value


def _listed_lengths(items: str) -> Iterator[int]:
    for count, length in (map(int, run.split("x")) for run in items.split("+")):
        yield from itertools.repeat(length, count)


def _logged(reduction: str, tensors: list[Tensor]) -> Case:
    refuse_if(len({each.dtype for each in tensors}) > 1, "its tensors are of several dtypes")
    lengths = Counter(sorted((each.size for each in tensors if each.size), reverse=True))
    case = Tensor((lengths.total(), max(lengths)), tensors[0].dtype, (max(lengths), 1)).case("reduce_many", ())
    items = "+".join(f"{count}x{length}" for length, count in lengths.items())
    return case.with_params(reduction=reduction, combine=False, items=items)


def _logged_norm(tensors: list[Tensor], ord: float = 2, dtype: str | None = None) -> Case:
    refuse_if(ord not in (2, math.inf), "warpfold has only the norms of order 2 and infinity")
    return _logged("norm2" if ord == 2 else "max_abs", tensors)


class ReduceMany(LibraryOp):
    aten = {"_foreach_norm": _logged_norm, "_foreach_max": partial(_logged, "max")}  # noqa: RUF012
    function, keys, implied_keys = "reduce_many", COMMON_KEYS, ("axes",)
    kinds, drawn_kinds = (*PLAIN_KINDS, "fp8"), ("float",)
    params = {  # noqa: RUF012
        "reduction": Param(
            ", ".join(_REDUCTIONS), "norm2", partial(parse_name, "reduction", known=_REDUCTIONS), _REDUCTIONS
        ),
        "combine": Param("one result over all the arrays", True, parse_bool, (True, False)),
        "sizes": Param(
            "`spread` from 10 to the length, by ratio; all `equal` to it; or those of a `transformer` that wide",
            "spread",
            partial(parse_name, "sizes", known=_SIZES),
            ("spread", "spread", "equal"),
        ),
        "items": Param(
            "in place of `sizes`, such as 2x4096+10x64; scaled so that the first is the length", None, _read_items
        ),
    }

    def complete(self, case: Case) -> Case:
        fits = len(case.shape) == 2 and 0 < case.shape[0] <= MAX_ARRAYS and case.shape[1] > 0
        require(fits, f"the shape of {self.name} is ARRAYSxLENGTH, with 1 to {MAX_ARRAYS:,} arrays that are not empty")
        is_own = case.view in ("broadcast", "channels-last") or explicit_strides(case.view) or is_data_file(case.values)
        require(not is_own, f"{self.name} takes no view or file that is meant for one array")
        return replace(case, axes=())

    def draw(self, case: Case, random: Random, rank: int, items: float) -> Case:
        count = round(log_uniform(random, 2, min(3000, items / 100)))
        mean = items / count
        longest = mean * math.log(mean) if self.param(case, "sizes") == "spread" else mean
        return replace(case, shape=(count, round(longest)))

    def operands(self, case: Case) -> dict[str, Operand]:
        (count, length), sizes = case.shape, self.param(case, "sizes")
        if items := self.param(case, "items"):
            listed = list(itertools.islice(itertools.cycle(_listed_lengths(items)), count))
            shapes: list[Shape] = [(max(1, n * length // listed[0]),) for n in listed]
        elif sizes == "transformer":
            layers = itertools.cycle(_transformer(length))
            shapes = [(48 * length, length), *itertools.islice(layers, count - 1)]  # the embedding comes first
        else:  # multiples of the golden ratio are spread evenly, and in no order
            shortest = min(SHORTEST, length) if sizes == "spread" else length
            shapes = [(round(length * (shortest / length) ** (i * _GOLDEN % 1)),) for i in range(count)]
        return {f"x{i}": Operand(shape, case.dtype, case.view) for i, shape in enumerate(shapes)}

    def results(self, case: Case) -> list[Result]:
        return [Result(() if self.param(case, "combine") else case.shape[:1], self._row(case).result_dtype(case.dtype))]

    def sets(self, case: Case) -> Sets:
        return Sets(case.shape[1])

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        """From one draw, laid out as an allocator would. An estimate could not scale its sample to unseen arrays."""
        grain = _ALIGNMENT // size_of(case.dtype)
        counts = [math.prod(layout.stored_shape) for layout in layouts.values()]
        *starts, end = itertools.accumulate((count + -count % grain for count in counts), initial=0)
        memory = maker.values(Operand((end,), case.dtype))
        pieces = zip(layouts.items(), starts, counts, strict=True)
        return {name: memory[at : at + count].reshape(layout.stored_shape) for (name, layout), at, count in pieces}

    def expect(self, case: Case, operands: Operands, device: Device) -> list[Expected]:
        xp, row, ((shape, dtype),) = device.xp, self._row(case), self.results(case)
        arrays = list(operands.viewed(xp).values())
        sets = [bits(array).reshape(1, -1) for array in arrays]
        sets = [xp.concatenate(sets, axis=1)] if self.param(case, "combine") else sets
        values, bounds = zip(*(row.oracle(Rows(one.view(arrays[0].dtype))) for one in sets), strict=True)
        value, bound = xp.concatenate(values), None if bounds[0] is None else xp.concatenate(bounds)
        return [Expected(shape, dtype, value.astype(dtype) if bound is None else value, bound)]

    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        return partial(function, list(arguments.values()), self._row(case).name, combine=self.param(case, "combine"))

    def plan_arguments(self, case: Case, arguments: Arguments) -> list[Any]:
        return [list(arguments.values())]

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        xp, row, result = peers.namespace(peer, library), self._row(case), self.results(case)[0].dtype
        widened, finish = peers.widening(peer, case.dtype, library), peers.conversion(peer, result, library)
        combines = self.param(case, "combine")

        def of_all(dtype: str) -> Callable[[Array], Array]:
            step = peers.forms(peer, [row], self.case(dtype=dtype, shape=(1,), axes=(0,)), library)["usual"]
            return lambda x: step(x.reshape(-1))

        each, again = of_all(case.dtype), of_all(result)

        def last(results: Any) -> Array:
            return finish(again(xp.stack(results)) if combines else xp.stack(results))

        forms: dict[str, Form] = {"each": lambda *arrays: last(list(map(each, arrays)))}
        if row.name in ("norm2", "sum") and combines and result in ("float16", "bfloat16"):
            forms["widened"] = lambda *arrays: last([each(widened(array)) for array in arrays])
        if peer == "torch" and row.name in ("norm2", "max_abs"):
            order = 2 if row.name == "norm2" else math.inf
            forms = {"foreach": lambda *arrays: last(library._foreach_norm(arrays, order)), **forms}
        return forms

    def _row(self, case: Case) -> Reduction:
        return REDUCTIONS[self.param(case, "reduction")]


OPS = [ReduceMany("reduce_many", "one reduction of each of many arrays, or of them all")]
