"""All that the workbench knows of an op. Built-in families and a user's `Workload` both implement `Op`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any, NamedTuple

from warpfold_bench.arrays import Array, bits, module_of
from warpfold_bench.check.expected import Expected
from warpfold_bench.devices import Device
from warpfold_bench.errors import Unsupported
from warpfold_bench.inputs.files import describe_file
from warpfold_bench.inputs.maker import Maker
from warpfold_bench.inputs.operands import Operand, Operands
from warpfold_bench.inputs.values import Sets
from warpfold_bench.oplog.calls import Reader
from warpfold_bench.spec.case import Case, is_data_file, require, shape_text
from warpfold_bench.spec.dtypes import PLAIN_KINDS, Kind, size_of
from warpfold_bench.spec.impls import REFERENCE_IMPL, SPECIALISTS
from warpfold_bench.spec.params import Param, params_of
from warpfold_bench.spec.random_shapes import random_shape
from warpfold_bench.spec.spellings import Axes
from warpfold_bench.spec.views import Shape

COMMON_KEYS = ("dtype", "shape", "view", "values")
ORACLE_TEMPORARIES = 6
"""The float64 arrays that an oracle holds at once, for each item that it widens."""

Arguments = Mapping[str, Any]
"""A case's operands as the op sees them, by name and in order."""


@dataclass(frozen=True)
class Staged:
    """A call that builds on earlier work, as a gradient does on its forward pass. Only `run` is timed."""

    prepare: Callable[..., Any]
    """Of the operands."""
    run: Callable[..., Any]
    """Of what `prepare` gave, and then the operands."""
    compiled: Callable[[Callable[..., Any]], "Staged"] | None = None
    """From a compiler to the same under it, where `prepare` cannot be compiled whole."""


Form = Callable[..., Any] | Staged
"""One way to write an op: a function of its operands."""


class Sizes(NamedTuple):
    """In bytes."""

    needed: int
    """The least that the op must read and write."""
    sectors: int
    """As `needed`, but in what a view makes memory deliver: whole sectors."""
    arrays: int
    """All operands and results, with a broadcast input at its full size."""
    memory: int
    """About the most that checking and timing hold at once."""


class Result(NamedTuple):
    shape: Shape
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * size_of(self.dtype)


class Op(ABC):
    """A case's *outputs* are the operands that the op writes, in order, and then the results that it returns."""

    keys: tuple[str, ...] = (*COMMON_KEYS, "axes")
    """The sweep keys that mean something to it."""
    params: Mapping[str, Param] = {}
    """Keys of its own, which `--param` sets."""
    implied_keys: tuple[str, ...] = ()
    """Those that `complete` always fills in, and that a label therefore leaves out."""
    kinds: tuple[Kind, ...] = PLAIN_KINDS
    drawn_kinds: tuple[Kind, ...] = PLAIN_KINDS
    """Of the dtypes that `random` draws. To add one changes the cases of every seed."""
    usual_dtype = "float32"
    usual_axes: Axes = "all"
    usual_values = "normal"
    second_values: str | None = None
    """Another draw that results are checked on, where the usual one would hide a fault."""
    yardsticks: tuple[str, ...] = ()
    """Peers that are timed beside whatever a sweep asks for."""
    compiles_by_size = True
    """Whether CuPy's kernels for it depend on the case's size, as its reductions' block sizes do."""
    ceiling = "read"
    """What its time is set against: `copy`, for an op that writes as much as it reads."""
    takes_tensors = False
    """Whether its kernels always get PyTorch tensors."""
    aten: Mapping[str, Reader] = {}
    """The ops of an operator log that its family serves, by `Call.name`; each with how a call becomes a case."""

    def __init__(self, name: str, summary: str) -> None:
        self.name, self.summary = name, summary

    def validate(self) -> None:  # noqa: B027  (most ops have nothing to check)
        """Raises `UsageError` if an op that was made from a name cannot be swept."""

    def case(self, **fields: Any) -> Case:
        return Case(self.name, **fields)

    def param(self, case: Case, name: str) -> Any:
        return params_of(case.params).get(name, self.params[name].default)

    def complete(self, case: Case) -> Case:
        """Fills in what follows from the case's other fields, or raises `Impossible`."""
        return case

    def draw(self, case: Case, random: Random, rank: int, items: float) -> Case:
        """Gives a random case its shapes and axes, with about `items` in its main array."""
        shape = random_shape(random, rank, items)
        axes = random.sample(range(rank), random.randint(1, rank)) if "axes" in self.keys else ()
        return replace(case, shape=shape, axes=tuple(axes))

    def halved(self, case: Case) -> Case:
        """Every longest axis goes together, which keeps matrices square, and targets and indices fitting."""
        longest = max((*case.shape, *(case.index_shape or ())), default=0)

        def halve(extents: Any) -> Any:
            # Odd extents stay odd, since they take other paths in a kernel.
            return extents and tuple(n // 2 | n & 1 if n == longest else n for n in extents)

        return replace(case, shape=halve(case.shape), target=halve(case.target), index_shape=halve(case.index_shape))

    @abstractmethod
    def make(self, case: Case, device: Device, seed: int) -> Operands:
        """The same for the same case, seed and kind of device, whatever else the sweep holds."""

    def decoy(self, case: Case, operands: Operands) -> Operands:
        """Other valid values for the same buffers, which cost next to nothing."""
        return operands.map(lambda array: module_of(array).zeros_like(bits(array)).view(array.dtype))

    @abstractmethod
    def expect(self, case: Case, operands: Operands, device: Device) -> list[Expected]:
        """The oracle: what each output should be. It shares no code with the library."""

    @abstractmethod
    def sizes(self, case: Case) -> Sizes: ...

    def sizes_on(self, case: Case, operands: Operands, expected: list[Expected], device: Device) -> Sizes:
        """As `sizes`, for an op whose traffic depends on its values."""
        return self.sizes(case)

    def flops(self, case: Case) -> int | None:
        return None

    @abstractmethod
    def call(self, function: Callable[..., Any], case: Case, arguments: Arguments) -> "partial[Any]":
        """How warpfold's function of the op is called, and so a user's kernel for it."""

    def offers(self, impl: str) -> bool:
        """Whether a group of implementations, such as `default`, should put this member on the op's cases."""
        return impl not in (REFERENCE_IMPL, *SPECIALISTS)

    def forms(self, peer: str, case: Case, library: Any) -> Mapping[str, Form]:
        """The ways in which a peer's users would write the op, by name. Compilers get the first.

        `peer` is `numpy`, `cupy`, `torch`, `jax` or a specialist that it `offers`, and `library` its module.
        JAX's forms return every output.
        """
        raise Unsupported(f"{peer} does not have {self.name}")


class LibraryOp(Op):
    """One of warpfold's ops. Its operands and results are declared, and its inputs and bytes follow from them."""

    function: str
    """Its name in warpfold."""

    @abstractmethod
    def operands(self, case: Case) -> dict[str, Operand]:
        """In the order of a call. The first is the main array, which has the case's shape, dtype and view."""

    @abstractmethod
    def results(self, case: Case) -> list[Result]: ...

    def plan(self, case: Case, **options: Any) -> Any:
        """warpfold's plan, made without arrays. The options are `device` and `variant`."""
        import warpfold as wf

        arrays = {name: layout.unread() for name, layout in self.operands(case).items()}
        call = self.call(getattr(wf, self.function), case, arrays)
        plan = wf.plan_of(call.func, *call.args, **call.keywords).on(options.get("device"))
        return plan.pinned(options["variant"]) if options.get("variant") else plan

    def complete(self, case: Case) -> Case:
        if is_data_file(case.values):
            items = math.prod(describe_file(case.values).shape)
            require(items == math.prod(case.shape), f"{case.values} has {items} items, unlike {shape_text(case.shape)}")
        return case

    def sets(self, case: Case) -> Sets:
        return Sets(math.prod(case.shape[axis] for axis in case.axes))

    def make(self, case: Case, device: Device, seed: int) -> Operands:
        layouts = self.operands(case)
        stored = self.fill(case, layouts, Maker(case, device, seed, self.sets(case)))
        return Operands(layouts, {name: stored[name] for name in layouts}, returns=bool(self.results(case)))

    def fill(self, case: Case, layouts: Mapping[str, Operand], maker: Maker) -> dict[str, Array]:
        """Each operand as it is stored."""
        return {name: maker.values(layout) for name, layout in layouts.items()}

    def sizes(self, case: Case) -> Sizes:
        layouts, results = self.operands(case).values(), sum(result.nbytes for result in self.results(case))
        needed = sum(layout.distinct_bytes for layout in layouts) + results
        arrays = sum(layout.full_bytes for layout in layouts) + results
        widened = sum(map(math.prod, [each.shape for each in layouts] + [each.shape for each in self.results(case)]))
        sectors = sum(layout.sector_bytes for layout in layouts) + results
        return Sizes(needed, sectors, arrays, checking_bytes(arrays, widened))

    def ours(self, case: Case, library: Any, arguments: Arguments) -> "partial[Any] | Staged":
        """The call of warpfold's function. A staged one is neither given `out=` nor asked for its plan."""
        return self.call(getattr(library, self.function), case, arguments)

    def plan_arguments(self, case: Case, arguments: Arguments) -> list[Any]:
        """What `plan.run` takes before `out` and `workspace`."""
        return list(arguments.values())


def checking_bytes(arrays: int, widened_items: int, temporaries: int = ORACLE_TEMPORARIES) -> int:
    """A check holds the values, a decoy, the buffers that kernels get and copies of their results."""
    return 4 * arrays + 8 * temporaries * widened_items


def axis_argument(case: Case) -> int | tuple[int, ...] | None:
    """As a person would write it."""
    if len(case.axes) == 1:
        return case.axes[0]
    return None if len(case.axes) == len(case.shape) else case.axes
